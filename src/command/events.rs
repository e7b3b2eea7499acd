//! Reading one stream's events: in pages with no gap, and by type, time and direction.

use std::ops::{Bound, RangeBounds};

use crate::journal::hole;
use crate::records::{JOURNAL_PAGE, Pause, Upstream};
use crate::time::Timestamp;
use crate::{App, Error, Event, Result, StreamId, Text};

/// A gap that is only half of a transaction is gone by the next read or two.
const GAP_READS: u32 = 5;
const LONGEST_PAGE: u64 = 1000;
/// So that a filter which matches nothing cannot make one call read a whole long stream.
const MOST_LOOKED_AT: u64 = 10_000;

/// Which of a stream's events to [read](crate::Engine::events). By default they are the first 100.
#[derive(Clone, Debug)]
#[must_use]
pub struct EventQuery {
    types: Vec<Text>,
    times: (Bound<Timestamp>, Bound<Timestamp>),
    is_backwards: bool,
    after: Option<u64>,
    limit: u64,
}

/// Some of a stream's events, [upcast](crate::Shapes) and with their metadata.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct EventPage {
    /// There may be fewer than the limit, or none, and still a next page.
    pub events: Vec<Event>,
    /// What to give [`EventQuery::after`] for the next page, unless the stream has no more.
    pub next: Option<u64>,
}

impl Default for EventQuery {
    fn default() -> Self {
        let times = (Bound::Unbounded, Bound::Unbounded);
        Self { types: Vec::new(), times, is_backwards: false, after: None, limit: 100 }
    }
}

impl EventQuery {
    /// Only events of this type, and of any other that is named so.
    pub fn event_type(mut self, event_type: &str) -> Self {
        self.types.push(event_type.into());
        self
    }

    /// Only events whose [time](Event::at) is in this range. One with no time is in none.
    pub fn during(self, times: impl RangeBounds<Timestamp>) -> Self {
        Self { times: (times.start_bound().cloned(), times.end_bound().cloned()), ..self }
    }

    /// From the newest to the oldest.
    pub fn backwards(self) -> Self {
        Self { is_backwards: true, ..self }
    }

    /// Starts after the stream's event of this number, counted from 1, in the direction of reading.
    pub fn after(self, number: u64) -> Self {
        Self { after: Some(number), ..self }
    }

    /// At most this many, from 1 to 1,000.
    pub fn limit(self, limit: u64) -> Self {
        Self { limit, ..self }
    }

    fn check(&self) -> Result<()> {
        use Bound::{Excluded, Included};
        match self.times {
            _ if !(1..=LONGEST_PAGE).contains(&self.limit) => {
                Err(Error::input(format_args!("limit is 1 to {LONGEST_PAGE}")))
            }
            (Included(start) | Excluded(start), Included(end) | Excluded(end)) if end < start => {
                Err(Error::input("the range of times ends before it starts"))
            }
            _ => Ok(()),
        }
    }

    fn is_filtered(&self) -> bool {
        !self.types.is_empty() || self.has_times()
    }

    fn has_times(&self) -> bool {
        self.times != (Bound::Unbounded, Bound::Unbounded)
    }

    fn picks(&self, event: &Event) -> bool {
        (self.types.is_empty() || self.types.contains(&event.event_type))
            && (!self.has_times() || event.at.is_some_and(|at| self.times.contains(&at)))
    }
}

/// It counts a stream's events from 1, whatever the layout's first version is.
#[derive(Clone, Copy)]
pub(super) struct StreamReader<'a> {
    pub app: &'a App,
    pub upstream: &'a Upstream,
}

impl StreamReader<'_> {
    /// The journal's version of a stream's event that comes after this many.
    pub fn version_after(self, count: u64) -> u64 {
        self.app.layout.first_version.saturating_add(count)
    }

    /// A stream's events after the first `after`, up to `through` in all. Empty at the end.
    pub async fn page(self, stream: &StreamId, after: u64, through: u64) -> Result<Vec<Event>> {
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
            self.upstream.env.back_off(attempt + 2, Pause::Long).await;
        }
        Err(hole(stream, next))
    }

    /// Counted from 1.
    pub async fn event(self, stream: &StreamId, nth: u64) -> Result<Option<Event>> {
        Ok(self.page(stream, nth - 1, nth).await?.pop())
    }

    /// How many events a stream has, without reading them.
    pub async fn count(self, stream: &StreamId) -> Result<u64> {
        let last = self.upstream.last_version(stream).await?;
        Ok(last.map_or(0, |last| (last + 1).saturating_sub(self.version_after(0))))
    }

    pub async fn query(self, stream: &StreamId, query: &EventQuery) -> Result<EventPage> {
        query.check()?;
        self.upstream.journal()?;
        // What is left to look at are the events after the first `low`, up to `high` in all.
        let count = self.count(stream).await?;
        let (mut low, mut high) = match query.after {
            Some(after) if query.is_backwards => (0, after.saturating_sub(1).min(count)),
            after => (after.unwrap_or(0).min(count), count),
        };
        let (mut events, mut looked_at) = (Vec::new(), 0);
        let at_once = if query.is_filtered() { LONGEST_PAGE } else { query.limit };
        while low < high && (events.len() as u64) < query.limit && looked_at < MOST_LOOKED_AT {
            let size = at_once.min(high - low);
            let mut stretch =
                self.stretch(stream, if query.is_backwards { high - size } else { low }, size).await?;
            if query.is_backwards {
                stretch.reverse();
            }
            for event in stretch {
                if events.len() as u64 == query.limit {
                    break;
                }
                (low, high) = if query.is_backwards { (low, high - 1) } else { (low + 1, high) };
                looked_at += 1;
                if query.picks(&event) {
                    events.push(self.app.shapes.lift(&event)?.into_owned());
                }
            }
        }
        let next = (low < high).then_some(if query.is_backwards { high + 1 } else { low });
        Ok(EventPage { events, next })
    }

    /// Exactly `size` events after the first `after`. The stream must have been seen to have them.
    async fn stretch(self, stream: &StreamId, after: u64, size: u64) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        while let done = events.len() as u64
            && done < size
        {
            let page = self.page(stream, after + done, after + size).await?;
            if page.is_empty() {
                return Err(hole(stream, self.version_after(after + done)));
            }
            events.extend(page);
        }
        Ok(events)
    }
}
