//! One state of one source item, with its contribution to each view. It is made before any I/O.

use std::ops::Range;

use smallvec::SmallVec;

use crate::feed::Position;
use crate::operator::Mapped;
use crate::plan::{Given, Rejection, ViewDef};
use crate::registry::ViewState;
use crate::store::Expect;
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text};

pub(crate) struct ItemChange {
    /// The name of the item's ledger entry.
    pub entry: Text,
    pub origin: Origin,
    pub position: Position,
    /// When the item last changed, in epoch microseconds.
    pub made: Option<i64>,
    /// When the item is known to have been like this, in epoch microseconds.
    pub known_at: Option<i64>,
    /// Whether the table does not have the item.
    pub is_gone: bool,
    /// Whether another change may be the newer one, and nothing says which.
    pub is_ambiguous: bool,
    /// Whether it is only a best guess that this is the newest of its batch's changes to the item.
    pub is_disputed: bool,
    /// One for each view that has no outcome yet.
    pub contributions: SmallVec<[NewContribution; 6]>,
    /// The encoded keys, then the contributions. They share one allocation, since there is one of these per
    /// record.
    bytes: Vec<u8>,
    keys_end: usize,
}

/// Where a state of an item comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    Feed,
    /// A scan or an export.
    Snapshot,
    /// It is no state at all, but a request to empty the slots that have passed their retention.
    Expiry,
    /// A request to empty the slots of a kept expiry, whose item is being forgotten.
    Erasure,
    /// The rows of other stages. The commit's pending record has the item worked out again.
    Derived,
    /// The table. It is read after the entry, so its item is at least as new as any change that the entry
    /// has.
    Reread {
        /// The entry as it stood when the table was read, or `None` if that is still to do.
        entry_then: Option<Expect>,
        /// A repair does not trust that a row is right because its slot is.
        is_repair: bool,
    },
}

impl Origin {
    pub const REREAD: Self = Self::Reread { entry_then: None, is_repair: false };
    pub const REPAIR: Self = Self::Reread { entry_then: None, is_repair: true };

    pub fn is_repair(self) -> bool {
        matches!(self, Self::Reread { is_repair: true, .. })
    }
}

/// One of an item's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SlotId {
    pub view: u32,
    /// Which of a derived item's contributions. It is 0 for a source item.
    pub ordinal: u32,
}

/// What this state of the item gives to one slot.
pub(crate) struct NewContribution {
    pub view: u32,
    pub ordinal: u32,
    pub mapping: Mapping,
    /// Empty if the item is not in the view.
    bytes: Range<u32>,
}

/// What came of mapping the item, besides the bytes.
pub(crate) enum Mapping {
    Plain,
    WholeRow(Box<Item>),
    Rejected(Box<str>),
    RejectedDerived(Box<Rejection>),
    Failed(Box<Error>),
}

impl NewContribution {
    pub fn slot(&self) -> SlotId {
        SlotId { view: self.view, ordinal: self.ordinal }
    }

    pub fn whole_row(&self) -> Option<&Item> {
        if let Mapping::WholeRow(row) = &self.mapping { Some(row) } else { None }
    }

    pub fn rejection(&self) -> Option<&str> {
        match &self.mapping {
            Mapping::Rejected(reason) => Some(reason),
            Mapping::RejectedDerived(rejection) => Some(&rejection.reason),
            _ => None,
        }
    }

    pub fn failure(&self) -> Option<&Error> {
        if let Mapping::Failed(error) = &self.mapping { Some(error) } else { None }
    }

    fn range(&self) -> Range<usize> {
        self.bytes.start as usize..self.bytes.end as usize
    }
}

impl ItemChange {
    pub fn new(entry: Text, keys: &Item, origin: Origin, position: Position) -> Self {
        let mut bytes = Vec::with_capacity(160);
        codec::put_item(&mut bytes, keys);
        let (made, keys_end) = (position.at(), bytes.len());
        Self {
            entry,
            origin,
            position,
            made,
            known_at: made,
            is_gone: false,
            is_ambiguous: false,
            is_disputed: false,
            contributions: SmallVec::new(),
            bytes,
            keys_end,
        }
    }

    /// Works out what the item gives to the picked views. With no image it is gone, and gives nothing.
    pub fn map(
        &mut self,
        views: &[ViewDef],
        picked: impl IntoIterator<Item = u32>,
        keys: &Item,
        image: Result<Option<&Item>, &Error>,
    ) {
        self.is_gone = matches!(image, Ok(None));
        for view in picked {
            let start = self.bytes.len() as u32;
            let mapping = match image {
                Ok(Some(item)) => self.map_for(&views[view as usize], keys, item),
                Ok(None) => Mapping::Plain,
                Err(error) => Mapping::Failed(error.clone().into()),
            };
            self.contributions.push(NewContribution {
                view,
                ordinal: 0,
                mapping,
                bytes: start..self.bytes.len() as u32,
            });
        }
    }

    /// Adds a contribution of a derived item.
    pub fn give(&mut self, view: u32, Given { ordinal, bytes, rejection }: Given) {
        let (start, mapping) = (
            self.bytes.len() as u32,
            rejection.map_or(Mapping::Plain, |why| Mapping::RejectedDerived(why.into())),
        );
        self.bytes.extend(bytes);
        self.contributions.push(NewContribution {
            view,
            ordinal,
            mapping,
            bytes: start..self.bytes.len() as u32,
        });
    }

    fn map_for(&mut self, view: &ViewDef, keys: &Item, item: &Item) -> Mapping {
        let start = self.bytes.len();
        let without_bytes = match view.map(keys, item, self.made, &mut self.bytes) {
            Ok(Mapped::Contribution) => return Mapping::Plain,
            Ok(Mapped::WholeRow(row)) => return Mapping::WholeRow(row.into()),
            Ok(Mapped::Nothing) => Mapping::Plain,
            Ok(Mapped::Rejected(reason)) => Mapping::Rejected(reason.into()),
            Err(error) => Mapping::Failed(error.into()),
        };
        self.bytes.truncate(start);
        without_bytes
    }

    /// Empties the contributions that have passed their retention, so that expired rows do not come back.
    /// With `rejects`, that is reported as a rejection.
    pub fn drop_expired(&mut self, views: &[ViewDef], states: &[ViewState], rejects: bool) {
        for contribution in &mut self.contributions {
            let view = &views[contribution.view as usize];
            let Some(horizon) = view.horizon(states[contribution.view as usize].watermark) else { continue };
            if view.has_expired(&self.bytes[contribution.range()], Some(horizon)) {
                let end = crate::time::at(horizon).unwrap_or_default();
                let reason = format!("it is older than the retention, which ends at {end}");
                contribution.mapping =
                    if rejects { Mapping::Rejected(reason.into()) } else { Mapping::Plain };
                contribution.bytes = 0..0;
            }
        }
    }

    pub fn contribution_to(&self, slot: SlotId) -> Option<&NewContribution> {
        self.contributions.iter().find(|contribution| contribution.slot() == slot)
    }

    pub fn bytes_of(&self, contribution: &NewContribution) -> &[u8] {
        &self.bytes[contribution.range()]
    }

    /// Those of the contribution at this place in the list.
    pub fn bytes_mut(&mut self, index: usize) -> &mut [u8] {
        &mut self.bytes[self.contributions[index].range()]
    }

    pub fn encoded_keys(&self) -> &[u8] {
        &self.bytes[..self.keys_end]
    }

    pub fn keys(&self) -> Item {
        Reader(self.encoded_keys()).item().unwrap_or_default()
    }
}
