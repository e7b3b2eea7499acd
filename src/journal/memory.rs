use std::collections::BTreeMap;
use std::ops::{Bound, RangeInclusive};
use std::sync::{Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;

use super::{Append, Head, Journal, receipt_is_taken, wrong_version};
use crate::store::Page;
use crate::{Event, Layout, Result, StreamId};

const PAGE: usize = 1000;

/// A journal that lasts as long as the process: `memory:`.
pub struct MemoryJournal {
    streams: Mutex<BTreeMap<StreamId, Vec<Event>>>,
    receipts: Mutex<BTreeMap<String, Vec<u8>>>,
    first_version: u64,
}

impl MemoryJournal {
    /// An empty journal, whose streams start at the layout's first version.
    pub fn new(layout: &Layout) -> Self {
        Self { streams: Mutex::default(), receipts: Mutex::default(), first_version: layout.first_version }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<StreamId, Vec<Event>>> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Default for MemoryJournal {
    fn default() -> Self {
        Self::new(&Layout::default())
    }
}

#[async_trait]
impl Journal for MemoryJournal {
    async fn provision(&self) -> Result<()> {
        Ok(())
    }

    async fn read(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let streams = self.lock();
        let events = streams.get(stream).map_or(&[][..], Vec::as_slice);
        let from = &events[events.partition_point(|event| event.version < *versions.start())..];
        Ok(from.iter().take_while(|event| versions.contains(&event.version)).take(limit).cloned().collect())
    }

    async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>> {
        Ok(self.lock().get(stream).and_then(|events| Some(events.last()?.version)))
    }

    async fn receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.receipts.lock().unwrap_or_else(PoisonError::into_inner).get(key).cloned())
    }

    async fn commit(&self, append: &Append<'_>) -> Result<()> {
        let (mut streams, mut receipts) =
            (self.lock(), self.receipts.lock().unwrap_or_else(PoisonError::into_inner));
        for Head { stream, next, .. } in append.heads(self.first_version)? {
            if next != self.first_version + streams.get(stream).map_or(0, Vec::len) as u64 {
                return Err(wrong_version(stream, next));
            }
        }
        if append.receipt.is_some_and(|(key, _)| receipts.contains_key(key)) {
            return Err(receipt_is_taken());
        }
        receipts.extend(append.receipt.map(|(key, body)| (key.into(), body.into())));
        for event in append.events {
            streams.entry(event.stream.clone()).or_default().push(event.clone());
        }
        Ok(())
    }

    async fn rewrite(&self, events: &[Event]) -> Result<()> {
        let mut streams = self.lock();
        for event in events {
            let stored = streams
                .get_mut(&event.stream)
                .into_iter()
                .flatten()
                .find(|stored| stored.version == event.version);
            stored.into_iter().for_each(|stored| stored.clone_from(event));
        }
        Ok(())
    }

    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>> {
        let start = cursor.map(str::parse::<StreamId>).transpose()?.map_or(Bound::Unbounded, Bound::Excluded);
        let items: Vec<_> =
            self.lock().range((start, Bound::Unbounded)).take(PAGE).map(|(id, _)| id.clone()).collect();
        Ok(Page { next: items.last().filter(|_| items.len() == PAGE).map(ToString::to_string), items })
    }
}
