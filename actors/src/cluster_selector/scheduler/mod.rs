//! Holds the state, and decides what to work out again. A message marks what it touches as dirty, and
//! [`Scheduler::advance`] then carries that through these steps until nothing is dirty:
//!
//! ```text
//! message ─▶ TargetState ─▶ GateInput ─▶ StageSummary ─▶ RolloutGates ─▶ Evaluation ─▶ Queue ─▶ Grant
//!            └───── per target ──────┘   └──────── per add-on ───────┘   └ per target ┘
//! ```

mod approval_stage;
mod checkpoints;
mod converges;
mod desired;
mod dispatch;
mod forecasts;
mod fresh_reads;
mod hub;
mod observations;
mod pending_decisions;
mod propagate;
mod queue;
mod recipes;
mod restrictions;
mod status_changes;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use self::{
    forecasts::SharedForecasts, pending_decisions::PendingDecision, queue::Queue, restrictions::Tracking,
    status_changes::Unreported,
};
use super::state::FleetState;
use crate::{
    api::{AddonName, ClusterName},
    messages::{AddonsIdle, Cancel, Execution, Grant, Recall, Refresh, TrackAll},
    model::{Generation, Options, Target},
};

/// How long the first writes wait for clusters that have not answered yet.
const GRACE: Duration = Duration::from_secs(2);

/// A message for the Operator. They are sent in the order in which they were decided.
#[allow(clippy::large_enum_variant, reason = "most are grants, and each is sent at once")]
pub enum Instruction {
    Grant(Grant),
    Cancel(Cancel),
    AddonsIdle(AddonsIdle),
    Recall(Recall),
    Refresh(Refresh),
    TrackAll(TrackAll),
}

pub struct Scheduler {
    fleet: FleetState,
    mode: Execution,
    /// For each add-on, those that declare a dependency on it.
    dependents: BTreeMap<AddonName, Vec<AddonName>>,
    /// For each API server, the Clusters that name it.
    servers: BTreeMap<String, BTreeSet<ClusterName>>,
    /// The decisions that an embedding program has asked for. Those about one add-on take turns.
    pending_decisions: BTreeMap<AddonName, VecDeque<PendingDecision>>,
    queue: Queue,
    /// The targets that are due for a repair, which waits for no limit.
    repairs: BTreeSet<Target>,
    /// For each cluster that runs tasks other than repairs, how many it runs.
    writing: BTreeMap<ClusterName, usize>,
    last_ticket: Generation,
    /// Nothing is granted before this time, unless all clusters have answered. `None` once granting has begun.
    grace: Option<Timestamp>,
    tracking: Tracking,
    /// The wrong input that stops a single run: the first message about each resource.
    errors: BTreeMap<String, String>,
    /// How many targets have a `busy` status.
    busy: usize,
    /// How many targets are still being composed.
    composing: usize,
    dirty: Dirty,
    timers: Timers,
    instructions: Vec<Instruction>,
    unreported: Unreported,
    forecasts: SharedForecasts,
}

/// What must be worked out again.
#[derive(Default)]
struct Dirty {
    gate_inputs: BTreeSet<Target>,
    gates: BTreeSet<AddonName>,
    evaluations: BTreeSet<Target>,
    /// Stages whose gates changed only in their messages. A large fleet is not evaluated again for each such change.
    messages: BTreeSet<(AddonName, usize)>,
    /// Clusters whose add-ons may have come to rest.
    converges: BTreeSet<ClusterName>,
}

/// What becomes dirty with time alone.
#[derive(Default)]
struct Timers {
    evaluations: BTreeSet<(Timestamp, Target)>,
    gates: BTreeSet<(Timestamp, AddonName)>,
    /// When a pause or a freeze ends by itself.
    expiries: BTreeSet<Timestamp>,
    /// The earliest time at which [`Dirty::messages`] is worked off again.
    messages: Timestamp,
    last_fired: Timestamp,
}

impl Scheduler {
    pub fn new(options: Arc<Options>, incarnation: u64, started: Timestamp, now: Timestamp) -> Self {
        Self {
            mode: Execution::of(&options),
            fleet: FleetState::new(options, started),
            dependents: BTreeMap::new(),
            servers: BTreeMap::new(),
            pending_decisions: BTreeMap::new(),
            queue: Queue::default(),
            repairs: BTreeSet::new(),
            writing: BTreeMap::new(),
            last_ticket: Generation { incarnation, n: 0 },
            grace: Some(now + GRACE),
            tracking: Tracking::AsNarrowed,
            errors: BTreeMap::new(),
            busy: 0,
            composing: 0,
            dirty: Dirty::default(),
            timers: Timers::default(),
            instructions: Vec::new(),
            unreported: Unreported::default(),
            forecasts: SharedForecasts::default(),
        }
    }

    pub fn take_instructions(&mut self) -> Vec<Instruction> {
        std::mem::take(&mut self.instructions)
    }
}
