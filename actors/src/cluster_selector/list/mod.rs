//! The scheduler without an actor, for a program that updates whole clusters itself. Each cluster gets one stand-in
//! add-on, whose revision is the cluster's version.

mod stand_in;
mod turn;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::json;
use tokio::sync::watch;

use self::stand_in::digests;
pub use self::turn::{ClusterInfo, Turn};
use super::scheduler::{Instruction, Scheduler};
use crate::{
    api::{AddonName, ClusterName, Decisions, Reason, Revision},
    messages::{Cancel, Ending, Grant, Observed, Processed, Refresh, Task, Ticket, Want, Wanted},
    model::{Addon, AddonReport, Connectivity, Desired, Failure, Mode, Options, Origin, Target},
};

pub struct List {
    scheduler: Scheduler,
    addon: Arc<Addon>,
    desired: Arc<Desired>,
    entries: BTreeMap<ClusterName, ListedCluster>,
    /// For each stage, the release that may enter it.
    approved: BTreeMap<String, Revision>,
    /// The tasks that may go, and that the program has not selected yet.
    granted: VecDeque<Grant>,
    /// The turns that the program holds, each with the sender that cancels it.
    turns: BTreeMap<ClusterName, (Ticket, watch::Sender<bool>)>,
    reports: BTreeMap<ClusterName, Arc<AddonReport>>,
    /// What the scheduler has asked to have noted in each cluster's record. That is no work for the program.
    notes: BTreeMap<ClusterName, Decisions>,
    /// The latest [`Refresh`]. The program's listing is all that there is to read, so each is answered at once.
    refreshed: Option<Timestamp>,
    wake: Option<Timestamp>,
}

struct ListedCluster {
    info: ClusterInfo,
    /// Since when `current`, `next` and `problem` have been as they are.
    since: Timestamp,
}

impl List {
    pub fn new(now: Timestamp) -> Self {
        let spec = serde_json::from_value(json!({"source": {"inline": ""}})).expect("only the source is required");
        Self {
            scheduler: Scheduler::new(Arc::new(Options { mode: Mode::Run, ..Options::default() }), 0, now, now),
            addon: Arc::new(Addon { name: AddonName::from("cluster"), spec, origin: Origin::default() }),
            desired: Arc::default(),
            entries: BTreeMap::new(),
            approved: BTreeMap::new(),
            granted: VecDeque::new(),
            turns: BTreeMap::new(),
            reports: BTreeMap::new(),
            notes: BTreeMap::new(),
            refreshed: None,
            wake: None,
        }
    }

    pub fn update(&mut self, listed: &Desired, mut info: impl FnMut(&str) -> ClusterInfo, now: Timestamp) {
        let (fleet, clusters) = (listed.fleet.clone(), listed.clusters.clone());
        let addons = [(self.addon.name.clone(), self.addon.clone())].into();
        self.desired = Arc::new(Desired { fleet, clusters, addons, ..Desired::default() });
        let mut earlier = std::mem::take(&mut self.entries);
        self.notes.retain(|name, _| listed.clusters.contains_key(name));
        for cluster in listed.clusters.values().filter(|cluster| listed.fleet.spec.filter.admits(cluster)) {
            let info = info(&cluster.name);
            let entry = match earlier.remove(&cluster.name) {
                // The listing may be older than the turn.
                Some(ListedCluster { info: known, since }) if self.turns.contains_key(&cluster.name) => {
                    ListedCluster { info: ClusterInfo { wanted: info.wanted, ..known }, since }
                }
                Some(known) if ClusterInfo { wanted: info.wanted.clone(), ..known.info.clone() } == info => {
                    ListedCluster { info, ..known }
                }
                _ => ListedCluster { info, since: now },
            };
            self.entries.insert(cluster.name.clone(), entry);
        }
        let want = |(name, entry): (&ClusterName, &ListedCluster)| {
            (self.target(name), Want::Present { digests: digests(&entry.info.wanted), capabilities: None })
        };
        let wants = self.entries.iter().map(want).collect();
        self.scheduler.on_wanted(Wanted {
            tracks_all: false,
            desired: self.desired.clone(),
            full: false,
            wants,
            releases: None,
            outages: Arc::default(),
            fetched: None,
            converges: Vec::new(),
        });
        self.observe_all(now);
    }

    pub fn approve(&mut self, stage: &str, version: &str, now: Timestamp) {
        self.approved.insert(stage.into(), digests(version).revision);
        self.observe_all(now);
    }

    pub fn select_next(&mut self, now: Timestamp) -> Option<Turn> {
        self.advance(now);
        let at = self.granted.iter().position(|grant| !self.turns.contains_key(&grant.target.cluster))?;
        let Grant { target: Target { cluster, .. }, ticket, task, .. } = self.granted.remove(at)?;
        let info = &mut self.entries.get_mut(&cluster)?.info;
        let version = (!matches!(task, Task::Remove { .. })).then(|| info.wanted.clone());
        info.next = version.clone().or(info.next.take());
        let (canceller, cancel) = watch::channel(false);
        self.turns.insert(cluster.clone(), (ticket, canceller));
        self.observe(&cluster);
        self.advance(now);
        Some(Turn { cluster, version, ticket, cancel })
    }

