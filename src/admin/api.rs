//! The engine's methods for administrators. Each builds the component that does the work.

use std::time::Duration;

use super::audit::{Audit, AuditOptions, Auditor, Mode};
use super::backfill::{Backfill, Backfilled, Backfiller};
use super::drop::Dropper;
use super::forget::Eraser;
use super::forget_item::{Forgotten, ItemEraser};
use super::held::{Held, HeldInputs, Redriven, Redriver};
use super::refold::Refolder;
use super::status::{Status, status};
use super::vacuum::{Vacuum, Vacuumed, Vacuumer};
use super::watermark::Watermarks;
use crate::records::{budget, key_pace};
use crate::time::Timestamp;
use crate::{Engine, Item, Result, StreamId};

impl Engine {
    fn refolder(&self) -> Refolder<'_> {
        Refolder { app: &self.app, records: &self.records, upstream: &self.upstream }
    }

    fn watermarks(&self) -> Watermarks<'_> {
        let Self { router, records, registry, .. } = self;
        Watermarks { router, records, registry, pipeline: self.pipeline() }
    }

    fn auditor(&self) -> Auditor<'_> {
        let Self { router, records, upstream, registry, outbox, .. } = self;
        let (pipeline, registrar, refolder, watermarks) =
            (self.pipeline(), self.registrar(), self.refolder(), self.watermarks());
        Auditor {
            router,
            records,
            upstream,
            registry,
            outbox,
            dispatcher: self,
            pipeline,
            registrar,
            refolder,
            watermarks,
        }
    }

    fn dropper(&self) -> Dropper<'_> {
        Dropper { app: &self.app, records: &self.registry.records, registry: &self.registry }
    }

    fn backfiller(&self) -> Backfiller<'_> {
        let Self { router, records, upstream, registry, .. } = self;
        let (pipeline, watermarks, dropper) = (self.pipeline(), self.watermarks(), self.dropper());
        Backfiller {
            router,
            records,
            upstream,
            registry,
            pipeline,
            watermarks,
            dropper,
            fenced: self.fenced.as_deref(),
        }
    }

    fn held_inputs(&self) -> HeldInputs<'_> {
        HeldInputs { records: &self.records, registry: &self.registry }
    }

    fn redriver(&self) -> Redriver<'_> {
        let Self { router, records, upstream, registry, .. } = self;
        Redriver {
            router,
            records,
            upstream,
            registry,
            pipeline: self.pipeline(),
            watermarks: self.watermarks(),
        }
    }

    pub(crate) fn eraser(&self) -> Eraser<'_> {
        let Self { app, records, upstream, registry, .. } = self;
        Eraser {
            app,
            records,
            upstream,
            registry,
            pipeline: self.pipeline(),
            refolder: self.refolder(),
            auditor: self.auditor(),
        }
    }

    /// Works out the right rows from the source, and compares. No row's columns change, and nothing is written
    /// at all unless rows must be [held](AuditOptions::hold).
    ///
    /// A change that is still on its way gets `settle` to arrive before it counts as drift.
    pub async fn verify(&self, name: &str, settle: Duration) -> Result<Audit> {
        self.verify_with(name, settle, &AuditOptions::default()).await
    }

    /// Like [`verify`](Self::verify), for only some rows or within limits.
    pub async fn verify_with(&self, name: &str, settle: Duration, options: &AuditOptions) -> Result<Audit> {
        self.auditor().audit(name, Mode::Verify { settle }, options).await
    }

    /// Corrects what [`verify`](Self::verify) would find. If every row could be checked and repaired, the
    /// projection is live again.
    pub async fn repair(&self, name: &str) -> Result<Audit> {
        self.repair_with(name, &AuditOptions::default()).await
    }

    /// Like [`repair`](Self::repair), for only some rows or within limits.
    pub async fn repair_with(&self, name: &str, options: &AuditOptions) -> Result<Audit> {
        self.auditor().audit(name, Mode::Repair, options).await
    }

    /// Refolds rows in place after a fold's code has changed: all, or those that one stream feeds.
    pub async fn rebuild(&self, name: &str, stream: Option<&StreamId>) -> Result<Audit> {
        self.auditor().rebuild(name, stream).await
    }

    /// Fills a view from its table, or a fold from its journal. After a kill, it resumes.
    pub async fn backfill(&self, name: &str, options: &Backfill) -> Result<Backfilled> {
        Ok(self
            .backfill_all(&[name], options)
            .await?
            .pop()
            .map_or(Backfilled::Complete, |(_, ending)| ending))
    }

    /// Backfills several projections, or with no names all that are incomplete, and says how each ended. One
    /// scan serves all the views of a table.
    pub async fn backfill_all(
        &self,
        names: &[&str],
        options: &Backfill,
    ) -> Result<Vec<(String, Backfilled)>> {
        let run =
            key_pace::shared_among(options.segment.total, Box::pin(self.backfiller().run(names, options)));
        budget::within(&self.records.store, options.max_units, run).await
    }

    #[cfg(any(feature = "lambda", feature = "cli"))]
    pub(crate) async fn unfilled(&self) -> Result<super::backfill::Unfilled> {
        self.backfiller().unfilled().await
    }

    /// A stream's row as it was after a version, folded from the journal. Nothing is written.
    ///
    /// For a fold that is keyed by event, it is the row that the stream's last event reached, as this
    /// stream alone would have made it.
    pub async fn state_at(&self, name: &str, stream: &StreamId, version: u64) -> Result<Option<Item>> {
        self.refolder().state_at(name, stream, version).await
    }

    /// Hands over each held input, in no order. The app need not have its projection.
    pub async fn each_held(&self, take: impl FnMut(Held)) -> Result<()> {
        self.held_inputs().each(take).await
    }

    /// Applies what is halted or parked again, for one projection or all.
    ///
    /// It is read anew from the journal or the table, since the fix may have been made there.
    /// Failing that, the stored copy is used.
    pub async fn redrive(&self, name: Option<&str>) -> Result<Redriven> {
        self.redriver().redrive(name).await
    }

    /// Skips the version that a halted or parked stream is stuck at, for good, and gives that version.
    /// Later refolds skip it too. What waits behind it needs a [`redrive`](Self::redrive).
    ///
    /// If `version` is given, nothing else is skipped.
    pub async fn discard_event(&self, name: &str, stream: &StreamId, version: Option<u64>) -> Result<u64> {
        self.redriver().discard_event(name, stream, version).await
    }

    /// Gives up a parked record that cannot be decoded. The views of its table then need repair.
    pub async fn discard_record(&self, key: &str) -> Result<()> {
        self.redriver().discard_record(key).await
    }

    /// Rewrites a stream's events to the app's [erased form](crate::App::erase), repairs the rows that
    /// they feed, and gives how many events there are. Of a state-stored aggregate it erases the state, the
    /// jobs, and what the receipts keep.
    ///
    /// This goes step by step, so after a failure it must be called again. With a Postgres journal,
    /// `Lanes::forget` does it in one transaction.
    pub async fn forget(&self, stream: &StreamId) -> Result<u64> {
        let erased = self.eraser().erase_events(stream).await?;
        self.eraser().erase_traces(stream, &erased).await.map(|()| erased.events.len() as u64)
    }

    /// Removes all that the store has of some items of one table, which must have deleted them. What views
    /// kept of their expiries leaves the rows. After a failure, call it again.
    ///
    /// `table` is the name after `FROM`. Release 0.1 refuses the store from then on.
    pub async fn forget_items(&self, table: &str, keys: &[Item]) -> Result<Forgotten> {
        Box::pin(ItemEraser { pipeline: self.pipeline() }.forget(table, keys)).await
    }

    fn vacuumer(&self) -> Vacuumer<'_> {
        Vacuumer { records: &self.registry.records, upstream: &self.upstream, registry: &self.registry }
    }

    /// Removes state that has outlived its use. The app need not have the store's views. After a kill, it resumes.
    pub async fn vacuum(&self, options: &Vacuum) -> Result<Vacuumed> {
        Box::pin(self.vacuumer().run(options)).await
    }

    /// The same, unless one has ended within the last day.
    #[cfg(any(feature = "lambda", feature = "cli"))]
    pub(crate) async fn vacuum_if_due(&self, options: &Vacuum) -> Result<()> {
        Box::pin(self.vacuumer().run_if_due(options)).await
    }

    /// Removes a projection, and gives how many rows it had. The app need not have it.
    ///
    /// `VIEW:next` gives up the replacement that is being built, of all its views.
    ///
    /// A view that another reads is refused. Take it out of every deployment first. After a kill, or if a deployment wrote to it once more,
    /// call this again. Of a script it removes only the cursor, and must run on the journal's schema.
    pub async fn drop_projection(&self, name: &str) -> Result<u64> {
        self.dropper().drop_projection(name).await
    }

    /// Every projection of the store and of the app, by name.
    pub async fn status(&self) -> Result<Vec<Status>> {
        status(&self.app, &self.records, &self.registry).await
    }

    /// A view's watermark, or `None` if it has never been advanced.
    pub async fn watermark(&self, name: &str) -> Result<Option<Timestamp>> {
        self.watermarks().get(name).await
    }

    /// Moves a view's watermark to a time, unless it is further already, and gives where it stands.
    /// Then it removes what has passed its retention. After a kill, call it again.
    pub async fn advance_watermark(&self, name: &str, to: Timestamp) -> Result<Timestamp> {
        self.watermarks().advance(name, to).await
    }
}

