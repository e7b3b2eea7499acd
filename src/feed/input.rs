//! What the engine applies: a change to an item, an event, or a record that cannot be decoded.

use super::{Position, StreamName};
use crate::{Error, Event, Item, Result, Text};

/// One thing for the engine to apply.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Input {
    /// A change to an item of a table. If the item is an event, folds get it too.
    Change(Change),
    /// An event, for folds alone.
    Event(Event),
    /// A record that cannot be decoded. It fails alone.
    Unreadable(Unreadable),
}

impl From<Change> for Input {
    fn from(change: Change) -> Self {
        Self::Change(change)
    }
}

impl From<Event> for Input {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}

/// What happened to one item of a table.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// The table's real name, if the record says.
    pub(crate) table: Option<Text>,
    pub(crate) kind: ChangeKind,
    pub(crate) keys: Item,
    /// The item after an insert or a modification, or before an expiry, if the stream carries it.
    pub(crate) image: Option<Item>,
    pub(crate) position: Position,
}

/// The ways in which an item changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ChangeKind {
    /// It was created.
    Insert,
    /// It was changed.
    Modify,
    /// It was deleted.
    Remove,
    /// It was deleted by TTL.
    Expire,
}

impl Change {
    /// A change with a stream's sequence number: decimal digits, as many as it takes.
    pub fn new(kind: ChangeKind, keys: Item, sequence: &str) -> Result<Self> {
        Ok(Self {
            table: None,
            kind,
            keys,
            image: None,
            position: Position::in_stream(StreamName::default(), sequence, None)?,
        })
    }

    /// Sets the item as it is after the change, or as it was before an expiry.
    #[must_use]
    pub fn with_image(mut self, image: Item) -> Self {
        self.image = Some(image);
        self
    }

    /// Sets the table, and the label that ends its stream's ARN. A later label is a newer stream.
    #[must_use]
    pub fn in_stream(mut self, table: &str, stream_label: &str) -> Self {
        self.table = Some(table.into());
        if let Position::Stream { stream, .. } = &mut self.position {
            *stream = StreamName::new(Some(table), stream_label);
        }
        self
    }
}

/// A record that cannot be decoded, with all that is needed to park it.
#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub(crate) error: Error,
    pub(crate) table: Option<Text>,
    pub(crate) sequence: Option<Text>,
    pub(crate) json: String,
}

impl Unreadable {
    /// Why it cannot be decoded.
    pub fn error(&self) -> &Error {
        &self.error
    }
}

/// The table and the stream label in `arn:aws:dynamodb:REGION:ACCOUNT:table/NAME/stream/LABEL`.
pub(crate) fn split_arn(arn: &str) -> (Option<&str>, &str) {
    let mut parts = arn.split('/');
    let table = parts.next().filter(|head| head.ends_with(":table")).and(parts.next());
    (table, table.and(parts.nth(1)).unwrap_or(""))
}
