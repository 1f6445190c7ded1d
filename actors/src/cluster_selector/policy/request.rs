//! The evaluation of one target in a run that records a decision, instead of converging.

use super::{PolicyContext, approve, hotfix, release, rename, rollback, unavailable};
use crate::{
    api::{
        Decisions, Note, Pause, Reason, State, WriterKind,
        decision_log::{DecisionLog, LogEntry, Scope, StoredAction},
    },
    cluster_selector::{
        evaluation::{Evaluation, Start, Urgency},
        gates::GateState,
        status::Status,
        view::{SyncState, TargetView},
    },
    messages::Task,
    model::{Action, Overrides, Request, Restriction, Subject},
};

/// What a record should hold after a request, and what is reported once it does.
struct AfterRequest {
    decisions: Decisions,
    status: Status,
}

pub fn evaluate(context: &PolicyContext<'_>, sync: &SyncState<'_>, request: &Request) -> Evaluation {
    let (view, action) = (&context.view, request.action());
    if view.record().is_none() && matches!(sync, SyncState::Absent | SyncState::Gone) {
        return Evaluation::default();
    }
    if let Some(&Action::Approve { ref stage, skip_soak, ignore_windows, allow_deletes, hotfix, .. }) = action
        && !approve::concerns(view, stage.as_deref(), Overrides { skip_soak, ignore_windows, allow_deletes }, hotfix)
    {
        return Evaluation::default();
    }
    if let Some(status) = unavailable::status(view, sync) {
        return status.into();
    }
    if let Some(evaluation) = rename::before_request(context, request) {
        return evaluation;
    }
    if *sync == SyncState::Unknown && request.needs_source() {
        return Status::resolving().into();
    }
    if let Some(Action::Approve { revision, stage, hotfix: true, .. }) = action
        && let Some(doubt) = approve::doubt_of_hotfix(context, sync, revision.as_deref(), stage.as_deref())
    {
        return doubt;
    }
    if let Some(Action::Approve { revision, stage, hotfix: false, .. }) = action {
        if let Some(doubt) = approve::doubt(context, sync, revision.as_deref(), stage.as_deref()) {
            return doubt.into();
        }
        if let Some(doubt) = approve::doubt_of_edit(view) {
            return doubt;
        }
    }

    if let Request::Decide { action: Action::Release { to_helm }, reason } = request {
        return release::on_request(context, *to_helm, Note::new(context.decided_at, reason));
    }
    let AfterRequest { decisions, status } = match after_request(context, sync, request) {
        Ok(Some(after_request)) => after_request,
        Ok(None) => return Evaluation::default(),
        Err(refusal) => return refusal.into(),
    };
    // Any write of the record gives it the Cluster's present name.
    let recorded_name = view.record().and_then(|record| record.governance.cluster.as_ref());
    let renames = matches!(request, Request::RenameCluster { from } if recorded_name == Some(from));
    if renames || decisions != view.recorded_decisions().cloned().unwrap_or_default() {
        if let Some(refusal) = cannot_record(view, action) {
            return refusal.into();
        }
        return context.attempt(Start::without_slot(Task::Decide(decisions), Urgency::Rollback), GateState::Open);
    }
    // A rollback is recorded first, so that whoever next looks after the target carries it out if this run cannot.
    if matches!(action, Some(Action::Rollback { .. }))
        && let Some(task) = rollback::recorded(view)
    {
        return carry_out_rollback(context, task);
    }
    status.into()
}

/// `None` if the request does not concern the target.
fn after_request(
    context: &PolicyContext<'_>,
    sync: &SyncState<'_>,
    request: &Request,
) -> Result<Option<AfterRequest>, Status> {
    let view = &context.view;
    let mut decisions = view.recorded_decisions().cloned().unwrap_or_default();
    let (reason, message) = match request {
        Request::Inspect | Request::RenameCluster { .. } if view.record().is_none() => return Ok(None),
        Request::Inspect => (Reason::Recorded, String::new()),
        Request::RenameCluster { .. } => (Reason::Renamed, format!("its record is of Cluster {}", view.cluster.name())),
        Request::Decide { action, reason } => {
            // The Updater adds the name, as only the cluster can tell it. Once that is recorded, the decision is done.
            let mut notes = decisions.trail.iter().map(|entry| &entry.note);
            let signed = notes.rfind(|note| note.at == context.decided_at && note.reason == *reason).cloned();
            let (note, before) = (signed.unwrap_or_else(|| Note::new(context.decided_at, reason)), decisions.clone());
            let Some(said) = decide(view, sync, action, note.clone(), &mut decisions)? else { return Ok(None) };
            if decisions != before {
                decisions.add_to_trail(describe(view, action, &decisions), note);
            }
            said
        }
    };
    Ok(Some(AfterRequest { decisions, status: Status::new(State::Decided, reason, message) }))
}

