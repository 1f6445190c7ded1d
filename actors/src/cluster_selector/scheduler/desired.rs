//! Takes in what the Operator says the fleet should be.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{Instruction, Scheduler, Tracking};
use crate::{
    api::{AddonName, ClusterName},
    cluster_selector::{
        evaluation::Evaluation,
        state::{ClusterRole, ClusterState, GateInput},
    },
    messages::{Cancel, SourceOutages, Want, Wanted},
    model::{Cluster, Desired, Target},
};

impl Scheduler {
    pub fn on_wanted(&mut self, wanted: Wanted) {
        let Wanted { desired, full, tracks_all, wants, releases, outages, fetched, converges } = wanted;
        if self.set_tracking(tracks_all, full) || !Arc::ptr_eq(&desired, &self.fleet.desired) {
            self.set_desired(desired);
        }
        if let Some(compiled) = releases {
            self.set_compiled(compiled);
        }
        if let Some(fetched) = fetched.filter(|fetched| *fetched != self.fleet.hub.fetched) {
            self.fleet.hub.fetched = fetched;
            self.unreported.desired = true;
        }
        self.set_outages(&outages);
        self.set_hooks(converges);

        let pending: Vec<_> = if full { self.fleet.targets().collect() } else { Vec::new() };
        // An earlier revision may read what the wanted one does not, so an unchanged want is no proof.
        self.forget_recalls(pending.iter().chain(wants.iter().map(|(target, _)| target)).cloned().collect());
        let mut changed = BTreeSet::new();
        for (target, want) in pending.into_iter().map(|target| (target, Want::Pending)).chain(wants) {
            if let Some(state) = self.fleet.target_mut(&target)
                && state.want != want
            {
                state.want = want;
                changed.insert(target.cluster.clone());
                self.dirty.gate_inputs.insert(target);
            }
        }
        // A change to one add-on can end what held another one on the same cluster.
        for name in &changed {
            let Some(cluster) = self.fleet.clusters.get_mut(name) else { continue };
            cluster.want_changes += 1;
            let failed = cluster.targets.iter().filter(|(_, state)| !state.attempts.failed.is_empty());
            self.dirty.evaluations.extend(failed.map(|(addon, _)| Target::new(name, addon)));
        }
    }

    fn set_outages(&mut self, outages: &Arc<SourceOutages>) {
        let old = std::mem::replace(&mut self.fleet.outages, outages.clone());
        for name in old.keys().chain(outages.keys()) {
            if old.get(name) != outages.get(name) && self.fleet.desired.addons.contains_key(name) {
                self.touch_addon(name);
            }
        }
    }

    fn set_desired(&mut self, desired: Arc<Desired>) {
        let old = std::mem::replace(&mut self.fleet.desired, desired.clone());
        let fleet_changed = old.fleet.name != desired.fleet.name
            || old.fleet.spec != desired.fleet.spec
            || old.fleet.is_implicit != desired.fleet.is_implicit
            || old.hold() != desired.hold();
        self.unreported.desired = true;
        self.update_clusters(&old, &desired, fleet_changed);
        self.update_addons(&old, &desired);
        if old.secrets != desired.secrets || old.config_maps != desired.config_maps {
            self.forget_recalls(self.fleet.targets().collect());
        }

        let finalized = &desired.requests.finalized;
        for target in old.requests.finalized.difference(finalized).chain(finalized) {
            if let Some(cluster) = self.fleet.clusters.get_mut(&target.cluster) {
                cluster.targets.entry(target.addon.clone()).or_default();
                self.dirty.gate_inputs.insert(target.clone());
            }
        }

        let spec = &desired.fleet.spec;
        let admitted = desired.clusters.values().filter(|cluster| spec.filter.admits(cluster));
        let used: BTreeSet<_> = admitted.filter_map(|cluster| spec.stage_of(cluster)).collect();
        let stage_has_clusters = (0..spec.stages.len()).map(|index| used.contains(&index)).collect();
        if fleet_changed || stage_has_clusters != self.fleet.stage_has_clusters {
            self.dirty.gates.extend(self.fleet.rollouts.keys().cloned());
        }
        self.fleet.stage_has_clusters = stage_has_clusters;
        self.update_hub(&old);
    }

