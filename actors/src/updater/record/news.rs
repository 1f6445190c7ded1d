//! What lists and the watch tell of the records.

use serde_json::Value;

use super::{addon_of, codec};
use crate::{
    model::{AddonName, text},
    updater::{
        link::Link,
        object::{marks, seen::Version},
    },
};

pub fn take(link: &Link, secret: Value, gone: bool) {
    let Some(addon) = addon_of(text(&secret["metadata"]["name"])) else { return };
    let version = Version::of(&secret);
    {
        let mut mirror = link.mirror();
        if !mirror.is_newer(&addon, version) {
            return;
        } else if let Some(held) = mirror.held.get_mut(&addon) {
            *held = Some((secret, gone));
            return;
        }
    }
    let record = (!gone).then(|| codec::decode_head(&secret).map(|head| link.commons().share_head(head)));
    let is_foreign =
        secret["metadata"]["annotations"][marks::FLEET].as_str().is_some_and(|fleet| *fleet != *link.fleet);
    link.mirror().set_record(&addon, version, record.filter(|record| record.is_ok() || !is_foreign));
}

/// Holds back the news of one record while it is being written.
///
/// The watch often tells of a write before the answer does, and the answer needs no decoding. Whatever the answer has
/// not made old by the time that this is dropped is taken then.
pub struct Hold<'a> {
    link: &'a Link,
    addon: &'a AddonName,
}

impl<'a> Hold<'a> {
    pub fn new(link: &'a Link, addon: &'a AddonName) -> Self {
        link.mirror().held.entry(addon.clone()).or_default();
        Self { link, addon }
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        let held = self.link.mirror().held.remove(self.addon);
        if let Some(Some((secret, gone))) = held {
            take(self.link, secret, gone);
        }
    }
}