/// Writes a decision into `decisions`, and returns what to report. `None` if it does not concern the target.
fn decide(
    view: &TargetView<'_>,
    sync: &SyncState<'_>,
    action: &Action,
    note: Note,
    decisions: &mut Decisions,
) -> Result<Option<(Reason, String)>, Status> {
    Ok(Some(match *action {
        Action::Pause if !view.options.scope.is_default() => {
            (Reason::Paused, add_scoped(entry(view, StoredAction::Pause, note), decisions))
        }
        Action::Pause => {
            let was_everywhere = decisions.pause.as_ref().is_some_and(|pause| pause.everywhere);
            let everywhere = view.options.clusters.is_empty() || was_everywhere;
            decisions.pause = Some(Box::new(Pause { everywhere, note }));
            (Reason::Paused, "nothing is written until it is resumed".into())
        }
        Action::Freeze => (Reason::Frozen, add_scoped(entry(view, StoredAction::Freeze, note), decisions)),
        Action::Resume { .. } | Action::Thaw | Action::TakeOver if view.record().is_none() => return Ok(None),
        Action::Resume { .. } => (Reason::Resumed, resume(view, note, decisions)),
        Action::Thaw => (Reason::Thawed, add_scoped(entry(view, StoredAction::Thaw, note), decisions)),
        Action::Release { .. } => return Ok(None),
        Action::TakeOver => {
            if !view.options.scope.all_addons {
                decisions.released = None;
            }
            if view.record().is_some_and(|record| record.writer.kind == WriterKind::Operator) {
                decisions.taken_over = true;
                decisions.taken_at = Some(note.at);
            }
            (Reason::TakenOver, "the command line manages it; no pause has ended".into())
        }
        Action::Retry => {
            decisions.rejection = None;
            decisions.retry = Some(Box::new(note));
            (Reason::Retried, "it may be tried again".into())
        }
        Action::Rotate if view.current().is_none() => return Ok(None),
        Action::Rotate => {
            decisions.rotation = Some(Box::new(note));
            (Reason::RotationRequested, "its generated values are made anew when its stage's turn comes".into())
        }
        Action::Approve { hotfix: true, ignore_windows, allow_deletes, .. } => {
            let Some((digests, approval)) =
                approve::hotfix_approval(view, Overrides { skip_soak: false, ignore_windows, allow_deletes }, note)
            else {
                return Ok(None);
            };
            decisions.hotfix = Some(Box::new(approval));
            (Reason::Approved, format!("{} is approved", digests.as_hotfix()))
        }
        Action::Approve { ref revision, skip_soak, ignore_windows, allow_deletes, .. } => {
            let overrides = Overrides { skip_soak, ignore_windows, allow_deletes };
            let Some(approval) = approve::approval(view, sync, revision.as_deref(), overrides, note)? else {
                return Ok(None);
            };
            let message = format!("{} is approved", Subject::from(approval.revision));
            decisions.approval = Some(Box::new(approval));
            (Reason::Approved, message)
        }
        Action::Rollback { ref to, allow_deletes } => {
            let rolled_back = rollback::asked_by_person(view, to.as_deref(), allow_deletes, note)?;
            let (Some(rolled_back), Some(current)) = (rolled_back, view.current()) else { return Ok(None) };
            *decisions = rolled_back;
            (Reason::RolledBack, format!("it runs revision {}", current.digests.revision))
        }
    }))
}

/// The run's decision as an entry of a log.
fn entry(view: &TargetView<'_>, action: StoredAction, note: Note) -> LogEntry {
    LogEntry { action, clusters: view.options.clusters.clone(), scope: view.options.scope.clone(), note }
}

/// Returns the entry in words.
fn add_scoped(entry: LogEntry, decisions: &mut Decisions) -> String {
    let said = entry.describe();
    if !decisions.scoped.contains(&entry) {
        let (mut log, now) = (DecisionLog { entries: std::mem::take(&mut decisions.scoped) }, entry.note.at);
        log.add(entry);
        log.drop_needless(now);
        decisions.scoped = log.entries;
    }
    said
}

