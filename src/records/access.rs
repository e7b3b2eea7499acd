//! Reading and writing records, with retries.

use std::fmt::Display;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;

use super::attempts::Pause;
use super::environment::{Environment, Stamp};
use super::limits::check_limits;
use crate::store::{Address, Commit, Found, Limits, Record, Store, Token, Write};
use crate::value::Map;
use crate::{Error, Result};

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

    /// The addresses must be distinct.
    pub async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        let records = self.env.retry(|| self.store.get(addresses)).await?;
        if records.len() != addresses.len() {
            return Err(Error::misuse("the store's `get` must answer for every address"));
        }
        Ok(records)
    }

    /// Like [`get`](Self::get), for a list that may name an address twice.
    pub async fn get_with_repeats(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        let distinct = Vec::from_iter(IndexSet::<_>::from_iter(addresses.iter().cloned()));
        let records: Map<_, _> = distinct.iter().zip(self.get(&distinct).await?).collect();
        Ok(addresses.iter().map(|address| records.get(address).cloned().flatten()).collect())
    }

    pub async fn get_one(&self, address: &Address) -> Result<Option<Arc<Record>>> {
        Ok(self.get(std::slice::from_ref(address)).await?.pop().flatten())
    }

    /// Sends writes as they are. A conflict does not prove that they were not made: a retry may have met its
    /// own first try, whose reply was lost.
    pub async fn send(&self, writes: &[Write]) -> Result<Commit> {
        self.env.retry(|| self.store.commit(writes)).await
    }

    /// Commits writes whose records all carry `token`. Finding that token in the way proves that they were
    /// made.
    pub async fn commit(&self, writes: &[Write], token: Token) -> Result<Commit> {
        if writes.is_empty() {
            return Ok(Commit::Done);
        }
        let is_ours =
            |(_, found): &(usize, Found)| matches!(found, Found::Record(record) if record.token == token);
        Ok(match self.send(writes).await? {
            Commit::Conflict(found) if found.iter().any(is_ours) => Commit::Done,
            other => other,
        })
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
        let outcomes = stream::iter(writes).map(commit_one).buffer_unordered(limits.concurrency.max(1));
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

    /// Reads a record, and checks that no transaction is writing it. `None` if one was.
    ///
    /// A read alone may show half of a transaction. After the check, all that was committed with the record
    /// is taken to be visible.
    pub async fn get_settled(&self, address: &Address) -> Result<Option<Option<Arc<Record>>>> {
        let record = self.get_one(address).await?;
        let outcome = self.send(&[Write::check(address.clone(), record.as_deref())]).await?;
        Ok((outcome == Commit::Done).then_some(record))
    }

    /// Waits until the transactions that wrote these records, as they were read, have ended.
    pub async fn wait_for_commits(&self, read: &[(Address, Option<Arc<Record>>)]) -> Result<()> {
        for chunk in read.chunks(self.limits().commit_writes) {
            let check = |(address, record): &(Address, Option<Arc<Record>>)| {
                Write::check(address.clone(), record.as_deref())
            };
            let mut checks: Vec<_> = chunk.iter().map(check).collect();
            let mut attempts = self.env.attempts("a ledger entry", Pause::Short);
            while !checks.is_empty()
                && let Commit::Conflict(found) = self.send(&checks).await?
            {
                attempts.lost().await?;
                // A record that has been written again is past the commit that it was read from.
                let is_past =
                    |index| found.iter().any(|(at, found)| *at == index && *found != Found::Unknown);
                checks =
                    (0..).zip(checks).filter(|(index, _)| !is_past(*index)).map(|(_, check)| check).collect();
            }
        }
        Ok(())
    }
}
