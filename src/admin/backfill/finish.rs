//! The steps that come once every segment has been scanned, up to the clearing of the health flag.

use super::options::Backfilled;
use super::progress::{Pass, Stage, fingerprint};
use super::run::Run;
use crate::Result;
use crate::feed::Position;
use crate::ledger::{DerivedId, Entry, Origin, is_item_entry};
use crate::records::{Listed, budget};
use crate::registry::{Flag, SeenFlag, ViewState};
use crate::stage::{Batch, DerivedItems, Table, ViewRows};
use crate::store::Space;

const REREAD: &str = "reread";
const DERIVE: &str = "derive";
const ROWS: &str = "rows";

/// A stage whose slots are to be reread.
struct Rereader {
    view: usize,
    generation: u64,
    /// A deployment that lacked the view, or a stream that came late, may have let changes pass with no trace
    /// in the ledger. Only the flag that came with the view itself says that nothing of the kind has happened.
    needs_every_item: bool,
}

/// Shadows are in other listings than rows, so a cursor from before a switch is of no use after it.
fn listing_of(is_shadow: bool) -> &'static str {
    if is_shadow { "shadows" } else { "stages" }
}

impl Run<'_> {
    /// Rereads each item whose entry has taken a change that a stage's slot has not. A scan alone would miss
    /// an item that was removed while the view was lacked.
    pub async fn reread_slots(&self, stages: &[&Stage]) -> Result<()> {
        let Some(view) = stages.iter().find_map(|stage| stage.view()) else { return Ok(()) };
        let (records, table) = (self.parts.records, self.parts.router.table_of(view));
        for mut pass in Pass::resumed(records, stages, REREAD, &table.real_name, 1).await? {
            let mut rereaders = Vec::new();
            for stage in &pass.stages {
                let needs_every_item =
                    self.parts.registry.was_raised_later(&stage.listed_as, &stage.incomplete).await?;
                let generation = stage.generation;
                rereaders.extend(stage.view().map(|view| Rereader { view, generation, needs_every_item }));
            }
            let mut entries = records.list(Space::State, &table.ledger.owner);
            entries.cursor = pass.cursors[0].clone();
            while let Some(mut page) = entries.next_within_budget().await? {
                page.retain(|(address, _)| is_item_entry(&address.pk));
                for chunk in page.chunks(budget::page_size()) {
                    self.reread(table, chunk, &rereaders).await?;
                }
                pass.cursors[0] = entries.cursor.clone();
                pass.save(records).await?;
            }
        }
        Ok(())
    }

    async fn reread(&self, table: &Table, entries: &[Listed], stages: &[Rereader]) -> Result<()> {
        let mut batch = Batch::default();
        for (address, record) in entries {
            let entry = Entry::read(address, record)?;
            let behind =
                stages.iter().filter(|stage| stage.needs_every_item || !entry.is_current(stage.generation));
            let views = Vec::from_iter(behind.map(|stage| stage.view));
            if entry.has_keys() && !views.is_empty() {
                let as_of = (Origin::REREAD, Position::Snapshot);
                batch.add_item(self.parts.router.item_for_all(table, &views, &entry.keys()?, as_of, None)?);
            }
        }
        self.commit(batch).await
    }

    /// Ends the backfill of a fold, or of a stage whose slots have been reread. `states` is how the app's views
    /// were known at the start.
    pub async fn finish_scanned(&self, stage: &Stage, states: &[ViewState]) -> Result<Backfilled> {
        let parts = self.parts;
        let Some(view) = stage.view() else { return self.end(stage, Vec::new()).await };
        let postponed = self.finish_rows(stage, view).await?;
        Box::pin(parts.watermarks.expire(view, stage.generation)).await?;
        self.end_view(stage, view, postponed, states).await
    }

    /// Works out every item of a derived stage, and writes only what differs.
    pub async fn derive(&self, stage: &Stage, view: usize) -> Result<Backfilled> {
        let (parts, owner) = (self.parts, DerivedId::owner(&stage.name));
        let (states, pending) = (parts.registry.views(), self.pipeline().pending_work());
        let changed = parts.router.graph.downstream([view]);
        parts.registry.check_readers(&changed, &states).await?;
        let items = DerivedItems { router: parts.router, records: parts.records, states: &states, view };
        let mut everything = items.everything(&owner)?;
        let source = listing_of(states[view].is_shadow);
        for mut pass in
            Pass::resumed(parts.records, &[stage], DERIVE, source, everything.cursors().len()).await?
        {
            everything.resume(&pass.cursors);
            while let Some(refreshes) = everything.next().await? {
                for chunk in refreshes.chunks(budget::page_size()) {
                    pending.refresh(view, chunk.into()).await?;
                    parts.pipeline.outbox.flush(parts.pipeline.dispatcher, None).await;
                    budget::wait().await;
                }
                pass.cursors = everything.cursors();
                pass.save(parts.records).await?;
                budget::wait().await;
            }
        }
        let postponed = self.finish_rows(stage, view).await?;
        self.end_view(stage, view, postponed, &states).await
    }

    async fn end_view(
        &self,
        stage: &Stage,
        view: usize,
        postponed: Vec<SeenFlag>,
        states: &[ViewState],
    ) -> Result<Backfilled> {
        let parts = self.parts;
        parts.pipeline.registrar().expose_again(&stage.name).await?;
        parts.registry.check_readers(&parts.router.graph.downstream([view]), states).await?;
        // A switch has moved the rows from under the listings.
        if parts.registry.views()[view].is_shadow != states[view].is_shadow {
            return Ok(Backfilled::Overtaken);
        }
        self.end(stage, postponed).await
    }

    /// Does a stage's pending work, and derives the rows that were postponed. Gives the flag for those, as it was
    /// before any was derived.
    async fn finish_rows(&self, stage: &Stage, view: usize) -> Result<Vec<SeenFlag>> {
        // Not by this run's own pipeline, which would postpone the rows again.
        let (parts, pending) = (self.parts, self.parts.pipeline.pending_work());
        pending.finish_all(&[view], None).await?;
        if !parts.router.app.views[view].operator.properties().can_postpone_rows {
            return Ok(Vec::new());
        }
        let postponed = parts.registry.flags(stage.generation, &[Flag::RowsPostponed]).await?;
        if postponed.iter().all(|seen| seen.raised().is_none()) {
            return Ok(postponed);
        }
        let rows = ViewRows::new(&parts.router.app.views[view], parts.registry.views()[view]);
        // Each raising of the flag may stand for rows that an earlier pass had done already.
        let source = format!("{} {}", listing_of(rows.is_shadow), fingerprint(&postponed));
        for mut pass in Pass::resumed(parts.records, &[stage], ROWS, &source, 1).await? {
            let mut listing = parts.records.list(rows.space(), &rows.view.name);
            listing.cursor = pass.cursors[0].clone();
            while let Some(page) = listing.next_within_budget().await? {
                // A long partition may outlast this run. Its task is stored, and keeps a cursor of its own.
                let left = pending.leave_whole_partitions(view, &page).await?;
                pass.cursors[0] = listing.cursor.clone();
                pass.save(parts.records).await?;
                pending.finish_for(&[view], left, None).await?;
                parts.pipeline.outbox.flush(parts.pipeline.dispatcher, None).await;
            }
        }
        // Another run may have stored tasks, and the cursor after them, since the start.
        pending.finish_all(&[view], None).await?;
        Ok(postponed)
    }

    async fn end(&self, stage: &Stage, postponed: Vec<SeenFlag>) -> Result<Backfilled> {
        let flags = [&stage.incomplete[..], &postponed].concat();
        let is_complete = self.clear_incomplete(stage.generation, &flags).await?;
        self.parts.registry.clear(&stage.accepted).await?;
        // Progress that was made under a later flag is another run's.
        if is_complete {
            stage.remove_progress(self.parts.records).await?;
        }
        Ok(if is_complete { Backfilled::Complete } else { Backfilled::Overtaken })
    }

    /// Clears the flag only as it was read at the start. If it has been raised again, more was missed
    /// meanwhile.
    async fn clear_incomplete(&self, generation: u64, at_start: &[SeenFlag]) -> Result<bool> {
        let registry = self.parts.registry;
        // Another segment that ended at the same moment may have cleared it.
        Ok(registry.clear(at_start).await? || !registry.is_raised(generation, Flag::Incomplete).await?)
    }
}
