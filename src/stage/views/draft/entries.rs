//! The ledger's side of a commit: positions, slots, and the letters about them.

use std::sync::Arc;

use super::builder::TransactionBuilder;
use crate::Result;
use crate::commit::{LateChange, Reach, ReadId, Refresh};
use crate::dead_letter::{DeadLetter, Kind};
use crate::feed::{Order, Position};
use crate::ledger::{DerivedId, Entry, ItemChange, Mapping, NewContribution, Origin, Slot};
use crate::operator::{Late, Weight};
use crate::projection::view_of;
use crate::stage::batch::BatchItem;
use crate::stage::views::state::{Move, Task};
use crate::store::{Action, Token, Write};

impl Task {
    /// A change that is not older than the entry must leave its position there even if it alters no view.
    /// Otherwise A, B, A delivered as 1, 3, 2 would end on B.
    fn takes_position(&self) -> bool {
        matches!(self.order, Order::Newer | Order::Unclear)
    }
}

impl<'a> TransactionBuilder<'a> {
    pub(super) fn add(&mut self, task: &Task) -> Result<()> {
        let open = &self.stage.items[task.item];
        let (mut entry, change) = (self.open_entry(task.item)?, &open.item.change);
        if task.takes_position() {
            entry.advance(&change.position);
        }
        for moved in &task.moves {
            if let Some(new) = change.contribution_to(moved.slot) {
                self.set_slot(task.item, new, *moved, &mut entry)?;
            }
        }
        let may_not_be_newest = task.order == Order::Unclear
            || change.is_ambiguous
            || matches!(change.origin, Origin::Reread { .. });
        if task.takes_position() && may_not_be_newest && self.has_slots_behind(&open.item, &entry) {
            entry.distrust_after_tie(self.stamp);
        }
        self.committed.slots.push((task.item, task.moves.iter().map(|moved| moved.slot).collect()));
        if open.is_split || task.moves.iter().any(|moved| self.may_leave_work(moved.slot.view)) {
            self.open_entries.insert(task.item, entry);
        } else {
            self.write_entry(task.item, &entry)?;
        }
        Ok(())
    }

    /// Has an item's rows spill values, which its own commit would otherwise have to do all at once. Its
    /// entry is written too, so that it names the pending record. Another item may have made all the room that
    /// there was, so finding nothing to spill is no failure.
    pub(super) fn make_room(&mut self, task: &Task, reads: usize) -> Result<()> {
        // One write is kept for the pending record.
        self.spill(task, self.stage.records.room_in_a_small_commit(reads + 1))?;
        let entry = self.open_entry(task.item)?;
        self.committed.made_room.push(task.item);
        self.open_entries.insert(task.item, entry);
        Ok(())
    }

    /// Gives how many values the step's rows have spilled, of at most `room`.
    pub(super) fn spill(&mut self, task: &Task, room: usize) -> Result<usize> {
        let (open, entry, mut spilled) = (&self.stage.items[task.item], self.open_entry(task.item)?, 0);
        for moved in &task.moves {
            let Some(new) = open.item.change.contribution_to(moved.slot) else { continue };
            let rows = self.stage.rows(moved.slot.view);
            let sides = [
                (moved.from, entry.contribution(self.stage.number_of(moved.slot))),
                (moved.to, open.item.change.bytes_of(new)),
            ];
            for (row, bytes) in sides.into_iter().filter_map(|(row, bytes)| Some((row?, bytes))) {
                spilled += self
                    .open_row(task.item, row, moved.slot.view, rows.view.parse(bytes)?.key)?
                    .accumulator
                    .make_room(room - spilled);
            }
        }
        Ok(spilled)
    }

