//! Names for the generations of the resources, by which a line shows what it is about.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{AddonLine, AddonName, Cluster, ClusterName, Desired, Generations, ResourceKind};

#[derive(Default)]
pub(super) struct Marks {
    pub fleet: String,
    pub addons: BTreeMap<AddonName, String>,
    pub clusters: BTreeMap<ClusterName, String>,
    /// Stands in for generations where there is no hub to count them.
    edits: u64,
}

impl Marks {
    /// The marks of `new`, where these are those of `old`.
    pub fn next(&self, old: &Desired, new: &Desired) -> Self {
        let edits = self.edits + 1;
        let mark = |kind, name: &str, earlier: Option<&String>, unedited: &dyn Fn() -> bool| match &new.hub {
            Some(hub) => hub.get(kind, name).map(|it| format!("{}@{:.8}", it.generation, it.uid)).unwrap_or_default(),
            None => earlier.filter(|_| unedited()).cloned().unwrap_or_else(|| edits.to_string()),
        };
        let addons = new.addons.iter().map(|(name, addon)| {
            let unedited = || old.addons.get(name).is_some_and(|old| old.spec == addon.spec);
            (name.clone(), mark(ResourceKind::Addon, name, self.addons.get(name), &unedited))
        });
        let clusters = new.clusters.iter().map(|(name, cluster)| {
            let unedited = || old.clusters.get(name).is_some_and(|old| old.spec == cluster.spec);
            (name.clone(), mark(ResourceKind::Cluster, name, self.clusters.get(name), &unedited))
        });
        let unedited = || old.fleet.name == new.fleet.name && old.fleet.spec == new.fleet.spec;
        let fleet = mark(ResourceKind::Fleet, &new.fleet.name, Some(&self.fleet), &unedited);
        Self { fleet, addons: addons.collect(), clusters: clusters.collect(), edits }
    }

    /// What these lines are about. Other Addons are left out, so that an edit to one does not touch every status.
    pub fn of(&self, desired: &Desired, cluster: &Cluster, lines: &[Arc<AddonLine>]) -> Generations {
        let concerned = addressed(desired, cluster).chain(lines.iter().map(|line| &*line.name));
        Generations {
            fleet: self.fleet.clone(),
            cluster: self.clusters.get(&cluster.name).cloned().unwrap_or_default(),
            addons: concerned.filter_map(|name| Some((name.to_owned(), self.addons.get(name)?.clone()))).collect(),
        }
    }

    pub fn is_cluster_current(&self, observed: &Generations, cluster: &ClusterName) -> bool {
        self.clusters.get(cluster) == Some(&observed.cluster)
    }

    /// Whether the add-on's line, or its having none, is about the resources as they are now.
    pub fn is_current(&self, observed: &Generations, cluster: &ClusterName, addon: &str) -> bool {
        observed.fleet == self.fleet
            && self.is_cluster_current(observed, cluster)
            && observed.addons.get(addon) == self.addons.get(addon)
    }
}

/// The add-ons whose `clusterSelector` matches.
pub(super) fn addressed<'a>(desired: &'a Desired, cluster: &'a Cluster) -> impl Iterator<Item = &'a str> {
    let matching = desired.addons.iter().filter(|(_, addon)| addon.spec.cluster_selector.matches(&cluster.labels));
    matching.map(|(name, _)| &**name)
}
