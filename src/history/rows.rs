//! A projection's rows, in key order and with their declared columns only.

use crate::engine::format;
use crate::engine::io::Cursor;
use crate::engine::registry::Definition;
use crate::spool::{Groups, Spool};
use crate::store::{Range, Space};
use crate::value::{encode_parts, natural_order};
use crate::{Engine, Error, Item, Result, Text, Value};

pub(crate) struct Rows {
    /// `None` when they differ from row to row.
    pub columns: Option<Vec<Text>>,
    /// How many rows were read, and whether that is all of them.
    pub count: u64,
    pub is_whole: bool,
    groups: Groups,
}

impl Iterator for Rows {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        let row = self.groups.next_group().and_then(|_| self.groups.next_item()).transpose()?;
        Some(row.map(|row| declared(row, self.columns.as_deref())))
    }
}

pub(super) fn declared(mut row: Item, columns: Option<&[Text]>) -> Item {
    let Some(columns) = columns else { return row };
    columns.iter().map(|name| (name.clone(), row.remove(name).unwrap_or_default())).collect()
}

impl Engine {
    /// All of a projection's rows, by its `ORDER BY` or else by key. This lists the store, so it is for
    /// tests and tools.
    pub async fn rows(&self, name: &str) -> Result<Vec<Item>> {
        self.read_rows(name, usize::MAX, true).await?.collect()
    }

    /// The first rows of a view with `ORDER BY`, read from its index. `partition` is the values of its
    /// partition columns if it is ordered within those, and otherwise empty.
    pub async fn top(&self, name: &str, partition: &[Value], limit: usize) -> Result<Vec<Item>> {
        let Definition { columns, ranking, .. } = self.definition(name).await?;
        let ranking = ranking.ok_or_else(|| Error::misuse(format_args!("`{name}` has no ORDER BY")))?;
        if !ranking.is_within_partition && !partition.is_empty() {
            return Err(Error::misuse(format_args!(
                "`{name}` is ordered overall, and not within partitions"
            )));
        }
        let columns: Option<Vec<Text>> = columns.map(|names| names.into_iter().map(Into::into).collect());
        let (mut range, mut rows) =
            (Range::new(Space::Rows, ranking.partition(name, &encode_parts(name, partition)?)), Vec::new());
        while rows.len() < limit {
            range.limit = (limit - rows.len()).min(1000);
            let page = self.next_in(&mut range).await?;
            if page.is_empty() {
                break;
            }
            page.iter().try_for_each(|(address, row)| format::refuse_newer(address, row))?;
            rows.extend(page.iter().map(|(_, row)| declared(row.columns.clone(), columns.as_deref())));
        }
        Ok(rows)
    }

    /// Reads at most this many of the store's pages. The app need not have the projection.
    pub(crate) async fn read_rows(&self, name: &str, most_pages: usize, is_ranked: bool) -> Result<Rows> {
        let (catalog, Definition { columns, ranking, .. }) =
            (self.catalog().await?, self.definition(name).await?);
        let generation = catalog.live().find(|(known, _)| *known == name).map(|(_, entry)| entry.generation);
        let (spool, mut cursor, mut count) = (Spool::default(), Cursor::Start, 0);
        for _ in 0..most_pages {
            let Some(page) = self.next_of(Space::Rows, name, &mut cursor).await? else { break };
            for (address, record) in page {
                format::refuse_newer(&address, &record)?;
                let is_leftover = record.meta.count("generation").is_some_and(|own| Some(own) != generation);
                if !record.columns.is_empty() && !is_leftover {
                    let rank = ranking
                        .as_ref()
                        .filter(|_| is_ranked)
                        .map(|ranking| ranking.key(name, (&address.pk, &address.sk), &record.columns));
                    let order = rank.map_or_else(
                        || natural_order(&address.pk, &address.sk),
                        |rank| natural_order(&rank.pk, &rank.sk),
                    );
                    spool.push(&order, &record.columns)?;
                    count += 1;
                }
            }
        }
        let columns = columns.map(|names| names.into_iter().map(Into::into).collect());
        Ok(Rows { columns, count, is_whole: cursor == Cursor::End, groups: spool.into_groups()? })
    }
}
