//! Makes the API server's warnings fit to be kept in a record and shown.

use crate::{
    api::ObjectKey,
    updater::{context::WorkSummary, record::store::RecordStore},
    wording::shorten,
};

/// A record keeps the warnings of this many objects, so that its head stays small.
const MOST_OBJECTS: usize = 20;
const MOST_FOR_ONE: usize = 4;
const LONGEST: usize = 1000;

const HIDDEN: &str = "a warning is hidden, as the previous render cannot be read to mask its secrets";

/// Logs each object's warnings, and puts them into its entry. They have had the secrets of the newest render hidden.
pub async fn record(store: &mut RecordStore, warned: Vec<(ObjectKey, Vec<String>)>, summary: &WorkSummary) {
    // A webhook may quote the old object too.
    let previous = store.previous_secrets().await;
    let kept = store.head.entries.iter().filter(|entry| !entry.warnings.is_empty()).count();
    for (index, (key, mut warnings)) in warned.into_iter().enumerate() {
        for warning in &mut warnings {
            *warning = previous.as_ref().map_or_else(|| HIDDEN.into(), |secrets| secrets.redact(warning));
            shorten(warning, LONGEST);
            tracing::info!("the API server warns: {}", summary.secret_names.redact(&format!("{key}: {warning}")));
        }
        if kept + index < MOST_OBJECTS
            && let Some(entry) = store.head.entry_mut(&key)
        {
            warnings.truncate(MOST_FOR_ONE);
            entry.warnings = warnings.into();
        }
    }
}
