//! Everything that the actors say to each other.
//!
//! All of it is level-triggered: a message states how things are, so a lost one costs time and never state.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use actix::Recipient;
use jiff::Timestamp;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    api::{
        AddonName, ClusterName, Converge, Decisions, Digest, FleetName, InputDigests, ObjectKey, Policy,
        ReceiverStatus, Rendered, Revision, ShardProgress, record::Snapshot,
    },
    checks::Endpoints,
    compiled::{CompiledAddon, Globals, Inputs},
    model::{
        AddonReport, Cluster, ClusterCapabilities, Connectivity, Desired, Failure, Forecast, Generation, HostChecks,
        HubState, Mode, NextRelease, Options, RecipeSource, RecordSummary, RecordedRecipe, RunSetup, Target,
    },
    role::Role,
};

/// Nobody awaits a reply: an answer is a message of its own, so no two actors can wait for each other.
macro_rules! one_way {
    ($($message:ty),* $(,)?) => {$(
        impl actix::Message for $message {
            type Result = ();
        }
    )*};
}

one_way!(
    Validate, Reconcile, Resolve, Resolved, Render, Finalize, Update, Ack, Abort, Track, Observed, Drain, Restarted
);
one_way!(Decide, HubNewsChanged, Refresh, TrackAll);
one_way!(Recall, ComposeRecipe, ReadRecipe, Recalled);
one_way!(FlushNotifications);
one_way!(FindClaims, ClaimsFound);
one_way!(Wanted, Grant, Cancel, Processed, AddonsIdle, StatusChanges);

/// Input → Operator. The desired state in the `watch` channel may have changed.
///
/// The flag is set while one is on its way, and no other is sent meanwhile.
#[derive(Debug)]
pub struct Reconcile(pub Arc<AtomicBool>);

/// Host → Operator → ClusterSelector, behind the wants that it is about. The host sends it again if it is lost.
#[derive(Debug)]
pub struct Decide {
    pub addon: AddonName,
    /// Those of a command that would record it.
    pub options: Options,
    pub at: Timestamp,
    pub answer: oneshot::Sender<Decided>,
}

/// What became of a [`Decide`] on the clusters that it concerns.
#[derive(Debug, Default, PartialEq)]
pub struct Decided {
    pub recorded: Vec<ClusterName>,
    /// Each names a target and the cause.
    pub refused: Vec<String>,
}

/// Hub → ClusterSelector. The [`HubNews`](crate::model::HubNews) in the `watch` channel may have changed.
#[derive(Debug)]
pub struct HubNewsChanged;

/// The add-ons whose sources are pinned and compiled.
pub type CompiledAddons = BTreeMap<AddonName, Arc<CompiledAddon>>;

/// ClusterSelector → hub, in a `watch` channel. What the hub's history is kept by.
#[derive(Debug, Default)]
pub struct RevisionUsage {
    pub desired: Arc<Desired>,
    pub releases: Arc<CompiledAddons>,
    /// The revisions that clusters run, in any shard. An add-on is missing while that is not known.
    pub in_use: BTreeMap<AddonName, BTreeSet<Revision>>,
    /// The add-ons that no cluster of any shard has, may have, or should have.
    pub gone: BTreeSet<AddonName>,
}

/// Operator → Renderer. Pin the sources of these add-ons, and forget all others.
#[derive(Debug)]
pub struct Resolve {
    pub desired: Arc<Desired>,
}

/// Renderer → Operator. Sent until every add-on of a [`Resolve`] is answered, and again when a source moves.
///
/// Add-ons whose sources moved together come in one message, so an object is never seen to leave one add-on
/// before it is seen to join another.
#[derive(Debug)]
pub struct Resolved {
    /// The very `Arc` that was asked about.
    pub desired: Arc<Desired>,
    pub addons: Vec<(AddonName, Result<Arc<CompiledAddon>, Failure>)>,
    pub outages: Arc<SourceOutages>,
}

/// A hub → Renderer. Say which of these add-ons would fail under resources that are not in force yet.
#[derive(Debug)]
pub struct Validate {
    pub desired: Arc<Desired>,
    pub addons: Vec<AddonName>,
    /// Lifecycle hooks may change `global`, so what reads that cannot be judged.
    pub has_hooks: bool,
    pub reply: oneshot::Sender<Vec<(AddonName, Failure)>>,
}

/// Every add-on that goes on with the last content of a source, and why that source cannot be read now.
pub type SourceOutages = BTreeMap<AddonName, Failure>;

