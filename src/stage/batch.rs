//! Streams and items that are ready to be committed, whether they come from a feed or from a backfill or
//! repair.

use smallvec::SmallVec;

use super::failures::FailurePolicy;
use super::folds::Stream;
use crate::commit::Progress;
use crate::feed::Change;
use crate::ledger::ItemChange;
use crate::time::{self, Timestamp};
use crate::{StreamId, Text};

#[derive(Default)]
pub(crate) struct Batch {
    pub streams: Vec<Stream>,
    pub items: Vec<BatchItem>,
    pub(super) tables: Vec<SeenTable>,
    pub(super) progress: Progress,
    /// Whether events that come from the journal and are applied only go into the counts, to save memory.
    pub(super) counts_only: bool,
    pub(super) policy: FailurePolicy,
}

/// The newest state of one item, and the inputs that it stands for.
pub(crate) struct BatchItem {
    /// Which of the router's tables.
    pub(super) table: usize,
    pub(super) change: ItemChange,
    /// Its subject in the report.
    pub(super) subject: u32,
    /// The input that brought it, if one did.
    pub(super) input: Option<u32>,
    pub(super) superseded: SmallVec<[Superseded; 2]>,
    /// The record itself, if it may have to be parked.
    pub(super) record: Option<Box<Change>>,
}

/// Another input of the same batch, about the same item.
#[derive(Clone, Copy)]
pub(super) struct Superseded {
    pub input: u32,
    /// Whether it is the very change that stands for it, and not an older one.
    pub is_repeat: bool,
}

/// A table that a batch has records of.
pub(super) struct SeenTable {
    /// What views call it.
    pub name: Text,
    /// Whether a record gave its real name.
    pub is_named: bool,
    pub feeds: SmallVec<[Text; 1]>,
    pub has_expiry: bool,
}

impl BatchItem {
    pub(super) fn new(table: usize, change: ItemChange) -> Self {
        Self { table, change, subject: 0, input: None, superseded: SmallVec::new(), record: None }
    }

    /// For a snapshot: a time at which the table had the item like this, or earlier.
    pub fn known_at(mut self, time: Timestamp) -> Self {
        self.change.known_at = Some(time::micros(time));
        self
    }
}

impl Batch {
    pub fn with_policy(self, policy: FailurePolicy) -> Self {
        Self { policy, ..self }
    }

    /// Keeps the batch's events from every fold but these.
    pub fn for_folds(mut self, folds: &[usize]) -> Self {
        self.streams.iter_mut().for_each(|stream| stream.only_folds = folds.into());
        self
    }

    /// Adds a stream, to be read to the end of the journal. Its events are only counted.
    pub fn catch_up(&mut self, stream: StreamId, discarded: &[u64]) {
        self.counts_only = true;
        let stream = self.add_stream(stream);
        (stream.to_the_end, stream.discarded) = (true, discarded.into());
    }

    pub fn add_item(&mut self, mut item: BatchItem) {
        item.subject = self.progress.report.add_subject(item.change.entry.clone());
        self.items.push(item);
    }

    pub fn add_stream(&mut self, id: StreamId) -> &mut Stream {
        let (subject, index) = (self.progress.report.add_subject(id.to_text()), self.streams.len());
        self.streams.push(Stream::new(id, subject));
        &mut self.streams[index]
    }
}
