//! The last steps of any task's way to the queue: its back-off, its gate, and its pace.

use super::PolicyContext;
use crate::{
    api::{InputDigests, Phase, Reason, Remedy, State},
    cluster_selector::{
        evaluation::{Evaluation, Start},
        gates::{Closed, GateState},
        status::Status,
        view::TargetView,
    },
    messages::Task,
};

pub fn admit(context: &PolicyContext<'_>, start: Start, gate: GateState) -> Evaluation {
    let (view, task) = (&context.view, &start.task);
    let attempts = view.attempts();
    if let Some(running) = attempts.running.iter().chain(&attempts.rendering).find(|it| it.task.same_goal(task)) {
        return context.underway(&running.task).into();
    }

    let failed = attempts.failed_at(task);
    if let Some(failed) = failed {
        let due = failed.due(view.now, view.cluster.retry_triggers());
        if due.is_none_or(|due| due > view.now) {
            let next_try = if failed.exhausted && view.run.is_operator { due } else { None };
            return Evaluation { wake: due, ..failed.status().until(next_try).into() };
        }
    }

    if let GateState::Closed(Closed { status, wake }) = gate {
        // A failure on this target says more than the gate that its retry waits at.
        let status = match failed {
            Some(failed) if failed.exhausted => failed.status().busy(status.busy),
            _ => status,
        };
        return Evaluation { wake, ..status.into() };
    }

    let wait_for_slot = if start.needs_slot { context.stage.full.clone() } else { None };
    if let Some(status) = context.mode.already_tried(context, task) {
        return wait_for_slot.unwrap_or(status).into();
    }
    let mut status = wait_for_slot.unwrap_or_else(|| context.mode.queued(context));
    if let Some(failed) = failed {
        status = failed.status().busy(status.busy);
    }
    match attempts.paced_until(task) {
        Some(paced) if paced > view.now => Evaluation { wake: Some(paced), ..status.busy(true).into() },
        _ => Evaluation { start: Some(start), ..status.into() },
    }
}

pub(super) fn queued(context: &PolicyContext<'_>) -> Status {
    if context.is_starting {
        return Status::progressing(Reason::Starting, "looking at the other clusters and add-ons first");
    }
    let most = context.view.desired.fleet.spec.concurrent_updates;
    Status::progressing(Reason::Queued, format!("waiting for its turn; concurrentUpdates is {most}"))
}

pub(super) fn running(view: &TargetView<'_>, task: &Task) -> Status {
    let is_applied = |digests: &InputDigests| {
        view.phase() == Some(Phase::Applied) && view.current().is_some_and(|it| it.digests.is_same_change(digests))
    };
    let (reason, doing) = match task {
        // A render for new APIs mostly turns out the same. One that does not is `Applying` once its intent is recorded.
        Task::Apply { digests, .. } if is_applied(digests) => return Status::checking(),
        Task::Apply { digests, .. } if digests.from_recipe => {
            (Reason::Applying, format!("applying {}", digests.as_hotfix()))
        }
        Task::Apply { digests, .. } => (Reason::Applying, format!("applying revision {}", digests.revision)),
        Task::Install { digests, .. } => {
            (Reason::Applying, format!("applying revision {}, which its stage runs", digests.revision))
        }
        Task::Remove { .. } => (Reason::Removing, "removing it".into()),
        Task::Rollback { .. } => (Reason::RollingBack, "returning to an earlier render".into()),
        Task::Repair => (Reason::Repairing, "repairing it".into()),
        Task::Decide(_) => (Reason::Recording, "recording a decision".into()),
        Task::Release { .. } => (Reason::Releasing, "releasing it".into()),
        Task::Rename { from } => (Reason::Recording, format!("moving the record of {from} to its new name")),
        Task::StoreRecipe | Task::FindLeftovers => return Status::checking(),
    };
    Status::progressing(reason, view.cluster.waits.get(view.name).cloned().unwrap_or(doing))
}

/// The status of a task that a dry run has tried, and that the gates would let through.
pub fn planned(view: &TargetView<'_>, task: &Task) -> Status {
    let message = match (task, view.current()) {
        (Task::Apply { digests, .. }, _) if digests.from_recipe => format!("{} would be applied", digests.as_hotfix()),
        (Task::Apply { digests, .. }, None) => format!("revision {} would be installed", digests.revision),
        (Task::Apply { digests, .. }, Some(_)) => format!("it would be updated to revision {}", digests.revision),
        (Task::Install { digests, .. }, _) => format!("revision {} would be installed", digests.revision),
        (Task::Remove { .. }, _) => "it would be removed".into(),
        _ => "it would be rolled back".into(),
    };
    Status::new(State::Planned, Reason::DryRun, message).remedy(Remedy::Apply)
}
