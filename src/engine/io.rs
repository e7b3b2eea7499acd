//! The engine's calls to the outside, each retried while its failure is transient.

use std::sync::{Arc, MutexGuard, PoisonError};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::Engine;
use super::cache::Cache;
use super::turn::Heat;
use super::work::Stamp;
use crate::store::{Address, Commit, Found, Page, Range, Record, Space, Token, Write};
use crate::{Error, ErrorKind, Result};

/// How often a read-modify-write of one bookkeeping record is tried.
const MAX_ATTEMPTS: u32 = 30;

impl Engine {
    pub(super) fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn heat(&self) -> MutexGuard<'_, Heat> {
        self.heat.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn random(&self, range: std::ops::RangeInclusive<u64>) -> u64 {
        self.random.lock().unwrap_or_else(PoisonError::into_inner).u64(range)
    }

    pub(crate) fn now(&self) -> jiff::Timestamp {
        (self.clock)()
    }

    pub(crate) fn stamp(&self) -> Stamp {
        Stamp { token: Token(self.random(1..=u64::MAX)), now: self.now() }
    }

    /// A name that nothing else has.
    pub(crate) fn new_id(&self) -> crate::Text {
        format!("{:016x}{:016x}", self.random(0..=u64::MAX), self.random(0..=u64::MAX)).into()
    }

    /// Waits with full jitter, for longer after each attempt.
    pub(crate) async fn pause(&self, attempt: u32) {
        self.sleep(Duration::from_millis(self.random(0..=(4 << attempt.min(7))))).await;
    }

    /// Gives how long it slept. In a transaction that is not at all, since others may wait for its locks.
    pub(crate) async fn sleep(&self, duration: Duration) -> Duration {
        if self.is_in_transaction {
            return Duration::ZERO;
        }
        tokio::time::sleep(duration).await;
        duration
    }

    pub(crate) async fn retry<T, F: Future<Output = Result<T>>>(&self, call: impl FnMut() -> F) -> Result<T> {
        let first = Duration::from_millis(if self.is_in_transaction { 0 } else { 20 });
        let pauses = (ExponentialBuilder::new().with_min_delay(first).with_max_times(5))
            .with_jitter()
            .with_jitter_seed(self.random(0..=u64::MAX));
        call.retry(pauses).when(Error::is_transient).await
    }

    pub(crate) async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        let records = self.retry(|| self.store.get(addresses)).await?;
        if records.len() != addresses.len() {
            return Err(Error::misuse("the store's `get` must answer for every address"));
        }
        Ok(records)
    }

    pub(crate) async fn get_one(&self, address: &Address) -> Result<Option<Arc<Record>>> {
        Ok(self.get(std::slice::from_ref(address)).await?.pop().flatten())
    }

    /// The next page of a range, which is moved past it. Empty at the end.
    pub(crate) async fn next_in(&self, range: &mut Range) -> Result<Vec<(Address, Arc<Record>)>> {
        let page = self.retry(|| self.store.range(range)).await?;
        if let Some((last, _)) = page.last() {
            range.after = Some(last.sk.clone());
        }
        Ok(page)
    }

    /// A whole partition of bookkeeping, for those that are known to be small.
    pub(crate) async fn partition(&self, pk: &str) -> Result<Vec<(Address, Arc<Record>)>> {
        let (mut range, mut all) = (Range::new(Space::State, pk), Vec::new());
        loop {
            match self.next_in(&mut range).await? {
                page if page.is_empty() => return Ok(all),
                page => all.extend(page),
            }
        }
    }

    /// The next page of a listing. `cursor` starts as [`Cursor::Start`], and `None` comes at the end.
    pub(crate) async fn next_of(
        &self,
        space: Space,
        owner: &str,
        cursor: &mut Cursor,
    ) -> Result<Option<Vec<(Address, Arc<Record>)>>> {
        let Some(at) = cursor.position() else { return Ok(None) };
        let page = self.retry(|| self.store.list(space, owner, at)).await?;
        Ok(Some(cursor.advance(page)))
    }

    /// Commits writes whose records all carry `token`. Sending them again is safe: they are either
    /// refused, or found to be there already.
    pub(crate) async fn send(&self, writes: &[Write], token: Token) -> Result<Commit> {
        if writes.is_empty() {
            return Ok(Commit::Done);
        }
        let is_ours =
            |(_, found): &(usize, Found)| matches!(found, Found::Record(record) if record.token == token);
        Ok(match self.retry(|| self.store.commit(writes)).await? {
            Commit::Conflict(found) if found.iter().any(is_ours) => Commit::Done,
            other => other,
        })
    }

    /// Commits writes that do not depend on each other, and gives the addresses of those that lost.
    pub(crate) async fn send_each(&self, writes: Vec<Write>, token: Token) -> Result<Vec<Address>> {
        let limits = self.store.limits();
        let is_bulk =
            !limits.single_writes_are_cheaper && super::drive::check_limits(&writes, limits).is_ok();
        if is_bulk && self.send(&writes, token).await? == Commit::Done {
            return Ok(Vec::new());
        }
        let send = |write: Write| async move {
            Ok::<_, Error>(
                (self.send(std::slice::from_ref(&write), token).await? != Commit::Done)
                    .then_some(write.address),
            )
        };
        let lost: Vec<_> =
            stream::iter(writes).map(send).buffer_unordered(limits.concurrency.max(1)).try_collect().await?;
        Ok(lost.into_iter().flatten().collect())
    }

    /// Commits writes that have no conditions, and so can only be delayed by another writer.
    pub(crate) async fn force(&self, writes: &[Write]) -> Result<()> {
        for attempt in self.attempts() {
            if self.retry(|| self.store.commit(writes)).await? == Commit::Done {
                return Ok(());
            }
            self.pause(attempt).await;
        }
        Err(contended("a note or a mark"))
    }

    pub(crate) fn attempts(&self) -> std::ops::Range<u32> {
        0..MAX_ATTEMPTS
    }
}

pub(crate) fn contended(what: &str) -> Error {
    Error::new(ErrorKind::Contended, format_args!("lost the race for {what} {MAX_ATTEMPTS} times in a row"))
}

/// How far a paged listing has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub(crate) enum Cursor {
    #[default]
    Start,
    At(String),
    End,
}

impl Cursor {
    /// What to ask the next page with, or `None` at the end.
    pub fn position(&self) -> Option<Option<&str>> {
        match self {
            Self::Start => Some(None),
            Self::At(cursor) => Some(Some(cursor)),
            Self::End => None,
        }
    }

    pub fn advance<T>(&mut self, page: Page<T>) -> Vec<T> {
        *self = page.next.map_or(Self::End, Self::At);
        page.items
    }
}
