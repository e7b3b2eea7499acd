//! Source tables in memory, for tests of rereads, backfills and audits.

use async_trait::async_trait;
use rowfold::source::{SourceItem, SourceTables};
use rowfold::store::{Page, Segment};
use rowfold::{Item, Result};

/// A source table that never changes, keyed by `id`.
pub struct Things(pub Vec<Item>);

#[async_trait]
impl SourceTables for Things {
    async fn key_names(&self, _: &str) -> Result<Vec<String>> {
        Ok(vec!["id".into()])
    }

    async fn get(&self, _: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        Ok(keys
            .iter()
            .map(|keys| self.0.iter().find(|thing| thing.get("id") == keys.get("id")).cloned())
            .collect())
    }

    async fn scan(
        &self,
        _: &str,
        segment: Segment,
        at: Option<&str>,
        most: usize,
    ) -> Result<Page<SourceItem>> {
        let rest = self.0.iter().enumerate().skip(at.map_or(0, |at| at.parse().unwrap()));
        let mut things =
            rest.filter(|(_, thing)| segment.holds(thing.get("id").unwrap().to_string().as_bytes()));
        let page =
            things.by_ref().take(most).filter_map(|(_, thing)| SourceItem::new(thing.clone(), &["id"]));
        Ok(Page { items: page.collect(), next: things.next().map(|(at, _)| at.to_string()) })
    }
}

/// A source table that was emptied after a scan: the scan still gives these items, but a reread finds none.
pub struct Emptied(pub Things);

#[async_trait]
impl SourceTables for Emptied {
    async fn key_names(&self, table: &str) -> Result<Vec<String>> {
        self.0.key_names(table).await
    }

    async fn get(&self, _: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        Ok(vec![None; keys.len()])
    }

    async fn scan(
        &self,
        table: &str,
        segment: Segment,
        at: Option<&str>,
        most: usize,
    ) -> Result<Page<SourceItem>> {
        self.0.scan(table, segment, at, most).await
    }
}
