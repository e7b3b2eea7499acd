//! A minimum or a maximum that survives deletes. `first` and `last` are such, ordered by another value.
//!
//! The row keeps the few best inputs itself, and the rest are spilled to side state, in order. So a small
//! group needs no side state, and a large one reads it only when deletes have used up all that the row keeps.
//!
//! A minimum and a maximum of the same input can share one state. The row then keeps both ends of the order, and
//! what lies between is spilled once.

use std::collections::{BTreeMap, BTreeSet};

use super::state::{AggregateState, Flush};
use crate::operator::contribution::Weight;
use crate::operator::side_state::{Members, RefillSource, SideKey};
use crate::value::codec::{self, Reader};
use crate::value::sortable;
use crate::{Item, Result, Text, Value};

/// How much of the row the best inputs may take. The very best is kept whatever its size.
pub(crate) const KEPT_BYTES: usize = 1500;
/// The same for both ends of a shared state together. A row with two such states then takes three write units, not four.
pub(crate) const SHARED_KEPT_BYTES: usize = 1280;
/// Together these must fit a sort key. A longer one would be cut short, and lose its place in the order.
const LONGEST_ORDER: usize = 800;
const LONGEST_TIE_BREAK: usize = 150;

/// The input is a list of the value, and after it what orders it if that is something else.
pub(super) fn input(value: &Value, order: Option<&Value>) -> Result<Value, String> {
    value.check_storable(2).map_err(|error| error.to_string())?;
    let by = order.unwrap_or(value);
    if by.is_null() {
        return Ok(Value::Null);
    }
    check_order(by)?;
    Ok(Value::List([value].into_iter().chain(order).cloned().collect()))
}

pub(super) fn check_order(by: &Value) -> Result<(), String> {
    let key = sortable(by).map_err(|_| format!("cannot order {}", by.type_name()))?;
    if key.len() > LONGEST_ORDER {
        return Err(format!("cannot order text of more than {LONGEST_ORDER} bytes"));
    }
    Ok(())
}

/// Text that sorts as inputs do.
pub(in crate::operator) fn order_of_extreme(input: &Value) -> Option<Text> {
    key_of(input, 0).map(|(key, _)| key)
}

