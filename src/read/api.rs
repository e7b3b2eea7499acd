//! The engine's methods for reading.

use super::pages::Selection;
use super::rows::{Order, RowReader};
use super::series::Stretch;
use crate::{Engine, Item, Result, Value};

impl Engine {
    pub(crate) fn reader(&self) -> RowReader<'_> {
        RowReader { records: &self.records, registry: &self.registry }
    }

    /// All of a projection's rows, by its `ORDER BY` or else by key. This lists the store, so it is for
    /// tests and tools.
    pub async fn rows(&self, name: &str) -> Result<Vec<Item>> {
        self.reader().list(name, usize::MAX, Order::Ranked).await?.collect()
    }

    /// The first rows of a view with `ORDER BY`, read from its index. `partition` is the values of its
    /// partition columns if it is ordered within those, and otherwise empty.
    pub async fn top(&self, name: &str, partition: &[Value], limit: usize) -> Result<Vec<Item>> {
        let rows = self.reader().pages(name, Selection::Top(partition.into())).await?.take(limit).await?;
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }

    /// A bucketed view's rows in a stretch of time, group by group. The app need not have the view.
    pub async fn series(&self, name: &str, stretch: &Stretch) -> Result<Vec<Item>> {
        self.reader().series(name, stretch).await
    }
}
