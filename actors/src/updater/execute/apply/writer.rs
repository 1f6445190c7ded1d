//! Applies one object.

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::SemaphorePermit;

use super::established::await_established;
use crate::{
    api::{
        Reason,
        record::{Baseline, Entry, FieldPath, JobState},
        text,
    },
    messages::Change,
    model::Failure,
    ports::{Answer, ApiError, Detail},
    updater::{
        cluster::client::CREATE_ONLY,
        context::WorkContext,
        execute::{
            delete::delete_and_wait,
            request::{Fit, Fitted, body_to_apply, fit_to_live, is_scalable, patch_object, send_apply},
            write_loop::{ObjectWriter, Round, write_object},
        },
        object::{
            desired::DesiredObject, kinds, leftovers, live::LiveObject, marks, placeholders, refusal::Refusal,
            status::HealthStatus,
        },
        plan::step::ObjectWrite,
        stop::Stop,
    },
};

pub struct Written {
    pub change: Change,
    pub actual: LiveObject,
    pub note: Option<String>,
    /// What the server warned of, without the secrets of the render.
    pub warnings: Vec<String>,
    at: Timestamp,
    /// The placeholders that muster owns after this write.
    placeholders: Vec<FieldPath>,
    filled: Vec<FieldPath>,
}

impl Written {
    pub fn record(&self, item: &DesiredObject, addon: &str, entry: &mut Entry) {
        let fingerprint = self.actual.fingerprint(&marks::manager(&item.key.kind, addon));
        let running = if item.stated["spec"]["ttlSecondsAfterFinished"].is_null() {
            JobState::Running
        } else {
            JobState::Expiring
        };
        entry.uid = Some(self.actual.uid.clone());
        entry.baseline = Some(Baseline { content: item.content, fingerprint });
        entry.job = kinds::is_job(&item.key.kind).then(|| running.after(self.actual.completion));
        entry.started = (entry.job == Some(JobState::Expiring)).then_some(self.at);
        entry.placeholders = self.placeholders[..].into();
        entry.filled = self.filled[..].into();
        entry.warnings = Box::default();
    }
}

/// The caller must wait for a new CRD to be established, which is cheaper for many at once.
pub async fn apply_object(ctx: &WorkContext, write: &ObjectWrite) -> Result<Written, Stop> {
    let uid = write.live.as_ref().map(|actual| actual.uid.clone());
    write_object(ctx, write, &mut RealWriter { ctx, write, uid, was_patched: false, fitted: Fitted::default() }).await
}

struct RealWriter<'a> {
    ctx: &'a WorkContext,
    write: &'a ObjectWrite,
    /// The object's UID as last read, or `None` if it does not exist.
    uid: Option<String>,
    was_patched: bool,
    fitted: Fitted,
}

impl RealWriter<'_> {
    async fn send_with(&mut self, permit: Option<SemaphorePermit<'_>>, round: usize) -> Result<Round<Written>, Stop> {
        let Self { ctx, write, .. } = *self;
        let item = &write.item;
        let mut body = body_to_apply(ctx, write);
        let mut live = None;
        if round > 0 || (self.uid.is_some() && shares_fields(write)) {
            live = ctx.read(&item.key, &item.resource, Detail::Full).await?;
            self.uid = live.as_ref().map(|live| text(&live["metadata"]["uid"]).to_owned());
        }
        match (&live, &self.uid) {
            (Some(live), _) => match Box::pin(fit_to_live(ctx, write, live, &mut body, self.was_patched)).await? {
                Fit::Ready(fitted) => self.fitted = fitted,
                Fit::ReadAgain => return Ok(Round::Again),
            },
            (None, Some(uid)) => body["metadata"]["uid"] = uid.as_str().into(),
            (None, None) => body["metadata"]["resourceVersion"] = CREATE_ONLY.into(),
        }
        let detail = if kinds::has_status(&item.key.kind) || has_custom_check(ctx, write) {
            Detail::Full
        } else {
            Detail::Metadata
        };
        let answer = send_apply(ctx, item, &body, detail).await?;
        drop(permit);

        let exists = self.uid.is_some();
        match answer {
            // Ignored fields are set once, when the object is created. The next round lets go of them.
            Ok(_) if !exists && write.ignored().any(|path| body.pointer(path).is_some()) => Ok(Round::Again),
            Ok(answer) if self.fitted.must_empty => self.empty(&answer.object).await,
            Ok(answer) => Ok(Round::Done(after_apply(ctx, write, answer, std::mem::take(&mut self.fitted)).await?)),
            Err(error) => Ok(Round::Refused { error, body, exists }),
        }
    }

    /// Empties what the apply had to leave filled. The next round applies the object as it is stated.
    async fn empty(&mut self, applied: &Value) -> Result<Round<Written>, Stop> {
        let item = &self.write.item;
        let mut patch = leftovers::emptying_patch(&item.key.kind, &item.stated, applied);
        patch["metadata"]["resourceVersion"] = applied["metadata"]["resourceVersion"].clone();
        self.fitted.must_empty = false;
        self.was_patched = true;
        match patch_object(self.ctx, item, &patch).await {
            Err(error) if !error.is_conflict() => Err(self.ctx.failure(Reason::ApplyFailed, &item.key, &error)),
            _ => Ok(Round::Again),
        }
    }
}

