//! `count(DISTINCT ...)`. The row keeps how many values there are, and side state how often each occurs.

use std::collections::BTreeMap;

use super::state::{AggregateState, Flush};
use crate::operator::contribution::Weight;
use crate::operator::side_state::SideKey;
use crate::value::codec::{self, Reader};
use crate::value::{shorten, sortable};
use crate::{Item, Result, Text, Value};

/// A longer key ends in a hash of the rest, so that it fits a sort key.
const LONGEST_KEY: usize = 1000;

/// The input is the key of the value's counter.
pub(super) fn input(value: &Value) -> Result<Value, String> {
    let key = sortable(value).map_err(|_| format!("cannot count {}", value.type_name()))?;
    Ok(shorten(key, LONGEST_KEY).into())
}

pub(super) struct Distinct {
    /// How many values have a counter in side state.
    flushed: u64,
    /// By how much each counter is to change. None is zero.
    changes: BTreeMap<Text, i64>,
}

impl Distinct {
    pub fn open(stored: Option<&mut Reader<'_>>) -> Result<Self> {
        Ok(Self { flushed: stored.map_or(Ok(0), Reader::count)?, changes: BTreeMap::new() })
    }
}

impl AggregateState for Distinct {
    fn apply(&mut self, input: &Value, _: u64, weight: Weight) {
        let Some(key) = input.as_str() else { return };
        let change = self.changes.entry(key.into()).or_default();
        *change += weight as i64;
        if *change == 0 {
            self.changes.remove(key);
        }
    }

    fn may_hold(&self, _: &Value, _: u64) -> bool {
        self.flushed > 0
    }

    fn flush(&mut self, out: &mut Flush<'_>) -> Result<()> {
        for (key, change) in std::mem::take(&mut self.changes) {
            let counter = SideKey::Counter(out.partition, key);
            let before = (out.counts)(&counter);
            let after = before.saturating_add_signed(change);
            self.flushed =
                self.flushed.saturating_add((after > 0).into()).saturating_sub((before > 0).into());
            out.side_state.push((counter, (after > 0).then(|| Item::new().with("count", after))));
        }
        codec::put_count(&mut out.state, self.flushed);
        Ok(())
    }

    /// One of the two terms is zero: a group has flushed all its values, and a window none.
    fn result(&self) -> Option<Value> {
        Some((self.flushed + self.changes.len() as u64).into())
    }
}
