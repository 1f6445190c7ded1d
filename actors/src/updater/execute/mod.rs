//! Carries out one piece of work on one target. [`reconcile`] is the path of every update, rollback and removal.

pub mod apply;
pub mod delete;
pub mod dry_run;
pub mod executor;
pub mod preflight;
pub mod repair;
pub mod request;
#[cfg(test)]
mod tests;
pub mod write_loop;

use self::{apply::Applier, dry_run::DryRun, executor::Executor, preflight::Preflight, repair::repair_target};
use super::{
    context::{WorkContext, WorkSummary},
    health::repairs::DueRepairs,
    object::desired::DesiredObject,
    plan::{Plan, goal::Goal, lost_record::find_leftovers, prepare::prepare_for_cluster, survey::survey},
    record::store::RecordStore,
    stop::Stop,
};
use crate::{
    api::{
        Adopt, ApplyRules, Digest, Reason,
        record::{RecordHead, Snapshot},
    },
    messages::{Execution, Outcome, Work},
    model::{Class, Failure},
};

/// Does `work` to its end. `repairs` is what the target's last assessment found.
pub async fn run(
    mut ctx: WorkContext,
    execution: Execution,
    work: Work,
    repairs: DueRepairs,
) -> (Outcome, WorkSummary) {
    if let Work::Apply { allow_deletes, .. }
    | Work::Rollback { allow_deletes, .. }
    | Work::Remove { allow_deletes, .. } = work
    {
        ctx.allow_deletes = allow_deletes;
    }
    ctx.leaves_marker = matches!(work, Work::Remove { leaves_marker: true, .. });
    let mut summary = WorkSummary::default();
    let result = match execution {
        Execution::Apply => Box::pin(dispatch(Applier, &mut ctx, work, repairs, &mut summary)).await,
        Execution::DryRun => Box::pin(dispatch(DryRun::default(), &mut ctx, work, repairs, &mut summary)).await,
        Execution::Observe => Box::pin(dispatch(Preflight, &mut ctx, work, repairs, &mut summary)).await,
    };
    let outcome = match result {
        Ok(()) => Outcome::Done,
        Err(Stop::Failed(failure)) => Outcome::Failed(failure),
        Err(Stop::Needs(need)) => Outcome::Needs(need),
        Err(Stop::Interrupted | Stop::Replan) => Outcome::Interrupted,
        Err(Stop::Lost) => Outcome::Failed(Failure::permanent(
            Reason::AnotherWriter,
            "another muster began to change this add-on at the same time, so this one stopped; run again when it is done",
        )),
    };
    (outcome, summary)
}

