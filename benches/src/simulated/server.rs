//! API servers that are small and quick enough for a thousand to run inside the process that is measured.
//!
//! They keep their objects in a file, and know only what the workload needs. Every request and answer passes through
//! JSON text, as with a real client, and a server's side of that is timed apart from the client's.

use std::{
    collections::{BTreeMap, HashMap},
    fs::File,
    hash::{BuildHasher as _, RandomState},
    os::unix::fs::FileExt as _,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures::{StreamExt as _, stream};
use muster_actors::{
    api::text,
    model::{Cluster, Failure},
    ports::{
        Address, Answer, ApiError, ApiResult, ClusterApi, Connector, Detail, Discovered, Event, Events, Page,
        Precondition, Query, Resource, Verb, Write,
    },
};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::yield_now, time::sleep};

const KINDS: [(&str, &str); 8] = [
    ("", "Namespace"),
    ("", "Secret"),
    ("", "ServiceAccount"),
    ("", "ConfigMap"),
    ("", "Service"),
    ("rbac.authorization.k8s.io", "Role"),
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
];

pub struct Servers {
    pub all: BTreeMap<String, Arc<Server>>,
    pub storage: Arc<Storage>,
}

pub struct Storage {
    file: File,
    end: AtomicU64,
    names: RandomState,
    /// How many objects have been written. Records are not counted.
    pub writes: AtomicU64,
    /// The CPU time of all reads, writes and events on the servers' side.
    nanoseconds: AtomicU64,
}

pub struct Server {
    name: String,
    storage: Arc<Storage>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    version: u32,
    /// The objects by kind, and then by a hash of the namespace and name.
    objects: HashMap<String, HashMap<u64, Slot>>,
    watchers: Vec<(Query, mpsc::UnboundedSender<Slot>)>,
}

#[derive(Clone, Copy)]
struct Slot {
    offset: u64,
    length: u32,
    version: u32,
}

impl Servers {
    pub fn new(names: impl Iterator<Item = String>) -> std::io::Result<Self> {
        let (end, hasher, writes, nanoseconds) = Default::default();
        let storage = Arc::new(Storage { file: tempfile::tempfile()?, end, names: hasher, writes, nanoseconds });
        let server = |name: String| {
            let server = Server { name: name.clone(), storage: storage.clone(), state: Mutex::default() };
            let mut system = json!({"metadata": {"name": "kube-system", "uid": server.uid(0)}});
            server.store(&mut server.state(), "Namespace", &mut system);
            (name, Arc::new(server))
        };
        Ok(Self { all: names.map(server).collect(), storage })
    }
}

#[async_trait]
impl Connector for Servers {
    async fn connect(&self, cluster: &Cluster) -> Result<Arc<dyn ClusterApi>, Failure> {
        Ok(self.all[cluster.context()].clone())
    }
}

impl Storage {
    pub fn cpu_seconds(&self) -> f64 {
        self.nanoseconds.load(Ordering::Relaxed) as f64 / 1e9
    }

    /// Does work that a real server would do in a process of its own.
    fn serve<T>(&self, work: impl FnOnce() -> T) -> T {
        let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("it is not negative");
        let (before, result) = (now(), work());
        self.nanoseconds.fetch_add((now() - before).as_nanos() as u64, Ordering::Relaxed);
        result
    }

    fn bytes(&self, slot: Slot) -> Vec<u8> {
        let mut bytes = vec![0; slot.length as usize];
        self.file.read_exact_at(&mut bytes, slot.offset).expect("it was written");
        bytes
    }

    /// An object as a client receives it.
    fn fetch(&self, slot: Slot) -> Value {
        parse(&self.serve(|| self.bytes(slot)))
    }
}

fn parse(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).expect("it was written as JSON")
}

impl Server {
    /// Does the part of a controller that finds a Pod too many in a Deployment, or sees it gone.
    pub fn set_ready(&self, namespace: &str, name: &str, ready: bool) {
        self.storage.serve(|| {
            let mut state = self.state();
            let slot = self.find(&state, "Deployment", namespace, name).expect("it was applied");
            let mut object = parse(&self.storage.bytes(slot));
            object["status"] = status(ready);
            self.store(&mut state, "Deployment", &mut object);
        });
    }