    fn open_entry(&mut self, index: usize) -> Result<Entry<'a>> {
        let open = &self.stage.items[index];
        let read = &self.reads[open.entry];
        let stored = open.stand_in(self.reads).map(|(_, record)| &**record).or(read.record());
        let mut entry = match (self.open_entries.swap_remove(&index), stored) {
            (Some(entry), _) => entry,
            (None, Some(record)) => Entry::read(&read.address, record)?,
            (None, None) => Entry::default(),
        };
        if !entry.has_keys() {
            entry.keys = open.item.change.encoded_keys();
        }
        let is_open = |id: &mut Token| self.stage.left.records.get(id).is_some_and(Option::is_some);
        entry.pending.retain(is_open);
        // No input waits for the earlier commits of a derived item, so only this one is kept.
        if open.item.change.origin == Origin::Derived {
            entry.pending.clear();
        }
        Ok(entry)
    }

    /// It is written even for the removal of an unknown item. Without that tombstone, the insert could come
    /// late and stay for good.
    pub(super) fn write_entry(&mut self, index: usize, entry: &Entry<'_>) -> Result<()> {
        let open = &self.stage.items[index];
        if open.item.change.origin == Origin::Derived {
            self.write_derived_entry(index, entry);
            return Ok(());
        }
        let owner = &self.stage.router.tables[open.item.table].ledger.owner;
        let mut action = Action::Put(Arc::new(entry.to_record(owner, self.stamp)));
        // The position is in one of two records, so a commit that writes either tests the other.
        if let Some((address, stored)) = open.stand_in(self.reads) {
            let mut write = Write::check(address.clone(), Some(stored));
            if let Some(tombstone) = self.forgotten_tombstone(index, Entry::read(address, stored)?, entry) {
                write.action = Action::Put(Arc::new(tombstone.to_record(&stored.owner, self.stamp)));
                action = Action::Check;
            }
            self.extra_writes.push(write);
        }
        self.changes.push((open.entry, action));
        Ok(())
    }

    /// A forgotten item that is still gone keeps its tombstone where its key does not show. `None` if the key
    /// has been used again.
    fn forgotten_tombstone<'e>(
        &self,
        index: usize,
        mut forgotten: Entry<'e>,
        entry: &Entry<'_>,
    ) -> Option<Entry<'e>> {
        let stays_gone = self.stage.items[index].item.change.is_gone && forgotten.distrusts(&entry.position);
        forgotten.position.clone_from(&entry.position);
        stays_gone.then_some(forgotten)
    }

    /// No condition tests the rows that a derived item was worked out from, so they may have changed since.
    /// It is worked out again once this commit has ended, which is why it needs no position and no tombstone.
    fn write_derived_entry(&mut self, index: usize, entry: &Entry<'_>) {
        let open = &self.stage.items[index];
        let (change, rows) = (&open.item.change, self.stage.rows(open.item.change.contributions[0].view));
        let action = match entry.slots.is_empty() {
            true => self.reads[open.entry].removal(),
            false => Action::Put(Arc::new(entry.to_record(&DerivedId::owner(&rows.view.name), self.stamp))),
        };
        self.changes.push((open.entry, action));
        let check =
            DerivedId::from_keys(&change.keys()).map(|(id, page)| Refresh::new(Reach::Written(page), id));
        self.refreshes.entry(rows.generation).or_default().extend(check);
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
        index: usize,
        new: &NewContribution,
        moved: Move,
        entry: &mut Entry<'a>,
    ) -> Result<()> {
        let item = &self.stage.items[index].item;
        let (change, view, number) = (&item.change, moved.slot.view, self.stage.number_of(moved.slot));
        let (old, bytes) = (entry.slot(number), change.bytes_of(new));
        let retracted = moved.from.zip(old.map(|old| old.contribution));
        let added = moved.to.map(|row| (row, bytes));
        if let Some((row, contribution)) = retracted
            && !self.apply(index, moved.slot, (row, contribution), Weight::Retract, None)?
        {
            self.flag_missing_contribution(view, row);
        }
        if let Some(added) = added {
            self.apply(index, moved.slot, added, Weight::Add, new.whole_row())?;
        }
        if item.input.is_some() && new.rejection().is_none() {
            self.report_if_late(change, view, [retracted, added])?;
        }
        if change.is_ambiguous {
            let reason = format!(
                "there is no telling which change to `{}` is its newest, and no table to reread",
                change.entry
            );
            self.damaged.insert(view, reason);
        }
        self.report_rejection(change, new, old)?;
        // This holds even if no row moves: the entry may have lost its position, and would then outrank no
        // old repeat.
        if change.origin.is_repair() {
            entry.distrust_after_repair(self.stamp);
        }
        let is_current = match change.origin {
            Origin::Snapshot => entry.position == Position::Snapshot,
            Origin::Expiry | Origin::Erasure => old.is_some_and(|old| old.is_current),
            Origin::Feed | Origin::Reread { .. } | Origin::Derived => true,
        };
        entry.set(Slot { number, is_current, is_rejected: new.rejection().is_some(), contribution: bytes });
        if change.origin == Origin::Derived {
            entry.slots.retain(|slot| slot.is_rejected || !slot.contribution.is_empty());
        }
        Ok(())
    }

    fn flag_missing_contribution(&mut self, view: u32, row: ReadId) {
        let address = &self.reads[row].address;
        self.damaged
            .insert(view, format!("the row `{address}` did not hold a share that the ledger says it does"));
    }

    /// A change is late if the contribution that it retracts is, or the one that it adds.
    fn report_if_late(
        &mut self,
        change: &ItemChange,
        view: u32,
        moved: [Option<(ReadId, &[u8])>; 2],
    ) -> Result<()> {
        let def = self.stage.view(view);
        let Some((watermark, timing)) = self.stage.states[view as usize].watermark.zip(def.timing) else {
            return Ok(());
        };
        let boundary = watermark.saturating_sub(timing.lateness);
        let times = moved.into_iter().flatten().filter_map(|(row, bytes)| Some((row, def.times(bytes)?.own)));
        let late =
            times.filter(|(_, time)| *time < boundary).map(|(row, time)| (row, Late { time, boundary }));
        let late = Vec::from_iter(late);
        for (row, late) in &late {
            self.rows.get_mut(row).into_iter().for_each(|row| row.late.push(*late));
        }
        if let Some(earliest @ Late { time, .. }) = late.iter().map(|(_, late)| *late).min() {
            if !def.is_old() {
                let ([time, boundary], subject) = (earliest.times(), change.entry.clone());
                self.committed.late.push(LateChange {
                    projection: view_of(&def.name).into(),
                    subject,
                    time,
                    boundary,
                });
            }
            self.extra_writes.push(
                DeadLetter::of_late_item(&self.stage.rows(view).listed_as(), change, time, boundary)
                    .write(Kind::Late, self.stamp)?,
            );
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
        let view = &self.stage.rows(new.view).listed_as();
        let letter = |reason: &str| match (&new.mapping, change.origin) {
            (Mapping::RejectedDerived(why), _) => {
                DeadLetter::of_derived_item(view, &change.entry, new.ordinal, &why.sources, reason)
            }
            (_, Origin::Derived) => DeadLetter::of_derived_item(view, &change.entry, new.ordinal, "", reason),
            _ => DeadLetter::of_item(view, change, &reason),
        };
        if let Some(reason) = new.rejection() {
            self.extra_writes.push(letter(reason).write(Kind::Rejected, self.stamp)?);
        } else if old.is_some_and(|old| old.is_rejected) {
            self.extra_writes.push(Write::set(letter("").address(Kind::Rejected)?, None));
        }
        Ok(())
    }
}
