//! Decides what becomes of each object that an add-on no longer wants. Nothing is written here.
//!
//! Only an object that the add-on's record lists is a candidate. [`decide`] applies these rules in order:
//!
//! | | The object | Action | Where |
//! |---|---|---|---|
//! | 1 | is gone, or is no longer this add-on's | forget | [`rules`] |
//! | 2 | is a Namespace that another add-on also has | forget | [`rules`] |
//! | 3 | is wanted by another add-on | yield | [`rules`] |
//! | 4 | has been taken over by another deployer | taken over | [`rules`] |
//! | 5 | is marked to be kept, or holds data and is not marked to be pruned | keep | [`rules`] |
//! | 6 | may be wanted by an add-on that cannot be rendered | defer | [`rules`] |
//! | 7 | is wanted under another API group | forget or yield | [`aliases`] |
//! | 8 | is listed by the add-on's Helm release again | taken over | [`helm`] |
//! | 9 | is a Namespace or CRD that holds an object which stays | keep | [`containers`] |
//! | 10 | would take along a volume claim that is marked to be kept | keep | [`volumes`] |
//! | 11 | is a generated Secret, and one of the add-on's volume claims stays | keep | [`generated_secrets`] |
//! | | is none of these | delete | |
//!
//! The first of rules 1 to 6 that fits decides. The later rules only ever turn an action away from deleting.
//!
//! Unless a person has passed `--allow-deletes`, the whole work is then held if a deletion would take any other volume
//! claim along ([`volumes::check_volume_loss`]), or if an update deletes too much ([`holds`](super::holds)).
//!
//! The decision is made when the work is planned, and again when its prune step runs. Right before each delete,
//! [`recheck`] reads the object once more, and the delete succeeds only if the object is still as it was read.

pub mod aliases;
pub mod candidate;
pub mod containers;
pub mod generated_secrets;
pub mod helm;
pub mod rules;
pub mod volumes;

use std::sync::Arc;

use serde_json::Value;

use self::{
    aliases::keep_aliases,
    candidate::{PruneAction, PruneCandidate},
    containers::{keep_containers, protected_content},
    generated_secrets::keep_generated_secrets,
    helm::keep_helm_objects,
    rules::{action_for, protection},
    volumes::find_dependent_volumes,
};
use super::{lookup::look_up, other_addons::with_other_addons, ownership::is_ours_to_delete, step::PruneScope};
use crate::{
    api::{
        ObjectKey, Policy, Reason,
        record::{Entry, RecordHead},
    },
    model::Failure,
    ports::{Detail, Resource},
    updater::{
        context::WorkContext,
        object::{kinds, live::LiveObject},
        stop::Stop,
    },
    wording::some_of,
};

/// Decides for each of `leaving`. `staying` are the objects that the add-on still wants.
pub async fn decide(
    ctx: &WorkContext,
    policy: &Policy,
    leaving: Vec<Entry>,
    staying: &[&ObjectKey],
) -> Result<Vec<PruneCandidate>, Stop> {
    if leaving.is_empty() {
        return Ok(Vec::new());
    }
    // No object can be judged without the other add-ons' claims, so ask for them before any read.
    ctx.claims()?;
    let resources = resources(ctx, &leaving).await?;
    let served = leaving.iter().zip(&resources).filter_map(|(entry, resource)| Some((&entry.key, resource.as_ref()?)));
    let mut live = look_up(ctx, served.collect()).await?;

    let mut candidates = Vec::new();
    with_other_addons(ctx, |others| {
        for (entry, resource) in leaving.into_iter().zip(resources) {
            let actual = live.remove(&entry.key);
            let action = action_for(&entry, actual.as_ref(), others);
            candidates.push(PruneCandidate { entry, actual, action, resource, volumes: Vec::new() });
        }
    })?;
    keep_aliases(ctx, &mut candidates, staying).await?;
    keep_helm_objects(ctx, policy, &mut candidates).await?;
    with_other_addons(ctx, |others| keep_containers(&mut candidates, staying, others))?;
    find_dependent_volumes(ctx, &mut candidates.iter_mut().collect::<Vec<_>>()).await?;
    keep_generated_secrets(ctx, &mut candidates).await?;
    // The last two rules may have kept more of what a Namespace or CRD holds.
    with_other_addons(ctx, |others| keep_containers(&mut candidates, staying, others))?;
    Ok(candidates)
}

