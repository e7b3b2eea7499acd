//! A projection's rows a page at a time, with no more read than is asked for.

use super::rows::{RowReader, declared};
use crate::records::{Cursor, Listed, Records, format};
use crate::registry::Definition;
use crate::stage::SideState;
use crate::store::{Address, Range, Space};
use crate::value::{RowKey, encode_parts, natural_order};
use crate::{Error, Item, Result, Text, Value};

const LARGEST_PAGE: usize = 1000;
/// Nothing says where the rows with a prefix end. So the first page is small, and each later one this much larger.
const FIRST_PAGE: usize = 16;
const GROWTH: usize = 4;

#[derive(Clone)]
pub(crate) enum Selection {
    /// In the store's own order. On DynamoDB this is a Scan.
    All,
    Key(KeyPrefix),
    /// By the view's `ORDER BY`. These are the values of its partition, if it is ordered within those.
    Top(Vec<Value>),
}

impl Selection {
    pub fn of_prefix(values: Vec<Value>, partition: usize) -> Self {
        Self::Key(KeyPrefix { values, partition, is_whole: false })
    }
}

/// The first values of the keys of some rows.
#[derive(Clone)]
pub(crate) struct KeyPrefix {
    pub values: Vec<Value>,
    /// How many of them make up `pk`.
    pub partition: usize,
    /// Whether it is known that a key has no more values, so that there is at most one such row.
    pub is_whole: bool,
}

pub(crate) struct RowPages<'a> {
    records: &'a Records,
    name: &'a str,
    selection: Selection,
    definition: Definition,
    /// Rows of an earlier generation are what a dropped view has left. `None` if no rows can be this view's.
    oldest: Option<u64>,
    /// `None` when they differ from row to row.
    pub columns: Option<Vec<Text>>,
    pub cursor: Cursor,
    pub pages_read: u32,
    /// It may be set before the first page. A listing of all rows has no order to reverse.
    pub is_descending: bool,
}

impl<'a> RowReader<'a> {
    pub async fn definition(self, name: &str) -> Result<Definition> {
        self.registry.definition(name).await
    }

    pub async fn pages(self, name: &'a str, selection: Selection) -> Result<RowPages<'a>> {
        let (catalog, definition) = (self.registry.catalog().await?, self.registry.definition(name).await?);
        let generation = catalog.find_live(name).map(|entry| entry.generation);
        Ok(RowPages {
            records: self.records,
            name,
            selection,
            oldest: if definition.is_mixed { Some(0) } else { generation },
            columns: definition.column_names().filter(|_| !definition.is_mixed),
            definition,
            cursor: Cursor::Start,
            pages_read: 0,
            is_descending: false,
        })
    }
}

impl RowPages<'_> {
    /// Goes on from where an earlier reading of the same selection stopped, with the same pages as that had.
    pub fn restart_at(&mut self, cursor: Cursor) {
        (self.cursor, self.pages_read) = (cursor, 0);
    }

    /// Some rows, each with its key. A page may be empty and still not be the last. Only a page of
    /// [all rows](Selection::All) can have more than are wanted.
    pub async fn next(&mut self, wanted: usize) -> Result<Option<Vec<(RowKey, Item)>>> {
        let Some(after) = self.cursor.position().map(|after| after.map(Text::from)) else { return Ok(None) };
        let growth = GROWTH.saturating_pow(self.pages_read);
        self.pages_read += 1;
        let page = match self.selection.clone() {
            // Other projections' rows count towards the limit of a Scan, so it grows until some are found.
            Selection::All => self.list(after, wanted.saturating_mul(growth)).await?,
            Selection::Top(partition) => self.range(self.copies(&partition)?, after, wanted).await?,
            Selection::Key(prefix) => {
                self.by_prefix(&prefix, after, wanted, FIRST_PAGE.saturating_mul((growth / GROWTH).max(1)))
                    .await?
            }
        };
        let mut rows = Vec::new();
        for (address, record) in page {
            format::refuse_newer(&address, &record)?;
            let is_stale = |own| self.oldest.is_none_or(|oldest| own < oldest);
            if !record.columns.is_empty() && !format::generation_of(&record).is_some_and(is_stale) {
                let copied =
                    SideState::parent_of(&record).filter(|_| matches!(self.selection, Selection::Top(_)));
                let columns = declared(record.columns.clone(), self.columns.as_deref());
                rows.push((copied.unwrap_or(address).row_key(), columns));
            }
        }
        Ok(Some(rows))
    }

