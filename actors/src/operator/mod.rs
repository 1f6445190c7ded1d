//! The Operator works out what each target should be, and takes granted work through the Renderer to the Updater.
//!
//! It never reads a manifest, a record or a gate. Each part below imports only parts that are listed after it.
//!
//! | Part | Job |
//! |---|---|
//! | `routing` | Takes each grant to the Renderer and the Updater, and reports how it ended |
//! | `slow_renders` | Keeps the renders that outlast their grants |
//! | `lifecycle_hooks` | Runs the fleet's lifecycle hooks around each cluster's converge |
//! | `neighbours` | Lists what the other add-ons of a cluster want, before an object is deleted |
//! | `tracking` | Tells the Updater which clusters to observe, and how |
//! | `targets` | Knows what each add-on should be on each cluster |
//! | `receipt` | Words finished work for the host |
//! | `modes`, `peers` | Hold what is fixed when the actor is built |

mod lifecycle_hooks;
mod modes;
mod neighbours;
mod peers;
mod receipt;
mod routing;
mod slow_renders;
mod targets;
mod tracking;

use std::{
    collections::BTreeSet,
    mem,
    sync::{Arc, atomic::Ordering},
};

use actix::{Actor, Context, Handler};
use tokio::{sync::watch, time::Instant};

pub use self::{lifecycle_hooks::HookPorts, peers::Peers};
use self::{
    lifecycle_hooks::LifecycleHooks,
    modes::{Modes, Writes},
    routing::Router,
    targets::{Batch, DesiredTargets},
    tracking::Tracking,
};
use crate::{
    blocking_pool::BlockingPool,
    messages::{
        Ack, AddonsIdle, Cancel, ClaimsFound, ComposeRecipe, Decide, Grant, Observed, Outcome, Recall, Reconcile,
        Refresh, Resolve, Resolved, Restarted, TrackAll, Update,
    },
    model::{Connectivity, Desired, Options},
    role::Role,
    runtime::Runtime,
    supervisor::{Background, Supervised},
};

pub struct Operator {
    input: watch::Receiver<Arc<Desired>>,
    peers: Peers,
    writes: Writes,
    targets: DesiredTargets,
    tracking: Tracking,
    hooks: LifecycleHooks,
    router: Router,
    resync: PendingResync,
    /// Resources from a new commit. They wait until the Renderer has read that commit's files, so that new gates never
    /// meet an add-on's old content.
    staged: Option<Arc<Desired>>,
    /// The threads that compose targets.
    pool: Arc<BlockingPool>,
    background: Background<Self>,
}

/// The actors that must be sent their whole state, because it changed or they restarted.
struct PendingResync {
    renderer: bool,
    selector: bool,
    updater: bool,
}

impl Operator {
    pub fn new(
        runtime: &Runtime,
        incarnation: u64,
        options: Arc<Options>,
        mut input: watch::Receiver<Arc<Desired>>,
        peers: Peers,
        hook_ports: HookPorts,
    ) -> Self {
        let modes = Modes::of(&options);
        let mut targets = DesiredTargets::new(options.clone(), input.borrow_and_update().clone());
        let mut hooks = LifecycleHooks::new(runtime, incarnation, options.clone(), modes.hooks, hook_ports);
        hooks.desired_changed(&mut targets);
        Self {
            input,
            writes: modes.writes,
            targets,
            tracking: Tracking::new(options),
            hooks,
            router: Router::new(incarnation, peers.clone(), modes.removals, modes.writes),
            peers,
            resync: PendingResync { renderer: true, selector: true, updater: true },
            staged: None,
            pool: Arc::default(),
            background: Background::new(runtime),
        }
    }

    fn read_input(&mut self) {
        let desired = self.input.borrow_and_update().clone();
        if Arc::ptr_eq(&desired, self.latest_desired()) {
            return;
        }
        self.resync.renderer = true;
        if desired.moved_since(self.targets.desired()).next().is_some() {
            self.staged = Some(desired);
        } else {
            self.adopt(desired);
        }
    }

