//! Events, and the streams that they belong to.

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
    /// Which [shape](crate::Shapes) its data has, from 1.
    pub schema_version: u32,
    /// A name of its own, if its writer gave it one.
    pub id: Option<Text>,
    /// The command that made it.
    pub command_id: Option<Text>,
    /// The event or message that led to it.
    pub cause_id: Option<Text>,
    /// What it shares with everything else that one request led to.
    pub correlation_id: Option<Text>,
    /// Whether it has been [forgotten](crate::Engine::forget), and is in its erased form.
    pub is_erased: bool,
    /// Why the stored event cannot be read. It still has a version, so it can be parked or skipped.
    pub(crate) defect: Option<Error>,
    pub(crate) appended_at: AppendedAt,
}

/// When a Postgres journal took an event. That is no part of the event, which equals itself as it was appended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct AppendedAt(pub Option<Timestamp>);

impl PartialEq for AppendedAt {
    fn eq(&self, _: &Self) -> bool {
        true
    }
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
            schema_version: 1,
            id: None,
            command_id: None,
            cause_id: None,
            correlation_id: None,
            is_erased: false,
            defect: None,
            appended_at: AppendedAt::default(),
        }
    }

    /// Adds the schema version, the ids and the erased mark, where they say anything.
    pub(crate) fn write_details(&self, item: &mut Item) {
        let details: [(_, Value); 6] = [
            ("schemaVersion", (self.schema_version != 1).then_some(self.schema_version).into()),
            ("eventId", self.id.clone().into()),
            ("commandId", self.command_id.clone().into()),
            ("causeId", self.cause_id.clone().into()),
            ("correlationId", self.correlation_id.clone().into()),
            ("erased", self.is_erased.then_some(true).into()),
        ];
        details
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .for_each(|(name, value)| item.insert(name, value));
    }

    pub(crate) fn read_details(&mut self, item: &Item) {
        self.schema_version =
            item.count("schemaVersion").map_or(1, |version| version.try_into().unwrap_or(u32::MAX));
        [self.id, self.command_id, self.cause_id, self.correlation_id] =
            ["eventId", "commandId", "causeId", "correlationId"].map(|name| item.text(name).map(Text::from));
        self.is_erased = item.get("erased") == Some(&Value::Bool(true));
    }

    /// The whole event, for keeping it a while.
    pub(crate) fn to_item(&self) -> Item {
        let Self { stream, version, event_type, data, meta, at, defect, .. } = self;
        let mut item = Item::new()
            .with("stream", stream.to_text())
            .with("version", *version)
            .with("type", &**event_type);
        self.write_details(&mut item);
        if let Some(appended) = self.appended_at.0.filter(|_| at.is_none()) {
            item.insert("appended_at", appended.to_string());
        }
        let item = item.with("data", data.clone()).with("meta", meta.clone());
        item.with("at", at.map(|at| at.to_string())).with("defect", defect.as_ref().map(Error::to_string))
    }

    pub(crate) fn from_item(item: &Item) -> Option<Self> {
        let mut event = Self::new(
            item.text("stream")?.parse().ok()?,
            item.count("version")?,
            item.text("type")?,
            item.get("data")?.clone(),
        );
        event.read_details(item);
        let (meta, at) =
            (item.get("meta")?.clone().into_item()?, item.text("at").and_then(|at| at.parse().ok()));
        let appended_at = AppendedAt(item.text("appended_at").and_then(|at| at.parse().ok()));
        Some(Self { meta, at, appended_at, defect: item.text("defect").map(Error::poison), ..event })
    }

    /// The event with its data as your own type. An enum's variant is picked by the event's type.
    pub fn typed<T: serde::de::DeserializeOwned>(&self) -> Result<Event<T>> {
        let data = crate::value::from_variant(&self.event_type, &self.data)
            .map_err(|error| error.context(format_args!("the data does not fit `{}`", self.event_type)))?;
        Ok(self.with_data(data))
    }

    pub(crate) fn with_data<T>(&self, data: T) -> Event<T> {
        Event {
            stream: self.stream.clone(),
            version: self.version,
            event_type: self.event_type.clone(),
            data,
            meta: self.meta.clone(),
            at: self.at,
            schema_version: self.schema_version,
            id: self.id.clone(),
            command_id: self.command_id.clone(),
            cause_id: self.cause_id.clone(),
            correlation_id: self.correlation_id.clone(),
            is_erased: self.is_erased,
            defect: None,
            appended_at: self.appended_at,
        }
    }
}
