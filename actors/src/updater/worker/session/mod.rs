//! One unbroken connection to a cluster. A session runs work and watches, and reports what changes.

mod checks;
mod report;
mod watch_set;
mod work;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::FutureExt as _;
use jiff::Timestamp;
use tokio::{
    sync::oneshot,
    task::JoinSet,
    time::{Instant, sleep_until},
};
use tracing::Instrument as _;

use self::{watch_set::WatchSet, work::Running};
use super::{ClusterWorker, WorkerCommand, connect::Connected, refresh};
use crate::{
    api::{AddonName, Reason, record::Verdict},
    messages::{Observed, Outcome, ReadRecipe, RecordState, Update},
    model::{Access, Class, Cluster, ClusterCapabilities, Connectivity, Failure},
    supervisor::panicked,
    updater::{
        checks::tracker::CheckTracker,
        cluster::connection::ClusterConnection,
        context::WorkSummary,
        health::{repairs::DueRepairs, tracker::HealthTracker},
        record::{store::RecordStore, watch::watch_records},
    },
};

pub struct Session<'a> {
    worker: &'a mut ClusterWorker,
    connection: Arc<ClusterConnection>,
    /// The Cluster as it was when the connection was made.
    cluster: Arc<Cluster>,
    capabilities: Arc<ClusterCapabilities>,
    tasks: JoinSet<Ended>,
    watches: WatchSet,
    /// The states are boxed, because a map keeps about half of its slots empty.
    addons: BTreeMap<AddonName, Box<AddonState>>,
    /// When each add-on must be assessed again, though nothing has changed.
    timers: BTreeSet<(Instant, AddonName)>,
    /// The next report must be a full one.
    resend: bool,
    /// The cache may hold objects that no record lists any more.
    unswept: bool,
    /// These are dropped once no work runs, which tells the Updater that the cluster is drained.
    draining: Vec<oneshot::Sender<()>>,
}

#[derive(Default)]
pub struct AddonState {
    tracker: HealthTracker,
    checks: CheckTracker,
    repairs: DueRepairs,
    reported: Option<RecordState>,
    running: Option<Running>,
    /// The update that starts once the running work has stopped.
    queued: Option<Update>,
    /// The newest render is being read back, to check it for damage.
    is_audited: bool,
    /// The latest fresh read of the record and the objects.
    refreshed: Option<Timestamp>,
    /// The latest one for which the checks' queries have been asked too. See
    /// [`RecordSummary::refreshed`](crate::model::RecordSummary::refreshed).
    confirmed: Option<Timestamp>,
    timer: Option<Instant>,
}

/// How one of the session's tasks ended.
pub enum Ended {
    Work(AddonName, Outcome, Box<WorkSummary>),
    Diagnosis { addon: AddonName, cause: String, after_failure: bool },
    Query { addon: AddonName, update: Timestamp, verdict: Box<Verdict> },
    Refresh(AddonName, Result<Timestamp, Failure>),
    Audit(AddonName, Result<(), Failure>),
    Recipe,
    Watch,
    Connection(Failure),
}

impl<'a> Session<'a> {
    pub fn new(worker: &'a mut ClusterWorker, connected: Connected) -> Self {
        let Connected { connection, cluster, identity, records_version } = connected;
        let mut tasks = JoinSet::new();
        tasks.spawn(watch_records(connection.clone(), records_version).map(Ended::Connection).in_current_span());
        let mut trackers = std::mem::take(&mut worker.trackers);
        let outage_since = worker.outage_since.take();
        let mut addons = BTreeMap::new();
        for (addon, _) in connection.cache().records() {
            let mut tracker = trackers.remove(addon).unwrap_or_default();
            tracker.reconnect(outage_since);
            addons.insert(addon.clone(), Box::new(AddonState { tracker, ..AddonState::default() }));
        }
        Self {
            capabilities: Arc::new(connection.capabilities(&identity)),
            watches: WatchSet::new(connection.clone(), worker.tracked.run),
            worker,
            connection,
            cluster,
            tasks,
            addons,
            timers: BTreeSet::new(),
            resend: true,
            unswept: false,
            draining: Vec::new(),
        }
    }

    /// Returns why the connection ended, or `None` if the cluster is no longer tracked.
    pub async fn run(mut self) -> Option<Failure> {
        let failure = loop {
            if let Err(failure) = self.check_name() {
                break failure;
            }
            self.report();
            if self.is_superseded() {
                break Failure::transient(Reason::Reconnecting, "the cluster's credentials have changed");
            }
            let timer = self.timers.first().map(|(at, _)| *at).into_iter().chain(self.watches.due()).min();
            tokio::select! {
                biased;
                command = self.worker.commands.recv() => self.handle_command(command?),
                Some(ended) = self.tasks.join_next() => match ended.map_err(|error| error.try_into_panic()) {
                    Ok(ended) => if let Some(failure) = self.ended(ended) { break failure },
                    Err(Ok(payload)) => break panicked(&*payload),
                    Err(Err(_aborted)) => {}
                },
                () = self.connection.changes.notified() => {}
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => self.wake(),
            }
        };
        self.tasks.shutdown().await;
        self.abandon(&failure);
        // A connection that is given up for new credentials was not lost.
        self.worker.outage_since =
            Some(if self.is_superseded() { self.connection.runtime.now() } else { self.connection.last_answer() });
        self.worker.trackers = self.addons.into_iter().map(|(addon, state)| (addon, state.tracker)).collect();
        Some(failure)
    }

