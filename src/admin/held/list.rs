//! Lists the inputs that were not simply applied.

use jiff::Timestamp;

use super::outstanding;
use crate::dead_letter::{About, DeadLetter, Kind, StoredLetter};
use crate::projection::view_of;
use crate::records::Records;
use crate::registry::Registry;
use crate::{Result, time};

/// An input that was not simply applied.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Held {
    /// What became of it.
    pub state: HeldState,
    /// `None` for a record that could not be decoded.
    pub projection: Option<String>,
    /// The stream, the item's key attributes as JSON, or a name for an undecodable record. For what comes of a
    /// join or a list, it is JSON with the keys of all the items.
    pub key: String,
    /// The version, for an event.
    pub version: Option<u64>,
    /// The record's sequence number.
    pub sequence: Option<String>,
    /// The error, or the projection's reason.
    pub reason: String,
    /// When the record was made. A DynamoDB stream drops it 24 hours later.
    pub made: Option<Timestamp>,
    /// For a late item: its time, and the boundary that it fell behind.
    pub late: Option<(Timestamp, Timestamp)>,
}

/// What became of a [`Held`] input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum HeldState {
    /// It fails, and its shard waits.
    Halted,
    /// It failed, and is stored until it is redriven or discarded.
    Parked,
    /// The projection declined it.
    Rejected,
    /// An administrator said to skip it.
    Discarded,
    /// It was applied, but its time was behind the view's watermark by more than is allowed.
    Late,
}
impl Held {
    fn new(kind: Kind, letter: DeadLetter) -> Self {
        let has_projection = letter.about() != About::UndecodableRecord;
        let DeadLetter { projection, key, version, sequence, reason, made, is_parked, late, .. } = letter;
        let state = match kind {
            Kind::Held if is_parked => HeldState::Parked,
            Kind::Held => HeldState::Halted,
            Kind::Rejected => HeldState::Rejected,
            Kind::Discarded => HeldState::Discarded,
            Kind::Late => HeldState::Late,
        };
        let made = made.and_then(|at| Timestamp::from_microsecond(at).ok());
        let late = late.and_then(|(time, boundary)| time::at(time).ok().zip(time::at(boundary).ok()));
        Self {
            state,
            projection: has_projection.then(|| view_of(&projection).into()),
            key,
            version,
            sequence,
            reason,
            made,
            late,
        }
    }
}

#[derive(Clone, Copy)]
pub(in crate::admin) struct HeldInputs<'a> {
    pub records: &'a Records,
    pub registry: &'a Registry,
}

impl HeldInputs<'_> {
    pub async fn each(self, mut take: impl FnMut(Held)) -> Result<()> {
        let catalog = self.registry.catalog().await?;
        for (kind, partition) in Kind::all_partitions() {
            let mut pages = self.records.partition(partition);
            while let Some(page) = pages.next().await? {
                let mut letters = StoredLetter::read_all(page)?;
                letters.retain(|stored| !stored.letter.generation.is_some_and(|own| catalog.is_dead(own)));
                if kind == Kind::Held {
                    (letters, _) = outstanding::split(self.records, letters, &catalog).await?;
                }
                letters.into_iter().for_each(|stored| take(Held::new(kind, stored.letter)));
            }
        }
        Ok(())
    }
}
