//! Takes in the pauses and freezes that bind more than one add-on or record, and ends those whose time is up.

use std::time::Duration;

use jiff::Timestamp;

use super::{Instruction, Scheduler};
use crate::{
    api::decision_log::LogEntry,
    messages::{Task, TrackAll},
    model::Target,
};

/// How long a first install waits for the clusters that are read only for its sake. Their credentials may need a plugin.
const GRACE_FOR_OTHERS: Duration = Duration::from_secs(10);

/// Which clusters a run observes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tracking {
    AsNarrowed,
    AskedForAll,
    All,
}

impl Scheduler {
    /// A first install has no record of its own that could hold a pause or a freeze. So before one, a run that leaves
    /// clusters out reads them too. Returns true if the task has to wait for that.
    pub(super) fn asks_for_other_records(&mut self, target: &Target, task: &Task, now: Timestamp) -> bool {
        let fleet = &self.fleet;
        let asks = self.tracking == Tracking::AsNarrowed
            && !fleet.options.clusters.is_empty()
            && matches!(task, Task::Apply { .. } | Task::Install { .. })
            && fleet.view(target, now).is_some_and(|view| view.current().is_none())
            && fleet.options.tracked(&fleet.desired, true).any(|cluster| !fleet.clusters.contains_key(&cluster.name));
        if asks {
            self.tracking = Tracking::AskedForAll;
            self.grace = Some(now + GRACE_FOR_OTHERS);
            self.instructions.push(Instruction::TrackAll(TrackAll));
        }
        asks
    }

    /// Follows the Operator, which forgets a [`TrackAll`] when it restarts. Returns true if other clusters are observed.
    pub(super) fn set_tracking(&mut self, tracks_all: bool, has_restarted: bool) -> bool {
        let tracked_all = self.tracking == Tracking::All;
        if tracks_all {
            self.tracking = Tracking::All;
        } else if has_restarted {
            self.tracking = Tracking::AsNarrowed;
        }
        tracked_all != (self.tracking == Tracking::All)
    }

    /// Takes in the freezes and scoped pauses of one record.
    pub(super) fn set_scoped_log(&mut self, holder: &Target, entries: &[LogEntry]) {
        if self.fleet.scoped_logs.set(holder, entries) {
            self.timers.expiries.extend(entries.iter().filter_map(|entry| entry.scope.until));
            self.touch_all();
        }
    }

    pub(super) fn fire_expiries(&mut self, now: Timestamp) {
        if self.timers.expiries.first().is_some_and(|at| *at <= now) {
            self.timers.expiries.retain(|at| *at > now);
            self.touch_all();
        }
    }

    /// Works out every target again, and tells the other shards what that was based on.
    pub(super) fn touch_all(&mut self) {
        self.dirty.gate_inputs.extend(self.fleet.targets());
        if self.fleet.desired.shard().is_some() {
            let own = self.fleet.clusters.values().filter(|cluster| !cluster.is_remote());
            self.unreported.clusters.extend(own.map(|cluster| cluster.name().clone()));
        }
    }
}
