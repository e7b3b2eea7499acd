use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;

use crate::{Error, Item, Result, Text, Value};

/// Names one stream of events, written `<kind>#<id>`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId {
    kind: Text,
    id: Text,
}

impl StreamId {
    /// The stream of this kind and id. A kind cannot hold `#`; an id can.
    pub fn new(kind: impl Into<Text>, id: impl Into<Text>) -> Self {
        Self { kind: kind.into(), id: id.into() }
    }

    /// What sort of thing the stream is about, such as `account`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    /// Which one it is about.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub(crate) fn to_text(&self) -> Text {
        self.kind.clone() + "#" + &self.id
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.kind, self.id)
    }
}

impl FromStr for StreamId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.split_once('#').map(|(kind, id)| Self::new(kind, id));
        parts.ok_or_else(|| Error::misuse(format_args!("`{text}` is not a stream; write it as <kind>#<id>")))
    }
}

/// One event of a stream. `T` is its data: untyped in a journal, your own type in a fold.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Event<T = Value> {
    /// The stream that it belongs to.
    pub stream: StreamId,
    /// Its place in the stream.
    pub version: u64,
    /// Its type, such as `Deposited`.
    pub event_type: Text,
    /// What it says.
    pub data: T,
    /// Whatever else its writer recorded.
    pub meta: Item,
    /// When it happened, if its writer said so in RFC 3339.
    pub at: Option<Timestamp>,
    /// Why the stored event cannot be read. It still has a version, so it can be parked or skipped.
    pub(crate) defect: Option<Error>,
}

impl Event {
    /// An event with no metadata and no time.
    pub fn new(stream: StreamId, version: u64, event_type: impl Into<Text>, data: impl Into<Value>) -> Self {
        Self {
            stream,
            version,
            event_type: event_type.into(),
            data: data.into(),
            meta: Item::new(),
            at: None,
            defect: None,
        }
    }

    /// The whole event, for keeping it a while.
    pub(crate) fn to_item(&self) -> Item {
        let Self { stream, version, event_type, data, meta, at, defect } = self;
        let item = Item::new()
            .with("stream", stream.to_text())
            .with("version", *version)
            .with("type", &**event_type);
        let item = item.with("data", data.clone()).with("meta", meta.clone());
        item.with("at", at.map(|at| at.to_string())).with("defect", defect.as_ref().map(Error::to_string))
    }

    pub(crate) fn from_item(item: &Item) -> Option<Self> {
        let Value::Map(meta) = item.get("meta")? else { return None };
        let event = Self::new(
            item.text("stream")?.parse().ok()?,
            item.count("version")?,
            item.text("type")?,
            item.get("data")?.clone(),
        );
        let at = item.text("at").and_then(|at| at.parse().ok());
        Some(Self { meta: meta.clone(), at, defect: item.text("defect").map(Error::poison), ..event })
    }

    pub(crate) fn typed<T: serde::de::DeserializeOwned>(&self) -> Result<Event<T>> {
        let data = crate::value::from_variant(&self.event_type, &self.data)
            .map_err(|error| error.context(format_args!("the data does not fit `{}`", self.event_type)))?;
        Ok(self.with_data(data))
    }

    pub(crate) fn with_data<T>(&self, data: T) -> Event<T> {
        let Self { stream, version, event_type, meta, at, .. } = self;
        let (stream, event_type, meta) = (stream.clone(), event_type.clone(), meta.clone());
        Event { stream, version: *version, event_type, data, meta, at: *at, defect: None }
    }
}
