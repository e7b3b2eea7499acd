//! A source item's ledger entry: how far its changes have got, and what it gives to each view.

use smallvec::SmallVec;

use crate::engine::format;
use crate::engine::work::Stamp;
use crate::feed::Position;
use crate::store::{Address, Record};
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text, Value};

const CURRENT: u8 = 1;
const REJECTED: u8 = 2;
/// In seconds, between an operator's machine and DynamoDB.
const CLOCK_SKEW: u64 = 300;
/// An empty item, encoded.
const NO_KEYS: &[u8] = &[0];

#[derive(Clone, Default)]
pub(crate) struct Entry<'a> {
    /// The item's newest change.
    pub position: Position,
    /// When a repair last took the item from its table, or a tie was settled for only some views, in
    /// epoch seconds, or zero. Changes made before that may still come, and would undo it.
    pub repaired: u64,
    /// The item's key attributes, encoded.
    pub keys: &'a [u8],
    pub slots: SmallVec<[Slot<'a>; 8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Slot<'a> {
    /// The view, as the registry numbers it.
    pub generation: u64,
    /// False if the entry has taken a change that this slot has not.
    pub is_current: bool,
    /// Whether there is a note of a rejection to clear.
    pub is_rejected: bool,
    /// Empty if the item is not in the view.
    pub share: &'a [u8],
}

impl<'a> Entry<'a> {
    /// What takes the place of a damaged entry. Its position is lost, so it doubts every change so far.
    pub fn blank(stamp: Stamp) -> Self {
        Self { repaired: stamp.now.as_second().cast_unsigned(), keys: NO_KEYS, ..Self::default() }
    }

    pub fn is_blank(&self) -> bool {
        self.keys == NO_KEYS
    }

    pub fn read(address: &Address, record: &'a Record) -> Result<Self> {
        format::check(address, record)?;
        let parse = || {
            let mut reader = Reader(record.meta.get("entry").and_then(Value::as_bytes).unwrap_or_default());
            let mut entry = Self {
                position: Position::read(&mut reader)?,
                repaired: reader.count()?,
                keys: reader.bytes()?,
                slots: SmallVec::new(),
            };
            for _ in 0..reader.count()? {
                let (generation, flags, share) = (reader.count()?, reader.byte()?, reader.bytes()?);
                entry.slots.push(Slot {
                    generation,
                    is_current: flags & CURRENT != 0,
                    is_rejected: flags & REJECTED != 0,
                    share,
                });
            }
            Ok::<_, Error>(Some(entry).filter(|_| reader.is_empty()))
        };
        let damaged =
            || Error::damaged(format_args!("the ledger entry `{address}` is damaged; run `rowfold repair`"));
        parse().ok().flatten().ok_or_else(damaged)
    }

    pub fn to_record(&self, owner: &Text, stamp: Stamp) -> Record {
        let mut bytes = Vec::with_capacity(
            80 + self.keys.len() + self.slots.iter().map(|slot| 9 + slot.share.len()).sum::<usize>(),
        );
        self.position.put(&mut bytes);
        codec::put_count(&mut bytes, self.repaired);
        codec::put_bytes(&mut bytes, self.keys);
        codec::put_count(&mut bytes, self.slots.len() as u64);
        for slot in &self.slots {
            codec::put_count(&mut bytes, slot.generation);
            bytes.push((u8::from(slot.is_current) * CURRENT) | (u8::from(slot.is_rejected) * REJECTED));
            codec::put_bytes(&mut bytes, slot.share);
        }
        format::record(stamp, owner.clone(), Item::new(), [("entry", Value::Binary(bytes))])
    }

    pub fn keys(&self) -> Result<Item> {
        Reader(self.keys).item()
    }

    pub fn slot(&self, generation: u64) -> Option<Slot<'a>> {
        self.slots.iter().find(|slot| slot.generation == generation).copied()
    }

    pub fn set(&mut self, slot: Slot<'a>) {
        match self.slots.iter_mut().find(|old| old.generation == slot.generation) {
            Some(old) => *old = slot,
            None => self.slots.push(slot),
        }
    }

    /// Whether a change may be older than what a repair took from the table.
    pub fn may_be_undone_by(&self, position: &Position) -> bool {
        self.repaired > 0
            && position
                .at()
                .is_none_or(|at| (at / 1_000_000).cast_unsigned() <= self.repaired.saturating_add(CLOCK_SKEW))
    }

    /// Takes a newer position. Every slot is behind until it is set again, and those of views that
    /// this worker lacks stay so.
    pub fn advance(&mut self, position: &Position) {
        if self.position != *position {
            self.repaired = if self.may_be_undone_by(position) { self.repaired } else { 0 };
            self.position = position.clone();
            self.slots.iter_mut().for_each(|slot| slot.is_current = false);
        }
    }
}
