//! What a process remembers from one batch to the next. Losing it only costs requests and time.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hashlink::LruCache;
use tokio::time::Instant;

use super::cache::Cache;
use super::contention::{Contention, Ticket};
use crate::records::Records;
use crate::store::{Address, Record, Token, Write};

const FINISHED_COMMITS: usize = 10_000;
const WAITING_ROWS: usize = 10_000;

pub(crate) struct Committer {
    pub(super) records: Records,
    cache: Mutex<Cache>,
    finished: Mutex<LruCache<Token, ()>>,
    /// Since when each row has been waiting for members that do not show.
    waits: Mutex<LruCache<(Address, Option<Token>), Instant>>,
    pub(super) contention: Contention,
    /// What has picked the partial rows of batches that have ended.
    partials: Mutex<Vec<u64>>,
}

impl Committer {
    pub fn new(records: Records, cache_bytes: usize) -> Self {
        Self {
            records,
            cache: Cache::new(cache_bytes).into(),
            finished: LruCache::new(FINISHED_COMMITS).into(),
            waits: LruCache::new(WAITING_ROWS).into(),
            contention: Contention::new(),
            partials: Mutex::default(),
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

    /// For how long this process has been waiting on a row as it now is. The time runs on from batch to
    /// batch, or a wait that is longer than the deadline would never end.
    pub fn has_waited_on(&self, address: &Address, row: Option<&Record>) -> Duration {
        let (key, mut waits) = (
            (address.clone(), row.map(|row| row.token)),
            self.waits.lock().unwrap_or_else(PoisonError::into_inner),
        );
        let since = waits.get(&key).copied().unwrap_or_else(Instant::now);
        waits.insert(key, since);
        since.elapsed()
    }

    /// Does work that writes one row in transactions of its own, after the other workers if that row is hot.
    pub async fn in_turn<T>(&self, row: &Address, work: impl Future<Output = T>) -> T {
        let Some(row) = self.contention.hottest([row].into_iter()) else { return work.await };
        let ticket = Ticket::wait(&self.records, row).await;
        let result = work.await;
        ticket.leave(&self.contention).await;
        result
    }

    pub fn is_hot(&self, row: &Address) -> bool {
        self.contention.hottest([row].into_iter()).is_some()
    }

    /// For such work, when one of its transactions was cancelled.
    pub fn lost_race_for(&self, row: &Address) {
        self.contention.raise(row, self.records.limits());
    }

    /// A number that picks a batch's partial rows. It is that of an earlier batch, unless all those are in use.
    pub fn take_partial(&self) -> u64 {
        let kept = self.partials.lock().unwrap_or_else(PoisonError::into_inner).pop();
        kept.unwrap_or_else(|| self.records.env.random(0..=u64::MAX))
    }

    pub fn keep_partial(&self, partial: u64) {
        self.partials.lock().unwrap_or_else(PoisonError::into_inner).push(partial);
    }

    /// The rows that this process has had to queue for since the last call, once for each time.
    pub fn take_hot_rows(&self) -> Vec<Address> {
        self.contention.take_queued()
    }

    /// Whether it is time to tell of a stage's hot rows again.
    pub fn should_tell_of(&self, generation: u64) -> bool {
        self.contention.should_tell_of(generation)
    }

    pub fn clear_cache(&self) {
        self.cache().clear();
    }
}
