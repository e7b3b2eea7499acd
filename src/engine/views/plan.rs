//! Which slots an item's state sets, and which rows that moves.

use smallvec::{SmallVec, smallvec};

use super::annex::Annex;
use super::{Entry, Move, OfferKind, Origin, Task, Views};
use crate::Result;
use crate::engine::cells::{Basis, CellId, Cells};
use crate::engine::outbox::Line;
use crate::engine::report::Outcome;
use crate::engine::router::ITEM;
use crate::engine::work::{Progress, Step};
use crate::feed::{Order, Position};
use crate::projection::Share;
use crate::store::{Address, Expect};

impl Views<'_> {
    pub(super) fn plan_items(&mut self, cells: &mut Cells, progress: &mut Progress) -> Vec<Step<Task>> {
        self.reads.clear();
        self.refilled.drain(..).for_each(|row| cells.set(row, None, Basis::Unknown));
        let mut steps = Vec::new();
        if !self.dry.is_empty() {
            return steps;
        }
        let open =
            (0..self.items.len()).filter(|item| !self.items[*item].offers.is_empty()).collect::<Vec<_>>();
        for item in &open {
            if !cells.is_known(*item as CellId) {
                cells.confirm(*item as CellId);
            }
        }
        if !cells.wanted.is_empty() {
            return steps;
        }
        steps.reserve(open.len());
        for item in open {
            if let Err(error) = self.plan_item(item, cells, progress, &mut steps)
                && cells.confirm(item as CellId)
            {
                self.settle(item, |_| true, &Outcome::Failed(error), progress);
            }
        }
        steps
    }

    fn plan_item(
        &mut self,
        index: usize,
        cells: &mut Cells,
        progress: &mut Progress,
        steps: &mut Vec<Step<Task>>,
    ) -> Result<()> {
        let (cell, record) = (index as CellId, cells[index as CellId].record.clone());
        let entry = record
            .as_deref()
            .map_or(Ok(Entry::default()), |record| Entry::read(&cells[cell].address, record))?;
        let item = &self.items[index];
        let order = item.position.against(&entry.position);
        let is_outdated = self.has_source && entry.may_be_undone_by(&item.position);
        let is_plain =
            item.origin == Origin::Feed && order == Order::Newer && !item.is_in_doubt && !is_outdated;
        let has_failed = item.offers.iter().any(|offer| matches!(offer.kind, OfferKind::Failed(_)));
        // Only a newer change is sure to be written, and so to have its guess tested.
        if (!is_plain || has_failed)
            && !(cells.confirm(cell) && self.sift(index, &entry, order, cells, progress))
        {
            return Ok(());
        }

        // A row's companions are read and written with it: counters, and what announcing it takes.
        let (mut moves, mut companions) = (SmallVec::new(), Vec::new());
        let item = &self.items[index];
        if item.offers.is_empty()
            && self.tables[item.table]
                .views
                .iter()
                .any(|view| self.app.views[*view as usize].logic.rolling().is_some())
        {
            progress.unwritten.push((cells[cell].address.clone(), record.clone()));
        }
        for offer in &item.offers {
            let old = entry.slot(self.generations[offer.view as usize]).map_or(&[][..], |slot| slot.share);
            let new = item.share(offer);
            let is_forced = matches!(
                (item.origin, &offer.kind),
                (Origin::Reread { rewrites: true, .. }, OfferKind::Whole(_))
            );
            let mut row = |share: &[u8]| -> Result<Option<CellId>> {
                if share.is_empty() || (old == new && !is_forced) {
                    return Ok(None);
                }
                let (key, rows) = (Share::parse(share)?.key, &mut self.rows[offer.view as usize]);
                if let Some(known) = rows.get(key) {
                    return Ok(Some(*known));
                }
                let (_, row) = Share::row(key, &self.app.views[offer.view as usize].name)?;
                Ok(Some(*rows.entry(key.into()).or_insert(cells.share(Address::row(row)))))
            };
            let (from, to, view) = (row(old)?, row(new)?, &self.app.views[offer.view as usize]);
            moves.push(Move { view: offer.view, from, to });
            if view.announces() {
                let announced = match view.logic.rolling() {
                    None => [from, to],
                    // A window's row goes with its reading. The drain writes all others.
                    Some(rolling) => {
                        let row = from.map(|_| rolling.row_of(Share::parse(old)?.payload)).transpose()?;
                        [row.flatten().map(|row| cells.share(Address::row(row))), None]
                    }
                };
                for row in announced.into_iter().flatten() {
                    let line = cells.share(Line::of_row(&view.name, &cells[row].address));
                    companions.extend([(offer.view, row), (offer.view, line)]);
                }
            }
            for (row, share) in [(from, old), (to, new)].into_iter().filter(|_| view.has_annex) {
                let Some(row) = row else { continue };
                for spot in view.logic.counters(Share::parse(share)?.payload)? {
                    let address = Annex {
                        view,
                        generation: self.generations[offer.view as usize],
                        row: &cells[row].address,
                    }
                    .address(&spot);
                    companions.push((offer.view, cells.share(address)));
                }
            }
        }
        let step = |moves: SmallVec<[Move; 6]>| {
            let mut footprint: SmallVec<_> = smallvec![cell];
            let beside = companions
                .iter()
                .filter(|(view, _)| moves.iter().any(|moved| moved.view == *view))
                .map(|(_, companion)| *companion);
            for row in moves.iter().flat_map(|moved| [moved.from, moved.to]).flatten().chain(beside) {
                footprint.extend((!footprint.contains(&row)).then_some(row));
            }
            let takes_position = matches!(order, Order::Newer | Order::Unclear);
            Step {
                cells: footprint,
                task: Task { item: index, takes_position, is_tie: order == Order::Unclear, moves },
            }
        };
        match self.split[index] {
            true => steps.extend(moves.into_iter().map(|moved| step(smallvec![moved]))),
            false => steps.extend((!moves.is_empty()).then(|| step(moves))),
        }
        Ok(())
    }

    /// Settles the offers that need no write. Gives false if the source must be read first.
    fn sift(
        &mut self,
        index: usize,
        entry: &Entry<'_>,
        order: Order,
        cells: &Cells,
        progress: &mut Progress,
    ) -> bool {
        let generations = self.generations;
        let slot = |view: u32| entry.slot(generations[view as usize]);
        let is_current = |view| slot(view).is_some_and(|slot| slot.is_current);
        let (views, watermarks) = (&self.app.views, self.watermarks);
        let has_expired = |view: u32| {
            let def = &views[view as usize];
            slot(view).is_some_and(|slot| def.has_expired(slot.share, def.horizon(watermarks[view as usize])))
        };
        let item = &mut self.items[index];
        let unchanged = item.offers.iter().filter(|offer| {
            let is_plain = matches!(offer.kind, OfferKind::Share | OfferKind::Whole(_));
            is_plain
                && slot(offer.view).is_some_and(|slot| {
                    slot.is_current && !slot.is_rejected && slot.share == item.share(offer)
                })
        });
        let unchanged: SmallVec<[u32; 6]> = unchanged.map(|offer| offer.view).collect();
        match item.origin {
            // Even an absent slot is left alone: the change that outranks this one may have removed the item.
            Origin::Feed if order == Order::Older => {
                self.settle(index, |_| true, &Outcome::Overtaken, progress)
            }
            Origin::Feed
                if item.is_in_doubt || (order == Order::Unclear && unchanged.len() < item.offers.len()) =>
            {
                item.is_in_doubt = !self.has_source;
                if self.has_source {
                    item.origin = Origin::REREAD;
                }
            }
            Origin::Feed if order == Order::Same => {
                // An entry forgets a tie once its slots are all current. A kept expiry has no ties.
                let may_have_lost_a_tie =
                    matches!(item.position, Position::Kinesis { .. }) && item.entry.starts_with(ITEM);
                match (entry.may_be_undone_by(&item.position), self.has_source) {
                    (true, true) => item.origin = Origin::REREAD,
                    (true, false) => item.is_in_doubt = true,
                    (false, true) if may_have_lost_a_tie => item.origin = Origin::REREAD,
                    (false, _) => {}
                }
                self.settle(
                    index,
                    |view| is_current(view) && !has_expired(view),
                    &Outcome::Duplicate,
                    progress,
                )
            }
            Origin::Feed if self.has_source && entry.may_be_undone_by(&item.position) => {
                item.origin = Origin::REREAD
            }
            Origin::Feed => {}
            Origin::Expiry => self.settle(index, |view| !has_expired(view), &Outcome::Duplicate, progress),
            Origin::Snapshot
                if (entry.position != Position::Snapshot || entry.repaired > 0) && self.has_source =>
            {
                item.origin = Origin::REREAD;
                self.settle(index, is_current, &Outcome::Overtaken, progress);
            }
            Origin::Snapshot => {
                self.settle(index, |view| slot(view).is_some(), &Outcome::Overtaken, progress)
            }
            Origin::Reread { read_at, rewrites } => {
                let is_fresh = read_at == Some(Expect::unchanged(cells[index as CellId].record.as_deref()));
                if is_fresh && !rewrites && matches!(order, Order::Older | Order::Same) {
                    self.settle(index, |view| unchanged.contains(&view), &Outcome::Duplicate, progress);
                }
            }
        }
        let item = &self.items[index];
        if let Origin::Reread { read_at, .. } = item.origin
            && read_at != Some(Expect::unchanged(cells[index as CellId].record.as_deref()))
        {
            let is_settled = item.offers.is_empty();
            self.reads.extend((!is_settled).then_some(index));
            return is_settled;
        }
        let failed = item.offers.iter().filter_map(|offer| match &offer.kind {
            OfferKind::Failed(error) => Some((offer.view, Outcome::Failed((**error).clone()))),
            _ => None,
        });
        for (view, outcome) in failed.collect::<Vec<_>>() {
            self.settle(index, |other| other == view, &outcome, progress);
        }
        true
    }
}
