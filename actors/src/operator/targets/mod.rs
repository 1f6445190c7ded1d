//! What each add-on should be on each cluster. A target is composed again only when one of its inputs changes.

mod batch;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

pub(super) use self::batch::Batch;
use self::batch::{ClusterInputs, CompileResult, ComposedBatch, Composition};
use crate::{
    api::{AddonName, ClusterName, Fetched},
    compiled::{Globals, Inputs},
    messages::{CompiledAddons, ConvergeStatus, FetchedAddons, SourceOutages, Want, Wanted},
    model::{Cluster, ClusterCapabilities, Desired, Options, Target},
    renderer::Composed,
    resources::drawn_on,
    wording::shorten,
};

/// The bytes that a source's error may take in an Addon's status.
const LONGEST_ERROR: usize = 1024;

pub(super) struct DesiredTargets {
    options: Arc<Options>,
    desired: Arc<Desired>,
    /// The Renderer's latest answer about each add-on.
    compiled: BTreeMap<AddonName, CompileResult>,
    /// Add-ons that the Renderer has not answered for this desired state yet. An earlier answer may stand in.
    unconfirmed: BTreeSet<AddonName>,
    /// Add-ons that it has not answered since the hub's latest request to fetch.
    unfetched: BTreeSet<AddonName>,
    /// The add-ons that last compiled as reading a cluster's version or APIs, and whether they read the APIs.
    reading_capabilities: BTreeMap<AddonName, bool>,
    outages: Arc<SourceOutages>,
    clusters: BTreeMap<ClusterName, ClusterTargets>,
    /// See [`TrackAll`](crate::messages::TrackAll).
    tracks_all: bool,
    to_compose: BTreeMap<AddonName, BTreeSet<ClusterName>>,
    /// Targets whose [`Want`] changed since the last [`Wanted`].
    unsent: BTreeSet<Target>,
    /// Whether the resources, the compiled add-ons or the outages changed since the last [`Wanted`].
    desired_unsent: bool,
    /// The number of the latest [`Batch`].
    last_batch: u64,
}

struct ClusterTargets {
    inputs: ClusterInputs,
    /// An add-on that is missing here has yet to be composed.
    addons: BTreeMap<AddonName, ComposeState>,
}

enum ComposeState {
    /// The target is being composed in the batch with this number. The result of any other batch is stale.
    InBatch(u64),
    Done(Composition),
}

impl DesiredTargets {
    pub fn new(options: Arc<Options>, desired: Arc<Desired>) -> Self {
        let mut targets = Self {
            options,
            desired: Arc::default(),
            compiled: BTreeMap::new(),
            unconfirmed: BTreeSet::new(),
            unfetched: BTreeSet::new(),
            reading_capabilities: BTreeMap::new(),
            outages: Arc::default(),
            clusters: BTreeMap::new(),
            tracks_all: false,
            to_compose: BTreeMap::new(),
            unsent: BTreeSet::new(),
            desired_unsent: false,
            last_batch: 0,
        };
        targets.set_desired(desired);
        targets
    }

    pub fn desired(&self) -> &Arc<Desired> {
        &self.desired
    }

    /// The clusters that this engine observes.
    pub fn clusters(&self) -> impl Iterator<Item = &Arc<Cluster>> {
        self.clusters.values().map(|targets| &targets.inputs.cluster)
    }

    pub fn capabilities(&self, cluster: &ClusterName) -> Option<&Arc<ClusterCapabilities>> {
        self.clusters.get(cluster)?.inputs.capabilities.as_ref()
    }

    /// What to render a target from. `None` unless it is composed and selected.
    pub fn inputs(&self, target: &Target) -> Option<&Arc<Inputs>> {
        match &self.composition(&target.cluster, &target.addon)?.result {
            Ok(Composed::Ready(inputs)) => Some(inputs),
            _ => None,
        }
    }