/// Decides for the entries of the record that are in `scope`.
pub async fn decide_scope(
    ctx: &WorkContext,
    head: &RecordHead,
    scope: PruneScope,
) -> Result<Vec<PruneCandidate>, Stop> {
    let leaving = head.entries.iter().filter(|entry| scope.includes(entry)).cloned().collect();
    let staying: Vec<_> = head.entries.iter().filter(|entry| !scope.includes(entry)).map(|entry| &entry.key).collect();
    decide(ctx, &head.policy, leaving, &staying).await
}

/// Reads an object that is about to be deleted, and applies rules 1, 4 and 5 to it again. A Namespace or CRD is also
/// searched for protected objects, whoever made them. Returns the metadata to delete it at, or `None` if no delete
/// must be sent.
pub async fn recheck(ctx: &WorkContext, candidate: &mut PruneCandidate) -> Result<Option<Value>, Stop> {
    let PruneCandidate { entry, resource: Some(resource), action: PruneAction::Delete, .. } = candidate else {
        return Ok(None);
    };
    let metadata = ctx.read(&entry.key, resource, Detail::Metadata).await?;
    candidate.actual = metadata.as_ref().map(|metadata| LiveObject::of(&entry.key.kind, metadata));
    let Some(actual) = &candidate.actual else { return Ok(None) };

    if !is_ours_to_delete(actual, entry, &ctx.connection.fleet, &ctx.name_in(actual.marks.addon.as_deref())) {
        candidate.action = PruneAction::Forget;
        return Ok(None);
    }
    if let Some(action) = protection(entry, actual) {
        candidate.action = action;
        return Ok(None);
    }
    if let Some(inside) = protected_content(ctx, &entry.key).await? {
        candidate.action = PruneAction::Keep(format!("deleting it would delete {inside}"));
        return Ok(None);
    }
    if actual.terminating {
        return Ok(None);
    }
    Ok(metadata)
}

/// Holds the work if a deletion had to be deferred.
pub fn check_deferred(candidates: &[PruneCandidate]) -> Result<(), Stop> {
    let deferred: Vec<_> =
        candidates.iter().filter(|candidate| matches!(candidate.action, PruneAction::Defer(_))).collect();
    let Some(PruneCandidate { action: PruneAction::Defer(other), .. }) = deferred.first() else { return Ok(()) };
    let objects = some_of(deferred.iter().map(|candidate| &candidate.entry.key), ", ");
    let message = format!(
        "not deleting {objects}: what the add-on {other} wants is unknown, and it may include these; mend or disable {other}"
    );
    Err(Failure::held(Reason::PruneDeferred, message).into())
}