#[cfg(test)]
mod tests {
    /// Compiles only if users can spawn these on a runtime with several threads.
    #[expect(dead_code)]
    fn every_call_can_be_sent(engine: &crate::Engine, stream: &crate::StreamId) -> impl Send {
        async move {
            let _ = engine.backfill("", &super::Backfill::default()).await;
            let _ = engine.rebuild("", None).await;
            let _ = engine.verify("", std::time::Duration::ZERO).await;
            let _ = engine.state_at("", stream, 1).await;
            let _ = engine.redrive(None).await;
            let _ = engine.discard_event("", stream, None).await;
            let _ = engine.discard_record("").await;
            let _ = engine.drop_projection("").await;
            let _ = engine.forget(stream).await;
            let _ = (engine.forget_items("", &[]).await, engine.vacuum(&Default::default()).await);
            if let Ok(lanes) = engine.lanes() {
                let _ = (
                    lanes.follow().await,
                    lanes.append(&[]).await,
                    lanes.forget(stream).await,
                    lanes.status().await,
                );
            }
            let _ = (engine.series("", &Default::default()).await, engine.top("", &[], 1).await);
            let _ = engine.advance_watermark("", Default::default()).await;
            let _ = engine.status().await;
            let _ = engine.rows("").await;
        }
    }
}
