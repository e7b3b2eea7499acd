//! What the fold stage knows of one batch, and how it reports on events.

use std::ops::Range;

use super::stream::{Arrival, Stream};
use crate::commit::{LineKey, Outcome, Progress, ReadId, ReadSet};
use crate::dead_letter::DeadLetter;
use crate::ledger::checkpoint;
use crate::projection::{FoldDef, Source};
use crate::records::Upstream;
use crate::stage::router::Router;
use crate::{App, Error, Event};

pub(in crate::stage) struct FoldStage<'a> {
    pub(super) app: &'a App,
    pub(super) upstream: &'a Upstream,
    /// See [`Batch::counts_only`](crate::stage::Batch::counts_only).
    pub(super) counts_only: bool,
    pub(super) streams: Vec<Stream>,
    /// In the order of their streams.
    pub(super) cursors: Vec<Cursor<'a>>,
    /// The streams that need the journal, each with the version to read from.
    pub(super) gaps: Vec<(usize, u64)>,
    /// Whether the last plan stopped short of the last stream.
    pub(super) has_unplanned_streams: bool,
    pub(super) reports_rows: bool,
    /// The events that are committed for taps, each with its fold. Whoever takes them must call those.
    pub tapped: Vec<(usize, Event)>,
}

pub(super) struct Cursor<'a> {
    pub stream: usize,
    pub fold: usize,
    pub source: &'a Source,
    /// The record with its checkpoint: the stream's own row, or its ledger entry.
    pub checkpoint: ReadId,
    /// How many of the stream's arrivals have an outcome.
    settled: usize,
    /// For a source that takes only the latest event: the journal has nothing of use before this version.
    pub searched: u64,
    pub is_done: bool,
}

/// One event's step.
pub(in crate::stage) struct Task {
    pub(super) cursor: usize,
    pub(super) version: u64,
    /// Otherwise the event only moves the checkpoint.
    pub(super) is_taken: bool,
    pub(super) row: Option<ReadId>,
    /// For a fold that emits.
    pub(super) sequences: Option<Sequences>,
}

/// The outbox sequences that an event's effects need. For a stream with a row to itself, or with none, they are one.
#[derive(Clone, Copy)]
pub(super) struct Sequences {
    /// This one numbers the effects.
    pub of_row: ReadId,
    /// This one says which of the stream's events have emitted.
    pub of_stream: ReadId,
}

impl<'a> FoldStage<'a> {
    pub fn new(router: &'a Router, upstream: &'a Upstream, counts_only: bool) -> Self {
        Self {
            app: &router.app,
            reports_rows: router.has_detailed_reports && !counts_only,
            tapped: Vec::new(),
            upstream,
            counts_only,
            streams: Vec::new(),
            cursors: Vec::new(),
            gaps: Vec::new(),
            has_unplanned_streams: false,
        }
    }

    pub fn add_streams(&mut self, streams: Vec<Stream>, reads: &mut ReadSet, progress: &mut Progress) {
        self.streams = streams;
        for stream in 0..self.streams.len() {
            (0..self.app.folds.len()).for_each(|fold| self.add_cursor(stream, fold, reads, progress));
        }
    }

    fn add_cursor(&mut self, stream: usize, fold: usize, reads: &mut ReadSet, progress: &mut Progress) {
        let (Stream { id, only_folds, .. }, def) = (&self.streams[stream], &self.app.folds[fold]);
        let Some(source) = def.source(id).filter(|_| only_folds.is_empty() || only_folds.contains(&fold))
        else {
            return;
        };
        let cursor = self.cursors.len();
        self.cursors.push(Cursor {
            stream,
            fold,
            source,
            checkpoint: 0,
            settled: 0,
            searched: 0,
            is_done: false,
        });
        match checkpoint::address(def, id) {
            Ok(Some(address)) => self.cursors[cursor].checkpoint = reads.add(address),
            Ok(None) => self.finish(cursor, Outcome::Ignored, progress),
            Err(error) => self.halt(cursor, None, &error, progress),
        }
    }

    pub(super) fn parts(&self, cursor: usize) -> (&Cursor<'a>, &Stream, &'a FoldDef) {
        let cursor = &self.cursors[cursor];
        (cursor, &self.streams[cursor.stream], &self.app.folds[cursor.fold])
    }

    pub(super) fn line_key(&self, cursor: usize, version: Option<u64>) -> LineKey {
        let (cursor, stream, _) = self.parts(cursor);
        LineKey { input: None, projection: Some(cursor.fold as u32), subject: stream.subject, version }
    }

