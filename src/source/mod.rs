//! The `Sources` port on real files, git remotes, chart repositories and registries.
//!
//! A source passes through four stages:
//!
//! | Stage | Does |
//! |---|---|
//! | [`fetch`] | Turns an [`Upstream`] into a [file tree](tree) and its version |
//! | [`verify`] | Checks each download against its published digest, and its signature against the keys of `verify` |
//! | [`decrypt`] | Has sops decrypt the loaded files that are used, and refuses other ciphertext |
//! | [`load`] | Reads a chart, a kustomization or plain manifests from the tree into a [`Snapshot`] in memory |
//!
//! Only the last stage knows what the files are for. No stage knows about Addons.

mod decrypt;
mod failure;
mod fetch;
mod load;
#[cfg(test)]
mod tests;
mod tree;
mod verify;
mod versions;

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use muster_actors::{
    api::Digest,
    model::{CachedFolder, Failure},
    ports::{Fingerprint, HelmRun, LoadedPart, Part, Snapshot, Sources, Upstream},
};

pub use self::fetch::Root;
pub(crate) use self::fetch::{Credentials, GIT, client_builder, is_loopback, retry_after, root_cause};
use self::{
    fetch::{Fetched, Fetcher},
    load::Loader,
    tree::{FileTree, Folder, fingerprint},
};
use crate::{
    cluster::Kubeconfigs,
    sops::Sops,
    tools::{Tools, blocking},
};

/// Reads sources from this machine and from remotes, and renders them with `helm` and `kustomize` from `PATH`.
pub struct RealSources {
    kubeconfigs: Kubeconfigs,
    tools: Arc<Tools>,
    fetcher: Fetcher,
    loader: Loader,
    sops: Sops,
}

impl RealSources {
    /// Helm is given a cluster's credentials from `kubeconfigs` when a chart reads that cluster.
    pub fn new(kubeconfigs: Kubeconfigs) -> Self {
        let tools = Arc::new(Tools::default());
        Self {
            kubeconfigs,
            fetcher: Fetcher::new(tools.clone()),
            loader: Loader::default(),
            sops: Sops::default(),
            tools,
        }
    }

    /// Decrypts with this, and so with the keys that it allows.
    pub(crate) fn with_sops(self, sops: Sops) -> Self {
        Self { sops, ..self }
    }

    /// Limits what sources may read of this machine.
    pub fn confined(self, root: Root) -> Self {
        Self { fetcher: self.fetcher.confined(root), ..self }
    }

    /// Lets Secrets, and confined sources, run these Docker credential helpers.
    pub fn allowing_helpers(self, names: Vec<String>) -> Self {
        Self { fetcher: self.fetcher.allowing_helpers(names), ..self }
    }

    /// Fetches and verifies a git ref or an artifact. Gives its commit or digest, and its files.
    pub(crate) async fn check_out(&self, upstream: &Upstream) -> Result<(String, CachedFolder), Failure> {
        match self.fetcher.fetch(upstream).await? {
            Fetched { outage: Some(outage), .. } => Err(outage),
            Fetched {
                tree: FileTree::Folder(Folder::Copy { path, _owner: lease }), version: Some(version), ..
            } => Ok((version, CachedFolder { path, lease })),
            _ => Err(Failure::invalid("only git repositories and OCI artifacts can be checked out")),
        }
    }

    /// Whether the first commit is in the history of the second.
    pub(crate) async fn descends_from(&self, upstream: &Upstream, commits: [&str; 2]) -> Result<bool, Failure> {
        self.fetcher.descends_from(upstream, commits).await
    }
}

#[async_trait]
impl Sources for RealSources {
    async fn resolve(&self, upstream: &Upstream, parts: &[Part]) -> Vec<LoadedPart> {
        let fetched = match self.fetcher.fetch(upstream).await {
            Ok(fetched) => fetched,
            Err(failure) => return LoadedPart::all_failed(parts, &failure),
        };
        let mut loaded = self.loader.load(&self.fetcher, &fetched, parts).await;
        let credentials = Credentials::of(upstream);
        for part in &mut loaded {
            if let Err(failure) = &mut part.snapshot {
                failure.message = credentials.redact(&failure.message);
            }
        }
        let decrypt = |(LoadedPart { snapshot, fingerprint }, part)| async move {
            let snapshot = match snapshot {
                Ok(snapshot) => Ok(decrypt::snapshot(self, part, snapshot).await),
                failed => failed,
            };
            LoadedPart { snapshot, fingerprint }
        };
        join_all(loaded.into_iter().zip(parts).map(decrypt).collect::<Vec<_>>()).await
    }

    async fn stat(&self, fingerprints: Vec<Arc<Fingerprint>>) -> Vec<Digest> {
        blocking(move || fingerprints.iter().map(|files| fingerprint::current_digest(files)).collect()).await
    }

    async fn helm(&self, chart: &Arc<Snapshot>, run: &HelmRun) -> Result<Vec<u8>, Failure> {
        self.tools.helm(chart, run, &self.kubeconfigs).await
    }

    async fn kustomize(&self, kustomization: &Arc<Snapshot>) -> Result<Vec<u8>, Failure> {
        self.tools.kustomize(kustomization).await
    }
}
