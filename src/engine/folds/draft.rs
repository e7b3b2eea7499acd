//! Folds events into rows, and moves their checkpoints in the same commit.

use std::sync::Arc;

use indexmap::IndexMap;
use indexmap::map::Entry;

use super::{Folds, Task, checkpoint};
use crate::engine::cells::{CellId, Cells};
use crate::engine::format;
use crate::engine::notes::{Note, Shelf};
use crate::engine::outbox::Line;
use crate::engine::report::Outcome;
use crate::engine::work::{Draft, Stamp, Step};
use crate::projection::{Emitted, FoldDef};
use crate::store::{Action, Write};
use crate::{Error, Event, Item, Result, StreamId};

struct Row<'a> {
    fold: &'a FoldDef,
    /// Empty while there is no row.
    columns: Item,
    is_new: bool,
    checkpoint: Option<(&'a StreamId, u64)>,
    is_touched: bool,
}

struct Sheet<'a> {
    cells: &'a Cells,
    stamp: Stamp,
    rows: IndexMap<CellId, Row<'a>, foldhash::fast::RandomState>,
    entries: IndexMap<CellId, (&'a StreamId, Item), foldhash::fast::RandomState>,
    lines: IndexMap<CellId, Line, foldhash::fast::RandomState>,
    riders: Vec<Write>,
}

impl Folds<'_> {
    pub(super) fn fold_steps(
        &self,
        steps: &[&Step<Task>],
        cells: &Cells,
        stamp: Stamp,
    ) -> Result<Draft<Vec<(usize, u64, Outcome)>>> {
        let mut sheet = Sheet {
            cells,
            stamp,
            rows: IndexMap::default(),
            entries: IndexMap::default(),
            lines: IndexMap::default(),
            riders: Vec::new(),
        };
        let (mut outcomes, mut halted) = (Vec::with_capacity(steps.len()), Vec::new());
        for Step { task, .. } in steps {
            if halted.contains(&task.cursor) {
                continue;
            }
            let outcome = self.fold_one(task, &mut sheet).unwrap_or_else(|error| {
                halted.push(task.cursor);
                Outcome::Failed(error)
            });
            outcomes.push((task.cursor, task.version, outcome));
        }
        let (mut riders, lines) = (std::mem::take(&mut sheet.riders), std::mem::take(&mut sheet.lines));
        let mut changes = sheet.changes();
        for (id, line) in lines {
            // A line that kept an event from emitting is checked, since it may be a guess.
            let (record, parcel) = line.close(stamp)?;
            changes.push((id, record.map_or(Action::Check, |record| Action::Put(record.into()))));
            riders.extend(parcel);
        }
        Ok(Draft { changes, riders, has_failure: !halted.is_empty(), outcomes })
    }

    /// After an error the sheet is as it was.
    fn fold_one<'a>(&'a self, task: &Task, sheet: &mut Sheet<'a>) -> Result<Outcome> {
        let (cursor, stream, fold) = self.parts(task.cursor);
        let (cells, stamp, arrival) = (sheet.cells, sheet.stamp, stream.arrival(task.version));
        let note = |shelf, reason: &dyn std::fmt::Display| {
            let origin = arrival.and_then(|arrival| arrival.origin.as_ref());
            Note::of_event(fold, &stream.id, task.version, origin, reason).put(shelf, stamp)
        };
        if fold.keyed_by_stream {
            // Another stream may have taken the row since this step was planned, or in this very commit.
            checkpoint::version(
                fold,
                &stream.id,
                &cells[cursor.checkpoint].address,
                cells[cursor.checkpoint].record.as_deref(),
            )?;
        }
        if fold.keyed_by_stream
            && let Some((owner, _)) =
                sheet.row(cursor.checkpoint, fold)?.checkpoint.filter(|(owner, _)| **owner != stream.id)
        {
            return Err(checkpoint::second_stream(&cells[cursor.checkpoint].address, owner));
        }
        let mut outcome = Outcome::Ignored;
        if let Some((cell, event)) = task.row.zip(stream.event(task.version)) {
            let evolved =
                fold.step(Some(&sheet.row(cell, fold)?.columns).filter(|row| !row.is_empty()), event)?;
            let rider = evolved.row.as_ref().err().map(|reason| note(Shelf::Rejected, reason)).transpose()?;
            if let Some(lines) = task.lines.filter(|_| !evolved.effects.is_empty()) {
                sheet.post(lines, fold, event, evolved.effects)?;
            }
            let row = sheet.row(cell, fold)?;
            outcome = match evolved.row {
                Ok(columns) => {
                    row.is_new |= row.columns.is_empty() && !columns.is_empty();
                    row.columns = columns;
                    Outcome::Applied
                }
                Err(reason) => Outcome::Rejected(reason.into()),
            };
            row.is_touched = true;
            sheet.riders.extend(rider);
        } else if stream.discarded.contains(&task.version) {
            sheet.riders.push(note(Shelf::Discarded, &"discarded by an operator")?);
        }
        sheet.move_checkpoint(cursor.checkpoint, fold, &stream.id, task.version)?;
        Ok(outcome)
    }
}

