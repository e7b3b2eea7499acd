//! A source item's ledger entry: how far its changes have got, and what it gives to each view.

use smallvec::SmallVec;

use crate::feed::Position;
use crate::records::{Stamp, format};
use crate::registry::Floor;
use crate::store::{Address, Record, Token};
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text, Value};

/// The bits of a slot's flags.
const CURRENT: u8 = 1;
const REJECTED: u8 = 2;
/// By how many seconds our clock and DynamoDB's may differ.
const CLOCK_SKEW: u64 = 300;
const MICROSECONDS: i64 = 1_000_000;
/// An empty item, encoded.
const NO_KEYS: &[u8] = &[0];

#[derive(Clone, Default)]
pub(crate) struct Entry<'a> {
    /// The item's newest change.
    pub position: Position,
    /// In epoch seconds. The slots may be ahead of `position` by changes made up to this time. So such a
    /// change may be old although it ranks as new, and applying it could undo a later one. It is reread
    /// instead.
    untrusted_until: Option<u64>,
    /// The item's key attributes, encoded.
    pub keys: &'a [u8],
    pub slots: SmallVec<[Slot<'a>; 8]>,
    /// The commits of this item that left pending records, less those whose records are known to be gone.
    pub pending: SmallVec<[Token; 1]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot<'a> {
    /// The generation of its view. In the entry of a derived item, the ordinal of its contribution.
    pub number: u64,
    /// False if the entry has taken a change that this slot has not.
    pub is_current: bool,
    /// Whether there is a dead letter about a rejection, which the next good change must remove.
    pub is_rejected: bool,
    /// Empty if the item is not in the view.
    pub contribution: &'a [u8],
}

/// The lowest floor that covers a change of this time and all of its item's earlier ones, whose times may be a
/// little later. Both are in epoch microseconds.
pub(crate) fn floor_above(time: i64) -> i64 {
    time.saturating_add(CLOCK_SKEW.cast_signed() * MICROSECONDS)
}

pub(crate) fn is_well_below(floor: Floor, time: i64) -> bool {
    floor.covers(Some(floor_above(time)))
}

impl<'a> Entry<'a> {
    /// What is kept of it once its item is forgotten.
    pub fn forgotten(&self, stamp: Stamp) -> Self {
        Self { position: self.position.clone(), ..Self::replacing_damaged(stamp) }
    }

    /// Whether it gives nothing to any view, and no dead letter depends on it.
    pub fn is_empty(&self) -> bool {
        self.slots.iter().all(|slot| slot.contribution.is_empty() && !slot.is_rejected)
    }

    /// Whether the floor makes up for it: all that it would refuse or distrust is then reread.
    pub fn is_needless_under(&self, floor: Floor) -> bool {
        let distrusted = self.untrusted_until_in_micros();
        let is_dated = self.position == Position::Snapshot || self.position.at().is_some();
        is_dated
            && self.position.at().max(distrusted).is_some_and(|time| is_well_below(floor, time))
            && self.is_empty()
            && self.slots.iter().all(|slot| slot.is_current)
    }

    /// What takes the place of a damaged entry. Its position is lost, so no change made so far is trusted.
    /// With no entry at all, an old repeat could bring back an item that is gone.
    pub fn replacing_damaged(stamp: Stamp) -> Self {
        let mut entry = Self { keys: NO_KEYS, ..Self::default() };
        entry.distrust_changes_until(stamp);
        entry
    }

    /// False for a new entry, and for one that replaces a damaged one until its item is seen again.
    pub fn has_keys(&self) -> bool {
        !self.keys.is_empty() && self.keys != NO_KEYS
    }

    pub fn read(address: &Address, record: &'a Record) -> Result<Self> {
        format::check(address, record)?;
        let mut reader = Reader(record.meta.get("entry").and_then(Value::as_bytes).unwrap_or_default());
        let entry = Self::decode(&mut reader).ok().filter(|_| reader.is_empty());
        entry.map(|entry| Self { pending: Self::pending_of(record), ..entry }).ok_or_else(|| {
            Error::damaged(format_args!("the ledger entry `{address}` is damaged; run `rowfold repair`"))
        })
    }

    fn decode(reader: &mut Reader<'a>) -> Result<Self> {
        let position = Position::read(reader)?;
        let untrusted_until = Some(reader.count()?).filter(|time| *time > 0);
        let mut entry = Self { position, untrusted_until, keys: reader.bytes()?, ..Self::default() };
        for _ in 0..reader.count()? {
            let (number, flags, contribution) = (reader.count()?, reader.byte()?, reader.bytes()?);
            let (is_current, is_rejected) = (flags & CURRENT != 0, flags & REJECTED != 0);
            entry.slots.push(Slot { number, is_current, is_rejected, contribution });
        }
        Ok(entry)
    }

