//! The rows' side of a commit: contributions, side state, and the work that they leave.

use std::sync::Arc;

use indexmap::map::Entry as MapEntry;

use super::builder::{OpenRow, TransactionBuilder};
use crate::commit::{Obstacle, PendingTask, ReadId};
use crate::ledger::SlotId;
use crate::operator::{Context, Contribution, Late, Output, RowState, SideKey, Weight, Weighted};
use crate::outbox::Sequence;
use crate::plan::ViewDef;
use crate::stage::graph::Presence;
use crate::stage::side_state::SideState;
use crate::stage::view_rows::ViewRows;
use crate::stage::views::refill::Refilled;
use crate::stage::views::state::Need;
use crate::store::{Action, Expect};
use crate::{Error, Item, Result};

impl<'a> TransactionBuilder<'a> {
    /// Gives false if the row cannot have held a contribution that is retracted.
    pub(super) fn apply(
        &mut self,
        item: usize,
        SlotId { view, ordinal }: SlotId,
        (row, bytes): (ReadId, &'a [u8]),
        weight: Weight,
        whole_row: Option<&Item>,
    ) -> Result<bool> {
        let (def, change) = (self.stage.view(view), &self.stage.items[item].item.change);
        let (Contribution { key, payload }, item_id) =
            (def.parse(bytes)?, def.item_id(&change.entry).wrapping_add(ordinal.into()));
        let row = self.open_row(item, row, view, key)?;
        row.has_lost_a_share |= matches!(weight, Weight::Retract);
        row.accumulator.apply(Weighted { weight, payload, item_id, whole_row })
    }

    pub(super) fn open_row(
        &mut self,
        item: usize,
        id: ReadId,
        view: u32,
        key: &'a [u8],
    ) -> Result<&mut OpenRow<'a>> {
        let (read, may_leave_work) = (&self.reads[id], self.may_leave_work(view));
        let row = match self.rows.entry(id) {
            MapEntry::Occupied(open) => open.into_mut(),
            MapEntry::Vacant(place) => {
                if read.record().is_some_and(|record| record.meta.is_empty()) {
                    self.damaged.insert(view, format!("the row `{}` was written by hand", read.address));
                }
                let rows = self.stage.rows(view);
                let (parts, _) = Contribution::decode_key(key, &rows.view.name)?;
                let accumulator = rows.open(&parts, &read.address, read.record())?;
                place.insert(OpenRow {
                    view,
                    key,
                    accumulator,
                    items: Vec::new(),
                    has_lost_a_share: false,
                    late: Vec::new(),
                })
            }
        };
        if row.view != view {
            return Err(Error::poison(format_args!(
                "two views want the row `{}`; change a key",
                read.address
            )));
        }
        if may_leave_work && row.items.last() != Some(&item) {
            row.items.push(item);
        }
        Ok(row)
    }

    /// Moves members onto the rows that have run out of values, or says which must be read.
    pub(super) fn refill_rows(&mut self) -> Result<(), Obstacle<Vec<Need>>> {
        let mut needs = Vec::new();
        for (id, row) in self.rows.iter_mut().filter(|(_, row)| !row.items.is_empty()) {
            match self.stage.refills.offer(*id, &mut *row.accumulator, self.reads) {
                Refilled::Enough => {}
                Refilled::Short(sources) => needs.push(Need { view: row.view, row: *id, sources }),
                Refilled::WrittenOff => {
                    let address = &self.reads[*id].address;
                    self.damaged.insert(row.view, format!("the row `{address}` and its side state disagree"));
                }
            }
        }
        if needs.is_empty() { Ok(()) } else { Err(Obstacle::NeedsFetch(needs)) }
    }

    pub(super) fn finish_row(
        &mut self,
        id: ReadId,
        OpenRow { view, key, accumulator, items, has_lost_a_share, late }: OpenRow<'a>,
    ) -> Result<()> {
        let (reads, rows, first_change) = (self.reads, self.stage.rows(view), self.changes.len());
        let (read, side_state) = (&reads[id], rows.side_state(&reads[id].address));
        let counts = |key: &SideKey| {
            let counter = reads.find(&side_state.address(key)).and_then(|counter| reads[counter].record());
            counter.and_then(|counter| SideState::body_of(counter).count("count")).unwrap_or(0)
        };
        let context = Context {
            row: &read.address.row_key(),
            previous: rows.previous_columns(read.record()),
            counts: &counts,
            commit: Some(self.stamp.token.0),
        };
        let mut output = accumulator
            .finish(&context)
            .map_err(|error| error.context(format_args!("the row `{}`", read.address)))?;
        self.tell_readers_of_derived_rows(view, side_state, &output);
        output.outdated.late.extend(late.iter().filter(|_| rows.view.publish.is_some()));
        if self.write_side_state(id, side_state, &mut output) {
            let work = match rows.view.operator.derived_rows() {
                Some(_) => output.outdated.encode(),
                None => key.into(),
            };
            self.leave_task(id, rows, &items, work);
            self.has_linked_work |= self.stage.router.graph.is_linked(view as usize);
        }
        if self.stage.router.graph.has_readers(view as usize) {
            self.tell_readers(id, view, &items, has_lost_a_share, output.row.as_ref());
        }
        if !self.stage.lacked_readers[view as usize].is_empty() {
            self.lacked_readers.extend(&self.stage.lacked_readers[view as usize]);
            self.name_pending_record(&items);
        }
        self.write_row(id, rows, output.row);
        if rows.view.has_effects() && !rows.is_shadow {
            for change in first_change..self.changes.len() {
                self.add_effects(rows.view, change, late.iter().copied().min())?;
            }
        }
        Ok(())
    }

