//! A checkpoint is something that a later run must know and cannot tell from a target's own state. Records hold three:
//!
//! - Failures are copied to other clusters' records, so that the halt survives while a failed cluster is down.
//! - The time of a removal is kept for as long as a soak or the count of a mass deselection needs it.
//! - A change that was reported as waiting for an approval is noted, so that a bare `approve` covers only that.

use jiff::Timestamp;

use super::Scheduler;
use crate::{
    api::{AddonName, ClusterName, Decisions, Digest, Halt, Remedy, Revision, Shown, State},
    cluster_selector::{
        evaluation::{Evaluation, Start, Urgency},
        gates::{GateState, approval, deselection},
        policy::{PolicyContext, hotfix, ownership},
        state::{Checkpoints, GateFlag},
        summarize::failures,
        view::{OutdatedBy, SyncState, TargetIntent, TargetView},
    },
    messages::Task,
    model::Target,
};

/// Each change of the copied failures is a write to every waiting cluster, so their number is bounded.
const MOST_COPIED_FAILURES: usize = 10;

impl Scheduler {
    /// Takes in the checkpoints of one record. `decisions` is `None` if this fleet has no record there.
    pub(super) fn read_checkpoints(&mut self, holder: &ClusterName, addon: &AddonName, decisions: Option<&Decisions>) {
        let Some(decisions) = decisions.filter(|decisions| decisions.halt.is_some() || decisions.removed_at.is_some())
        else {
            if let Some(rollout) = self.fleet.rollouts.get_mut(addon) {
                rollout.checkpoints.holders.remove(holder);
            }
            return;
        };
        self.fleet.rollouts.entry(addon.clone()).or_default().checkpoints.holders.insert(holder.clone());
        // The copy of a failure counts only until the failed cluster itself has been read.
        for Halt { cluster: name, digests } in decisions.halts() {
            if let Some(cluster) = self.fleet.clusters.get_mut(name)
                && !cluster.is_read
                && !cluster.is_remote()
                && let Some(state) = cluster.targets.get_mut(addon)
            {
                state.failed_inputs = Some(Box::new(digests.clone()));
                self.dirty.gate_inputs.insert(Target::new(name, addon));
            }
        }
    }

    /// Works out which checkpoints the add-on needs, after a change of its stage summaries.
    pub(super) fn assign_checkpoints(&mut self, addon: &AddonName, now: Timestamp) {
        let (halt, removal) = (self.halt_to_keep(addon, now), self.removal_to_keep(addon, now));
        let Some(rollout) = self.fleet.rollouts.get_mut(addon) else { return };
        let checkpoints = &mut rollout.checkpoints;
        let removal_holders = checkpoints.removal.iter().chain(&removal).map(|(holder, _)| holder);
        self.dirty.evaluations.extend(removal_holders.chain(&checkpoints.holders).map(|name| Target::new(name, addon)));
        checkpoints.removal = removal;
        if checkpoints.halt != halt {
            checkpoints.halt = halt;
            self.dirty.evaluations.extend(self.fleet.targets_of(addon));
        }
    }

    fn halt_to_keep(&self, addon: &AddonName, now: Timestamp) -> Option<(usize, Vec<Halt>)> {
        let stage_count = self.fleet.desired.fleet.spec.stages.len().max(1);
        let mut stages = self.fleet.rollouts.get(addon)?.stages.iter().take(stage_count).enumerate();
        let (index, summary) = stages.find(|(_, summary)| summary.has(GateFlag::Halts))?;
        let failure = |cluster: &ClusterName| {
            let target = Target::new(cluster, addon);
            let view = self.fleet.view(&target, now).filter(|view| view.cluster.is_covered())?;
            Some(Halt { cluster: cluster.clone(), digests: failures::last_failure(&view)?.clone() })
        };
        let failures: Vec<_> =
            summary.with(GateFlag::Halts).iter().filter_map(failure).take(MOST_COPIED_FAILURES).collect();
        (!failures.is_empty()).then_some((index, failures))
    }