impl<'a> Sheet<'a> {
    fn row(&mut self, id: CellId, fold: &'a FoldDef) -> Result<&mut Row<'a>> {
        let cell = &self.cells[id];
        match self.rows.entry(id) {
            Entry::Occupied(row) if std::ptr::eq(row.get().fold, fold) => Ok(row.into_mut()),
            Entry::Occupied(row) => Err(Error::poison(format_args!(
                "`{}` wants the row `{}` too; change a key",
                row.get().fold.name,
                cell.address
            ))),
            Entry::Vacant(place) => {
                cell.record
                    .iter()
                    .try_for_each(|record| checkpoint::check_row(fold, &cell.address, record))?;
                let columns = cell.record.as_ref().map(|record| record.columns.clone()).unwrap_or_default();
                Ok(place.insert(Row { fold, columns, is_new: false, checkpoint: None, is_touched: false }))
            }
        }
    }

    fn line(&mut self, id: CellId) -> Result<&mut Line> {
        let cell = &self.cells[id];
        Ok(match self.lines.entry(id) {
            Entry::Occupied(line) => line.into_mut(),
            Entry::Vacant(place) => place.insert(Line::read(&cell.address, cell.record.as_deref())?),
        })
    }

    fn post(
        &mut self,
        [of_row, of_stream]: [CellId; 2],
        fold: &FoldDef,
        event: &Event,
        effects: Vec<Emitted>,
    ) -> Result<()> {
        // Both are read before either changes.
        self.line(of_row)?;
        if self.line(of_stream)?.admit(event) {
            self.line(of_row)?.post(&fold.name, effects, &event.onward_trace(), Some(&event.stream));
        }
        Ok(())
    }

    fn move_checkpoint(
        &mut self,
        id: CellId,
        fold: &'a FoldDef,
        stream: &'a StreamId,
        version: u64,
    ) -> Result<()> {
        if fold.keyed_by_stream {
            let row = self.row(id, fold)?;
            (row.checkpoint, row.is_touched) = (Some((stream, version)), true);
            return Ok(());
        }
        let cell = &self.cells[id];
        let (_, slots) = match self.entries.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(place) => {
                let stored = cell
                    .record
                    .as_ref()
                    .map(|record| checkpoint::entry_slots(&cell.address, record))
                    .transpose()?;
                place.insert((stream, stored.cloned().unwrap_or_default()))
            }
        };
        slots.insert(fold.name.clone(), version);
        Ok(())
    }

    /// Every row that an event reached is written, or at least checked: even a rejection rests on it.
    fn changes(self) -> Vec<(CellId, Action)> {
        let Self { cells, stamp, rows, entries, .. } = self;
        let row = |(id, row): (CellId, Row<'_>)| {
            let before = cells[id].record.as_deref();
            let action = match row.checkpoint {
                None if row.columns.is_empty() => before.map_or(Action::Check, |_| Action::Delete),
                // A removed row that keeps its own checkpoint stays, or a redelivery would revive it.
                _ => {
                    let history = format::history(before, row.is_new, stamp);
                    Action::Put(Arc::new(checkpoint::row(
                        row.fold,
                        row.columns,
                        row.checkpoint,
                        history,
                        stamp,
                    )))
                }
            };
            (id, action)
        };
        let entry =
            |(id, (stream, slots))| (id, Action::Put(Arc::new(checkpoint::entry(stream, slots, stamp))));
        entries
            .into_iter()
            .map(entry)
            .chain(rows.into_iter().filter(|(_, row)| row.is_touched).map(row))
            .collect()
    }
}
