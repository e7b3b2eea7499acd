//! What a row keeps beside itself, since it could grow without bound.
//!
//! An annex changes only in commits that also write its row, so the row's token guards all of it.

use serde::{Deserialize, Serialize};

use crate::time::Buckets;
use crate::value::{RowKey, natural_order, shorten, sortable};
use crate::{Item, Result, Text, Value};

/// A place in a row's annex.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Spot {
    /// On a numbered shelf, which is read in the order of its keys.
    Member(u32, Text),
    /// Likewise, but it holds a count, and so is read before it is written.
    Counter(u32, Text),
    /// A row of a rolling window, which belongs to the head of its partition.
    Row(Text, Text),
}

/// A row after some shares were added and retracted.
#[derive(Default)]
pub(crate) struct Closed {
    pub columns: Item,
    pub state: Value,
    /// What to put at each spot, or `None` to clear it.
    pub annex: Vec<(Spot, Option<Item>)>,
    /// The times at which a window's readings changed.
    pub dirty: Vec<i64>,
    /// Whether the row cannot tell its columns until it is refilled from its annex.
    pub is_dry: bool,
}

/// The shelf of a window's readings.
pub(crate) const READINGS: u32 = 0;

/// What a reading's key starts with. Readings with no time come first.
pub(crate) fn time_key(time: i64) -> Text {
    format!("{:016x}", time.cast_unsigned() ^ (1 << 63)).into()
}

/// Makes the rows of one partition of a rolling window.
pub(crate) trait Rolling: Sync {
    /// How far back a row looks, in microseconds.
    fn reach(&self) -> i64;

    /// The row that a share's reading has.
    fn row_of(&self, payload: &[u8]) -> Result<Option<RowKey>>;

    /// A row for each reading whose time is wanted. The readings are in order, and hold all that those reach.
    fn rows(
        &self,
        readings: &[&Item],
        is_wanted: &dyn Fn(i64) -> bool,
    ) -> Result<Vec<(RowKey, Result<Item>)>>;
}

/// A view's allowed lateness and retention, in microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Timing {
    pub lateness: i64,
    pub retention: Option<i64>,
}

/// How a view's rows make series in time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Series {
    pub buckets: Buckets,
    /// The column with each bucket's start.
    pub time: String,
    /// The columns that tell one series from another, in the order of the key.
    pub keys: Vec<String>,
    /// How many of those make up `pk`.
    pub partition: usize,
    /// The columns that are 0 for an empty bucket.
    pub counts: Vec<String>,
}

/// A view's `ORDER BY`. Each row has a copy at a key that sorts by it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ranking {
    pub by: Vec<Rank>,
    pub is_within_partition: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rank {
    pub column: String,
    pub is_descending: bool,
    pub nulls_first: bool,
}

impl Ranking {
    /// Values that agree in this many bytes of their keys are tied.
    const MOST_BYTES: usize = 120;
    pub const MOST_COLUMNS: usize = 3;

    /// The `pk` of the copies of the rows that have this one.
    pub fn partition(&self, view: &str, row_pk: &str) -> Text {
        let parts = if self.is_within_partition { row_pk.strip_prefix(view).unwrap_or(row_pk) } else { "" };
        shorten(format!("{view}:top{parts}").into(), 2048)
    }

    /// Ties go by the rows' own keys.
    pub fn key(&self, view: &str, (pk, sk): (&str, &str), columns: &Item) -> RowKey {
        let mut order = String::new();
        for Rank { column, is_descending, nulls_first } in &self.by {
            let Some(key) =
                columns.get(column).filter(|value| !value.is_null()).and_then(|value| sortable(value).ok())
            else {
                order.push(if *nulls_first { '0' } else { '2' });
                continue;
            };
            order.push('1');
            order.extend(
                key.bytes()
                    .take(Self::MOST_BYTES)
                    .map(|byte| format!("{:02x}", if *is_descending { !byte } else { byte })),
            );
            order.push(if *is_descending { '~' } else { '.' });
        }
        RowKey {
            pk: self.partition(view, pk),
            sk: shorten(Text::from(order) + "#" + &natural_order(pk, sk), 1024),
        }
    }
}

/// The canonical form, which must never change.
impl std::fmt::Display for Ranking {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "order {}", self.is_within_partition)?;
        self.by.iter().try_for_each(|rank| {
            write!(f, " ({} {} {})", Value::from(&rank.column), rank.is_descending, rank.nulls_first)
        })
    }
}
