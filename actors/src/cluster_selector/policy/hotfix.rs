//! While a newer revision is gated, a *hot fix* brings a Cluster's own edit, or new secret values, to the revision that
//! the cluster runs. It is composed from that revision's recipe, and passes the gates as an edit of a Cluster does.

use jiff::Timestamp;

use super::{PolicyContext, health};
use crate::{
    api::{Applied, InputDigests, Phase, Reason, Shown},
    cluster_selector::{
        evaluation::{Evaluation, Start, Urgency},
        gates::{self, Closed, GateContext, GateState, GatedChange, approval, slots},
        state::GateFlag,
        view::{OutdatedBy, SyncState, TargetView, is_new_revision},
    },
    compiled::Inputs,
    messages::Task,
    model::{Health, RecipeSource},
};

pub(super) enum Hotfix<'a> {
    /// Nothing has changed that a hot fix would bring.
    Needless,
    /// It would be the wanted revision itself, which changes only secret values.
    WholeRevision,
    Pending(RecipeSource),
    /// Why the revision cannot be rendered again, and when to try once more.
    Unavailable(&'a str, Option<Timestamp>),
    Ready(&'a Inputs),
}

/// The hot fix of a target that has yet to take `wanted`.
pub(super) fn find<'a>(view: &TargetView<'a>, wanted: &InputDigests) -> Hotfix<'a> {
    let (Some(record), Some(current)) = (view.record(), view.current()) else { return Hotfix::Needless };
    if !record.installed || record.phase == Phase::Removing || view.desired.stubs.is_some() {
        return Hotfix::Needless;
    }
    let is_unfinished = current.digests.from_recipe && record.phase == Phase::Applying;
    // This spares most gated targets the reading of their recipes and sources.
    if current.digests.own.is_some() && current.digests.own == wanted.own && !is_unfinished {
        return Hotfix::Needless;
    }
    match on(view, current, wanted) {
        Hotfix::Ready(inputs) if inputs.digests.inputs == current.digests.inputs && !is_unfinished => Hotfix::Needless,
        hotfix => hotfix,
    }
}

/// The edit of the Cluster, or the new secret values, that would arrive together with a revision which needs an
/// approval. The error is the recipe that must be read first.
pub fn edit_beside_revision(view: &TargetView<'_>) -> Result<Option<Shown>, RecipeSource> {
    let SyncState::Outdated(wanted, OutdatedBy::Revision) = view.sync_state() else { return Ok(None) };
    if !approval::is_needed(view) {
        return Ok(None);
    }
    let name = match find(view, wanted) {
        Hotfix::Needless | Hotfix::WholeRevision => None,
        Hotfix::Pending(source) => return Err(source),
        // For an older record it is not known that anything was edited.
        Hotfix::Unavailable(..) => view.current().and_then(|current| current.digests.own).and(wanted.own),
        Hotfix::Ready(inputs) => Some(inputs.digests.inputs),
    };
    Ok(name.map(Shown::Inputs))
}

/// Today's Cluster and secrets on the revision of a render in the record.
fn on<'a>(view: &TargetView<'a>, applied: &Applied, wanted: &InputDigests) -> Hotfix<'a> {
    let Some(source) = view.recipe_of(applied) else {
        return Hotfix::Unavailable("an earlier muster applied it, and kept no recipe", None);
    };
    let Some(recall) = view.recall(&source) else { return Hotfix::Pending(source) };
    match &recall.result {
        None => Hotfix::Pending(source),
        Some(Err(failure)) => Hotfix::Unavailable(&failure.message, recall.expires),
        Some(Ok(inputs)) if inputs.digests.base == wanted.base && is_new_revision(&applied.digests, wanted) => {
            Hotfix::WholeRevision
        }
        Some(Ok(inputs)) => Hotfix::Ready(inputs),
    }
}

