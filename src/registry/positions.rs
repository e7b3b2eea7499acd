//! How far `follow` has read: each shard of a table's stream, and a Postgres journal for each projection.

use serde::{Deserialize, Serialize};

use super::access::Registry;
use crate::Result;
use crate::records::format;
use crate::store::{Address, Write};
use crate::value::stable_hash;

const SHARDS: &str = "positions";
pub(crate) const FOLD_CURSORS: &str = "cursors";
/// These are apart from the cursors of folds, so that a name can pass from the one kind to the other.
pub(crate) const SCRIPT_CURSORS: &str = "scripts";

pub(crate) fn fold_cursor(name: &str) -> Address {
    Address::state(FOLD_CURSORS, name)
}

pub(crate) fn script_cursor(name: &str) -> Address {
    Address::state(SCRIPT_CURSORS, name)
}

/// How far one shard has been applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShardPosition {
    /// The table's real name.
    pub table: String,
    pub stream_arn: String,
    pub shard: String,
    /// The projections that were fed. Another set of folds has positions of its own.
    pub folds: Vec<String>,
    pub views: Vec<String>,
    /// The last record that was applied.
    pub sequence: Option<String>,
    pub has_ended: bool,
    /// Up to when the shard has been applied, in epoch milliseconds.
    pub reached: Option<i64>,
}

impl ShardPosition {
    fn address(&self) -> Address {
        let reader = stable_hash(format!("{} {}", self.stream_arn, self.folds.join(" ")).as_bytes());
        Address::state(SHARDS, format!("{reader:016x}#{}", self.shard))
    }
}

impl Registry {
    pub async fn shard_positions(&self) -> Result<Vec<ShardPosition>> {
        let stored = self.records.whole_partition(SHARDS).await?;
        stored.iter().map(|(address, record)| format::decode(address, record)).collect()
    }

    /// Two followers may overwrite each other's position. At worst some records are then delivered again.
    pub async fn save_position(&self, position: &ShardPosition) -> Result<()> {
        let record = format::encode(self.records.stamp(), SHARDS, position)?;
        self.records.overwrite(&[Write::set(position.address(), Some(record))]).await
    }

    pub async fn remove_position(&self, position: &ShardPosition) -> Result<()> {
        self.records.overwrite(&[Write::set(position.address(), None)]).await
    }
}
