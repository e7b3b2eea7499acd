//! How far behind each lane is, and why.

use std::time::Duration;

use super::Lanes;
use super::cursor::Cursor;
use crate::Result;
use crate::journal::Blocker;
use crate::records::format;
use crate::registry::{FOLD_CURSORS, SCRIPT_CURSORS};

/// How one lane is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LaneStatus {
    /// The projection.
    pub name: String,
    /// The position of the last event that it has taken.
    pub position: i64,
    /// How many committed events it has not taken, up to a million.
    pub behind: u64,
    /// How long the oldest of those has waited.
    pub lag: Option<Duration>,
    /// The transaction that keeps some of them from it.
    pub blocker: Option<Blocker>,
    /// Where it has stopped, if its next event fails.
    pub halted: Option<String>,
}

impl Lanes<'_> {
    /// Those of every script that has run on this journal.
    pub(super) async fn script_cursors(&self) -> Result<Vec<(String, Cursor)>> {
        let postgres = &self.journal.postgres;
        if !postgres.has_table("rowfold_records").await? {
            return Ok(Vec::new());
        }
        self.script_records(postgres)
            .whole_partition(SCRIPT_CURSORS)
            .await?
            .iter()
            .map(|(address, record)| Ok((address.sk.to_string(), format::decode(address, record)?)))
            .collect()
    }

    /// The app's lanes, and any other that has a cursor in the store, by name.
    pub async fn status(&self) -> Result<Vec<LaneStatus>> {
        let mut cursors = std::collections::BTreeMap::<String, Cursor>::new();
        for (address, record) in self.engine.records.whole_partition(FOLD_CURSORS).await? {
            cursors.insert(address.sk.to_string(), format::decode(&address, &record)?);
        }
        cursors.extend(self.script_cursors().await?.into_iter().filter(|(_, cursor)| !cursor.is_inline));
        for lane in self.followed() {
            cursors.insert(lane.name().into(), self.cursor(lane).await?);
        }
        let mut all = Vec::new();
        for (name, Cursor { place, halted, .. }) in cursors {
            let halted = match self.journal.look_after(place).await {
                Err(error) if !error.is_transient() => Some(format!("`{name}` cannot go on: {error}")),
                outlook => outlook.map(|_| halted)?,
            };
            let (behind, lag, blocker) = self.journal.backlog(place).await?;
            all.push(LaneStatus { name, position: place.position, behind, lag, blocker, halted });
        }
        Ok(all)
    }
}
