//! What `muster approve` records on one target. An approval is for what a person was shown: one revision, with its
//! inputs, in one stage.

use super::{
    PolicyContext,
    hotfix::{self, Hotfix},
};
use crate::{
    api::{Approval, InputDigests, Note, Reason, Revision, Shown},
    cluster_selector::{
        evaluation::Evaluation,
        gates::approval::{command, unnamed_change},
        status::Status,
        view::{OutdatedBy, SyncState, TargetView},
    },
    model::{Approved, Decision, Overrides, Subject},
};

/// Whether an approval for the stage that is `named`, or for any if none is, makes a difference to this target.
pub(super) fn concerns(view: &TargetView<'_>, named: Option<&str>, overrides: Overrides, hotfix: bool) -> bool {
    let is_named = named.is_none_or(|named| view.stage().is_some_and(|stage| stage.name == named));
    let has_windows = view.stage().is_some_and(|stage| !stage.windows.is_empty());
    is_named
        && (hotfix
            || overrides.matter_in(view.cluster.stage, view.stage().is_some_and(|stage| stage.approval), has_windows))
}

/// Why the approval cannot be recorded, if it is not clear that the person has seen what it would cover.
pub(super) fn doubt(
    context: &PolicyContext<'_>,
    sync: &SyncState<'_>,
    revision: Option<&str>,
    stage: Option<&str>,
) -> Option<Status> {
    let view = &context.view;
    if stage.is_none() && view.has_stages() {
        return Some(Status::progressing(Reason::Resolving, "looking for the first stage that waits"));
    }
    if let Some(message) = Decision::unseen(&view.options.shown, view.cluster.name(), &sync.change()) {
        return Some(Status::failed(Reason::OtherRevision, message));
    }
    let lacks_hooks = context.fleet.missing_input().is_some_and(|missing| missing.reason == Reason::HooksMissing)
        && view.hub.reads_globals(view.name);
    if !lacks_hooks && let Some(change) = unnamed_change(view) {
        let is_unseen = match view.recorded_decisions().and_then(|decisions| decisions.shown) {
            Some(shown) => shown != change,
            None => revision.is_none() && context.rollout.chose_stage,
        };
        if is_unseen {
            let message = "no run has reported this change to the Cluster, or this removal, as waiting. Run \
                           `muster apply`, which shows it and holds it, and approve it then";
            return Some(Status::failed(Reason::NotReported, message));
        }
    }
    let SyncState::Outdated(wanted, _) = sync else { return None };
    if lacks_hooks {
        let message = "what waits here depends on lifecycle hooks, so `approve` needs --hooks-dir too";
        return Some(Status::failed(Reason::HooksMissing, message));
    }
    if revision.is_none() && !context.rollout.gates.is_reported {
        let (revision, command) = (wanted.revision, command(view));
        let message = format!(
            "no run has reported revision {revision} as waiting, so the source may have moved since you looked. See \
             `muster diff`, and then run `{command}`"
        );
        return Some(Status::failed(Reason::NotReported, message));
    }
    None
}

/// What comes of approving a revision instead, if it would bring along an edit that no run has reported.
pub(super) fn doubt_of_edit(view: &TargetView<'_>) -> Option<Evaluation> {
    let edit = match hotfix::edit_beside_revision(view) {
        Ok(edit) => edit?,
        Err(source) => return Some(Evaluation::recalling(source)),
    };
    let message = "this revision would arrive together with an edit of the Cluster, or with new secret values, that no \
                   run has reported as waiting. Run `muster apply`, which shows that and holds it, and approve it then";
    let is_seen = view.recorded_decisions().is_some_and(|decisions| decisions.shown == Some(edit));
    (!is_seen).then(|| Status::failed(Reason::NotReported, message).into())
}

/// The approval of what waits on the target. `None` if nothing does.
pub(super) fn approval(
    view: &TargetView<'_>,
    sync: &SyncState<'_>,
    named_revision: Option<&str>,
    Overrides { skip_soak, ignore_windows, allow_deletes }: Overrides,
    note: Note,
) -> Result<Option<Approval>, Status> {
    let revision = match sync {
        SyncState::Outdated(wanted, OutdatedBy::Capabilities) if ignore_windows => Some(wanted.revision),
        SyncState::Outdated(_, OutdatedBy::Capabilities | OutdatedBy::Unfinished) if !allow_deletes => return Ok(None),
        SyncState::Outdated(wanted, _) => Some(wanted.revision),
        SyncState::ToRemove(removal) if removal.is_staged() || allow_deletes => None,
        SyncState::Broken(failure) => return Err(Status::failed(failure.reason, &failure.message)),
        _ => return Ok(None),
    };
    if let Some(named) = named_revision
        && !revision.is_some_and(|revision| revision.is_called(named))
    {
        let message = format!("what waits here is {}, not revision {named}", Subject::from(revision));
        return Err(Status::failed(Reason::OtherRevision, message));
    }
    let stage = view.stage().map(|stage| stage.name.clone()).unwrap_or_default();
    let inputs = view.wanted().map(|wanted| wanted.inputs);
    let approval = Approval { revision, stage, skip_soak, ignore_windows, allow_deletes, inputs, note };
    let Overrides { skip_soak, ignore_windows, allow_deletes } =
        Approved::in_record(&approval).overrides_with(view.recorded_approval());
    Ok(Some(Approval { skip_soak, ignore_windows, allow_deletes, ..approval }))
}

