//! One batch, from routed inputs to a report that can be acknowledged.

use std::mem::take;
use std::ops::Range;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::batch::{Batch, BatchItem, SeenTable};
use super::derived::Refreshed;
use super::failures::FailureHandler;
use super::folds::FoldStage;
use super::pending::{Filling, PendingWork};
use super::registrar::Registrar;
use super::router::Router;
use super::views::{LeftToDo, ViewStage};
use crate::commit::{Committer, LineKey, Lineage, Outcome, PendingTask, Progress, ReadSet, Report, Work};
use crate::outbox::{Dispatcher, Outbox};
use crate::plan::Version;
use crate::projection::view_of;
use crate::records::{Records, Upstream, until, with_reserve};
use crate::registry::{Flag, HOT_ROW, Registry, ViewState};
use crate::value::OrderedMap;
use crate::{Error, Result};

#[derive(Clone, Copy)]
pub(crate) struct Pipeline<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
    pub committer: &'a Committer,
    pub outbox: &'a Outbox,
    pub dispatcher: &'a dyn Dispatcher,
    /// The stages that these batches are a backfill of.
    pub filling: &'a [Filling<'a>],
}

/// The lines of the report whose pending work is not done, and why.
type Unfinished = Vec<(Range<usize>, Error)>;

/// What must be checked between a batch's commits and its acknowledgement.
struct Committed {
    /// The views of the tables that it has items of.
    touched: Vec<usize>,
    /// The stages whose rows it may have changed.
    changed: Vec<usize>,
    tables: Vec<SeenTable>,
    /// Whether the store may have views of those tables. This is found out beside the commits, to save time.
    needs_reconciling: Result<bool>,
    /// The generations of the replacements that could not take an input.
    failed_shadows: OrderedMap<u64, Error>,
}

