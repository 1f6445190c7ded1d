//! Works out what a target should become, from the work that was asked for and the target's record.

use std::sync::Arc;

use super::{
    generated::{keep_generated, keep_generated_in_rollback},
    helm_release::{find_release, next_release},
    hooks::{self, HelmOperation},
    lost_record::check_nothing_is_left,
    prepare::prepare_for_cluster,
    sync_waves::check_hooks_are_asked_for,
};
use crate::{
    api::{
        Adopt, Applied, ApplyRules, Decisions, Digest, InputDigests, Object, Phase, Reason, Rendered,
        record::{RecordHead, Snapshot},
    },
    compiled::CompiledAddon,
    messages::{Need, Work},
    model::{Class, Failure, NextRelease},
    updater::{
        context::{WorkContext, WorkSummary},
        object::desired::DesiredObject,
        record::{codec, store::RecordStore},
        stop::Stop,
    },
};

pub enum Goal {
    /// An install, an upgrade or a rollback.
    Update(Arc<UpdateGoal>),
    Removal {
        /// The delete hooks of the newest recorded render.
        hooks: Vec<DesiredObject>,
    },
}

pub struct UpdateGoal {
    pub digests: InputDigests,
    /// The render, with the generated values that the cluster already has.
    pub snapshot: Snapshot,
    /// The add-on whose recipe is stored with the render. A stored render keeps the one that it has.
    pub recipe: Option<Arc<CompiledAddon>>,
    pub operation: HelmOperation,
    /// The cluster has been on a later revision, whose CRDs stay.
    pub keeps_crds: bool,
    /// In a rollback, the name of the stored render that `snapshot` comes from.
    pub rollback_to: Option<Digest>,
    /// In a rollback, the decisions to record in the same write as the intent.
    pub decisions: Option<Decisions>,
    /// The objects of the Helm release that is being adopted.
    pub release: Option<Rendered>,
}

impl UpdateGoal {
    /// Whether only the cluster's APIs have changed since the last finished update, and made no difference to the render.
    pub fn is_same_render_for_new_apis(&self, head: &RecordHead) -> bool {
        let Some(newest) = head.history.first() else { return false };
        head.phase() == Phase::Applied
            && head.failure.is_none()
            && self.rollback_to.is_none()
            && newest.digests.is_same_change(&self.digests)
            && !newest.digests.holds_for_capabilities_of(&self.digests)
            && Digest::of_bytes(&codec::json_of(&self.snapshot)) == newest.render
    }
}

impl Goal {
    /// Returns `None` if there is nothing to plan.
    pub async fn of(
        ctx: &mut WorkContext,
        store: &RecordStore,
        work: Work,
        summary: &mut WorkSummary,
    ) -> Result<Option<Self>, Stop> {
        let goal = match work {
            Work::Apply { digests, policy, rendered, recipe, release, .. } => {
                let mut goal = apply_goal(ctx, &store.head, digests, Snapshot { policy, rendered }, release).await?;
                goal.recipe = recipe;
                if goal.digests.from_recipe && store.head.installed {
                    fit_hotfix(&mut goal, &store.head)?;
                }
                if let Some(release) = release {
                    Box::pin(keep_generated(
                        ctx,
                        store,
                        &goal.digests,
                        &mut goal.snapshot,
                        goal.release.as_ref(),
                        release.trigger,
                        summary,
                    ))
                    .await?;
                }
                goal
            }
            Work::Rollback { to, decisions, .. } => Box::pin(rollback_goal(ctx, store, to, decisions)).await?,
            Work::Remove { .. } if store.exists() => {
                return Ok(Some(Self::Removal { hooks: Box::pin(delete_hooks(ctx, store, summary)).await? }));
            }
            Work::Remove { .. } => {
                Box::pin(check_nothing_is_left(ctx)).await?;
                return Ok(None);
            }
            Work::Fail(_)
            | Work::CreateCrds { .. }
            | Work::Repair
            | Work::Decide(_)
            | Work::Rename { .. }
            | Work::Release { .. }
            | Work::StoreRecipe(_)
            | Work::FindLeftovers => {
                return Ok(None);
            }
        };
        ctx.learn_secrets(&goal.snapshot.rendered);
        summary.secret_names.extend(&goal.snapshot.rendered.secret_names());
        Ok(Some(Self::Update(Arc::new(goal))))
    }
}