/// Operator → ClusterSelector. The policy, and what changed in what each target should be.
#[derive(Debug)]
pub struct Wanted {
    pub desired: Arc<Desired>,
    /// Every target that is not listed is [`Want::Pending`].
    pub full: bool,
    /// The Operator has followed a [`TrackAll`].
    pub tracks_all: bool,
    pub wants: Vec<(Target, Want)>,
    /// `None` if they are as they were.
    pub releases: Option<Arc<CompiledAddons>>,
    pub outages: Arc<SourceOutages>,
    /// `None` if they are as they were.
    pub fetched: Option<Arc<FetchedAddons>>,
    /// `None`: no lifecycle hooks run there any more.
    pub converges: Vec<(ClusterName, Option<ConvergeStatus>)>,
}

/// The add-ons whose sources have been read since the hub's latest request to fetch.
pub type FetchedAddons = BTreeMap<AddonName, crate::api::Fetched>;

/// What a cluster's lifecycle hooks mean to its targets.
#[derive(Clone, Debug, PartialEq)]
pub struct ConvergeStatus {
    pub converge: Converge,
    /// What new work waits for. Meanwhile the cluster's wants mean nothing.
    pub hold: Option<String>,
    /// During a hold, only the lasting failure that causes it.
    pub failure: Option<Failure>,
    /// More will happen by itself.
    pub busy: bool,
    /// It waits for a [`AddonsIdle`] with this round.
    pub awaits: Option<Generation>,
    /// An `afterAll` hook may yet define a global that is missing.
    pub provisional: bool,
    /// An `afterAll` hook keeps failing, so globals that it gave to the installed add-ons may be missing.
    pub incomplete: bool,
}

/// ClusterSelector → Operator. Nothing more will happen to this cluster's add-ons by itself.
#[derive(Debug)]
pub struct AddonsIdle {
    pub cluster: ClusterName,
    pub round: Generation,
}

/// What an add-on comes to on one cluster, before `enabled`, pauses and the lifecycle are considered.
///
/// `capabilities` is the digest of the cluster's version and APIs, if the answer depends on them.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Want {
    /// Still being resolved or composed.
    #[default]
    Pending,
    /// It cannot be worked out until the cluster has been observed.
    NeedsCapabilities,
    Unselected {
        capabilities: Option<Digest>,
    },
    Present {
        digests: InputDigests,
        capabilities: Option<Digest>,
    },
    Broken {
        failure: Failure,
        capabilities: Option<Digest>,
    },
}

/// Names one [`Grant`]. Those of a restarted ClusterSelector differ from all of its previous life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub Generation);

/// ClusterSelector → Operator. This may go now, in place of any earlier grant for the target. Answered by
/// [`Processed`], unless it is replaced or an actor restarts.
#[derive(Debug)]
pub struct Grant {
    pub target: Target,
    pub ticket: Ticket,
    pub task: Task,
    /// What to render, if the task's digests are from a recipe.
    pub recalled: Option<Arc<Inputs>>,
    /// The very `Arc` that the decision was based on. The grant is void if that is no longer the desired state.
    pub desired: Arc<Desired>,
}

/// What to do to a target. See [`Work`].
#[derive(Clone, Debug, PartialEq)]
pub enum Task {
    Apply {
        digests: InputDigests,
        release: NextRelease,
        allow_deletes: bool,
        /// See [`Update::take_over`].
        take_over: bool,
    },
    /// Give a new cluster an earlier revision, from its recipe. A hot fix is an `Apply`.
    Install {
        digests: InputDigests,
        release: NextRelease,
        take_over: bool,
    },
    Remove {
        allow_deletes: bool,
        /// The record stays, to say only when the add-on was removed.
        leaves_marker: bool,
    },
    Repair,
    Rollback {
        to: Digest,
        decisions: Decisions,
        allow_deletes: bool,
    },
    Decide(Decisions),
    Release {
        decisions: Decisions,
        /// For a release to Helm: the inputs of the recorded render.
        digests: Option<Box<InputDigests>>,
    },
    Rename {
        from: AddonName,
    },
    StoreRecipe,
    FindLeftovers,
}

/// ClusterSelector → Operator. Stop the work of this grant at its next safe point.
#[derive(Debug)]
pub struct Cancel {
    pub target: Target,
    pub ticket: Ticket,
}