/// How to reach each entry's object. That is `None` only if a fresh and complete discovery says that its kind is gone.
async fn resources(ctx: &WorkContext, entries: &[Entry]) -> Result<Vec<Option<Arc<Resource>>>, Stop> {
    let mut discovery = ctx.connection.discovery();
    if entries.iter().any(|entry| {
        discovery.versions(&entry.key.kind).is_empty()
            || discovery.is_unavailable(&entry.key.kind.group)
            || !kinds::is_built_in(&entry.key.kind)
    }) {
        discovery = ctx.connection.discover().await?;
    }
    let resource = |entry: &Entry| {
        if discovery.is_unavailable(&entry.key.kind.group) {
            let message =
                format!("{} cannot be pruned while the API group {} does not answer", entry.key, entry.key.kind.group);
            return Err(Failure::transient(Reason::ApiUnavailable, message).into());
        }
        Ok(discovery.nearest(&entry.key.kind, &entry.version).cloned())
    };
    entries.iter().map(resource).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::{
            GroupKind,
            record::{EntryRole, Retention},
        },
        messages::{Claim, Claims},
        updater::{
            cluster::cache::ClusterCache,
            object::marks,
            plan::{other_addons::OtherAddons, ownership::is_ours_to_write},
        },
    };

    fn entry(kind: &str, namespace: &str, name: &str) -> Entry {
        let key = ObjectKey::new(GroupKind::new("", kind), namespace, name);
        Entry {
            key,
            version: "v1".into(),
            role: EntryRole::Wanted,
            uid: Some("u".into()),
            baseline: None,
            retention: Retention::Unstated,
            implied: false,
            job: None,
            started: None,
            placeholders: Box::default(),
            filled: Box::default(),
            warnings: Box::default(),
        }
    }

    fn live(uid: &str, signed: bool, annotations: Value) -> LiveObject {
        let managers = if signed { json!([{"manager": "muster", "operation": "Apply"}]) } else { json!([]) };
        let metadata =
            json!({"uid": uid, "labels": {marks::FLEET: "f"}, "annotations": annotations, "managedFields": managers});
        LiveObject::of(&GroupKind::new("", "ConfigMap"), &json!({"metadata": metadata}))
    }

    fn actions(leaving: &[(Entry, Option<LiveObject>)], claims: Claims) -> Vec<PruneAction> {
        let others = OtherAddons { addon: &"a".into(), fleet: "f", cache: &ClusterCache::default(), claims: &claims };
        let candidate = |(entry, actual): (Entry, Option<LiveObject>)| {
            let action = action_for(&entry, actual.as_ref(), &others);
            PruneCandidate { entry, actual, action, resource: None, volumes: Vec::new() }
        };
        let mut candidates: Vec<_> = leaving.iter().cloned().map(candidate).collect();
        keep_containers(&mut candidates, &[], &others);
        candidates.into_iter().map(|candidate| candidate.action).collect()
    }

    #[test]
    fn a_copied_label_makes_nothing_ours() {
        let copy = live("other", false, json!({}));
        assert!(!is_ours_to_write(&copy, None, "f"));
        assert!(!is_ours_to_delete(&copy, &entry("ConfigMap", "n", "x"), "f", "a"));
    }

    #[test]
    fn an_object_that_another_add_on_took_or_may_want_is_not_deleted() {
        let ours = || (entry("ConfigMap", "n", "x"), Some(live("u", true, json!({marks::ADDON: "a"}))));
        let taken = (entry("ConfigMap", "n", "x"), Some(live("u", true, json!({marks::ADDON: "b"}))));
        assert_eq!(actions(&[ours(), taken], Claims::new()), [PruneAction::Delete, PruneAction::Forget]);
        assert_eq!(
            actions(&[ours()], [("b".into(), Claim::Objects([ours().0.key].into()))].into()),
            [PruneAction::Yield]
        );
        assert_eq!(actions(&[ours()], [("b".into(), Claim::Unknown)].into()), [PruneAction::Defer("b".into())]);
    }

    #[test]
    fn a_namespace_is_not_deleted_around_an_object_that_is_kept() {
        let namespace = (entry("Namespace", "", "n"), Some(live("u", true, json!({marks::PRUNE: "true"}))));
        let claim = (entry("PersistentVolumeClaim", "n", "data"), Some(live("u", true, json!({}))));
        assert_eq!(actions(std::slice::from_ref(&namespace), Claims::new()), [PruneAction::Delete]);
        assert!(matches!(
            &actions(&[namespace, claim], Claims::new())[..],
            [PruneAction::Keep(_), PruneAction::Keep(_)]
        ));
    }
}
