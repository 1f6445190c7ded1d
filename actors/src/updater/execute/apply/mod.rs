//! The executor that writes to the cluster.

mod checks;
mod established;
pub mod hooks;
pub mod kinds;
pub mod objects;
pub mod prune;
mod readiness;
mod release;
mod rename;
pub mod result;
mod sync_waves;
mod trail;
mod warnings;
pub mod writer;

use self::{
    hooks::run_hooks,
    kinds::{await_any_kind, create_crds},
    objects::apply_objects,
    prune::{await_new_owners, prune_objects},
    result::{hand_over_written, hide_previous_secrets, record_applied, record_failure},
};
use super::{executor::Executor, request::retire_release};
use crate::{
    api::{AddonName, Applied, Decisions, Digest, InputDigests, WriterKind, record::CheckPolicy},
    compiled::Inputs,
    messages::Change,
    model::{Class, Failure},
    updater::{
        context::{WorkContext, WorkSummary},
        health::repairs::DueRepairs,
        object::desired::DesiredObject,
        plan::{Plan, helm_release::RETIRED, intent::Intent, step::PlanStep},
        record::{health_patch, store::RecordStore},
        stop::Stop,
    },
};

pub struct Applier;

impl Executor for Applier {
    async fn record_intent(
        &mut self,
        ctx: &mut WorkContext,
        store: &mut RecordStore,
        plan: &Plan,
        summary: &mut WorkSummary,
    ) -> Result<(), Stop> {
        match &plan.intent {
            Intent::Update(update) => {
                store.put_render(update.render.digest, &update.render.compressed).await?;
                let recipe = match &update.goal.recipe {
                    Some(compiled) => store.put_recipe(compiled).await?,
                    None => {
                        let stored = store.head.history.iter().find(|it| Some(it.render) == update.goal.rollback_to);
                        stored.map(|applied| applied.recipe.clone()).unwrap_or_default()
                    }
                };
                let earlier = Box::pin(trail::add_flags(ctx, &mut store.head, &plan.intent)).await;
                plan.intent.begin(ctx, store);
                if let Some(newest) = store.head.history.first_mut() {
                    newest.recipe = recipe;
                }
                store.save().await?;
                trail::log(&store.head.decisions, earlier.as_ref());
                // An earlier plan of the same work may have written them.
                for key in &update.unchanged {
                    summary.objects.entry(key.clone()).or_insert(Change::Unchanged);
                }
                Ok(())
            }
            Intent::Removal { .. } => {
                let earlier = Box::pin(trail::add_flags(ctx, &mut store.head, &plan.intent)).await;
                plan.intent.begin(ctx, store);
                store.save().await?;
                trail::log(&store.head.decisions, earlier.as_ref());
                Ok(())
            }
            Intent::Repair => Ok(()),
        }
    }

    async fn run_step(
        &mut self,
        ctx: &WorkContext,
        store: &mut RecordStore,
        step: &PlanStep,
        summary: &mut WorkSummary,
    ) -> Result<(), Stop> {
        match step {
            PlanStep::RetireRelease { namespace, name } => {
                if retire_release(ctx, namespace, name).await? {
                    summary.notes.push(format!(
                        "retired the Helm release {namespace}/{name}: its records are now labelled owner={RETIRED}"
                    ));
                }
            }
            PlanStep::EnsureNamespace(name) => ctx.connection.ensure_namespace(name).await?,
            PlanStep::Apply(writes) => apply_objects(ctx, store, writes, summary).await?,
            PlanStep::RenderAgain => return Err(Stop::Interrupted),
            PlanStep::AwaitKinds { awaited, timeout } => {
                // The wait may be long, and a crash during it must not lose what has been applied.
                store.save().await?;
                Box::pin(await_any_kind(ctx, awaited, *timeout)).await?;
                return Err(Stop::Replan);
            }
            PlanStep::AwaitHealth { objects, next, policy } => {
                Box::pin(sync_waves::await_health(ctx, store, objects, next, policy)).await?;
            }
            PlanStep::RunHooks(run) => Box::pin(run_hooks(ctx, store, run, summary)).await?,
            PlanStep::Prune(scope) => Box::pin(prune_objects(ctx, store, *scope, summary)).await?,
            PlanStep::MarkUninstalled => {
                store.head.installed = false;
                store.head.manifests = Digest::default();
            }
            PlanStep::AwaitNewOwners => Box::pin(await_new_owners(ctx, store, summary)).await?,
            PlanStep::Note(note) => summary.notes.push(note.clone()),
        }
        Ok(())
    }

    async fn record_result(
        &mut self,
        ctx: &WorkContext,
        store: &mut RecordStore,
        plan: &Plan,
        result: Result<(), Stop>,
        summary: &mut WorkSummary,
    ) -> Result<(), Stop> {
        match (&plan.intent, result) {
            (Intent::Update(update), Ok(())) => record_applied(ctx, store, update, summary).await,
            (Intent::Update(update), Err(stop)) => {
                if matches!(stop, Stop::Failed(Failure { class: Class::Permanent, .. })) {
                    for step in &update.on_failure {
                        // The update's own failure is the one to report.
                        if let Err(Stop::Failed(failure)) = Box::pin(self.run_step(ctx, store, step, summary)).await {
                            summary.notes.push(failure.message);
                        }
                    }
                }
                let stop = hide_previous_secrets(store, stop).await;
                Err(record_failure(ctx, store, stop, summary).await)
            }
            (Intent::Removal { .. }, Ok(())) if ctx.leaves_marker => store.replace_with_removal_marker().await,
            (Intent::Removal { .. }, Ok(())) => store.delete().await,
            (Intent::Removal { .. }, Err(stop)) => Err(record_failure(ctx, store, stop, summary).await),
            (Intent::Repair, result) => {
                log_repairs(summary);
                result
            }
        }
    }