/// Ends the pauses of the add-on, or with `--all` those of all add-ons together. Returns what to report.
fn resume(view: &TargetView<'_>, note: Note, decisions: &mut Decisions) -> String {
    let scope = &view.options.scope;
    let is_here = scope.stage.is_none() || scope.stage.as_ref() == view.stage().map(|stage| &stage.name);
    // A pause of every cluster becomes an entry, so that one stage can be an exception to it.
    if !scope.all_addons
        && scope.stage.is_some()
        && let Some(pause) = decisions.pause.take_if(|pause| pause.everywhere)
    {
        let (clusters, scope) = (Default::default(), Scope::default());
        decisions.scoped.push(LogEntry { action: StoredAction::Pause, clusters, scope, note: pause.note });
    }
    if !scope.all_addons && is_here {
        decisions.pause = None;
        decisions.taken_over = false;
        decisions.taken_at = None;
    }
    let said = add_scoped(entry(view, StoredAction::Resume { take_over: false }, note), decisions);
    let said = if scope.is_default() { "any pause or take-over has ended".into() } else { said };
    match (view.paused_by_spec(), view.pause()) {
        (Some((field, _)), _) => format!("{said}, but it is still paused by {field}"),
        (None, Some(pause)) => format!("{said}, but it is still paused {pause}"),
        (None, None) => said,
    }
}

/// The run's decision in words, for the trail. `decisions` hold it already.
fn describe(view: &TargetView<'_>, action: &Action, decisions: &Decisions) -> String {
    let stored = match action {
        Action::Approve { hotfix: true, .. } => {
            return decisions.hotfix.iter().map(|approval| approval.describe_as_hotfix()).collect();
        }
        Action::Approve { .. } => return decisions.approval.iter().map(|approval| approval.describe()).collect(),
        Action::Rollback { .. } => return decisions.rejection.iter().map(|rejection| rejection.describe()).collect(),
        Action::Pause => StoredAction::Pause,
        Action::Resume { .. } => StoredAction::Resume { take_over: false },
        Action::Freeze => StoredAction::Freeze,
        Action::Thaw => StoredAction::Thaw,
        Action::TakeOver => StoredAction::TakeOver,
        Action::Retry => StoredAction::Retry,
        Action::Rotate => StoredAction::Rotate,
        &Action::Release { to_helm } => StoredAction::Release { to_helm },
    };
    entry(view, stored, Note::default()).describe()
}

/// Nothing is written to an unmanaged fleet or a paused Cluster, not even a decision.
fn cannot_record(view: &TargetView<'_>, action: Option<&Action>) -> Option<Status> {
    if view.desired.fleet.spec.is_unmanaged() {
        let message = "nothing is recorded while the Fleet's spec.managementState is Unmanaged";
        return Some(Status::failed(Reason::Unmanaged, message));
    }
    if !view.cluster.resource.spec.paused {
        return None;
    }
    let pause = view.recorded_decisions().and_then(|decisions| decisions.pause.as_ref());
    let ends = match action {
        Some(Action::Resume { .. }) => Some(Restriction::Pause),
        Some(Action::Thaw) => Some(Restriction::Freeze),
        _ => None,
    };
    let all_addons = view.options.scope.all_addons;
    let mut scoped = view.recorded_decisions().into_iter().flat_map(|decisions| &decisions.scoped);
    if ends.is_some() && scoped.any(|entry| entry.action.begins() == ends && entry.scope.all_addons == all_addons) {
        let message = format!(
            "it does not end: {} records it, and nothing is written to a paused Cluster. Unset its spec.paused, and \
             run the command again",
            view.cluster.name()
        );
        return Some(Status::failed(Reason::StillPaused, message));
    }
    if ends == Some(Restriction::Pause) && !all_addons && pause.is_some_and(|pause| pause.everywhere) {
        let (cluster, addon) = (view.cluster.name(), view.name);
        let message = format!(
            "{addon} stays paused on every cluster: {cluster} records that, and nothing is written to a paused \
             Cluster. Unset its spec.paused, and run `muster resume {addon}` again"
        );
        return Some(Status::failed(Reason::StillPaused, message));
    }
    Some(Status::new(State::Paused, Reason::Paused, "nothing is recorded on a paused Cluster"))
}

fn carry_out_rollback(context: &PolicyContext<'_>, task: Task) -> Evaluation {
    let view = &context.view;
    let is_paused = view.paused_by_spec().is_some()
        || view.recorded_decisions().is_some_and(|decisions| decisions.pause.is_some())
        || view.logged_pause().is_some()
        || context.rollout.gates.paused_on.is_some();
    let later = if is_paused {
        "it will be rolled back when it is no longer paused"
    } else if view.is_pinned() {
        "it will be rolled back when it is no longer pinned"
    } else if view.is_taken_over() {
        "it will be rolled back when it is handed back"
    } else if view.is_left_to_operator() {
        "the operator will roll it back"
    } else {
        return hotfix::roll_back(context, task, GateState::Open);
    };
    Status::new(State::Decided, Reason::RollbackRequested, later).into()
}
