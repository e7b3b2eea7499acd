//! One batch, from routed inputs to a report that can be acknowledged.

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::Engine;
use super::batch::Batch;
use super::cells::Cells;
use super::drive::Driver;
use super::folds::Folds;
use super::report::{Outcome, Report};
use super::views::Views;
use super::work::{Progress, Work};
use crate::{Error, ErrorKind, Input, Result, StreamId};

impl Engine {
    /// Applies one input. See [`apply_batch`](Self::apply_batch).
    pub async fn apply(&self, input: impl Into<Input>) -> Report {
        self.apply_batch([input.into()]).await
    }

    /// Applies inputs in any order, with repeats or without, and reports what happened to each.
    ///
    /// Those that [failed](Outcome::Failed) must be delivered again. Delivering others again is
    /// harmless, and so is dropping this future halfway.
    pub fn apply_batch<I: Into<Input>>(
        &self,
        inputs: impl IntoIterator<Item = I>,
    ) -> impl Future<Output = Report> + Send {
        self.commit_batch(self.router.route(inputs.into_iter().map(Into::into)), None)
    }

    /// Like [`apply_batch`](Self::apply_batch), but it returns by the deadline, and reports what it
    /// did not finish as failed.
    pub fn apply_batch_until<I: Into<Input>>(
        &self,
        inputs: impl IntoIterator<Item = I>,
        deadline: Instant,
    ) -> impl Future<Output = Report> + Send {
        self.commit_batch(self.router.route(inputs.into_iter().map(Into::into)), Some(deadline))
    }

    /// Brings every fold of a stream up to the end of the journal.
    pub async fn catch_up(&self, stream: &StreamId) -> Result<Report> {
        self.journal()?;
        let mut batch = Batch::default();
        batch.add_stream(stream.clone()).to_the_end = true;
        Ok(self.commit_batch(batch, None).await)
    }

    /// Boxed, or its deep type would overflow the compiler's limits in the caller's crate.
    pub(crate) fn commit_batch(&self, batch: Batch, deadline: Option<Instant>) -> BoxFuture<'_, Report> {
        Box::pin(async move {
            let report = self.settle_batch(batch, deadline).await;
            self.spread_news(deadline).await;
            report
        })
    }

    async fn settle_batch(&self, batch: Batch, deadline: Option<Instant>) -> Report {
        let Batch { streams, items, seen, mut progress, is_quiet, holding } = batch;
        // A quarter of the time, up to two seconds, is kept for notes and the registry.
        let kept = |deadline: Instant| {
            (deadline.saturating_duration_since(Instant::now()) / 4).min(std::time::Duration::from_secs(2))
        };
        let cutoff = deadline.map(|deadline| deadline - kept(deadline));
        let touched: Vec<_> = (0..self.app.views.len())
            .filter(|view| self.app.views[*view].has_annex || self.app.views[*view].timing.is_some())
            .filter(|view| items.iter().any(|item| item.table == self.router.table_of(*view)))
            .collect();
        // What is late goes by the watermark as it is now. If this read fails, so will the one after the batch.
        if touched.iter().any(|view| self.app.views[*view].timing.is_some())
            && let Ok(catalog) = until(cutoff, self.catalog()).await
        {
            self.adopt(&catalog);
        }
        let (generations, watermarks) = (self.generations(), self.watermarks());

        let (mut by_folds, mut fold_cells, mut view_cells) =
            (Progress::default(), Cells::default(), Cells::default());
        let folds = Folds::new(self, streams, is_quiet, &mut fold_cells, &mut by_folds);
        let views = Views::new(self, (&generations, &watermarks), items, &mut view_cells, &mut progress);
        let ((), (), watches_registry) = tokio::join!(
            biased;
            self.drive(folds, fold_cells, &mut by_folds, cutoff),
            self.drive(views, view_cells, &mut progress, cutoff),
            until(cutoff, async { if seen.is_empty() { Ok(false) } else { self.watches_registry().await } }),
        );
        progress.absorb(by_folds);

        if let Err(error) = until(deadline, self.hold(&mut progress, holding)).await {
            tracing::warn!(%error, "could not store a note about a failed record");
        }
        let reconciled = async {
            self.outwait(&progress.unwritten).await?;
            for view in touched.iter().copied().filter(|view| self.app.views[*view].logic.rolling().is_some())
            {
                self.drain(view, generations[view]).await?;
            }
            if watches_registry? {
                self.reconcile(&seen, &generations).await?;
            }
            let now = self.watermarks();
            match touched.iter().any(|view| {
                self.app.views[*view].horizon(now[*view]) > self.app.views[*view].horizon(watermarks[*view])
            }) {
                true => Err(Error::unavailable(
                    "state expired during this batch, and it may have been in it; deliver it again",
                )),
                false => Ok(()),
            }
        };
        let mut report = progress.report;
        if let Err(error) = until(deadline, reconciled).await {
            // Unless the windows are drained and the registry has been checked, nothing may be acknowledged.
            for line in 0..report.lines.len() {
                if !matches!(report.lines[line].outcome, Outcome::Failed(_)) {
                    report.amend(line, Outcome::Failed(error.clone()));
                }
            }
        }
        report.estimate.read += f64::from(self.estimates_cost && !self.app.views.is_empty());
        report.names = self.router.names.clone();
        report
    }

    async fn drive<W: Work>(
        &self,
        mut work: W,
        cells: Cells,
        progress: &mut Progress,
        deadline: Option<Instant>,
    ) {
        if let Err(error) = until(deadline, Driver::new(self, &mut work, cells, progress).run()).await {
            work.abandon(&error, progress);
        }
    }
}

async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(deadline) = deadline else { return work.await };
    let late = || Err(Error::new(ErrorKind::Deadline, "time ran out before this was committed"));
    tokio::time::timeout_at(deadline, work).await.unwrap_or_else(|_| late())
}

impl Progress {
    fn absorb(&mut self, mut other: Self) {
        let offset = self.report.lines.len();
        other
            .troubles
            .iter_mut()
            .for_each(|trouble| trouble.lines = trouble.lines.start + offset..trouble.lines.end + offset);
        self.troubles.append(&mut other.troubles);
        self.report.lines.append(&mut other.report.lines);
        self.report.counts += other.report.counts;
        self.report.estimate.read += other.report.estimate.read;
        self.report.estimate.write += other.report.estimate.write;
    }
}