/// Evaluates a target whose wanted revision is held by `gate`. `usual` is what comes of that without a hot fix.
pub(super) fn beside(
    context: &PolicyContext<'_>,
    wanted: &InputDigests,
    gate: &Closed,
    usual: Evaluation,
) -> Evaluation {
    let view = &context.view;
    let Some(current) = view.current() else { return usual };
    let mut evaluation = match find(view, wanted) {
        Hotfix::Needless | Hotfix::WholeRevision => return settling(view, wanted, gate, usual),
        Hotfix::Pending(source) => return Evaluation::recalling(source),
        Hotfix::Unavailable(cause, wake) => {
            let mut usual = settling(view, wanted, gate, usual);
            usual.wake_by(wake);
            // For an older record it is not known that anything was edited.
            if let (Some(status), Some(_)) = (&mut usual.status, current.digests.own) {
                status.message +=
                    &format!("; no hot fix can be made meanwhile on revision {}: {cause}", current.digests.revision);
            }
            return usual;
        }
        // Whoever is to approve the revision must see its plan too, so a dry run tries that first.
        Hotfix::Ready(_) if view.run.predicts && view.attempts().predictions.change.is_none() => return usual,
        Hotfix::Ready(inputs) => {
            let fix = PolicyContext { view: view.as_hotfix(&inputs.digests), ..*context };
            let has_begun = matches!(fix.view.sync_state(), SyncState::Outdated(_, OutdatedBy::Unfinished));
            let is_approved = fix.view.approvals().next().is_some();
            let doubt = doubt(context, current, inputs, gate).filter(|_| !has_begun && !is_approved);
            let mut evaluation = match doubt.filter(|_| !approval::is_needed(view)) {
                Some(doubt) => offer(&fix.view, &inputs.digests, doubt, usual),
                None => with_gated(attempt(&fix, &inputs.digests, has_begun), wanted, gate),
            };
            if let Some(status) = &mut evaluation.status {
                status.cause.hotfix = inputs.digests.inputs.to_string();
            }
            evaluation
        }
    };
    evaluation.wake_by(gate.wake);
    evaluation
}

