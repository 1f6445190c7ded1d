//! Questions that a host asks of a report.

use super::{AddonReport, ClusterReport, Report, State};

impl Report {
    /// Every add-on on every cluster.
    pub fn targets(&self) -> impl Iterator<Item = (&ClusterReport, &AddonReport)> {
        self.clusters.iter().flat_map(|cluster| cluster.addons.iter().map(move |addon| (&**cluster, &**addon)))
    }

    /// One add-on on one cluster.
    pub fn target(&self, cluster: &str, addon: &str) -> Option<&AddonReport> {
        self.clusters.iter().find(|it| it.name == cluster)?.addons.iter().find(|it| it.name == addon).map(|it| &**it)
    }

    /// The fleet is at rest, and nothing has failed, is unreachable, is unhealthy, or waits at a gate.
    pub fn is_done(&self) -> bool {
        let is_open = |addon: &AddonReport| {
            matches!(
                addon.state,
                State::Progressing | State::Waiting | State::Held | State::Failed | State::Unreachable
            )
        };
        // A paused target shows that its cluster is not expected to answer.
        let is_lost = |it: &ClusterReport| it.addons.is_empty() && !it.unreachable.is_empty();
        let hooks_fail = |it: &ClusterReport| it.converge.as_ref().is_some_and(|it| !it.failure.is_empty());
        let is_amiss =
            |it: &ClusterReport| it.addons.iter().any(|addon| is_open(addon)) || is_lost(it) || hooks_fail(it);
        self.settled && self.errors.is_empty() && !self.clusters.iter().any(|cluster| is_amiss(cluster))
    }
}
