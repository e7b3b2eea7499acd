//! What a process remembers from one batch to the next. All of it only saves requests.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::cache::Cache;
use super::contention::Contention;
use crate::records::Records;

pub(crate) struct Committer {
    pub(super) records: Records,
    cache: Mutex<Cache>,
    pub(super) contention: Contention,
    /// Whether reports say what their batches would cost on DynamoDB.
    pub estimates_cost: bool,
}

impl Committer {
    pub fn new(records: Records, cache_bytes: usize, estimates_cost: bool) -> Self {
        Self { records, cache: Cache::new(cache_bytes).into(), contention: Contention::new(), estimates_cost }
    }

    pub(super) fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn clear_cache(&self) {
        self.cache().clear();
    }
}