    fn latest_desired(&self) -> &Arc<Desired> {
        self.staged.as_ref().unwrap_or(self.targets.desired())
    }

    fn adopt(&mut self, desired: Arc<Desired>) {
        self.staged = None;
        self.targets.set_desired(desired);
        self.hooks.desired_changed(&mut self.targets);
        self.resync.updater = true;
    }

    /// Works out, in the background, the targets whose inputs changed.
    fn compose_targets(&mut self) {
        for batches in Batch::group(self.targets.take_batches()) {
            let (runtime, pool) = (self.background.runtime().clone(), self.pool.clone());
            let compose = move || batches.into_iter().map(Batch::compose).collect::<Vec<_>>();
            self.background.spawn(async move { pool.compute(&runtime, compose).await }, |this, composed| {
                for batch in composed {
                    this.targets.composed(batch);
                }
            });
        }
    }

    /// Sends the other actors what they have not heard yet.
    fn send_changes(&mut self) {
        // `Wanted` goes first, so that the ClusterSelector knows of a cluster before the Updater reports on it.
        let full = mem::take(&mut self.resync.selector);
        if let Some(wanted) = self.targets.take_wanted(full, self.hooks.take_unsent(full)) {
            self.peers.selector.do_send(wanted);
        }
        if mem::take(&mut self.resync.renderer) {
            self.peers.renderer.do_send(Resolve { desired: self.latest_desired().clone() });
        }
        if mem::take(&mut self.resync.updater) {
            self.peers.tracks.do_send(self.tracking.message(&self.targets));
        }
    }

    /// Brings the ClusterSelector up to date now, ahead of a message that depends on it.
    fn flush(&mut self) {
        self.hooks.advance(&mut self.targets, &mut self.background);
        self.send_changes();
    }

    /// Tells the host and the lifecycle hooks of work that the Updater has really done.
    fn report_write(&mut self, ack: &Ack) {
        let Some(grant) = self.router.grant_for(&ack.target, ack.generation) else { return };
        if let Some(receipt) = receipt::of(ack, &grant.task, grant.since.elapsed()) {
            self.peers.sink.acknowledge(receipt);
        }
        if ack.outcome != Outcome::Done || !grant.task.is_change() {
            return;
        }
        if self.hooks.rerun_after_late_change(&ack.target.cluster) {
            // The ClusterSelector must hear of the rerun before `Processed`, or a single run could look settled.
            self.flush();
        }
    }
}

impl Actor for Operator {
    type Context = Context<Self>;
}

impl Supervised for Operator {
    const ROLE: Role = Role::Operator;

    fn background(&mut self) -> &mut Background<Self> {
        &mut self.background
    }

    fn act(&mut self) -> Option<Instant> {
        let wake = self.hooks.advance(&mut self.targets, &mut self.background);
        self.compose_targets();
        self.send_changes();
        self.router.retry_awaiting_neighbours(&self.targets, &self.hooks);
        let wake = wake.map(|wake| self.background.runtime().instant_at(wake));
        wake.into_iter().chain(self.router.give_back_slow_grants()).min()
    }
}

impl Handler<Reconcile> for Operator {
    type Result = ();

    fn handle(&mut self, Reconcile(is_queued): Reconcile, _: &mut Context<Self>) {
        is_queued.store(false, Ordering::SeqCst);
        self.read_input();
    }
}

impl Handler<Decide> for Operator {
    type Result = ();

    fn handle(&mut self, decide: Decide, _: &mut Context<Self>) {
        self.read_input();
        self.flush();
        self.peers.selector.do_send(decide);
    }
}

impl Handler<Resolved> for Operator {
    type Result = ();

    fn handle(&mut self, Resolved { desired, addons, outages }: Resolved, _: &mut Context<Self>) {
        if !Arc::ptr_eq(&desired, self.latest_desired()) {
            return;
        }
        if self.staged.is_some() {
            let answered: BTreeSet<_> = addons.iter().map(|(name, _)| name).collect();
            let old = self.targets.desired().clone();
            self.adopt(desired.clone());
            for name in desired.moved_since(&old).filter(|name| !answered.contains(name)) {
                self.targets.forget_compiled(name);
            }
        }
        let reads = |targets: &DesiredTargets| (targets.any_reads_capabilities(), targets.any_reads_apis());
        let read = reads(&self.targets);
        self.targets.set_outages(outages);
        for (name, compiled) in addons {
            let source_moved = self.targets.set_compiled(name, compiled);
            if source_moved {
                self.hooks.source_moved();
            }
        }
        self.resync.updater |= read != reads(&self.targets);
    }
}

