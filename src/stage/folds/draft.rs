//! Makes the writes that fold events into rows and move their checkpoints, all in one commit.

use std::sync::Arc;

use indexmap::map::Entry;

use super::state::{FoldStage, Sequences, Task};
use crate::commit::{Draft, Outcome, ReadId, ReadSet, RowReport, Step};
use crate::dead_letter::Kind;
use crate::ledger::checkpoint;
use crate::outbox::Sequence;
use crate::projection::{Emitted, FoldDef};
use crate::records::{Stamp, format};
use crate::store::{Action, Write};
use crate::value::OrderedMap;
use crate::{Error, Event, Item, Result, StreamId, Text, Value};

/// What came of one step.
pub(in crate::stage) struct Folded {
    pub(super) cursor: usize,
    pub(super) version: u64,
    pub(super) outcome: Outcome,
    /// For a detailed report.
    pub(super) row: Option<Box<RowReport>>,
}

struct Row<'a> {
    fold: &'a FoldDef,
    /// Empty while there is no row.
    columns: Item,
    is_new: bool,
    /// For a row that keeps its stream's checkpoint.
    checkpoint: Option<(&'a StreamId, u64)>,
    /// False if only events that failed have reached it.
    is_touched: bool,
}

struct TransactionBuilder<'a> {
    stage: &'a FoldStage<'a>,
    reads: &'a ReadSet,
    stamp: Stamp,
    rows: OrderedMap<ReadId, Row<'a>>,
    /// The streams' ledger entries, each with the version of every fold.
    entries: OrderedMap<ReadId, (&'a StreamId, Item)>,
    sequences: OrderedMap<ReadId, Sequence>,
    extra_writes: Vec<Write>,
    /// What the last step did to its row, if that is to be reported.
    last_row: Option<Box<RowReport>>,
}

impl FoldStage<'_> {
    /// An event that fails halts its own cursor. The other steps are still committed.
    pub(super) fn draft_steps(
        &self,
        steps: &[&Step<Task>],
        reads: &ReadSet,
        stamp: Stamp,
    ) -> Result<Draft<Vec<Folded>>> {
        let mut builder = TransactionBuilder {
            stage: self,
            reads,
            stamp,
            rows: OrderedMap::default(),
            entries: OrderedMap::default(),
            sequences: OrderedMap::default(),
            extra_writes: Vec::new(),
            last_row: None,
        };
        let (mut outcomes, mut halted) = (Vec::with_capacity(steps.len()), Vec::new());
        for Step { task, .. } in steps {
            if !halted.contains(&task.cursor) {
                let outcome = builder
                    .add(task)
                    .inspect_err(|_| halted.push(task.cursor))
                    .unwrap_or_else(Outcome::Failed);
                outcomes.push(Folded {
                    cursor: task.cursor,
                    version: task.version,
                    outcome,
                    row: builder.last_row.take(),
                });
            }
        }
        builder.finish(!halted.is_empty(), outcomes)
    }
}

impl<'a> TransactionBuilder<'a> {
    /// After an error, nothing of the event is in the transaction.
    fn add(&mut self, task: &Task) -> Result<Outcome> {
        let (cursor, stream, fold) = self.stage.parts(task.cursor);
        if fold.keyed_by_stream {
            self.check_row_is_own(cursor.checkpoint, fold, &stream.id)?;
        }
        let mut outcome = Outcome::Ignored;
        if let Some(event) = stream.event(task.version).filter(|_| task.is_taken) {
            outcome = match task.row {
                Some(row) => self.fold_event(task, row, fold, event)?,
                None => self.react(task, fold, event)?,
            };
        } else if stream.discarded.contains(&task.version) {
            let letter = self.stage.letter(task.cursor, task.version, &"discarded by an operator");
            self.extra_writes.push(letter.write(Kind::Discarded, self.stamp)?);
        }
        self.move_checkpoint(cursor.checkpoint, fold, &stream.id, task.version)?;
        Ok(outcome)
    }

    /// Another stream may have taken the row since the step was planned, or in this very transaction.
    fn check_row_is_own(&mut self, id: ReadId, fold: &'a FoldDef, stream: &StreamId) -> Result<()> {
        let read = &self.reads[id];
        checkpoint::version(fold, stream, &read.address, read.record())?;
        match self.row(id, fold)?.checkpoint {
            Some((owner, _)) if owner != stream => Err(checkpoint::second_stream(&read.address, owner)),
            _ => Ok(()),
        }
    }

    fn fold_event(&mut self, task: &Task, id: ReadId, fold: &'a FoldDef, event: &Event) -> Result<Outcome> {
        let evolved = fold.step(Some(&self.row(id, fold)?.columns).filter(|row| !row.is_empty()), event)?;
        let rejection =
            evolved.row.as_ref().err().map(|reason| self.stage.letter(task.cursor, task.version, reason));
        let rejection = rejection.map(|letter| letter.write(Kind::Rejected, self.stamp)).transpose()?;
        let effects = self.add_effects(task, fold, event, evolved.effects)?;
        self.extra_writes.extend(rejection);
        if self.stage.reports_rows {
            let before = self.row(id, fold)?.columns.clone();
            let state = Some(evolved.row.as_ref().unwrap_or(&before).clone()).filter(|row| !row.is_empty());
            let (projection, key) = (fold.name.clone(), self.reads[id].address.clone());
            let is_removed = state.is_none() && !before.is_empty();
            self.last_row = Some(RowReport { projection, key, state, is_removed, effects }.into());
        }
        let row = self.row(id, fold)?;
        row.is_touched = true;
        Ok(match evolved.row {
            Ok(columns) => {
                row.is_new |= row.columns.is_empty() && !columns.is_empty();
                row.columns = columns;
                Outcome::Applied
            }
            Err(reason) => Outcome::Rejected(reason.into()),
        })
    }

