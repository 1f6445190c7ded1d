//! Runs the fleet's lifecycle hooks around each cluster's *converge*: the `beforeAll` hooks, then the add-ons, then the
//! `afterAll` hooks. Hooks also run on a schedule and on watch events, and they may patch the cluster's `global` values.
//!
//! These are the hooks of addon-operator. A chart's Helm hooks are another thing, which the Updater runs. What a
//! lifecycle hook must implement is in [`crate::ports::lifecycle_hook`].
//!
//! This file decides on which clusters hooks run. For each of those, `machine` decides which hook runs next, with no
//! I/O, and `runner` starts the runs and the watches.

mod failures;
mod hook_state;
mod machine;
mod patches;
mod run_cause;
mod runner;
mod secrets;
mod watcher;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use jiff::Timestamp;
use tokio::sync::Semaphore;

pub use self::runner::HookPorts;
use self::{
    machine::{ClusterObservation, ConvergeMachine, Next},
    runner::HookRunner,
};
use super::{Operator, modes::HookMode, targets::DesiredTargets};
use crate::{
    api::{ClusterName, ConvergeEvent, ConvergePhase, Values},
    compiled::Globals,
    messages::{ConvergeStatus, Observed},
    model::{Cluster, Connectivity, Desired, Generation, Options},
    runtime::Runtime,
    supervisor::Background,
};

/// The limit is for the whole fleet, because each run may be a process.
const MAX_CONCURRENT_RUNS: usize = 64;

/// The lifecycle hooks on all clusters. If the engine has no hooks, this has no runners and does nothing.
pub(super) struct LifecycleHooks {
    ports: HookPorts,
    mode: HookMode,
    options: Arc<Options>,
    runtime: Runtime,
    desired: Arc<Desired>,
    permits: Arc<Semaphore>,
    /// One for each cluster that hooks run on.
    runners: BTreeMap<ClusterName, HookRunner>,
    /// The latest observation of each cluster, whether or not hooks run there now.
    observations: BTreeMap<ClusterName, ClusterObservation>,
    /// The id of the newest runner.
    last_id: Generation,
    /// Clusters that the next [`Self::advance`] must look at.
    dirty: BTreeSet<ClusterName>,
    /// Clusters that become dirty at a later time.
    wakes: BTreeSet<(Timestamp, ClusterName)>,
    /// Clusters whose [`ConvergeStatus`] the ClusterSelector has not been sent yet.
    unsent: BTreeSet<ClusterName>,
}

impl LifecycleHooks {
    pub fn new(
        runtime: &Runtime,
        incarnation: u64,
        options: Arc<Options>,
        mode: HookMode,
        mut ports: HookPorts,
    ) -> Self {
        ports.hooks.sort_by(|a, b| a.name().cmp(b.name()));
        Self {
            ports,
            mode,
            options,
            runtime: runtime.clone(),
            desired: Arc::default(),
            permits: Arc::new(Semaphore::new(MAX_CONCURRENT_RUNS)),
            runners: BTreeMap::new(),
            observations: BTreeMap::new(),
            last_id: Generation { incarnation, n: 0 },
            dirty: BTreeSet::new(),
            wakes: BTreeSet::new(),
            unsent: BTreeSet::new(),
        }
    }

    /// Takes in the new desired state of `targets`, and starts a converge on every cluster that hooks run on.
    pub fn desired_changed(&mut self, targets: &mut DesiredTargets) {
        if self.ports.hooks.is_empty() {
            return;
        }
        let now = self.runtime.now();
        let desired = targets.desired().clone();
        let old = mem::replace(&mut self.desired, desired.clone());
        let event = converge_event(&old, &desired);
        let mut runners = mem::take(&mut self.runners);
        let mut observations = mem::take(&mut self.observations);
        self.unsent.extend(runners.keys().cloned());

        for cluster in &targets.clusters().cloned().collect::<Vec<_>>() {
            let name = &cluster.name;
            let is_same_server = old.fleet.name == desired.fleet.name
                && old.clusters.get(name).is_some_and(|old| old.spec.connection == cluster.spec.connection);
            if is_same_server {
                self.observations.extend(observations.remove_entry(name));
            }
            if !self.may_run_on(cluster) {
                targets.set_globals(name, Globals::Unknown);
                continue;
            }
            let mut runner = match runners.remove(name) {
                Some(runner) if is_same_server => runner,
                _ => self.new_runner(cluster, now),
            };
            runner.cluster = cluster.clone();
            if let Some(event) = event {
                runner.machine.activate(event, now);
            }
            self.runners.insert(name.clone(), runner);
            self.dirty.insert(name.clone());
            self.unsent.insert(name.clone());
        }
    }

    /// A hook can write, so it runs only where muster itself may write.
    fn may_run_on(&self, cluster: &Cluster) -> bool {
        if self.mode == HookMode::Off || self.desired.fleet.spec.is_unmanaged() || self.desired.hold().is_some() {
            return false;
        }
        if cluster.spec.paused || cluster.fault.is_some() {
            return false;
        }
        self.options.covers_cluster(&cluster.name)
    }

