//! Deletes what an add-on no longer wants, in reverse waves, each awaited.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Job, Problems, Stop, Tally};
use crate::{
    messages::Change,
    model::{Failure, ObjectKey, items, some_of, text},
    ports::{Address, Detail, Precondition, Query, Resource, Verb, Write},
    updater::{
        catalog,
        object::{
            health,
            kinds::Wave,
            marks::{self, Retention},
            seen::Seen,
        },
        record::{Entry, Role, store::Store},
        rules::{self, Fate, Neighbourhood},
    },
};

/// After this the work fails, naming the blocker, and is tried again. The target can be repaired in between.
const GONE_WITHIN: Duration = Duration::from_secs(10);

/// A wait is shown once it has lasted this long.
const NOTICEABLE: Duration = Duration::from_millis(300);

/// Status updates can each spoil a round.
const ROUNDS: usize = 8;

pub(super) struct Departure {
    pub entry: Entry,
    pub seen: Option<Seen>,
    pub fate: Fate,
    resource: Option<Arc<Resource>>,
}

impl Job {
    pub(super) async fn departures(&self, entries: Vec<Entry>, staying: &[&ObjectKey]) -> Result<Vec<Departure>, Stop> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let claims = self.claims()?;
        let resources = self.resources(&entries).await?;
        let served = entries
            .iter()
            .zip(&resources)
            .filter_map(|(entry, resource)| Some((&entry.key, resource.as_ref()?)))
            .collect();
        let mut live = self.look_up(served).await?;
        let leaving: Vec<_> = entries
            .into_iter()
            .map(|entry| (live.remove(&entry.key), entry))
            .map(|(seen, entry)| (entry, seen))
            .collect();
        let fates = Neighbourhood { addon: &self.addon, fleet: &self.link.fleet, mirror: &self.link.mirror(), claims }
            .fates(&leaving, staying);
        let departure = |(((entry, seen), fate), resource)| Departure { entry, seen, fate, resource };
        Ok(leaving.into_iter().zip(fates).zip(resources).map(departure).collect())
    }

    /// Deals with the entries that are `chosen`. Unless this is the `last` pass, those that stay remain listed.
    pub(super) async fn prune(
        &self,
        store: &mut Store,
        chosen: impl Fn(&Entry) -> bool,
        last: bool,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        let (leaving, staying): (Vec<_>, Vec<_>) = store.head.entries.iter().partition(|entry| chosen(entry));
        let (leaving, staying): (_, Vec<_>) =
            (leaving.into_iter().cloned().collect(), staying.into_iter().map(|entry| &entry.key).collect());
        let mut departures = self.departures(leaving, &staying).await?;

        let waves: BTreeSet<_> = departures.iter().map(|departure| Wave::of(&departure.entry.key.kind)).collect();
        for wave in waves.into_iter().rev() {
            let doomed = departures
                .iter_mut()
                .filter(|departure| departure.fate == Fate::Delete && Wave::of(&departure.entry.key.kind) == wave);
            let doomed = doomed.collect();
            self.delete_wave(store, doomed, tally).await?;
        }
        if last { self.settle(store, &departures, tally).await } else { deferred(&departures) }
    }

    /// Each object is read, then the record is confirmed, then the object is deleted if it is still as read. So a
    /// writer that takes the record in between, and wants the object, is never robbed of it.
    async fn delete_wave(
        &self,
        store: &mut Store,
        mut doomed: Vec<&mut Departure>,
        tally: &mut Tally,
    ) -> Result<(), Stop> {
        let (mut problems, mut deleted) = (Problems::default(), Vec::new());
        for _ in 0..ROUNDS {
            if doomed.is_empty() || problems.is_general() {
                break;
            }
            let mut reads = Vec::new();
            for departure in doomed.iter_mut() {
                reads.push(self.last_look(departure));
            }
            let versions = self.all(reads).await?;
            store.confirm().await?;
            let mut deletes = Vec::new();
            for (departure, version) in doomed.iter().zip(versions) {
                deletes.push(async move {
                    match (&departure.resource, &departure.seen, version) {
                        (Some(resource), Some(seen), Some(version)) => {
                            self.delete(&departure.entry.key, resource, &seen.uid, &version).await
                        }
                        _ => Ok(true),
                    }
                });
            }
            let results = self.each(deletes).await;
            for (departure, result) in std::mem::take(&mut doomed).into_iter().zip(results) {
                match problems.note(result) {
                    Some(false) => doomed.push(departure),
                    Some(true) if departure.fate == Fate::Delete => deleted.push(&*departure),
                    Some(true) => {}
                    None => drop(tally.objects.insert(departure.entry.key.clone(), Change::Failed)),
                }
            }
        }
        for busy in doomed {
            problems.note::<()>(Err(Failure::transient(
                "Conflict",
                format!("{} kept changing while it was being deleted", busy.entry.key),
            )
            .into()));
        }

        let (mut waits, deadline) = (Vec::new(), Instant::now() + GONE_WITHIN);
        for departure in &deleted {
            waits.push(async move {
                let Some((resource, seen)) = departure.resource.as_ref().zip(departure.seen.as_ref()) else {
                    return Ok(());
                };
                self.await_gone_by(&departure.entry.key, resource, &seen.uid, deadline).await
            });
        }
        let mut gone = BTreeSet::new();
        for (departure, result) in deleted.iter().zip(self.each(waits).await) {
            gone.extend(problems.note(result).map(|()| &departure.entry.key));
        }
        self.waiting_for(None);
        let is_hook = |key| store.head.entry(key).is_some_and(|entry| entry.role == Role::Hook);
        tally.objects.extend(gone.iter().filter(|key| !is_hook(key)).map(|key| ((*key).clone(), Change::Deleted)));
        store.head.forget(|key| gone.contains(key));
        if gone.iter().any(|key| key.kind.is_crd()) {
            problems.note(self.link.discover().await.map_err(Stop::from));
        }
        problems.into_result()
    }

    /// For a dry run: settles the object's fate, and asks whether the server would delete it.
    pub(super) async fn try_delete(&self, departure: &mut Departure) -> Result<(), Stop> {
        let version = if departure.fate == Fate::Delete { self.last_look(departure).await? } else { None };
        let (Some(resource), Some(seen), Some(version)) = (&departure.resource, &departure.seen, version) else {
            return Ok(());
        };
        self.delete(&departure.entry.key, resource, &seen.uid, &version).await.map(drop)
    }

    /// Names the add-on that wants an object which this one yields.
    pub(super) fn heir(&self, key: &ObjectKey) -> String {
        let heir = self.claims.as_deref().and_then(|claims| {
            let others =
                Neighbourhood { addon: &self.addon, fleet: &self.link.fleet, mirror: &self.link.mirror(), claims };
            claims.keys().find(|other| others.wants(other, key) == Some(true))
        });
        heir.map_or("another add-on".into(), |heir| format!("the add-on {heir}"))
    }

    /// Judges the object as it is now. Gives the version to delete it at, or `None` if there is no need or no right.
    async fn last_look(&self, departure: &mut Departure) -> Result<Option<String>, Stop> {
        let Departure { entry, resource: Some(resource), .. } = departure else { return Ok(None) };
        let mut live = self.read(&entry.key, resource, Detail::Metadata).await?;
        departure.seen = live.as_ref().map(|live| Seen::of(&entry.key.kind, live));
        let Some(seen) = &departure.seen else { return Ok(None) };
        if !rules::is_ours_to_delete(seen, entry, &self.link.fleet, &self.addon) {
            departure.fate = Fate::Forget;
        } else if let Some(reason) = Retention::forbids(&entry.key.kind, entry.retention, seen.retention) {
            departure.fate = Fate::Keep(reason.into());
        } else if entry.key.kind.is_namespace()
            && let Some(claim) = self.protected_claims(&entry.key.name).await?.first()
        {
            departure.fate = Fate::Keep(format!(
                "deleting it would delete PersistentVolumeClaim {}",
                text(&claim["metadata"]["name"])
            ));
        } else if entry.key.kind.is("apps", "StatefulSet") && !seen.terminating {
            self.spare_claims(&entry.key, resource).await?;
            let again = self.read(&entry.key, resource, Detail::Metadata).await?;
            let unchanged =
                |again: &Value| Seen::of(&entry.key.kind, again).marks.fingerprints == seen.marks.fingerprints;
            // Our own patch moved the version. Anyone else's apply must still fail the delete.
            live = again.filter(unchanged).or(live);
        }
        let due = departure.fate == Fate::Delete && !seen.terminating;
        Ok(live.filter(|_| due).map(|live| text(&live["metadata"]["resourceVersion"]).to_owned()))
    }

    /// Lets go of the objects that stay.
    async fn settle(&self, store: &mut Store, departures: &[Departure], tally: &mut Tally) -> Result<(), Stop> {
        let mut released = BTreeSet::new();
        for Departure { entry, seen, fate, .. } in departures {
            // A Namespace that is kept keeps its labels, which may be what secures the things in it.
            let shared = *fate == Fate::Forget || entry.implied;
            if let Some(seen) = seen.as_ref().filter(|_| entry.key.kind.is_namespace() && shared) {
                self.withdraw(entry, seen).await?;
            }
            match fate {
                Fate::Delete | Fate::Defer(_) => continue,
                Fate::Keep(reason) if !entry.implied => tally.notes.push(format!("kept {}: {reason}", entry.key)),
                Fate::Yield => {
                    store.head.entry_mut(&entry.key).into_iter().for_each(|entry| entry.role = Role::Yielded)
                }
                Fate::Keep(_) | Fate::Forget => {}
            }
            released.extend((*fate != Fate::Yield).then_some(&entry.key));
            tally.objects.extend(seen.is_some().then(|| (entry.key.clone(), Change::Kept)));
        }
        store.head.forget(|key| released.contains(key));
        deferred(departures)
    }

    /// False if the object is no longer as the precondition says.
    async fn delete(&self, key: &ObjectKey, resource: &Arc<Resource>, uid: &str, version: &str) -> Result<bool, Stop> {
        self.check_stop()?;
        match self
            .link
            .api
            .delete(
                &resource.at(&key.namespace, &key.name),
                Precondition { uid, version: Some(version), dry_run: false },
            )
            .await
        {
            Ok(()) => Ok(true),
            Err(error) if error.is_conflict() => Ok(false),
            Err(error) => Err(self.failure("DeleteFailed", format!("cannot delete {key}"), &error)),
        }
    }

    /// Deletes an object that is about to be made again, and waits until it is gone.
    pub(super) async fn discard(&self, key: &ObjectKey, resource: &Arc<Resource>, uid: &str) -> Result<(), Stop> {
        if key.kind.is("apps", "StatefulSet") {
            self.spare_claims(key, resource).await?;
        }
        for _ in 0..ROUNDS {
            let live = self.read(key, resource, Detail::Metadata).await?;
            let Some(live) = live.filter(|live| live["metadata"]["uid"] == uid) else { return Ok(()) };
            if Store::open(&self.link, &self.addon).await?.head.attempt != self.attempt {
                return Err(Stop::Lost);
            }
            if self.delete(key, resource, uid, text(&live["metadata"]["resourceVersion"])).await? {
                break;
            }
        }
        let gone = self.await_gone_by(key, resource, uid, Instant::now() + GONE_WITHIN).await;
        self.waiting_for(None);
        gone
    }

    async fn await_gone_by(
        &self,
        key: &ObjectKey,
        resource: &Arc<Resource>,
        uid: &str,
        deadline: Instant,
    ) -> Result<(), Stop> {
        let began = Instant::now();
        for looks in 0.. {
            let detail = if key.kind.is_namespace() { Detail::Full } else { Detail::Metadata };
            let Some(live) = self.read(key, resource, detail).await?.filter(|live| live["metadata"]["uid"] == uid)
            else {
                break;
            };
            let causes = items(&live["status"]["conditions"]).iter().filter(|condition| condition["status"] == "True");
            let causes: String =
                causes.map(|condition| format!("; {}", self.secrets.redact(text(&condition["message"])))).collect();
            let blocker = format!("{key} {}{causes}", health::terminating(&live));
            if Instant::now() >= deadline {
                return Err(Failure::transient("Terminating", blocker).into());
            } else if began.elapsed() >= NOTICEABLE {
                self.waiting_for(Some(blocker));
            }
            self.pause(looks).await?;
        }
        Ok(())
    }

    async fn protected_claims(&self, namespace: &str) -> Result<Vec<Value>, Stop> {
        let query = Query {
            resource: catalog::core::claims(),
            namespace: namespace.into(),
            labels: String::new(),
            detail: Detail::Metadata,
        };
        let listed = self.link.api.list(&query, |claim| claim).await;
        let (mut claims, _) =
            listed.map_err(|error| self.failure("ReadFailed", "cannot list PersistentVolumeClaims", &error))?;
        claims.retain(|claim| Retention::of(claim) != Retention::Delete);
        Ok(claims)
    }

    /// A StatefulSet can own its claims, and then the garbage collector deletes them with it.
    async fn spare_claims(&self, key: &ObjectKey, resource: &Arc<Resource>) -> Result<(), Stop> {
        let Some(set) = self.read(key, resource, Detail::Full).await? else { return Ok(()) };
        let is_set = |owner: &Value| owner["uid"] == set["metadata"]["uid"];
        let owned = |claim: &Value| items(&claim["metadata"]["ownerReferences"]).iter().any(is_set);
        let marked = items(&set["spec"]["volumeClaimTemplates"])
            .iter()
            .all(|template| Retention::of(template) == Retention::Delete);
        if set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
            && (!marked || self.protected_claims(&key.namespace).await?.iter().any(owned))
        {
            let retain = json!({"metadata": {"uid": set["metadata"]["uid"]}, "spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}}});
            self.patch(&resource.at(&key.namespace, &key.name), &retain).await?;
        }
        for claim in self.protected_claims(&key.namespace).await?.into_iter().filter(owned) {
            let metadata = &claim["metadata"];
            let others: Vec<_> = items(&metadata["ownerReferences"]).iter().filter(|owner| !is_set(owner)).collect();
            let disown = json!({"metadata": {"uid": metadata["uid"], "ownerReferences": others}});
            self.patch(&catalog::core::claims().at(&key.namespace, text(&metadata["name"])), &disown).await?;
        }
        Ok(())
    }

    pub(super) async fn patch(&self, at: &Address, body: &Value) -> Result<(), Stop> {
        let write =
            Write { verb: Verb::Merge, body, manager: marks::MANAGER, dry_run: false, detail: Detail::Metadata };
        let doing = || format!("cannot patch {} {}/{}", at.resource.kind.kind, at.namespace, at.name);
        self.link.api.write(at, write).await.map(drop).map_err(|error| self.failure("ApplyFailed", doing(), &error))
    }
}

pub(super) fn deferred(departures: &[Departure]) -> Result<(), Stop> {
    let deferred = || departures.iter().filter(|departure| matches!(departure.fate, Fate::Defer(_)));
    let Some(Departure { fate: Fate::Defer(other), .. }) = deferred().next() else { return Ok(()) };
    let objects = some_of(deferred().map(|departure| &departure.entry.key), ", ");
    let message = format!(
        "not deleting {objects}: what the add-on {other} wants is unknown, and it may include these; mend or disable {other}"
    );
    Err(Failure::held("PruneDeferred", message).into())
}
