//! A record for a SQL database: its columns as plain JSON, and the rest as bytes.
//!
//! The columns that JSON cannot hold exactly are repeated after the bookkeeping, and believed for as
//! long as they agree with the JSON. So an edit by hand is never hidden.

use super::Record;
use crate::Text;
use crate::value::Map;
use crate::value::codec::{self, Reader};
use crate::value::json;
use crate::{Item, Value};

/// Gives the JSON, or `None` for no columns. `meta` is overwritten with the bytes.
pub(super) fn encode(record: &Record, meta: &mut Vec<u8>) -> Option<String> {
    meta.clear();
    codec::put_item(meta, &record.meta);
    let inexact = record.columns.iter().filter(|(name, value)| name.contains('\0') || !json::survives(value));
    let exact: Item = inexact.map(|(name, value)| (name, value.clone())).collect();
    if exact.is_empty() {
        return (!record.columns.is_empty()).then(|| record.columns.to_string());
    }
    codec::put_item(meta, &exact);
    Some(json::flatten(&record.columns.clone().into()).to_string())
}

/// The columns and the bookkeeping. What was mangled by hand has neither, which the engine calls damage.
pub(super) fn decode(columns: Option<&[u8]>, meta: &[u8]) -> (Item, Item) {
    let read = || {
        let columns = match columns.map(|json| Value::from_json(str::from_utf8(json).ok()?).ok()) {
            None => Item::new(),
            Some(Some(Value::Map(columns))) => columns,
            Some(_) => return None,
        };
        let mut reader = Reader(meta);
        let meta = reader.item().unwrap_or_default();
        if reader.is_empty() {
            return Some((columns, meta));
        }
        let mut exact: Map<_, _> =
            reader.item().ok()?.into_iter().map(|column| (json::without_nul(&column.0), column)).collect();
        let restore = |(name, value): (Text, Value)| {
            exact.remove(&*name).filter(|(_, exact)| json::flatten(exact) == value).unwrap_or((name, value))
        };
        Some((columns.into_iter().map(restore).collect(), meta))
    };
    read().unwrap_or_default()
}
