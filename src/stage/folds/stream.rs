//! The events of one stream that are at hand: those that arrived, and a page from the journal.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use crate::feed::Position;
use crate::{Error, Event, Result, StreamId};

pub(crate) struct Stream {
    pub id: StreamId,
    pub(in crate::stage) subject: u32,
    /// In version order, once [`sort`](Self::sort) has run.
    pub(in crate::stage) arrivals: Vec<Arrival>,
    /// Whether to go on to the end of the journal.
    pub to_the_end: bool,
    /// The folds to run. With none, all that read this kind of stream are.
    pub only_folds: SmallVec<[usize; 1]>,
    /// The versions that an administrator has told that fold to pass over.
    pub discarded: Vec<u64>,
    pub(super) page: Vec<Event>,
    /// The versions for which `page` is all that the journal has.
    pub(super) covered: Option<RangeInclusive<u64>>,
}

pub(in crate::stage) struct Arrival {
    pub event: Event,
    /// Every input that delivered this version.
    pub inputs: SmallVec<[u32; 2]>,
    /// The position of the record that brought it, for dead letters.
    pub position: Option<Position>,
}

impl Stream {
    pub(in crate::stage) fn new(id: StreamId, subject: u32) -> Self {
        Self {
            id,
            subject,
            arrivals: Vec::new(),
            to_the_end: false,
            only_folds: SmallVec::new(),
            discarded: Vec::new(),
            page: Vec::new(),
            covered: None,
        }
    }

    /// Puts the arrivals in order, and merges those that repeat a version.
    pub(in crate::stage) fn sort(&mut self) {
        self.arrivals.sort_by_key(|arrival| arrival.event.version);
        self.arrivals.dedup_by(|repeat, first| {
            let is_repeat = repeat.event.version == first.event.version;
            if is_repeat {
                first.inputs.append(&mut repeat.inputs);
            }
            is_repeat
        });
    }

    pub fn last_arrival(&self) -> Option<u64> {
        self.arrivals.last().map(|arrival| arrival.event.version)
    }

    pub(super) fn arrival(&self, version: u64) -> Option<&Arrival> {
        self.arrivals
            .binary_search_by_key(&version, |arrival| arrival.event.version)
            .ok()
            .map(|index| &self.arrivals[index])
    }

    pub(super) fn event(&self, version: u64) -> Option<&Event> {
        let in_page = || {
            self.page
                .binary_search_by_key(&version, |event| event.version)
                .ok()
                .map(|index| &self.page[index])
        };
        self.arrival(version).map(|arrival| &arrival.event).or_else(in_page)
    }

    pub(super) fn events(&self) -> impl Iterator<Item = &Event> {
        self.arrivals.iter().map(|arrival| &arrival.event).chain(&self.page)
    }

    /// The first version from here on that is not at hand.
    pub(super) fn first_missing(&self, from: u64) -> u64 {
        (from..u64::MAX)
            .find(|version| self.event(*version).is_none() && !self.discarded.contains(version))
            .unwrap_or(u64::MAX)
    }

    /// The first version after this one that is at hand.
    pub(super) fn next_known(&self, after: u64) -> Option<u64> {
        self.events().map(|event| event.version).filter(|version| *version > after).min()
    }

    pub(super) fn is_covered(&self, version: u64) -> bool {
        self.covered.as_ref().is_some_and(|covered| covered.contains(&version))
    }

    /// The first version from here on that the journal has not been asked about.
    pub(super) fn first_uncovered(&self, from: u64) -> u64 {
        let covering = self.covered.as_ref().filter(|covered| covered.contains(&from));
        covering.map_or(from, |covered| covered.end().saturating_add(1))
    }

    /// The highest version that the journal may be needed for: the one before the last unbroken run of
    /// arrivals.
    pub(super) fn last_needed(&self) -> Option<u64> {
        if self.to_the_end {
            return Some(u64::MAX);
        }
        let last_run = self.arrivals.chunk_by(|a, b| a.event.version + 1 == b.event.version).next_back()?;
        last_run[0].event.version.checked_sub(1)
    }

    /// Takes the journal's answer to a read of these versions.
    pub(super) fn take_page(&mut self, asked: RangeInclusive<u64>, page: Vec<Event>) -> Result<()> {
        let is_in_order = page.is_sorted_by(|a, b| a.version < b.version);
        if !is_in_order || page.iter().any(|event| !asked.contains(&event.version)) {
            return Err(Error::misuse("the journal's `read` must give the versions asked for, in order"));
        }
        // A page may have been cut short, so it says nothing of what follows its last event.
        self.covered = Some(*asked.start()..=page.last().map_or(*asked.end(), |last| last.version));
        self.page = page;
        Ok(())
    }
}