/// An input's place in the order, and its value. Ties go by the value. The item's id ends the key, so equal
/// inputs are kept apart and none needs to be counted.
fn key_of(input: &Value, item_id: u64) -> Option<(Text, &Value)> {
    let Value::List(parts) = input else { return None };
    let (value, mut key) = (parts.first()?, sortable(parts.last()?).ok()?);
    if parts.len() > 1 {
        let tie_break = sortable(value).unwrap_or_default();
        key = key + "#" + &tie_break[..tie_break.floor_char_boundary(LONGEST_TIE_BREAK)];
    }
    Some((key + &format!("#{item_id:016x}"), value))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Best {
    Lowest,
    Highest,
}

/// The inputs at one end of the order, which the row keeps.
struct End {
    best: Best,
    /// Each of these is better than every spilled input, unless a refill has missed a member that had yet to
    /// land. The pending work of that member's commit then moves it here.
    kept: BTreeMap<Text, Value>,
}

impl End {
    fn best_first(&self) -> impl Iterator<Item = (&Text, &Value)> {
        let mut kept = self.kept.iter();
        std::iter::from_fn(move || if self.best == Best::Highest { kept.next_back() } else { kept.next() })
    }

    fn worst(&self) -> Option<(&Text, &Value)> {
        if self.best == Best::Highest { self.kept.first_key_value() } else { self.kept.last_key_value() }
    }

    fn is_better(&self, key: &Text, rival: &Text) -> bool {
        if self.best == Best::Highest { key > rival } else { key < rival }
    }

    fn has_worse_than(&self, key: &Text) -> bool {
        self.worst().is_some_and(|(worst, _)| self.is_better(key, worst))
    }

    fn pop_worst(&mut self) -> Option<(Text, Value)> {
        if self.best == Best::Highest { self.kept.pop_first() } else { self.kept.pop_last() }
    }

    /// How many of its inputs fit in this many bytes.
    fn fitting(&self, room: usize) -> usize {
        let mut bytes = 0;
        let fits = |(key, value): &(&Text, &Value)| {
            bytes += key.len() + value.size();
            bytes <= room
        };
        self.best_first().take_while(fits).count()
    }
}

/// Each input is in exactly one place: at an end, or spilled.
pub(super) struct Extreme {
    /// The end that gives its result, and then the other if it also answers for the opposite aggregate.
    ends: Vec<End>,
    spilled: u64,
    /// The inputs that are to go into side state, and the keys of the members that are to come out.
    to_store: BTreeMap<Text, Value>,
    to_remove: BTreeSet<Text>,
}

impl Extreme {
    pub fn open(ends: &[Best], stored: Option<&mut Reader<'_>>) -> Result<Self> {
        let ends = ends.iter().map(|best| End { best: *best, kept: BTreeMap::new() }).collect();
        let mut extreme = Self { ends, spilled: 0, to_store: BTreeMap::new(), to_remove: BTreeSet::new() };
        if let Some(reader) = stored {
            extreme.spilled = reader.count()?;
            for end in &mut extreme.ends {
                for _ in 0..reader.count()? {
                    end.kept.insert(reader.str()?.into(), reader.value()?);
                }
            }
        }
        Ok(extreme)
    }

    fn keeps(&self, key: &Text) -> bool {
        self.ends.iter().any(|end| end.kept.contains_key(key))
    }

    /// The end at which a new input belongs. One that beats no kept input may be worse than a spilled one. Kept,
    /// it would pass for the best once those before it had gone.
    fn end_for(&self, key: &Text) -> Option<usize> {
        self.ends.iter().position(|end| end.has_worse_than(key)).or((self.spilled == 0).then_some(0))
    }

    fn spill(&mut self, key: Text, value: Value) {
        self.spilled += 1;
        self.to_store.insert(key, value);
    }

    fn has_run_out(&self, end: usize) -> bool {
        self.ends[end].kept.is_empty() && self.spilled > 0
    }

    fn keep(&mut self, end: usize, key: Text, value: Value) {
        self.spilled = self.spilled.saturating_sub(1);
        self.ends[end].kept.insert(key, value);
    }

    fn keep_member(&mut self, end: usize, key: &Text, member: &Item) {
        self.keep(end, key.clone(), member.get("value").cloned().unwrap_or_default());
        self.to_remove.insert(key.clone());
    }

    /// Takes back the best of the inputs that were to be spilled, if it beats `rival`.
    fn keep_best_unstored(&mut self, end: usize, rival: Option<&Text>) {
        let is_highest = self.ends[end].best == Best::Highest;
        let best = if is_highest { self.to_store.last_entry() } else { self.to_store.first_entry() };
        let best = best.filter(|best| rival.is_none_or(|rival| self.ends[end].is_better(best.key(), rival)));
        if let Some((key, value)) = best.map(|best| best.remove_entry()) {
            self.keep(end, key, value);
        }
    }

    /// Spills the worst inputs of an end until this many are left, and at least one.
    fn keep_only(&mut self, end: usize, count: usize) {
        while self.ends[end].kept.len() > count.max(1)
            && let Some((key, value)) = self.ends[end].pop_worst()
        {
            self.spill(key, value);
        }
    }

    /// Deals the kept inputs out to two ends, in order. With none spilled each end gets half, so that the first
    /// spill leaves neither empty. Otherwise each keeps its count, and only a refill that missed a member can have
    /// put an input at the wrong one.
    fn deal_out(&mut self) {
        let [own, other] = &mut self.ends[..] else { return };
        let all = own.kept.len() + other.kept.len();
        let count = if self.spilled == 0 { all.div_ceil(2) } else { own.kept.len() };
        own.kept.append(&mut other.kept);
        other.kept.extend((count..all).map_while(|_| own.pop_worst()));
    }

    /// With none spilled, the other end may have the only inputs.
    fn result_at(&self, end: &End) -> Option<Value> {
        let of_all = || self.ends.iter().filter(|_| self.spilled == 0).find_map(End::worst);
        let best = end.best_first().next().or_else(of_all).map(|(_, value)| value.clone());
        best.or((self.spilled == 0).then_some(Value::Null))
    }
}

impl AggregateState for Extreme {
    fn apply(&mut self, input: &Value, item_id: u64, weight: Weight) {
        let Some((key, value)) = key_of(input, item_id) else { return };
        match weight {
            Weight::Add => match self.end_for(&key) {
                Some(end) => drop(self.ends[end].kept.insert(key, value.clone())),
                None => self.spill(key, value.clone()),
            },
            Weight::Retract => {
                if !self.ends.iter_mut().any(|end| end.kept.remove(&key).is_some()) {
                    self.spilled = self.spilled.saturating_sub(1);
                    self.to_store.remove(&key);
                    self.to_remove.insert(key);
                }
            }
        }
    }

    fn may_hold(&self, input: &Value, item_id: u64) -> bool {
        key_of(input, item_id).is_some_and(|(key, _)| self.spilled > 0 || self.keeps(&key))
    }

    fn flush(&mut self, out: &mut Flush<'_>) -> Result<()> {
        self.deal_out();
        let room = if self.ends.len() == 1 { KEPT_BYTES } else { SHARED_KEPT_BYTES / 2 };
        for end in 0..self.ends.len() {
            self.keep_only(end, self.ends[end].fitting(room));
        }
        let removed =
            std::mem::take(&mut self.to_remove).into_iter().filter(|key| !self.to_store.contains_key(key));
        out.side_state.extend(removed.map(|key| (SideKey::Member(out.partition, key), None)));
        for (key, value) in std::mem::take(&mut self.to_store) {
            out.side_state
                .push((SideKey::Member(out.partition, key), Some(Item::new().with("value", value))));
        }
        codec::put_count(&mut out.state, self.spilled);
        for end in &self.ends {
            codec::put_count(&mut out.state, end.kept.len() as u64);
            for (key, value) in end.best_first() {
                codec::put_bytes(&mut out.state, key.as_bytes());
                codec::put_value(&mut out.state, value);
            }
        }
        Ok(())
    }

    fn result(&self) -> Option<Value> {
        self.result_at(self.ends.first()?)
    }

    fn opposite_result(&self) -> Option<Value> {
        self.result_at(self.ends.get(1)?)
    }

    fn refill_sources(&self, partition: u32) -> Vec<RefillSource> {
        let source = |(index, end): (usize, &End)| RefillSource {
            partition,
            descending: end.best == Best::Highest,
            has_run_out: self.has_run_out(index),
        };
        self.ends.iter().enumerate().map(source).collect()
    }

    /// It takes no more than it must. Each member that it takes costs a write, and a larger row costs more.
    fn refill(&mut self, descending: bool, members: Members<'_>) {
        let Some(end) = self.ends.iter().position(|end| (end.best == Best::Highest) == descending) else {
            return;
        };
        for (key, member) in members {
            if self.to_remove.contains(key) || self.keeps(key) {
                continue;
            }
            if self.has_run_out(end) {
                self.keep_best_unstored(end, Some(key));
            }
            if !self.has_run_out(end) && !self.ends[end].has_worse_than(key) {
                return;
            }
            self.keep_member(end, key, member);
        }
        if self.has_run_out(end) && self.spilled == self.to_store.len() as u64 {
            self.keep_best_unstored(end, None);
        }
    }

    fn take_all(&mut self, members: Vec<(Text, Item)>) -> bool {
        let agrees = self.spilled == (members.len() + self.to_store.len()) as u64
            && !members.iter().any(|(key, _)| self.ends.iter().any(|end| end.has_worse_than(key)));
        members.iter().for_each(|(key, member)| self.keep_member(0, key, member));
        self.ends[0].kept.append(&mut self.to_store);
        self.spilled = 0;
        agrees
    }

    fn make_room(&mut self, most: usize) -> usize {
        self.deal_out();
        let before = self.spilled;
        while self.spilled - before < most as u64
            && let Some(end) = (0..self.ends.len()).max_by_key(|end| self.ends[*end].kept.len())
            && let count @ 2.. = self.ends[end].kept.len()
        {
            self.keep_only(end, count - 1);
        }
        (self.spilled - before) as usize
    }
}

#[cfg(test)]
mod tests;
