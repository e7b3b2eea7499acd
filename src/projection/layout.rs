//! How events are stored as items.

use super::template::{Hole, Template};
use super::{Event, StreamId};
use crate::{Error, Item, Result, Text, Value};

/// What the partition key of a command's receipt starts with, in a table of events.
pub(crate) const RECEIPT_PREFIX: &str = "rowfold-receipt:";

/// Whether these are the keys of a command's receipt. No projection sees such an item.
pub(crate) fn is_receipt(keys: &Item) -> bool {
    let name = |key: &Value| key.as_str()?.strip_prefix(RECEIPT_PREFIX).map(str::len);
    keys.iter().any(|(_, key)| name(key) == Some(32))
        && keys.iter().any(|(_, key)| [true, false].map(receipt_sort_key).contains(key))
}

/// A receipt's sort key, chosen so that no layout takes it for a version.
pub(crate) fn receipt_sort_key(is_number: bool) -> Value {
    if is_number { Value::from(-1) } else { "receipt".into() }
}

/// How events are stored as DynamoDB items. Items of any other shape are not events, and are ignored.
///
/// The default is `pk` (S) `<kind>#<id>`, `sk` (N) the version from 1, `type` (S), `data` (M), and
/// optionally `meta` (M) and `at` (S).
///
/// ```
/// use rowfold::{DataEncoding, Layout};
///
/// let layout = Layout::default()
///     .partition_key("PK", "ORDER#{id}")
///     .only_kind("order")
///     .string_sort_key("SK", "EVENT#{version:8}")
///     .first_version(0)
///     .data("payload", DataEncoding::JsonText);
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    partition_key: (Text, Template),
    /// With no template, the sort key is the version as a number.
    sort_key: (Text, Option<Template>),
    only_kind: Option<Text>,
    marker: Option<(Text, Template)>,
    /// Attributes that repeat the id and the version. They are written, but the keys are believed.
    copies: Option<(Text, Text)>,
    type_attribute: Text,
    data: (Text, DataEncoding),
    meta_attribute: Text,
    time_attribute: Text,
    pub(crate) first_version: u64,
}

/// How an event's data is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DataEncoding {
    /// As the attribute's own value: usually a map, but bytes for a fold that decodes them itself.
    Native,
    /// As JSON in a string.
    JsonText,
    /// As JSON in a binary attribute.
    JsonBytes,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            partition_key: ("pk".into(), Template::new("{kind}#{id}")),
            sort_key: ("sk".into(), None),
            only_kind: None,
            marker: None,
            copies: None,
            type_attribute: "type".into(),
            data: ("data".into(), DataEncoding::Native),
            meta_attribute: "meta".into(),
            time_attribute: "at".into(),
            first_version: 1,
        }
    }
}

impl Layout {
    /// The layout of effect-dynamodb's event store, for a schema of this name and version.
    pub fn effect_dynamodb(schema: &str, version: u32) -> Self {
        let prefix = format!("${schema}#v{version}#{{kind}}");
        Self { copies: Some(("streamId".into(), "version".into())), ..Self::default() }
            .partition_key("pk", &format!("{prefix}#{{id}}"))
            .string_sort_key("sk", &format!("{prefix}.event_1#{{version:10}}"))
            .marker("__edd_e__", "{kind}.event")
            .type_attribute("eventType")
            .time_attribute("timestamp")
    }

    /// The partition key's name and shape. The shape holds `{id}`, and `{kind}` unless there is
    /// [only one](Self::only_kind).
    #[must_use]
    pub fn partition_key(mut self, attribute: &str, shape: &str) -> Self {
        self.partition_key = (attribute.into(), Template::new(shape));
        self
    }

    /// The kind of every stream, where the partition key does not say.
    #[must_use]
    pub fn only_kind(mut self, kind: &str) -> Self {
        self.only_kind = Some(kind.into());
        self
    }

    /// The sort key is the version, as a number.
    #[must_use]
    pub fn number_sort_key(mut self, attribute: &str) -> Self {
        self.sort_key = (attribute.into(), None);
        self
    }