    /// The Cluster, and what `global` is there.
    pub fn cluster(&self, name: &ClusterName) -> Option<(Arc<Cluster>, Globals)> {
        let ClusterInputs { cluster, globals, .. } = self.clusters.get(name)?.inputs.clone();
        Some((cluster, globals))
    }

    /// A target's composition, if it is known to reflect the latest sources.
    pub fn confirmed(&self, cluster: &ClusterName, addon: &AddonName) -> Option<&Composition> {
        if self.unconfirmed.contains(addon) {
            return None;
        }
        self.composition(cluster, addon)
    }

    pub fn any_reads_apis(&self) -> bool {
        self.reading_capabilities.values().any(|reads_apis| *reads_apis)
    }

    pub fn any_reads_capabilities(&self) -> bool {
        !self.reading_capabilities.is_empty()
    }

    pub fn set_desired(&mut self, desired: Arc<Desired>) {
        let old = mem::replace(&mut self.desired, desired.clone());
        self.desired_unsent = true;
        self.unconfirmed = desired.addons.keys().cloned().collect();
        if old.fetch_request() != desired.fetch_request() {
            self.unfetched = self.unconfirmed.clone();
        }
        self.reading_capabilities.retain(|name, _| desired.addons.contains_key(name));
        for name in changed_addons(&old, &desired) {
            self.forget_compiled(name);
        }
        self.set_clusters();
    }

    pub fn track_all(&mut self) {
        (self.tracks_all, self.desired_unsent) = (true, true);
        self.set_clusters();
    }

    fn set_clusters(&mut self) {
        let mut earlier = mem::take(&mut self.clusters);
        for cluster in self.options.clone().tracked(&self.desired.clone(), self.tracks_all) {
            self.set_cluster(cluster.clone(), earlier.remove(&cluster.name));
        }
    }

    /// The add-on's targets are pending until the Renderer answers.
    pub fn forget_compiled(&mut self, name: &AddonName) {
        self.compiled.remove(name);
        self.invalidate_addon(name);
    }

    /// Keeps what was known of the cluster, and composes its targets again if it is new or was edited.
    fn set_cluster(&mut self, cluster: Arc<Cluster>, earlier: Option<ClusterTargets>) {
        let name = cluster.name.clone();
        let is_unchanged = earlier.as_ref().is_some_and(|ClusterTargets { inputs, .. }| {
            inputs.cluster.spec == cluster.spec && inputs.cluster.labels == cluster.labels
        });
        let mut targets = match earlier {
            Some(ClusterTargets { inputs, addons }) => {
                ClusterTargets { inputs: ClusterInputs { cluster, ..inputs }, addons }
            }
            None => ClusterTargets {
                inputs: ClusterInputs { cluster, capabilities: None, globals: Globals::default() },
                addons: BTreeMap::new(),
            },
        };
        if !is_unchanged {
            targets.addons.clear();
            for addon in self.desired.clone().addons.keys() {
                self.invalidate(Target::new(&name, addon));
            }
        }
        self.clusters.insert(name, targets);
    }

    /// Sets a cluster's `global` values, which its lifecycle hooks may have patched.
    pub fn set_globals(&mut self, cluster: &ClusterName, globals: Globals) {
        let Some(ClusterTargets { inputs, .. }) = self.clusters.get_mut(cluster) else { return };
        if inputs.globals == globals {
            return;
        }
        inputs.globals = globals;
        let mut readers = Vec::new();
        for (addon, compiled) in &self.compiled {
            if compiled.as_ref().is_ok_and(|compiled| compiled.reads_globals()) {
                readers.push(Target::new(cluster, addon));
            }
        }
        self.invalidate_all(readers);
    }

