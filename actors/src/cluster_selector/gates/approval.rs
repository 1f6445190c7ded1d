//! In a stage with `approval`, a change waits until a person has approved that very change.

use super::{Gate, GateContext, GateState, GatedChange};
use crate::{
    api::{Reason, Remedy, Revision, Shown, Stage},
    cluster_selector::{
        status::Status,
        view::{OutdatedBy, SyncState, TargetView},
    },
    explain::quote,
    model::{Approved, Basis},
};

pub(super) struct ApprovalGate;

impl Gate for ApprovalGate {
    fn is_about_revision(&self) -> bool {
        true
    }

    fn check(&self, context: &GateContext<'_>) -> GateState {
        let view = context.view;
        let Some(stage) = gated_stage(view) else { return GateState::Open };
        let what = match context.change {
            // Nobody has changed anything, or the change has begun.
            GatedChange::Update(_, OutdatedBy::Capabilities | OutdatedBy::Unfinished) => return GateState::Open,
            _ if is_approved(context) => return GateState::Open,
            GatedChange::Update(digests, _) if view.is_hotfix() => digests.as_hotfix(),
            GatedChange::Update(_, OutdatedBy::ClusterEdit) => format!("the change to Cluster {}", view.cluster.name()),
            GatedChange::Update(wanted, OutdatedBy::Revision) if view.due_rotation().is_some() => {
                format!("the rotation, at revision {}", wanted.revision)
            }
            GatedChange::Update(wanted, OutdatedBy::Revision) => format!("revision {}", wanted.revision),
            GatedChange::Removal(_) => "this removal".to_owned(),
        };
        let (name, command) = (&stage.name, command(view));
        // `--approve` would let the gated revision of a hot fix in as well.
        let or_apply = if view.desired.hub.is_none() && !view.is_hotfix() { ", or apply with --approve" } else { "" };
        let message = format!("stage {name} needs an approval of {what}: run `{command}`{or_apply}");
        GateState::closed(Status::held(Reason::ApprovalRequired, message).in_stage(stage).remedy(Remedy::Approve))
    }

    /// A person is asked only once the earlier stages have passed the change.
    fn waits_its_turn(&self) -> bool {
        true
    }
}

fn is_approved(context: &GateContext<'_>) -> bool {
    let view = context.view;
    if view.approvals().any(|approval| covers(context, &approval)) {
        return true;
    }
    // A new cluster holds no approval itself, and follows its stage. Any other may have been edited since the approval.
    let has_own = view.approvals().any(|approval| matches!(approval.basis, Basis::Inputs(_)));
    matches!(context.change, GatedChange::Update(..)) && is_new(view) && !has_own && context.stage.approves_revision
}

/// Whether the target has nothing, or only what its stage ran when it joined, with its Cluster as it was then.
fn is_new(view: &TargetView<'_>) -> bool {
    match view.record().map_or(&[][..], |record| &record.history) {
        [] => true,
        [only] if only.digests.from_recipe && !view.is_hotfix() => {
            view.wanted().is_some_and(|wanted| wanted.own == only.digests.own)
        }
        _ => false,
    }
}

/// Whether an approval of the wanted revision, or of the removal, also covers this target as it is now.
pub(super) fn covers(context: &GateContext<'_>, approval: &Approved<'_>) -> bool {
    let (view, stage) = (context.view, context.stage);
    match (approval.basis, context.change) {
        // The stage must agree, because an approval that was left behind in one record lapses.
        (Basis::Inputs(_), GatedChange::Removal(_)) => stage.approves_removal,
        (Basis::Inputs(_), GatedChange::Update(_, OutdatedBy::ClusterEdit)) => view.is_unchanged_since(approval),
        (Basis::Inputs(_), GatedChange::Update(..)) => stage.approves_revision && view.is_unchanged_since(approval),
        (Basis::Resources { .. }, GatedChange::Removal(_)) => true,
        (Basis::Resources { .. }, GatedChange::Update(_, by)) => covers_cluster(view, approval, by),
    }
}

/// An approval on a hub names no inputs. It covers a Cluster as that was when the approval was given.
fn covers_cluster(view: &TargetView<'_>, approval: &Approved<'_>, by: OutdatedBy) -> bool {
    if view.current().is_none() && !view.may_be_installed() {
        return true;
    }
    if by == OutdatedBy::ClusterEdit && view.current().is_some_and(|current| approval.at < current.at) {
        // The approval was spent on the update that the cluster has had since.
        return false;
    }
    if view.is_unchanged_since(approval) {
        return true;
    }
    // Something has been edited since. An approved revision still goes to the Clusters that have not been.
    by == OutdatedBy::Revision && !may_be_edited_since(view, approval)
}

fn may_be_edited_since(view: &TargetView<'_>, approval: &Approved<'_>) -> bool {
    let edited = view.cluster_on_hub().and_then(|cluster| cluster.edited);
    if edited.is_some_and(|edited| edited.as_second() >= approval.at.as_second()) {
        return true;
    }
    // The hub notes no time for a write that only removes fields, so an edit that is still to come may be of any age.
    let is_same_layout = matches!(approval.basis, Basis::Resources { layout, .. } if view.hub.layout.is(layout));
    !is_same_layout && view.current().map(|current| current.digests.own) != view.wanted().map(|wanted| wanted.own)
}

/// What waits on the target for an approval, if no revision names it.
pub fn unnamed_change(view: &TargetView<'_>) -> Option<Shown> {
    gated_stage(view)?;
    match view.sync_state() {
        SyncState::Outdated(wanted, OutdatedBy::ClusterEdit) => Some(Shown::Inputs(wanted.inputs)),
        SyncState::ToRemove(removal) if removal.is_staged() => Some(Shown::Removal),
        _ => None,
    }
}

/// The command that approves what waits on the target, and nothing else.
pub fn command(view: &TargetView<'_>) -> String {
    if let Some(hotfix) = view.wanted().filter(|_| view.is_hotfix()) {
        let (cluster, name) = (view.cluster.name(), Revision(hotfix.inputs));
        return format!("muster approve {} --hotfix --cluster {cluster} --revision {name}", view.name);
    }
    let revision = view.wanted().map(|wanted| format!(" --revision {}", wanted.revision)).unwrap_or_default();
    let stage = view.stage().map(|stage| format!(" --stage {}", quote(&stage.name))).unwrap_or_default();
    format!("muster approve {}{revision}{stage}", view.name)
}

/// Whether a change to the target waits for an approval in this run.
pub fn is_needed(view: &TargetView<'_>) -> bool {
    gated_stage(view).is_some()
}

fn gated_stage<'a>(view: &TargetView<'a>) -> Option<&'a Stage> {
    view.stage().filter(|stage| stage.approval && !view.options.approve)
}
