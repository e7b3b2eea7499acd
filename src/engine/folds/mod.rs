//! Folds: each stream's events, taken in version order from its checkpoint.

pub(crate) mod checkpoint;
mod draft;
mod plan;
mod stream;

use futures_util::{StreamExt, stream::iter};
pub(super) use stream::Arrival;
pub(crate) use stream::Stream;

use super::Engine;
use super::cells::{CellId, Cells};
use super::notes::{Note, Trouble};
use super::report::{About, Outcome};
use super::work::{Draft, Progress, Stamp, Step, Work};
use crate::projection::{FoldDef, Source};
use crate::store::Address;
use crate::{App, Error, Result};

/// How many events one read of the journal asks for.
pub(crate) const PAGE: usize = 1000;
/// How many streams' pages are read, and held, at once.
const READS_AT_ONCE: usize = 64;

pub(super) struct Folds<'a> {
    app: &'a App,
    has_journal: bool,
    /// Whether an event from the journal is only counted when all went well with it.
    is_quiet: bool,
    streams: Vec<Stream>,
    /// In the order of their streams.
    cursors: Vec<Cursor<'a>>,
    /// The streams that need the journal, each with the version to read from.
    reads: Vec<(usize, u64)>,
}

/// One fold's way through one stream.
struct Cursor<'a> {
    stream: usize,
    fold: usize,
    source: &'a Source,
    /// The stream's own row, or its ledger entry.
    checkpoint: CellId,
    /// How many of the stream's arrivals have an outcome.
    settled: usize,
    /// For a source that takes only the latest: the journal has nothing of use before this version.
    searched: u64,
    is_done: bool,
}

pub(super) struct Task {
    cursor: usize,
    version: u64,
    /// `None` if the event only moves the checkpoint.
    row: Option<CellId>,
    /// For a fold that emits: the row's line, and the one that says what the stream has emitted.
    lines: Option<[CellId; 2]>,
}

impl<'a> Folds<'a> {
    pub fn new(
        engine: &'a Engine,
        streams: Vec<Stream>,
        is_quiet: bool,
        cells: &mut Cells,
        progress: &mut Progress,
    ) -> Self {
        let (app, has_journal) = (&*engine.app, engine.journal.is_some());
        let mut work = Self { app, has_journal, is_quiet, streams, cursors: Vec::new(), reads: Vec::new() };
        for stream in 0..work.streams.len() {
            for (fold, def) in app.folds.iter().enumerate() {
                let Stream { id, only_folds, .. } = &work.streams[stream];
                let Some(source) =
                    def.source(id).filter(|_| only_folds.is_empty() || only_folds.contains(&fold))
                else {
                    continue;
                };
                let address = match def.keyed_by_stream {
                    true => def.row_of_stream(id).map(|row| row.map(Address::row)),
                    false => checkpoint::entry_address(id).map(Some),
                };
                let cursor = work.cursors.len();
                work.cursors.push(Cursor {
                    stream,
                    fold,
                    source,
                    checkpoint: 0,
                    settled: 0,
                    searched: 0,
                    is_done: false,
                });
                match address {
                    Ok(Some(address)) => work.cursors[cursor].checkpoint = cells.share(address),
                    Ok(None) => work.finish(cursor, Outcome::Ignored, progress),
                    Err(error) => work.halt(cursor, None, &error, progress),
                }
            }
        }
        work
    }

    fn parts(&self, cursor: usize) -> (&Cursor<'a>, &Stream, &'a FoldDef) {
        let cursor = &self.cursors[cursor];
        (cursor, &self.streams[cursor.stream], &self.app.folds[cursor.fold])
    }

    fn about(&self, cursor: usize, version: u64) -> About {
        let (cursor, stream, _) = self.parts(cursor);
        About {
            input: None,
            projection: Some(cursor.fold as u32),
            subject: stream.subject,
            version: Some(version),
        }
    }

    /// Gives the cursor's next arrival its outcome. Returns the first line that this takes.
    fn settle_next(&mut self, cursor: usize, outcome: Outcome, progress: &mut Progress) -> usize {
        let (at, stream, _) = self.parts(cursor);
        let arrival = &stream.arrivals[at.settled];
        let (about, first_line) = (self.about(cursor, arrival.event.version), progress.report.lines.len());
        for (nth, input) in arrival.inputs.iter().enumerate() {
            let is_repeat = nth > 0 && !matches!(outcome, Outcome::Failed(_));
            progress.report.record(
                About { input: Some(*input), ..about },
                if is_repeat { Outcome::Duplicate } else { outcome.clone() },
            );
        }
        self.cursors[cursor].settled += 1;
        first_line
    }

    fn next_arrival(&self, cursor: usize) -> Option<&Arrival> {
        let (cursor, stream, _) = self.parts(cursor);
        stream.arrivals.get(cursor.settled)
    }

    /// Settles the arrivals that the checkpoint has passed.
    fn settle_before(&mut self, cursor: usize, version: u64, progress: &mut Progress) {
        let source = self.cursors[cursor].source;
        while let Some(event) =
            self.next_arrival(cursor).map(|arrival| &arrival.event).filter(|event| event.version < version)
        {
            let outcome = match source.latest_only {
                true if !source.wants(event) => Outcome::Ignored,
                true => Outcome::Overtaken,
                false => Outcome::Duplicate,
            };
            self.settle_next(cursor, outcome, progress);
        }
    }