    /// Takes in the Renderer's answer about an add-on. Returns whether a source has moved, which is the case when
    /// a successful answer replaces a different one for the same resources.
    pub fn set_compiled(&mut self, name: AddonName, result: CompileResult) -> bool {
        self.unconfirmed.remove(&name);
        self.desired_unsent |= self.unfetched.remove(&name);
        if let Ok(compiled) = &result {
            if compiled.reads_capabilities() {
                self.reading_capabilities.insert(name.clone(), compiled.reads_apis());
            } else {
                self.reading_capabilities.remove(&name);
            }
        }
        let is_unchanged = match (self.compiled.get(&name), &result) {
            (Some(Ok(old)), Ok(new)) => Arc::ptr_eq(old, new),
            (Some(Err(old)), Err(new)) => old == new,
            _ => false,
        };
        if is_unchanged {
            return false;
        }
        self.invalidate_addon(&name);
        // The add-on may select no cluster of this shard, and the other shards know only that they have no pin.
        // So without this warning the failure might show nowhere.
        if let Err(failure) = &result
            && self.desired.shard().is_some_and(|shard| shard.pins.is_none())
        {
            tracing::warn!(addon = %name, "cannot pin its sources for the other shards: {failure}");
        }
        self.desired_unsent = true;
        let succeeded = result.is_ok();
        let replaced = self.compiled.insert(name, result).is_some();
        succeeded && replaced
    }

    pub fn set_outages(&mut self, outages: Arc<SourceOutages>) {
        self.desired_unsent |= self.outages != outages;
        self.outages = outages;
    }

    pub fn set_capabilities(&mut self, cluster: &ClusterName, capabilities: Arc<ClusterCapabilities>) {
        let Some(targets) = self.clusters.get_mut(cluster) else { return };
        let old = targets.inputs.capabilities.replace(capabilities.clone());
        if old.is_some_and(|old| old.digest == capabilities.digest) {
            return;
        }
        let mut outdated = Vec::new();
        for (addon, state) in &targets.addons {
            if matches!(state, ComposeState::Done(composition) if composition.is_outdated_by(&capabilities)) {
                outdated.push(Target::new(cluster, addon));
            }
        }
        // The ClusterSelector sees for itself that these wants are stale, and needs them until the new ones come.
        for target in outdated {
            self.compose_again(&target);
        }
    }

    /// The targets that must be composed, in one batch for each add-on. Pass each result to [`Self::composed`].
    pub fn take_batches(&mut self) -> Vec<Batch> {
        let mut batches = Vec::new();
        for (addon, names) in mem::take(&mut self.to_compose) {
            // An add-on that is not compiled yet is skipped. `set_compiled` queues its targets again.
            let Some(compiled) = self.compiled.get(&addon).cloned() else { continue };
            self.last_batch += 1;
            let mut clusters = Vec::new();
            for name in &names {
                let Some(targets) = self.clusters.get_mut(name) else { continue };
                targets.addons.insert(addon.clone(), ComposeState::InBatch(self.last_batch));
                clusters.push(targets.inputs.clone());
            }
            batches.push(Batch { number: self.last_batch, addon, desired: self.desired.clone(), compiled, clusters });
        }
        batches
    }

    pub fn composed(&mut self, ComposedBatch { number, addon, clusters }: ComposedBatch) {
        for (cluster, composition) in clusters {
            let Some(targets) = self.clusters.get_mut(&cluster) else { continue };
            if !matches!(targets.addons.get(&addon), Some(ComposeState::InBatch(batch)) if *batch == number) {
                continue;
            }
            let target = Target::new(&cluster, &addon);
            if targets.inputs.capabilities.as_ref().is_some_and(|current| composition.is_outdated_by(current)) {
                self.compose_again(&target);
            } else {
                targets.addons.insert(addon.clone(), ComposeState::Done(composition));
                self.unsent.insert(target);
            }
        }
    }