impl ObjectWriter for RealWriter<'_> {
    type Output = Written;
    const ACTIVITY: &'static str = "applied";

    async fn send(&mut self, round: usize) -> Result<Round<Written>, Stop> {
        let Self { ctx, write, .. } = *self;
        let item = &write.item;
        // A repair does not queue behind updates, which may be waiting for the very webhook that it mends.
        let is_repair = write.entry.as_ref().is_some_and(|entry| entry.is_applied(item.content));
        let permit = if is_repair { None } else { ctx.connection.body_permits.acquire().await.ok() };
        // A later round may follow a deletion, and must finish.
        if round == 0 {
            ctx.check_stop()?;
        }
        // Thousands of writes may wait for a permit, so what follows takes no room in them.
        Box::pin(self.send_with(permit, round)).await
    }

    async fn clear_stale_defaults(&mut self, mut patch: Value, error: &ApiError) -> Result<(), Stop> {
        let item = &self.write.item;
        patch["metadata"]["uid"] = self.uid.clone().into();
        if patch_object(self.ctx, item, &patch).await.is_err() {
            // The first refusal says more about the object than this one does.
            return Err(self.ctx.failure(Reason::ApplyFailed, &item.key, error));
        }
        self.was_patched = true;
        Ok(())
    }

    async fn recreate(&mut self, uid: Option<String>) -> Result<Option<Written>, Stop> {
        let item = &self.write.item;
        if let Some(uid) = uid {
            delete_and_wait(self.ctx, &item.key, &item.resource, &uid).await?;
        }
        Ok(None)
    }

    async fn give_up(&mut self, _: Refusal, error: ApiError) -> Result<Written, Stop> {
        Err(self.ctx.failure(Reason::ApplyFailed, &self.write.item.key, &error))
    }
}

/// Whether the apply depends on who owns the object's fields, so that it must be read first.
fn shares_fields(write: &ObjectWrite) -> bool {
    let item = &write.item;
    is_scalable(item)
        || write.adopt.is_some()
        || write.live.as_ref().is_some_and(|actual| actual.marks.was_edited_by_hand)
        || kinds::pod_spec(&item.key.kind).is_some()
        || leftovers::may_be_emptied(&item.key.kind, &item.stated)
        || write.ignored().next().is_some()
        || !placeholders::of(&item.key.kind, &item.stated).is_empty()
}

/// Whether a custom health check reads the whole object.
fn has_custom_check(ctx: &WorkContext, write: &ObjectWrite) -> bool {
    let key = &write.item.key;
    write.policy.health_checks.iter().any(|check| check.target.matches(key))
        || ctx.connection.cache().checks.cover(&key.kind)
}

/// Puts the server's answer into the cache, and waits for a CRD that was there before to be established.
async fn after_apply(
    ctx: &WorkContext,
    write: &ObjectWrite,
    Answer { object: answer, warnings }: Answer,
    Fitted { note, filled, .. }: Fitted,
) -> Result<Written, Stop> {
    let key = &write.item.key;
    let placeholders = placeholders::owned(&key.kind, &write.item.stated, &answer);
    let actual = if has_custom_check(ctx, write) {
        LiveObject::with_body(&key.kind, answer)
    } else {
        LiveObject::of(&key.kind, &answer)
    };
    let is_unchanged = write.live.as_ref().is_some_and(|before| before.version == actual.version) && !actual.marks.kept;
    if actual.marks.kept {
        unmark(ctx, write, &actual).await?;
    }
    {
        let mut cache = ctx.connection.cache();
        cache.insert(key.clone(), actual.clone());
        if cache.expectations.note(&key.kind, &write.item.stated) {
            cache.touch_all();
        }
    }
    if actual.terminating
        && let HealthStatus::Unhealthy(trouble) = &actual.status
    {
        return Err(Failure::transient(Reason::Terminating, format!("{key} {}", trouble.summary)).into());
    }
    if key.kind.is_crd() && write.live.is_some() {
        await_established(ctx, &write.item).await?;
    }
    let change = match write.live {
        None => Change::Created,
        Some(_) if is_unchanged => Change::Unchanged,
        Some(_) => Change::Updated,
    };
    Ok(Written {
        change,
        actual,
        note,
        warnings: ctx.redacted(&warnings),
        at: ctx.connection.runtime.now(),
        placeholders,
        filled,
    })
}

/// Takes the mark off an object that was kept and is wanted again. An apply cannot, since a patch set it.
async fn unmark(ctx: &WorkContext, write: &ObjectWrite, actual: &LiveObject) -> Result<(), Stop> {
    let key = &write.item.key;
    let patch = json!({"metadata": {"uid": actual.uid, "annotations": {marks::KEPT: null}}});
    let answer = patch_object(ctx, &write.item, &patch).await;
    answer.map(drop).map_err(|error| ctx.failure(Reason::ApplyFailed, key, &error))
}