    fn update_clusters(&mut self, old: &Desired, desired: &Desired, fleet_changed: bool) {
        let options = self.fleet.options.clone();
        let is_remote = |cluster: &&Arc<Cluster>| !desired.owns(cluster) && desired.fleet.spec.filter.admits(cluster);
        let tracked = options.tracked(desired, self.tracking == Tracking::All);
        let tracked = tracked.chain(desired.clusters.values().filter(is_remote));
        let tracked: BTreeMap<_, _> = tracked.map(|cluster| (&cluster.name, cluster)).collect();
        // What was seen through another connection, as another fleet or by another shard says nothing now.
        let stays = |known: &ClusterState| {
            let Some(new) = tracked.get(known.name()) else { return false };
            old.fleet.name == desired.fleet.name
                && new.spec.connection == known.resource.spec.connection
                && desired.owns(new) != known.is_remote()
        };
        let dropped = self.fleet.clusters.values().filter(|known| !stays(known));
        for name in dropped.map(|known| known.name().clone()).collect::<Vec<_>>() {
            self.drop_cluster(&name);
        }
        for resource in tracked.into_values() {
            self.update_cluster(resource, fleet_changed);
        }
    }

    fn update_cluster(&mut self, resource: &Arc<Cluster>, fleet_changed: bool) {
        let (name, desired) = (&resource.name, &self.fleet.desired);
        let role = if !desired.owns(resource) {
            ClusterRole::Remote
        } else if self.fleet.options.covers_cluster(name) {
            ClusterRole::Covered
        } else {
            ClusterRole::Observed
        };
        let is_unchanged = self.fleet.clusters.get(name).is_some_and(|known| {
            let known = &known.resource;
            known.spec == resource.spec && known.labels == resource.labels && known.fault == resource.fault
        });
        let cluster =
            self.fleet.clusters.entry(name.clone()).or_insert_with(|| ClusterState::new(resource.clone(), role));
        cluster.resource = resource.clone();
        cluster.stage = desired.fleet.spec.stage_index_of(resource);
        cluster.is_edited = true;
        if is_unchanged && !fleet_changed {
            return;
        }
        for addon in desired.addons.keys() {
            cluster.targets.entry(addon.clone()).or_default();
        }
        self.dirty.gate_inputs.extend(cluster.target_names());
        self.dirty.converges.insert(name.clone());
        self.unreported.clusters.insert(name.clone());
    }

    fn update_addons(&mut self, old: &Desired, desired: &Desired) {
        self.dependents.clear();
        for (name, addon) in &desired.addons {
            for dependency in &addon.spec.depends_on {
                self.dependents.entry(dependency.name.clone()).or_default().push(name.clone());
            }
        }
        for name in old.addons.keys().chain(desired.addons.keys()) {
            if old.addons.get(name).map(|addon| &addon.spec) != desired.addons.get(name).map(|addon| &addon.spec) {
                self.touch_addon(name);
                self.dirty.gates.insert(name.clone());
            }
        }
    }

    /// Gives the add-on a target on every cluster, and marks them all as dirty.
    pub(super) fn touch_addon(&mut self, addon: &AddonName) {
        for (name, cluster) in &mut self.fleet.clusters {
            cluster.targets.entry(addon.clone()).or_default();
            self.dirty.gate_inputs.insert(Target::new(name, addon));
        }
    }

    fn drop_cluster(&mut self, name: &ClusterName) {
        let targets: Vec<_> = self.fleet.clusters.get(name).into_iter().flat_map(ClusterState::target_names).collect();
        for target in &targets {
            self.drop_target(target);
        }
        if let Some(cluster) = self.fleet.clusters.remove(name) {
            self.move_server(name, cluster.server, None);
            self.unreported.clusters.insert(name.clone());
        }
    }

    pub(super) fn drop_target(&mut self, target: &Target) {
        self.set_gate_input(target, GateInput::default());
        self.set_missing_input(target, None);
        self.set_scoped_log(target, &[]);
        self.set_evaluation(target, Evaluation::default(), None);
        let cluster = self.fleet.clusters.get_mut(&target.cluster);
        let state = cluster.and_then(|cluster| cluster.targets.remove(&target.addon));
        if let Some(running) = state.and_then(|state| state.attempts.running) {
            self.instructions.push(Instruction::Cancel(Cancel { target: target.clone(), ticket: running.ticket }));
        }
        self.finish_pending_decision(target, None);
    }
}