    /// The cluster that was the last of its stage to lose the add-on holds the time, while that stage soaks.
    fn removal_to_keep(&self, addon: &AddonName, now: Timestamp) -> Option<(ClusterName, Timestamp)> {
        for (index, summary) in self.fleet.rollouts.get(addon)?.stages.iter().enumerate().rev() {
            if let Some((at, cluster)) = summary.removed_at.last()
                && !summary.has(GateFlag::RemovalDue)
                && self.removal_soak_ends(addon, index, *at) > Some(now)
            {
                return Some((cluster.clone(), *at));
            }
        }
        None
    }

    /// `None` if no later stage can be waiting for the soak.
    fn removal_soak_ends(&self, addon: &AddonName, index: usize, removed_at: Timestamp) -> Option<Timestamp> {
        use GateFlag::*;
        let stages = &self.fleet.desired.fleet.spec.stages;
        if index + 1 >= stages.len() {
            return None;
        }
        let mut later = self.fleet.rollouts.get(addon)?.stages.get(index + 1..)?.iter();
        let is_awaited =
            later.any(|summary| summary.has_any(&[RemovalDue, RemovalUnknown, RemovalUnreachable, RemovalSkipped]));
        // A narrowed run cannot see whether the later stages wait.
        if !is_awaited && !self.fleet.options.is_narrowed() {
            return None;
        }
        removed_at.checked_add(stages[index].soak.0).ok()
    }

    /// Has a target that is otherwise idle write or drop its checkpoints. Its status stays as it is.
    pub(super) fn add_checkpoints(&self, context: &PolicyContext<'_>, evaluation: &mut Evaluation) {
        let (view, checkpoints) = (&context.view, &context.rollout.checkpoints);
        let is_idle = evaluation.start.is_none() && !evaluation.repair && view.attempts().running.is_none();
        if !is_idle || !view.options.converges() {
            return;
        }
        let mut halts = halts_for(view, checkpoints);
        let removal = removal_for(view, checkpoints);
        let reported = newly_reported(context, evaluation);
        let shown = shown(view, evaluation);
        let is_concerned = !halts.is_empty()
            || removal.is_some()
            || reported.is_some()
            || shown != view.recorded_decisions().and_then(|decisions| decisions.shown)
            || checkpoints.holders.contains(view.cluster.name());
        if !is_concerned || !can_write(view) {
            return;
        }

        let recorded = view.recorded_decisions().cloned().unwrap_or_default();
        let removed_at = removal.or(view.recorded_removal());
        let needed_until = removed_at.and_then(|at| self.removal_needed_until(view, at));
        evaluation.wake_by(needed_until);
        let decisions = if needed_until.is_none()
            && view.recorded_removal().is_some()
            && matches!(view.intent(), TargetIntent::Remove(_))
        {
            // Empty decisions delete the record, which would otherwise have gone with the add-on.
            Decisions::default()
        } else {
            if halts.is_empty() && recorded.halts().any(|halt| self.still_halts(view.name, halt)) {
                halts.extend(recorded.halts().cloned());
            }
            let mut halts = halts.into_iter();
            Decisions {
                halt: halts.next().map(Box::new),
                further_halts: halts.collect(),
                removed_at: needed_until.and(removed_at),
                reported: reported.or(recorded.reported),
                shown,
                ..recorded.clone()
            }
        };
        if decisions == recorded {
            return;
        }
        let write = context.attempt(Start::without_slot(Task::Decide(decisions), Urgency::Unfinished), GateState::Open);
        evaluation.start = write.start;
        evaluation.wake_by(write.wake);
        if let (Some(status), Some(writing)) = (&mut evaluation.status, write.status) {
            status.busy |= writing.busy;
        }
    }

    /// Until when a record has to say that the add-on was removed at this time. `None` if it no longer has to.
    fn removal_needed_until(&self, view: &TargetView<'_>, removed_at: Timestamp) -> Option<Timestamp> {
        if view.wanted().is_some() {
            return None;
        }
        let soak_ends = self.removal_soak_ends(view.name, view.cluster.stage, removed_at);
        soak_ends.max(counted_until(view, removed_at)).filter(|until| view.now < *until)
    }

