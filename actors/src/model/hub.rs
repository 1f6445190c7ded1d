//! What is known of resources that were read from a hub, beyond what files could say.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::json;

use super::{Checkout, Failure, HubDecisions, Trail};
use crate::api::{
    AddonName, ClusterName, Digest, Hasher, LabelSelector, Labels, ResourceKind, ShardProgress, SourcePin,
    StoredRevision,
};

/// The hub that a desired state was read from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HubState {
    /// The identity differs between any two hubs, and between two namespaces of one.
    pub identity: String,
    /// Every resource there, the invalid ones included.
    pub resources: BTreeMap<(ResourceKind, String), Stored>,
    /// For each Addon that a Repository has written: the commit that has its files, or why that is not at hand.
    pub checkouts: BTreeMap<AddonName, Result<Arc<Checkout>, Failure>>,
    pub decisions: Arc<HubDecisions>,
    /// Why nothing may be changed on any cluster. Repair goes on.
    pub hold: Option<Failure>,
    /// The latest [`FetchRequest`](crate::api::FetchRequest) that these resources are as new as. Empty if none.
    pub fetch_request: String,
    /// `None` if one operator serves all the Clusters.
    pub shard: Option<Shard>,
}

impl HubState {
    pub fn get(&self, kind: ResourceKind, name: &str) -> Option<&Stored> {
        self.resources.get(&(kind, name.to_owned()))
    }

    /// The decisions about one add-on, or about [all](super::ALL_ADDONS).
    pub fn trail(&self, addon: &str) -> Result<Trail, String> {
        self.decisions.trail(addon, self.get(ResourceKind::Addon, addon))
    }

    /// When `retry` was last decided for an add-on.
    pub fn retried(&self, addon: &str) -> Option<jiff::Timestamp> {
        self.trail(addon).ok()?.log().retried()
    }

    /// The add-ons that have had a `retry` since `old`.
    pub fn retried_since(&self, old: &Self) -> Vec<AddonName> {
        if self.decisions == old.decisions {
            return Vec::new();
        }
        let addons = self.resources.keys().filter(|(kind, _)| *kind == ResourceKind::Addon).map(|(_, name)| &**name);
        addons.filter(|name| self.retried(name) > old.retried(name)).map(Into::into).collect()
    }

    /// The digest that a new approval is bound to.
    pub fn layout(&self) -> Digest {
        self.layouts().by_content
    }

    pub fn layouts(&self) -> Layout {
        let (mut by_content, mut by_generation) = (Hasher::default(), Hasher::default());
        for (_, stored) in self.resources.iter().filter(|((kind, _), _)| *kind != ResourceKind::Addon) {
            let edit = stored.content.map_or(json!(stored.generation), |content| json!(content.to_string()));
            by_content.text(&stored.uid).json(&json!([edit, stored.labels]));
            by_generation.text(&stored.uid).json(&json!([stored.generation, stored.labels]));
        }
        Layout { by_content: by_content.finish(), by_generation: by_generation.finish() }
    }
}

/// The Fleet and all Clusters, as the digests that an approval may name them by.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Layout {
    /// Windows, time zones and notifications are left out. They do not say what a change is.
    by_content: Digest,
    /// As release 0.1.0 wrote it.
    by_generation: Digest,
}

impl Layout {
    pub fn is(self, digest: Digest) -> bool {
        digest == self.by_content || digest == self.by_generation
    }
}

/// One resource as the hub stores it. A write to its status changes nothing here.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stored {
    pub uid: String,
    pub generation: i64,
    /// For a Fleet or a Cluster, a digest of its spec without windows, time zone and notifications.
    pub content: Option<Digest>,
    pub created: Timestamp,
    /// When someone last set a field outside its status, to the second. `None` if the hub does not say.
    pub edited: Option<Timestamp>,
    /// The resource has been deleted, and a finalizer holds it.
    pub deleting: bool,
    pub labels: Labels,
    /// The annotations under `muster.dev/`.
    pub annotations: BTreeMap<String, String>,
    /// For an Addon, its `spec.renamedFrom`, whether or not the spec is valid.
    pub renamed_from: Option<String>,
    /// Why the resource is invalid. Empty if it is valid.
    pub problems: Vec<String>,
}

/// This operator's share of the hub's Clusters.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shard {
    pub selector: LabelSelector,
    /// Names the period for which this operator has held the shard's Lease. The progress that it writes counts only
    /// for as long as that period lasts.
    pub term: String,
    /// The selectors of the running shards that take precedence where both match a Cluster.
    pub outranked_by: Vec<LabelSelector>,
    /// The terms of the shards whose Leases are not known to have lapsed. Only their Cluster status is believed.
    pub running: BTreeSet<String>,
    /// Where the elected shard has pinned the remote sources. `None` in the elected shard.
    pub pins: Option<BTreeMap<AddonName, Vec<SourcePin>>>,
}

/// What operators have written to the hub. It is no part of [`Desired`], so that no status write starts a converge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HubNews {
    /// Each add-on's revisions.
    pub history: BTreeMap<AddonName, Vec<Arc<StoredRevision>>>,
    /// The progress in each Cluster's status. One that has not changed keeps its `Arc`.
    pub progress: BTreeMap<ClusterName, Arc<ShardProgress>>,
    /// The terms of the shards whose Leases are being renewed.
    pub live: BTreeSet<String>,
}