    /// Somebody may rename the Cluster in the records while this session runs.
    fn check_name(&self) -> Result<(), Failure> {
        let cache = self.connection.cache();
        for addon in cache.touched() {
            if let Some(Ok(head)) = cache.record(addon) {
                self.connection.check_name_in(head, &cache.setup)?;
            }
        }
        Ok(())
    }

    /// Whether the session must end for new credentials. They wait for running work, since tokens are renewed often.
    /// Withdrawn credentials end it at once.
    fn is_superseded(&self) -> bool {
        let access = &self.worker.tracked.cluster.access;
        if *access == self.cluster.access {
            return false;
        }
        matches!(access, Access::Unusable(_)) || self.is_idle()
    }

    fn handle_command(&mut self, command: WorkerCommand) {
        match command {
            WorkerCommand::Track(tracked) => {
                if tracked.resync != self.worker.tracked.resync {
                    for state in self.addons.values_mut() {
                        state.tracker.resync_at = None;
                    }
                }
                self.connection.cache().setup = tracked.setup.clone();
                self.worker.tracked = tracked;
                self.connection.cache().touch_all();
            }
            WorkerCommand::Update(update) => self.enqueue(*update),
            WorkerCommand::Abort(Some(addon)) => self.abort(&addon),
            WorkerCommand::Abort(None) => self.abort_all(),
            WorkerCommand::Refresh(addon, asked) => {
                let connection = self.connection.clone();
                self.tasks.spawn(async move {
                    let result = refresh::run(&connection, &addon).await;
                    Ended::Refresh(addon, result.map(|()| asked))
                });
            }
            WorkerCommand::ReadRecipe(ReadRecipe { target, parts, reply }) => {
                let connection = self.connection.clone();
                self.tasks.spawn(async move {
                    let read = async { RecordStore::open(&connection, &target.addon).await?.recipe(&parts).await };
                    let _unwanted = reply.send(read.await);
                    Ended::Recipe
                });
            }
            WorkerCommand::Reassess(addon) => self.connection.cache().touch(&addon),
            WorkerCommand::Resend => self.resend = true,
            WorkerCommand::Drain(done) => {
                self.draining.push(done);
                self.abort_all();
            }
        }
    }

    /// Returns a failure if the connection must be made anew.
    fn ended(&mut self, ended: Ended) -> Option<Failure> {
        match ended {
            Ended::Work(_, Outcome::Failed(failure), _) if failure.class == Class::Unreachable => return Some(failure),
            Ended::Work(addon, outcome, summary) => self.finish(&addon, outcome, *summary),
            Ended::Diagnosis { addon, cause, after_failure } => {
                self.addons.entry(addon.clone()).or_default().tracker.diagnosed(cause, after_failure, Instant::now());
                self.connection.cache().touch(&addon);
            }
            Ended::Query { addon, update, verdict } => {
                self.addons.entry(addon.clone()).or_default().checks.answered(update, *verdict);
                self.connection.cache().touch(&addon);
            }
            Ended::Refresh(addon, Ok(asked)) => {
                let state = self.addons.entry(addon.clone()).or_default();
                state.refreshed = state.refreshed.max(Some(asked));
                self.connection.cache().touch(&addon);
            }
            Ended::Audit(_, Err(failure)) if failure.class == Class::Unreachable => return Some(failure),
            Ended::Audit(addon, result) => {
                if let Err(failure) = result {
                    tracing::warn!(%addon, "cannot check its record: {failure}");
                }
                self.addons.entry(addon.clone()).or_default().is_audited = false;
                self.connection.cache().touch(&addon);
            }
            Ended::Recipe | Ended::Watch => {}
            Ended::Refresh(_, Err(failure)) | Ended::Connection(failure) => return Some(failure),
        }
        None
    }

    fn wake(&mut self) {
        if self.watches.due().is_some_and(|due| due <= Instant::now()) {
            self.watches.begin(&mut self.tasks);
        }
        while let Some((at, addon)) = self.timers.first()
            && *at <= Instant::now()
        {
            self.connection.cache().touch(addon);
            self.timers.pop_first();
        }
    }

    fn observe(&self, full: bool, records: Vec<(AddonName, Option<RecordState>)>, waits: Vec<(AddonName, String)>) {
        let cluster = self.worker.tracked.cluster.name.clone();
        let connectivity = Connectivity::Reachable(self.capabilities.clone());
        self.worker.observe(Observed { cluster, connectivity, full, records, waits });
    }

    fn is_idle(&self) -> bool {
        self.addons.values().all(|state| state.running.is_none())
    }
}
