//! How far `follow` has read each shard.

use serde::{Deserialize, Serialize};

use crate::engine::format;
use crate::{Engine, Result};

const PARTITION: &str = "positions";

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

impl Engine {
    pub(crate) async fn shard_positions(&self) -> Result<Vec<ShardPosition>> {
        self.partition(PARTITION)
            .await?
            .iter()
            .map(|(address, record)| format::decode(address, record))
            .collect()
    }

    /// Two followers may overwrite each other. The worst that does is deliver some records again.
    #[cfg(feature = "cli")]
    pub(crate) async fn save_position(&self, position: &ShardPosition) -> Result<()> {
        let record = format::encode(self.stamp(), PARTITION, position)?;
        self.force(&[crate::store::Write::put(position.address(), crate::store::Expect::Anything, record)])
            .await
    }

    #[cfg(feature = "cli")]
    pub(crate) async fn forget_position(&self, position: &ShardPosition) -> Result<()> {
        self.force(&[crate::store::Write::delete(position.address(), crate::store::Expect::Anything)]).await
    }
}

#[cfg(feature = "cli")]
impl ShardPosition {
    fn address(&self) -> crate::store::Address {
        let reader =
            crate::value::stable_hash(format!("{} {}", self.stream_arn, self.folds.join(" ")).as_bytes());
        crate::store::Address::state(PARTITION, format!("{reader:016x}#{}", self.shard))
    }
}
