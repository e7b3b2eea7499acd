//! Notes that say when workers last queued for one of a stage's rows. They are only for `status` to show.

use super::access::Registry;
use crate::records::format;
use crate::store::{Address, Write};
use crate::time::Timestamp;
use crate::{Item, Result};

pub(crate) const HOT_ROW: &str =
    "workers queue for one of its rows; for totals, add WITH (spread = 32) or raise that number";

pub(crate) fn hot_note(generation: u64) -> Address {
    Address::state("hot", generation.to_string())
}

impl Registry {
    pub async fn note_hot_row(&self, generation: u64) -> Result<()> {
        let stamp = self.records.stamp();
        let note =
            format::record(stamp, "hot".into(), Item::new(), [("at", stamp.now.as_millisecond().into())]);
        self.records.overwrite(&[Write::set(hot_note(generation), Some(note))]).await
    }

    /// For each of these generations.
    pub async fn last_hot(&self, generations: impl Iterator<Item = u64>) -> Result<Vec<Option<Timestamp>>> {
        let notes = self.records.get(&Vec::from_iter(generations.map(hot_note))).await?;
        let time = |at: u64| Timestamp::from_millisecond(at.cast_signed()).ok();
        Ok(notes.iter().map(|note| time(note.as_ref()?.meta.count("at")?)).collect())
    }
}