/// Operator → ClusterSelector. The end of a [`Grant`].
#[derive(Debug)]
pub struct Processed {
    pub target: Target,
    pub ticket: Ticket,
    pub ending: Ending,
    pub objects: Vec<(ObjectKey, Change)>,
    pub forecast: Option<Forecast>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Done,
    Failed(Failure),
    /// No fault of the target: decide again.
    Interrupted,
    /// The render takes long, and goes on without the grant. `Interrupted` follows, with the same ticket, once it has
    /// ended. The next grant of the task then gets its result.
    StillRendering,
}

/// ClusterSelector → StatusSyncer. What changed in where each cluster and target stands. `None` withdraws one.
#[derive(Debug)]
pub struct StatusChanges {
    pub desired: Arc<Desired>,
    /// Forget all that are not listed.
    pub full: bool,
    pub clusters: Vec<(ClusterName, Option<ClusterSummary>)>,
    pub targets: Vec<(Target, Option<Arc<AddonReport>>)>,
    pub fetched: Arc<FetchedAddons>,
    pub settled: bool,
    pub errors: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterSummary {
    /// The index of its stage.
    pub stage: usize,
    /// Of Kubernetes, while it answers.
    pub version: Option<String>,
    /// Why it does not answer.
    pub unreachable: Option<String>,
    /// Its records have been read, though perhaps not lately.
    pub read: bool,
    pub converge: Option<Converge>,
    pub progress: Option<Arc<ShardProgress>>,
}

/// Operator → Renderer. Always answered by an [`Update`].
#[derive(Debug)]
pub struct Render {
    pub target: Target,
    pub generation: Generation,
    pub inputs: Arc<Inputs>,
    pub capabilities: Arc<ClusterCapabilities>,
    pub release: NextRelease,
    pub allow_deletes: bool,
    /// Set once the Updater has asked for [`Need::Claims`].
    pub neighbours: Option<Neighbours>,
}

/// ClusterSelector → Operator. Compose a target's inputs from an earlier revision's recipe. Answered by [`Recalled`],
/// unless the target's want changes or an actor restarts.
#[derive(Debug)]
pub struct Recall {
    pub target: Target,
    pub ticket: Ticket,
    pub source: RecipeSource,
}

/// Operator → Renderer. A [`Recall`], with all that the target takes from the present.
#[derive(Clone, Debug)]
pub struct ComposeRecipe {
    pub target: Target,
    pub ticket: Ticket,
    pub source: RecipeSource,
    pub desired: Arc<Desired>,
    /// The target's inputs at the wanted revision.
    pub wanted: Arc<Inputs>,
    pub cluster: Arc<Cluster>,
    pub capabilities: Arc<ClusterCapabilities>,
    pub globals: Globals,
    pub records: Recipient<ReadRecipe>,
    pub reply_to: Recipient<Recalled>,
}

/// Renderer → Updater. Read a recipe from a record. `reply` is dropped if the cluster does not answer.
pub struct ReadRecipe {
    pub target: Target,
    pub parts: Vec<Digest>,
    pub reply: oneshot::Sender<Result<RecordedRecipe, Failure>>,
}

/// Renderer → ClusterSelector. The answer to a [`Recall`]. It carries no work, so it cannot cause a write by itself.
#[derive(Debug)]
pub struct Recalled {
    pub target: Target,
    pub ticket: Ticket,
    pub result: Result<Arc<Inputs>, Failure>,
}

/// Operator → Renderer. Asks for a target's removal. Always answered by an [`Update`].
#[derive(Debug)]
pub struct Finalize {
    pub target: Target,
    pub generation: Generation,
    pub capabilities: Arc<ClusterCapabilities>,
    pub allow_deletes: bool,
    /// See [`Work::Remove`].
    pub leaves_marker: bool,
    /// Set once the Updater has asked for [`Need::Claims`].
    pub neighbours: Option<Neighbours>,
}

/// Operator → Renderer. Asks what a target's neighbours claim, for a rollback, which needs no render of its own.
#[derive(Debug)]
pub struct FindClaims {
    pub target: Target,
    pub generation: Generation,
    pub capabilities: Arc<ClusterCapabilities>,
    pub neighbours: Neighbours,
    pub reply_to: Recipient<ClaimsFound>,
}

/// Renderer → Operator. The answer to [`FindClaims`]. It carries no work, so it cannot cause a write by itself.
#[derive(Debug)]
pub struct ClaimsFound {
    pub target: Target,
    pub generation: Generation,
    pub claims: Arc<Claims>,
}

/// Every other add-on that should be on a cluster. Those that should not be there are left out.
pub type Neighbours = BTreeMap<AddonName, Neighbour>;

#[derive(Clone, Debug)]
pub enum Neighbour {
    /// It wants what its record lists: it is up to date or pinned.
    AsRecorded,
    Outdated {
        inputs: Arc<Inputs>,
        release: NextRelease,
    },
    /// Its inputs cannot be worked out.
    Broken,
}

/// What each of the [`Neighbours`] wants.
pub type Claims = BTreeMap<AddonName, Claim>;

#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    AsRecorded,
    /// From [`Object::key_in`](crate::api::Object::key_in) with the add-on's namespace.
    Objects(BTreeSet<ObjectKey>),
    /// It cannot be rendered, so it may want anything.
    Unknown,
}

