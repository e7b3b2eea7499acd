//! Makes the writes that set slots and move their contributions between rows, all in one commit.

use std::sync::Arc;

use indexmap::map::Entry as MapEntry;
use smallvec::SmallVec;

use super::state::{Move, Task, ViewStage};
use crate::commit::{Draft, Obstacle, ReadId, ReadSet, Step};
use crate::dead_letter::{DeadLetter, Kind};
use crate::feed::{Order, Position};
use crate::ledger::{Entry, ItemChange, NewContribution, Origin, Slot};
use crate::operator::{Accumulator, Context, Contribution, Finished, RowState, SideKey, Weight, Weighted};
use crate::outbox::Sequence;
use crate::plan::ViewDef;
use crate::records::Stamp;
use crate::registry::Flag;
use crate::stage::batch::BatchItem;
use crate::stage::side_state::SideState;
use crate::stage::view_rows::ViewRows;
use crate::store::{Action, Write};
use crate::value::OrderedMap;
use crate::{Error, Item, Result};

/// Each item, with the views whose slots are set.
pub(super) type SetSlots = Vec<(usize, SmallVec<[u32; 6]>)>;

struct TransactionBuilder<'a> {
    stage: &'a ViewStage<'a>,
    reads: &'a ReadSet,
    stamp: Stamp,
    changes: Vec<(ReadId, Action)>,
    extra_writes: Vec<Write>,
    /// The entries of items that were split into several steps, which stay open until the end.
    split_entries: OrderedMap<usize, Entry<'a>>,
    /// The rows that contributions have reached, each with its view.
    rows: OrderedMap<ReadId, (u32, Box<dyn Accumulator + 'a>)>,
    /// The views that need repair, and why.
    damaged: OrderedMap<u32, String>,
}

impl ViewStage<'_> {
    pub(super) fn draft_steps(
        &self,
        steps: &[&Step<Task>],
        reads: &ReadSet,
        stamp: Stamp,
    ) -> Result<Draft<SetSlots>, Obstacle> {
        let mut builder = TransactionBuilder {
            stage: self,
            reads,
            stamp,
            changes: Vec::with_capacity(steps.len() + 16),
            extra_writes: Vec::new(),
            split_entries: OrderedMap::default(),
            rows: OrderedMap::default(),
            damaged: OrderedMap::default(),
        };
        steps.iter().try_for_each(|step| builder.add(&step.task))?;
        builder.finish()?;
        let views_of = |task: &Task| task.moves.iter().map(|moved| moved.view).collect();
        let outcomes = steps.iter().map(|step| (step.task.item, views_of(&step.task))).collect();
        Ok(Draft {
            changes: builder.changes,
            extra_writes: builder.extra_writes,
            has_failure: false,
            outcomes,
        })
    }
}

impl Task {
    /// A change that is not older than the entry must leave its position there even if it alters no view.
    /// Otherwise A, B, A delivered as 1, 3, 2 would end on B.
    fn takes_position(&self) -> bool {
        matches!(self.order, Order::Newer | Order::Unclear)
    }
}

impl<'a> TransactionBuilder<'a> {
    fn add(&mut self, task: &Task) -> Result<()> {
        let open = &self.stage.items[task.item];
        let (mut entry, change) = (self.open_entry(task.item)?, &open.item.change);
        if task.takes_position() {
            entry.advance(&change.position);
        }
        for moved in &task.moves {
            if let Some(new) = change.contributions.iter().find(|new| new.view == moved.view) {
                self.set_slot(&open.item, new, *moved, &mut entry)?;
            }
        }
        let may_not_be_newest = task.order == Order::Unclear
            || change.is_ambiguous
            || matches!(change.origin, Origin::Reread { .. });
        if task.takes_position() && may_not_be_newest && self.has_slots_behind(&open.item, &entry) {
            entry.distrust_after_tie(self.stamp);
        }
        if open.is_split {
            self.split_entries.insert(task.item, entry);
        } else {
            self.write_entry(task.item, &entry);
        }
        Ok(())
    }

