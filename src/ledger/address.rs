//! Where the records of a table's items are, and those of a stream.

use crate::feed::Position;
use crate::store::Address;
use crate::value::{encode_parts, name_of};
use crate::{Item, Result, StreamId, Text, Value};

const ITEM: &str = "item";
const EXPIRED: &str = "expired";

pub(super) fn of_stream(prefix: &str, stream: &StreamId) -> Result<Address> {
    Ok(Address::state(encode_parts(prefix, [&stream.kind().into(), &stream.id().into()])?, "#"))
}

/// Where an aggregate keeps the snapshot of a stream.
pub(crate) fn snapshot_address(stream: &StreamId) -> Result<Address> {
    of_stream("snapshot", stream)
}

/// The name of a source item's entry is its partition key.
pub(crate) fn entry_address(name: impl Into<Text>) -> Address {
    let name = name.into();
    super::derived::address(&name).unwrap_or_else(|| Address::state(name, "#"))
}

/// Whether this names the entry of an item that can be read from its table. The entry of a kept expiry does
/// not: its item is gone for good.
pub(crate) fn is_item_entry(name: &str) -> bool {
    name.strip_prefix(ITEM).is_some_and(|rest| rest.starts_with('#'))
}

/// The entries of one table.
pub(crate) struct ItemLedger {
    /// What they are listed under.
    pub owner: Text,
    /// The same for the forgotten ones.
    pub owner_of_forgotten: Text,
    table: Value,
    prefix: Text,
}

impl ItemLedger {
    pub fn of(table: &str) -> Result<Self> {
        let [owner, owner_of_forgotten] = ["items:", "forgotten:"].map(|kind| Text::from(kind) + table);
        let table = Value::from(table);
        Ok(Self { owner, owner_of_forgotten, prefix: encode_parts(ITEM, [&table])?, table })
    }

    pub fn entry_name(&self, keys: &Item) -> Result<Text> {
        encode_parts(&self.prefix, keys.sorted().into_iter().map(|(_, value)| value))
    }

    /// Where `forget` moves an item's entry, less its keys and slots. The hash keeps the key out of the store.
    pub fn forgotten_address(&self, keys: &Item) -> Result<Address> {
        Ok(Address::state(format!("forgotten#{}", name_of(&[&self.entry_name(keys)?])), "#"))
    }

    /// An expiry that a view keeps has an entry of its own. In the item's entry it would be lost when it
    /// overtakes the item's insert, or when the key is used again.
    pub fn expiry_entry_name(&self, keys: &Item, position: &Position) -> Result<Text> {
        // The stream's label is left out, since the same record has none when it comes from `get-records`.
        let sequence = position.to_string().into();
        let key_values = keys.sorted().into_iter().map(|(_, value)| value);
        encode_parts(EXPIRED, [&self.table].into_iter().chain(key_values).chain([&sequence]))
    }

    /// The name of the item's own entry, if this names one of the table's kept expiries.
    pub fn item_of_expiry(&self, name: &str) -> Option<Text> {
        let (parts, _sequence) = name.strip_prefix(EXPIRED)?.rsplit_once('#')?;
        Some(Text::from(ITEM) + parts).filter(|item| item.starts_with(&*self.prefix))
    }
}
