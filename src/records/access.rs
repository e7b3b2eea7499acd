//! Writing records, with retries.

use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use super::attempts::Pause;
use super::environment::{Environment, Stamp};
use super::key_pace;
use super::limits::check_limits;
use super::pace::SMALL_COMMIT;
use crate::store::{Address, Commit, Found, Limits, Record, Store, Token, Write};
use crate::{Error, Result};

/// A commit that has been throttled for this long is made smaller.
const WAIT_BEFORE_SHRINKING: Duration = Duration::from_millis(500);

/// How long a commit is given to land, where nothing can be read to wait for it. DynamoDB says that it recovers
/// a stalled transaction after about five seconds.
pub(crate) const LONGEST_COMMIT: Duration = Duration::from_secs(10);

/// A record, and where it is.
pub(crate) type Listed = (Address, Arc<Record>);

#[derive(Clone)]
pub(crate) struct Records {
    pub store: Arc<dyn Store>,
    pub env: Arc<Environment>,
}

impl Records {
    pub fn limits(&self) -> Limits {
        self.store.limits()
    }

    pub fn stamp(&self) -> Stamp {
        self.env.stamp()
    }

    /// The limits to aim for, which are lower while the store throttles.
    pub fn paced_limits(&self) -> Limits {
        let limits = self.limits();
        self.env
            .pace
            .within(Limits { concurrency: limits.concurrency.min(self.env.effort.concurrency), ..limits })
    }

    /// How many more writes fit a commit that even a table with little capacity takes. It is at least one.
    pub fn room_in_a_small_commit(&self, used: usize) -> usize {
        self.limits().commit_writes.min(SMALL_COMMIT).saturating_sub(used).max(1)
    }

    /// Runs tasks side by side, as many as the store takes at the moment, and gives each result as it comes.
    pub fn side_by_side<F: Future>(
        &self,
        tasks: impl IntoIterator<Item = F>,
    ) -> impl Stream<Item = F::Output> + Unpin {
        let (mut waiting, mut running) =
            (tasks.into_iter().collect::<VecDeque<_>>(), FuturesUnordered::new());
        stream::poll_fn(move |context| {
            let room = self.paced_limits().concurrency.saturating_sub(running.len());
            running.extend(waiting.drain(..room.min(waiting.len())));
            running.poll_next_unpin(context)
        })
    }

    /// Sends writes as they are. A conflict does not prove that they were not made: a retry may have met its
    /// own first try, whose reply was lost.
    pub async fn send(&self, writes: &[Write]) -> Result<Commit> {
        let sent = self.send_or_shrink(writes, false).await?;
        sent.ok_or_else(|| Error::throttled("a commit was too large for the store's capacity"))
    }

    async fn send_or_shrink(&self, writes: &[Write], can_shrink: bool) -> Result<Option<Commit>> {
        let (pace, at_once, mut retries) =
            (&self.env.pace, self.paced_limits().concurrency, self.env.retries());
        loop {
            if self.limits().single_writes_are_cheaper {
                key_pace::wait_for(writes).await;
            }
            let error = match self.store.commit(writes).await {
                Ok(outcome) => {
                    if retries.throttled_for().is_none() {
                        pace.committed();
                    }
                    return Ok(Some(outcome));
                }
                Err(error) => error,
            };
            if error.is_throttling() {
                pace.commit_was_throttled(at_once);
            }
            retries.after(error).await?;
            if can_shrink && retries.throttled_for().is_some_and(|waited| waited >= WAIT_BEFORE_SHRINKING) {
                pace.commit_was_too_large(writes.len());
                if writes.len() > self.paced_limits().commit_writes {
                    return Ok(None);
                }
            }
        }
    }

    /// Commits writes whose records all carry `token`.
    pub async fn commit(&self, writes: &[Write], token: Token) -> Result<Commit> {
        if writes.is_empty() {
            Ok(Commit::Done)
        } else {
            self.recognize(self.send(writes).await?, writes, token).await
        }
    }

    /// Like [`commit`](Self::commit), for a caller that may be able to make do with fewer writes. `None` asks
    /// for that, within the [paced limits](Self::paced_limits).
    pub async fn commit_or_shrink(
        &self,
        writes: &[Write],
        token: Token,
        can_shrink: bool,
    ) -> Result<Option<Commit>> {
        if writes.is_empty() {
            return Ok(Some(Commit::Done));
        }
        let Some(outcome) = self.send_or_shrink(writes, can_shrink).await? else { return Ok(None) };
        self.recognize(outcome, writes, token).await.map(Some)
    }

    /// Finding its own token in the way proves that a commit was made, by a try whose reply was lost. Its
    /// other writes may still be landing, and callers take `Done` to mean that they have.
    async fn recognize(&self, outcome: Commit, writes: &[Write], token: Token) -> Result<Commit> {
        let is_ours =
            |(_, found): &(usize, Found)| matches!(found, Found::Record(record) if record.token == token);
        if !matches!(&outcome, Commit::Conflict(found) if found.iter().any(is_ours)) {
            return Ok(outcome);
        }
        if writes.len() > 1 {
            self.wait_for_commits(&Vec::from_iter(writes.iter().map(|write| write.address.clone()))).await?;
        }
        Ok(Commit::Done)
    }

    /// Commits writes that do not depend on each other, and gives the addresses of those that lost a race.
    pub async fn commit_each(&self, writes: Vec<Write>, token: Token) -> Result<Vec<Address>> {
        let limits = self.limits();
        let is_bulk = !limits.single_writes_are_cheaper && check_limits(&writes, limits).is_ok();
        if is_bulk && self.commit(&writes, token).await? == Commit::Done {
            return Ok(Vec::new());
        }
        let commit_one = |write: Write| async move {
            let outcome = self.commit(std::slice::from_ref(&write), token).await?;
            Ok::<_, Error>((outcome != Commit::Done).then_some(write.address))
        };
        let outcomes = self.side_by_side(writes.into_iter().map(commit_one));
        Ok(outcomes.try_collect::<Vec<_>>().await?.into_iter().flatten().collect())
    }

    /// Commits writes that have no conditions, which another writer can only delay.
    pub async fn overwrite(&self, writes: &[Write]) -> Result<()> {
        let mut attempts = self.env.attempts("a note or a mark", Pause::Long);
        while self.send(writes).await? != Commit::Done {
            attempts.lost().await?;
        }
        Ok(())
    }

    /// Reads a record and commits what `change` makes of it, again after each lost race. `change` must
    /// condition its writes on that record. Gives the result that goes with the writes that won.
    pub async fn compare_and_swap<T>(
        &self,
        address: &Address,
        (what, pause): (impl Display, Pause),
        mut change: impl FnMut(Option<Arc<Record>>, Stamp) -> Result<(Vec<Write>, T)>,
    ) -> Result<T> {
        let mut attempts = self.env.attempts(what, pause);
        loop {
            let (stored, stamp) = (self.get_one(address).await?, self.stamp());
            let (writes, result) = change(stored, stamp)?;
            if self.commit(&writes, stamp.token).await? == Commit::Done {
                return Ok(result);
            }
            attempts.lost().await?;
        }
    }
}
