//! What planning and executing one piece of work on one target have in common.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt as _, stream};
use serde_json::Value;
use tokio::sync::watch;

use super::{
    cluster::{client, connection::ClusterConnection},
    object::{desired::DesiredObject, marks},
    stop::{Problems, Stop},
};
use crate::{
    api::{AddonName, ObjectKey, Phase, Reason, Redactor, Rendered},
    messages::{Change, Claims, Need},
    model::Forecast,
    ports::{ApiError, ApiResult, Detail, Resource, Verb, Write},
    runtime::back_off,
};

/// This is half of the cluster's bound, so that one add-on whose calls hang leaves room for the others.
const CONCURRENCY: usize = 32;

/// What a piece of work has to tell, whether or not it succeeded.
#[derive(Default)]
pub struct WorkSummary {
    pub objects: BTreeMap<ObjectKey, Change>,
    pub notes: Vec<String>,
    pub forecast: Option<Forecast>,
    /// The parts of objects' names that depend on a secret. They are hidden before the summary leaves the Updater.
    pub secret_names: Redactor,
}

pub struct WorkContext {
    pub connection: Arc<ClusterConnection>,
    pub addon: AddonName,
    /// What the cluster's other add-ons want. Work that needs this and lacks it ends with a request for it.
    pub claims: Option<Arc<Claims>>,
    /// See [`Update::take_over`](crate::messages::Update::take_over).
    pub take_over: bool,
    /// A person has allowed the deletions that would otherwise be held.
    pub allow_deletes: bool,
    /// A removal keeps the record, to say only when it was.
    pub leaves_marker: bool,
    /// Turns true when the work must stop at its next safe point.
    pub stop: watch::Receiver<bool>,
    /// The secrets to hide wherever the server's words are quoted.
    pub secrets: Redactor,
    /// The attempt that this work wrote into the record. It is empty until the intent is recorded.
    pub attempt: String,
}

impl WorkContext {
    pub fn new(connection: Arc<ClusterConnection>, addon: AddonName, stop: watch::Receiver<bool>) -> Self {
        Self {
            connection,
            addon,
            claims: None,
            take_over: false,
            allow_deletes: false,
            leaves_marker: false,
            stop,
            secrets: Redactor::default(),
            attempt: String::new(),
        }
    }

    /// The add-on's name, or the former one if that is an object's `mark`.
    pub fn name_in(&self, mark: Option<&str>) -> AddonName {
        self.connection.cache().name_in(mark, &self.addon).clone()
    }

    pub fn check_stop(&self) -> Result<(), Stop> {
        if *self.stop.borrow() { Err(Stop::Interrupted) } else { Ok(()) }
    }

    /// Ends a wait early when the work is told to stop.
    pub async fn unless_stopped<T>(&self, wait: impl Future<Output = T>) -> Result<T, Stop> {
        let mut stop = self.stop.clone();
        tokio::select! {
            biased;
            _ = stop.wait_for(|stop| *stop) => Err(Stop::Interrupted),
            result = wait => Ok(result),
        }
    }

    /// Sleeps between two polls, for longer the more `looks` there have been.
    pub async fn pause(&self, looks: u32) -> Result<(), Stop> {
        let delay = back_off(Duration::from_millis(10), looks, Duration::from_millis(500));
        self.unless_stopped(tokio::time::sleep(delay)).await
    }

    /// Shows what the work is waiting for, or with `None` that it no longer waits.
    pub fn waiting_for(&self, what: Option<String>) {
        self.connection.cache().set_wait(&self.addon, what.map(|what| self.secrets.redact(&what)));
    }

    /// Runs `tasks` concurrently, and returns their results in the same order. Once the work must stop or the cluster
    /// is lost, no further task begins. Those in flight finish, so that what they did is known.
    pub async fn each<T>(&self, tasks: Vec<impl Future<Output = Result<T, Stop>>>) -> Vec<Result<T, Stop>> {
        let lost = &AtomicBool::new(false);
        let mut guarded = Vec::with_capacity(tasks.len());
        // A future takes its whole size in each place that it moves through, so each task is boxed first.
        for (index, task) in tasks.into_iter().map(Box::pin).enumerate() {
            guarded.push(async move {
                let result = if lost.load(Ordering::Relaxed) || self.check_stop().is_err() {
                    Err(Stop::Interrupted)
                } else {
                    task.await
                };
                lost.fetch_or(result.as_ref().is_err_and(Stop::ends_all_work), Ordering::Relaxed);
                (index, result)
            });
        }
        let mut results: Vec<_> = stream::iter(guarded).buffer_unordered(CONCURRENCY).collect().await;
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// As [`Self::each`], but one failure fails the whole.
    pub async fn all<T>(&self, tasks: Vec<impl Future<Output = Result<T, Stop>>>) -> Result<Vec<T>, Stop> {
        let mut done = Vec::new();
        let mut problems = Problems::default();
        for result in self.each(tasks).await {
            done.extend(problems.note(result));
        }
        problems.into_result().map(|()| done)
    }

    pub fn learn_secrets(&mut self, rendered: &Rendered) {
        self.secrets.extend(&rendered.secret_texts());
    }

    pub fn failure(&self, reason: Reason, doing: impl Display, error: &ApiError) -> Stop {
        client::failure(reason, doing, error, &self.secrets).into()
    }

    pub async fn read(&self, key: &ObjectKey, resource: &Arc<Resource>, detail: Detail) -> Result<Option<Value>, Stop> {
        let found = self.connection.api.get(&resource.at(&key.namespace, &key.name), detail).await;
        found.map_err(|error| self.failure(Reason::ReadFailed, format!("cannot read {key}"), &error))
    }

    /// A dry run of applying `body` with force.
    pub async fn try_apply(&self, item: &DesiredObject, body: &Value, detail: Detail) -> ApiResult<Value> {
        let manager = marks::manager(&item.key.kind, &self.addon);
        let request = Write { verb: Verb::Apply { force: true }, body, manager: &manager, dry_run: true, detail };
        Ok(self.connection.api.write(&item.address(), request).await?.object)
    }

    /// Hides the secrets in what the server has warned of.
    pub fn redacted(&self, warnings: &[String]) -> Vec<String> {
        warnings.iter().map(|warning| self.secrets.redact(warning)).collect()
    }

    /// What the other add-ons want. If that is not known, the work stops and asks the Operator for it.
    pub fn claims(&self) -> Result<&Claims, Stop> {
        if let Some(claims) = &self.claims {
            return Ok(claims);
        }
        let mut applied = BTreeMap::new();
        for (addon, head) in self.connection.cache().heads() {
            if head.phase() == Phase::Applied
                && head.fleet == self.connection.fleet
                && let Some(newest) = head.history.first()
            {
                applied.insert(addon.clone(), newest.digests.clone());
            }
        }
        Err(Stop::Needs(Need::Claims(applied)))
    }
}
