//! The load stage: reading a chart, a kustomization or plain manifests from a fetched tree into a [`Snapshot`].
//!
//! Reading gives a [`Draft`]. The draft's dependencies (subcharts, remote bases and remote files) are then fetched and
//! loaded in turn, so that the snapshot holds all that a render reads.

mod chart;
mod dependency;
mod draft;
mod format;
mod helmignore;
mod kustomization;
mod remote;
mod values_schema;

use std::sync::Arc;

use futures::{
    StreamExt as _, TryStreamExt as _,
    future::{BoxFuture, join_all},
    stream,
};
use muster_actors::{
    blocking_pool::BlockingPool,
    model::Failure,
    ports::{Files, Fingerprint, Format, LoadedPart, Part, Snapshot},
    runtime::Runtime,
};
use tokio::runtime::Handle;

use self::draft::Draft;
use super::{
    decrypt,
    failure::{unavailable, with_context},
    fetch::{Dependencies, Fetched, Fetcher},
    tree::{Budget, FileTree, Folder, Reader, fingerprint, join},
};

const MAX_CONCURRENT_READS: usize = 4;
const MAX_CONCURRENT_DEPENDENCIES: usize = 8;

/// How often to read files that keep changing, before giving up.
const MAX_ATTEMPTS: u32 = 10;

/// How many remote bases may lead one to another.
const MAX_REMOTE_DEPTH: usize = 8;

pub(super) struct Loader {
    readers: BlockingPool,
}

impl Default for Loader {
    fn default() -> Self {
        Self { readers: BlockingPool::new(MAX_CONCURRENT_READS) }
    }
}

impl Loader {
    /// Gives one result for each part, in order. `fetcher` fetches their dependencies.
    pub async fn load(&self, fetcher: &Fetcher, source: &Fetched, parts: &[Part]) -> Vec<LoadedPart> {
        Load { loader: self, fetcher, depth: 0, budget: None, dependencies: source.dependencies }
            .parts(source, parts)
            .await
    }

    /// Runs the blocking work on one part. A fleet has thousands, which would otherwise start a thread each.
    pub async fn compute<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        self.readers.compute(&Runtime::new(Handle::current()), work).await
    }
}

/// The loading of one source.
#[derive(Clone, Copy)]
struct Load<'a> {
    loader: &'a Loader,
    fetcher: &'a Fetcher,
    /// How many remote bases led to this source.
    depth: usize,
    /// The budget of the source that this one is a dependency of.
    budget: Option<&'a Budget>,
    /// What the add-on's own source allows, which holds at every depth.
    dependencies: Dependencies,
}

impl<'a> Load<'a> {
    async fn parts(self, source: &Fetched, parts: &[Part]) -> Vec<LoadedPart> {
        let mut loaded = match &source.tree {
            FileTree::Folder(folder) => {
                join_all(parts.iter().map(|part| self.part_of_folder(folder, part, source.place_of(&part.path)))).await
            }
            FileTree::Archive(archive) => self.parts_of_archive(archive, parts, source.place_of("".as_ref())).await,
        };
        if let Some(version) = &source.version {
            for snapshot in loaded.iter_mut().flat_map(|part| &mut part.snapshot) {
                snapshot.version.clone_from(version);
                snapshot.has_remote = true;
                snapshot.outage.clone_from(&source.outage);
            }
        }
        loaded
    }

    async fn part_of_folder(self, folder: &Folder, part: &Part, place: String) -> LoadedPart {
        let (folder, part, budget) = (folder.clone(), part.clone(), self.budget.cloned());
        let read = move || read_until_stable(&folder, &part, &place, budget.as_ref());
        let (draft, budget, fingerprint) = self.loader.compute(read).await;
        let snapshot = match draft {
            Ok(draft) => self.complete(draft, budget).await,
            Err(failure) => Err(failure),
        };
        LoadedPart { snapshot, fingerprint }
    }

    /// An archive is one chart, so its parts differ only in whether they want its values files.
    async fn parts_of_archive(self, archive: &Arc<Vec<u8>>, parts: &[Part], place: String) -> Vec<LoadedPart> {
        let (archive, budget) = (archive.clone(), Budget::default());
        let spent = budget.clone();
        let read = move || chart::read_packaged(place, &archive, &spent);
        let load = async { self.complete(self.loader.compute(read).await?, budget).await };
        let chart = match load.await {
            Ok(chart) => chart,
            Err(failure) => return LoadedPart::all_failed(parts, &failure),
        };
        let for_part = |part: &Part| {
            let mut snapshot = chart.clone();
            if !part.wants_values_files() {
                snapshot.values_files.clear();
            }
            LoadedPart { snapshot: Ok(snapshot), fingerprint: None }
        };
        parts.iter().map(for_part).collect()
    }

    /// Adds the draft's dependencies, and checks the result. The future is boxed, because loading a base recurses.
    fn complete(self, draft: Draft, budget: Budget) -> BoxFuture<'a, Result<Snapshot, Failure>> {
        Box::pin(async move {
            let Draft { mut snapshot, dependencies, manifests } = draft;
            if self.depth >= MAX_REMOTE_DEPTH && !dependencies.is_empty() {
                let failure = Failure::invalid("remote bases refer to each other without end");
                return Err(with_context(&snapshot.place, failure));
            }
            let nested = Load { depth: self.depth + 1, budget: Some(&budget), ..self };
            let loads: Vec<_> = dependencies.values().map(|it| dependency::load(nested, it, &budget)).collect();
            let loaded: Result<Vec<Files>, _> =
                stream::iter(loads).buffered(MAX_CONCURRENT_DEPENDENCIES).try_collect().await;
            let loaded = loaded.map_err(|failure| with_context(&snapshot.place, failure))?;
            for (mount, files) in dependencies.keys().zip(loaded) {
                snapshot.files.extend(files.into_iter().map(|(path, bytes)| (join(mount, &path), bytes)));
                snapshot.has_remote = true;
            }
            match snapshot.format {
                Format::Kustomization => {
                    self.loader
                        .compute(move || {
                            decrypt::require_plain_manifests(&snapshot, &manifests)?;
                            kustomization::check_manifests(&snapshot, &manifests)?;
                            Ok(snapshot)
                        })
                        .await
                }
                Format::Chart if self.fetcher.is_confined() => {
                    self.loader
                        .compute(move || values_schema::refuse_file_references(&snapshot).map(|()| snapshot))
                        .await
                }
                Format::Chart | Format::Manifests => Ok(snapshot),
            }
        })
    }
}

/// Reads again if a file changed meanwhile, because half of a `git checkout` or a `cp` is a source that never existed.
/// Each attempt has a new budget, unless one is `shared` with it. What is left of that is returned.
fn read_until_stable(
    folder: &Folder,
    part: &Part,
    place: &str,
    shared: Option<&Budget>,
) -> (Result<Draft, Failure>, Budget, Option<Fingerprint>) {
    let mut attempt = 1;
    loop {
        let budget = shared.cloned().unwrap_or_default();
        let mut reader = Reader::new(folder, budget.clone());
        let draft = format::read(&mut reader, part, place.to_owned());
        let files = reader.into_fingerprint();
        if files.as_ref().is_none_or(|files| fingerprint::current_digest(files) == files.digest) {
            return (draft, budget, files);
        }
        if attempt == MAX_ATTEMPTS {
            return (Err(unavailable(format!("{place} keeps changing while it is read"))), budget, files);
        }
        std::thread::sleep(fingerprint::CLOCK_TICK * attempt);
        attempt += 1;
    }
}