impl<'a> Pipeline<'a> {
    /// The future is boxed, or its deep type would overflow the compiler's limits in the caller's crate.
    pub fn apply(self, batch: Batch, deadline: Option<Instant>) -> BoxFuture<'a, Report> {
        Box::pin(async move {
            let report = self.commit(batch, deadline).await;
            self.outbox.flush(self.dispatcher, deadline).await;
            report
        })
    }

    async fn commit(self, batch: Batch, deadline: Option<Instant>) -> Report {
        let Batch { streams, items, tables, mut progress, counts_only, policy } = batch;
        let (app, cutoff) = (&*self.router.app, deadline.map(with_reserve));
        let touched = self.views_of(&items);
        // What is late goes by the watermark as it is now, and a replacement's rows may have been switched in.
        // If this read fails, so will the one after the commits.
        if touched
            .iter()
            .any(|view| app.views[*view].timing.is_some() || app.views[*view].version != Version::Only)
            && let Ok(catalog) = until(cutoff, self.registry.catalog()).await
        {
            self.registry.adopt(&catalog);
        }
        let views = self.registry.views();
        let reached = items
            .iter()
            .flat_map(|item| &item.change.contributions)
            .map(|contribution| contribution.view as usize);
        let (changed, mut refreshed) = (self.router.graph.downstream(reached), Refreshed::default());
        let may_start = until(cutoff, self.registry.flag_lacked_readers(&changed, &views)).await;

        let (mut of_folds, mut fold_reads, mut view_reads) =
            (Progress::default(), ReadSet::default(), ReadSet::default());
        let mut fold_stage = FoldStage::new(self.router, self.upstream, counts_only);
        fold_stage.add_streams(streams, &mut fold_reads, &mut of_folds);
        let mut view_stage =
            ViewStage::new(self.router, self.records, self.upstream, self.registry, self.committer, &views);
        view_stage.add_items(items, &mut view_reads, &mut progress);
        if self.router.graph.has_links() {
            view_stage.lineage = Lineage { batches: vec![self.records.stamp().token.0], is_first: true };
        }
        if let Err(error) = may_start {
            view_stage.abandon(&error, &mut progress);
        }
        let ((), unfinished, needs_reconciling) = tokio::join!(
            biased;
            self.drive(&mut fold_stage, &mut fold_reads, &mut of_folds, cutoff),
            self.drive_views(&mut view_stage, &mut view_reads, (&mut progress, &mut refreshed), cutoff),
            until(cutoff, async { Ok(!tables.is_empty() && self.registry.has_views().await?) }),
        );
        let (left, failed_shadows) = (take(&mut view_stage.left), take(&mut view_stage.failed_shadows));
        progress.absorb(of_folds);
        self.outbox.tapped(take(&mut fold_stage.tapped));

        let failures = FailureHandler {
            records: self.records,
            upstream: self.upstream,
            on_poison: self.router.on_poison,
            policy,
        };
        if let Err(error) = until(deadline, failures.handle(&mut progress)).await {
            tracing::warn!(%error, "could not store a note about a failed record");
        }
        let last = self.finish_pending_work(left, &views, &mut refreshed, deadline.map(with_reserve)).await;
        let (mut report, committed) =
            (progress.report, Committed { touched, changed, tables, needs_reconciling, failed_shadows });
        self.tell_of_refreshes(refreshed, &mut report);
        match until(deadline, self.check(committed, &view_stage)).await {
            // An input whose pending work is not done fails, so that it is delivered again and carries that
            // work on.
            Ok(()) => {
                for (lines, error) in unfinished.into_iter().chain(last) {
                    lines.for_each(|line| report.amend(line, Outcome::Failed(error.clone())));
                }
            }
            Err(error) => report.fail_all(&error),
        }
        // This is only advice, so it may fail.
        let _ = until(deadline, self.tell_of_hot_rows(&views, &mut report)).await;
        report.names = self.router.names.clone();
        report
    }

    fn views_of(self, items: &[BatchItem]) -> Vec<usize> {
        let has_items = |view: &usize| {
            let table = self.router.table_of(*view).index;
            items.iter().any(|item| item.table == table)
        };
        (0..self.router.app.views.len()).filter(has_items).collect()
    }

    async fn drive(
        self,
        work: &mut impl Work,
        reads: &mut ReadSet,
        progress: &mut Progress,
        deadline: Option<Instant>,
    ) {
        if let Err(error) = until(deadline, self.committer.drive(work, reads, progress, self.outbox)).await {
            work.abandon(&error, progress);
        }
    }

    /// The stage may stop early to have its pending work done. Gives what that could not finish.
    async fn drive_views(
        self,
        stage: &mut ViewStage<'_>,
        reads: &mut ReadSet,
        (progress, refreshed): (&mut Progress, &mut Refreshed),
        deadline: Option<Instant>,
    ) -> Unfinished {
        let mut unfinished = Unfinished::new();
        loop {
            self.drive(stage, reads, progress, deadline).await;
            if !stage.has_open_items() {
                return unfinished;
            }
            unfinished.extend(
                self.finish_pending_work(take(&mut stage.left), stage.states, refreshed, deadline).await,
            );
        }
    }

    /// Unless all of this succeeds, no input of the batch may be acknowledged.
    async fn check(self, committed: Committed, stage: &ViewStage<'_>) -> Result<()> {
        let (Committed { touched, changed, tables, needs_reconciling, failed_shadows }, views) =
            (committed, stage.states);
        for (generation, error) in failed_shadows {
            self.registry
                .raise(generation, Flag::Incomplete, &format!("it could not take a change: {error}"))
                .await?;
        }
        self.pending_work().finish_old_records(&touched, views).await?;
        if needs_reconciling? {
            let catalog = self.registrar().reconcile(&tables, (&changed, views), self.committer).await?;
            self.correct_revived_items(stage, &catalog).await?;
        } else if stage.has_created_entries() {
            self.correct_revived_items(stage, &self.registry.catalog().await?).await?;
        }
        self.check_horizons(&touched, views)
    }

    pub fn registrar(self) -> Registrar<'a> {
        let Self { router, records, upstream, registry, outbox, .. } = self;
        Registrar { router, records, upstream, registry, outbox }
    }

    pub fn pending_work(self) -> PendingWork<'a> {
        let Self { router, records, upstream, registry, committer, outbox, filling, .. } = self;
        PendingWork { router, records, upstream, registry, committer, outbox, filling }
    }

    async fn finish_pending_work(
        self,
        LeftToDo { records, lines, lines_with_readers }: LeftToDo,
        states: &[ViewState],
        refreshed: &mut Refreshed,
        deadline: Option<Instant>,
    ) -> Unfinished {
        let (records, mut unfinished) = (Vec::from_iter(records.into_values().flatten()), Unfinished::new());
        if records.is_empty() {
            return unfinished;
        }
        let is_awaited =
            |task: &PendingTask| task.items.iter().any(|item| lines.contains_key(&(task.generation, *item)));
        let left =
            Box::pin(self.pending_work().finish(records, (&is_awaited, states), refreshed, deadline)).await;
        if let Some(error) = left.refreshes {
            unfinished.extend(lines_with_readers.into_iter().map(|lines| (lines, error.clone())));
        }
        for (task, error) in left.tasks {
            let waiting = task.items.iter().filter_map(|item| lines.get(&(task.generation, *item)));
            unfinished.extend(waiting.map(|lines| (lines.clone(), error.clone())));
        }
        unfinished
    }

    async fn tell_of_hot_rows(self, states: &[ViewState], report: &mut Report) -> Result<()> {
        let rows = self.committer.take_hot_rows();
        report.counts.hot_row_waits += rows.len() as u64;
        for (stage, state) in self.router.app.views.iter().zip(states) {
            if rows.iter().any(|row| row.leading_name() == stage.name)
                && self.committer.should_tell_of(state.generation)
            {
                tracing::warn!(view = view_of(&stage.name), "{HOT_ROW}");
                self.registry.note_hot_row(state.generation).await?;
            }
        }
        Ok(())
    }

    /// No one input is behind the rejection of a derived item, so its line has none.
    fn tell_of_refreshes(
        self,
        Refreshed { rejected, rejections, conflicts, .. }: Refreshed,
        report: &mut Report,
    ) {
        report.counts.rejected += rejections - rejected.len() as u64;
        for (view, sources, reason) in rejected {
            let (projection, subject) =
                (Some(self.router.app.folds.len() as u32 + view), report.add_subject(sources.into()));
            report.record(
                LineKey { projection, subject, ..LineKey::default() },
                Outcome::Rejected(reason.into()),
            );
        }
        report.counts.conflicts += conflicts;
    }

    /// A batch that went by an older horizon may have written state just after expiry removed it. Delivered
    /// again, it removes that state itself.
    fn check_horizons(self, touched: &[usize], before: &[ViewState]) -> Result<()> {
        let now = self.registry.views();
        let horizon =
            |states: &[ViewState], view: usize| self.router.app.views[view].horizon(states[view].watermark);
        if touched.iter().any(|view| horizon(&now, *view) > horizon(before, *view)) {
            return Err(Error::unavailable(
                "state expired during this batch, and it may have been in it; deliver it again",
            ));
        }
        Ok(())
    }
}
