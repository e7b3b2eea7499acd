//! Which events come next, and which must first be read from the journal.

use std::ops::Range;

use smallvec::smallvec;

use super::state::{FoldStage, Sequences, Task};
use crate::commit::{Outcome, Progress, ReadId, ReadSet, Step};
use crate::ledger::checkpoint;
use crate::outbox::Sequence;
use crate::store::Address;
use crate::{Error, ErrorKind, Result};

/// What is ahead of a cursor: it can take `ready` now, and then lacks `missing`.
struct Ahead {
    cursor: usize,
    ready: Range<u64>,
    missing: Option<u64>,
}

/// A step, with the number of the last input that it had to wait for.
type ArrivedStep = (u32, Step<Task>);

impl FoldStage<'_> {
    pub(super) fn plan_streams(
        &mut self,
        mut most: usize,
        reads: &mut ReadSet,
        progress: &mut Progress,
    ) -> Vec<Step<Task>> {
        let (mut steps, mut aheads, mut start) = (Vec::new(), Vec::new(), 0);
        self.gaps.clear();
        while most > 0
            && let Some(stream) = self.cursors.get(start).map(|cursor| cursor.stream)
        {
            let end =
                start + self.cursors[start..].iter().take_while(|cursor| cursor.stream == stream).count();
            aheads.clear();
            aheads.extend((start..end).filter_map(|cursor| self.look_ahead(cursor, reads, progress)));
            match self.gap_to_read(stream, &aheads) {
                Some(from) => self.gaps.push((stream, from)),
                None => aheads.iter().for_each(|ahead| self.plan_cursor(ahead, reads, progress, &mut steps)),
            }
            if self.cursors[start..end].iter().all(|cursor| cursor.is_done) {
                self.streams[stream].page = Vec::new();
            } else {
                most -= 1;
            }
            start = end;
        }
        self.has_unplanned_streams = start < self.cursors.len();
        // Across streams, a fold sees events in the order of their arrival.
        steps.sort_by_key(|(arrival, _)| *arrival);
        steps.into_iter().map(|(_, step)| step).collect()
    }

    /// One page of the journal serves all the stream's folds, and is kept until all are past it.
    fn gap_to_read(&self, stream: usize, aheads: &[Ahead]) -> Option<u64> {
        let stream = &self.streams[stream];
        let last_in_page = stream.page.last().map(|event| event.version);
        let page_is_in_use =
            aheads.iter().any(|ahead| !ahead.ready.is_empty() && Some(ahead.ready.start) <= last_in_page);
        let unread =
            aheads.iter().filter_map(|ahead| ahead.missing).filter(|version| !stream.is_covered(*version));
        unread.min().filter(|_| self.upstream.journal.is_some() && !page_is_in_use)
    }

    fn plan_cursor(
        &mut self,
        ahead: &Ahead,
        reads: &mut ReadSet,
        progress: &mut Progress,
        steps: &mut Vec<ArrivedStep>,
    ) {
        let Ahead { cursor, ready, missing } = ahead;
        if !ready.is_empty() {
            return self.add_steps(*cursor, ready.clone(), reads, progress, steps);
        }
        let (at, stream, fold) = self.parts(*cursor);
        let may_still_be_read =
            missing.is_some_and(|version| self.upstream.journal.is_some() && !stream.is_covered(version));
        if may_still_be_read || !reads.confirm(at.checkpoint) {
            return;
        }
        // A missing version with nothing after it is only the end of the stream.
        match missing.and_then(|from| Some((from, stream.next_known(from)? - 1))) {
            // A tap may miss events, and must not stop the feed. Its checkpoint jumps the hole.
            Some((_, to)) if fold.is_for_a_tap() => {
                self.add_steps(*cursor, to..to + 1, reads, progress, steps)
            }
            Some((from, to)) => self.halt(*cursor, Some(from), &self.hole(*cursor, from, to), progress),
            None => self.finish(*cursor, Outcome::Ignored, progress),
        }
    }

    /// `None` if the cursor is done, or its checkpoint has to be read first.
    fn look_ahead(&mut self, cursor: usize, reads: &mut ReadSet, progress: &mut Progress) -> Option<Ahead> {
        if self.cursors[cursor].is_done {
            return None;
        }
        let next = self.after_checkpoint(cursor, reads)?;
        let next = next.inspect_err(|error| self.halt(cursor, None, error, progress)).ok()?;
        self.settle_before(cursor, next, progress);
        Some(if self.cursors[cursor].source.latest_only {
            self.latest_from(cursor, next)
        } else {
            self.run_from(cursor, next)
        })
    }

    /// The first version that the fold has not taken. `None` if the checkpoint has to be read first.
    fn after_checkpoint(&self, cursor: usize, reads: &mut ReadSet) -> Option<Result<u64>> {
        let ((at, stream, fold), first) = (self.parts(cursor), self.app.layout.first_version);
        let (id, arrived) = (at.checkpoint, self.next_version(cursor));
        // A stream's first event is expected to make a new row, so that row is written unread.
        if fold.keyed_by_stream && arrived == Some(first) {
            reads.guess_absent(id);
        }
        let taken = checkpoint::version(fold, &stream.id, &reads[id].address, reads[id].record());
        let next = taken.map(|taken| taken.map_or(first, |taken| taken.saturating_add(1)));
        // A guess is good enough only if the next arrival is written on it, and so tests it.
        let follows_on =
            |next: &u64| arrived == Some(*next) || (at.source.latest_only && arrived > Some(*next));
        let may_guess = reads.is_known(id) && next.as_ref().is_ok_and(follows_on);
        (may_guess || reads.confirm(id)).then_some(next)
    }

    /// The unbroken run of versions that are at hand from `next` on.
    fn run_from(&self, cursor: usize, next: u64) -> Ahead {
        let stream = self.parts(cursor).1;
        let end = stream.first_missing(next);
        let is_needed = stream.to_the_end || stream.last_arrival() > Some(end);
        Ahead { cursor, ready: next..end, missing: is_needed.then_some(end) }
    }

    /// The newest event that the fold wants. One of an undeclared type must not move this checkpoint, since
    /// the wanted event before it may still be on its way.
    fn latest_from(&mut self, cursor: usize, next: u64) -> Ahead {
        let (at, stream, _) = self.parts(cursor);
        let wanted = stream.events().filter(|event| at.source.wants(event)).map(|event| event.version);
        let wanted = wanted.filter(|version| !stream.discarded.contains(version));
        let to_discard = stream.discarded.iter().copied().filter(|_| !stream.to_the_end);
        if let Some(newest) = wanted.chain(to_discard).filter(|version| *version >= next).max() {
            return Ahead { cursor, ready: newest..newest + 1, missing: None };
        }
        let from = stream.first_uncovered(next.max(at.searched));
        let missing =
            (stream.to_the_end && self.upstream.journal.is_some() && from < u64::MAX).then_some(from);
        self.cursors[cursor].searched = from;
        Ahead { cursor, ready: 0..0, missing }
    }

    fn add_steps(
        &mut self,
        cursor: usize,
        versions: Range<u64>,
        reads: &mut ReadSet,
        progress: &mut Progress,
        steps: &mut Vec<ArrivedStep>,
    ) {
        let (checkpoint, mut arrived) = (self.cursors[cursor].checkpoint, 0);
        for version in versions.clone() {
            let (is_taken, row) = match self.row_of(cursor, version, reads) {
                Ok(reach) => reach,
                Err(error) => {
                    // The events before it are committed first, and a later plan finds it again.
                    if version == versions.start && reads.confirm(checkpoint) {
                        self.halt(cursor, Some(version), &error, progress);
                    }
                    return;
                }
            };
            let (_, stream, fold) = self.parts(cursor);
            let sequences = (is_taken && fold.emits).then(|| self.sequences_of(cursor, row, reads));
            let mut ids: smallvec::SmallVec<_> = smallvec![checkpoint];
            ids.extend(
                row.into_iter().chain(sequences.into_iter().flat_map(|both| [both.of_stream, both.of_row])),
            );
            ids.dedup();
            arrived = arrived.max(stream.arrival(version).map_or(0, |arrival| arrival.inputs[0]));
            steps.push((
                arrived,
                Step { reads: ids, task: Task { cursor, version, is_taken, row, sequences } },
            ));
        }
    }

    /// Whether the fold takes an event, and the row that it does so in, if it has rows.
    fn row_of(&self, cursor: usize, version: u64, reads: &mut ReadSet) -> Result<(bool, Option<ReadId>)> {
        let (at, stream, fold) = self.parts(cursor);
        let wanted = stream
            .event(version)
            .filter(|event| at.source.wants(event) && !stream.discarded.contains(&version));
        let row = match wanted {
            None => None,
            Some(event) if fold.is_history(event)? => None,
            Some(_) if !fold.has_rows => return Ok((true, None)),
            Some(_) if fold.keyed_by_stream => Some(at.checkpoint),
            Some(event) => fold.row_of_event(event)?.map(|row| reads.add(Address::row(row))),
        };
        Ok((row.is_some(), row))
    }

    /// A stream's own row is numbered by the stream, which stays the same if the fold's key changes.
    fn sequences_of(&self, cursor: usize, row: Option<ReadId>, reads: &mut ReadSet) -> Sequences {
        let (_, stream, fold) = self.parts(cursor);
        let of_stream = reads.add(Sequence::of_stream(&fold.name, &stream.id));
        let of_row = match row.filter(|_| !fold.keyed_by_stream) {
            Some(shared) => reads.add(Sequence::of_row(&fold.name, &reads[shared].address)),
            None => of_stream,
        };
        Sequences { of_row, of_stream }
    }

    fn hole(&self, cursor: usize, from: u64, to: u64) -> Error {
        let versions =
            if from == to { format!("version {from}") } else { format!("versions {from} to {to}") };
        let cause = if self.upstream.journal.is_some() {
            "the journal has none either"
        } else {
            "there is no journal to read from"
        };
        let stream = &self.parts(cursor).1.id;
        Error::new(ErrorKind::Hole, format_args!("{versions} of `{stream}` did not arrive, and {cause}"))
    }
}