/// What comes of `approve --hotfix` instead, unless the target has a hot fix that the person has seen or named.
pub(super) fn doubt_of_hotfix(
    context: &PolicyContext<'_>,
    sync: &SyncState<'_>,
    named: Option<&str>,
    stage: Option<&str>,
) -> Option<Evaluation> {
    let view = &context.view;
    let refuse = |reason, message: String| Some(Status::failed(reason, message).into());
    if stage.is_none() && view.has_stages() && view.options.clusters.is_empty() {
        return Some(Status::progressing(Reason::Resolving, "looking for the first stage that waits").into());
    }
    let (wanted, current) = match (sync, view.current()) {
        (SyncState::Outdated(wanted, OutdatedBy::Revision), Some(current)) => (*wanted, current.digests.revision),
        (SyncState::Outdated(_, OutdatedBy::ClusterEdit), _) if unnamed_change(view).is_some() => {
            let message = format!("no newer revision is gated here, so run `{}`", command(view));
            return refuse(Reason::OtherRevision, message);
        }
        (SyncState::Broken(failure), _) => return refuse(failure.reason, failure.message.clone()),
        _ => return Some(Evaluation::default()),
    };
    if context.fleet.missing_input().is_some_and(|missing| missing.reason == Reason::HooksMissing)
        && view.hub.reads_globals(view.name)
    {
        let message = "what waits here depends on lifecycle hooks, so `approve` needs --hooks-dir too";
        return refuse(Reason::HooksMissing, message.into());
    }
    let digests = match hotfix::find(view, wanted) {
        Hotfix::Needless => return Some(Evaluation::default()),
        Hotfix::Pending(source) => return Some(Evaluation::recalling(source)),
        Hotfix::Unavailable(cause, _) => {
            return refuse(
                Reason::RevisionUnavailable,
                format!("no hot fix can be made on revision {current}: {cause}"),
            );
        }
        Hotfix::WholeRevision => {
            let (revision, command) = (wanted.revision, command(view));
            let message =
                format!("revision {revision} brings nothing here but that change, so run `{command} --skip-soak`");
            return refuse(Reason::OtherRevision, message);
        }
        Hotfix::Ready(inputs) => &inputs.digests,
    };
    let is_seen = match (named, view.recorded_decisions().and_then(|decisions| decisions.shown)) {
        (Some(named), _) if !Revision(digests.inputs).is_called(named) => {
            return refuse(Reason::OtherRevision, format!("what waits here is {}, not {named}", digests.as_hotfix()));
        }
        (Some(_), _) => true,
        (None, Some(shown)) => shown == Shown::Inputs(digests.inputs),
        // As with any edit of a Cluster, a person who says where needs no earlier report.
        (None, None) => !view.options.clusters.is_empty() || (stage.is_some() && !context.rollout.chose_stage),
    };
    if is_seen {
        return None;
    }
    let (name, command) = (digests.as_hotfix(), command(&view.as_hotfix(digests)));
    refuse(
        Reason::NotReported,
        format!("no run has reported {name} as waiting. See `muster diff`, and then run `{command}`"),
    )
}

/// The target's hot fix and its approval. `None` if it has none.
pub(super) fn hotfix_approval<'a>(
    view: &TargetView<'a>,
    Overrides { ignore_windows, allow_deletes, .. }: Overrides,
    note: Note,
) -> Option<(&'a InputDigests, Approval)> {
    let Hotfix::Ready(inputs) = hotfix::find(view, view.wanted()?) else { return None };
    let digests = &inputs.digests;
    let stage = view.stage().map(|stage| stage.name.clone()).unwrap_or_default();
    let (revision, inputs) = (Some(digests.revision), Some(digests.inputs));
    Some((digests, Approval { revision, stage, skip_soak: false, ignore_windows, allow_deletes, inputs, note }))
}
