//! Where rows and their bookkeeping are kept: the [`Store`] trait and its back ends.

#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod limits;
mod memory;
#[cfg(feature = "cli")]
mod metered;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod plain;
#[cfg(feature = "postgres")]
mod postgres;
mod record;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::any::Any;
use std::sync::Arc;

use async_trait::async_trait;
#[cfg(feature = "dynamodb")]
pub use dynamodb::DynamoDbStore;
#[cfg(any(feature = "cli", feature = "lambda"))]
pub(crate) use dynamodb::state_table;
pub use limits::*;
pub use memory::MemoryStore;
#[cfg(feature = "cli")]
pub(crate) use metered::{Account, Bill, MeteredStore};
#[cfg(feature = "postgres")]
pub use postgres::{Nulls, PostgresStore, Query};
pub use record::*;
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteStore;

use crate::Result;
pub use crate::projection::{Column, Exposure};
pub use crate::value::ColumnKind;

/// A place to keep records under conditional writes. The engine asks nothing else of it.
///
/// A read sees every commit that finished before it began. The writes of one that is under way may appear one
/// by one. Each of its records refuses other commits until its own write has appeared, and no longer.
#[async_trait]
pub trait Store: Any + Send + Sync {
    /// What one commit can hold.
    fn limits(&self) -> Limits;

    /// Creates whatever the store needs. Safe to repeat.
    async fn provision(&self) -> Result<()>;

    /// The records at these distinct addresses, in the same order.
    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>>;

    /// Like [`get`](Self::get), but a store that is short of capacity may answer for only some of the
    /// addresses, and at least one. Each answer has its address's index.
    async fn get_some(&self, addresses: &[Address]) -> Result<Vec<(usize, Option<Arc<Record>>)>> {
        Ok(self.get(addresses).await?.into_iter().enumerate().collect())
    }

    /// Like [`get`](Self::get), but `None` if a commit that is under way has yet to write one of the records.
    /// This is how the engine waits for a commit of which it has seen a part. It asks for no more records
    /// than one commit can write.
    async fn get_committed(&self, addresses: &[Address]) -> Result<Option<Vec<Option<Arc<Record>>>>> {
        let records = self.get(addresses).await?;
        if self.commits_appear_whole() {
            return Ok(Some(records));
        }
        let read = addresses.iter().zip(&records);
        let checks = read.map(|(address, record)| Write::check(address.clone(), record.as_deref()));
        Ok((self.commit(&checks.collect::<Vec<_>>()).await? == Commit::Done).then_some(records))
    }

    /// Whether all the writes of a commit appear at the same moment, so that there is nothing to wait for.
    fn commits_appear_whole(&self) -> bool {
        false
    }

    /// Records of one partition in sort-key order: at least one if there is any, and at most the limit.
    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>>;

    /// A page of one owner's records, in any order. A record that stays put is listed exactly once.
    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>>;

    /// Like [`list`](Self::list), for a caller that needs only a few records. A store that bills by what it
    /// reads should look at no more than `limit`.
    async fn list_some(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
        _limit: usize,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        self.list(space, owner, cursor).await
    }

    /// Makes all of these writes, at distinct addresses, or none.
    ///
    /// Neither an error nor a conflict proves that nothing was written: a reply may have been lost.
    async fn commit(&self, writes: &[Write]) -> Result<Commit>;

    /// Shows a projection to the store's own readers, as a SQL view for example.
    async fn expose(&self, _projection: &Exposure) -> Result<()> {
        Ok(())
    }

    /// Fails as [`expose`](Self::expose) would, and changes nothing.
    async fn can_expose(&self, _projection: &Exposure) -> Result<()> {
        Ok(())
    }

    /// Undoes [`expose`](Self::expose).
    async fn withdraw(&self, _projection: &str) -> Result<()> {
        Ok(())
    }

    /// Clears what deleted records have left in the store's files, where it can.
    async fn scrub(&self) -> Result<()> {
        Ok(())
    }

    /// The capacity used so far, for a store that is billed by it.
    fn consumed(&self) -> Units {
        Units::default()
    }
}
