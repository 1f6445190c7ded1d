//! The ways to execute a plan. Each mode is one implementation, so planning knows nothing of modes.

use crate::{
    api::{
        AddonName, Decisions, InputDigests,
        record::{CheckPolicy, RecordHead},
    },
    compiled::Inputs,
    messages::Work,
    model::Failure,
    updater::{
        context::{WorkContext, WorkSummary},
        health::repairs::DueRepairs,
        object::desired::DesiredObject,
        plan::{Plan, step::PlanStep},
        record::store::RecordStore,
        stop::Stop,
    },
};

/// A method with a default records nothing, which suits every executor but the one that writes.
pub trait Executor {
    /// Gives the work's result without a plan, if this executor can.
    fn answer_from_record(
        &self,
        _ctx: &WorkContext,
        _head: &RecordHead,
        _work: &Work,
        _summary: &mut WorkSummary,
    ) -> Option<Result<(), Stop>> {
        None
    }

    /// Called when a plan waits for `--allow-deletes`. With `Ok`, the work is planned again as if that were given, so
    /// only an executor that changes nothing may return it.
    fn on_hold(&mut self, hold: Failure) -> Result<(), Stop> {
        Err(hold.into())
    }

    async fn record_intent(
        &mut self,
        ctx: &mut WorkContext,
        store: &mut RecordStore,
        plan: &Plan,
        summary: &mut WorkSummary,
    ) -> Result<(), Stop>;

    async fn run_step(
        &mut self,
        ctx: &WorkContext,
        store: &mut RecordStore,
        step: &PlanStep,
        summary: &mut WorkSummary,
    ) -> Result<(), Stop>;

    async fn run_steps(
        &mut self,
        ctx: &WorkContext,
        store: &mut RecordStore,
        plan: &Plan,
        summary: &mut WorkSummary,
    ) -> Result<(), Stop> {
        for step in &plan.steps {
            self.run_step(ctx, store, step, summary).await?;
        }
        Ok(())
    }

    /// `result` is that of the steps. Returns the result of the whole work.
    async fn record_result(
        &mut self,
        ctx: &WorkContext,
        store: &mut RecordStore,
        plan: &Plan,
        result: Result<(), Stop>,
        summary: &mut WorkSummary,
    ) -> Result<(), Stop>;

    /// See [`Work::CreateCrds`]. Returns the result of the whole work.
    async fn create_crds(
        &self,
        _ctx: &WorkContext,
        _crds: &[DesiredObject],
        _cause: Failure,
        _summary: &mut WorkSummary,
    ) -> Result<(), Stop> {
        Ok(())
    }

    /// Saves what a repair has changed in the store's working copy. Returns the result of the whole work.
    async fn record_repair(
        &self,
        _store: &mut RecordStore,
        result: Result<(), Stop>,
        _summary: &WorkSummary,
    ) -> Result<(), Stop> {
        result
    }

    /// Runs a check's Job to its end, and records the verdict.
    async fn run_check(
        &self,
        _ctx: &mut WorkContext,
        _store: &mut RecordStore,
        _check: &CheckPolicy,
    ) -> Result<(), Stop> {
        Ok(())
    }

    /// Returns true if a change of health was all that was due, and it has been recorded without reading the record.
    async fn record_health_alone(&self, _ctx: &WorkContext, _repairs: &DueRepairs) -> Result<bool, Failure> {
        Ok(false)
    }

    /// See [`Work::Release`].
    async fn release(
        &self,
        _ctx: &mut WorkContext,
        _store: &mut RecordStore,
        _decisions: Decisions,
        _to_helm: Option<&Inputs>,
    ) -> Result<(), Stop> {
        Ok(())
    }

    /// See [`Work::Rename`].
    async fn rename(&self, _ctx: &WorkContext, _store: &mut RecordStore, _from: &AddonName) -> Result<(), Stop> {
        Ok(())
    }

    /// Notes that the newest render also holds for these digests. Returns true if that has ended the work.
    async fn record_digests(&self, _store: &mut RecordStore, _digests: &InputDigests) -> Result<bool, Stop> {
        Ok(false)
    }

    /// See [`Work::StoreRecipe`].
    async fn record_recipe(&self, _store: &mut RecordStore, _inputs: &Inputs) -> Result<(), Stop> {
        Ok(())
    }

    async fn record_decisions(
        &self,
        _ctx: &WorkContext,
        _store: &mut RecordStore,
        _decisions: Decisions,
    ) -> Result<(), Stop> {
        Ok(())
    }
}
