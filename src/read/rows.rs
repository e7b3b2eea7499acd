//! A projection's rows, in order.

use crate::projection::is_internal;
use crate::records::{Pause, Records, format};
use crate::registry::Registry;
use crate::spool::{Groups, Packed, Spool};
use crate::store::Space;
use crate::value::natural_order;
use crate::{Item, Result, Text};

#[derive(Clone, Copy)]
pub(crate) struct RowReader<'a> {
    pub(super) records: &'a Records,
    pub(super) registry: &'a Registry,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    ByKey,
    /// By the view's `ORDER BY`, if it has one.
    Ranked,
}

pub(crate) struct Rows {
    /// `None` when they differ from row to row.
    pub columns: Option<Vec<Text>>,
    /// How many rows were read, and whether that is all of them.
    pub count: u64,
    pub is_whole: bool,
    sorted: Groups<Packed>,
}

impl Iterator for Rows {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        let row = self.sorted.next_group().and_then(|_| self.sorted.next_item()).transpose()?;
        Some(row.map(|Packed(row)| declared(row, self.columns.as_deref())))
    }
}

/// A row with exactly these columns, in this order.
pub(super) fn declared(mut row: Item, columns: Option<&[Text]>) -> Item {
    let Some(columns) = columns else {
        return row.into_iter().filter(|(name, _)| !is_internal(name)).collect();
    };
    columns.iter().map(|name| (name.clone(), row.remove(name).unwrap_or_default())).collect()
}

impl RowReader<'_> {
    /// Reads at most this many of the store's pages.
    pub async fn list(self, name: &str, most_pages: usize, order: Order) -> Result<Rows> {
        let mut attempts =
            self.records.env.attempts("the rows of a view that is being replaced", Pause::Long);
        loop {
            if let Some(rows) = self.list_once(name, most_pages, order).await? {
                return Ok(rows);
            }
            attempts.lost().await?;
        }
    }

    /// `None` if the view has been replaced meanwhile.
    async fn list_once(self, name: &str, most_pages: usize, order: Order) -> Result<Option<Rows>> {
        let (catalog, definition) = (self.registry.catalog().await?, self.registry.definition(name).await?);
        let generation = catalog.find_live(name).map(|entry| entry.generation);
        let (is_mixed, is_replaced) = (catalog.has_only_replacement(name), catalog.is_being_replaced(name));
        let ranking = definition.ranking.as_ref().filter(|_| order == Order::Ranked);
        let (spool, mut listing, mut count) = (Spool::default(), self.records.list(Space::Rows, name), 0);
        for _ in 0..most_pages {
            let Some(page) = listing.next().await? else { break };
            for (address, record) in page {
                format::refuse_newer(&address, &record)?;
                let own = format::generation_of(&record);
                if is_replaced && !is_mixed && own > generation {
                    return Ok(None);
                }
                let is_of_a_dropped_view = own.is_some() && own != generation && !is_mixed;
                if record.columns.is_empty() || is_of_a_dropped_view {
                    continue;
                }
                let key = ranking.map_or(address.row_key(), |ranking| {
                    ranking.key(name, &address.row_key(), &record.columns)
                });
                spool.push(&natural_order(&key.pk, &key.sk), &Packed(record.columns.clone()))?;
                count += 1;
            }
        }
        Ok(Some(Rows {
            columns: definition.column_names().filter(|_| !is_mixed),
            count,
            is_whole: listing.has_ended(),
            sorted: spool.into_groups()?,
        }))
    }
}
