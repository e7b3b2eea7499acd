use super::{Text, Value};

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

    /// Reads the item as one of your own types.
    pub fn parse<T: serde::de::DeserializeOwned>(&self) -> crate::Result<T> {
        super::from_map(self)
    }

    /// Builds an item from one of your own types, which must serialize as a struct or a map.
    pub fn from_serde(value: &impl serde::Serialize) -> crate::Result<Self> {
        super::to_item(value)
    }

    /// For callers that know the names to be distinct.
    pub(crate) fn from_distinct(attributes: Vec<(Text, Value)>) -> Self {
        Self(attributes)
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
