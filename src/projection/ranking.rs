//! A view's `ORDER BY`, and the keys that sort by it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::value::{RowKey, natural_order, shorten, sortable};
use crate::{Item, Text, Value};

/// The registry stores this.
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
    /// Whether it is a time that may or may not have a fraction. The definition does not show this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_time: bool,
}

impl Rank {
    /// Values whose keys agree in this many bytes are tied.
    const MOST_BYTES: usize = 120;

    /// Appends text that sorts as this column does.
    fn put_key(&self, columns: &Item, out: &mut String) {
        let value = columns.get(&self.column).filter(|value| !value.is_null());
        // `Z` sorts after the point of a fraction, so it goes before that. A whole second's key stays as it
        // is.
        let moved = value.and_then(Value::as_str).filter(|_| self.is_time).and_then(|time| {
            let (seconds, fraction) = time.strip_suffix('Z')?.split_once('.')?;
            Some(Value::from(format!("{seconds}Z.{fraction}").trim_end_matches('0').trim_end_matches('.')))
        });
        let Some(key) = moved.as_ref().or(value).and_then(|value| sortable(value).ok()) else {
            return out.push(if self.nulls_first { '0' } else { '2' });
        };
        out.push('1');
        let bytes =
            key.bytes().take(Self::MOST_BYTES).map(|byte| if self.is_descending { !byte } else { byte });
        out.extend(bytes.map(|byte| format!("{byte:02x}")));
        // These sort after and before every hex digit, which puts a prefix on the right side of what it
        // starts.
        out.push(if self.is_descending { '~' } else { '.' });
    }
}

impl Ranking {
    pub const MOST_COLUMNS: usize = 3;

    /// The `pk` of the copies of the rows that have this `pk`.
    pub fn partition(&self, view: &str, row_pk: &str) -> Text {
        let parts = if self.is_within_partition { row_pk.strip_prefix(view).unwrap_or(row_pk) } else { "" };
        shorten(format!("{view}:top{parts}").into(), 2048)
    }

    /// Where the copy of a row is. Ties go by the rows' own keys.
    pub fn key(&self, view: &str, row: &RowKey, columns: &Item) -> RowKey {
        let mut order = String::new();
        self.by.iter().for_each(|rank| rank.put_key(columns, &mut order));
        let sk = shorten(Text::from(order) + "#" + &natural_order(&row.pk, &row.sk), 1024);
        RowKey { pk: self.partition(view, &row.pk), sk }
    }
}

/// Its form in a definition. Stores hold those, so it must never change.
impl fmt::Display for Ranking {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "order {}", self.is_within_partition)?;
        self.by.iter().try_for_each(|rank| {
            write!(f, " ({} {} {})", Value::from(&rank.column), rank.is_descending, rank.nulls_first)
        })
    }
}
