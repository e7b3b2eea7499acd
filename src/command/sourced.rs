//! An aggregate whose state is its events in the journal.

use indexmap::IndexMap;

use super::plan::{Seen, evolve};
use super::repository::Repository;
use super::{Aggregate, Loaded};
use crate::{Error, Event, Result, StreamId};

impl<A: Aggregate> Repository<'_, A> {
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
        while let mut page = self.reader().page(stream, seen.loaded.version, through).await?
            && !page.is_empty()
        {
            seen.loaded = evolve(self.rules(), stream, seen.loaded, &page)?;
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

    /// The events of an earlier command, in the order of their places.
    pub(super) async fn events_at(&self, places: &[(StreamId, u64)]) -> Result<Vec<Event>> {
        let count = |version: u64| version.saturating_sub(self.reader().version_after(0));
        let ends: IndexMap<_, _> =
            places.iter().map(|(stream, version)| (stream, count(*version) + 1)).collect();
        let (mut read, mut events) = (IndexMap::new(), Vec::new());
        for (stream, version) in places {
            if !read.contains_key(&(stream, *version)) {
                let page = self.reader().page(stream, count(*version), ends[stream]).await?;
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