/// Renderer → Operator → Updater; the Operator itself makes those that need no render.
///
/// The Updater writes nothing except in answer to one of these, and answers each with an [`Ack`]. A newer generation
/// replaces a queued one, and stops a running one at its next safe point.
#[derive(Debug)]
pub struct Update {
    pub target: Target,
    pub generation: Generation,
    pub work: Work,
    pub claims: Option<Arc<Claims>>,
    /// A person has allowed a new record for objects whose record is gone. The Operator sets it.
    pub take_over: bool,
}

#[derive(Clone, Debug)]
pub enum Work {
    /// The whole object set. The Updater derives the deletes.
    Apply {
        digests: InputDigests,
        policy: Arc<Policy>,
        rendered: Arc<Rendered>,
        /// The add-on whose recipe is stored with the render.
        recipe: Option<Arc<CompiledAddon>>,
        /// What a chart was rendered as. `None` for other sources.
        release: Option<NextRelease>,
        allow_deletes: bool,
    },
    Remove {
        allow_deletes: bool,
        /// The record stays, to say only when the add-on was removed.
        leaves_marker: bool,
    },
    /// The render failed. Nothing is written.
    Fail(Failure),
    /// A chart's render failed with `cause`, on a cluster that lacks these CRDs of its `crds/`. Create them, and end as
    /// interrupted, so that it is rendered again.
    CreateCrds { crds: Snapshot, cause: Failure },
    /// Repair drift towards the recorded render, record what has been learnt of its health, and run a check's Job.
    Repair,
    /// Apply a stored render again, leaving CRDs as they are, and record `decisions` in the same write.
    Rollback { to: Digest, decisions: Decisions, allow_deletes: bool },
    /// Replace the recorded decisions, creating an empty record if there is none. Only a hub becomes the writer.
    Decide(Decisions),
    /// Record `decisions`, take muster's marks off the objects, and forget them and the renders.
    Release {
        decisions: Decisions,
        /// Leave a Helm release with the chart and the values of these inputs.
        to_helm: Option<Arc<Inputs>>,
    },
    /// Move the record of the add-on `from` to this one. No object changes.
    Rename { from: AddonName },
    /// Store the recipe of these inputs with the newest render, if that is of their revision and has none.
    StoreRecipe(Arc<Inputs>),
    /// Fail if the add-on has objects on the cluster and no record. This only reads, in every mode.
    FindLeftovers,
}

/// Updater → Operator. It means applied, not healthy. The [`Observed`] that reflects it has already been sent.
#[derive(Debug)]
pub struct Ack {
    pub target: Target,
    pub generation: Generation,
    pub outcome: Outcome,
    /// What became of each object, also when the outcome is a failure.
    pub objects: Vec<(ObjectKey, Change)>,
    /// Worth telling a person, though nothing went wrong: what was kept, what an adopted release had besides.
    pub notes: Vec<String>,
    /// In a dry run, what the work would do, also when it would fail or is held.
    pub forecast: Option<Forecast>,
}

impl Ack {
    /// The answer to an Update that touched no object.
    pub fn bare(update: &Update, outcome: Outcome) -> Self {
        Self::empty(update.target.clone(), update.generation, outcome)
    }

