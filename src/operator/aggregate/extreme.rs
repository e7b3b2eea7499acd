//! A minimum or a maximum that survives deletes. `first` and `last` are such, ordered by another value.
//!
//! The row keeps the few best inputs itself, and the rest are spilled to side state, in order. So a small
//! group needs no side state, and a large one reads it only when deletes have used up all that the row keeps.

use std::collections::{BTreeMap, BTreeSet};

use super::state::{AggregateState, Flush};
use crate::operator::contribution::Weight;
use crate::operator::side_state::{Members, RefillSource, SideKey};
use crate::value::codec::{self, Reader};
use crate::value::sortable;
use crate::{Item, Result, Text, Value};

/// How much of the row the best inputs may take. The very best is kept whatever its size.
pub(crate) const KEPT_BYTES: usize = 1500;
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

pub(super) struct Extreme {
    best: Best,
    /// Each of these is better than every spilled input, unless a refill has missed a member that had yet to
    /// land. The pending work of that member's commit then moves it here.
    kept: BTreeMap<Text, Value>,
    spilled: u64,
    /// The inputs that are to go into side state, and the keys of the members that are to come out.
    to_store: BTreeMap<Text, Value>,
    to_remove: BTreeSet<Text>,
}

impl Extreme {
    pub fn open(best: Best, stored: Option<&mut Reader<'_>>) -> Result<Self> {
        let mut extreme = Self {
            best,
            kept: BTreeMap::new(),
            spilled: 0,
            to_store: BTreeMap::new(),
            to_remove: BTreeSet::new(),
        };
        if let Some(reader) = stored {
            extreme.spilled = reader.count()?;
            for _ in 0..reader.count()? {
                extreme.kept.insert(reader.str()?.into(), reader.value()?);
            }
        }
        Ok(extreme)
    }

    fn best_first(&self) -> impl Iterator<Item = (&Text, &Value)> {
        let mut kept = self.kept.iter();
        std::iter::from_fn(move || if self.best == Best::Highest { kept.next_back() } else { kept.next() })
    }

    fn beats_a_kept_one(&self, key: &Text) -> bool {
        match self.best {
            Best::Highest => self.kept.first_key_value().is_some_and(|(worst, _)| key > worst),
            Best::Lowest => self.kept.last_key_value().is_some_and(|(worst, _)| key < worst),
        }
    }

    /// An input that beats no kept one may be worse than a spilled one. Kept, it would pass for the best
    /// once those before it had gone.
    fn belongs_on_the_row(&self, key: &Text) -> bool {
        self.spilled == 0 || self.beats_a_kept_one(key)
    }

    fn spill(&mut self, key: Text, value: Value) {
        self.spilled += 1;
        self.to_store.insert(key, value);
    }

    fn has_run_out(&self) -> bool {
        self.kept.is_empty() && self.spilled > 0
    }

    fn keep(&mut self, key: Text, value: Value) {
        self.spilled = self.spilled.saturating_sub(1);
        self.kept.insert(key, value);
    }

    fn keep_member(&mut self, key: &Text, member: &Item) {
        self.keep(key.clone(), member.get("value").cloned().unwrap_or_default());
        self.to_remove.insert(key.clone());
    }

    /// Takes back the best of the inputs that were to be spilled, if it beats `rival`.
    fn keep_best_unstored(&mut self, rival: Option<&Text>) {
        let best = match self.best {
            Best::Highest => {
                self.to_store.last_entry().filter(|best| rival.is_none_or(|rival| best.key() > rival))
            }
            Best::Lowest => {
                self.to_store.first_entry().filter(|best| rival.is_none_or(|rival| best.key() < rival))
            }
        };
        if let Some((key, value)) = best.map(|best| best.remove_entry()) {
            self.keep(key, value);
        }
    }

    /// Spills the worst kept inputs until this many are left.
    fn keep_only(&mut self, count: usize) {
        while self.kept.len() > count.max(1)
            && let Some((key, value)) =
                if self.best == Best::Highest { self.kept.pop_first() } else { self.kept.pop_last() }
        {
            self.spill(key, value);
        }
    }

    fn spill_what_does_not_fit(&mut self) {
        let mut bytes = 0;
        let fits = |(key, value): &(&Text, &Value)| {
            bytes += key.len() + value.size();
            bytes <= KEPT_BYTES
        };
        let fitting = self.best_first().take_while(fits).count();
        self.keep_only(fitting);
    }
}

impl AggregateState for Extreme {
    fn apply(&mut self, input: &Value, item_id: u64, weight: Weight) {
        let Some((key, value)) = key_of(input, item_id) else { return };
        match weight {
            Weight::Add if self.belongs_on_the_row(&key) => drop(self.kept.insert(key, value.clone())),
            Weight::Add => self.spill(key, value.clone()),
            Weight::Retract => {
                if self.kept.remove(&key).is_none() {
                    self.spilled = self.spilled.saturating_sub(1);
                    self.to_store.remove(&key);
                    self.to_remove.insert(key);
                }
            }
        }
    }

    fn may_hold(&self, input: &Value, item_id: u64) -> bool {
        key_of(input, item_id).is_some_and(|(key, _)| self.spilled > 0 || self.kept.contains_key(&key))
    }

    fn flush(&mut self, out: &mut Flush<'_>) -> Result<()> {
        self.spill_what_does_not_fit();
        let removed =
            std::mem::take(&mut self.to_remove).into_iter().filter(|key| !self.to_store.contains_key(key));
        out.side_state.extend(removed.map(|key| (SideKey::Member(out.partition, key), None)));
        for (key, value) in std::mem::take(&mut self.to_store) {
            out.side_state
                .push((SideKey::Member(out.partition, key), Some(Item::new().with("value", value))));
        }
        codec::put_count(&mut out.state, self.spilled);
        codec::put_count(&mut out.state, self.kept.len() as u64);
        for (key, value) in self.best_first() {
            codec::put_bytes(&mut out.state, key.as_bytes());
            codec::put_value(&mut out.state, value);
        }
        Ok(())
    }

