//! [`Value`] and [`Item`]. Each can hold the other.

use super::Number;

/// Text that is stored inline when it is short, as most names and keys are.
pub type Text = compact_str::CompactString;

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

/// Named values: a table's item, a row's columns, or a nested map.
#[derive(Clone, Debug, Default)]
pub struct Item(Vec<(Text, Value)>);

/// Up to this many attributes, comparing every pair is faster than hashing.
const SMALL: usize = 24;

impl Item {
    /// An item with no attributes.
    pub const fn new() -> Self {
        Self(Vec::new())
    }

    /// The attribute of exactly this name.
    pub fn get(&self, name: &str) -> Option<&Value> {
        self.0.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// Sets an attribute, replacing any of the same name.
    pub fn insert(&mut self, name: impl Into<Text>, value: impl Into<Value>) {
        let (name, value) = (name.into(), value.into());
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, old)) => *old = value,
            None => self.0.push((name, value)),
        }
    }

    /// [`insert`](Self::insert), for chaining.
    #[must_use]
    pub fn with(mut self, name: impl Into<Text>, value: impl Into<Value>) -> Self {
        self.insert(name, value);
        self
    }

    /// Takes an attribute out.
    pub fn remove(&mut self, name: &str) -> Option<Value> {
        let index = self.0.iter().position(|(known, _)| known == name)?;
        Some(self.0.remove(index).1)
    }

    /// The attributes, in the order in which they were added.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Value)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// How many attributes there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no attributes.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// For callers that know the names to be distinct.
    pub(crate) fn from_distinct(attributes: Vec<(Text, Value)>) -> Self {
        Self(attributes)
    }

    /// Adds the attributes that are not NULL. Stored formats leave such attributes out.
    pub(crate) fn with_present<const N: usize>(mut self, attributes: [(&str, Value); N]) -> Self {
        for (name, value) in attributes {
            if !value.is_null() {
                self.insert(name, value);
            }
        }
        self
    }

    pub(crate) fn text(&self, name: &str) -> Option<&str> {
        self.get(name)?.as_str()
    }

    pub(crate) fn count(&self, name: &str) -> Option<u64> {
        self.get(name)?.as_u64()
    }

    pub(crate) fn sorted(&self) -> smallvec::SmallVec<[(&str, &Value); 4]> {
        let mut attributes: smallvec::SmallVec<_> = self.iter().collect();
        attributes.sort_unstable_by_key(|(name, _)| *name);
        attributes
    }

    pub(crate) fn size(&self) -> usize {
        self.0.iter().map(|(name, value)| name.len() + value.size()).sum()
    }

    /// The bytes that it holds on the heap, roughly.
    pub(crate) fn memory(&self) -> usize {
        self.0.iter().map(|(name, value)| size_of::<(Text, Value)>() + name.len() + value.memory()).sum()
    }

    pub(crate) fn check_storable(&self) -> crate::Result<()> {
        self.iter().try_for_each(|(name, value)| {
            value.check_storable(1).map_err(|error| error.context(format_args!("`{name}`")))
        })
    }
}

/// The order of attributes makes no difference.
impl PartialEq for Item {
    fn eq(&self, other: &Self) -> bool {
        self.len() == other.len() && (self.0 == other.0 || self.sorted() == other.sorted())
    }
}

impl Eq for Item {}

/// A repeated name keeps its last value.
impl From<Vec<(Text, Value)>> for Item {
    fn from(attributes: Vec<(Text, Value)>) -> Self {
        let is_new =
            |(index, (name, _)): (usize, &(Text, Value))| attributes[..index].iter().all(|(n, _)| n != name);
        if attributes.len() <= SMALL && attributes.iter().enumerate().all(is_new) {
            return Self(attributes);
        }
        Self(attributes.into_iter().collect::<indexmap::IndexMap<_, _>>().into_iter().collect())
    }
}

impl<N: Into<Text>, V: Into<Value>> FromIterator<(N, V)> for Item {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(attributes: I) -> Self {
        attributes.into_iter().map(|(name, value)| (name.into(), value.into())).collect::<Vec<_>>().into()
    }
}

impl IntoIterator for Item {
    type Item = (Text, Value);
    type IntoIter = std::vec::IntoIter<(Text, Value)>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}
