//! Reading a store page by page.

use serde::{Deserialize, Serialize};

use super::access::{Listed, Records};
use super::budget;
use crate::store::{Page, Range, Space};
use crate::{Result, Text};

/// How far a listing has got. A backfill stores this.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cursor {
    #[default]
    Start,
    At(String),
    End,
}

impl Cursor {
    /// What to ask for the next page with, or `None` at the end.
    pub fn position(&self) -> Option<Option<&str>> {
        match self {
            Self::Start => Some(None),
            Self::At(cursor) => Some(Some(cursor)),
            Self::End => None,
        }
    }

    pub fn advance<T>(&mut self, page: Page<T>) -> Vec<T> {
        *self = page.next.map_or(Self::End, Self::At);
        page.items
    }
}

/// The pages of one partition, in the order of its keys.
pub(crate) struct RangePages<'a> {
    records: &'a Records,
    /// What is still to be read. It may be changed between pages.
    pub range: Range,
    end: Option<Text>,
}

impl RangePages<'_> {
    /// Asks for no more pages once this key has been reached. The last page may go beyond it.
    pub fn up_to(self, end: Text) -> Self {
        Self { end: Some(end), ..self }
    }

    /// A page is never empty.
    pub async fn next(&mut self) -> Result<Option<Vec<Listed>>> {
        if self.end.is_some() && self.range.after >= self.end {
            return Ok(None);
        }
        let page = self.records.env.retry(|| self.records.store.range(&self.range)).await?;
        let Some((last, _)) = page.last() else { return Ok(None) };
        self.range.after = Some(last.sk.clone());
        Ok(Some(page))
    }
}

/// The pages of one owner's records, in no order.
pub(crate) struct Listing<'a> {
    records: &'a Records,
    space: Space,
    owner: &'a str,
    /// It may be set to where an earlier listing stopped.
    pub cursor: Cursor,
}

impl Listing<'_> {
    /// A page may be empty, and still not be the last.
    pub async fn next(&mut self) -> Result<Option<Vec<Listed>>> {
        let Some(at) = self.cursor.position() else { return Ok(None) };
        let page = self.records.env.retry(|| self.records.store.list(self.space, self.owner, at)).await?;
        Ok(Some(self.cursor.advance(page)))
    }

    /// Like [`next`](Self::next), once the task's [budget] allows it.
    pub async fn next_within_budget(&mut self) -> Result<Option<Vec<Listed>>> {
        budget::wait().await;
        self.next().await
    }

    pub fn has_ended(&self) -> bool {
        self.cursor == Cursor::End
    }
}

impl Records {
    pub fn range(&self, range: Range) -> RangePages<'_> {
        RangePages { records: self, range, end: None }
    }

    /// The pages of a partition of bookkeeping.
    pub fn partition(&self, pk: impl Into<Text>) -> RangePages<'_> {
        self.range(Range::new(Space::State, pk))
    }

    /// All of a partition of bookkeeping, for those that are known to be small.
    pub async fn whole_partition(&self, pk: &str) -> Result<Vec<Listed>> {
        let (mut pages, mut all) = (self.partition(pk), Vec::new());
        while let Some(page) = pages.next().await? {
            all.extend(page);
        }
        Ok(all)
    }

    pub fn list<'a>(&'a self, space: Space, owner: &'a str) -> Listing<'a> {
        Listing { records: self, space, owner, cursor: Cursor::Start }
    }
}
