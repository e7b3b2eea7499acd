//! Which slots each item sets, and which records that touches.

use smallvec::{SmallVec, smallvec};

use super::state::{Move, OpenItem, Task, ViewStage};
use crate::commit::{Outcome, Progress, ReadId, ReadSet, Step};
use crate::feed::{Order, Position};
use crate::ledger::{
    Case, Decision, Entry, ItemChange, Mapping, NewContribution, Origin, Skip, SlotId, SlotState, admit,
    is_item_entry,
};
use crate::operator::{Contribution, VisibleRow, Weight};
use crate::outbox::Sequence;
use crate::stage::batch::BatchItem;
use crate::stage::view_rows::ViewRows;
use crate::store::Token;
use crate::{Error, Result};

const BELOW_FLOOR: &str = "the change is no newer than the floor that `vacuum` has left, so it may have been applied \
    before, and there is no table to reread; use `follow` or `repair`, or another store";

/// Records that a step reads besides its entry and its rows, each with the slot that needs it.
type Companions = Vec<(SlotId, ReadId)>;

impl ViewStage<'_> {
    pub(super) fn plan_items(
        &mut self,
        most: usize,
        reads: &mut ReadSet,
        progress: &mut Progress,
    ) -> Vec<Step<Task>> {
        self.to_reread.clear();
        self.to_look_up.clear();
        self.to_floor.clear();
        self.outdated_rows.drain(..).for_each(|row| reads.forget(row));
        if !self.to_refill.is_empty() {
            return Vec::new();
        }
        self.retractions.clear();
        let open = self.first_open(most);
        if self.should_finish_pending_work() {
            return Vec::new();
        }
        open.iter().for_each(|index| reads.require(self.items[*index].entry));
        if reads.has_wanted() {
            return Vec::new();
        }
        let mut steps = Vec::with_capacity(open.len());
        for index in open {
            if let Err(error) = self.plan_item(index, reads, progress, &mut steps)
                && reads.confirm(self.items[index].entry)
            {
                self.settle(index, |_| true, &Outcome::Failed(error), progress);
            }
        }
        // One more read lets all the items share their commits.
        if self.to_floor.is_empty() { steps } else { Vec::new() }
    }

    /// Under throttling, time may run out before the whole batch is committed. The inputs that are done must
    /// then be fit to acknowledge, or the next delivery would spend its capacity on reading them again.
    pub(super) fn should_finish_pending_work(&self) -> bool {
        self.records.env.pace.inputs() < self.open.len()
            && !(self.left.lines.is_empty() && self.left.lines_with_readers.is_empty())
            && self.left.records.values().any(Option::is_some)
    }

    fn first_open(&mut self, most: usize) -> Vec<usize> {
        let mut first = Vec::new();
        while first.len() < most
            && let Some(index) = self.open.pop_front()
        {
            first.extend((!self.change(index).contributions.is_empty()).then_some(index));
        }
        first.iter().rev().for_each(|index| self.open.push_front(*index));
        first
    }

    /// Whether it is known what has become of the pending work that an entry names. If not, that is looked
    /// up.
    ///
    /// An input waits for the work of every earlier commit of its item. That commit's worker may have died,
    /// and the input that it had would be acknowledged with this one, as a duplicate or as overtaken.
    fn knows_pending_work(&mut self, entry: &Entry<'_>) -> bool {
        let before = self.to_look_up.len();
        let is_unknown =
            |id: &&Token| !self.left.records.contains_key(*id) && !self.committer.is_finished(**id);
        self.to_look_up.extend(entry.pending.iter().filter(is_unknown));
        self.to_look_up.len() == before
    }

    fn change(&self, index: usize) -> &ItemChange {
        &self.items[index].item.change
    }

    fn plan_item(
        &mut self,
        index: usize,
        reads: &mut ReadSet,
        progress: &mut Progress,
        steps: &mut Vec<Step<Task>>,
    ) -> Result<()> {
        let id = self.items[index].entry;
        if !self.items[index].has_current_floor(reads) {
            self.items[index].floor = None;
        }
        let record = self.items[index].entry_record(reads);
        let entry = record.as_deref().map(|record| Entry::read(&reads[id].address, record)).transpose()?;
        if self.items[index].floor.is_none() && self.needs_floor(self.change(index), entry.as_ref()) {
            self.to_floor.push(index);
            return Ok(());
        }
        let entry = entry.unwrap_or_default();
        self.pick_partial_rows(index, &entry);
        let is_awaited = self.change(index).origin != Origin::Derived;
        if is_awaited && !entry.pending.is_empty() && !self.knows_pending_work(&entry) {
            return Ok(());
        }
        let case = self.case(&self.items[index], &entry, reads)?;
        let has_failed =
            self.change(index).contributions.iter().any(|contribution| contribution.failure().is_some());
        if !case.is_plainly_newer() || has_failed {
            if !reads.confirm(id) {
                return Ok(());
            }
            // A distrusted entry was made from the table, as by an earlier delivery's correction.
            if case.origin == Origin::Feed
                && case.order == Order::Same
                && !case.is_distrusted
                && !case.removal.lacks_entry
            {
                self.repeats.push(index);
            }
            if self.decide(index, case, &entry, progress) == Decision::Reread {
                self.to_reread.push(index);
                return Ok(());
            }
            self.settle_failures(index, progress);
        }
        if case.is_disputed
            && !case.can_reread
            && !std::mem::replace(&mut self.items[index].was_guessed, true)
        {
            progress.report.counts.ordered_by_time += 1;
        }
        if self.change(index).contributions.is_empty() {
            return Ok(());
        }
        self.add_steps(index, case.order, &entry, reads, steps)
    }

    /// All but [`Case::changes_nothing`], which takes a look at every slot and is seldom needed.
    fn case(&self, open: &OpenItem, entry: &Entry<'_>, reads: &ReadSet) -> Result<Case> {
        let change = &open.item.change;
        Ok(Case {
            origin: change.origin,
            order: change.position.against(&entry.position),
            is_ambiguous: change.is_ambiguous,
            is_disputed: change.is_disputed || change.position.is_disputed_with(&entry.position),
            // A kept expiry has an entry to itself, so nothing ties with it.
            feed_has_ties: matches!(change.position, Position::Kinesis { .. })
                && is_item_entry(&change.entry),
            is_distrusted: entry.distrusts(&change.position),
            is_past_snapshots: entry.is_past_snapshots(),
            entry_now: open.entry_now(reads),
            changes_nothing: false,
            can_reread: self.upstream.tables.is_some(),
            removal: open.removal(reads)?,
        })
    }

    fn slot_state(
        &self,
        change: &ItemChange,
        contribution: &NewContribution,
        entry: &Entry<'_>,
    ) -> SlotState {
        let (view, state) = (self.view(contribution.view), self.states[contribution.view as usize]);
        let slot = entry.slot(self.number_of(contribution.slot()));
        if change.origin == Origin::Derived {
            let stored = slot.map_or((&[][..], false), |slot| (slot.contribution, slot.is_rejected));
            return SlotState {
                is_unchanged: stored == (change.bytes_of(contribution), contribution.rejection().is_some()),
                ..SlotState::default()
            };
        }
        let Some(slot) = slot else { return SlotState::default() };
        let is_mapped = matches!(contribution.mapping, Mapping::Plain | Mapping::WholeRow(_));
        SlotState {
            exists: true,
            is_current: slot.is_current,
            has_expired: view.has_expired(slot.contribution, view.horizon(state.watermark)),
            is_unchanged: is_mapped
                && slot.is_current
                && !slot.is_rejected
                && slot.contribution == change.bytes_of(contribution),
        }
    }

    /// Calls [`admit`] for each view, and settles the views that it skips. All the others get one decision,
    /// which this returns and records on the change.
    fn decide(
        &mut self,
        index: usize,
        mut case: Case,
        entry: &Entry<'_>,
        progress: &mut Progress,
    ) -> Decision {
        let change = self.change(index);
        let slot_of = |contribution: &NewContribution| {
            (contribution.slot(), self.slot_state(change, contribution, entry))
        };
        let slots: SmallVec<[_; 6]> = change.contributions.iter().map(slot_of).collect();
        case.changes_nothing = slots.iter().all(|(_, slot)| slot.is_unchanged);
        let mut rest = Decision::Apply;
        for (id, slot) in slots {
            match admit(&case, slot) {
                Decision::Skip(Skip::Duplicate) => {
                    self.settle(index, |other| other == id, &Outcome::Duplicate, progress)
                }
                Decision::Skip(Skip::Overtaken) => {
                    self.settle(index, |other| other == id, &Outcome::Overtaken, progress)
                }
                Decision::Refuse => self.settle(
                    index,
                    |other| other == id,
                    &Outcome::Failed(Error::misuse(BELOW_FLOOR)),
                    progress,
                ),
                decision => rest = decision,
            }
        }
        let change = &mut self.items[index].item.change;
        match rest {
            Decision::ApplyAndFlag => change.is_ambiguous = true,
            Decision::Reread if !matches!(change.origin, Origin::Reread { .. }) => {
                // After a dispute or a removal the entry's position may be behind its slots. As after a repair,
                // the changes that are still on their way must then be reread too, or one of them would undo
                // this.
                let may_be_behind = case.is_disputed || case.removal.is_below_floor;
                let origin = if may_be_behind { Origin::REPAIR } else { Origin::REREAD };
                (change.origin, change.is_ambiguous) = (origin, false);
            }
            _ => {}
        }
        rest
    }

    /// Fails the item in the views that could not map it. This waits for the decision, since a change that is
    /// skipped or reread does not matter.
    fn settle_failures(&mut self, index: usize, progress: &mut Progress) {
        let failure =
            |contribution: &NewContribution| Some((contribution.slot(), contribution.failure()?.clone()));
        while let Some((slot, error)) = self.change(index).contributions.iter().find_map(failure) {
            self.settle(index, |other| other == slot, &Outcome::Failed(error), progress);
        }
    }

    fn add_steps(
        &mut self,
        index: usize,
        order: Order,
        entry: &Entry<'_>,
        reads: &mut ReadSet,
        steps: &mut Vec<Step<Task>>,
    ) -> Result<()> {
        let (mut moves, mut companions) = (SmallVec::new(), Companions::new());
        let OpenItem { item: BatchItem { change, .. }, entry: entry_id, is_split, does_not_fit, .. } =
            &self.items[index];
        for contribution in &change.contributions {
            let (view, rows) = (contribution.view, self.rows(contribution.view));
            let (old, new) =
                (entry.contribution(self.number_of(contribution.slot())), change.bytes_of(contribution));
            // A row that is one item's alone is repaired by writing it again, even though its slot is right.
            let is_rewritten = change.origin.is_repair() && contribution.whole_row().is_some();
            let mut moved = Move { slot: contribution.slot(), from: None, to: None };
            if old != new || is_rewritten {
                let known = &mut self.known_rows[view as usize];
                moved.from = row_of(old, rows, known, reads)?;
                moved.to = row_of(new, rows, known, reads)?;
                self.add_companions(moved, [old, new], reads, &mut companions)?;
                if let Some(row) = moved.from.filter(|_| self.has_side_state[view as usize]) {
                    *self.retractions.entry(row).or_default() += 1;
                }
            }
            moves.push(moved);
        }
        let step = |moves: SmallVec<[Move; 6]>| {
            let only_makes_room =
                does_not_fit.is_some_and(|slot| moves.iter().all(|moved| moved.slot == slot));
            Step {
                reads: reads_of(*entry_id, &moves, &companions),
                task: Task { item: index, order, moves, only_makes_room },
            }
        };
        if *is_split {
            steps.extend(moves.into_iter().map(|moved| step(smallvec![moved])));
        } else {
            steps.push(step(moves));
        }
        Ok(())
    }

    /// Adds what a move must read besides its rows: their outbox sequences, and the operator's counters.
    fn add_companions(
        &self,
        moved: Move,
        [old, new]: [&[u8]; 2],
        reads: &mut ReadSet,
        companions: &mut Companions,
    ) -> Result<()> {
        let rows = self.rows(moved.slot.view);
        let sides = [(moved.from, old, Weight::Retract), (moved.to, new, Weight::Add)];
        let sides = || sides.into_iter().filter_map(|(row, bytes, weight)| Some((row?, bytes, weight)));
        // A tap too is told what a derived row was before it goes.
        if (rows.view.has_effects() || !self.router.app.taps.is_empty()) && !rows.is_shadow {
            for (row, bytes, weight) in sides() {
                let visible = match rows.view.operator.visible_row(rows.view.parse(bytes)?.payload, weight)? {
                    VisibleRow::Own => row,
                    VisibleRow::Derived(key) => reads.add(rows.address(key)),
                    VisibleRow::NoneYet => continue,
                };
                companions.push((moved.slot, visible));
                if rows.view.has_effects() {
                    let sequence = reads.add(Sequence::of_row(&rows.view.name, &reads[visible].address));
                    companions.push((moved.slot, sequence));
                }
            }
        }
        if self.has_side_state[moved.slot.view as usize] {
            for (row, bytes, _) in sides() {
                for counter in rows.view.operator.counters(rows.view.parse(bytes)?.payload)? {
                    let address = rows.side_state(&reads[row].address).address(&counter);
                    companions.push((moved.slot, reads.add(address)));
                }
            }
        }
        Ok(())
    }
}

/// The row that a contribution goes to, unless it is empty.
fn row_of(
    contribution: &[u8],
    rows: ViewRows<'_>,
    known: &mut crate::value::Map<Box<[u8]>, ReadId>,
    reads: &mut ReadSet,
) -> Result<Option<ReadId>> {
    if contribution.is_empty() {
        return Ok(None);
    }
    let contribution = Contribution::parse(contribution)?;
    if let Some(row) = known.get(contribution.key) {
        return Ok(Some(*row));
    }
    let row = reads.add(rows.address(contribution.row(&rows.view.name)?));
    known.insert(contribution.key.into(), row);
    Ok(Some(row))
}

fn reads_of(entry: ReadId, moves: &[Move], companions: &Companions) -> SmallVec<[ReadId; 8]> {
    let rows = moves.iter().flat_map(|moved| [moved.from, moved.to]).flatten();
    let beside = companions.iter().filter(|(slot, _)| moves.iter().any(|moved| moved.slot == *slot));
    let mut reads: SmallVec<_> = smallvec![entry];
    for id in rows.chain(beside.map(|(_, id)| *id)) {
        if !reads.contains(&id) {
            reads.push(id);
        }
    }
    reads
}