    pub fn to_record(&self, owner: &Text, stamp: Stamp) -> Record {
        let slot_bytes: usize = self.slots.iter().map(|slot| 9 + slot.contribution.len()).sum();
        let mut bytes = Vec::with_capacity(80 + self.keys.len() + slot_bytes);
        self.position.put(&mut bytes);
        codec::put_count(&mut bytes, self.untrusted_until.unwrap_or(0));
        codec::put_bytes(&mut bytes, self.keys);
        codec::put_count(&mut bytes, self.slots.len() as u64);
        for slot in &self.slots {
            codec::put_count(&mut bytes, slot.number);
            bytes.push((u8::from(slot.is_current) * CURRENT) | (u8::from(slot.is_rejected) * REJECTED));
            codec::put_bytes(&mut bytes, slot.contribution);
        }
        let pending = self.pending.iter().flat_map(|Token(id)| id.to_be_bytes());
        let pending = if self.pending.is_empty() { Value::Null } else { Value::Binary(pending.collect()) };
        format::record(
            stamp,
            owner.clone(),
            Item::new(),
            [("entry", Value::Binary(bytes)), ("pending", pending)],
        )
    }

    /// This is a field of its own, which a release that does not know it passes over.
    pub fn pending_of(record: &Record) -> SmallVec<[Token; 1]> {
        let bytes = record.meta.get("pending").and_then(Value::as_bytes).unwrap_or_default();
        bytes.as_chunks().0.iter().map(|id| Token(u64::from_be_bytes(*id))).collect()
    }

    fn untrusted_until_in_micros(&self) -> Option<i64> {
        self.untrusted_until.map(|until| until.cast_signed().saturating_mul(MICROSECONDS))
    }

    pub fn keys(&self) -> Result<Item> {
        Reader(self.keys).item()
    }

    pub fn slot(&self, number: u64) -> Option<Slot<'a>> {
        self.slots.iter().find(|slot| slot.number == number).copied()
    }

    /// Empty if the view has no slot, or the item is not in it.
    pub fn contribution(&self, number: u64) -> &'a [u8] {
        self.slot(number).map_or(&[], |slot| slot.contribution)
    }

    pub fn is_current(&self, number: u64) -> bool {
        self.slot(number).is_some_and(|slot| slot.is_current)
    }

    pub fn set(&mut self, slot: Slot<'a>) {
        match self.slots.iter_mut().find(|old| old.number == slot.number) {
            Some(old) => *old = slot,
            None => self.slots.push(slot),
        }
    }

    /// Takes a newer position. Every slot is behind until it is set again, and those of views that this
    /// worker lacks stay so. The first change that can be trusted ends the distrust.
    pub fn advance(&mut self, position: &Position) {
        if self.position != *position {
            self.untrusted_until = self.untrusted_until.filter(|_| self.distrusts(position));
            self.position = position.clone();
            self.slots.iter_mut().for_each(|slot| slot.is_current = false);
        }
    }

    /// Whether anything but snapshots has been applied. A snapshot may then be older than what the entry
    /// knows.
    pub fn is_past_snapshots(&self) -> bool {
        self.position != Position::Snapshot || self.untrusted_until.is_some()
    }

    /// Whether a change may be older than what the slots hold, whatever its position says.
    pub fn distrusts(&self, change: &Position) -> bool {
        let made = change.at().map(|micros| (micros / MICROSECONDS).cast_unsigned());
        self.untrusted_until
            .is_some_and(|until| made.is_none_or(|made| made <= until.saturating_add(CLOCK_SKEW)))
    }

    /// Whether a change was made before the item was last read from its table, even if the clocks differ.
    pub fn was_read_well_after(&self, change: &Position) -> bool {
        let read = self.untrusted_until_in_micros();
        change.at().zip(read).is_some_and(|(made, read)| floor_above(made) < read)
    }

    /// A repair has taken the item from its table. Changes that the table already had may still be on their
    /// way.
    pub fn distrust_after_repair(&mut self, stamp: Stamp) {
        self.distrust_changes_until(stamp);
    }

    /// The entry has taken the position of a change that may not be the item's newest, and some slots are
    /// behind. A repeat of that change would find its own position here, and must not be trusted to fill
    /// them.
    pub fn distrust_after_tie(&mut self, stamp: Stamp) {
        // A period that is still running is not extended, or an item that changes every minute would be
        // reread for ever.
        if !self.distrusts(&self.position) {
            self.distrust_changes_until(stamp);
        }
    }

    fn distrust_changes_until(&mut self, stamp: Stamp) {
        self.untrusted_until = Some(stamp.now.as_second().cast_unsigned()).filter(|time| *time > 0);
    }
}
