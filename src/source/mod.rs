//! The tables that views are made from, read directly: the [`SourceTables`] trait and DynamoDB's.

#[cfg(feature = "dynamodb")]
mod dynamodb;

use async_trait::async_trait;
#[cfg(feature = "dynamodb")]
pub use dynamodb::DynamoDbTables;

use crate::store::{Page, Segment};
use crate::{Item, Result};

/// Reads source tables by their real names. Every read sees the writes that finished before it began.
#[async_trait]
pub trait SourceTables: Send + Sync {
    /// The names of a table's key attributes.
    async fn key_names(&self, table: &str) -> Result<Vec<String>>;

    /// The items with these distinct keys, in the same order.
    async fn get(&self, table: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>>;

    /// A page of at most `limit` items of one segment. An item that stays put is listed exactly once.
    async fn scan(
        &self,
        table: &str,
        segment: Segment,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<SourceItem>>;
}

/// An item of a source table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SourceItem {
    /// Its key attributes.
    pub keys: Item,
    /// All its attributes.
    pub item: Item,
}

impl SourceItem {
    /// An item whose key attributes have these names, or `None` if it lacks one of them.
    pub fn new(item: Item, key_names: &[impl AsRef<str>]) -> Option<Self> {
        let keys = key_names.iter().map(|name| Some((name.as_ref(), item.get(name.as_ref())?.clone())));
        Some(Self { keys: keys.collect::<Option<_>>()?, item })
    }
}
