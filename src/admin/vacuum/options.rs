//! What to vacuum, and what came of it.

use std::time::Duration;

use crate::records::budget;
use crate::time::Timestamp;
use crate::{Error, Result};

/// Longer than a Lambda invocation, so that no request which was made before a deletion is still on its way.
const SHORTEST_AGE: Duration = Duration::from_secs(3600);

/// What [`Engine::vacuum`](crate::Engine::vacuum) removes. By default that is nothing. Each age is an hour or more.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Vacuum {
    pub(crate) entries: Option<Duration>,
    pub(crate) checkpoints: Option<Duration>,
    pub(crate) sequences: Option<Duration>,
    pub(crate) receipts: Option<Duration>,
    pub(crate) max_units: Option<f64>,
}

impl Vacuum {
    /// Removes the ledger entries of items that have given nothing to any view for this long, as deleted ones do.
    /// Changes that are so old are then reread from their table, or refused. Release 0.1 refuses the store from then on.
    pub fn entries(self, age: Duration) -> Self {
        Self { entries: Some(age), ..self }
    }

    /// Removes the checkpoints of the removed rows of the app's folds, once vacuums have seen them unchanged for this long, and
    /// unless the engine's journal still has their streams. A repeat of a stream's first event then makes its row again.
    pub fn checkpoints(self, age: Duration) -> Self {
        Self { checkpoints: Some(age), ..self }
    }

    /// Removes the outbox sequences of folds, and of views' removed rows, once vacuums have seen them unchanged for
    /// this long. Such a row's next effect is number 1, and has an id that was used before.
    pub fn sequences(self, age: Duration) -> Self {
        Self { sequences: Some(age), ..self }
    }

    /// Removes the receipts of enqueued jobs, and of state-stored aggregates' commands, that are older than this.
    /// Their ids then count as new.
    pub fn receipts(self, age: Duration) -> Self {
        Self { receipts: Some(age), ..self }
    }

    /// Keeps read and write units together under this many a second, on average.
    pub fn max_units(self, per_second: f64) -> Self {
        Self { max_units: Some(per_second), ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let ages = [self.entries, self.checkpoints, self.sequences, self.receipts];
        if ages.into_iter().flatten().any(|age| age < SHORTEST_AGE) {
            return Err(Error::misuse(
                "a vacuum's age is an hour or more, so that no worker is still at what it removes",
            ));
        }
        self.max_units.map(budget::check).transpose().map(drop)
    }
}

/// How many records a vacuum has removed, less those of any run that it resumed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Vacuumed {
    /// Ledger entries.
    pub entries: u64,
    /// Checkpoints of removed rows.
    pub checkpoints: u64,
    /// Outbox sequences.
    pub sequences: u64,
    /// Receipts.
    pub receipts: u64,
    /// The latest floor of any table. Changes up to it are reread or refused.
    pub floor: Option<Timestamp>,
}