    fn finish(&mut self, cursor: usize, outcome: Outcome, progress: &mut Progress) {
        while self.next_arrival(cursor).is_some() {
            self.settle_next(cursor, outcome.clone(), progress);
        }
        self.cursors[cursor].is_done = true;
    }

    /// Stops a stream at a version, or else at its next arrival. All that is left of it fails.
    fn halt(&mut self, cursor: usize, version: Option<u64>, error: &Error, progress: &mut Progress) {
        let next = self.next_arrival(cursor).map(|arrival| arrival.event.version);
        let culprit = version.or(next).unwrap_or(self.app.layout.first_version);
        let behind = error.clone().context(format_args!("waits for version {culprit}"));
        let note = |work: &Self, version, error: &Error| {
            let (_, stream, fold) = work.parts(cursor);
            let origin = stream.arrival(version).and_then(|arrival| arrival.origin.as_ref());
            Note::of_event(fold, &stream.id, version, origin, error).holding_event(stream.event(version))
        };
        if self.parts(cursor).1.arrival(culprit).is_none() {
            let line = progress.report.record(self.about(cursor, culprit), Outcome::Failed(error.clone()));
            progress
                .troubles
                .extend(Trouble::new(error, line..line + 1, true, || note(self, culprit, error)));
        }
        while let Some(version) = self.next_arrival(cursor).map(|arrival| arrival.event.version) {
            let error = if version == culprit || error.is_transient() { error } else { &behind };
            let lines = self.settle_next(cursor, Outcome::Failed(error.clone()), progress)
                ..progress.report.lines.len();
            progress
                .troubles
                .extend(Trouble::new(error, lines, version == culprit, || note(self, version, error)));
        }
        self.cursors[cursor].is_done = true;
    }
}

impl Work for Folds<'_> {
    type Task = Task;
    /// Each event's cursor, version and outcome.
    type Outcomes = Vec<(usize, u64, Outcome)>;

    const IS_ORDERED: bool = true;

    fn plan(&mut self, cells: &mut Cells, progress: &mut Progress) -> Vec<Step<Task>> {
        self.plan_streams(cells, progress)
    }

    async fn fetch(&mut self, engine: &Engine, _: &Cells, progress: &mut Progress) -> Result<bool> {
        let Some(journal) = engine.journal.as_ref().filter(|_| !self.reads.is_empty()) else {
            return Ok(false);
        };
        let read = |&(stream, from): &(usize, u64)| {
            let (id, versions) = (
                self.streams[stream].id.clone(),
                from..=self.streams[stream].last_needed().unwrap_or(from).max(from),
            );
            async move { (stream, engine.retry(|| journal.read(&id, versions.clone(), PAGE)).await, versions) }
        };
        let reads: Vec<_> = self.reads.iter().take(READS_AT_ONCE).map(read).collect();
        for (stream, page, versions) in iter(reads).buffered(READS_AT_ONCE).collect::<Vec<_>>().await {
            progress.report.counts.gap_reads += 1;
            let page = page?;
            let stream = &mut self.streams[stream];
            if !page.is_sorted_by(|a, b| a.version < b.version)
                || page.iter().any(|event| !versions.contains(&event.version))
            {
                return Err(Error::misuse("the journal's `read` must give the versions asked for, in order"));
            }
            stream.covered =
                Some(*versions.start()..=page.last().map_or(*versions.end(), |last| last.version));
            stream.page = page;
        }
        Ok(true)
    }

    fn draft(&self, steps: &[&Step<Task>], cells: &Cells, stamp: Stamp) -> Result<Draft<Self::Outcomes>> {
        self.fold_steps(steps, cells, stamp)
    }

    fn committed(&mut self, outcomes: Self::Outcomes, progress: &mut Progress) {
        for (cursor, version, outcome) in outcomes {
            if let Outcome::Failed(error) = &outcome {
                self.halt(cursor, Some(version), error, progress);
                continue;
            }
            self.settle_before(cursor, version, progress);
            if self.next_arrival(cursor).is_some_and(|arrival| arrival.event.version == version) {
                self.settle_next(cursor, outcome, progress);
            } else if self.is_quiet {
                *progress.report.counts.of(&outcome) += 1;
            } else {
                progress.report.record(self.about(cursor, version), outcome);
            }
        }
    }

    fn refuse(&mut self, task: &Task, error: &Error, progress: &mut Progress) {
        self.halt(task.cursor, Some(task.version), error, progress);
    }

    fn abandon(&mut self, error: &Error, progress: &mut Progress) {
        for cursor in 0..self.cursors.len() {
            let (at, stream, _) = self.parts(cursor);
            if !at.is_done && stream.arrivals.is_empty() {
                progress
                    .report
                    .record(About { version: None, ..self.about(cursor, 0) }, Outcome::Failed(error.clone()));
            }
            self.finish(cursor, Outcome::Failed(error.clone()), progress);
        }
    }
}
