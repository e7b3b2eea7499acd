//! A projection's rows, in key order and with their declared columns only.

use crate::engine::format;
use crate::engine::io::Cursor;
use crate::engine::registry::Definition;
use crate::spool::{Groups, Spool};
use crate::store::Space;
use crate::value::natural_order;
use crate::{Engine, Item, Result, Text};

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
    /// All of a projection's rows, in key order. This lists the store, so it is for tests and tools.
    pub async fn rows(&self, name: &str) -> Result<Vec<Item>> {
        self.read_rows(name, usize::MAX).await?.collect()
    }

    /// Reads at most this many of the store's pages. The app need not have the projection.
    pub(crate) async fn read_rows(&self, name: &str, most_pages: usize) -> Result<Rows> {
        let catalog = self.catalog().await?;
        let entry = catalog.live().find(|(known, _)| *known == name).map(|(_, entry)| entry);
        let columns = match self.app.columns().find(|(known, _)| *known == name) {
            Some((_, columns)) => columns.map(<[Text]>::to_vec),
            None if entry.is_some() => self.stored_columns(name).await?,
            None => {
                return Err(super::unknown(
                    name,
                    self.app.names().chain(catalog.live().map(|(name, _)| name)),
                ));
            }
        };
        let (spool, mut cursor, mut count) = (Spool::default(), Cursor::Start, 0);
        for _ in 0..most_pages {
            let Some(page) = self.next_of(Space::Rows, name, &mut cursor).await? else { break };
            for (address, record) in page {
                let generation = record.meta.count("generation");
                let is_leftover = generation.is_some() && generation != entry.map(|entry| entry.generation);
                if !record.columns.is_empty() && !is_leftover {
                    spool.push(&natural_order(&address.pk, &address.sk), &record.columns)?;
                    count += 1;
                }
            }
        }
        Ok(Rows { columns, count, is_whole: cursor == Cursor::End, groups: spool.into_groups()? })
    }

    async fn stored_columns(&self, name: &str) -> Result<Option<Vec<Text>>> {
        let address = Definition::address(name);
        let definition =
            self.get_one(&address).await?.map(|record| format::decode::<Definition>(&address, &record));
        Ok(definition
            .transpose()?
            .and_then(|definition| definition.columns)
            .map(|names| names.into_iter().map(Into::into).collect()))
    }
}