    /// What the ClusterSelector has not been sent yet, or with `full` everything. `None` if there is nothing to send.
    pub fn take_wanted(&mut self, full: bool, converges: Vec<(ClusterName, Option<ConvergeStatus>)>) -> Option<Wanted> {
        let mut listed = mem::take(&mut self.unsent);
        let send_compiled = mem::take(&mut self.desired_unsent) || full;
        if !send_compiled && listed.is_empty() && converges.is_empty() {
            return None;
        }
        if full {
            listed.clear();
            for (cluster, targets) in &self.clusters {
                listed.extend(targets.addons.keys().map(|addon| Target::new(cluster, addon)));
            }
        }
        let with_want = |target: Target| {
            let want = self.composition(&target.cluster, &target.addon).map_or(Want::Pending, Composition::want);
            (target, want)
        };
        Some(Wanted {
            desired: self.desired.clone(),
            full,
            tracks_all: self.tracks_all,
            wants: listed.into_iter().map(with_want).collect(),
            releases: send_compiled.then(|| Arc::new(self.compiled_addons())),
            outages: self.outages.clone(),
            fetched: send_compiled.then(|| Arc::new(self.fetched_addons())),
            converges,
        })
    }

    fn compiled_addons(&self) -> CompiledAddons {
        self.compiled.iter().filter_map(|(name, result)| Some((name.clone(), result.clone().ok()?))).collect()
    }

    fn fetched_addons(&self) -> FetchedAddons {
        let request = self.desired.fetch_request();
        let mut all = FetchedAddons::new();
        for (name, result) in
            self.compiled.iter().filter(|(name, _)| !request.is_empty() && !self.unfetched.contains(*name))
        {
            let mut fetched = Fetched { request: request.into(), ..Fetched::default() };
            if let Ok(compiled) = result {
                fetched.revision = compiled.revision.to_string();
                fetched.versions = compiled.pins().into_iter().map(|pin| pin.version).collect();
            }
            // A removal needs no source.
            if self.desired.addons.get(name).is_some_and(|addon| addon.spec.enabled)
                && let Some(failure) = result.as_ref().err().or(self.outages.get(name))
            {
                fetched.error = failure.message.clone();
                shorten(&mut fetched.error, LONGEST_ERROR);
            }
            all.insert(name.clone(), fetched);
        }
        all
    }

    fn composition(&self, cluster: &ClusterName, addon: &AddonName) -> Option<&Composition> {
        match self.clusters.get(cluster)?.addons.get(addon)? {
            ComposeState::Done(composition) => Some(composition),
            ComposeState::InBatch(_) => None,
        }
    }

    fn invalidate_addon(&mut self, addon: &AddonName) {
        self.invalidate_all(self.clusters.keys().map(|cluster| Target::new(cluster, addon)).collect());
    }

    fn invalidate_all(&mut self, targets: Vec<Target>) {
        for target in targets {
            self.invalidate(target);
        }
    }

    /// The target is pending until it has been composed again.
    fn invalidate(&mut self, target: Target) {
        self.compose_again(&target);
        self.unsent.insert(target);
    }

    fn compose_again(&mut self, target: &Target) {
        if let Some(targets) = self.clusters.get_mut(&target.cluster) {
            targets.addons.remove(&target.addon);
        }
        self.to_compose.entry(target.addon.clone()).or_default().insert(target.cluster.clone());
    }
}

/// The add-ons of `old` whose compiled form does not hold for `new`.
fn changed_addons<'a>(old: &'a Desired, new: &Desired) -> Vec<&'a AddonName> {
    let uses_pins_of_another = |desired: &Desired| desired.shard().is_some_and(|shard| shard.pins.is_some());
    // When the fleet is renamed, the ClusterSelector forgets all that it knew, and must be told again.
    let all_changed = old.fleet.name != new.fleet.name
        || old.fleet.spec.values != new.fleet.spec.values
        || old.requests.reloads != new.requests.reloads
        // A shard that is elected must not pass off its predecessor's older pin as what is wanted.
        || (uses_pins_of_another(old) && !uses_pins_of_another(new));
    let data_changed = old.secrets != new.secrets || old.config_maps != new.config_maps;

    let mut changed = Vec::new();
    for (name, addon) in &old.addons {
        let spec_changed = new.addons.get(name).is_none_or(|new| new.spec != addon.spec);
        if all_changed || spec_changed || (data_changed && drawn_on(addon, old) != drawn_on(addon, new)) {
            changed.push(name);
        }
    }
    changed
}
