//! What people, or a rollback, have decided about a target. Records store it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::InputDigests;
use crate::api::{ClusterName, Digest, Revision, decision_log::LogEntry};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Decisions {
    /// The command line took this target from an operator, which leaves it alone until it is resumed.
    pub taken_over: bool,
    /// When it last wrote as the one that took over. A later `resume` on a hub hands the target back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub taken_at: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause: Option<Box<Pause>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<Approval>>,
    /// The approval of a hot fix: of these `inputs`, on the `revision` that the target runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hotfix: Option<Box<Approval>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rejection: Option<Box<Rejection>>,
    /// The latest `retry`. It ends a back-off, and voids older rejections on every cluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry: Option<Box<Note>>,
    /// The latest `rotate`. It concerns every cluster that had the add-on by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Box<Note>>,
    /// muster lets go of the add-on here. Once that is done, the record holds little else.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released: Option<Box<Released>>,
    /// A run has reported that this revision waits here for a person, so `approve` may cover it without naming it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported: Option<Revision>,
    /// The same of a change to this target alone, which no revision names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shown: Option<Shown>,
    /// A failure on another cluster, for a run that cannot reach that one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub halt: Option<Box<Halt>>,
    /// Further failures in the same stage, each of which halts by itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub further_halts: Vec<Halt>,
    /// When the add-on was removed from here, for as long as a later stage waits for that to soak.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub removed_at: Option<Timestamp>,
    /// Freezes, the pauses that have a [`Scope`](crate::api::decision_log::Scope), and the exceptions to them. They
    /// also bind the targets that do not record them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scoped: Vec<LogEntry>,
    /// The latest decisions, oldest first, whether or not they still stand. No rule reads it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub trail: Vec<TrailEntry>,
}

/// A `muster release`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Released {
    pub to_helm: bool,
    pub note: Note,
}

/// One decision in a record's audit trail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrailEntry {
    /// In words, such as `paused in stage prod`.
    pub decision: String,
    pub note: Note,
}

/// A change that a run has reported as waiting for an approval.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Shown {
    /// An edit of the Cluster or a hot fix, by the inputs that it gives. Where it gives none because no hot fix can be
    /// made, this is [`InputDigests::own`].
    Inputs(Digest),
    Removal,
}

impl Decisions {
    /// Whether it holds nothing but what muster has noted about a rollout.
    pub fn are_only_notes(&self) -> bool {
        let Self { reported, shown, halt, further_halts, trail, .. } = self.clone();
        *self == Self { reported, shown, halt, further_halts, trail, ..Self::default() }
    }

    /// The failures on other clusters that were copied here.
    pub fn halts(&self) -> impl Iterator<Item = &Halt> {
        self.halt.as_deref().into_iter().chain(&self.further_halts)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Halt {
    pub cluster: ClusterName,
    /// What failed there.
    #[serde(rename = "stamp")]
    pub digests: InputDigests,
}

/// Who decided something, when and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Note {
    pub at: Timestamp,
    pub reason: String,
    /// The user's name, as the API server knows it. Empty if muster decided, or if the name was not recorded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub who: String,
}

/// Such as `by alice at 2026-03-01T10:00:00Z (change 4711)`.
impl std::fmt::Display for Note {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if !self.who.is_empty() {
            write!(f, "by {} ", self.who)?;
        }
        write!(f, "at {:.0}{}", self.at, self.because())
    }
}

impl Note {
    /// A note with no name.
    pub fn new(at: Timestamp, reason: impl Into<String>) -> Self {
        Self { at, reason: reason.into(), who: String::new() }
    }

    /// The reason as the end of a sentence, or nothing.
    pub fn because(&self) -> String {
        if self.reason.is_empty() { String::new() } else { format!(" ({})", self.reason) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pause {
    /// It also pauses the add-on on clusters that do not record it, such as new ones.
    pub everywhere: bool,
    pub note: Note,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// `None` approves the add-on's removal.
    pub revision: Option<Revision>,
    /// The approval does not follow a cluster into another stage.
    pub stage: String,
    pub skip_soak: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub ignore_windows: bool,
    /// For this target alone, and only on its way to `inputs` or out.
    pub allow_deletes: bool,
    /// What the target was to get. A later change to its Cluster keeps the revision, and may delete other things.
    pub inputs: Option<Digest>,
    pub note: Note,
}

/// Revisions that must go no further until `retry`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rejection {
    pub revisions: Vec<Revision>,
    /// The stored render to return to. `None` if this target stays as it is.
    pub to: Option<Digest>,
    pub allow_deletes: bool,
    pub cause: RejectionCause,
    /// On a hub, the time of its latest `retry` so far, or else the epoch. Any other voids this, whatever clocks say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hub_retry: Option<Timestamp>,
    pub note: Note,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RejectionCause {
    Asked,
    FailedHere,
    FailedElsewhere,
}
