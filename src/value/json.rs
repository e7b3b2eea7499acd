//! Values as plain JSON, with numbers kept exact. Bytes are base64 strings and sets are arrays.

use std::fmt::{self, Display, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::{Item, MAX_DEPTH, Value};
use crate::{Error, Result};

/// The value as JSON.
impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::String(text) => write_string(f, text),
            Self::Binary(bytes) => write!(f, "\"{}\"", BASE64_STANDARD.encode(bytes)),
            Self::Map(item) => item.fmt(f),
            Self::List(values) | Self::Set(values) => {
                f.write_char('[')?;
                for (index, value) in values.iter().enumerate() {
                    write!(f, "{}{value}", if index > 0 { "," } else { "" })?;
                }
                f.write_char(']')
            }
        }
    }
}

/// The item as a JSON object.
impl Display for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('{')?;
        for (index, (name, value)) in self.iter().enumerate() {
            if index > 0 {
                f.write_char(',')?;
            }
            write_string(f, name)?;
            f.write_char(':')?;
            value.fmt(f)?;
        }
        f.write_char('}')
    }
}

fn write_string(f: &mut fmt::Formatter<'_>, text: &str) -> fmt::Result {
    f.write_str(&serde_json::to_string(text).map_err(|_| fmt::Error)?)
}

impl Value {
    /// Reads plain JSON, keeping every digit of its numbers.
    pub fn from_json(json: &str) -> Result<Self> {
        parse(serde_json::from_str(json).map_err(Error::input)?, 0)
    }
}

/// serde_json would round numbers to floats, so each level is split into raw parts first.
fn parse(raw: &RawValue, depth: usize) -> Result<Value> {
    fn split<'a, T: serde::Deserialize<'a>>(json: &'a str) -> Result<T> {
        serde_json::from_str(json).map_err(Error::input)
    }
    if depth > MAX_DEPTH + 1 {
        return Err(Error::input(format_args!("the JSON nests deeper than {MAX_DEPTH} levels")));
    }
    let json = raw.get();
    Ok(match json.as_bytes().first() {
        Some(b'{') => {
            let parts: Vec<(String, &RawValue)> = split::<Entries<'_>>(json)?.0.into_iter().collect();
            Value::Map(
                parts
                    .into_iter()
                    .map(|(name, raw)| Ok((name, parse(raw, depth + 1)?)))
                    .collect::<Result<_>>()?,
            )
        }
        Some(b'[') => {
            let parts: Vec<&RawValue> = split(json)?;
            Value::List(parts.into_iter().map(|raw| parse(raw, depth + 1)).collect::<Result<_>>()?)
        }
        Some(b'"') => split::<String>(json)?.into(),
        Some(b'n') => Value::Null,
        Some(b't' | b'f') => Value::Bool(json == "true"),
        _ => Value::Number(json.parse()?),
    })
}

/// An object's members, in the order written.
struct Entries<'a>(IndexMap<String, &'a RawValue>);

impl<'de> serde::Deserialize<'de> for Entries<'de> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(IndexMap::new()))
    }
}

impl<'de> serde::de::Visitor<'de> for Entries<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: serde::de::MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, raw)) = map.next_entry()? {
            self.0.insert(name, raw);
        }
        Ok(self)
    }
}

/// Whether a value comes back the same from a SQL database's JSON.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) fn survives(value: &Value) -> bool {
    match value {
        Value::Binary(_) | Value::Set(_) => false,
        Value::String(text) => !text.contains('\0'),
        Value::List(values) => values.iter().all(survives),
        Value::Map(item) => item.iter().all(|(name, value)| !name.contains('\0') && survives(value)),
        _ => true,
    }
}

/// What is left of a value in a SQL database's JSON.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) fn flatten(value: &Value) -> Value {
    match value {
        Value::Binary(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::String(text) => without_nul(text).into(),
        Value::List(values) | Value::Set(values) => Value::List(values.iter().map(flatten).collect()),
        Value::Map(item) => {
            Value::Map(item.iter().map(|(name, value)| (without_nul(name), flatten(value))).collect())
        }
        _ => value.clone(),
    }
}

/// Postgres takes no NUL, in JSON or in text.
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub(crate) fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}
