//! Records that say when workers last queued for one of a stage's rows. They are only for `status` to show.

use super::access::Registry;
use crate::Result;
use crate::store::Address;
use crate::time::Timestamp;

pub(crate) const HOT_ROW: &str =
    "workers queue for one of its rows; for totals, add WITH (spread = 32) or raise that number";

pub(crate) fn hot_row_address(generation: u64) -> Address {
    Address::state("hot", generation.to_string())
}

impl Registry {
    pub async fn note_hot_row(&self, generation: u64) -> Result<()> {
        self.records.note_now(hot_row_address(generation)).await
    }

    /// For each of these generations.
    pub async fn last_hot(&self, generations: impl Iterator<Item = u64>) -> Result<Vec<Option<Timestamp>>> {
        self.records.last_noted(&Vec::from_iter(generations.map(hot_row_address))).await
    }
}
