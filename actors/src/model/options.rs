//! How one engine behaves, from its start to its end.

// The library exports these types.
#![warn(missing_docs)]

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use super::{Action, Cluster, Decision, Desired, HostChecks, Request, StatusOptions};
use crate::api::{AddonName, ClusterName, decision_log::Scope};

/// What an engine does, and to which clusters and add-ons.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Whether it converges, removes or observes, and whether it ends.
    pub mode: Mode,
    /// Write only to these clusters. Empty means all.
    pub clusters: BTreeSet<ClusterName>,
    /// Write only these add-ons. Empty means all.
    pub addons: BTreeSet<AddonName>,
    /// When a single run gives up. A soak that ends before then is sat out.
    pub timeout: Option<Duration>,
    /// Skip waits for health that nothing depends on.
    pub no_wait: bool,
    /// Remove add-ons that are recorded on a cluster and absent from the resources.
    pub prune: bool,
    /// Let held deletions go ahead.
    pub allow_deletes: bool,
    /// Write to targets that an operator manages, and to those whose record is gone.
    pub take_over: bool,
    /// For a dry run: plan the same whether a command or an operator manages a target.
    #[doc(hidden)]
    pub any_writer: bool,
    /// See [`Decision::shown`].
    #[doc(hidden)]
    pub shown: BTreeMap<ClusterName, String>,
    /// Treat every stage as approved, for this run.
    pub approve: bool,
    /// Do not wait for soaks, in this run.
    pub skip_soak: bool,
    /// Why the run has `approve`, `skip_soak`, `allow_deletes` or `take_over`. It is stored with what the run changes.
    pub reason: String,
    /// Say what would be written, by the servers' dry runs. Write nothing.
    pub dry_run: bool,
    /// Run the lifecycle hooks even in a dry run. It is up to them to write nothing.
    pub dry_run_hooks: bool,
    /// Lifecycle hooks that earlier runs had, and that are gone on purpose.
    pub dropped_hooks: BTreeSet<String>,
    /// The names of the engine's lifecycle hooks. Set when it starts.
    #[doc(hidden)]
    pub hooks: BTreeSet<String>,
    /// What a host adds to the Fleet's status.
    pub status: StatusOptions,
    /// Set by `Builder::health_check`.
    #[doc(hidden)]
    pub host_checks: HostChecks,
    /// What a run in [`Mode::Apply`] does instead of converging.
    #[doc(hidden)]
    pub request: Option<Request>,
    /// How far the decision in `request` reaches.
    #[doc(hidden)]
    pub scope: Scope,
}

impl Options {
    /// Makes a single run record this decision on the clusters, instead of converging. The targets that hold it are
    /// reported as [`State::Decided`](crate::api::State::Decided). The error says what is wrong with the decision.
    pub fn decide(&mut self, decision: Decision) -> Result<(), String> {
        decision.check()?;
        self.scope = decision.scope();
        let Decision { addon, action, clusters, reason, shown, .. } = decision;
        if action == (Action::Resume { take_over: true }) {
            return Err("only a hub resumes with --take-over; with files, give that to `apply` or `run`".into());
        }
        self.allow_deletes = matches!(action, Action::Rollback { allow_deletes: true, .. });
        self.addons = if addon.is_empty() { BTreeSet::new() } else { [addon].into() };
        self.clusters = clusters;
        self.shown = shown;
        self.request = Some(Request::Decide { action, reason });
        Ok(())
    }

    /// Makes a single run only read this add-on's records, for [`AddonReport::history`](super::AddonReport::history).
    pub fn inspect(&mut self, addon: &str) {
        self.addons = [addon.into()].into();
        self.request = Some(Request::Inspect);
    }

    /// Like [`Self::inspect`], for every add-on.
    pub fn inspect_all(&mut self) {
        self.addons.clear();
        self.request = Some(Request::Inspect);
    }

    /// Makes a single run only record, on the Cluster `new`, that it is the one that was called `old`.
    pub fn rename_cluster(&mut self, old: &str, new: &str) {
        self.clusters = [new.into()].into();
        self.request = Some(Request::RenameCluster { from: old.into() });
    }

    /// False after [`Self::decide`], [`Self::inspect`] or [`Self::rename_cluster`].
    pub fn converges(&self) -> bool {
        self.request.is_none()
    }

    /// The decision that this run records, if it records one.
    #[doc(hidden)]
    pub fn action(&self) -> Option<&Action> {
        self.request.as_ref()?.action()
    }

    /// Whether it names clusters or add-ons.
    pub fn is_narrowed(&self) -> bool {
        !self.clusters.is_empty() || !self.addons.is_empty()
    }

    /// Whether this cluster may be written to.
    pub fn covers_cluster(&self, name: &ClusterName) -> bool {
        self.clusters.is_empty() || self.clusters.contains(name)
    }

    /// Whether this add-on may be written.
    pub fn covers_addon(&self, name: &AddonName) -> bool {
        self.addons.is_empty() || self.addons.contains(name)
    }

    /// The clusters to observe: those covered, and those that their gates depend on, or else `all`.
    #[doc(hidden)]
    pub fn tracked<'a>(&'a self, desired: &'a Desired, all: bool) -> impl Iterator<Item = &'a Arc<Cluster>> {
        let fleet = &desired.fleet.spec;
        let admitted = || desired.clusters.values().filter(|cluster| fleet.filter.admits(cluster));
        let gated = self.mode != Mode::Delete && self.converges() && !fleet.stages.is_empty();
        let covered = admitted().filter(|cluster| gated && self.covers_cluster(&cluster.name));
        let last = covered.map(|cluster| fleet.stage_index_of(cluster)).max();
        admitted().filter(move |cluster| {
            let is_needed = all || self.covers_cluster(&cluster.name) || Some(fleet.stage_index_of(cluster)) <= last;
            desired.owns(cluster) && is_needed
        })
    }
}

/// What an engine is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Converge once.
    #[default]
    Apply,
    /// Remove the add-ons once.
    Delete,
    /// Keep converging, as the operator.
    Run,
    /// Keep judging the fleet, whoever manages it, and never write. It is settled once it has looked at everything.
    Observe,
}

impl Mode {
    /// It has no end, so it follows the sources, and wrong input fails only the targets that it concerns.
    #[doc(hidden)]
    pub fn is_continuous(self) -> bool {
        matches!(self, Self::Run | Self::Observe)
    }
}
