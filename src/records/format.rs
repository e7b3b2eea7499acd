//! The bookkeeping on rows, and the version that every stored record carries.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::environment::Stamp;
use crate::store::{Address, Record};
use crate::{Error, Item, Result, Text, Value};

/// The version of every stored format but that of some catalogs. docs/internals/formats.md describes them.
pub(crate) const FORMAT: u64 = 1;

/// Refuses a record of a newer release, and one that no release wrote.
pub(crate) fn check(address: &Address, record: &Record) -> Result<()> {
    match record.meta.count("format") {
        Some(FORMAT) => Ok(()),
        Some(newer @ 2..) => Err(Error::newer_format(format_args!("`{address}`"), newer)),
        _ => Err(Error::damaged(format_args!("`{address}` has lost its bookkeeping; run `rowfold repair`"))),
    }
}

/// Like [`check`], but lets a record pass that has lost its bookkeeping. To a reader that is still a row.
pub(crate) fn refuse_newer(address: &Address, record: &Record) -> Result<()> {
    check(address, record).or_else(|error| if error.is_poison() { Ok(()) } else { Err(error) })
}

/// The generation of the view that wrote a row or a record of side state.
pub(crate) fn generation_of(record: &Record) -> Option<u64> {
    record.meta.count("generation")
}

/// A record in the current format. Fields that are NULL are left out.
pub(crate) fn record<const N: usize>(
    stamp: Stamp,
    owner: Text,
    columns: Item,
    fields: [(&'static str, Value); N],
) -> Record {
    let fields = [("format", FORMAT.into())].into_iter().chain(fields).filter(|(_, value)| !value.is_null());
    let mut meta = Vec::with_capacity(N + 1);
    meta.extend(fields.map(|(name, value)| (Text::const_new(name), value)));
    Record { token: stamp.token, owner, columns, meta: Item::from_distinct(meta) }
}

/// A bookkeeping record with a struct's fields.
pub(crate) fn encode(stamp: Stamp, owner: &str, fields: &impl Serialize) -> Result<Record> {
    let meta = Item::from_serde(fields)?.with("format", FORMAT);
    Ok(Record { token: stamp.token, owner: owner.into(), columns: Item::new(), meta })
}

pub(crate) fn decode<T: DeserializeOwned>(address: &Address, record: &Record) -> Result<T> {
    check(address, record)?;
    record.meta.parse().map_err(|error| Error::damaged(format_args!("`{address}` is damaged: {error}")))
}

/// Refuses to touch a row of another projection, which raw keys make possible.
pub(crate) fn check_owner(address: &Address, record: &Record, projection: &str) -> Result<()> {
    if record.owner == projection || record.meta.is_empty() {
        return Ok(());
    }
    Err(Error::poison(format_args!(
        "the row `{address}` belongs to `{}`; give this projection keys of its own",
        record.owner
    )))
}

/// A row's write counter and creation time, for the write that follows `before`.
pub(crate) fn history(before: Option<&Record>, is_new: bool, stamp: Stamp) -> [(&'static str, Value); 2] {
    let writes = before.and_then(|record| record.meta.count("writes")).unwrap_or(0).saturating_add(1);
    let created = before.filter(|_| !is_new).and_then(|record| record.meta.get("created").cloned());
    [("writes", writes.into()), ("created", created.unwrap_or_else(|| stamp.now.as_millisecond().into()))]
}