    /// As [`Self::bare`], where the Update is no longer at hand.
    pub fn empty(target: Target, generation: Generation, outcome: Outcome) -> Self {
        Self { target, generation, outcome, objects: Vec::new(), notes: Vec::new(), forecast: None }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Failed(Failure),
    /// Nothing was written. Send the same work again, with this.
    Needs(Need),
    /// Stopped early, or the record was not the one last observed. No fault of the target: decide again.
    Interrupted,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    /// The work would delete an object or take one from another add-on, so it needs [`Update::claims`].
    /// These add-ons are fully applied on the cluster, at these stamps.
    Claims(BTreeMap<AddonName, InputDigests>),
    /// The chart must be rendered as this, because of what the record or a Helm release holds.
    Release(NextRelease),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Created,
    Updated,
    Unchanged,
    Deleted,
    /// It left the add-on, and a rule or another add-on keeps it.
    Kept,
    Failed,
}

/// Operator → Updater. Stop the work on a target at its next safe point; it is acknowledged as interrupted.
#[derive(Debug)]
pub struct Abort {
    pub target: Target,
}

/// ClusterSelector → Operator → Updater. Read a target's record and workloads from the server, whatever the watches
/// say. The [`RecordSummary`] that reflects the read has `asked` as its `refreshed`.
#[derive(Debug)]
pub struct Refresh {
    pub target: Target,
    pub asked: Timestamp,
}

/// ClusterSelector → Operator. From now on, also observe the clusters that the run's options leave out.
#[derive(Debug)]
pub struct TrackAll;

/// Operator → Updater. The clusters to observe. All others are dropped.
#[derive(Debug)]
pub struct Track {
    pub fleet: FleetName,
    pub hub: Option<Arc<HubState>>,
    pub clusters: Vec<Tracked>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tracked {
    pub cluster: Arc<Cluster>,
    /// This never changes during the engine's life.
    pub execution: Execution,
    pub run: RunKind,
    pub coverage: Coverage,
    /// The name of the cluster's stage. Empty if it has none.
    pub stage: String,
    /// The soak of the cluster's stage. If there is one, even a single run records when health changes.
    pub soak: Duration,
    pub setup: Arc<RunSetup>,
    /// The Updater must notice when an API comes or goes, because a source reads the cluster's APIs.
    pub follow_apis: bool,
    /// How often to ask for the server's version. A single run asks only as it connects.
    pub version_interval: Option<Duration>,
    /// How often to check every object by a dry run. Only an operator does that.
    pub resync: Option<Duration>,
    pub checks: HostChecks,
    pub endpoints: Arc<Endpoints>,
}

/// What the Updater does with the plan that it makes for an [`Update`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Execution {
    /// It carries the plan out.
    Apply,
    /// It tries each step by the server's dry run, and answers with a forecast.
    DryRun,
    /// It only says whether the plan would be refused or held. It also reports each target's objects, and looks into
    /// trouble at once, because a person is looking.
    Observe,
}

impl Execution {
    /// An observer tries nothing, so `dry_run` makes no difference to it.
    pub fn of(options: &Options) -> Self {
        if options.mode == Mode::Observe {
            Self::Observe
        } else if options.dry_run {
            Self::DryRun
        } else {
            Self::Apply
        }
    }
}

/// How long the engine looks after a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunKind {
    /// Until the work is done and its health is known.
    Single,
    /// Until the work is done. Nothing waits for health, so what was just written need not be watched at once.
    NoWait,
    /// Until the engine is stopped.
    Continuous,
}

/// Whether the engine's work extends to a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Covered,
    /// Every [`Update`] is refused. The cluster is watched for the gates of others, or the Fleet is unmanaged.
    WatchOnly,
}

/// Updater → ClusterSelector and Operator.
#[derive(Clone, Debug)]
pub struct Observed {
    pub cluster: ClusterName,
    pub connectivity: Connectivity,
    /// `records` is complete: forget all others of this cluster. Never set while it is unreachable.
    pub full: bool,
    /// Of every fleet. `None`: there is no record any more.
    pub records: Vec<(AddonName, Option<RecordState>)>,
    /// What running work is waiting for, such as a hook or a finalizer. Replaces the previous list.
    pub waits: Vec<(AddonName, String)>,
}

/// An error if the record is damaged or in a newer format. Such a target must not be touched.
pub type RecordState = Result<Arc<RecordSummary>, Failure>;

/// Host → Updater. Start nothing more, stop running work at its next safe point, then answer.
#[derive(Debug)]
pub struct Drain(pub oneshot::Sender<()>);

/// Host → StatusSyncer. Send what is due by the last report, store that, and send nothing more. `reply` is dropped if
/// this engine sends no notifications.
#[derive(Debug)]
pub struct FlushNotifications {
    pub deadline: Instant,
    pub reply: oneshot::Sender<Vec<ReceiverStatus>>,
}

/// Supervisor → every other actor, just before `role` begins a new life. They resend their latest state.
///
/// When the Operator restarts, the Updater stops all running work. When the Operator or the ClusterSelector does, it
/// sends a full [`Observed`] for every cluster.
#[derive(Clone, Copy, Debug)]
pub struct Restarted {
    pub role: Role,
}