    /// Up to this many rows. A page of all rows may have had more, so the cursor is of no use after this.
    pub async fn take(&mut self, most: usize) -> Result<Vec<(RowKey, Item)>> {
        let mut rows = Vec::new();
        while rows.len() < most
            && let Some(page) = self.next(most - rows.len()).await?
        {
            rows.extend(page);
        }
        rows.truncate(most);
        Ok(rows)
    }

    /// A page in the order that a listing of all rows has.
    async fn list(&mut self, cursor: Option<Text>, limit: usize) -> Result<Vec<Listed>> {
        let (records, name) = (self.records, self.name);
        let page = records.env.retry(|| records.store.list_some(Space::Rows, name, cursor.as_deref(), limit));
        let mut page = self.cursor.advance(page.await?);
        page.sort_by_cached_key(|(address, record)| {
            let ranking = self.definition.ranking.as_ref();
            let key =
                ranking.map_or(address.row_key(), |by| by.key(name, &address.row_key(), &record.columns));
            natural_order(&key.pk, &key.sk)
        });
        Ok(page)
    }

    /// The partition that has the rows' copies in the order of their rank.
    fn copies(&self, partition: &[Value]) -> Result<Text> {
        let (name, ranking) = (self.name, self.definition.ranking.as_ref());
        let ranking = ranking.ok_or_else(|| Error::misuse(format_args!("`{name}` has no ORDER BY")))?;
        if !ranking.is_within_partition && !partition.is_empty() {
            return Err(Error::misuse(format_args!(
                "`{name}` is ordered overall, and not within partitions"
            )));
        }
        Ok(ranking.partition(name, &encode_parts(name, partition)?))
    }

    async fn range(&mut self, pk: Text, after: Option<Text>, wanted: usize) -> Result<Vec<Listed>> {
        let range = Range {
            after,
            descending: self.is_descending,
            limit: wanted.clamp(1, LARGEST_PAGE),
            ..Range::new(Space::Rows, pk)
        };
        let page = self.records.range(range).next().await?.unwrap_or_default();
        self.cursor = page.last().map_or(Cursor::End, |(last, _)| Cursor::At(last.sk.to_string()));
        Ok(page)
    }

    /// The row with just these values comes first, and then those whose keys go on after them.
    async fn by_prefix(
        &mut self,
        KeyPrefix { values, partition, is_whole }: &KeyPrefix,
        after: Option<Text>,
        wanted: usize,
        guess: usize,
    ) -> Result<Vec<Listed>> {
        let key = RowKey::new(self.name, values, Some(*partition))?;
        if values.len() <= *partition && !is_whole {
            return self.range(key.pk, after, wanted).await;
        }
        // This sorts just after every key that goes on from these values.
        let after = after.or((self.is_descending && !is_whole).then(|| key.sk.clone() + "$"));
        if after.is_none() {
            let address = Address::row(key);
            let row = self.records.get_one(&address).await?;
            self.cursor = if *is_whole { Cursor::End } else { Cursor::At(address.sk.to_string()) };
            return Ok(Vec::from_iter(row.map(|row| (address, row))));
        }
        let (mut page, start) = (self.range(key.pk, after, wanted.min(guess)).await?, key.sk + "#");
        if let Some(end) = page.iter().position(|(address, _)| !address.sk.starts_with(&*start)) {
            page.truncate(end);
            self.cursor = Cursor::End;
        }
        Ok(page)
    }
}
