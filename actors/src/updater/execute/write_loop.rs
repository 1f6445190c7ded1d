//! The loop that writes one object: send it, and recover from the refusals that have a remedy. A real write and a dry
//! run share it, and differ only in how they send and recover.

use serde_json::Value;

use super::request::try_create;
use crate::{
    api::{Reason, record::Retention},
    model::Failure,
    ports::{ApiError, Detail},
    updater::{
        context::WorkContext,
        object::{
            live::LiveObject,
            refusal::{self, Refusal},
        },
        plan::step::ObjectWrite,
        stop::Stop,
    },
};

/// Rounds of reading and writing. Someone else's write can spoil each of them.
const WRITE_ROUNDS: usize = 8;

/// The end of one round.
pub enum Round<T> {
    Done(T),
    /// The object must be read and sent again.
    Again,
    Refused {
        error: ApiError,
        body: Value,
        exists: bool,
    },
}

pub trait ObjectWriter {
    type Output;
    /// Completes the message "it kept changing while it was being ...".
    const ACTIVITY: &str;

    async fn send(&mut self, round: usize) -> Result<Round<Self::Output>, Stop>;

    /// Gets the fields that `patch` clears out of the way of the next round.
    async fn clear_stale_defaults(&mut self, patch: Value, error: &ApiError) -> Result<(), Stop>;

    /// Makes way for a new object. `uid` is that of the old one, unless it is gone. Returns `None` for another round.
    async fn recreate(&mut self, uid: Option<String>) -> Result<Option<Self::Output>, Stop>;

    /// Ends the write after a refusal that has no remedy.
    async fn give_up(&mut self, refusal: Refusal, error: ApiError) -> Result<Self::Output, Stop>;
}

pub async fn write_object<W: ObjectWriter>(
    ctx: &WorkContext,
    write: &ObjectWrite,
    writer: &mut W,
) -> Result<W::Output, Stop> {
    let key = &write.item.key;
    let mut has_cleared = false;
    for round in 0..WRITE_ROUNDS {
        let (error, refusal, exists) = match writer.send(round).await? {
            Round::Done(output) => return Ok(output),
            Round::Again => continue,
            Round::Refused { error, body, exists } => {
                let refusal = Refusal::of(&error, &body);
                (error, refusal, exists)
            }
        };
        match refusal {
            Refusal::Outdated => {}
            Refusal::StaleDefaults(patch) if exists && !has_cleared => {
                Box::pin(writer.clear_stale_defaults(patch, &error)).await?;
                has_cleared = true;
            }
            Refusal::Immutable | Refusal::StaleDefaults(_) | Refusal::Invalid if exists && write.policy.recreate => {
                let uid = Box::pin(check_recreation(ctx, write, &error)).await?;
                if let Some(output) = Box::pin(writer.recreate(uid)).await? {
                    return Ok(output);
                }
            }
            Refusal::Immutable if exists => {
                let doing = format!("{key} cannot be changed in place, and `recreate` is off");
                return Err(ctx.failure(Reason::Immutable, doing, &error));
            }
            refusal => return writer.give_up(refusal, error).await,
        }
    }
    Err(Failure::transient(Reason::Conflict, format!("{key} kept changing while it was being {}", W::ACTIVITY)).into())
}

/// Fails unless the object may be deleted and the server accepts its replacement. Returns its UID if it still exists.
async fn check_recreation(ctx: &WorkContext, write: &ObjectWrite, refusal: &ApiError) -> Result<Option<String>, Stop> {
    let item = &write.item;
    let key = &item.key;
    let Some(metadata) = ctx.read(key, &item.resource, Detail::Metadata).await? else { return Ok(None) };
    let actual = LiveObject::of(&key.kind, &metadata);
    // Only the very object that the plan has judged may be deleted.
    if write.live.as_ref().is_none_or(|planned| planned.uid != actual.uid) {
        return Err(ctx.failure(Reason::ApplyFailed, key, refusal));
    }
    if let Some(reason) = reason_not_to_recreate(write, &actual) {
        let doing = format!("{key} cannot be changed in place, and is not recreated because {reason}");
        return Err(ctx.failure(Reason::Immutable, doing, refusal));
    }
    let body = item.marked(&ctx.connection.fleet, &ctx.addon, write.content);
    match try_create(ctx, item, &body).await {
        Err(error) if !refusal::is_already_there(&error) => Err(ctx.failure(Reason::ApplyFailed, key, &error)),
        _ => Ok(Some(actual.uid)),
    }
}

fn reason_not_to_recreate(write: &ObjectWrite, actual: &LiveObject) -> Option<&'static str> {
    let kind = &write.item.key.kind;
    if let Some(reason) = Retention::forbids(kind, write.item.retention, actual.retention) {
        return Some(reason);
    }
    if kind.is_crd() || kind.is_namespace() {
        return Some("everything in it would be lost");
    }
    if actual.marks.successor.is_some() && write.adopt.is_none() {
        return Some("another deployer has it too");
    }
    None
}