    fn answer(&self, at: &Address, write: &Write<'_>) -> ApiResult<Vec<u8>> {
        let (mut state, kind) = (self.state(), at.resource.kind.kind.as_str());
        let (live, stated) = (self.find(&state, kind, &at.namespace, &at.name), &write.body["metadata"]);
        let is_stale =
            |live: Slot| stated["resourceVersion"].as_str().is_some_and(|version| version != live.version.to_string());
        if write.dry_run || (write.verb == Verb::Merge && (kind != "Secret" || live.is_none())) {
            return refusal(405, "NotSimulated");
        } else if live.is_some_and(|live| write.verb == Verb::Create || is_stale(live)) {
            return refusal(409, "Conflict");
        }
        let mut object = match live.map(|live| parse(&self.storage.bytes(live))) {
            Some(live) if write.verb == Verb::Merge => live,
            live => {
                let mut object = json!({"metadata": stated});
                object["metadata"]["uid"] =
                    live.map_or_else(|| self.uid(state.version).into(), |mut it| it["metadata"]["uid"].take());
                object
            }
        };
        if kind == "Secret" {
            for (key, value) in write.body["data"].as_object().into_iter().flatten() {
                object["data"][key] = value.clone();
            }
        } else {
            self.storage.writes.fetch_add(u64::from(kind != "Namespace"), Ordering::Relaxed);
            object["metadata"]["managedFields"] =
                json!([{"manager": write.manager, "operation": "Apply", "fieldsV1": fields(write.body)}]);
        }
        if at.resource.kind.group == "apps" {
            (object["spec"], object["status"]) = (write.body["spec"].clone(), status(true));
            object["metadata"]["generation"] = 1.into();
        }
        let slot = self.store(&mut state, kind, &mut object);
        Ok(match write.detail {
            Detail::Metadata => format!(r#"{{"metadata":{}}}"#, object["metadata"]).into_bytes(),
            _ => self.storage.bytes(slot),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics here")
    }

    fn uid(&self, version: u32) -> String {
        format!("{:036x}", self.storage.names.hash_one((self.storage.end.load(Ordering::Relaxed), version)))
    }

    fn find(&self, state: &State, kind: &str, namespace: &str, name: &str) -> Option<Slot> {
        state.objects.get(kind)?.get(&self.storage.names.hash_one((namespace, name))).copied()
    }

    fn store(&self, state: &mut State, kind: &str, object: &mut Value) -> Slot {
        state.version += 1;
        object["metadata"]["resourceVersion"] = (state.version + 1).to_string().into();
        let bytes = serde_json::to_vec(object).expect("it is JSON");
        let offset = self.storage.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.storage.file.write_all_at(&bytes, offset).expect("there is room for a temporary file");
        let slot = Slot { offset, length: bytes.len() as u32, version: state.version + 1 };
        let name = (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]));
        state.objects.entry(kind.into()).or_default().insert(self.storage.names.hash_one(name), slot);
        state.watchers.retain(|(query, sender)| query.resource.kind.kind != kind || sender.send(slot).is_ok());
        slot
    }

    /// The oldest comes first.
    fn since(state: &State, query: &Query, version: u32) -> Vec<Slot> {
        let all = state.objects.get(&query.resource.kind.kind).into_iter().flat_map(HashMap::values);
        let mut slots: Vec<_> = all.filter(|slot| slot.version > version).copied().collect();
        slots.sort_by_key(|slot| slot.version);
        slots
    }
}

fn status(ready: bool) -> Value {
    json!({"observedGeneration": 1, "replicas": u8::from(!ready), "conditions": [
        {"type": "Available", "status": "True"},
        {"type": "Progressing", "status": "True", "reason": "NewReplicaSetAvailable"}]})
}

fn fields(value: &Value) -> Value {
    value.as_object().into_iter().flatten().map(|(name, inner)| (format!("f:{name}"), fields(inner))).collect()
}

fn refusal<T>(code: u16, reason: &str) -> ApiResult<T> {
    Err(ApiError::status(code, reason, reason))
}

/// Every object here matches the selectors that muster asks with, and no list needs a second page.
#[async_trait]
impl ClusterApi for Server {
    async fn version(&self) -> ApiResult<String> {
        Ok("v1.34.0".into())
    }

    async fn discover(&self) -> ApiResult<Discovered> {
        let resource = |(group, kind): (_, &str)| {
            Resource::new(group, "v1", kind, &format!("{}s", kind.to_lowercase()), kind != "Namespace")
        };
        Ok(Discovered { resources: KINDS.map(resource).into(), ..Discovered::default() })
    }

    async fn get(&self, at: &Address, _: Detail) -> ApiResult<Value> {
        yield_now().await;
        let found = self.find(&self.state(), &at.resource.kind.kind, &at.namespace, &at.name);
        found.map_or_else(|| refusal(404, "NotFound"), |slot| Ok(self.storage.fetch(slot)))
    }

    async fn list(&self, query: &Query, _: usize, _: Option<&str>) -> ApiResult<Page> {
        yield_now().await;
        let state = self.state();
        let items = Self::since(&state, query, 0).into_iter().map(|slot| self.storage.fetch(slot)).collect();
        Ok(Page { items, version: (state.version + 1).to_string(), next: None })
    }

    async fn watch(&self, query: &Query, version: &str, lifetime: Duration) -> ApiResult<Events> {
        let (mut state, (sender, mut slots)) = (self.state(), mpsc::unbounded_channel());
        for slot in Self::since(&state, query, version.parse().unwrap_or(0)) {
            sender.send(slot).expect("the receiver is here");
        }
        state.watchers.retain(|(_, sender)| !sender.is_closed());
        state.watchers.push((query.clone(), sender));
        let storage = self.storage.clone();
        let events = stream::poll_fn(move |cx| slots.poll_recv(cx));
        Ok(events.map(move |slot| Ok(Event::Changed(storage.fetch(slot)))).take_until(sleep(lifetime)).boxed())
    }

    async fn write(&self, at: &Address, write: Write<'_>) -> ApiResult<Answer> {
        yield_now().await;
        let sent = serde_json::to_string(write.body).expect("it is JSON");
        let release = write.body["data"]["release"].as_str().filter(|release| *release != "fixed");
        assert!(release.is_none_or(|release| release.starts_with(&self.name)), "{} was sent {sent}", self.name);
        let answer = self.storage.serve(|| self.answer(at, &write));
        // A watch may tell of the write before the answer does, which costs the client more.
        yield_now().await;
        answer.map(|answer| parse(&answer).into())
    }

    async fn delete(&self, _: &Address, _: Precondition<'_>) -> ApiResult<()> {
        refusal(405, "NotSimulated")
    }
}
