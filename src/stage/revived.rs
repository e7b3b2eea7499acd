//! Takes out the items that a batch has brought back after a vacuum or a `forget` removed their entries.

use super::batch::{Batch, BatchItem};
use super::pipeline::Pipeline;
use super::views::ViewStage;
use crate::Result;
use crate::ledger::is_item_entry;
use crate::registry::{Catalog, Flag};
use crate::value::OrderedMap;

const REVIVED: &str = "an item's entry may have been made again after a vacuum or a forget removed it";

impl Pipeline<'_> {
    /// Failing the batch would not do: a worker that has stalled for so long has lost it to another.
    pub(super) async fn correct_revived_items(self, stage: &ViewStage<'_>, catalog: &Catalog) -> Result<()> {
        let can_correct =
            |item: &&BatchItem| self.upstream.tables.is_some() || !is_item_entry(&item.change.entry);
        let (revived, repeats) =
            (stage.revived_items(catalog).await?, stage.doubtful_repeats(catalog).await?);
        let mut tables = revived.iter().chain(&repeats).map(|item| &self.router.tables[item.table].name);
        if let Some(table) = tables.find(|table| catalog.floor(table).forgets > 0) {
            tracing::warn!(table = &**table, "{REVIVED}; if it was forgotten, forget it again");
        }
        for item in &revived {
            let table = &self.router.tables[item.table];
            let states = table.views.iter().map(|view| stage.states[*view as usize]);
            for state in states.filter(|state| state.is_registered() && !can_correct(item)) {
                self.registry.raise(state.generation, Flag::NeedsRepair, REVIVED).await?;
            }
        }
        let items =
            revived.into_iter().chain(repeats).filter(can_correct).map(|item| (&item.change.entry, item));
        let mut batch = Batch::default();
        for (entry, BatchItem { table, change, .. }) in OrderedMap::from_iter(items) {
            let (table, keys) = (&self.router.tables[*table], change.keys());
            batch.add_item(match is_item_entry(entry) {
                true => self.router.repair_for(table, &keys)?,
                false => self.router.erasure_for(table, entry.clone(), &keys),
            });
        }
        if batch.items.is_empty() { Ok(()) } else { self.apply(batch, None).await.into_result().map(drop) }
    }
}