    /// For a fold with no rows. One that does not emit is for a tap, which is called once this is committed.
    fn react(&mut self, task: &Task, fold: &FoldDef, event: &Event) -> Result<Outcome> {
        if fold.emits {
            self.add_effects(task, fold, event, fold.step(None, event)?.effects)?;
        }
        Ok(Outcome::Applied)
    }

    fn row(&mut self, id: ReadId, fold: &'a FoldDef) -> Result<&mut Row<'a>> {
        let read = &self.reads[id];
        match self.rows.entry(id) {
            Entry::Occupied(row) if std::ptr::eq(row.get().fold, fold) => Ok(row.into_mut()),
            Entry::Occupied(row) => {
                let (other, address) = (&row.get().fold.name, &read.address);
                Err(Error::poison(format_args!("`{other}` wants the row `{address}` too; change a key")))
            }
            Entry::Vacant(place) => {
                read.record().map_or(Ok(()), |record| checkpoint::check_row(fold, &read.address, record))?;
                let columns = read.record().map(|record| record.columns.clone()).unwrap_or_default();
                Ok(place.insert(Row { fold, columns, is_new: false, checkpoint: None, is_touched: false }))
            }
        }
    }

    fn sequence(&mut self, id: ReadId) -> Result<&mut Sequence> {
        let read = &self.reads[id];
        Ok(match self.sequences.entry(id) {
            Entry::Occupied(sequence) => sequence.into_mut(),
            Entry::Vacant(place) => place.insert(Sequence::read(&read.address, read.record())?),
        })
    }

    /// Gives those that are stored, if they are to be reported.
    fn add_effects(
        &mut self,
        task: &Task,
        fold: &FoldDef,
        event: &Event,
        effects: Vec<Emitted>,
    ) -> Result<Vec<(Text, Value)>> {
        let Some(Sequences { of_row, of_stream }) = task.sequences.filter(|_| !effects.is_empty()) else {
            return Ok(Vec::new());
        };
        // Both are read before either changes. Otherwise a damaged one would leave the event marked as
        // emitted.
        self.sequence(of_row)?;
        if !self.sequence(of_stream)?.advance_to(event) {
            return Ok(Vec::new());
        }
        let reported = effects.iter().filter(|_| self.stage.reports_rows);
        let reported = reported.map(|effect| (effect.kind.clone(), effect.data.clone())).collect();
        self.sequence(of_row)?.push(&fold.name, effects, &event.onward_trace(), Some(&event.stream));
        Ok(reported)
    }

    fn move_checkpoint(
        &mut self,
        id: ReadId,
        fold: &'a FoldDef,
        stream: &'a StreamId,
        version: u64,
    ) -> Result<()> {
        if fold.keyed_by_stream {
            let row = self.row(id, fold)?;
            (row.checkpoint, row.is_touched) = (Some((stream, version)), true);
            return Ok(());
        }
        let read = &self.reads[id];
        let (_, versions) = match self.entries.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(place) => {
                let stored =
                    read.record().map(|record| checkpoint::entry_slots(&read.address, record)).transpose()?;
                place.insert((stream, stored.cloned().unwrap_or_default()))
            }
        };
        versions.insert(fold.name.clone(), version);
        Ok(())
    }

    fn finish(self, has_failure: bool, outcomes: Vec<Folded>) -> Result<Draft<Vec<Folded>>> {
        let Self { reads, stamp, rows, entries, sequences, mut extra_writes, .. } = self;
        let mut changes = Vec::with_capacity(entries.len() + rows.len() + sequences.len());
        for (id, (stream, versions)) in entries {
            changes.push((id, Action::Put(Arc::new(checkpoint::entry(stream, versions, stamp)))));
        }
        // Every row that an event reached is written or checked, since even a rejection rests on it.
        for (id, row) in rows.into_iter().filter(|(_, row)| row.is_touched) {
            changes.push((id, row.into_action(reads, id, stamp)));
        }
        for (id, sequence) in sequences {
            // A sequence that kept an event from emitting is checked, since it may be a guess.
            let writes = sequence.finish(stamp)?;
            changes.push((id, writes.record.map_or(Action::Check, |record| Action::Put(record.into()))));
            extra_writes.extend(writes.batches);
        }
        Ok(Draft { changes, extra_writes, has_failure, outcomes })
    }
}

impl Row<'_> {
    /// A removed row that keeps a checkpoint stays, with no columns. Otherwise a repeat of its stream's first
    /// event would bring it back.
    fn into_action(self, reads: &ReadSet, id: ReadId, stamp: Stamp) -> Action {
        if self.columns.is_empty() && self.checkpoint.is_none() {
            return reads[id].removal();
        }
        let history = format::history(reads[id].record(), self.is_new, stamp);
        Action::Put(Arc::new(checkpoint::row(self.fold, self.columns, self.checkpoint, history, stamp)))
    }
}
