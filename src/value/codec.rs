//! The compact binary form of values, used for ledger entries and by SQLite.
//!
//! Equal values have equal bytes, so stored contributions are compared without being decoded.

use super::{Item, MAX_DEPTH, Number, Text, Value};
use crate::{Error, Result};

const NULL: u8 = 0;
const FALSE: u8 = 1;
const TRUE: u8 = 2;
const WHOLE: u8 = 3;
const DECIMAL: u8 = 4;
const STRING: u8 = 5;
const BINARY: u8 = 6;
const LIST: u8 = 7;
const MAP: u8 = 8;
const SET: u8 = 9;

pub(crate) fn put_count(out: &mut Vec<u8>, mut count: u64) {
    while count >= 0x80 {
        out.push(count as u8 | 0x80);
        count >>= 7;
    }
    out.push(count as u8);
}

pub(crate) fn put_signed(out: &mut Vec<u8>, whole: i64) {
    put_count(out, ((whole << 1) ^ (whole >> 63)) as u64);
}

pub(crate) fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_count(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

pub(crate) fn put_value(out: &mut Vec<u8>, value: &Value) {
    let mut tagged = |tag, bytes: &[u8]| {
        out.push(tag);
        put_bytes(out, bytes);
    };
    match value {
        Value::String(text) => tagged(STRING, text.as_bytes()),
        Value::Binary(bytes) => tagged(BINARY, bytes),
        Value::Number(number) => match number.to_i64() {
            None => tagged(DECIMAL, number.to_string().as_bytes()),
            Some(whole) => {
                out.push(WHOLE);
                put_signed(out, whole);
            }
        },
        Value::Null => out.push(NULL),
        Value::Bool(flag) => out.push(if *flag { TRUE } else { FALSE }),
        Value::List(values) | Value::Set(values) => {
            out.push(if matches!(value, Value::Set(_)) { SET } else { LIST });
            put_count(out, values.len() as u64);
            values.iter().for_each(|value| put_value(out, value));
        }
        Value::Map(item) => {
            out.push(MAP);
            put_item(out, item);
        }
    }
}

pub(crate) fn put_item(out: &mut Vec<u8>, item: &Item) {
    put_count(out, item.len() as u64);
    for (name, value) in item.sorted() {
        put_bytes(out, name.as_bytes());
        put_value(out, value);
    }
}

pub(crate) fn item_bytes(item: &Item) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    put_item(&mut bytes, item);
    bytes
}

/// Reads what the `put_` functions wrote. Any other bytes are reported as damage.
#[derive(Clone, Copy)]
pub(crate) struct Reader<'a>(pub &'a [u8]);

fn malformed() -> Error {
    Error::damaged("the stored bytes are malformed")
}

impl<'a> Reader<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.0.split_off_first().copied().ok_or_else(malformed)
    }

    pub fn count(&mut self) -> Result<u64> {
        let mut count = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            count |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(count);
            }
        }
        Err(malformed())
    }

    pub fn signed(&mut self) -> Result<i64> {
        self.count().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let length = usize::try_from(self.count()?).map_err(|_| malformed())?;
        self.0.split_off(..length).ok_or_else(malformed)
    }

    pub fn str(&mut self) -> Result<&'a str> {
        str::from_utf8(self.bytes()?).map_err(|_| malformed())
    }

    pub fn value(&mut self) -> Result<Value> {
        self.nested_value(0)
    }

    pub fn item(&mut self) -> Result<Item> {
        self.nested_item(0)
    }

    fn nested_value(&mut self, depth: usize) -> Result<Value> {
        // Bookkeeping wraps users' values, so there is room for more than their limit.
        if depth > 2 * MAX_DEPTH {
            return Err(malformed());
        }
        Ok(match self.byte()? {
            NULL => Value::Null,
            FALSE => Value::Bool(false),
            TRUE => Value::Bool(true),
            WHOLE => self.signed()?.into(),
            DECIMAL => Number::parse_unbounded(self.str()?).map_err(|_| malformed())?.into(),
            STRING => self.str()?.into(),
            BINARY => Value::Binary(self.bytes()?.to_vec()),
            tag @ (LIST | SET) => {
                let values =
                    (0..self.count()?).map(|_| self.nested_value(depth + 1)).collect::<Result<_>>()?;
                if tag == SET { Value::Set(values) } else { Value::List(values) }
            }
            MAP => Value::Map(self.nested_item(depth)?),
            _ => return Err(malformed()),
        })
    }

    fn nested_item(&mut self, depth: usize) -> Result<Item> {
        (0..self.count()?)
            .map(|_| Ok((Text::from(self.str()?), self.nested_value(depth + 1)?)))
            .collect::<Result<_>>()
            .map(Item::from_distinct)
    }
}
