//! Which events come next, and which must first be read from the journal.

use smallvec::smallvec;

use super::{Folds, Task, checkpoint};
use crate::engine::cells::{Basis, Cells};
use crate::engine::outbox::Line;
use crate::engine::report::Outcome;
use crate::engine::work::{Progress, Step};
use crate::store::Address;
use crate::{Error, ErrorKind};

/// Where a cursor stands: it can take `ready`, and then lacks `missing`.
struct Standing {
    cursor: usize,
    ready: std::ops::Range<u64>,
    missing: Option<u64>,
}

impl Folds<'_> {
    pub(super) fn plan_streams(&mut self, cells: &mut Cells, progress: &mut Progress) -> Vec<Step<Task>> {
        let (mut steps, mut standings, mut start) = (Vec::new(), Vec::new(), 0);
        self.reads.clear();
        while let Some(stream) = self.cursors.get(start).map(|cursor| cursor.stream) {
            let end =
                start + self.cursors[start..].iter().take_while(|cursor| cursor.stream == stream).count();
            standings.clear();
            standings.extend((start..end).filter_map(|cursor| self.stand(cursor, cells, progress)));
            self.plan_stream(stream, &standings, cells, progress, &mut steps);
            if self.cursors[start..end].iter().all(|cursor| cursor.is_done) {
                self.streams[stream].page = Vec::new();
            }
            start = end;
        }
        // Across streams, a fold sees events in the order of their arrival.
        steps.sort_by_key(|(arrival, _)| *arrival);
        steps.into_iter().map(|(_, step)| step).collect()
    }

    /// One page of the journal serves all the stream's folds, and is kept until all are past it.
    fn plan_stream(
        &mut self,
        index: usize,
        standings: &[Standing],
        cells: &mut Cells,
        progress: &mut Progress,
        steps: &mut Vec<(u32, Step<Task>)>,
    ) {
        let stream = &self.streams[index];
        let last_in_page = stream.page.last().map(|event| event.version);
        let page_is_in_use =
            standings.iter().any(|at| !at.ready.is_empty() && Some(at.ready.start) <= last_in_page);
        let unread =
            standings.iter().filter_map(|at| at.missing).filter(|version| !stream.is_covered(*version)).min();
        if let Some(from) = unread.filter(|_| self.has_journal && !page_is_in_use) {
            self.reads.push((index, from));
            return;
        }
        for Standing { cursor, ready, missing } in standings {
            let stream = &self.streams[index];
            let is_final = missing.is_none_or(|version| !self.has_journal || stream.is_covered(version));
            if !ready.is_empty() {
                self.steps_of(*cursor, ready.clone(), cells, progress, steps);
            } else if is_final && cells.confirm(self.cursors[*cursor].checkpoint) {
                match missing.and_then(|from| Some((from, stream.next_known(from)? - 1))) {
                    Some((from, to)) => self.halt(*cursor, Some(from), &self.hole(index, from, to), progress),
                    None => self.finish(*cursor, Outcome::Ignored, progress),
                }
            }
        }
    }

    /// `None` if the cursor is done, or its checkpoint has to be read first.
    fn stand(&mut self, cursor: usize, cells: &mut Cells, progress: &mut Progress) -> Option<Standing> {
        let (at, stream, fold) = self.parts(cursor);
        let (cell, first_version) = (at.checkpoint, self.app.layout.first_version);
        if at.is_done {
            return None;
        }
        let arrived = self.next_arrival(cursor).map(|arrival| arrival.event.version);
        // A stream's first event is expected to make a new row, so that row is written unread.
        if fold.keyed_by_stream
            && arrived == Some(first_version)
            && cells[cell].basis == Basis::Unknown
            && !cells.has_lost
        {
            cells.set(cell, None, Basis::Guess);
        }
        let version =
            checkpoint::version(fold, &stream.id, &cells[cell].address, cells[cell].record.as_deref());
        let next = version.map(|version| version.map_or(first_version, |version| version.saturating_add(1)));
        let follows_on =
            |next: &u64| arrived == Some(*next) || (at.source.latest_only && arrived > Some(*next));
        let may_guess = cells.is_known(cell) && next.as_ref().is_ok_and(follows_on);
        if !may_guess && !cells.confirm(cell) {
            return None;
        }
        let next = next.inspect_err(|error| self.halt(cursor, None, error, progress)).ok()?;
        self.settle_before(cursor, next, progress);
        if self.cursors[cursor].source.latest_only {
            return Some(self.stand_at_latest(cursor, next));
        }
        let stream = self.parts(cursor).1;
        let end = stream.first_missing(next);
        let is_needed =
            stream.to_the_end || stream.arrivals.last().is_some_and(|last| last.event.version > end);
        Some(Standing { cursor, ready: next..end, missing: is_needed.then_some(end) })
    }

    /// An undeclared type must not move this checkpoint: the event before it may still be on its way.
    fn stand_at_latest(&mut self, cursor: usize, next: u64) -> Standing {
        let (at, stream, _) = self.parts(cursor);
        let wanted = stream.events().filter(|event| event.version >= next && at.source.wants(event));
        let discarded =
            stream.discarded.iter().copied().filter(|version| *version >= next && !stream.to_the_end);
        if let Some(newest) = wanted
            .map(|event| event.version)
            .filter(|version| !stream.discarded.contains(version))
            .chain(discarded)
            .max()
        {
            return Standing { cursor, ready: newest..newest + 1, missing: None };
        }
        let mut from = next.max(at.searched);
        if let Some(covered) = stream.covered.as_ref().filter(|covered| covered.contains(&from)) {
            from = covered.end().saturating_add(1);
        }
        let missing = (stream.to_the_end && self.has_journal && from < u64::MAX).then_some(from);
        self.cursors[cursor].searched = from;
        Standing { cursor, ready: 0..0, missing }
    }

    fn steps_of(
        &mut self,
        cursor: usize,
        versions: std::ops::Range<u64>,
        cells: &mut Cells,
        progress: &mut Progress,
        steps: &mut Vec<(u32, Step<Task>)>,
    ) {
        let (at, stream, fold) = self.parts(cursor);
        let (checkpoint, mut arrived) = (at.checkpoint, 0);
        for version in versions.clone() {
            let arrival = stream.arrival(version);
            let is_discarded = stream.discarded.contains(&version);
            let row = match stream.event(version).filter(|event| at.source.wants(event) && !is_discarded) {
                None => None,
                Some(_) if fold.keyed_by_stream => Some(checkpoint),
                Some(event) => match fold.row_of_event(event) {
                    Ok(row) => row.map(|row| cells.share(Address::row(row))),
                    // The events before it go first.
                    Err(error) if version == versions.start && cells.confirm(checkpoint) => {
                        return self.halt(cursor, Some(version), &error, progress);
                    }
                    Err(_) => return,
                },
            };
            arrived = arrived.max(arrival.map_or(0, |arrival| arrival.inputs[0]));
            let mut footprint = smallvec![checkpoint];
            footprint.extend(row.filter(|row| *row != checkpoint));
            let lines = row.filter(|_| fold.emits).map(|row| {
                // A stream's own row goes by the stream, which stays the same if the fold's key changes.
                let of_stream = cells.share(Line::of_stream(&fold.name, &stream.id));
                let of_row = (!fold.keyed_by_stream)
                    .then(|| cells.share(Line::of_row(&fold.name, &cells[row].address)));
                footprint.extend([of_stream].into_iter().chain(of_row));
                [of_row.unwrap_or(of_stream), of_stream]
            });
            steps.push((arrived, Step { cells: footprint, task: Task { cursor, version, row, lines } }));
        }
    }

    fn hole(&self, stream: usize, from: u64, to: u64) -> Error {
        let versions =
            if from == to { format!("version {from}") } else { format!("versions {from} to {to}") };
        let cause =
            if self.has_journal { "the journal has none either" } else { "there is no journal to read from" };
        Error::new(
            ErrorKind::Hole,
            format_args!("{versions} of `{}` did not arrive, and {cause}", self.streams[stream].id),
        )
    }
}
