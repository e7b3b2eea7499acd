//! Sets slots, and moves their shares between rows in the same commit.

use std::sync::Arc;

use indexmap::IndexMap;

use super::annex::{Annex, body_of, write_of};
use super::entry::Slot;
use super::{Entry, Move, OfferKind, OpenRow, Origin, Task, Views};
use crate::engine::cells::{CellId, Cells};
use crate::engine::notes::{Note, Shelf};
use crate::engine::outbox::Line;
use crate::engine::registry::{Flaw, mark};
use crate::engine::work::{Draft, Stamp, Step, Work};
use crate::feed::Position;
use crate::projection::{Share, Spot, ViewDef};
use crate::store::{Action, Expect, Write};
use crate::{Error, Result};

type Ordered<K, V> = IndexMap<K, V, foldhash::fast::RandomState>;

struct Sheet<'a> {
    cells: &'a Cells,
    stamp: Stamp,
    rows: Ordered<CellId, (u32, OpenRow<'a>)>,
    riders: Vec<Write>,
    /// The views that need repair, and why.
    marks: Ordered<u32, String>,
}

impl Views<'_> {
    pub(super) fn move_shares(
        &self,
        steps: &[&Step<Task>],
        cells: &Cells,
        stamp: Stamp,
    ) -> Result<Draft<<Self as Work>::Outcomes>> {
        let mut sheet =
            Sheet { cells, stamp, rows: Ordered::default(), riders: Vec::new(), marks: Ordered::default() };
        let mut changes = Vec::with_capacity(steps.len() + 16);
        // The steps of an item that was split share its entry, so that is closed last.
        let mut shared = Ordered::<usize, Entry<'_>>::default();
        let close = |item: usize, entry: Entry<'_>| {
            (
                item as CellId,
                Action::Put(Arc::new(entry.to_record(&self.tables[self.items[item].table].ledger, stamp))),
            )
        };
        for Step { task, .. } in steps {
            let cell = &cells[task.item as CellId];
            let mut entry = match (shared.swap_remove(&task.item), &cell.record) {
                (Some(entry), _) => entry,
                (None, Some(record)) => Entry::read(&cell.address, record)?,
                (None, None) => Entry { keys: self.items[task.item].encoded_keys(), ..Entry::default() },
            };
            if entry.is_blank() {
                entry.keys = self.items[task.item].encoded_keys();
            }
            if task.takes_position {
                entry.advance(&self.items[task.item].position);
            }
            task.moves
                .iter()
                .try_for_each(|moved| self.set_slot(task.item, *moved, &mut entry, &mut sheet))?;
            // A doubt that still holds is not renewed, or a busy item's would never end.
            if task.takes_position
                && !entry.may_be_undone_by(&entry.position)
                && self.leaves_a_doubt(task, &entry)
            {
                entry.repaired = stamp.now.as_second().cast_unsigned();
            }
            match self.split[task.item] {
                true => drop(shared.insert(task.item, entry)),
                false => changes.push(close(task.item, entry)),
            }
        }
        changes.extend(shared.into_iter().map(|(item, entry)| close(item, entry)));

        // A row is written even if its shares cancel out: repair relies on its token moving.
        for (id, (view, row)) in sheet.rows {
            let (cell, generation) = (&cells[id], self.generations[view as usize]);
            let (annex, before) = (
                Annex { view: &self.app.views[view as usize], generation, row: &cell.address },
                cell.record.as_deref(),
            );
            let counts = |spot: &Spot| {
                let counter =
                    cells.find(&annex.address(spot)).and_then(|counter| cells[counter].record.as_deref());
                counter.and_then(|counter| body_of(counter).count("count")).unwrap_or(0)
            };
            let (contents, closed) = row
                .close(&counts)
                .map_err(|error| error.context(format_args!("the row `{}`", cell.address)))?;
            if closed.is_dry {
                return Err(super::dry());
            }
            let first = changes.len();
            if annex.view.has_annex {
                let old_columns = before
                    .filter(|row| row.meta.count("generation") == Some(generation))
                    .map(|row| &row.columns);
                let dirty_note = (!closed.dirty.is_empty()).then(|| annex.dirty_note(&closed.dirty, stamp));
                for write in
                    annex.changes(&closed, old_columns, stamp).into_iter().chain(dirty_note).map(write_of)
                {
                    match cells.find(&write.address) {
                        Some(companion) => changes.push((companion, write.action)),
                        None => sheet.riders.push(write),
                    }
                }
            }
            let action = match contents {
                Some(row) => Action::Put(Arc::new(row.into_record(annex.view, generation, before, stamp))),
                None => before.map_or(Action::Check, |_| Action::Delete),
            };
            changes.push((id, action));
            if annex.view.announces() {
                let lines = announce(annex.view, &changes[first..], cells, stamp, &mut sheet.riders)?;
                changes.extend(lines);
            }
        }
        for (view, reason) in sheet.marks {
            sheet.riders.push(mark(self.generations[view as usize], Flaw::NeedsRepair, &reason, stamp)?);
        }
        let outcomes = steps
            .iter()
            .map(|step| (step.task.item, step.task.moves.iter().map(|moved| moved.view).collect()));
        Ok(Draft { changes, riders: sheet.riders, has_failure: false, outcomes: outcomes.collect() })
    }

    /// Whether slots are left behind a change that may not be the item's newest. Its repeat would
    /// find its own position in the entry, and must not be trusted to fill them.
    fn leaves_a_doubt(&self, task: &Task, entry: &Entry<'_>) -> bool {
        let item = &self.items[task.item];
        let is_behind = |view: &u32| {
            let generation = self.generations[*view as usize];
            generation > 0 && !entry.slot(generation).is_some_and(|slot| slot.is_current)
        };
        // The entry may also have slots of views that this worker lacks.
        (task.is_tie || item.is_in_doubt || matches!(item.origin, Origin::Reread { .. }))
            && (self.tables[item.table].views.iter().any(is_behind)
                || entry.slots.iter().any(|slot| !slot.is_current))
    }

    fn set_slot<'a>(
        &'a self,
        index: usize,
        Move { view, from, to }: Move,
        entry: &mut Entry<'a>,
        sheet: &mut Sheet<'a>,
    ) -> Result<()> {
        let (item, generation, def) =
            (&self.items[index], self.generations[view as usize], &self.app.views[view as usize]);
        let Some(offer) = item.offers.iter().find(|offer| offer.view == view) else { return Ok(()) };
        let (old, id) = (entry.slot(generation), def.id_of(&item.entry));
        if let Some((row, old)) = from.zip(old) {
            let share = Share::parse(old.share)?;
            if !self.row(row, view, share, sheet)?.retract(share.payload, id)? {
                sheet.marks.insert(
                    view,
                    format!(
                        "the row `{}` did not hold a share that the ledger says it does",
                        sheet.cells[row].address
                    ),
                );
            }
        }
        if let Some(row) = to {
            let share = Share::parse(item.share(offer))?;
            let whole = if let OfferKind::Whole(row) = &offer.kind { Some(&**row) } else { None };
            self.row(row, view, share, sheet)?.add(share.payload, id, whole)?;
        }
        if let Some((watermark, timing)) =
            self.watermarks[view as usize].zip(def.timing).filter(|_| item.input.is_some())
        {
            let moved = [from.and(old).map(|old| old.share), to.map(|_| item.share(offer))];
            let (earliest, boundary) = (
                moved.into_iter().flatten().filter_map(|share| def.times(share)).min(),
                watermark.saturating_sub(timing.lateness),
            );
            if let Some((time, _)) =
                earliest.filter(|(time, _)| *time < boundary && !matches!(offer.kind, OfferKind::Rejected(_)))
            {
                sheet
                    .riders
                    .push(Note::of_late_item(def, item, time, boundary).put(Shelf::Late, sheet.stamp)?);
            }
        }
        if item.is_in_doubt {
            sheet.marks.insert(
                view,
                format!(
                    "there is no telling which change to `{}` is its newest, and no table to reread",
                    item.entry
                ),
            );
        }
        match &offer.kind {
            OfferKind::Rejected(reason) => {
                sheet.riders.push(Note::of_item(def, item, reason).put(Shelf::Rejected, sheet.stamp)?)
            }
            _ if old.is_some_and(|old| old.is_rejected) => {
                sheet.riders.push(Write::delete(
                    Note::of_item(def, item, &"").address(Shelf::Rejected)?,
                    Expect::Anything,
                ));
            }
            _ => {}
        }
        // Even if no row moves: the entry may have lost its position, and so outrank no old repeat.
        if matches!(item.origin, Origin::Reread { rewrites: true, .. }) {
            entry.repaired = sheet.stamp.now.as_second().cast_unsigned();
        }
        let is_current = match item.origin {
            Origin::Snapshot => entry.position == Position::Snapshot,
            Origin::Expiry => old.is_some_and(|old| old.is_current),
            Origin::Feed | Origin::Reread { .. } => true,
        };
        entry.set(Slot {
            generation,
            is_current,
            is_rejected: matches!(offer.kind, OfferKind::Rejected(_)),
            share: item.share(offer),
        });
        Ok(())
    }

    fn row<'a, 's>(
        &'a self,
        id: CellId,
        view: u32,
        share: Share<'_>,
        sheet: &'s mut Sheet<'a>,
    ) -> Result<&'s mut OpenRow<'a>> {
        let (cell, def) = (&sheet.cells[id], &self.app.views[view as usize]);
        let (_, row) = match sheet.rows.entry(id) {
            indexmap::map::Entry::Occupied(open) => open.into_mut(),
            indexmap::map::Entry::Vacant(place) => {
                if cell.record.as_ref().is_some_and(|record| record.meta.is_empty()) {
                    sheet.marks.insert(view, format!("the row `{}` was written by hand", cell.address));
                }
                let (key, _) = Share::row(share.key, &def.name)?;
                let row = OpenRow::open(
                    def,
                    self.generations[view as usize],
                    &key,
                    &cell.address,
                    cell.record.as_deref(),
                )?;
                place.insert((view, row))
            }
        };
        if row.is_of(def) {
            Ok(row)
        } else {
            Err(Error::poison(format_args!("two views want the row `{}`; change a key", cell.address)))
        }
    }
}

/// The changes to the lines of those of these cells that have one. Their parcels are added to the riders.
fn announce(
    view: &ViewDef,
    changes: &[(CellId, Action)],
    cells: &Cells,
    stamp: Stamp,
    riders: &mut Vec<Write>,
) -> Result<Vec<(CellId, Action)>> {
    let mut lines = Vec::new();
    for (row, action) in changes {
        let Some(id) = cells.find(&Line::of_row(&view.name, &cells[*row].address)) else { continue };
        let mut line = Line::read(&cells[id].address, cells[id].record.as_deref())?;
        line.announce(
            view,
            cells[*row].record.as_deref(),
            if let Action::Put(row) = action { Some(row) } else { None },
        )?;
        let (record, parcel) = line.close(stamp)?;
        match record {
            Some(record) => lines.push((id, Action::Put(record.into()))),
            // The line may be from the cache, and nothing vouches for it if the row is missing.
            None if cells[*row].record.as_ref().is_none_or(|row| row.columns.is_empty()) => {
                lines.push((id, Action::Check))
            }
            None => {}
        }
        riders.extend(parcel);
    }
    Ok(lines)
}
