//! The ClusterSelector decides which targets may change now, and says of every other target why it may not.
//!
//! A *target* is one add-on on one cluster. Each layer below imports only those that are listed after it.
//!
//! | Module | Job |
//! |---|---|
//! | `scheduler` | Takes in messages, has what they touch evaluated again, and grants tasks from a queue |
//! | `modes` | What differs in a dry run and in an observer |
//! | `policy` | Chooses one target's next task and its status |
//! | `gates` | Holds a change back: earlier stages, approvals, halts, dependencies, windows |
//! | `summarize` | Works out what one target means to the others |
//! | `view` | Answers questions about one target: what it should be, and how it differs |
//! | `state`, `evaluation`, `status`, `task` | Data |
//!
//! All but the scheduler are pure functions of the state and the time.

mod evaluation;
mod gates;
mod list;
mod modes;
mod policy;
mod scheduler;
mod state;
mod status;
mod summarize;
mod task;
mod view;

use std::{sync::Arc, time::Duration};

use actix::{Actor, Addr, Context, Handler};
use jiff::Timestamp;
use tokio::{sync::watch, time::Instant};

pub use self::list::{ClusterInfo, List, Turn};
use self::scheduler::{Instruction, Scheduler};
use crate::{
    messages::{Decide, HubNewsChanged, Observed, Processed, Recalled, Restarted, RevisionUsage, Wanted},
    model::{HubNews, Options},
    operator::Operator,
    role::Role,
    runtime::Runtime,
    status_syncer::StatusSyncer,
    supervisor::{Background, Supervised},
};

/// A timer stands still while the machine sleeps, and misses a jump of the clock. So none is set for longer than this.
const LONGEST_TIMER: Duration = Duration::from_secs(30);

/// The channels between the ClusterSelector and the hub's controller. They outlive the actors.
#[derive(Clone, Default)]
pub struct HubChannels {
    pub news: watch::Sender<Option<Arc<HubNews>>>,
    pub usage: watch::Sender<Arc<RevisionUsage>>,
}

pub struct ClusterSelector {
    scheduler: Scheduler,
    hub_channels: HubChannels,
    news: watch::Receiver<Option<Arc<HubNews>>>,
    /// Observations that came before the first full [`Wanted`] since this actor started. `None` once that has come.
    early: Option<Vec<Observed>>,
    /// The StatusSyncer has yet to be told everything.
    owes_full_status: bool,
    operator: Addr<Operator>,
    syncer: Addr<StatusSyncer>,
    background: Background<Self>,
}

impl ClusterSelector {
    /// `started` is when the engine started, which a restart of this actor does not change.
    pub fn new(
        runtime: &Runtime,
        incarnation: u64,
        options: Arc<Options>,
        started: Timestamp,
        operator: Addr<Operator>,
        syncer: Addr<StatusSyncer>,
        hub_channels: HubChannels,
    ) -> Self {
        let mut news = hub_channels.news.subscribe();
        news.mark_changed();
        Self {
            hub_channels,
            news,
            scheduler: Scheduler::new(options, incarnation, started, runtime.now()),
            early: Some(Vec::new()),
            owes_full_status: true,
            operator,
            syncer,
            background: Background::new(runtime),
        }
    }

    fn now(&self) -> Timestamp {
        self.background.runtime().now()
    }

    fn take_hub_news(&mut self) -> Option<Arc<HubNews>> {
        if self.news.has_changed().unwrap_or_default() { self.news.borrow_and_update().clone() } else { None }
    }

    fn publish_usage(&mut self) {
        let Some(new) = self.scheduler.take_usage() else { return };
        self.hub_channels.usage.send_if_modified(|old| {
            let is_same_basis = Arc::ptr_eq(&old.desired, &new.desired) && Arc::ptr_eq(&old.releases, &new.releases);
            let has_changed = !is_same_basis || old.in_use != new.in_use || old.gone != new.gone;
            *old = Arc::new(new);
            has_changed
        });
    }
}

impl Actor for ClusterSelector {
    type Context = Context<Self>;
}

impl Supervised for ClusterSelector {
    const ROLE: Role = Role::ClusterSelector;

    fn background(&mut self) -> &mut Background<Self> {
        &mut self.background
    }

    fn act(&mut self) -> Option<Instant> {
        if self.early.is_some() {
            return None;
        }
        let now = self.now();
        if let Some(news) = self.take_hub_news() {
            self.scheduler.on_hub_news(news);
        }
        let wake = self.scheduler.advance(now);
        self.publish_usage();
        self.scheduler.advance_converges(now);
        for instruction in self.scheduler.take_instructions() {
            match instruction {
                Instruction::Grant(grant) => self.operator.do_send(grant),
                Instruction::Cancel(cancel) => self.operator.do_send(cancel),
                Instruction::AddonsIdle(idle) => self.operator.do_send(idle),
                Instruction::Recall(recall) => self.operator.do_send(recall),
                Instruction::Refresh(refresh) => self.operator.do_send(refresh),
                Instruction::TrackAll(track) => self.operator.do_send(track),
            }
        }
        if let Some(changes) = self.scheduler.take_status_changes(std::mem::take(&mut self.owes_full_status), now) {
            self.syncer.do_send(changes);
        }
        wake.map(|wake| self.background.runtime().instant_at(wake.min(now + LONGEST_TIMER)))
    }
}

impl Handler<Wanted> for ClusterSelector {
    type Result = ();

    fn handle(&mut self, wanted: Wanted, _: &mut Context<Self>) {
        if !wanted.full && self.early.is_some() {
            return;
        }
        self.scheduler.on_wanted(wanted);
        for observed in self.early.take().unwrap_or_default() {
            self.scheduler.on_observed(observed);
        }
    }
}

impl Handler<Observed> for ClusterSelector {
    type Result = ();

    fn handle(&mut self, observed: Observed, _: &mut Context<Self>) {
        match &mut self.early {
            Some(early) => early.push(observed),
            None => self.scheduler.on_observed(observed),
        }
    }
}

impl Handler<Decide> for ClusterSelector {
    type Result = ();

    /// One that comes too early is dropped, and its sender sends it again.
    fn handle(&mut self, decide: Decide, _: &mut Context<Self>) {
        if self.early.is_none() {
            self.scheduler.on_decide(decide);
        }
    }
}

impl Handler<HubNewsChanged> for ClusterSelector {
    type Result = ();

    /// The message only wakes the actor, which then reads the news from the channel.
    fn handle(&mut self, _: HubNewsChanged, _: &mut Context<Self>) {}
}

impl Handler<Processed> for ClusterSelector {
    type Result = ();

    fn handle(&mut self, processed: Processed, _: &mut Context<Self>) {
        self.scheduler.on_processed(processed, self.now());
    }
}

impl Handler<Recalled> for ClusterSelector {
    type Result = ();

    fn handle(&mut self, recalled: Recalled, _: &mut Context<Self>) {
        self.scheduler.on_recalled(recalled, self.now());
    }
}

impl Handler<Restarted> for ClusterSelector {
    type Result = ();

    fn handle(&mut self, Restarted { role }: Restarted, _: &mut Context<Self>) {
        self.scheduler.cancel_all_grants();
        self.owes_full_status |= role == Role::StatusSyncer;
        if role == Role::Updater {
            if let Some(early) = &mut self.early {
                early.clear();
            }
            self.scheduler.forget_observations(self.now());
        }
    }
}