impl Handler<Observed> for Operator {
    type Result = ();

    fn handle(&mut self, observed: Observed, _: &mut Context<Self>) {
        self.hooks.observed(&observed);
        if let Connectivity::Reachable(capabilities) = observed.connectivity {
            self.targets.set_capabilities(&observed.cluster, capabilities);
        }
    }
}

impl Handler<AddonsIdle> for Operator {
    type Result = ();

    fn handle(&mut self, AddonsIdle { cluster, round }: AddonsIdle, _: &mut Context<Self>) {
        self.hooks.addons_idle(cluster, round);
    }
}

impl Handler<Grant> for Operator {
    type Result = ();

    fn handle(&mut self, grant: Grant, _: &mut Context<Self>) {
        self.router.start(grant, &self.targets, &self.hooks);
    }
}

impl Handler<Cancel> for Operator {
    type Result = ();

    fn handle(&mut self, cancel: Cancel, _: &mut Context<Self>) {
        self.router.cancel(cancel);
    }
}

impl Handler<Refresh> for Operator {
    type Result = ();

    fn handle(&mut self, refresh: Refresh, _: &mut Context<Self>) {
        self.peers.refreshes.do_send(refresh);
    }
}

impl Handler<TrackAll> for Operator {
    type Result = ();

    fn handle(&mut self, _: TrackAll, _: &mut Context<Self>) {
        self.targets.track_all();
        self.hooks.desired_changed(&mut self.targets);
        self.resync.updater = true;
    }
}

impl Handler<Recall> for Operator {
    type Result = ();

    /// A target that is not composed has a new want on its way, and the ClusterSelector then asks again.
    fn handle(&mut self, Recall { target, ticket, source }: Recall, _: &mut Context<Self>) {
        let Some(wanted) = self.targets.inputs(&target).cloned() else { return };
        let Some((cluster, globals)) = self.targets.cluster(&target.cluster) else { return };
        let Some(capabilities) = self.targets.capabilities(&target.cluster).cloned() else { return };
        self.peers.renderer.do_send(ComposeRecipe {
            target,
            ticket,
            source,
            desired: self.targets.desired().clone(),
            wanted,
            cluster,
            capabilities,
            globals,
            records: self.peers.recipes.clone(),
            reply_to: self.peers.selector.clone().recipient(),
        });
    }
}

impl Handler<Update> for Operator {
    type Result = ();

    fn handle(&mut self, update: Update, _: &mut Context<Self>) {
        self.router.rendered(update);
    }
}

impl Handler<ClaimsFound> for Operator {
    type Result = ();

    fn handle(&mut self, found: ClaimsFound, _: &mut Context<Self>) {
        self.router.claims_found(found);
    }
}

impl Handler<Ack> for Operator {
    type Result = ();

    fn handle(&mut self, ack: Ack, _: &mut Context<Self>) {
        let Ack { target, generation, notes, .. } = &ack;
        for note in notes {
            tracing::warn!(cluster = %target.cluster, addon = %target.addon, %generation, "{target}: {note}");
        }
        if self.writes == Writes::Real {
            self.report_write(&ack);
        }
        self.router.acknowledged(ack, &self.targets, &self.hooks);
    }
}

impl Handler<Restarted> for Operator {
    type Result = ();

    fn handle(&mut self, Restarted { role }: Restarted, _: &mut Context<Self>) {
        // The ClusterSelector hears of the restart too, and grants again what is still needed.
        self.router.abandon_all();
        self.resync.renderer |= role == Role::Renderer;
        self.resync.selector |= role == Role::ClusterSelector;
        self.resync.updater |= role == Role::Updater;
    }
}
