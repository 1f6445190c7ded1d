//! Compares a record's entry with the live object.

use crate::{
    api::{
        ApplyRules, Digest, Policy, Warning,
        record::{Entry, EntryRole, JobState},
    },
    updater::object::{
        desired::DesiredObject,
        hand_edits::{self, Additions, HandEdit},
        live::LiveObject,
        marks,
        status::Completion,
    },
    wording::some_of,
};

impl JobState {
    /// The Job's next state. A failure is remembered only if the Job will vanish. Otherwise, deleting the Job is how
    /// one retries it.
    pub fn after(self, completion: Option<Completion>) -> Self {
        match (self, completion) {
            (Self::Running | Self::Expiring, Some(Completion::Succeeded)) => Self::Complete,
            (Self::Expiring, Some(Completion::Failed)) => Self::Failed,
            _ => self,
        }
    }

    pub fn has_ended(self) -> bool {
        matches!(self, Self::Complete | Self::Failed)
    }
}

impl Entry {
    /// The entry of an object that is about to be written. `before` is its entry so far.
    pub fn pending(item: &DesiredObject, role: EntryRole, before: Option<&Self>) -> Self {
        Self {
            key: item.key.clone(),
            version: item.resource.version.clone(),
            role,
            uid: before.and_then(|entry| entry.uid.clone()),
            baseline: None,
            retention: item.retention,
            implied: item.implied,
            job: None,
            started: None,
            placeholders: Box::default(),
            filled: Box::default(),
            warnings: Box::default(),
        }
    }

    pub fn is_applied(&self, content: Digest) -> bool {
        self.baseline.is_some_and(|baseline| baseline.content == content)
    }

    /// The state of the entry's Job, given its last known object.
    pub fn job_after(&self, actual: Option<&LiveObject>) -> Option<JobState> {
        let completion = actual.filter(|actual| self.is_same(actual)).and_then(|actual| actual.completion);
        self.job.map(|job| job.after(completion))
    }

    /// Whether the entry's Job had a TTL and is gone, and nobody saw how it ended.
    pub fn has_lost_result(&self, actual: Option<&LiveObject>) -> bool {
        self.job == Some(JobState::Expiring) && actual.is_none_or(|actual| actual.gone && !self.is_same(actual))
    }

    /// Whether the object differs from what was applied. A Job that has run never does, so it is not run again.
    pub fn has_drifted(&self, actual: Option<&LiveObject>, addon: &str, policy: &Policy, rules: ApplyRules) -> bool {
        if self.job_after(actual).is_some_and(JobState::has_ended) || self.has_lost_result(actual) {
            return false;
        }
        let Some((baseline, actual)) = self.baseline.zip(actual) else { return true };
        if actual.gone || !self.is_same(actual) {
            return true;
        }
        if self.undoes_additions(rules) && self.additions(actual, policy).next().is_some() {
            return true;
        }
        actual.fingerprint(&marks::manager(&self.key.kind, addon)) != baseline.fingerprint
            && actual.fingerprint_unfilled(&self.key.kind, &self.placeholders) != Some(baseline.fingerprint)
    }

    /// Says what people have added to the object that muster leaves there.
    pub fn warnings_of_additions(&self, actual: &LiveObject, policy: &Policy, rules: ApplyRules) -> Option<Warning> {
        let first = self.additions(actual, policy).next().filter(|_| !self.undoes_additions(rules))?;
        let manager = &first.manager;
        let message = if Additions::of(&self.key.kind) == Additions::Reported {
            let keys = self.additions(actual, policy).filter_map(|edit| edit.path.last());
            let keys = some_of(keys.map(|key| format!("`{}`", hand_edits::name(key))), ", ");
            format!("{manager} has added {keys}, which the source lacks; muster removes no such key")
        } else {
            format!("{manager} has added fields that the source lacks; the add-on's next edit removes them")
        };
        Some(Warning::new(&self.key, message))
    }

    fn undoes_additions(&self, rules: ApplyRules) -> bool {
        rules != ApplyRules::First && Additions::of(&self.key.kind) == Additions::Undone
    }

    fn additions<'a>(&'a self, actual: &'a LiveObject, policy: &'a Policy) -> impl Iterator<Item = &'a HandEdit> {
        let fills_placeholder = |edit: &HandEdit| {
            Additions::of(&self.key.kind) == Additions::Reported
                && (self.placeholders.contains(&edit.path) || self.filled.contains(&edit.path))
        };
        actual.marks.hand_edits.iter().filter(move |edit| {
            edit.is_addition
                && !fills_placeholder(edit)
                && !hand_edits::is_ignored(&edit.path, policy.ignored(&self.key))
        })
    }

    fn is_same(&self, actual: &LiveObject) -> bool {
        Some(&actual.uid) == self.uid.as_ref()
    }
}