    /// The sort key is a string. Its shape holds `{version:N}`, the version padded to N digits.
    #[must_use]
    pub fn string_sort_key(mut self, attribute: &str, shape: &str) -> Self {
        self.sort_key = (attribute.into(), Some(Template::new(shape)));
        self
    }

    /// Only items with this string attribute are events. The value may hold `{kind}`.
    #[must_use]
    pub fn marker(mut self, attribute: &str, value: &str) -> Self {
        self.marker = Some((attribute.into(), Template::new(value)));
        self
    }

    /// The version of each stream's first event: 0 or 1.
    #[must_use]
    pub fn first_version(mut self, version: u64) -> Self {
        self.first_version = version;
        self
    }

    /// The attribute that holds the event's type.
    #[must_use]
    pub fn type_attribute(mut self, attribute: &str) -> Self {
        self.type_attribute = attribute.into();
        self
    }

    /// The attribute that holds the event's data, and how.
    #[must_use]
    pub fn data(mut self, attribute: &str, encoding: DataEncoding) -> Self {
        self.data = (attribute.into(), encoding);
        self
    }

    /// The attribute that holds the event's metadata.
    #[must_use]
    pub fn meta_attribute(mut self, attribute: &str) -> Self {
        self.meta_attribute = attribute.into();
        self
    }

    /// The attribute that holds the event's time.
    #[must_use]
    pub fn time_attribute(mut self, attribute: &str) -> Self {
        self.time_attribute = attribute.into();
        self
    }

    pub(crate) fn check(&self) -> Result<()> {
        let (partition, sort) = (&self.partition_key.1, self.sort_key.1.as_ref());
        let is_version = |hole| matches!(hole, Hole::Version(_));
        let mut templates =
            [Some(partition), sort, self.marker.as_ref().map(|(_, value)| value)].into_iter().flatten();
        let problem =
            if let Some(bad) = templates.find(|t| t.has(|hole| hole == Hole::Unknown) || t.is_ambiguous()) {
                format!(
                    "`{}` can hold {{kind}}, {{id}} and a padded {{version:N}}, with text between them",
                    bad.text
                )
            } else if !partition.has(|hole| hole == Hole::Id) || partition.has(is_version) {
                "the partition key must hold {id} and no version".into()
            } else if partition.has(|hole| hole == Hole::Kind) == self.only_kind.is_some() {
                "put {kind} in the partition key, or call `only_kind`, but not both".into()
            } else if sort.is_some_and(|sort| !sort.has(is_version)) {
                "a string sort key must hold {version:N}".into()
            } else if self.first_version > 1 {
                "the first version is 0 or 1".into()
            } else {
                return Ok(());
            };
        Err(Error::misuse(format_args!("event layout: {problem}")))
    }

    /// The names of the partition key and the sort key, and whether the sort key is a number.
    #[cfg(feature = "dynamodb")]
    pub(crate) fn key_schema(&self) -> (&str, &str, bool) {
        (&self.partition_key.0, &self.sort_key.0, self.sort_key.1.is_none())
    }

    pub(crate) fn partition_attribute(&self) -> &str {
        &self.partition_key.0
    }

    /// What the partition keys of this kind start with.
    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub(crate) fn partition_prefix(&self, kind: &str) -> Text {
        self.partition_key.1.prefix(kind)
    }

    pub(crate) fn key_values(&self, stream: &StreamId, version: u64) -> (Value, Value) {
        let sort =
            self.sort_key.1.as_ref().map_or(version.into(), |shape| shape.fill(stream, version).into());
        (self.partition_key.1.fill(stream, version).into(), sort)
    }

    /// The stream that an item's partition key names.
    pub(crate) fn stream_of(&self, keys: &Item) -> Option<StreamId> {
        let filled = self.partition_key.1.read(keys.text(&self.partition_key.0)?)?;
        Some(StreamId::new(filled.kind.or(self.only_kind.as_deref())?, filled.id?))
    }

    fn version_of(&self, keys: &Item) -> Option<u64> {
        let sort = keys.get(&self.sort_key.0)?;
        self.sort_key.1.as_ref().map_or_else(|| sort.as_u64(), |shape| shape.read(sort.as_str()?)?.version)
    }

