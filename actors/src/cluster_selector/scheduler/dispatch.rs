//! Grants the tasks in the queue as far as the concurrency limits allow, and takes in how they ended.

use std::time::Duration;

use jiff::Timestamp;

use super::{Instruction, Scheduler, Tracking, queue::Lane};
use crate::{
    cluster_selector::{
        gates::{slots, windows},
        policy,
        state::{FleetState, RetryPolicy, Running},
        view::{OutdatedBy, SyncState},
    },
    messages::{Cancel, Execution, Grant, Processed, Task, Ticket},
    model::{Class, Failure, Request, Target},
};

/// How long a failure is retried quickly for an add-on that has left the resources, and so has no timeout.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

impl Scheduler {
    pub(super) fn dispatch(&mut self, now: Timestamp) {
        if !self.errors.is_empty() {
            return;
        }
        if self.grace.is_some() {
            if !self.is_informed(now) || self.awaits_hooks() {
                return;
            }
            self.grace = None;
            self.dirty.evaluations.extend(self.fleet.targets());
        }
        loop {
            let has_room = self.writing.len() < self.fleet.desired.fleet.spec.concurrent_updates.get();
            let next = self.queue.pop_next(self.writing.keys(), has_room, |lane| has_free_slot(&self.fleet, lane));
            let Some((target, task)) = next else { break };
            if self.asks_for_other_records(&target, &task, now) {
                self.dirty.evaluations.insert(target);
                break;
            }
            if !self.has_missed_window(&target, &task, now) && self.confirm_by_fresh_read(&target, &task, now) {
                self.grant(&target, task, now);
            } else {
                self.dirty.evaluations.insert(target);
            }
        }
        while let Some(target) = self.repairs.pop_first() {
            self.grant(&target, Task::Repair, now);
        }
    }

    /// Whether the task's window has closed while it was in the queue, so that the policy no longer starts it.
    fn has_missed_window(&self, target: &Target, task: &Task, now: Timestamp) -> bool {
        if !matches!(task, Task::Apply { .. } | Task::Install { .. } | Task::Remove { .. }) {
            return false;
        }
        let Some(context) = self.context(target, now) else { return false };
        windows::are_closed(&context.view)
            && !policy::evaluate(&context).start.is_some_and(|start| start.task.same_goal(task))
    }

    fn grant(&mut self, target: &Target, task: Task, now: Timestamp) {
        let Some(view) = self.fleet.view(target, now) else { return };
        let resumes = matches!(view.sync_state(), SyncState::Outdated(_, OutdatedBy::Unfinished));
        let triggers = view.cluster.retry_triggers();
        let recalled = match &task {
            Task::Apply { digests, .. } | Task::Install { digests, .. } if digests.from_recipe => {
                view.recalled(digests)
            }
            Task::Release { digests: Some(digests), .. } if digests.from_recipe => view.recalled(digests),
            _ => None,
        };
        let recalled = recalled.cloned();
        self.last_ticket.n += 1;
        let ticket = Ticket(self.last_ticket);
        if let Some(state) = self.fleet.target_mut(target) {
            state.attempts.rendering.take_if(|_| task.is_change());
            let running = Running { ticket, task: task.clone(), since: now, triggers, resumes, cancelled: false };
            state.attempts.running = Some(Box::new(running));
        }
        let desired = self.fleet.desired.clone();
        self.instructions.push(Instruction::Grant(Grant { target: target.clone(), ticket, task, recalled, desired }));
        self.repairs.remove(target);
        // This cannot wait for the next pass: the next grant must see this one's slot as taken.
        self.update_gate_input(target, now);
    }

    pub fn on_processed(&mut self, processed: Processed, now: Timestamp) {
        if let Some(state) = self.fleet.target_mut(&processed.target)
            && state.attempts.rendering.take_if(|rendering| rendering.ticket == processed.ticket).is_some()
        {
            self.dirty.gate_inputs.insert(processed.target);
            return;
        }
        let running = self.fleet.target(&processed.target).and_then(|state| state.attempts.running.as_ref());
        if running.is_none_or(|running| running.ticket != processed.ticket) {
            return;
        }
        if self.mode == Execution::DryRun {
            return self.on_predicted(processed, now);
        }
        let Processed { target, ending, objects, .. } = processed;
        let addon = self.fleet.desired.addons.get(&target.addon);
        let quick_for = addon.map_or(DEFAULT_TIMEOUT, |addon| addon.spec.timeout.0);
        let retry = RetryPolicy { quick_for, is_endless: self.fleet.run.is_continuous };
        if let Some(state) = self.fleet.target_mut(&target) {
            state.attempts.end(ending, &objects, retry, now);
        }
        self.dirty.gate_inputs.insert(target);
    }

    /// Gives up every grant in flight. What is still needed is granted again.
    pub fn cancel_all_grants(&mut self) {
        self.forget_refreshes();
        self.forget_recalls(self.fleet.targets().collect());
        for (name, cluster) in &mut self.fleet.clusters {
            for (addon, state) in &mut cluster.targets {
                if state.attempts.rendering.take().is_some() {
                    self.dirty.gate_inputs.insert(Target::new(name, addon));
                }
                let Some(ticket) = state.attempts.running.take().map(|running| running.ticket) else { continue };
                self.instructions.push(Instruction::Cancel(Cancel { target: Target::new(name, addon), ticket }));
                self.dirty.gate_inputs.insert(Target::new(name, addon));
            }
        }
    }

    /// Wrong input stops a single run. An operator reports it on the targets, and carries on with the rest.
    pub(super) fn note_error(&mut self, about: String, failure: &Failure) {
        if failure.class != Class::Invalid || self.fleet.run.is_continuous {
            return;
        }
        if self.errors.is_empty() {
            self.cancel_all_grants();
        }
        self.errors.entry(about).or_insert_with(|| failure.message.clone());
    }

    /// Whether enough is known for the first write. By then a single run has found whatever is wrong with its input.
    pub(super) fn is_informed(&self, now: Timestamp) -> bool {
        let has_waited = self.grace.is_none_or(|grace| now >= grace);
        let mut clusters = self.fleet.clusters.values();
        let is_observed = has_waited || clusters.all(|cluster| cluster.connectivity.is_some() || cluster.is_remote());
        is_observed && self.tracking != Tracking::AskedForAll && !self.awaits_sources() && !self.awaits_other_shards()
    }

    pub(super) fn awaits_sources(&self) -> bool {
        let needs_them = self.fleet.options.request.as_ref().is_none_or(Request::needs_source);
        self.composing > 0 && needs_them && !self.fleet.run.is_continuous
    }
}

fn has_free_slot(fleet: &FleetState, lane: &Lane) -> bool {
    let Some((addon, index)) = lane else { return true };
    let Some(summary) = fleet.rollouts.get(addon).and_then(|rollout| rollout.stages.get(*index)) else { return true };
    slots::wait_for_slot(fleet.desired.fleet.spec.stages.get(*index), summary).is_none()
}
