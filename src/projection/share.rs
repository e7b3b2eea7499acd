use crate::value::RowKey;
use crate::value::codec::{self, Reader};
use crate::{Result, Value};

/// What one item gives to one view, as the ledger stores it: a row's key, then the view's own bytes.
#[derive(Clone, Copy)]
pub(crate) struct Share<'a> {
    pub key: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Share<'a> {
    /// Starts a share. The caller appends the payload.
    pub fn put_key(out: &mut Vec<u8>, parts: &[impl std::borrow::Borrow<Value>], partition: Option<usize>) {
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

    /// The key's parts, and where the named view stores its row.
    pub fn row(key: &[u8], view: &str) -> Result<(Vec<Value>, RowKey)> {
        let mut reader = Reader(key);
        let partition = reader.count()?.checked_sub(1).map(|count| count as usize);
        let mut parts = Vec::new();
        while !reader.is_empty() {
            parts.push(reader.value()?);
        }
        let row = RowKey::new(view, &parts, partition)?;
        Ok((parts, row))
    }
}