/// `rendered_as` is the release state that a chart was rendered with. If that was wrong, this asks for another render.
async fn apply_goal(
    ctx: &WorkContext,
    head: &RecordHead,
    mut digests: InputDigests,
    snapshot: Snapshot,
    rendered_as: Option<NextRelease>,
) -> Result<UpdateGoal, Stop> {
    let may_adopt = snapshot.policy.adopt != Adopt::Never && !head.installed;
    let adopted = if may_adopt { find_release(ctx, &snapshot.policy).await? } else { None };
    if let Some(given) = rendered_as {
        let needed = match &adopted {
            Some(adopted) if head.history.is_empty() => {
                adopted.next(given, &snapshot.rendered, &snapshot.policy.namespace)
            }
            _ => next_release(ctx, head, &digests).await?,
        };
        if needed != given {
            return Err(Stop::Needs(Need::Release(needed)));
        }
        digests.release = Some(needed.state);
    }
    // The record remembers the latest rotation, so that none is carried out twice.
    digests.rotation = digests.rotation.max(head.history.first().and_then(|newest| newest.digests.rotation));
    let repeated = head.history.first().filter(|newest| newest.digests.material == digests.material);
    digests.rules = repeated.map_or(ApplyRules::LATEST, |newest| newest.digests.rules);
    check_hooks_are_asked_for(&snapshot.rendered, digests.rules)?;
    let release = adopted.map(|adopted| adopted.rendered);
    let operation = if head.installed || release.is_some() { HelmOperation::Upgrade } else { HelmOperation::Install };
    Ok(UpdateGoal {
        digests,
        snapshot,
        recipe: None,
        operation,
        keeps_crds: false,
        rollback_to: None,
        decisions: None,
        release,
    })
}

/// A hot fix is for the revision that the target runs, or for the one that a recorded rollback returns to.
fn fit_hotfix(goal: &mut UpdateGoal, head: &RecordHead) -> Result<(), Stop> {
    let revision = goal.digests.revision;
    let is_on_it = |applied: &&Applied| applied.digests.revision == revision;
    let returns_to_it = head.rollback_target().filter(is_on_it).is_some();
    if head.history.first().filter(is_on_it).is_none() {
        if !returns_to_it {
            return Err(Stop::Interrupted);
        }
        goal.operation = HelmOperation::Rollback;
    }
    goal.keeps_crds = returns_to_it || head.history.iter().skip_while(is_on_it).any(|applied| is_on_it(&applied));
    Ok(())
}

async fn rollback_goal(
    ctx: &WorkContext,
    store: &RecordStore,
    to: Digest,
    decisions: Decisions,
) -> Result<UpdateGoal, Stop> {
    let Some(applied) = store.head.history.iter().find(|applied| applied.render == to) else {
        let message = "the record no longer holds the render to go back to";
        return Err(Failure::permanent(Reason::NoSuchRender, message).into());
    };
    let mut goal = UpdateGoal {
        digests: applied.digests.clone(),
        snapshot: store.snapshot(to).await?,
        recipe: None,
        operation: HelmOperation::Rollback,
        keeps_crds: true,
        rollback_to: Some(to),
        decisions: Some(decisions),
        release: None,
    };
    keep_generated_in_rollback(ctx, store, &mut goal.digests, &mut goal.snapshot).await?;
    Ok(goal)
}

/// A record that cannot give its hooks must not make the add-on impossible to remove, so that yields a note and no
/// hooks.
async fn delete_hooks(
    ctx: &mut WorkContext,
    store: &RecordStore,
    summary: &mut WorkSummary,
) -> Result<Vec<DesiredObject>, Stop> {
    let hooks = async {
        let Some(snapshot) = store.newest().await? else { return Ok(Vec::new()) };
        ctx.learn_secrets(&snapshot.rendered);
        let events = HelmOperation::Delete.event_names();
        let on_delete =
            move |object: &Object| events.iter().any(|event| hooks::annotation_lists(object, hooks::EVENTS, event));
        let prepared = prepare_for_cluster(ctx, &snapshot, store.head.rules(), Digest::default(), on_delete).await?;
        prepared.awaited_hooks.into_iter().next().map_or(Ok(prepared.hooks), |awaited| Err(awaited.failure))
    };
    match hooks.await {
        Err(failure) if matches!(failure.class, Class::Permanent | Class::MissingApi) => {
            summary.notes.push(format!("no delete hook was run: {failure}"));
            Ok(Vec::new())
        }
        hooks => Ok(hooks?),
    }
}
