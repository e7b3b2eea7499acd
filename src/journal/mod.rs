//! Where events are kept: the [`Journal`] trait and its back ends.

#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod memory;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::any::Any;
use std::ops::RangeInclusive;

use async_trait::async_trait;
#[cfg(feature = "dynamodb")]
pub use dynamodb::DynamoDbJournal;
pub use memory::MemoryJournal;
#[cfg(feature = "postgres")]
pub use postgres::{Blocker, Place, PostgresJournal};
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteJournal;

use crate::store::{Limits, Page};
use crate::{Error, ErrorKind, Event, Result, StreamId};

/// The full history of every stream. The engine reads it for the versions that a feed skipped.
#[async_trait]
pub trait Journal: Any + Send + Sync {
    /// Creates whatever the journal needs. Safe to repeat.
    async fn provision(&self) -> Result<()>;

    /// The first of a stream's events among these versions, in order: at least one if there is any,
    /// and at most `limit`. It sees every append that finished before it began.
    async fn read(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>>;

    /// Appends all of these events or none. They may belong to several streams.
    ///
    /// Each event carries the version that it must get. If one is taken, or would leave a gap, the
    /// error is [`WrongVersion`](ErrorKind::WrongVersion).
    async fn append(&self, events: &[Event]) -> Result<()>;

    /// Replaces events that it has, by their streams and versions. Only forgetting does this.
    async fn rewrite(&self, _events: &[Event]) -> Result<()> {
        Err(Error::misuse("this journal cannot rewrite events"))
    }

    /// A page of the streams, in any order, each once.
    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>>;
}

/// Checks what can be checked without the journal, and gives each stream's first event.
fn first_of_each_stream(events: &[Event], first_version: u64) -> Result<Vec<&Event>> {
    let mut streams = indexmap::IndexMap::<&StreamId, (&Event, u64)>::new();
    for event in events {
        let refuse =
            |reason| Error::misuse(format_args!("version {} of `{}`: {reason}", event.version, event.stream));
        if event.event_type.is_empty() || event.stream.kind().is_empty() || event.stream.kind().contains('#')
        {
            return Err(refuse(
                "an event needs a type, and a stream whose kind is not empty and holds no `#`",
            ));
        }
        let (_, next) = streams.entry(&event.stream).or_insert((event, event.version));
        if event.version != *next || !(first_version..i64::MAX as u64).contains(&event.version) {
            return Err(refuse("the versions of one append must follow each other, from the stream's first"));
        }
        *next += 1;
        event.data.check_storable(1).and(event.meta.check_storable())?;
        if event.data.size() + event.meta.size() > Limits::DYNAMODB.record_bytes {
            return Err(Error::too_large(refuse("the event is larger than 400 KB")));
        }
    }
    Ok(streams.into_values().map(|(first, _)| first).collect())
}

fn wrong_version(event: &Event) -> Error {
    Error::new(
        ErrorKind::WrongVersion,
        format_args!("the next version of `{}` is not {}", event.stream, event.version),
    )
}
