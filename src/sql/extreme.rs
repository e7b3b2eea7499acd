//! A minimum or a maximum that survives deletes.
//!
//! The row keeps the few best inputs itself, and the rest lie in order in its annex. So a small group
//! needs no annex, and a large one is read only when deletes have used up all that the row keeps.

use std::collections::BTreeMap;

use super::aggregate::order_of;
use crate::projection::{Closed, Spot};
use crate::value::codec::{self, Reader};
use crate::{Item, Result, Text, Value};

/// How much of the row the best inputs may take. Two are kept whatever their size, so that one can go.
const KEPT_BYTES: usize = 1500;

pub(super) struct Extreme {
    pub is_max: bool,
    /// Each is better than all in the annex.
    kept: BTreeMap<Text, Value>,
    in_annex: u64,
    changes: BTreeMap<Text, Option<Value>>,
}

/// With its item's id, so that equal inputs are apart and none needs to be counted.
fn key_of(input: &Value, id: u64) -> Option<(Text, &Value)> {
    order_of(input).map(|(key, value)| (key + &format!("#{id:016x}"), value))
}

impl Extreme {
    pub fn read(is_max: bool, reader: Option<&mut Reader<'_>>) -> Result<Self> {
        let mut extreme = Self { is_max, kept: BTreeMap::new(), in_annex: 0, changes: BTreeMap::new() };
        if let Some(reader) = reader {
            extreme.in_annex = reader.count()?;
            for _ in 0..reader.count()? {
                extreme.kept.insert(reader.str()?.into(), reader.value()?);
            }
        }
        Ok(extreme)
    }

    fn beats_a_kept_one(&self, key: &Text) -> bool {
        match self.is_max {
            true => self.kept.first_key_value().is_some_and(|(worst, _)| key > worst),
            false => self.kept.last_key_value().is_some_and(|(worst, _)| key < worst),
        }
    }

    pub fn add(&mut self, input: &Value, id: u64) {
        let Some((key, value)) = key_of(input, id) else { return };
        if self.in_annex == 0 || self.beats_a_kept_one(&key) {
            self.kept.insert(key, value.clone());
        } else {
            self.in_annex += 1;
            self.changes.insert(key, Some(value.clone()));
        }
    }

    pub fn can_retract(&self, input: &Value, id: u64) -> bool {
        key_of(input, id).is_some_and(|(key, _)| {
            self.kept.contains_key(&key) || (self.in_annex > 0 && !self.beats_a_kept_one(&key))
        })
    }

    pub fn retract(&mut self, input: &Value, id: u64) {
        if let Some((key, _)) = key_of(input, id).filter(|(key, _)| self.kept.remove(key).is_none()) {
            self.in_annex = self.in_annex.saturating_sub(1);
            self.changes.insert(key, None);
        }
    }

    /// Takes the best of the annex into the row. Gives false if they are not as the row thinks.
    pub fn refill(&mut self, members: Vec<(Text, Item)>, is_all: bool) -> bool {
        let count = members.len() as u64;
        let is_sound = (self.in_annex == count || (!is_all && self.in_annex > count))
            && !members.iter().any(|(key, _)| self.beats_a_kept_one(key));
        self.in_annex = if is_all { 0 } else { self.in_annex.saturating_sub(count) };
        for (key, mut member) in members {
            self.kept.insert(key.clone(), member.remove("value").unwrap_or_default());
            self.changes.insert(key, None);
        }
        is_sound
    }

    pub fn close(mut self, shelf: u32, state: &mut Vec<u8>, closed: &mut Closed) -> Value {
        let mut best_first: Vec<_> = self.kept.into_iter().collect();
        if self.is_max {
            best_first.reverse();
        }
        let sizes = best_first.iter().scan(0, |bytes, (key, value)| {
            *bytes += key.len() + value.size();
            Some(*bytes)
        });
        let fitting = sizes.take_while(|bytes| *bytes <= KEPT_BYTES).count().max(2).min(best_first.len());
        for (key, value) in best_first.split_off(fitting) {
            self.in_annex += 1;
            self.changes.insert(key, Some(value));
        }
        closed.is_dry |= best_first.is_empty() && self.in_annex > 0;
        let change = |(key, value): (Text, Option<Value>)| {
            (Spot::Member(shelf, key), value.map(|value| Item::new().with("value", value)))
        };
        closed.annex.extend(self.changes.into_iter().map(change));
        codec::put_count(state, self.in_annex);
        codec::put_count(state, best_first.len() as u64);
        for (key, value) in &best_first {
            codec::put_bytes(state, key.as_bytes());
            codec::put_value(state, value);
        }
        best_first.into_iter().next().map(|(_, value)| value).unwrap_or_default()
    }
}
