//! Reading what rows are made from, with retries: the journal of events, and the tables of views.

use std::ops::RangeInclusive;
use std::sync::Arc;

use super::budget;
use super::environment::Environment;
use super::paging::Cursor;
use crate::journal::Journal;
use crate::source::{SourceItem, SourceTables};
use crate::store::Segment;
use crate::{Error, Event, Item, Result, StreamId};

/// How many events one read of the journal asks for.
pub(crate) const JOURNAL_PAGE: usize = 1000;

#[derive(Clone)]
pub(crate) struct Upstream {
    pub journal: Option<Arc<dyn Journal>>,
    pub tables: Option<Arc<dyn SourceTables>>,
    pub env: Arc<Environment>,
}

impl Upstream {
    pub fn journal(&self) -> Result<&dyn Journal> {
        self.journal
            .as_deref()
            .ok_or_else(|| Error::misuse("this needs the journal; give its URL with --events"))
    }

    pub fn tables(&self) -> Result<&dyn SourceTables> {
        let message = "this needs to read the view's table in DynamoDB; name it with --source NAME=TABLE";
        self.tables.as_deref().ok_or_else(|| Error::misuse(message))
    }

    pub async fn events(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let journal = self.journal()?;
        let events = self.env.retry(|| journal.read(stream, versions.clone(), limit)).await?;
        budget::count_read(|| events.iter().map(|event| event.to_item().size()).sum());
        Ok(events)
    }

    pub async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>> {
        let journal = self.journal()?;
        self.env.retry(|| journal.last_version(stream)).await
    }

    /// The next page of the journal's streams, or `None` at the end.
    pub async fn streams(&self, cursor: &mut Cursor) -> Result<Option<Vec<StreamId>>> {
        let (journal, Some(at)) = (self.journal()?, cursor.position()) else { return Ok(None) };
        let page = self.env.retry(|| journal.streams(at)).await?;
        Ok(Some(cursor.advance(page)))
    }

    /// The items with these keys as they are now, in the same order. Under throttling it asks for fewer at a
    /// time, since a call that fails loses all that it has read.
    pub async fn items(&self, table: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        let (tables, mut items, mut most) = (self.tables()?, Vec::new(), keys.len());
        let mut retries = self.env.retries();
        while items.len() < keys.len() {
            let asked = &keys[items.len()..keys.len().min(items.len() + most)];
            match tables.get(table, asked).await {
                Ok(found) if found.len() != asked.len() => {
                    return Err(Error::misuse("the source's `get` must answer for every key"));
                }
                Ok(found) => {
                    found.iter().for_each(|item| budget::count_read(|| item.as_ref().map_or(0, Item::size)));
                    items.extend(found);
                    retries = self.env.retries();
                }
                Err(error) => {
                    most = if error.is_throttling() { most.div_ceil(2) } else { most };
                    retries.after(error).await?;
                }
            }
        }
        Ok(items)
    }

    /// The next page of a table's items, or `None` at the end.
    pub async fn scan(
        &self,
        table: &str,
        segment: Segment,
        cursor: &mut Cursor,
        limit: usize,
    ) -> Result<Option<Vec<SourceItem>>> {
        let (tables, Some(at)) = (self.tables()?, cursor.position()) else { return Ok(None) };
        budget::wait().await;
        let page = self.env.retry(|| tables.scan(table, segment, at, limit)).await?;
        budget::count_read(|| page.items.iter().map(|found| found.item.size()).sum());
        Ok(Some(cursor.advance(page)))
    }
}
