//! Row keys and their text form. docs/internals/formats.md describes it for readers in other languages.

use std::fmt::{self, Write};

use sha2::{Digest, Sha256};

use super::{Number, Text, Value};
use crate::{Error, Result};

const MAX_PK: usize = 2048;
const MAX_SK: usize = 1024;
/// How much of an overlong key is kept before its hash.
const KEPT: usize = 900;

/// Which row of a projection: one or more parts, each a string, number, boolean, bytes or NULL.
///
/// ```
/// use rowfold::Key;
///
/// let key = Key::new("alice").and("2026-01-01");
/// assert_eq!(key.locate("daily")?, ("daily#alice".into(), "2026-01-01".into()));
/// # Ok::<(), rowfold::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub(crate) parts: Vec<Value>,
    /// How many leading parts make up `pk`, or `None` for a raw key.
    pub(crate) partition: Option<usize>,
}

impl Key {
    /// A key whose first part picks the partition.
    pub fn new(part: impl Into<Value>) -> Self {
        Self { parts: vec![part.into()], partition: Some(1) }
    }

    /// The key of a projection's only row. Parts added to it all share one partition.
    pub fn single() -> Self {
        Self { parts: Vec::new(), partition: Some(0) }
    }

    /// Exactly this `pk` and `sk`, with no prefix and no escaping.
    pub fn raw(pk: impl Into<Text>, sk: impl Into<Text>) -> Self {
        Self { parts: vec![pk.into().into(), sk.into().into()], partition: None }
    }

    /// Adds a part to the sort key.
    #[must_use]
    pub fn and(mut self, part: impl Into<Value>) -> Self {
        self.parts.push(part.into());
        self
    }

    /// Makes all the parts so far pick the partition.
    #[must_use]
    pub fn as_partition(mut self) -> Self {
        self.partition = self.partition.map(|_| self.parts.len());
        self
    }

    /// The `pk` and `sk` under which the named projection stores this row.
    pub fn locate(&self, projection: &str) -> Result<(String, String)> {
        RowKey::new(projection, &self.parts, self.partition).map(|key| (key.pk.into(), key.sk.into()))
    }
}

/// A row's `pk` and `sk`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct RowKey {
    pub pk: Text,
    pub sk: Text,
}

impl RowKey {
    pub fn new(projection: &str, parts: &[Value], partition: Option<usize>) -> Result<Self> {
        let Some(partition) = partition else { return Self::raw(parts) };
        let (in_pk, in_sk) = parts.split_at(partition.min(parts.len()));
        let pk = encode_parts(projection, in_pk)?;
        let mut sk = Text::default();
        for (index, part) in in_sk.iter().enumerate() {
            if index > 0 {
                sk.push('#');
            }
            encode_part(&mut sk, part, true)?;
        }
        Ok(Self { pk, sk: if in_sk.is_empty() { "#".into() } else { shorten(sk, MAX_SK) } })
    }

    fn raw(parts: &[Value]) -> Result<Self> {
        match parts {
            [Value::String(pk), Value::String(sk)]
                if (1..=MAX_PK).contains(&pk.len()) && (1..=MAX_SK).contains(&sk.len()) =>
            {
                Ok(Self { pk: pk.clone(), sk: sk.clone() })
            }
            _ => Err(Error::poison(format_args!(
                "a raw key is a pk of 1 to {MAX_PK} bytes and an sk of 1 to {MAX_SK}, with no further parts"
            ))),
        }
    }
}

/// A partition key: the prefix as it is, then each part after a `#`.
pub(crate) fn encode_parts<'a>(prefix: &str, parts: impl IntoIterator<Item = &'a Value>) -> Result<Text> {
    let mut text = Text::from(prefix);
    for part in parts {
        text.push('#');
        encode_part(&mut text, part, false)?;
    }
    Ok(shorten(text, MAX_PK))
}

/// One part as it stands in a sort key, at any length.
pub(crate) fn sortable(part: &Value) -> Result<Text> {
    let mut text = Text::default();
    encode_part(&mut text, part, true).map(|()| text)
}

/// Strings escape every byte up to `%`. That keeps their order, puts the `#` between parts below
/// all of them, and frees `!` and `$` to mark the other types.
fn encode_part(out: &mut Text, part: &Value, sortable: bool) -> Result<()> {
    let written = match part {
        Value::String(text) if text.is_empty() => out.write_str("%"),
        Value::String(text) if text.bytes().all(|byte| byte > b'%') => out.write_str(text),
        Value::String(text) => text.chars().try_for_each(|c| match c {
            ..='%' => write!(out, "%{:02X}", c as u32),
            _ => out.write_char(c),
        }),
        Value::Null => out.write_str("!"),
        Value::Bool(flag) => write!(out, "!{flag}"),
        Value::Binary(bytes) => out.write_str("!x").and_then(|()| write_hex(out, bytes)),
        Value::Number(number) => {
            number.check_storable()?;
            if sortable { write_sortable(out, number) } else { write!(out, "${number}") }
        }
        other => return Err(Error::poison(format_args!("{} cannot be part of a key", other.type_name()))),
    };
    written.map_err(Error::poison)
}

