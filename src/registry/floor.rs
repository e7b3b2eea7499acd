//! What has been removed from a table's ledger. A missing entry then no longer shows that its item is new.

use serde::{Deserialize, Serialize};

/// It is stored before any entry goes, and only ever rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Floor {
    /// In epoch microseconds. The entries that changes up to this time have left may have been vacuumed.
    pub time: Option<i64>,
    /// How often an item has been forgotten.
    pub forgets: u64,
}

impl Floor {
    /// Whether a state of an item from this time may be older than an entry that is gone. One with no time may be.
    pub fn covers(self, time: Option<i64>) -> bool {
        self.time.is_some() && time <= self.time
    }
}
