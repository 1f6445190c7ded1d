//! What a record stores about one object.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{Digest, ObjectKey};

/// A large fleet holds a million of these, so each byte here is a megabyte.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    #[serde(flatten)]
    pub key: ObjectKey,
    pub version: String,
    pub role: EntryRole,
    /// Unset until the object has been written.
    pub uid: Option<String>,
    /// Unset while the object is not known to match the newest render.
    pub baseline: Option<Baseline>,
    pub retention: Retention,
    /// It is not in the render: muster added it, as it adds the add-on's Namespace.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub implied: bool,
    /// For a Job.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobState>,
    /// For a Job with a TTL: when muster wrote it. A later `retry` runs it again, unless it was seen to complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub started: Option<Timestamp>,
    /// The fields of the baseline that were rendered empty, for a controller to fill in.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub placeholders: Box<[FieldPath]>,
    /// Those that had been filled already, and were left out.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub filled: Box<[FieldPath]>,
    /// What the API server warned of at the last write, without secrets.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub warnings: Box<[String]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryRole {
    Wanted,
    /// Made by a chart hook: owned, and never repaired.
    Hook,
    /// To be deleted.
    Leaving,
    /// No longer wanted here, and kept for another add-on that has yet to take it.
    Yielded,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Baseline {
    /// Of the prepared object.
    pub content: Digest,
    /// Of the fields that muster owns, taken from the server's answer to the write.
    pub fingerprint: Digest,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JobState {
    Running,
    /// Running, with a TTL: the cluster deletes it once it has ended.
    Expiring,
    Complete,
    Failed,
}

/// What an object's labels and annotations say about deleting it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Retention {
    #[default]
    Unstated,
    Keep,
    Delete,
}

/// The members that lead to a field in `managedFields`.
pub type FieldPath = Vec<String>;
