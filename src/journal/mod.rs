//! Where events are kept: the [`Journal`] trait and its back ends.

#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "dynamodb")]
mod dynamodb;
mod memory;
mod place;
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
pub use place::Place;
#[cfg(feature = "postgres")]
pub use postgres::{Blocker, PostgresJournal};
#[cfg(feature = "sqlite")]
pub use sqlite::SqliteJournal;

use crate::store::{Limits, Page};
use crate::{Error, ErrorKind, Event, Result, StreamId};

pub(crate) fn hole(stream: &StreamId, version: u64) -> crate::Error {
    crate::Error::new(
        crate::ErrorKind::Hole,
        format_args!("the journal lacks version {version} of `{stream}`"),
    )
}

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

    /// The version of a stream's last event. It sees every append that finished before it began.
    async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>>;

    /// Makes all of an append or none of it. If one of its conditions fails, the error is
    /// [`WrongVersion`](ErrorKind::WrongVersion).
    async fn commit(&self, append: &Append<'_>) -> Result<()>;

    /// Commits events alone.
    async fn append(&self, events: &[Event]) -> Result<()> {
        self.commit(&Append::new(events)).await
    }

    /// The body of the [receipt](Append::receipt) with this key. It is there once any event of its
    /// append has been seen.
    async fn receipt(&self, key: &str) -> Result<Option<Vec<u8>>>;

    /// Replaces events that it has, by their streams and versions. Only forgetting does this.
    async fn rewrite(&self, _events: &[Event]) -> Result<()> {
        Err(Error::misuse("this journal cannot rewrite events"))
    }

    /// A page of the streams, in any order, each once.
    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>>;
}

/// What a journal commits at once.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Append<'a> {
    /// Events of any streams, each with the version that it must get. None may be taken or leave a gap.
    pub events: &'a [Event],
    /// Other streams, each with the version that its next event must still be due to get.
    pub unchanged: &'a [(StreamId, u64)],
    /// A key that must be new, of up to 64 ASCII letters and digits, and a body to keep under it.
    pub receipt: Option<(&'a str, &'a [u8])>,
}

/// What an append asks of one stream.
struct Head<'a> {
    stream: &'a StreamId,
    next: u64,
    added: u64,
}

impl<'a> Append<'a> {
    /// Events, with no other condition.
    pub fn new(events: &'a [Event]) -> Self {
        Self { events, unchanged: &[], receipt: None }
    }

    /// Checks what can be checked without the journal, and gives each stream once.
    fn heads(&self, first_version: u64) -> Result<Vec<Head<'a>>> {
        let unchanged =
            self.unchanged.iter().map(|(stream, next)| (stream, Head { stream, next: *next, added: 0 }));
        let mut heads: indexmap::IndexMap<_, _> = unchanged.collect();
        for event @ Event { stream, version, .. } in self.events {
            let refuse = |reason| Error::misuse(format_args!("version {version} of `{stream}`: {reason}"));
            if event.event_type.is_empty() || stream.kind().is_empty() || stream.kind().contains('#') {
                return Err(refuse(
                    "an event needs a type, and a stream whose kind is not empty and holds no `#`",
                ));
            }
            let head = heads.entry(stream).or_insert(Head { stream, next: *version, added: 0 });
            if *version != head.next + head.added || !(first_version..i64::MAX as u64).contains(version) {
                return Err(refuse(
                    "the versions of one append must follow each other, from the stream's first",
                ));
            }
            head.added += 1;
            event.data.check_storable(1).and(event.meta.check_storable())?;
            if event.data.size() + event.meta.size() > Limits::DYNAMODB.record_bytes {
                return Err(Error::too_large(refuse("the event is larger than 400 KB")));
            }
        }
        Ok(heads.into_values().collect())
    }
}

fn wrong_version(stream: &StreamId, next: u64) -> Error {
    Error::new(ErrorKind::WrongVersion, format_args!("the next version of `{stream}` is not {next}"))
}

fn receipt_is_taken() -> Error {
    Error::new(ErrorKind::WrongVersion, "the command has been committed before")
}

/// For the journals whose tables are rowfold's own.
fn check_format(format: i32) -> Result<()> {
    if format > 1 { Err(Error::newer_format("the journal", format)) } else { Ok(()) }
}
