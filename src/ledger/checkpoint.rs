//! How far a fold has got in a stream, as it is stored: on the row, or in the stream's ledger entry.

use crate::projection::FoldDef;
use crate::records::{Stamp, format};
use crate::store::{Address, Record};
use crate::{Error, Item, Result, StreamId, Value};

/// What streams' ledger entries are listed under.
pub(crate) const STREAMS: &str = "streams";

pub(crate) fn entry_address(stream: &StreamId) -> Result<Address> {
    super::address::of_stream("stream", stream)
}

/// The record that keeps a fold's checkpoint for a stream. `None` if the fold gives the stream no row.
pub(crate) fn address(fold: &FoldDef, stream: &StreamId) -> Result<Option<Address>> {
    if fold.keyed_by_stream {
        Ok(fold.row_of_stream(stream)?.map(Address::row))
    } else {
        entry_address(stream).map(Some)
    }
}

/// The version on a row that keeps its own checkpoint.
pub(crate) fn version_on(row: &Record) -> Option<u64> {
    row.meta.count("version")
}

/// The version that each fold has reached, by the fold's name.
pub(crate) fn entry_slots<'a>(address: &Address, entry: &'a Record) -> Result<&'a Item> {
    format::check(address, entry)?;
    match entry.meta.get("slots") {
        Some(Value::Map(slots)) if slots.iter().all(|(_, version)| version.as_u64().is_some()) => Ok(slots),
        _ => {
            Err(Error::damaged(format_args!("the ledger entry `{address}` is damaged; run `rowfold repair`")))
        }
    }
}

pub(crate) fn entry(stream: &StreamId, slots: Item, stamp: Stamp) -> Record {
    format::record(
        stamp,
        STREAMS.into(),
        Item::new(),
        [("stream", stream.to_text().into()), ("slots", slots.into())],
    )
}

/// The stream that a row or an entry keeps the checkpoint of.
pub(crate) fn stream_of(record: &Record) -> Option<StreamId> {
    record.meta.text("stream")?.parse().ok()
}

/// The last version that a fold has taken from a stream, given the record that keeps it.
pub(crate) fn version(
    fold: &FoldDef,
    stream: &StreamId,
    address: &Address,
    record: Option<&Record>,
) -> Result<Option<u64>> {
    let Some(record) = record else { return Ok(None) };
    if !fold.keyed_by_stream {
        return Ok(entry_slots(address, record)?.count(&fold.name));
    }
    check_row(fold, address, record)?;
    match (stream_of(record), version_on(record)) {
        (Some(owner), Some(version)) if owner == *stream => Ok(Some(version)),
        (Some(owner), Some(_)) => Err(second_stream(address, &owner)),
        _ => Err(Error::damaged(format_args!(
            "the row `{address}` has lost its checkpoint; run `rowfold repair`"
        ))),
    }
}

pub(crate) fn second_stream(address: &Address, owner: &StreamId) -> Error {
    Error::poison(format_args!(
        "the row `{address}` belongs to the stream `{owner}`; for streams to share rows, make the fold's `KeyedBy` an `Event`"
    ))
}

/// Refuses a row that a view made, or a fold with another `KeyedBy`. Such a fold would find no checkpoints,
/// and fold everything a second time.
pub(crate) fn check_row(fold: &FoldDef, address: &Address, row: &Record) -> Result<()> {
    format::check_owner(address, row, &fold.name)?;
    format::check(address, row)?;
    let sign_of_the_other_keying = if fold.keyed_by_stream { "shared" } else { "stream" };
    if row.meta.get("generation").or(row.meta.get(sign_of_the_other_keying)).is_some() {
        return Err(Error::misuse(format_args!(
            "the row `{address}` was made by another kind of projection named `{}`; give this one a new name",
            fold.name
        )));
    }
    Ok(())
}

/// A fold's row. `checkpoint` is for a row that keeps its own.
pub(crate) fn row(
    fold: &FoldDef,
    columns: Item,
    checkpoint: Option<(&StreamId, u64)>,
    [writes, created]: [(&'static str, Value); 2],
    stamp: Stamp,
) -> Record {
    let (stream, version) = checkpoint.map(|(stream, version)| (stream.to_text(), version)).unzip();
    let shared = ("shared", checkpoint.is_none().then_some(true).into());
    format::record(
        stamp,
        fold.name.clone(),
        columns,
        [("stream", stream.into()), ("version", version.into()), shared, writes, created],
    )
}
