//! The events of one stream that are at hand: those that arrived, and a page from the journal.

use std::ops::RangeInclusive;

use smallvec::SmallVec;

use crate::{Event, StreamId};

pub(crate) struct Stream {
    pub id: StreamId,
    pub(in crate::engine) subject: u32,
    /// In version order, once [`sort`](Self::sort) has run.
    pub(in crate::engine) arrivals: Vec<Arrival>,
    /// Whether to go on to the end of the journal.
    pub to_the_end: bool,
    /// The folds to run. With none, all that read this kind of stream are.
    pub only_folds: SmallVec<[usize; 1]>,
    /// The versions that an operator has told that fold to pass over.
    pub discarded: Vec<u64>,
    pub(super) page: Vec<Event>,
    /// The versions for which `page` is all that the journal has.
    pub(super) covered: Option<RangeInclusive<u64>>,
}

pub(in crate::engine) struct Arrival {
    pub event: Event,
    /// Every input that delivered this version.
    pub inputs: SmallVec<[u32; 2]>,
    /// When the input was made, in epoch microseconds, and its sequence number.
    pub origin: Option<crate::feed::Position>,
}

impl Stream {
    pub(in crate::engine) fn new(id: StreamId, subject: u32) -> Self {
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

    pub(in crate::engine) fn sort(&mut self) {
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

    /// The highest version that the journal may be needed for, if there is one.
    pub(super) fn last_needed(&self) -> Option<u64> {
        if self.to_the_end {
            return Some(u64::MAX);
        }
        let last = self.arrivals.last()?.event.version;
        let unbroken = self
            .arrivals
            .iter()
            .rev()
            .zip(0..)
            .take_while(|(arrival, back)| arrival.event.version + back == last);
        last.checked_sub(unbroken.count() as u64)
    }
}