    fn result(&self) -> Option<Value> {
        let best = self.best_first().next().map(|(_, value)| value.clone());
        best.or((self.spilled == 0).then_some(Value::Null))
    }

    fn refill_source(&self, partition: u32) -> Option<RefillSource> {
        Some(RefillSource {
            partition,
            descending: self.best == Best::Highest,
            has_run_out: self.has_run_out(),
        })
    }

    /// It takes no more than it must. Each member that it takes costs a write, and a larger row costs more.
    fn refill(&mut self, members: Members<'_>) {
        for (key, member) in members {
            if self.to_remove.contains(key) || self.kept.contains_key(key) {
                continue;
            }
            if self.has_run_out() {
                self.keep_best_unstored(Some(key));
            }
            if !self.has_run_out() && !self.beats_a_kept_one(key) {
                return;
            }
            self.keep_member(key, member);
        }
        if self.has_run_out() && self.spilled == self.to_store.len() as u64 {
            self.keep_best_unstored(None);
        }
    }

    fn take_all(&mut self, members: Vec<(Text, Item)>) -> bool {
        let agrees = self.spilled == (members.len() + self.to_store.len()) as u64
            && !members.iter().any(|(key, _)| self.beats_a_kept_one(key));
        members.iter().for_each(|(key, member)| self.keep_member(key, member));
        self.kept.append(&mut self.to_store);
        self.spilled = 0;
        agrees
    }

    fn make_room(&mut self, most: usize) -> usize {
        let before = self.kept.len();
        self.keep_only(before.saturating_sub(most));
        before - self.kept.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An extreme that is flushed and read back after every change, as a row is.
    struct Stored {
        best: Best,
        state: Option<Vec<u8>>,
        members: BTreeMap<Text, Item>,
    }

    impl Stored {
        /// Gives the result, and whether it took a refill.
        fn change(&mut self, change: impl FnOnce(&mut Extreme)) -> (Value, bool) {
            let mut extreme = Extreme::open(self.best, self.state.as_deref().map(Reader).as_mut()).unwrap();
            change(&mut extreme);
            let has_run_out = extreme.has_run_out();
            match self.best {
                Best::Lowest => extreme.refill(&mut self.members.iter()),
                Best::Highest => extreme.refill(&mut self.members.iter().rev()),
            }
            let mut flush = Flush { partition: 0, counts: &|_| 0, state: Vec::new(), side_state: Vec::new() };
            extreme.flush(&mut flush).unwrap();
            let result = extreme.result().unwrap();
            for (key, member) in flush.side_state {
                let SideKey::Member(_, key) = key else { panic!("an extreme has only members") };
                match member {
                    Some(member) => self.members.insert(key, member),
                    None => self.members.remove(&key),
                };
            }
            self.state = Some(flush.state);
            (result, has_run_out)
        }
    }

    /// So long that only one fits on the row.
    fn long(number: u64) -> Value {
        format!("{number:03}{}", "x".repeat(500)).into()
    }

    #[test]
    fn the_best_value_survives_any_order_of_adds_and_retractions() {
        for (best, seed) in [(Best::Lowest, 1), (Best::Highest, 2)] {
            let mut stored = Stored { best, state: None, members: BTreeMap::new() };
            let (mut random, mut present, mut refills) = (fastrand::Rng::with_seed(seed), BTreeMap::new(), 0);
            for _ in 0..600 {
                let id = random.u64(..16);
                let (number, weight) = match present.remove(&id) {
                    Some(number) => (number, Weight::Retract),
                    None => (*present.entry(id).or_insert(random.u64(..10)), Weight::Add),
                };
                let input = input(&long(number), None).unwrap();
                let apply = |extreme: &mut Extreme| extreme.apply(&input, id, weight);
                let (result, was_refilled) = stored.change(apply);
                refills += u32::from(was_refilled);
                let expected =
                    if best == Best::Highest { present.values().max() } else { present.values().min() };
                assert_eq!(result, expected.copied().map(long).into());
            }
            assert!(refills > 0, "the row never ran out, so refills went untested");
        }
    }

    #[test]
    fn it_notices_members_that_the_row_does_not_count() {
        let mut extreme = Extreme::open(Best::Lowest, None).unwrap();
        assert!(!extreme.take_all(vec![("a".into(), Item::new().with("value", 1))]));
    }

    #[test]
    fn a_member_that_a_refill_missed_is_taken_when_it_shows() {
        let mut stored = Stored { best: Best::Lowest, state: None, members: BTreeMap::new() };
        let inputs = [1, 2, 3].map(|number| input(&long(number), None).unwrap());
        inputs.iter().for_each(|input| drop(stored.change(|extreme| extreme.apply(input, 0, Weight::Add))));
        let (key, late) = stored.members.pop_first().unwrap();
        assert_eq!(stored.change(|extreme| extreme.apply(&inputs[0], 0, Weight::Retract)).0, long(3));
        stored.members.insert(key, late);
        assert_eq!(stored.change(|_| {}).0, long(2));
    }

    #[test]
    fn an_input_that_was_never_added_is_not_held() {
        let (mut extreme, one) =
            (Extreme::open(Best::Lowest, None).unwrap(), input(&1.into(), None).unwrap());
        extreme.apply(&one, 7, Weight::Add);
        assert!(extreme.may_hold(&one, 7) && !extreme.may_hold(&one, 8));
    }
}