    fn open_entry(&mut self, index: usize) -> Result<Entry<'a>> {
        let open = &self.stage.items[index];
        let read = &self.reads[open.entry];
        let mut entry = match (self.split_entries.swap_remove(&index), read.record()) {
            (Some(entry), _) => entry,
            (None, Some(record)) => Entry::read(&read.address, record)?,
            (None, None) => Entry::default(),
        };
        if !entry.has_keys() {
            entry.keys = open.item.change.encoded_keys();
        }
        Ok(entry)
    }

    /// It is written even for the removal of an unknown item. Without that tombstone, the insert could come
    /// late and stay for good.
    fn write_entry(&mut self, index: usize, entry: &Entry<'_>) {
        let open = &self.stage.items[index];
        let owner = &self.stage.router.tables[open.item.table].ledger.owner;
        self.changes.push((open.entry, Action::Put(Arc::new(entry.to_record(owner, self.stamp)))));
    }

    /// This counts views that have no slot yet, and slots of views that this worker lacks.
    fn has_slots_behind(&self, item: &BatchItem, entry: &Entry<'_>) -> bool {
        let mut states =
            self.stage.router.tables[item.table].views.iter().map(|view| self.stage.states[*view as usize]);
        states.any(|state| state.is_registered() && !entry.is_current(state.generation))
            || entry.slots.iter().any(|slot| !slot.is_current)
    }

    fn set_slot(
        &mut self,
        item: &'a BatchItem,
        new: &NewContribution,
        moved: Move,
        entry: &mut Entry<'a>,
    ) -> Result<()> {
        let (change, generation) = (&item.change, self.stage.states[moved.view as usize].generation);
        let (old, bytes) = (entry.slot(generation), change.bytes_of(new));
        let retracted = moved.from.zip(old.map(|old| old.contribution));
        let added = moved.to.map(|row| (row, bytes));
        if let Some((row, contribution)) = retracted
            && !self.apply(change, moved.view, (row, contribution), Weight::Retract, None)?
        {
            self.flag_missing_contribution(moved.view, row);
        }
        if let Some(added) = added {
            self.apply(change, moved.view, added, Weight::Add, new.whole_row())?;
        }
        if item.input.is_some() && new.rejection().is_none() {
            self.report_if_late(change, moved.view, [retracted, added].map(|side| Some(side?.1)))?;
        }
        if change.is_ambiguous {
            let reason = format!(
                "there is no telling which change to `{}` is its newest, and no table to reread",
                change.entry
            );
            self.damaged.insert(moved.view, reason);
        }
        self.report_rejection(change, new, old)?;
        // This holds even if no row moves: the entry may have lost its position, and would then outrank no
        // old repeat.
        if change.origin.is_repair() {
            entry.distrust_after_repair(self.stamp);
        }
        let is_current = match change.origin {
            Origin::Snapshot => entry.position == Position::Snapshot,
            Origin::Expiry => old.is_some_and(|old| old.is_current),
            Origin::Feed | Origin::Reread { .. } => true,
        };
        entry.set(Slot {
            generation,
            is_current,
            is_rejected: new.rejection().is_some(),
            contribution: bytes,
        });
        Ok(())
    }

    fn flag_missing_contribution(&mut self, view: u32, row: ReadId) {
        let address = &self.reads[row].address;
        self.damaged
            .insert(view, format!("the row `{address}` did not hold a share that the ledger says it does"));
    }

    /// Gives false if the row cannot have held a contribution that is retracted.
    fn apply(
        &mut self,
        change: &ItemChange,
        view: u32,
        (row, bytes): (ReadId, &[u8]),
        weight: Weight,
        whole_row: Option<&Item>,
    ) -> Result<bool> {
        let def = self.stage.view(view);
        let (Contribution { key, payload }, item_id) = (def.parse(bytes)?, def.item_id(&change.entry));
        self.open_row(row, view, key)?.apply(Weighted { weight, payload, item_id, whole_row })
    }

    fn open_row(&mut self, id: ReadId, view: u32, key: &[u8]) -> Result<&mut (dyn Accumulator + 'a)> {
        let read = &self.reads[id];
        let (owner, row) = match self.rows.entry(id) {
            MapEntry::Occupied(open) => open.into_mut(),
            MapEntry::Vacant(place) => {
                if read.record().is_some_and(|record| record.meta.is_empty()) {
                    self.damaged.insert(view, format!("the row `{}` was written by hand", read.address));
                }
                let rows = self.stage.rows(view);
                let (key, _) = Contribution::decode_key(key, &rows.view.name)?;
                place.insert((view, rows.open(&key, &read.address, read.record())?))
            }
        };
        if *owner != view {
            return Err(Error::poison(format_args!(
                "two views want the row `{}`; change a key",
                read.address
            )));
        }
        Ok(&mut **row)
    }

    /// A change is late if the contribution that it retracts is, or the one that it adds.
    fn report_if_late(&mut self, change: &ItemChange, view: u32, moved: [Option<&[u8]>; 2]) -> Result<()> {
        let def = self.stage.view(view);
        let Some((watermark, timing)) = self.stage.states[view as usize].watermark.zip(def.timing) else {
            return Ok(());
        };
        let boundary = watermark.saturating_sub(timing.lateness);
        let earliest = moved.into_iter().flatten().filter_map(|bytes| Some(def.times(bytes)?.own)).min();
        if let Some(time) = earliest.filter(|time| *time < boundary) {
            self.extra_writes
                .push(DeadLetter::of_late_item(def, change, time, boundary).write(Kind::Late, self.stamp)?);
        }
        Ok(())
    }

    /// Stores the letter about a rejection, or removes it once the item is taken again.
    fn report_rejection(
        &mut self,
        change: &ItemChange,
        new: &NewContribution,
        old: Option<Slot<'_>>,
    ) -> Result<()> {
        let letter = |reason: &str| DeadLetter::of_item(self.stage.view(new.view), change, &reason);
        if let Some(reason) = new.rejection() {
            self.extra_writes.push(letter(reason).write(Kind::Rejected, self.stamp)?);
        } else if old.is_some_and(|old| old.is_rejected) {
            self.extra_writes.push(Write::set(letter("").address(Kind::Rejected)?, None));
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<(), Obstacle> {
        for (index, entry) in std::mem::take(&mut self.split_entries) {
            self.write_entry(index, &entry);
        }
        for (id, (view, row)) in std::mem::take(&mut self.rows) {
            self.finish_row(id, self.stage.rows(view), row)?;
        }
        for (view, reason) in &self.damaged {
            self.extra_writes.push(Flag::NeedsRepair.raise(
                self.stage.rows(*view).generation,
                reason,
                self.stamp,
            )?);
        }
        Ok(())
    }

    fn finish_row(
        &mut self,
        id: ReadId,
        rows: ViewRows<'a>,
        row: Box<dyn Accumulator + 'a>,
    ) -> Result<(), Obstacle> {
        let (reads, first_change) = (self.reads, self.changes.len());
        let (read, side_state) = (&reads[id], rows.side_state(&reads[id].address));
        let counts = |key: &SideKey| {
            let counter = reads.find(&side_state.address(key)).and_then(|counter| reads[counter].record());
            counter.and_then(|counter| SideState::body_of(counter).count("count")).unwrap_or(0)
        };
        let context = Context {
            row: &read.address.row_key(),
            previous: rows.previous_columns(read.record()),
            counts: &counts,
        };
        let finished = row
            .finish(&context)
            .map_err(|error| error.context(format_args!("the row `{}`", read.address)))?;
        let Finished::Output(mut output) = finished else { return Err(Obstacle::NeedsFetch) };
        for write in side_state.take_writes(&mut output, self.stamp) {
            match reads.find(&write.address) {
                Some(companion) => self.changes.push((companion, write.action)),
                None => self.extra_writes.push(write),
            }
        }
        self.write_row(id, rows, output.row);
        if rows.view.has_effects() {
            (first_change..self.changes.len()).try_for_each(|change| self.add_effects(rows.view, change))?;
        }
        Ok(())
    }

    /// A row is written even if its contributions cancel out. A repair stamps a row and then reads the
    /// ledger, and only the new token tells it that a slot has changed meanwhile.
    fn write_row(&mut self, id: ReadId, rows: ViewRows<'_>, row: Option<RowState>) {
        let action = match row {
            Some(row) => Action::Put(Arc::new(rows.record(row, self.reads[id].record(), self.stamp))),
            None => self.reads[id].removal(),
        };
        self.changes.push((id, action));
    }

    /// Adds the effects of one of the changes, if it is to a row whose outbox sequence was read.
    fn add_effects(&mut self, view: &ViewDef, change: usize) -> Result<()> {
        let (row, action) = &self.changes[change];
        let (old, new) =
            (self.reads[*row].record(), if let Action::Put(new) = action { Some(&**new) } else { None });
        let Some(id) = self.reads.find(&Sequence::of_row(&view.name, &self.reads[*row].address)) else {
            return Ok(());
        };
        let mut sequence = Sequence::read(&self.reads[id].address, self.reads[id].record())?;
        sequence.push_change(view, old, new)?;
        let writes = sequence.finish(self.stamp)?;
        match writes.record {
            Some(record) => self.changes.push((id, Action::Put(record.into()))),
            // The sequence may be a guess. Where there is no row, no other condition would show that it is
            // stale.
            None if old.is_none_or(|row| row.columns.is_empty()) => self.changes.push((id, Action::Check)),
            None => {}
        }
        self.extra_writes.extend(writes.batch);
        Ok(())
    }
}