    pub fn processed(&mut self, turn: Turn, result: Result<(), String>, now: Timestamp) {
        // The turn may be one of another list.
        if !self.turns.get(&turn.cluster).is_some_and(|(_, canceller)| canceller.subscribe().same_channel(&turn.cancel))
        {
            return;
        }
        let ending = match result {
            Ok(()) => Ending::Done,
            Err(_) if turn.is_cancelled() => Ending::Interrupted,
            Err(message) => Ending::Failed(Failure::permanent(Reason::UpdateFailed, message)),
        };
        self.turns.remove(&turn.cluster);
        if ending == Ending::Done
            && let Some(ListedCluster { info, since }) = self.entries.get_mut(&turn.cluster)
        {
            info.current = turn.version;
            info.next = None;
            info.problem = None;
            *since = now;
            self.observe(&turn.cluster);
        }
        self.end(&turn.cluster, turn.ticket, ending, now);
        self.advance(now);
    }

    pub fn report(&self, cluster: &str) -> Option<&AddonReport> {
        self.reports.get(cluster).map(|report| &**report)
    }

    /// When a soak or a back-off ends.
    pub fn wake(&self) -> Option<Timestamp> {
        self.wake
    }

    fn advance(&mut self, now: Timestamp) {
        let dropped: Vec<_> = self.turns.extract_if(.., |_, (_, canceller)| canceller.is_closed()).collect();
        for (cluster, (ticket, _)) in dropped {
            self.end(&cluster, ticket, Ending::Interrupted, now);
        }
        loop {
            self.wake = self.scheduler.advance(now);
            let instructions = self.scheduler.take_instructions();
            if instructions.is_empty() {
                break;
            }
            for instruction in instructions {
                self.obey(instruction, now);
            }
        }
        for (target, report) in
            self.scheduler.take_status_changes(false, now).into_iter().flat_map(|changes| changes.targets)
        {
            match report {
                Some(report) => self.reports.insert(target.cluster, report),
                None => self.reports.remove(&target.cluster),
            };
        }
    }

    fn obey(&mut self, instruction: Instruction, now: Timestamp) {
        match instruction {
            Instruction::Grant(Grant { target, ticket, task: Task::Decide(notes), .. }) => {
                self.notes.insert(target.cluster.clone(), notes);
                self.observe(&target.cluster);
                self.end(&target.cluster, ticket, Ending::Done, now);
            }
            // The program's listing is all that there is to look at.
            Instruction::Grant(Grant { target, ticket, task: Task::FindLeftovers, .. }) => {
                self.end(&target.cluster, ticket, Ending::Done, now);
            }
            // A new grant replaces the cluster's earlier one, and waits until that turn is handed back.
            Instruction::Grant(grant) => {
                if let Some((_, canceller)) = self.turns.get(&grant.target.cluster) {
                    canceller.send_replace(true);
                }
                self.granted.retain(|earlier| earlier.target != grant.target);
                self.granted.push_back(grant);
            }
            Instruction::Cancel(Cancel { target, ticket }) => match self.turns.get(&target.cluster) {
                Some((held, canceller)) if *held == ticket => {
                    canceller.send_replace(true);
                }
                _ => {
                    self.granted.retain(|grant| grant.ticket != ticket);
                    self.end(&target.cluster, ticket, Ending::Interrupted, now);
                }
            },
            Instruction::Refresh(Refresh { target, asked }) => {
                self.refreshed = self.refreshed.max(Some(asked));
                self.observe(&target.cluster);
            }
            Instruction::AddonsIdle(_) | Instruction::Recall(_) | Instruction::TrackAll(_) => {}
        }
    }

    fn end(&mut self, cluster: &ClusterName, ticket: Ticket, ending: Ending, now: Timestamp) {
        self.scheduler.on_processed(
            Processed { target: self.target(cluster), ticket, ending, objects: Vec::new(), forecast: None },
            now,
        );
    }

    fn observe_all(&mut self, now: Timestamp) {
        for cluster in self.entries.keys().cloned().collect::<Vec<_>>() {
            self.observe(&cluster);
        }
        self.advance(now);
    }

    fn observe(&mut self, cluster: &ClusterName) {
        let records = vec![(self.addon.name.clone(), self.record(cluster).map(Arc::new).map(Ok))];
        let connectivity = Connectivity::Reachable(Arc::default());
        self.scheduler.on_observed(Observed {
            cluster: cluster.clone(),
            connectivity,
            full: true,
            records,
            waits: Vec::new(),
        });
    }

    fn target(&self, cluster: &ClusterName) -> Target {
        Target::new(cluster, &self.addon.name)
    }
}