    /// Gives whether the row must be checked once the commit has ended, since members are written or were
    /// read.
    fn write_side_state(&mut self, id: ReadId, side_state: SideState<'_>, output: &mut Output) -> bool {
        let (refills, first_member, first_write) =
            (&self.stage.refills, self.awaited.len(), self.extra_writes.len());
        for (key, item) in output.side_state.drain(..) {
            let is_member = matches!(key, SideKey::Member(..));
            let mut write = side_state.write((key, item), self.stamp);
            if is_member {
                refills.guard(id, &mut write, self.reads);
                self.awaited.push(write.address.clone());
            }
            match self.reads.find(&write.address) {
                Some(companion) => self.changes.push((companion, write.action)),
                None => self.extra_writes.push(write),
            }
        }
        // A refill that writes no member has still gone by a range read, which may have missed a better one.
        if self.awaited.len() == first_member {
            self.awaited.extend(refills.member_seen(id));
        }
        if refills.has(id) {
            let after = if output.row.is_some() { Expect::Token(self.stamp.token) } else { Expect::Absent };
            self.committed.members.push((
                id,
                [self.reads[id].unchanged(), after],
                self.extra_writes[first_write..].into(),
            ));
        }
        self.awaited.len() > first_member
    }

    /// Readers see only a row's columns, so a change to anything else leaves them alone. A row that is missing
    /// although it once was there has been deleted by hand, and they may still have it.
    fn tell_readers(
        &mut self,
        id: ReadId,
        view: u32,
        items: &[usize],
        was_there: bool,
        new: Option<&RowState>,
    ) {
        let (read, stage) = (&self.reads[id], self.stage);
        let (old, new) = (stage.rows(view).previous_columns(read.record()), new.map(|row| &row.columns));
        let is_shown = |columns: Option<&Item>| columns.is_some_and(|columns| !columns.is_empty());
        if (old == new || !(is_shown(old) || is_shown(new))) && (old.is_some() || new.is_some()) {
            return;
        }
        let presence =
            Presence { before: is_shown(old) || (was_there && old.is_none()), after: is_shown(new) };
        stage.router.readers(stage.states).row_changed(
            view as usize,
            &read.address,
            presence,
            &mut self.refreshes,
        );
        if !self.refreshes.is_empty() {
            self.name_pending_record(items);
        }
    }

    /// Most derived rows are written by a pending task, but one whose item goes is removed with it.
    fn tell_readers_of_derived_rows(&mut self, view: u32, side_state: SideState<'_>, output: &Output) {
        let readers = self.stage.router.readers(self.stage.states);
        for (key, row) in output.side_state.iter().filter(|(key, _)| matches!(key, SideKey::DerivedRow(_))) {
            let presence = Presence { before: true, after: row.is_some() };
            readers.row_changed(view as usize, &side_state.address(key), presence, &mut self.refreshes);
        }
    }

    /// Has the entries of these items name the commit's pending record, so that a repeat of one waits for it.
    fn name_pending_record(&mut self, items: &[usize]) {
        for item in items {
            if let Some(entry) =
                self.open_entries.get_mut(item).filter(|entry| !entry.pending.contains(&self.stamp.token))
            {
                entry.pending.push(self.stamp.token);
            }
        }
    }

    fn leave_task(&mut self, row: ReadId, rows: ViewRows<'_>, items: &[usize], work: Vec<u8>) {
        self.name_pending_record(items);
        let items =
            items.iter().map(|item| rows.view.item_id(&self.stage.items[*item].item.change.entry)).collect();
        self.tasks.push(PendingTask {
            generation: rows.generation,
            row: self.reads[row].address.in_place(),
            items,
            work,
        });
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
    fn add_effects(&mut self, view: &ViewDef, change: usize, late: Option<Late>) -> Result<()> {
        let (row, action) = &self.changes[change];
        let (old, new) =
            (self.reads[*row].record(), if let Action::Put(new) = action { Some(&**new) } else { None });
        let Some(id) = self.reads.find(&Sequence::of_row(&view.name, &self.reads[*row].address)) else {
            return Ok(());
        };
        let mut sequence = Sequence::read(&self.reads[id].address, self.reads[id].record())?;
        sequence.push_change(view, (old, new), late)?;
        let writes = sequence.finish(self.stamp)?;
        match writes.record {
            Some(record) => self.changes.push((id, Action::Put(record.into()))),
            // The sequence may be a guess. Where there is no row, no other condition would show that it is
            // stale.
            None if old.is_none_or(|row| row.columns.is_empty()) => self.changes.push((id, Action::Check)),
            None => {}
        }
        self.extra_writes.extend(writes.batches);
        Ok(())
    }
}
