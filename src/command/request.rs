//! What goes into `execute`, and what comes out.

use crate::journal::Place;
use crate::{Event, Text, Trace};

/// A command for one stream. By default it is optimistic: after a conflict it is decided on again.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request<C> {
    pub(super) stream_id: Text,
    pub(super) command: C,
    pub(super) id: Option<Text>,
    pub(super) pinned: Option<u64>,
    pub(super) is_rebase: bool,
    pub(super) trace: Trace,
    /// The command as it was sent, which stays the same even if reading it fills in a time.
    pub(super) as_sent: Option<crate::Value>,
}

impl<C> Request<C> {
    /// A command for the stream with this id, of the aggregate's kind.
    pub fn new(stream_id: impl Into<Text>, command: C) -> Self {
        Self {
            stream_id: stream_id.into(),
            command,
            id: None,
            pinned: None,
            is_rebase: false,
            trace: Trace::default(),
            as_sent: None,
        }
    }

    /// Names the command, so that sending it to this stream again gives the first result. Give one
    /// wherever the call may be repeated. The command must serialize as it did then, or it is refused.
    pub fn id(self, id: impl Into<Text>) -> Self {
        Self { id: Some(id.into()), ..self }
    }

    /// Fails with [`WrongVersion`](crate::ErrorKind::WrongVersion), and no retry, unless the stream has
    /// exactly this many events.
    pub fn expect_version(self, version: u64) -> Self {
        Self { pinned: Some(version), ..self }
    }

    /// Decides once, and appends at the head even if that has moved since.
    pub fn rebase(self) -> Self {
        Self { is_rebase: true, ..self }
    }

    /// Says where the command comes from. With no correlation id, its own id becomes that.
    pub fn trace(self, trace: Trace) -> Self {
        Self { trace, ..self }
    }
}

/// A stream as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded<S> {
    /// Its state.
    pub state: S,
    /// How many events it has.
    pub version: u64,
}

/// A command that has been committed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Executed<S> {
    /// Its stream's state straight after it.
    pub state: S,
    /// How many events its stream had then.
    pub version: u64,
    /// Its events, of all streams, in the order in which they were emitted.
    pub events: Vec<Event>,
    /// Whether an earlier call committed it, and this is that call's result.
    pub is_duplicate: bool,
    /// In a Postgres journal, the place that a reader has to reach to have seen its events. In any journal, each event
    /// has its stream and its version. [`Engine::wait_for`](crate::Engine::wait_for) goes by whichever it needs.
    pub place: Option<Place>,
}
