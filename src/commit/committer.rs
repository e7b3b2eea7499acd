//! What a process remembers from one batch to the next. All of it only saves requests.

use std::sync::{Mutex, MutexGuard, PoisonError};

use hashlink::LruCache;

use super::cache::Cache;
use super::contention::Contention;
use crate::records::Records;
use crate::store::{Token, Write};

const FINISHED_COMMITS: usize = 10_000;

pub(crate) struct Committer {
    pub(super) records: Records,
    cache: Mutex<Cache>,
    finished: Mutex<LruCache<Token, ()>>,
    pub(super) contention: Contention,
    /// Whether reports say what their batches would cost on DynamoDB.
    pub estimates_cost: bool,
}

impl Committer {
    pub fn new(records: Records, cache_bytes: usize, estimates_cost: bool) -> Self {
        Self {
            records,
            cache: Cache::new(cache_bytes).into(),
            finished: LruCache::new(FINISHED_COMMITS).into(),
            contention: Contention::new(),
            estimates_cost,
        }
    }

    pub(super) fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// For writes that were committed outside a batch, so that the next batch does not guess from what they
    /// replaced.
    pub fn remember(&self, write: &Write) {
        self.cache().set(write.address.clone(), write.record());
    }

    /// Whether this process has seen the pending record of this commit go.
    pub fn is_finished(&self, commit: Token) -> bool {
        self.finished().contains_key(&commit)
    }

    pub fn remember_finished(&self, commit: Token) {
        self.finished().insert(commit, ());
    }

    fn finished(&self) -> MutexGuard<'_, LruCache<Token, ()>> {
        self.finished.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clear_cache(&self) {
        self.cache().clear();
    }
}