    pub(super) fn letter(&self, cursor: usize, version: u64, reason: &dyn std::fmt::Display) -> DeadLetter {
        let (_, stream, fold) = self.parts(cursor);
        let position = stream.arrival(version).and_then(|arrival| arrival.position.as_ref());
        DeadLetter::of_event(fold, &stream.id, version, position, reason)
    }

    fn next_arrival(&self, cursor: usize) -> Option<&Arrival> {
        let (cursor, stream, _) = self.parts(cursor);
        stream.arrivals.get(cursor.settled)
    }

    /// The version of the first arrival that has no outcome yet.
    pub(super) fn next_version(&self, cursor: usize) -> Option<u64> {
        self.next_arrival(cursor).map(|arrival| arrival.event.version)
    }

    /// Gives the next arrival its outcome. Returns its lines in the report, one for each input that delivered
    /// it.
    pub(super) fn settle_next(
        &mut self,
        cursor: usize,
        outcome: Outcome,
        progress: &mut Progress,
    ) -> Range<usize> {
        let first_line = progress.report.line_count();
        if let Some(arrival) = self.next_arrival(cursor) {
            let key = self.line_key(cursor, Some(arrival.event.version));
            for (nth, input) in arrival.inputs.iter().enumerate() {
                let is_repeat = nth > 0 && !matches!(outcome, Outcome::Failed(_));
                progress.report.record(
                    LineKey { input: Some(*input), ..key },
                    if is_repeat { Outcome::Duplicate } else { outcome.clone() },
                );
            }
            self.cursors[cursor].settled += 1;
        }
        first_line..progress.report.line_count()
    }

    /// Settles the arrivals that the checkpoint has passed.
    pub(super) fn settle_before(&mut self, cursor: usize, version: u64, progress: &mut Progress) {
        let source = self.cursors[cursor].source;
        while let Some(Arrival { event, .. }) =
            self.next_arrival(cursor).filter(|next| next.event.version < version)
        {
            let outcome = match source.latest_only {
                true if source.wants(event) => Outcome::Overtaken,
                true => Outcome::Ignored,
                false => Outcome::Duplicate,
            };
            self.settle_next(cursor, outcome, progress);
        }
    }

    /// Gives all the arrivals that are left one outcome.
    pub(super) fn finish(&mut self, cursor: usize, outcome: Outcome, progress: &mut Progress) {
        while self.next_arrival(cursor).is_some() {
            self.settle_next(cursor, outcome.clone(), progress);
        }
        self.cursors[cursor].is_done = true;
    }

    /// Stops a stream at a version, or else at its next arrival. All that is left of it fails.
    pub(super) fn halt(
        &mut self,
        cursor: usize,
        version: Option<u64>,
        error: &Error,
        progress: &mut Progress,
    ) {
        let had_arrivals = self.next_arrival(cursor).is_some();
        self.pass_unwanted(cursor, progress);
        if had_arrivals && version.or(self.next_version(cursor)).is_none() {
            return self.finish(cursor, Outcome::Ignored, progress);
        }
        let culprit = version.or(self.next_version(cursor)).unwrap_or(self.app.layout.first_version);
        let waiting = error.clone().context(format_args!("waits for version {culprit}"));
        let letter = |stage: &Self, version, error: &Error| {
            stage.letter(cursor, version, error).with_copy_of_event(stage.parts(cursor).1.event(version))
        };
        // The culprit is from the journal, or is missing, so it has no input to report on.
        if self.parts(cursor).1.arrival(culprit).is_none() {
            let line =
                progress.report.record(self.line_key(cursor, Some(culprit)), Outcome::Failed(error.clone()));
            progress.add_failure(error, line..line + 1, true, || letter(self, culprit, error));
        }
        while let Some(version) = self.next_version(cursor) {
            let error = if version == culprit || error.is_transient() { error } else { &waiting };
            let lines = self.settle_next(cursor, Outcome::Failed(error.clone()), progress);
            progress.add_failure(error, lines, version == culprit, || letter(self, version, error));
            self.pass_unwanted(cursor, progress);
        }
        self.cursors[cursor].is_done = true;
    }

    /// For a source that takes only the latest event, other types never move the checkpoint. If one failed,
    /// nothing would ever show that it was done, and its dead letter would stay for good.
    fn pass_unwanted(&mut self, cursor: usize, progress: &mut Progress) {
        let source = self.cursors[cursor].source;
        while source.latest_only && self.next_arrival(cursor).is_some_and(|next| !source.wants(&next.event)) {
            self.settle_next(cursor, Outcome::Ignored, progress);
        }
    }
}
