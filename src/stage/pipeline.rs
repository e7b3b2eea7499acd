//! One batch, from routed inputs to a report that can be acknowledged.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::batch::{Batch, BatchItem, SeenTable};
use super::failures::FailureHandler;
use super::folds::FoldStage;
use super::pending::PendingWork;
use super::registrar::Registrar;
use super::router::Router;
use super::views::ViewStage;
use crate::commit::{Committer, Progress, ReadSet, Report, Work};
use crate::outbox::{Dispatcher, Outbox};
use crate::records::{Records, Upstream};
use crate::registry::{Registry, ViewState};
use crate::store::{Address, Record};
use crate::{Error, ErrorKind, Result};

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

/// What must be checked between a batch's commits and its acknowledgement.
struct Committed {
    /// The views of the tables that it has items of.
    touched: Vec<usize>,
    /// The app's views, as the batch knew them.
    views: Vec<ViewState>,
    tables: Vec<SeenTable>,
    /// See [`ViewStage::unwritten_entries`].
    unwritten_entries: Vec<(Address, Option<Arc<Record>>)>,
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
        let mut view_stage = ViewStage::new(self.router, self.records, self.upstream, self.registry, &views);
        view_stage.add_items(items, &mut view_reads, &mut progress);
        let ((), (), needs_reconciling) = tokio::join!(
            biased;
            self.drive(&mut fold_stage, fold_reads, &mut of_folds, cutoff),
            self.drive(&mut view_stage, view_reads, &mut progress, cutoff),
            until(cutoff, async { Ok(!tables.is_empty() && self.registry.has_views().await?) }),
        );
        let unwritten_entries = view_stage.unwritten_entries;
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
            (progress.report, Committed { touched, views, tables, unwritten_entries, needs_reconciling });
        if let Err(error) = until(deadline, self.finish(committed)).await {
            report.fail_all(&error);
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
        reads: ReadSet,
        progress: &mut Progress,
        deadline: Option<Instant>,
    ) {
        if let Err(error) = until(deadline, self.committer.drive(work, reads, progress, self.outbox)).await {
            work.abandon(&error, progress);
        }
    }

    /// Unless all of this succeeds, no input of the batch may be acknowledged.
    async fn finish(self, committed: Committed) -> Result<()> {
        let Self { router, records, upstream, registry, committer, outbox, .. } = self;
        let Committed { touched, views, tables, unwritten_entries, needs_reconciling } = committed;
        records.wait_for_commits(&unwritten_entries).await?;
        let pending = PendingWork { app: &router.app, records, registry, outbox };
        for view in &touched {
            pending.finish(*view, views[*view].generation).await?;
        }
        if needs_reconciling? {
            Registrar { router, records, upstream, registry, outbox }
                .reconcile(&tables, &views, committer)
                .await?;
        }
        self.check_horizons(&touched, &views)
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

async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(deadline) = deadline else { return work.await };
    let late = |_| Err(Error::new(ErrorKind::Deadline, "time ran out before this was committed"));
    tokio::time::timeout_at(deadline, work).await.unwrap_or_else(late)
}
