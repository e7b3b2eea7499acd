//! Items, exact numbers and keys. No I/O.

pub(crate) mod codec;
mod de;
#[cfg(feature = "sql")]
mod encoding;
mod item;
pub(crate) mod json;
mod key;
mod kind;
mod number;
mod ser;
pub(crate) mod typed_json;

pub(crate) use de::{from_map, from_value, from_variant, names_of};
#[cfg(feature = "sql")]
pub(crate) use encoding::utf8;
pub use item::Item;
pub use key::Key;
pub(crate) use key::{RowKey, encode_parts, natural_order, shorten, sortable, stable_hash};
pub use kind::ColumnKind;
pub(crate) use kind::kind_of;
pub use number::Number;
pub(crate) use ser::{to_item, to_value};

/// Text that is stored inline when it is short, as most names and keys are.
pub type Text = compact_str::CompactString;

pub(crate) type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;

/// How deep lists and maps may nest. This is DynamoDB's limit.
pub(crate) const MAX_DEPTH: usize = 32;

/// One attribute's value. The types are DynamoDB's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Value {
    /// No value.
    #[default]
    Null,
    /// True or false.
    Bool(bool),
    /// An exact decimal.
    Number(Number),
    /// Text.
    String(Text),
    /// Bytes.
    Binary(Vec<u8>),
    /// Values in order.
    List(Vec<Value>),
    /// Named values.
    Map(Item),
    /// Distinct strings, numbers or byte strings, all of one type, in ascending order.
    Set(Vec<Value>),
}

impl Value {
    /// The text, if this is a string.
    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::String(text) => Some(text),
            _ => None,
        }
    }

    /// The number, if this is one.
    pub fn as_number(&self) -> Option<&Number> {
        match self {
            Self::Number(number) => Some(number),
            _ => None,
        }
    }

    /// The item, if this is a map.
    pub fn into_item(self) -> Option<Item> {
        match self {
            Self::Map(item) => Some(item),
            _ => None,
        }
    }

    /// Whether this is NULL.
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// Reads it as your own type, as [`Item::parse`] does.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> crate::Result<T> {
        from_value(self)
    }

    pub(crate) fn as_u64(&self) -> Option<u64> {
        self.as_number()?.to_i128()?.try_into().ok()
    }

    pub(crate) fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Binary(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// DynamoDB returns a set's members in any order, so they are sorted to make equal sets equal.
    pub(crate) fn set(mut members: Vec<Self>) -> Self {
        members.sort_by(|a, b| a.compare(b).unwrap_or(std::cmp::Ordering::Equal));
        members.dedup();
        Self::Set(members)
    }

    /// The order of two scalars of one type.
    pub(crate) fn compare(&self, other: &Self) -> Option<std::cmp::Ordering> {
        match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => Some(a.cmp(b)),
            (Self::Number(a), Self::Number(b)) => Some(a.cmp(b)),
            (Self::String(a), Self::String(b)) => Some(a.cmp(b)),
            (Self::Binary(a), Self::Binary(b)) => Some(a.cmp(b)),
            _ => None,
        }
    }

    /// For messages, which name a value's type but never show the value.
    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "NULL",
            Self::Bool(_) => "a boolean",
            Self::Number(_) => "a number",
            Self::String(_) => "a string",
            Self::Binary(_) => "binary",
            Self::List(_) => "a list",
            Self::Map(_) => "a map",
            Self::Set(_) => "a set",
        }
    }

    /// The size in bytes, as DynamoDB counts it.
    pub(crate) fn size(&self) -> usize {
        match self {
            Self::Null | Self::Bool(_) => 1,
            Self::Number(number) => number.size(),
            Self::String(text) => text.len(),
            Self::Binary(bytes) => bytes.len(),
            Self::List(values) => 3 + values.iter().map(|value| 1 + value.size()).sum::<usize>(),
            Self::Map(item) => 3 + item.len() + item.size(),
            Self::Set(members) => members.iter().map(Self::size).sum(),
        }
    }

    fn memory(&self) -> usize {
        match self {
            Self::List(values) | Self::Set(values) => {
                values.iter().map(|value| size_of::<Self>() + value.memory()).sum()
            }
            Self::Map(item) => item.memory(),
            Self::Number(number) => number.to_i64().map_or(64, |_| 0),
            scalar => scalar.size(),
        }
    }

    /// Refuses what DynamoDB would refuse, so that every store holds the same rows.
    pub(crate) fn check_storable(&self, depth: usize) -> crate::Result<()> {
        match self {
            _ if depth > MAX_DEPTH => {
                Err(crate::Error::too_large(format_args!("a value nests deeper than {MAX_DEPTH} levels")))
            }
            Self::Number(number) => number.check_storable(),
            Self::List(values) | Self::Set(values) => {
                values.iter().try_for_each(|v| v.check_storable(depth + 1))
            }
            Self::Map(item) => item.iter().try_for_each(|(_, value)| value.check_storable(depth + 1)),
            _ => Ok(()),
        }
    }
}

macro_rules! value_from {
    ($variant:ident: $($type:ty),+) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

value_from!(Bool: bool);
value_from!(Number: Number, i32, i64, u32, u64);
value_from!(String: &str, String, &String, Text);
value_from!(List: Vec<Value>);
value_from!(Map: Item);

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

#[cfg(test)]
mod tests;
