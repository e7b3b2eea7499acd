//! The fold stage as the driver sees it, and its reading of the journal.

use std::convert::Infallible;
use std::ops::RangeInclusive;

use futures_util::{StreamExt, stream};

use super::draft::Folded;
use super::state::{FoldStage, Task};
use crate::commit::{Draft, Obstacle, Outcome, Progress, ReadSet, Step, Work};
use crate::records::{JOURNAL_PAGE, Stamp, Upstream};
use crate::{Error, Event, Result, StreamId};

/// How many streams' pages are read, and held, at once.
const READS_AT_ONCE: usize = 64;

impl Work for FoldStage<'_> {
    type Task = Task;
    type Outcomes = Vec<Folded>;
    /// A fold reads the journal while it plans, so its drafts never lack anything.
    type Need = Infallible;
    const IS_ORDERED: bool = true;

    fn plan(&mut self, most: usize, reads: &mut ReadSet, progress: &mut Progress) -> Vec<Step<Task>> {
        self.plan_streams(most, reads, progress)
    }

    async fn fetch(&mut self, _: &ReadSet, progress: &mut Progress) -> Result<bool> {
        let read = |&(index, from): &(usize, u64)| {
            let stream = &self.streams[index];
            read_gap(
                self.upstream,
                index,
                stream.id.clone(),
                from..=stream.last_needed().unwrap_or(from).max(from),
            )
        };
        let reads: Vec<_> = self.gaps.iter().take(READS_AT_ONCE).map(read).collect();
        for (index, versions, page) in stream::iter(reads).buffered(READS_AT_ONCE).collect::<Vec<_>>().await {
            progress.report.counts.gap_reads += 1;
            self.streams[index].take_page(versions, page?)?;
        }
        Ok(!self.gaps.is_empty() || self.has_unplanned_streams)
    }

    fn draft(
        &self,
        steps: &[&Step<Task>],
        reads: &ReadSet,
        stamp: Stamp,
    ) -> Result<Draft<Vec<Folded>>, Obstacle<Infallible>> {
        Ok(self.draft_steps(steps, reads, stamp)?)
    }

    fn committed(&mut self, outcomes: Vec<Folded>, progress: &mut Progress) {
        for Folded { cursor, version, outcome, row } in outcomes {
            if let Outcome::Failed(error) = &outcome {
                self.halt(cursor, Some(version), error, progress);
                continue;
            }
            row.into_iter().for_each(|row| progress.report.add_row(*row));
            if outcome == Outcome::Applied {
                self.keep_for_tap(cursor, version);
            }
            self.settle_before(cursor, version, progress);
            if self.next_version(cursor) == Some(version) {
                self.settle_next(cursor, outcome, progress);
            } else if self.counts_only {
                *progress.report.counts.of(&outcome) += 1;
            } else {
                progress.report.record(self.line_key(cursor, Some(version)), outcome);
            }
        }
    }

    fn blocked(&mut self, task: &Task, error: Error, progress: &mut Progress) {
        self.halt(task.cursor, Some(task.version), &error, progress);
    }

    fn abandon(&mut self, error: &Error, progress: &mut Progress) {
        for cursor in 0..self.cursors.len() {
            // A stream that was only to be caught up has no arrival to fail, and must not pass for done.
            let (at, stream, _) = self.parts(cursor);
            if !at.is_done && stream.arrivals.is_empty() {
                progress.report.record(self.line_key(cursor, None), Outcome::Failed(error.clone()));
            }
            self.finish(cursor, Outcome::Failed(error.clone()), progress);
        }
    }
}

impl FoldStage<'_> {
    fn keep_for_tap(&mut self, cursor: usize, version: u64) {
        let (at, stream, fold) = self.parts(cursor);
        let Some(event) = stream.event(version).filter(|_| fold.is_for_a_tap()) else { return };
        match self.app.shapes.lift(event) {
            Ok(event) => self.tapped.push((at.fold, event.into_owned())),
            Err(error) => tracing::warn!(%error, "a tap misses an event that cannot be read"),
        }
    }
}

async fn read_gap(
    upstream: &Upstream,
    index: usize,
    stream: StreamId,
    versions: RangeInclusive<u64>,
) -> (usize, RangeInclusive<u64>, Result<Vec<Event>>) {
    let page = upstream.events(&stream, versions.clone(), JOURNAL_PAGE).await;
    (index, versions, page)
}