/// Opens the record, checks that the work may touch it, and passes the work on by its kind.
async fn dispatch(
    mut executor: impl Executor,
    ctx: &mut WorkContext,
    work: Work,
    repairs: DueRepairs,
    summary: &mut WorkSummary,
) -> Result<(), Stop> {
    if let Work::Fail(failure) = work {
        return Err(failure.into());
    }
    // The work may have been granted through an earlier connection, which led to another server.
    ctx.connection.check_name()?;
    if matches!(work, Work::FindLeftovers) {
        return Box::pin(find_leftovers(ctx)).await;
    }
    if matches!(work, Work::Repair) && executor.record_health_alone(ctx, &repairs).await? {
        return Ok(());
    }

    let mut store = RecordStore::open(&ctx.connection, &ctx.addon).await?;
    summary.secret_names = store.head.secret_names.clone();
    if let Work::Apply { rendered, .. } = &work {
        summary.secret_names.extend(&rendered.secret_names());
    }
    let adopts_anything = matches!(&work, Work::Apply { policy, .. } if policy.adopt == Adopt::Always);
    if store.head.fleet != ctx.connection.fleet && !adopts_anything {
        let message = format!("it belongs to the fleet {}", store.head.fleet);
        return Err(Failure::permanent(Reason::AnotherFleet, message).into());
    }
    if let Some(answer) = executor.answer_from_record(ctx, &store.head, &work, summary) {
        return answer;
    }
    // These replace the decisions whole, and must not undo one that nobody has observed yet.
    if matches!(work, Work::Decide(_) | Work::Rollback { .. } | Work::Release { .. })
        && store.head.decisions != repairs.decisions
    {
        return Err(Stop::Interrupted);
    }
    // Any work records these, or a rollback would overtake the verdict that caused it.
    if store.head.attempt == repairs.attempt {
        for verdict in &repairs.verdicts {
            store.head.note_verdict(verdict.clone());
        }
    }
    match work {
        Work::Decide(decisions) => executor.record_decisions(ctx, &mut store, decisions).await,
        Work::Release { decisions, to_helm } => {
            Box::pin(executor.release(ctx, &mut store, decisions, to_helm.as_deref())).await
        }
        Work::Rename { from } => Box::pin(executor.rename(ctx, &mut store, &from)).await,
        Work::StoreRecipe(inputs) => Box::pin(executor.record_recipe(&mut store, &inputs)).await,
        Work::Repair => Box::pin(repair_target(&mut executor, ctx, &mut store, repairs, summary)).await,
        Work::CreateCrds { crds, cause } => {
            let missing = Box::pin(missing_crds(ctx, &store.head, &crds)).await?;
            if missing.is_empty() {
                return Err(cause.into());
            }
            Box::pin(executor.create_crds(ctx, &missing, cause, summary)).await
        }
        work => reconcile(&mut executor, ctx, &mut store, work, summary).await,
    }
}

/// Brings a target to its goal: plan, record the intent, run the steps (hooks, apply, prune), and record the result.
async fn reconcile(
    executor: &mut impl Executor,
    ctx: &mut WorkContext,
    store: &mut RecordStore,
    work: Work,
    summary: &mut WorkSummary,
) -> Result<(), Stop> {
    let Some(goal) = Goal::of(ctx, store, work, summary).await? else { return Ok(()) };
    if let Goal::Update(update) = &goal
        && update.is_same_render_for_new_apis(&store.head)
        && Box::pin(executor.record_digests(store, &update.digests)).await?
    {
        return Ok(());
    }
    let mut plan = make_plan(executor, ctx, store, &goal, summary).await?;
    ctx.check_stop()?;
    loop {
        executor.record_intent(ctx, store, &plan, summary).await?;
        let result = match executor.run_steps(ctx, store, &plan, summary).await {
            Err(Stop::Replan) => match Box::pin(make_plan(executor, ctx, store, &goal, summary)).await {
                Ok(next) => {
                    plan = next;
                    continue;
                }
                Err(stop) => Err(stop),
            },
            result => result,
        };
        return executor.record_result(ctx, store, &plan, result, summary).await;
    }
}

async fn make_plan(
    executor: &mut impl Executor,
    ctx: &mut WorkContext,
    store: &RecordStore,
    goal: &Goal,
    summary: &mut WorkSummary,
) -> Result<Plan, Stop> {
    match Plan::new(ctx, &store.head, goal, summary).await {
        Err(Stop::Failed(hold)) if hold.class == Class::Held => {
            executor.on_hold(hold)?;
            // Only a dry run gets past `on_hold`. It goes on to show what `--allow-deletes` would do.
            ctx.allow_deletes = true;
            let plan = Box::pin(Plan::new(ctx, &store.head, goal, summary)).await;
            // Planning twice has given each note twice.
            summary.notes.dedup();
            plan
        }
        plan => plan,
    }
}

async fn missing_crds(ctx: &mut WorkContext, head: &RecordHead, crds: &Snapshot) -> Result<Vec<DesiredObject>, Stop> {
    ctx.learn_secrets(&crds.rendered);
    let mut items = prepare_for_cluster(ctx, crds, ApplyRules::LATEST, Digest::default(), |_| true).await?.objects;
    let live = survey(ctx, head, &crds.policy.namespace, &items.iter().collect::<Vec<_>>()).await?;
    items.retain(|item| item.key.kind.is_crd() && !live.contains_key(&item.key));
    Ok(items)
}