    /// The stream and version of an item whose keys are an event's.
    pub(crate) fn identify(&self, keys: &Item) -> Option<(StreamId, u64)> {
        let version = self.version_of(keys)?;
        Some((self.stream_of(keys)?, version))
            .filter(|_| (self.first_version..=i64::MAX as u64).contains(&version))
    }

    /// Whether an item that is no event looks like one whose version this layout cannot read.
    pub(crate) fn is_near_miss(&self, keys: &Item, item: &Item) -> bool {
        let has_body = item.text(&self.type_attribute).is_some() && item.get(&self.data.0).is_some();
        let is_mistyped = keys
            .get(&self.sort_key.0)
            .is_some_and(|sort| sort.as_number().is_some() != self.sort_key.1.is_none());
        let is_too_early = self.version_of(keys).is_some_and(|version| version < self.first_version);
        // A fold's row may share its stream's partition.
        let is_a_row = item.iter().any(|(name, _)| name.starts_with(super::RESERVED_PREFIX));
        has_body && !is_a_row && (is_mistyped || is_too_early)
    }

    /// The event that an item holds, if it is one.
    pub(crate) fn read(&self, keys: &Item, item: Item) -> Option<Event> {
        let (stream, version) = self.identify(keys)?;
        self.read_as(stream, version, item)
    }

    /// Like [`read`](Self::read), for an item whose keys have been identified.
    pub(crate) fn read_as(&self, stream: StreamId, version: u64, mut item: Item) -> Option<Event> {
        if self
            .marker
            .as_ref()
            .is_some_and(|(name, value)| item.text(name) != Some(&value.fill(&stream, version)))
        {
            return None;
        }
        let mut event =
            Event::new(stream, version, item.text(&self.type_attribute).unwrap_or(""), Value::Null);
        event.read_details(&item);
        event.at = item.text(&self.time_attribute).and_then(|text| text.parse().ok());
        if let Some(Value::Map(meta)) = item.remove(&self.meta_attribute) {
            event.meta = meta;
        }
        match self.decode_data(item.remove(&self.data.0).unwrap_or_default()) {
            _ if event.event_type.is_empty() => {
                event.defect =
                    Some(Error::poison(format_args!("the event has no string `{}`", self.type_attribute)));
            }
            Ok(data) => event.data = data,
            Err(error) => event.defect = Some(Error::poison(format_args!("`{}`: {error}", self.data.0))),
        }
        Some(event)
    }

    fn decode_data(&self, stored: Value) -> Result<Value> {
        match (self.data.1, stored) {
            (DataEncoding::Native, value) | (_, value @ Value::Null) => Ok(value),
            (_, Value::String(json)) => Value::from_json(&json),
            (_, Value::Binary(json)) => Value::from_json(str::from_utf8(&json).map_err(Error::input)?),
            (_, other) => Err(Error::input(format_args!("expected JSON, found {}", other.type_name()))),
        }
    }

    /// The item that holds an event.
    pub fn write(&self, event: &Event) -> Item {
        let (partition, sort) = self.key_values(&event.stream, event.version);
        let mut item = Item::new().with(&*self.partition_key.0, partition).with(&*self.sort_key.0, sort);
        item.insert(&*self.type_attribute, &*event.event_type);
        let data = match self.data.1 {
            DataEncoding::Native => event.data.clone(),
            DataEncoding::JsonText => event.data.to_string().into(),
            DataEncoding::JsonBytes => Value::Binary(event.data.to_string().into_bytes()),
        };
        item.insert(&*self.data.0, data);
        if !event.meta.is_empty() {
            item.insert(&*self.meta_attribute, event.meta.clone());
        }
        if let Some(at) = event.at {
            item.insert(&*self.time_attribute, at.to_string());
        }
        event.write_details(&mut item);
        if let Some((name, value)) = &self.marker {
            item.insert(&**name, value.fill(&event.stream, event.version));
        }
        if let Some((id, version)) = &self.copies {
            item.insert(&**id, event.stream.id());
            item.insert(&**version, event.version);
        }
        item
    }
}