    fn still_halts(&self, addon: &AddonName, halt: &Halt) -> bool {
        match self.fleet.clusters.get(&halt.cluster) {
            Some(cluster) if cluster.is_covered() => {
                cluster.targets.get(addon).is_some_and(|state| state.gate_input.has(GateFlag::Halts))
            }
            // This run cannot tell, so the copy stays for as long as the Cluster does.
            _ => self.fleet.desired.clusters.contains_key(&halt.cluster),
        }
    }
}

/// Each cluster that only the halt holds back gets a copy, since its own record is always read before it is updated.
fn halts_for(view: &TargetView<'_>, checkpoints: &Checkpoints) -> Vec<Halt> {
    let Some((failed_stage, failures)) = &checkpoints.halt else { return Vec::new() };
    // Without `maxUnreachable`, a cluster that does not answer closes the later stages anyway.
    let is_excusable =
        view.desired.fleet.spec.stages.get(*failed_stage).is_some_and(|stage| stage.max_unreachable.is_some());
    let is_behind_it = view.cluster.stage == *failed_stage || (view.cluster.stage > *failed_stage && is_excusable);
    if !is_behind_it || !view.state.gate_input.has(GateFlag::Outdated) {
        return Vec::new();
    }
    failures.iter().filter(|failure| failure.cluster != *view.cluster.name()).cloned().collect()
}

/// The time of a removal that this target is to hold.
fn removal_for(view: &TargetView<'_>, checkpoints: &Checkpoints) -> Option<Timestamp> {
    match &checkpoints.removal {
        Some((holder, at)) if holder == view.cluster.name() => Some(*at),
        _ => view.attempts().removed_at.filter(|at| counted_until(view, *at) > Some(view.now)),
    }
}

/// Until when a removal counts towards a mass deselection.
fn counted_until(view: &TargetView<'_>, removed_at: Timestamp) -> Option<Timestamp> {
    removed_at.checked_add(deselection::COUNTED_FOR).ok().filter(|_| view.is_removal_counted())
}

/// The revision that a person is asked to approve, if no record shows that yet. On a hub, status shows it instead.
fn newly_reported(context: &PolicyContext<'_>, evaluation: &Evaluation) -> Option<Revision> {
    let asks = matches!(
        evaluation.status.as_ref()?.cause.remedy,
        Some(Remedy::Approve | Remedy::AllowDeletes | Remedy::IgnoreWindows)
    );
    if !asks || context.view.desired.hub.is_some() || context.rollout.gates.is_reported {
        return None;
    }
    Some(context.view.wanted()?.revision)
}

/// The change to this target alone that a run has reported as waiting. It is forgotten once the target is up to date.
fn shown(view: &TargetView<'_>, evaluation: &Evaluation) -> Option<Shown> {
    let waits = evaluation.status.as_ref().is_some_and(|status| matches!(status.state, State::Held | State::Waiting));
    if waits
        && view.desired.hub.is_none()
        && let Some(change) = approval::unnamed_change(view).or_else(|| hotfix::edit_beside_revision(view).ok()?)
    {
        return Some(change);
    }
    let hotfix = evaluation.status.as_ref().and_then(|status| Digest::parse(&status.cause.hotfix));
    if waits && view.desired.hub.is_none() && hotfix.is_some() {
        return hotfix.map(Shown::Inputs);
    }
    match (view.recorded_decisions()?.shown?, view.sync_state()) {
        (_, SyncState::Current(_)) => None,
        (Shown::Inputs(inputs), SyncState::Outdated(_, OutdatedBy::Revision))
            if view.current().is_some_and(|current| current.digests.inputs == inputs) =>
        {
            None
        }
        (shown, _) => Some(shown),
    }
}

pub(super) fn can_write(view: &TargetView<'_>) -> bool {
    let is_ours_or_absent = view.record().is_some() || view.state.record.is_none();
    view.cluster.is_reachable() && view.is_repairable() && is_ours_or_absent && !ownership::record_may_be_newer(view)
}
