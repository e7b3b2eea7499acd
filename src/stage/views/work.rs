//! The view stage as the driver sees it, and the reading that the stage does itself: items, members and
//! pending records.

use indexmap::IndexSet;

use super::draft::Committed;
use super::refill::Shortage;
use super::state::{Move, Need, Task, ViewStage};
use crate::commit::{Draft, Obstacle, Outcome, PendingRecord, Progress, ReadSet, Step, Work};
use crate::ledger::{Entry, Origin};
use crate::records::Stamp;
use crate::registry::ViewState;
use crate::stage::router::Table;
use crate::value::OrderedMap;
use crate::{Error, Item, Result, time};

impl Work for ViewStage<'_> {
    type Task = Task;
    type Outcomes = Committed;
    type Need = Vec<Need>;
    const IS_ORDERED: bool = false;

    fn plan(&mut self, most: usize, reads: &mut ReadSet, progress: &mut Progress) -> Vec<Step<Task>> {
        self.plan_items(most, reads, progress)
    }

    async fn fetch(&mut self, reads: &ReadSet, _: &mut Progress) -> Result<bool> {
        if !self.to_refill.is_empty() {
            self.read_members(reads).await?;
        } else if self.should_finish_pending_work() {
            return Ok(false);
        } else if !self.to_floor.is_empty() {
            self.read_floors(reads).await?;
        } else if !self.to_look_up.is_empty() {
            self.look_up_pending_records().await?;
        } else if let Some(first) = self.to_reread.first() {
            self.reread(&self.router.tables[self.items[*first].item.table], reads).await?;
        }
        Ok(!self.open.is_empty())
    }

    fn usual_extra_writes(&self) -> usize {
        (0..self.states.len() as u32).any(|view| self.has_readers(view)).into()
    }

    fn takes_turns(&self, steps: &[Step<Task>]) -> bool {
        !self.is_a_small_merge(steps)
    }

    fn draft(
        &self,
        steps: &[&Step<Task>],
        reads: &ReadSet,
        stamp: Stamp,
    ) -> Result<Draft<Committed>, Obstacle<Vec<Need>>> {
        self.draft_steps(steps, reads, stamp)
    }

    fn committed(
        &mut self,
        Committed { slots, made_room, members, pending, late }: Committed,
        progress: &mut Progress,
    ) {
        for (item, set) in slots {
            self.note_if_created(item);
            self.settle(item, |slot| set.contains(&slot), &Outcome::Applied, progress);
        }
        late.into_iter().for_each(|change| progress.report.add_late(change));
        made_room.into_iter().for_each(|item| self.items[item].does_not_fit = None);
        members.into_iter().for_each(|(row, tokens, writes)| self.refills.follow(row, tokens, &writes));
        self.left.records.extend(pending.map(|record| (record.id, Some(record))));
    }

    fn blocked(&mut self, task: &Task, error: Error, progress: &mut Progress) {
        // One slot must not fail the item for the others.
        let [Move { slot, .. }] = task.moves[..] else { return self.split(task) };
        self.settle(task.item, |other| other == slot, &Outcome::Failed(error), progress);
    }

    fn can_split(&self, Step { task, .. }: &Step<Task>, reads: &ReadSet, stamp: Stamp) -> bool {
        task.moves.len() > 1 || self.can_make_room(task, reads, stamp)
    }

    /// Its slots go one at a time. For one that is too large even alone, its rows first make room.
    fn split(&mut self, task: &Task) {
        let item = &mut self.items[task.item];
        item.is_split = true;
        if let [Move { slot, .. }] = task.moves[..] {
            item.does_not_fit = Some(slot);
        }
    }

    fn needs_fetch(&mut self, needs: Vec<Need>) {
        self.to_refill.extend(needs);
    }

    fn lost(&mut self) {
        self.refills.forget();
        self.avoid_shared_partial();
        self.floors = None;
        // The race may have been for a forgotten entry, which is not in the read set.
        self.items.iter_mut().filter(|open| open.forgotten().is_some()).for_each(|open| open.floor = None);
    }

    fn abandon(&mut self, error: &Error, progress: &mut Progress) {
        let (blamed, outcome) = (progress.failures.len(), Outcome::Failed(error.clone()));
        (0..self.items.len()).for_each(|item| self.settle(item, |_| true, &outcome, progress));
        // No one input is to blame for this, so none is halted or parked.
        progress.failures.truncate(blamed);
    }
}

impl ViewStage<'_> {
    async fn read_members(&mut self, reads: &ReadSet) -> Result<()> {
        let mut shortages = OrderedMap::default();
        // A row that a lost race has made unknown is read again first. It may then lack nothing.
        for Need { view, row, sources } in
            std::mem::take(&mut self.to_refill).into_iter().filter(|need| reads.is_known(need.row))
        {
            let (side_state, retractions) =
                (self.rows(view).side_state(&reads[row].address), self.retractions.get(&row));
            shortages.insert(
                row,
                Shortage { row, side_state, sources, retractions: retractions.copied().unwrap_or(1) },
            );
        }
        self.outdated_rows =
            self.refills.read(self.records, self.committer, shortages.into_values().collect(), reads).await?;
        Ok(())
    }

    async fn look_up_pending_records(&mut self) -> Result<()> {
        let ids = Vec::from_iter(IndexSet::<_>::from_iter(self.to_look_up.drain(..)));
        let found = PendingRecord::find(self.records, &ids).await?;
        self.left.records.extend(ids.into_iter().map(|id| (id, None)));
        self.left.records.extend(found.into_iter().map(|record| (record.id, Some(record))));
        Ok(())
    }

    /// Reads those of the items to reread that are from this table, and maps them anew.
    async fn reread(&mut self, table: &Table, reads: &ReadSet) -> Result<()> {
        let indexes: Vec<_> = self
            .to_reread
            .iter()
            .copied()
            .filter(|index| self.items[*index].item.table == table.index)
            .collect();
        let keys: Vec<_> = indexes.iter().map(|index| self.items[*index].item.change.keys()).collect();
        let started = time::micros(self.records.env.now());
        let images = self.upstream.items(&table.real_name, &Vec::from_iter(&keys)).await?;
        let states = self.current_states(table).await?;
        for ((index, keys), image) in indexes.into_iter().zip(&keys).zip(images) {
            self.take_from_table(index, keys, image.as_ref(), &states, reads);
            self.items[index].item.change.known_at = Some(started);
        }
        Ok(())
    }

    /// A reread may replace a slot that a later horizon has emptied, and its change may be overtaken by the
    /// time that it is delivered again. So it must go by a horizon that is no older than the entry.
    async fn current_states(&self, table: &Table) -> Result<Vec<ViewState>> {
        for view in &table.views {
            self.registry.current_horizon(*view as usize).await?;
        }
        Ok(self.registry.views())
    }

    fn take_from_table(
        &mut self,
        index: usize,
        keys: &Item,
        image: Option<&Item>,
        states: &[ViewState],
        reads: &ReadSet,
    ) {
        let (views, open) = (&self.router.app.views, &mut self.items[index]);
        let (entry_then, read, change) =
            (Some(open.entry_now(reads)), &reads[open.entry], &mut open.item.change);
        let newest_known =
            read.record().and_then(|record| Entry::read(&read.address, record).ok()?.position.at());
        change.made = change.made.max(newest_known);
        let picked =
            std::mem::take(&mut change.contributions).into_iter().map(|contribution| contribution.view);
        change.map(views, picked, keys, Ok(image));
        change.drop_expired(views, states, open.item.input.is_some());
        change.origin = Origin::Reread { entry_then, is_repair: change.origin.is_repair() };
    }
}
