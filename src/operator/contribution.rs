//! What one item gives to one view, and how that is made.

use std::borrow::Borrow;

use crate::value::RowKey;
use crate::value::codec::{self, Reader};
use crate::{Item, Result, Value};

/// The number of any of these is encoded in one byte, so a key can be changed in place.
pub(crate) const MOST_PARTIALS: u8 = 64;

/// A contribution as the ledger stores it: the row's key with its length, then the operator's payload.
#[derive(Clone, Copy)]
pub(crate) struct Contribution<'a> {
    pub key: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Contribution<'a> {
    /// Starts a contribution. The caller appends the payload. `partition` is how many parts make up `pk`.
    pub fn put_key(out: &mut Vec<u8>, parts: &[impl Borrow<Value>], partition: Option<usize>) {
        let start = out.len();
        out.push(0);
        codec::put_count(out, partition.map_or(0, |count| count as u64 + 1));
        parts.iter().for_each(|part| codec::put_value(out, part.borrow()));
        // Nearly every key's length fits the one byte that was left for it.
        match u8::try_from(out.len() - start - 1) {
            Ok(length @ ..0x80) => out[start] = length,
            _ => {
                let key = out.split_off(start);
                codec::put_bytes(out, &key[1..]);
            }
        }
    }

    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let mut reader = Reader(bytes);
        Ok(Self { key: reader.bytes()?, payload: reader.0 })
    }

    /// In a stage that is spread, a key's last part is the number of its partial row. This is where that is.
    fn place_of_partial(bytes: &[u8]) -> Option<usize> {
        let Contribution { key, payload } = Contribution::parse(bytes).ok()?;
        (!key.is_empty()).then(|| bytes.len() - payload.len() - 1)
    }

    /// `None` for an empty contribution.
    pub fn partial(bytes: &[u8]) -> Option<u8> {
        Self::place_of_partial(bytes).map(|place| bytes[place] >> 1)
    }

    pub fn set_partial(bytes: &mut [u8], number: u8) {
        // Integers are stored in zigzag order.
        Self::place_of_partial(bytes).into_iter().for_each(|place| bytes[place] = number << 1);
    }

    /// The values that make up an encoded key, and where the named view stores that row.
    pub fn decode_key(key: &[u8], view: &str) -> Result<(Vec<Value>, RowKey)> {
        let mut reader = Reader(key);
        let partition = reader.count()?.checked_sub(1).map(|count| count as usize);
        let mut parts = Vec::new();
        while !reader.is_empty() {
            parts.push(reader.value()?);
        }
        let row = RowKey::new(view, &parts, partition)?;
        Ok((parts, row))
    }

    /// Where the named view stores the row that this goes to.
    pub fn row(self, view: &str) -> Result<RowKey> {
        Self::decode_key(self.key, view).map(|(_, row)| row)
    }
}

/// Whether a contribution goes into its row or comes out of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Weight {
    Add = 1,
    Retract = -1,
}

/// A contribution on its way into or out of a row.
#[derive(Clone, Copy)]
pub(crate) struct Weighted<'a> {
    pub weight: Weight,
    pub payload: &'a [u8],
    /// Tells its item from the others in side state, so that equal values get a record each.
    pub item_id: u64,
    /// The row itself, if the mapper gave [one](Mapped::WholeRow).
    pub whole_row: Option<&'a Item>,
}

/// What a [`Mapper`] made of an item.
pub(crate) enum Mapped {
    /// The item is not in the view.
    Nothing,
    /// The view cannot take the item, for this reason.
    Rejected(String),
    /// A contribution was written.
    Contribution,
    /// A contribution was written, and its row is this item's alone. The payload is only a digest of the
    /// row, which keeps the ledger small.
    WholeRow(Item),
}

/// The function from an item to its contribution.
pub(crate) trait Mapper: Send + Sync {
    /// Appends the item's [`Contribution`] to `out`. If it has none, the caller discards what was appended.
    fn map(&self, keys: &Item, item: &Item, out: &mut Vec<u8>) -> Result<Mapped>;
}