pub(super) fn write_sortable(out: &mut Text, number: &Number) -> fmt::Result {
    let (digits, magnitude) = number.digits();
    if *number == Number::ZERO {
        out.write_str("$350")
    } else if number.is_negative() {
        write!(out, "${:03}.{}~", 200 - magnitude, complement(&digits))
    } else {
        write!(out, "${}.{digits}", 500 + magnitude)
    }
}

/// The parts that a view's row was keyed by. A key that was shortened has lost some, and gives its hash.
pub(crate) fn decode_parts(pk: &str, sk: &str) -> Vec<Value> {
    let in_pk = pk.split('#').skip(1).map(|part| decode_part(part, false));
    let in_sk = sk.split('#').filter(|_| sk != "#").map(|part| decode_part(part, true));
    let is_whole = !pk.contains("%%") && !sk.contains("%%");
    let parts = is_whole.then(|| in_pk.chain(in_sk).collect()).flatten();
    parts.unwrap_or_else(|| vec![Value::Binary(Sha256::digest(format!("{}:{pk}{sk}", pk.len())).to_vec())])
}

fn decode_part(part: &str, sortable: bool) -> Option<Value> {
    let byte = |hex: &str| u8::from_str_radix(hex.get(..2)?, 16).ok();
    Some(match (part, part.split_at_checked(1)) {
        ("%", _) => "".into(),
        ("!", _) => Value::Null,
        ("!true" | "!false", _) => (part == "!true").into(),
        (_, Some(("!", hex))) => {
            Value::Binary((1..hex.len()).step_by(2).map(|at| byte(hex.get(at..)?)).collect::<Option<_>>()?)
        }
        (_, Some(("$", number))) if sortable => read_sortable(number)?.into(),
        (_, Some(("$", number))) => number.parse::<Number>().ok()?.into(),
        _ => {
            let mut pieces = part.split('%');
            let mut text = Text::from(pieces.next()?);
            for piece in pieces {
                text.push(byte(piece)?.into());
                text.push_str(piece.get(2..)?);
            }
            text.into()
        }
    })
}

pub(super) fn read_sortable(text: &str) -> Option<Number> {
    let Some((place, digits)) = text.split_once('.') else { return Some(Number::ZERO) };
    let place: i64 = place.parse().ok()?;
    match digits.strip_suffix('~') {
        Some(digits) => format!("-0.{}e{}", complement(digits), 200 - place),
        None => format!("0.{digits}e{}", place - 500),
    }
    .parse()
    .ok()
}

fn complement(digits: &str) -> String {
    digits.bytes().filter(u8::is_ascii_digit).map(|digit| char::from(b'9' - digit + b'0')).collect()
}

fn write_hex(out: &mut Text, bytes: &[u8]) -> fmt::Result {
    bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}"))
}

pub(crate) fn shorten(key: Text, limit: usize) -> Text {
    if key.len() <= limit {
        return key;
    }
    let mut short = Text::from(&key[..key.floor_char_boundary(KEPT)]);
    short.push_str("%%");
    // Writing to a string cannot fail.
    let _ = write_hex(&mut short, &Sha256::digest(key.as_bytes()));
    short
}

/// Text that sorts rows by their key parts. Only numbers in `pk` are not in that order already.
pub(crate) fn natural_order(pk: &str, sk: &str) -> Text {
    let mut order = Text::default();
    for part in pk.split('#') {
        match part.strip_prefix('$').and_then(|number| number.parse().ok()) {
            Some(number) => drop(write_sortable(&mut order, &number)),
            None => order.push_str(part),
        }
        order.push('#');
    }
    order + sk
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_key_are_read_back_from_its_text() {
        let numbers = ["0", "7", "-7", "120", "0.05", "-0.0019", "1e125", "-9.99e-128"]
            .map(|text| Value::from(text.parse::<Number>().unwrap()));
        let texts = ["", "a", "#", "%", "%%23", "!x", "$1", "é \0#é"].map(Value::from);
        let others =
            [Value::Null, true.into(), false.into(), Value::Binary(vec![]), Value::Binary(vec![0, 255])];
        let all = [&numbers[..], &texts, &others].concat();
        for parts in all.iter().flat_map(|a| all.iter().map(move |b| vec![a.clone(), b.clone()])) {
            for partition in 0..=2 {
                let RowKey { pk, sk } = RowKey::new("v", &parts, Some(partition)).unwrap();
                assert_eq!(decode_parts(&pk, &sk), parts, "{pk} {sk}");
            }
        }
    }

    #[test]
    fn keys_that_were_shortened_stay_apart() {
        let [a, b] = ["a", "b"].map(|end| {
            let RowKey { pk, sk } =
                RowKey::new("v", &[Value::from("x".repeat(3000) + end)], Some(0)).unwrap();
            decode_parts(&pk, &sk)
        });
        assert_ne!(a, b);
    }
}