    async fn create_crds(
        &self,
        ctx: &WorkContext,
        crds: &[DesiredObject],
        _: Failure,
        summary: &mut WorkSummary,
    ) -> Result<(), Stop> {
        create_crds(ctx, crds).await?;
        summary.objects.extend(crds.iter().map(|crd| (crd.key.clone(), Change::Created)));
        Err(Stop::Interrupted)
    }

    async fn record_repair(
        &self,
        store: &mut RecordStore,
        result: Result<(), Stop>,
        summary: &WorkSummary,
    ) -> Result<(), Stop> {
        if result.as_ref().is_err_and(Stop::is_unreachable) {
            return result;
        }
        match store.save().await {
            // A repair gives way to any update, but an object that it brought back must not go unrecorded.
            Err(Stop::Lost) => {
                hand_over_written(store, summary).await?;
                Err(Stop::Interrupted)
            }
            saved => result.and(saved),
        }
    }

    async fn run_check(&self, ctx: &mut WorkContext, store: &mut RecordStore, check: &CheckPolicy) -> Result<(), Stop> {
        match Box::pin(checks::run_check(ctx, store, check)).await {
            // A check gives way to any update. Its object was listed before it was created.
            Err(Stop::Lost) => Err(Stop::Interrupted),
            result => result,
        }
    }

    async fn record_health_alone(&self, ctx: &WorkContext, repairs: &DueRepairs) -> Result<bool, Failure> {
        let Some(since) = repairs.healthy_since else { return Ok(false) };
        if repairs.needs_whole_record() {
            return Ok(false);
        }
        health_patch::save(&ctx.connection, &ctx.addon, &repairs.attempt, since).await
    }

    async fn record_decisions(
        &self,
        ctx: &WorkContext,
        store: &mut RecordStore,
        mut decisions: Decisions,
    ) -> Result<(), Stop> {
        if decisions == Decisions::default() && store.head.is_removal_marker() {
            return store.delete_head().await;
        }
        trail::sign(ctx, &mut decisions, &store.head.decisions).await;
        // `muster take-over -f` claims the record as an update with `--take-over` would.
        let takes_over = decisions.taken_over && decisions.taken_at != store.head.decisions.taken_at;
        if takes_over && ctx.connection.writer.kind == WriterKind::Command {
            store.head.writer = ctx.connection.writer.clone();
            store.head.hub = None;
        }
        let earlier = std::mem::replace(&mut store.head.decisions, decisions);
        if let Some(provenance) = ctx.connection.provenance(&ctx.addon) {
            store.head.writer = ctx.connection.writer.clone();
            store.head.hub = Some(provenance);
        }
        match store.save().await {
            // An update that began meanwhile does not conflict with a decision, which is simply made again.
            Err(Stop::Lost) => Err(Stop::Interrupted),
            saved => saved.inspect(|()| trail::log(&store.head.decisions, Some(&earlier))),
        }
    }

    async fn release(
        &self,
        ctx: &mut WorkContext,
        store: &mut RecordStore,
        decisions: Decisions,
        to_helm: Option<&Inputs>,
    ) -> Result<(), Stop> {
        release::run(ctx, store, decisions, to_helm).await
    }

    async fn rename(&self, ctx: &WorkContext, store: &mut RecordStore, from: &AddonName) -> Result<(), Stop> {
        rename::run(ctx, store, from).await
    }

    async fn record_recipe(&self, store: &mut RecordStore, inputs: &Inputs) -> Result<(), Stop> {
        let lacks_it =
            |newest: &Applied| newest.recipe.is_empty() && newest.digests.revision == inputs.digests.revision;
        if !store.head.history.first().is_some_and(lacks_it) {
            return Err(Stop::Interrupted);
        }
        let recipe = store.put_recipe(&inputs.compiled).await?;
        if let Some(newest) = store.head.history.first_mut() {
            newest.recipe = recipe;
            // While an edit waits, it is not known what the Cluster was like when it was rendered.
            if newest.digests.inputs == inputs.digests.inputs {
                newest.digests.own = inputs.digests.own;
            }
        }
        save_note(store).await
    }

    async fn record_digests(&self, store: &mut RecordStore, digests: &InputDigests) -> Result<bool, Stop> {
        if let Some(newest) = store.head.history.first_mut() {
            newest.digests = digests.clone();
        }
        save_note(store).await.map(|()| true)
    }
}

/// Saves a change that is no attempt of its own, so another writer's attempt is no failure.
async fn save_note(store: &mut RecordStore) -> Result<(), Stop> {
    match store.save().await {
        Err(Stop::Lost) => Err(Stop::Interrupted),
        saved => saved,
    }
}

fn log_repairs(summary: &WorkSummary) {
    for (key, change) in &summary.objects {
        if matches!(change, Change::Created | Change::Updated) {
            tracing::info!(object = %summary.secret_names.redact(&key.to_string()), ?change, "repaired drift");
        }
    }
}
