//! Keeps one copy of the values that the caches of many clusters hold. A fleet repeats the same objects everywhere.

use std::{
    collections::HashSet,
    hash::Hash,
    sync::{Arc, Mutex, PoisonError},
};

use crate::{
    api::{Identity, ObjectKey, record::RecordHead},
    updater::object::live::{LiveObject, Marks},
};

/// A pool that is smaller than this is not searched for unused values.
const SWEPT_FROM: usize = 1024;

#[derive(Default)]
pub struct Interner {
    keys: InternPool<Identity>,
    marks: InternPool<Marks>,
}

impl Interner {
    /// Entries that are shared with another head are skipped, because they have been interned before.
    pub fn intern_entries(&self, head: &mut RecordHead) {
        if let Some(entries) = Arc::get_mut(&mut head.entries) {
            // This is a copy, since an allocator may shrink a block in place and keep all of it.
            *entries = entries.split_off(0);
            for entry in entries {
                self.keys.intern(entry.key.allocation());
            }
        }
    }

    pub fn intern_head(&self, mut head: RecordHead) -> Arc<RecordHead> {
        self.intern_entries(&mut head);
        Arc::new(head)
    }

    pub fn intern(&self, (mut key, mut actual): (ObjectKey, LiveObject)) -> (ObjectKey, LiveObject) {
        self.keys.intern(key.allocation());
        self.marks.intern(&mut actual.marks);
        (key, actual)
    }
}

struct InternPool<T>(Mutex<Values<T>>);

struct Values<T> {
    all: HashSet<Arc<T>>,
    sweep_at: usize,
}

impl<T> Default for InternPool<T> {
    fn default() -> Self {
        Self(Mutex::new(Values { all: HashSet::new(), sweep_at: SWEPT_FROM }))
    }
}

impl<T: Eq + Hash> InternPool<T> {
    /// Replaces `value` with an equal one that is already in use, if there is one.
    fn intern(&self, value: &mut Arc<T>) {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = values.all.get(value) {
            return value.clone_from(known);
        }
        if values.all.len() >= values.sweep_at {
            values.all.retain(|known| Arc::strong_count(known) > 1);
            values.sweep_at = (values.all.len() + values.all.len() / 4).max(SWEPT_FROM);
        }
        values.all.insert(value.clone());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn equal_values_are_kept_once_and_unused_ones_are_let_go() {
        let (pool, mut first, mut second) = (InternPool::default(), Arc::new(0), Arc::new(0));
        pool.intern(&mut first);
        for unused in 1..10 * SWEPT_FROM {
            pool.intern(&mut Arc::new(unused));
        }
        pool.intern(&mut second);
        assert!(Arc::ptr_eq(&first, &second));
        assert!(pool.0.lock().unwrap().all.len() <= SWEPT_FROM);
    }
}