    fn new_runner(&mut self, cluster: &Arc<Cluster>, now: Timestamp) -> HookRunner {
        // A runner counts its rounds up from its id, so this gap keeps any two runners from sharing a round.
        self.last_id.n += 1 << 32;
        let machine = ConvergeMachine::new(&self.ports.hooks, self.mode, self.last_id, now);
        HookRunner::new(self.last_id, cluster.clone(), machine)
    }

    pub fn source_moved(&mut self) {
        for (name, runner) in &mut self.runners {
            runner.machine.activate(ConvergeEvent::ReloadAllModules, self.runtime.now());
            self.dirty.insert(name.clone());
        }
    }

    /// Call this when an add-on was changed. If a gate or a failure put the change off until `afterAll` had begun,
    /// the converge starts over. Returns whether it does.
    pub fn rerun_after_late_change(&mut self, cluster: &ClusterName) -> bool {
        let Some(runner) = self.runners.get_mut(cluster) else { return false };
        if !matches!(runner.machine.phase(), ConvergePhase::StandBy | ConvergePhase::WaitAfterAll) {
            return false;
        }
        runner.machine.activate(ConvergeEvent::ReloadAllModules, self.runtime.now());
        self.dirty.insert(cluster.clone());
        true
    }

    pub fn observed(&mut self, observed: &Observed) {
        if self.ports.hooks.is_empty() {
            return;
        }
        let mut records = observed.records.iter().filter_map(|(_, record)| record.as_ref()?.as_ref().ok());
        let has_addons = records.any(|record| record.installed && record.fleet == self.desired.fleet.name);
        let known = self.observations.entry(observed.cluster.clone()).or_default();
        let new = ClusterObservation {
            reachable: matches!(observed.connectivity, Connectivity::Reachable(_)),
            has_addons: has_addons || known.has_addons,
        };
        if *known != new {
            *known = new;
            self.dirty.insert(observed.cluster.clone());
        }
    }

    pub fn addons_idle(&mut self, cluster: ClusterName, round: Generation) {
        if let Some(runner) = self.runners.get_mut(&cluster) {
            runner.machine.addons_idle(round);
            self.dirty.insert(cluster);
        }
    }

    /// Whether changes to the cluster's add-ons must wait for its hooks.
    pub fn holds_work(&self, cluster: &ClusterName) -> bool {
        self.runners.get(cluster).is_some_and(|runner| runner.machine.holds_work())
    }

    /// Starts the hooks that are due, and hands patched values to `targets`. Returns when to call it again.
    pub fn advance(
        &mut self,
        targets: &mut DesiredTargets,
        background: &mut Background<Operator>,
    ) -> Option<Timestamp> {
        if self.runners.is_empty() {
            return None;
        }
        let now = self.runtime.now();
        while self.wakes.first().is_some_and(|(at, _)| *at <= now) {
            self.dirty.extend(self.wakes.pop_first().map(|(_, name)| name));
        }
        for name in mem::take(&mut self.dirty) {
            let Some(runner) = self.runners.get_mut(&name) else { continue };
            runner.machine.observation = self.observations.get(&name).copied().unwrap_or_default();
            if runner.machine.may_watch() {
                runner.ensure_watches(&self.ports, background);
            }
            match runner.machine.advance(&self.desired.fleet.spec.values, now) {
                Next::Start(run) => runner.start(run, self.desired.clone(), self.permits.clone(), background),
                Next::WakeAt(wake) => drop(self.wakes.insert((wake, name.clone()))),
                Next::Idle => {}
            }
            if let Some(values) = &runner.machine.published {
                targets.set_globals(&name, Globals::Patched(values.clone(), runner.machine.secrets.clone()));
            }
            let status = runner.machine.status();
            if status != runner.status {
                runner.status = status;
                self.unsent.insert(name);
            }
        }
        self.wakes.first().map(|(at, _)| *at)
    }

    /// What the ClusterSelector has not been sent yet, or with `full` everything.
    pub fn take_unsent(&mut self, full: bool) -> Vec<(ClusterName, Option<ConvergeStatus>)> {
        if full {
            self.unsent.extend(self.runners.keys().cloned());
        }
        let with_status = |name| {
            let status = self.runners.get(&name).map(|runner| runner.status.clone());
            (name, status)
        };
        mem::take(&mut self.unsent).into_iter().map(with_status).collect()
    }

    /// Hands the result of background work to the machine of the runner that started it, if that runner still exists.
    fn update_machine(
        &mut self,
        cluster: ClusterName,
        id: Generation,
        update: impl FnOnce(&mut ConvergeMachine, &Values, Timestamp),
    ) {
        if let Some(runner) = self.runners.get_mut(&cluster)
            && runner.id == id
        {
            update(&mut runner.machine, &self.desired.fleet.spec.values, self.runtime.now());
            self.dirty.insert(cluster);
        }
    }
}

/// Why a change of the resources starts a converge. `None` if it starts none.
fn converge_event(old: &Desired, new: &Desired) -> Option<ConvergeEvent> {
    // Tokens are renewed all the time, and a renewal must not run every cluster's hooks.
    if new.only_renews(old) {
        return None;
    }
    // A source that turns out to have moved starts a converge by itself.
    if new.only_asks_to_fetch(old) {
        return None;
    }
    if old.requests.reloads != new.requests.reloads {
        return Some(ConvergeEvent::ReloadAllModules);
    }
    Some(ConvergeEvent::KubeConfigChanged)
}
