//! The result of a render, what it was made from, and how it is applied.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{CheckPolicy, GeneratedField, ObjectIndex, Redactor, SecretFields};
use crate::api::{
    AddonName, Adopt, Digest, HealthCheck, Ignore, NamespaceMetadata, Object, ObjectKey, Period, Revision,
};

/// Digests of what a target was rendered from. Comparing them tells whether it is up to date, and what has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InputDigests {
    pub revision: Revision,
    /// Covers everything that the user gave this one target: source content, evaluated values and patches, policy.
    pub inputs: Digest,
    /// Covers the part of `inputs` that can alter a manifest, which leaves out `timeout` and the like.
    pub material: Digest,
    /// Covers the part of `inputs` that does not come from the Cluster resource. If `inputs` has changed and this has
    /// not, only the Cluster was edited.
    pub base: Digest,
    /// Covers the cluster's version and APIs, as far as the source reads them.
    pub capabilities: Option<Digest>,
    /// For a chart that may ask about any API, this covers the version and only the APIs that its templates name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_capabilities: Option<Digest>,
    /// The render asked about no other API than those. This is set only once there is a render.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub asked_only_named: bool,
    /// The chart version or commit, for people. May be empty.
    pub source_version: String,
    /// When `muster rotate` was last asked for. A later one than the record's makes generated values anew.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Timestamp>,
    /// What a chart was told about its release. This is set only once the digests are in a record.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<ReleaseState>,
    /// This too is set only once the digests are in a record.
    #[serde(default, skip_serializing_if = "ApplyRules::is_first")]
    pub rules: ApplyRules,
    /// Covers the Cluster and the secrets that the target is given. While it stays the same, there is no hot fix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own: Option<Digest>,
    /// They were composed from an earlier revision's recipe, for a hot fix or for a new cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub from_recipe: bool,
}

/// The rules by which a render is applied. A target keeps its own until the next edit, so that upgrading muster
/// changes no object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ApplyRules {
    /// Those of release 0.1.0, which leaves out every null, removes no field that a person has added, and knows no
    /// sync waves.
    #[default]
    First,
    Second,
}

impl ApplyRules {
    pub const LATEST: Self = Self::Second;

    fn is_first(&self) -> bool {
        *self == Self::First
    }
}

impl InputDigests {
    /// Whether a target rendered at `self` is up to date when `wanted` is asked for. Revisions may differ.
    pub fn satisfies(&self, wanted: &Self) -> bool {
        self.inputs == wanted.inputs && self.holds_for_capabilities_of(wanted)
    }

    /// Whether a render at `self` would have got the same answers about the cluster at `other`.
    pub fn holds_for_capabilities_of(&self, other: &Self) -> bool {
        self.capabilities == other.capabilities
            || (self.asked_only_named && self.named_capabilities == other.named_capabilities)
    }

    /// Whether nothing but the cluster's version and APIs can set the two apart.
    pub fn is_same_change(&self, other: &Self) -> bool {
        (self.revision, self.inputs, self.rotation) == (other.revision, other.inputs, other.rotation)
    }

    /// What people call these inputs as a hot fix. Its name is the first digits of `inputs`.
    pub fn as_hotfix(&self) -> String {
        format!("hot fix {} on revision {}", Revision(self.inputs), self.revision)
    }
}

/// Everything that one target consists of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rendered {
    /// The objects as the source gave them, after patches. The Updater fills in namespaces and muster's own metadata.
    pub objects: Vec<Object>,
    /// Helm hooks, with their `helm.sh/hook*` annotations. The only test hooks are those that checks run.
    pub hooks: Vec<Object>,
    /// Fields of `objects` and `hooks` that the chart generates, or looks up in its own objects.
    pub generated: Vec<Generated>,
    /// The generated values within those fields, and within names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generated_fields: Vec<GeneratedField>,
    /// Secrets that the chart leaves out only because this is no first install. They stay.
    #[serde(skip)]
    pub made_once: BTreeSet<ObjectKey>,
    /// The names of those CRDs of a chart's `crds/` that its templates may look for.
    #[serde(skip)]
    pub crds_first: BTreeSet<String>,
    /// See [`InputDigests::asked_only_named`].
    #[serde(skip)]
    pub asked_only_named: bool,
    /// Values that came from the user's Secrets. The Updater adds those of rendered Secrets.
    pub secrets: Redactor,
    /// The chart calls `lookup`, so it may hold values of any Secret of the cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub looks_up: bool,
    /// The fields that depend on `secrets` or on a Secret that was looked up. See [`Self::is_untraced`] for `None`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_fields: Option<Vec<SecretFields>>,
}

/// The fields of one object that its chart generates.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Generated {
    /// The object's key as written, with an empty namespace if it names none.
    pub object: ObjectKey,
    /// JSON pointers to the object's generated fields.
    pub paths: Vec<String>,
}

/// How a render is applied, and how its health is judged. The policy is stored with the render, so a cluster that a
/// gate holds back keeps its old one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    pub namespace: String,
    pub namespace_metadata: NamespaceMetadata,
    /// The Helm release name, also for sources that are not charts: `adopt: Helm` looks for it.
    pub release: String,
    pub depends_on: Vec<AddonName>,
    pub ignore: Vec<Ignore>,
    pub adopt: Adopt,
    pub recreate: bool,
    pub health_checks: Vec<HealthCheck>,
    pub timeout: Period,
    /// `spec.config`, evaluated for this target.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub config: Option<Arc<serde_json::Value>>,
    /// The checks of every stage, evaluated for this target.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckPolicy>,
}

impl Policy {
    /// The JSON pointers that are left to others in one object.
    pub fn ignored<'a>(&'a self, key: &'a ObjectKey) -> impl Iterator<Item = &'a str> {
        let rules = self.ignore.iter().filter(|ignore| ignore.target.matches(key));
        rules.flat_map(|ignore| &ignore.paths).map(String::as_str)
    }
}

/// What a chart is told about its Helm release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReleaseState {
    pub upgrade: bool,
    pub revision: u32,
}

impl ReleaseState {
    pub const INSTALL: Self = Self { upgrade: false, revision: 1 };
}

impl Rendered {
    /// The objects, and then the hooks.
    pub fn indexed(&self) -> impl Iterator<Item = (ObjectIndex, &Object)> {
        let objects = self.objects.iter().enumerate().map(|(index, object)| (ObjectIndex::Object(index), object));
        objects.chain(self.hooks.iter().enumerate().map(|(index, hook)| (ObjectIndex::Hook(index), hook)))
    }

    pub fn at(&self, index: ObjectIndex) -> Option<&Object> {
        match index {
            ObjectIndex::Object(index) => self.objects.get(index),
            ObjectIndex::Hook(index) => self.hooks.get(index),
        }
    }

    pub fn at_mut(&mut self, index: ObjectIndex) -> Option<&mut Object> {
        match index {
            ObjectIndex::Object(index) => self.objects.get_mut(index),
            ObjectIndex::Hook(index) => self.hooks.get_mut(index),
        }
    }
}
