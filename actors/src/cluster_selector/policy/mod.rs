//! Decides what happens to one target next, and what is reported about it.
//!
//! [`evaluate`] is the way in. `converge.rs` lists, in order, everything that can keep a target from changing.
//! `change.rs` takes an update or a removal to the gates, and `admission.rs` takes any task to the queue.
//!
//! The policy does not know whether the engine writes, does a dry run or observes. Where that matters it calls [`ModeRules`].

pub mod admission;
mod approve;
mod bootstrap;
mod change;
mod converge;
mod health;
pub mod hotfix;
mod left_alone;
pub mod ownership;
mod release;
mod rename;
mod repair;
pub mod request;
mod rollback;
mod unavailable;

use jiff::Timestamp;

use super::{
    evaluation::{Evaluation, Start},
    gates::GateState,
    state::{FleetState, Rollout, Running, StageGates},
    status::Status,
    view::{SyncState, TargetIntent, TargetView},
};
use crate::{api::State, messages::Task};

/// All that the policy may read about one target.
#[derive(Clone, Copy)]
pub struct PolicyContext<'a> {
    pub view: TargetView<'a>,
    pub fleet: &'a FleetState,
    pub rollout: &'a Rollout,
    pub stage: &'a StageGates,
    pub mode: &'a dyn ModeRules,
    /// The time that is stored with a decision.
    pub decided_at: Timestamp,
    /// No task has been granted yet, because the engine is still looking at the fleet.
    pub is_starting: bool,
}

/// What differs between a run that writes, a dry run and an observer. The defaults are those of a run that writes.
pub trait ModeRules {
    /// Takes a task that the target needs, and what the gates say about it, towards the queue.
    fn attempt(&self, context: &PolicyContext<'_>, start: Start, gate: GateState) -> Evaluation {
        if start.task.is_change() && context.view.is_left_to_operator() {
            return ownership::left_to_operator().into();
        }
        admission::admit(context, start, gate)
    }

    /// Evaluates an update to a revision that was rolled back. `held` is what a run that writes makes of it.
    fn rejected_update(&self, _context: &PolicyContext<'_>, _start: Start, held: Evaluation) -> Evaluation {
        held
    }

    /// Evaluates a target that `muster pause` has paused. `resumed` gives its evaluation without the pause.
    fn paused(&self, status: Status, _resumed: &dyn Fn() -> Evaluation) -> Evaluation {
        Evaluation::stop(status)
    }

    /// Adds the repair of whatever the target runs now.
    fn add_repair(&self, context: &PolicyContext<'_>, sync: &SyncState<'_>, evaluation: &mut Evaluation) {
        repair::add(&context.view, sync, evaluation);
    }

    /// What is reported instead of starting a task, if granting it again would tell nothing new.
    fn already_tried(&self, _context: &PolicyContext<'_>, _task: &Task) -> Option<Status> {
        None
    }

    /// The status of a target that waits in the queue.
    fn queued(&self, context: &PolicyContext<'_>) -> Status {
        admission::queued(context)
    }

    /// The status of a target while a task runs on it.
    fn running(&self, context: &PolicyContext<'_>, task: &Task) -> Status {
        admission::running(&context.view, task)
    }

    /// Makes the last changes to an evaluation.
    fn finish(&self, _context: &PolicyContext<'_>, _evaluation: &mut Evaluation) {}
}

impl PolicyContext<'_> {
    pub fn attempt(&self, start: Start, gate: GateState) -> Evaluation {
        self.mode.attempt(self, start, gate)
    }

    /// The status of a target while this task runs. A retry shows the failure that it is trying to get past.
    fn underway(&self, task: &Task) -> Status {
        match self.view.attempts().failed_at(task) {
            Some(failed) => failed.status().busy(true),
            None => self.mode.running(self, task),
        }
    }
}

pub fn evaluate(context: &PolicyContext<'_>) -> Evaluation {
    let view = &context.view;
    if !view.is_covered() || view.is_former_name() {
        return Evaluation::default();
    }
    let sync = view.sync_state();
    let mut evaluation = match &view.options.request {
        Some(request) => request::evaluate(context, &sync, request),
        None => converge::evaluate(context, &sync),
    };
    rename::mention(view, &mut evaluation);
    if let Some(running) = &view.attempts().running
        && !matches!(sync, SyncState::Unreachable(..))
    {
        evaluation.cancel |= is_obsolete(view, running);
        let is_paused = evaluation.status.as_ref().is_some_and(|status| status.state == State::Paused);
        if running.task.is_change() && !is_paused {
            evaluation.status = Some(context.underway(&running.task));
        }
        if let Some(status) = &mut evaluation.status {
            status.busy = true;
        }
    }
    if let Some(status) = &mut evaluation.status
        && status.state != State::Removed
        && view.delays_deletion()
    {
        status.message +=
            "; the Addon's deletion waits for this. To orphan it instead, set its deletionPolicy to Orphan";
    }
    context.mode.finish(context, &mut evaluation);
    if let (Some(status), Some(_)) = (&mut evaluation.status, &evaluation.recall) {
        status.busy = true;
    }
    evaluation
}

/// Whether the running task should stop although nothing is ready to replace it. An update that has begun to write is
/// left to finish: half of one revision is worse than all of it.
fn is_obsolete(view: &TargetView<'_>, running: &Running) -> bool {
    match (&running.task, view.intent()) {
        (_, TargetIntent::Unknown) => false,
        (Task::Apply { digests, .. }, intent) => {
            let is_wanted = match intent {
                TargetIntent::Present(_) if digests.from_recipe => view.recalled(digests).is_some(),
                TargetIntent::Present(wanted) => wanted.inputs == digests.inputs,
                _ => false,
            };
            let has_begun = view.current().is_some_and(|current| current.digests.satisfies(digests));
            !is_wanted && !has_begun
        }
        (Task::Install { .. }, intent) => !matches!(intent, TargetIntent::Present(_)) && view.current().is_none(),
        (Task::Remove { .. }, intent) => !matches!(intent, TargetIntent::Remove(_)),
        _ => false,
    }
}
