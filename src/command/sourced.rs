//! An aggregate whose state is its events in the journal.

use indexmap::IndexMap;

use super::plan::{Seen, evolve};
use super::repository::Repository;
use super::{Aggregate, Loaded};
use crate::records::{JOURNAL_PAGE, Pause};
use crate::{Error, ErrorKind, Event, Result, StreamId};

/// A gap that is only half of a transaction is gone by the next read or two.
const GAP_READS: u32 = 5;

impl<A: Aggregate> Repository<'_, A> {
    /// The journal's version of a stream's event that comes after this many.
    pub(super) fn version_after(&self, count: u64) -> u64 {
        self.app.layout.first_version.saturating_add(count)
    }

    /// A stream's events after the first `after`, up to `through` in all. Empty at the end.
    pub(super) async fn page(&self, stream: &StreamId, after: u64, through: u64) -> Result<Vec<Event>> {
        self.upstream.journal()?;
        let next = self.version_after(after);
        let Some(limit) = through.checked_sub(after).filter(|left| *left > 0) else { return Ok(Vec::new()) };
        for attempt in 0..GAP_READS {
            let versions = next..=self.version_after(through - 1);
            let mut page =
                self.upstream.events(stream, versions, limit.min(JOURNAL_PAGE as u64) as usize).await?;
            let unbroken =
                page.iter().zip(0..).take_while(|(event, nth)| event.version - nth == next).count();
            if unbroken > 0 || page.is_empty() {
                page.truncate(unbroken);
                return Ok(page);
            }
            self.records.env.back_off(attempt + 2, Pause::Long).await;
        }
        Err(Error::new(ErrorKind::Hole, format_args!("the journal lacks version {next} of `{stream}`")))
    }

    /// Counted from 1.
    pub(super) async fn event(&self, stream: &StreamId, nth: u64) -> Result<Option<Event>> {
        Ok(self.page(stream, nth - 1, nth).await?.pop())
    }

    /// Reads on from what is known, or else from the snapshot.
    pub(super) async fn replay(
        &self,
        stream: &StreamId,
        known: Option<Seen<A::State>>,
        through: u64,
    ) -> Result<Seen<A::State>> {
        let mut seen = match known {
            Some(known) => known,
            None => match self.snapshot(stream, through).await? {
                Some(Loaded { state, version }) => Seen::new(state, version),
                None => self.initial()?,
            },
        };
        let mut last = None;
        while let mut page = self.page(stream, seen.loaded.version, through).await?
            && !page.is_empty()
        {
            seen.loaded = evolve((self.aggregate, self.app), stream, seen.loaded, &page)?;
            last = page.pop();
        }
        let is_due =
            (1..=seen.loaded.version - seen.saved).contains(&self.spec.snapshot_every) && through == u64::MAX;
        if let Some(last) = last.filter(|_| is_due) {
            if let Err(error) = self.save_snapshot(&seen.loaded, &last).await {
                tracing::warn!(%error, %stream, "could not save a snapshot");
            }
            seen.saved = seen.loaded.version;
        }
        Ok(seen)
    }

    /// How many events a stream has, without reading them.
    pub(super) async fn count(&self, stream: &StreamId) -> Result<u64> {
        let last = self.upstream.last_version(stream).await?;
        Ok(last.map_or(0, |last| (last + 1).saturating_sub(self.version_after(0))))
    }

    /// The events of an earlier command, in the order of their places.
    pub(super) async fn events_at(&self, places: &[(StreamId, u64)]) -> Result<Vec<Event>> {
        let count = |version: u64| version.saturating_sub(self.version_after(0));
        let ends: IndexMap<_, _> =
            places.iter().map(|(stream, version)| (stream, count(*version) + 1)).collect();
        let (mut read, mut events) = (IndexMap::new(), Vec::new());
        for (stream, version) in places {
            if !read.contains_key(&(stream, *version)) {
                let page = self.page(stream, count(*version), ends[stream]).await?;
                read.extend(page.into_iter().map(|event| ((stream, event.version), event)));
            }
            events.push(read.swap_remove(&(stream, *version)).ok_or_else(not_visible)?);
        }
        Ok(events)
    }
}

/// A query may lag behind the receipt of the same transaction.
pub(super) fn not_visible() -> Error {
    Error::unavailable("the command has been committed, but the journal does not show all its events")
}
