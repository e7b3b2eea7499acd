//! One batch, from routed inputs to a report that can be acknowledged.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::batch::{Batch, BatchItem, SeenTable};
use super::failures::FailureHandler;
use super::folds::FoldStage;
use super::pending::PendingWork;
use super::registrar::Registrar;
use super::router::Router;
use super::views::{LeftToDo, ViewStage};
use crate::commit::{Committer, Outcome, PendingTask, Progress, ReadSet, Report, Work};
use crate::outbox::{Dispatcher, Outbox};
use crate::records::{Records, Upstream, until};
use crate::registry::{Registry, ViewState};
use crate::{Error, Result};

/// A quarter of a batch's time, but no more than this, is kept for what follows its commits.
const LONGEST_RESERVE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub(crate) struct Pipeline<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
    pub committer: &'a Committer,
    pub outbox: &'a Outbox,
    pub dispatcher: &'a dyn Dispatcher,
}

/// The lines of the report whose pending work is not done, and why.
type Unfinished = Vec<(Range<usize>, Error)>;

/// What must be checked between a batch's commits and its acknowledgement.
struct Committed {
    /// The views of the tables that it has items of.
    touched: Vec<usize>,
    /// The app's views, as the batch knew them.
    views: Vec<ViewState>,
    tables: Vec<SeenTable>,
    /// Whether the store may have views of those tables. This is found out beside the commits, to save time.
    needs_reconciling: Result<bool>,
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
        // What is late goes by the watermark as it is now. If this read fails, so will the one after the
        // commits.
        if touched.iter().any(|view| app.views[*view].timing.is_some())
            && let Ok(catalog) = until(cutoff, self.registry.catalog()).await
        {
            self.registry.adopt(&catalog);
        }
        let views = self.registry.views();

        let (mut of_folds, mut fold_reads, mut view_reads) =
            (Progress::default(), ReadSet::default(), ReadSet::default());
        let mut fold_stage = FoldStage::new(app, self.upstream, counts_only);
        fold_stage.add_streams(streams, &mut fold_reads, &mut of_folds);
        let mut view_stage =
            ViewStage::new(self.router, self.records, self.upstream, self.registry, self.committer, &views);
        view_stage.add_items(items, &mut view_reads, &mut progress);
        let ((), unfinished, needs_reconciling) = tokio::join!(
            biased;
            self.drive(&mut fold_stage, &mut fold_reads, &mut of_folds, cutoff),
            self.drive_views(&mut view_stage, &mut view_reads, &mut progress, cutoff),
            until(cutoff, async { Ok(!tables.is_empty() && self.registry.has_views().await?) }),
        );
        let left = view_stage.left;
        progress.absorb(of_folds);

        let failures = FailureHandler {
            records: self.records,
            upstream: self.upstream,
            on_poison: self.router.on_poison,
            policy,
        };
        if let Err(error) = until(deadline, failures.handle(&mut progress)).await {
            tracing::warn!(%error, "could not store a note about a failed record");
        }
        let (mut report, committed) =
            (progress.report, Committed { touched, views, tables, needs_reconciling });
        match until(deadline, self.check(committed)).await {
            // An input whose pending work is not done fails, so that it is delivered again and carries that
            // work on.
            Ok(()) => {
                for (lines, error) in
                    unfinished.into_iter().chain(self.finish_pending_work(left, deadline).await)
                {
                    lines.for_each(|line| report.amend(line, Outcome::Failed(error.clone())));
                }
            }
            Err(error) => report.fail_all(&error),
        }
        // Reconciling reads the catalog.
        report.estimate.read += f64::from(self.committer.estimates_cost && !app.views.is_empty());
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
        progress: &mut Progress,
        deadline: Option<Instant>,
    ) -> Unfinished {
        let mut unfinished = Unfinished::new();
        loop {
            self.drive(stage, reads, progress, deadline).await;
            if !stage.has_open_items() {
                return unfinished;
            }
            unfinished.extend(self.finish_pending_work(std::mem::take(&mut stage.left), deadline).await);
        }
    }

    /// Unless all of this succeeds, no input of the batch may be acknowledged.
    async fn check(self, committed: Committed) -> Result<()> {
        let Committed { touched, views, tables, needs_reconciling } = committed;
        self.pending_work().finish_old_records(&touched, &views).await?;
        if needs_reconciling? {
            self.registrar().reconcile(&tables, &views, self.committer).await?;
        }
        self.check_horizons(&touched, &views)
    }

    pub fn registrar(self) -> Registrar<'a> {
        let Self { router, records, upstream, registry, outbox, .. } = self;
        Registrar { router, records, upstream, registry, outbox }
    }

    pub fn pending_work(self) -> PendingWork<'a> {
        let Self { router, records, registry, committer, outbox, .. } = self;
        PendingWork { app: &router.app, records, registry, committer, outbox }
    }

    async fn finish_pending_work(
        self,
        LeftToDo { records, lines }: LeftToDo,
        deadline: Option<Instant>,
    ) -> Unfinished {
        let (records, mut unfinished) = (Vec::from_iter(records.into_values().flatten()), Unfinished::new());
        if records.is_empty() {
            return unfinished;
        }
        let is_awaited =
            |task: &PendingTask| task.items.iter().any(|item| lines.contains_key(&(task.generation, *item)));
        for (task, error) in Box::pin(self.pending_work().finish(records, &is_awaited, deadline)).await {
            let waiting = task.items.iter().filter_map(|item| lines.get(&(task.generation, *item)));
            unfinished.extend(waiting.map(|lines| (lines.clone(), error.clone())));
        }
        unfinished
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

fn with_reserve(deadline: Instant) -> Instant {
    deadline - (deadline.saturating_duration_since(Instant::now()) / 4).min(LONGEST_RESERVE)
}
