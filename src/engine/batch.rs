//! Streams and items that are ready to be committed, whether from a feed or from history.

use smallvec::SmallVec;

use super::folds::Stream;
use super::notes::Holding;
use super::views::ItemChange;
use super::work::Progress;
use crate::{StreamId, Text};

/// A table that a batch has records of.
pub(super) struct Seen {
    /// What views call it.
    pub name: Text,
    /// Whether a record gave its real name.
    pub is_named: bool,
    pub feeds: SmallVec<[Text; 1]>,
    pub has_expiry: bool,
}

/// Inputs, ready to be committed.
#[derive(Default)]
pub(crate) struct Batch {
    pub streams: Vec<Stream>,
    pub items: Vec<ItemChange>,
    pub(super) seen: Vec<Seen>,
    pub(super) progress: Progress,
    /// Whether events from the journal are only counted when all goes well with them.
    pub is_quiet: bool,
    pub holding: Holding,
}

impl Batch {
    pub fn with_holding(holding: Holding) -> Self {
        Self { holding, ..Self::default() }
    }

    /// Adds a stream, to be read to the end of the journal. Its events are only counted.
    pub fn catch_up(&mut self, stream: StreamId, discarded: &[u64]) {
        self.is_quiet = true;
        let stream = self.add_stream(stream);
        (stream.to_the_end, stream.discarded) = (true, discarded.into());
    }

    /// Keeps the batch's events from every fold but one.
    pub fn for_fold(self, fold: usize) -> Self {
        self.for_folds(&[fold])
    }

    pub fn for_folds(mut self, folds: &[usize]) -> Self {
        self.streams.iter_mut().for_each(|stream| stream.only_folds = folds.into());
        self
    }

    pub fn add_item(&mut self, mut item: ItemChange) {
        item.subject = self.progress.report.add_subject(item.entry.clone());
        self.items.push(item);
    }

    pub fn add_stream(&mut self, id: StreamId) -> &mut Stream {
        let subject = self.progress.report.add_subject(id.to_text());
        let index = self.streams.len();
        self.streams.push(Stream::new(id, subject));
        &mut self.streams[index]
    }
}