/// Why a person must approve the hot fix even in a stage without `approval`.
fn doubt(context: &PolicyContext<'_>, current: &Applied, inputs: &Inputs, gate: &Closed) -> Option<&'static str> {
    // The edit may have waited since before muster was upgraded, and an upgrade rolls nothing out.
    if current.digests.own.is_none() {
        return Some("an earlier muster wrote the record");
    }
    if inputs.digests.base == current.digests.base {
        return None;
    }
    // What is left is new secret values, or another variant. Secret values are a part of the gated revision too.
    if inputs.decrypts {
        return Some("an encrypted file may have been changed for the newer revision");
    }
    if gate.status.reason == Some(Reason::RolledBack) {
        return Some("its values may be those that were rolled back");
    }
    let mut earlier = context.rollout.stages.iter().take(context.view.cluster.stage);
    if !gates::earlier_stages_are_open(context.stage) && !earlier.any(|summary| summary.has(GateFlag::Healthy)) {
        return Some("no earlier stage is healthy with its values yet");
    }
    None
}

fn offer(view: &TargetView<'_>, digests: &InputDigests, doubt: &str, mut usual: Evaluation) -> Evaluation {
    if let Some(status) = &mut usual.status {
        let (name, command) = (digests.as_hotfix(), approval::command(view));
        status.message += &format!("; {name} needs an approval, since {doubt}: run `{command}`");
    }
    usual
}

fn attempt(context: &PolicyContext<'_>, digests: &InputDigests, has_begun: bool) -> Evaluation {
    let view = &context.view;
    let task = view.update_task(digests);
    if has_begun {
        return context.attempt(Start::without_slot(task, Urgency::Unfinished), GateState::Open);
    }
    let change = GatedChange::Update(digests, OutdatedBy::ClusterEdit);
    let mut gate = gates::check(&GateContext { view, change, stage: context.stage });
    if let GateState::Closed(Closed { status, .. }) = &mut gate
        && status.reason != Some(Reason::ApprovalRequired)
    {
        status.message.insert_str(0, &format!("{} waits: ", digests.as_hotfix()));
    }
    context.attempt(Start { task, urgency: Urgency::Outdated, needs_slot: slots::update_needs_slot(view) }, gate)
}

/// Adds to a hot fix's status what the wanted revision waits for.
fn with_gated(mut evaluation: Evaluation, wanted: &InputDigests, gate: &Closed) -> Evaluation {
    if let Some(status) = &mut evaluation.status {
        status.message += &format!("; revision {} stays gated: {}", wanted.revision, gate.status.message);
        status.busy |= gate.status.busy;
    }
    evaluation
}

/// What was rendered from a recipe is waited for, like any update, until it is healthy or has failed.
fn settling(view: &TargetView<'_>, wanted: &InputDigests, gate: &Closed, mut usual: Evaluation) -> Evaluation {
    let (Some(record), Some(current)) = (view.record(), view.current()) else { return usual };
    if !current.digests.from_recipe || current.proven || record.phase != Phase::Applied || view.run.predicts {
        return usual;
    }
    if matches!(record.health, Health::Unknown | Health::Healthy { .. }) {
        return usual;
    }
    usual.status = Some(health::status(view, record));
    with_gated(usual, wanted, gate)
}

/// Evaluates a rollback. If the target has had hot fixes or edits since the render that it returns to, it gets that
/// render's revision with them. Where that cannot be rendered, it gets the stored render.
pub(super) fn roll_back(context: &PolicyContext<'_>, stored: Task, gate: GateState) -> Evaluation {
    let view = &context.view;
    let attempt = |task, gate| context.attempt(Start::without_slot(task, Urgency::Rollback), gate);
    let (Task::Rollback { to, decisions, allow_deletes }, Some(record)) = (&stored, view.record()) else {
        return attempt(stored, gate);
    };
    let Some(at) = record.history.iter().position(|applied| applied.render == *to) else {
        return attempt(stored, gate);
    };
    let (applied, current) = (&record.history[at], &record.history[0].digests);
    let running = view.attempts().running_change().map(|running| &running.task);
    if at == 0
        && let Some(task @ Task::Apply { digests, .. }) = running
        && digests.from_recipe
    {
        return context.underway(task).into();
    }
    let has_later_edit = record.history[..=at].windows(2).any(|pair| {
        let (later, earlier) = (&pair[0].digests, &pair[1].digests);
        later.inputs != earlier.inputs && !is_new_revision(earlier, later)
    });
    // An edit that the cluster has not had yet must not slip in with a rollback.
    let is_applied = |wanted: &&InputDigests| current.satisfies(wanted) || current.own == wanted.own;
    let Some(wanted) = view.wanted().filter(|_| has_later_edit).filter(is_applied) else {
        return attempt(stored, gate);
    };
    let digests = match on(view, applied, wanted) {
        Hotfix::Pending(source) if running.is_none_or(|task| !matches!(task, Task::Rollback { .. })) => {
            return Evaluation::recalling(source);
        }
        Hotfix::Ready(inputs) if inputs.digests.inputs != applied.digests.inputs => &inputs.digests,
        _ => return attempt(stored, gate),
    };
    let mut task = view.as_hotfix(digests).update_task(digests);
    if let Task::Apply { allow_deletes: allowed, .. } = &mut task {
        *allowed = *allow_deletes;
    }
    if view.attempts().failed_at(&task).is_some_and(|failed| failed.exhausted) {
        return attempt(stored, gate);
    }
    // The Updater takes a hot fix on an earlier revision only as the rollback that the record asks for.
    if *decisions != record.decisions {
        return attempt(Task::Decide(decisions.clone()), gate);
    }
    attempt(task, gate)
}
