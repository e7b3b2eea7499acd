//! The view stage as the driver sees it, and the reading that the stage does itself: rereads and refills.

use std::collections::BTreeSet;

use super::draft::SetSlots;
use super::state::{Move, Task, ViewStage};
use crate::commit::{Draft, Obstacle, Outcome, Progress, ReadSet, Step, Work};
use crate::ledger::{Entry, Origin};
use crate::operator::Contribution;
use crate::records::{Pause, Stamp};
use crate::registry::ViewState;
use crate::stage::refill::refill;
use crate::stage::router::Table;
use crate::{Error, ErrorKind, Item, Result};

/// How often rows may be refilled with no commit in between. Other workers may keep emptying them.
const MAX_REFILLS: u32 = 30;

impl Work for ViewStage<'_> {
    type Task = Task;
    type Outcomes = SetSlots;
    const IS_ORDERED: bool = false;

    fn plan(&mut self, reads: &mut ReadSet, progress: &mut Progress) -> Vec<Step<Task>> {
        self.plan_items(reads, progress)
    }

    async fn fetch(&mut self, reads: &ReadSet, _: &mut Progress) -> Result<bool> {
        if !self.to_refill.is_empty() {
            self.refill_rows(reads).await?;
        } else if let Some(first) = self.to_reread.first() {
            self.reread(&self.router.tables[self.items[*first].item.table], reads).await?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn draft(
        &self,
        steps: &[&Step<Task>],
        reads: &ReadSet,
        stamp: Stamp,
    ) -> Result<Draft<SetSlots>, Obstacle> {
        self.draft_steps(steps, reads, stamp)
    }

    fn committed(&mut self, outcomes: SetSlots, progress: &mut Progress) {
        self.refills = 0;
        for (item, views) in outcomes {
            self.settle(item, |view| views.contains(&view), &Outcome::Applied, progress);
        }
    }

    fn blocked(&mut self, task: &Task, obstacle: Obstacle, progress: &mut Progress) {
        let error = match obstacle {
            Obstacle::NeedsFetch if self.refills < MAX_REFILLS => {
                return self
                    .to_refill
                    .extend(task.moves.iter().filter_map(|moved| Some((moved.view, moved.from?))));
            }
            Obstacle::NeedsFetch => {
                Error::new(ErrorKind::Contended, "a row kept running out of the values that it holds")
            }
            Obstacle::Failed(error) => error,
        };
        match task.moves[..] {
            [Move { view, .. }] => {
                self.settle(task.item, |other| other == view, &Outcome::Failed(error), progress)
            }
            // One view must not fail the item for the others.
            _ => self.items[task.item].is_split = true,
        }
    }

    fn abandon(&mut self, error: &Error, progress: &mut Progress) {
        let (blamed, outcome) = (progress.failures.len(), Outcome::Failed(error.clone()));
        (0..self.items.len()).for_each(|item| self.settle(item, |_| true, &outcome, progress));
        // No one input is to blame for this, so none is halted or parked.
        progress.failures.truncate(blamed);
    }
}

impl ViewStage<'_> {
    async fn refill_rows(&mut self, reads: &ReadSet) -> Result<()> {
        self.refills += 1;
        if self.refills > 1 {
            self.records.env.back_off(self.refills, Pause::Short).await;
        }
        for (view, row) in BTreeSet::from_iter(std::mem::take(&mut self.to_refill)) {
            let rows = self.rows(view);
            let key =
                self.known_rows[view as usize].iter().find(|(_, known)| **known == row).map(|(key, _)| key);
            if let Some(key) = key.filter(|_| rows.view.operator.properties().has_side_state) {
                let (key, _) = Contribution::decode_key(key, &rows.view.name)?;
                refill(self.records, rows, &reads[row].address, &key).await?;
                self.refilled.push(row);
            }
        }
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
        let images = self.upstream.items(&table.real_name, &Vec::from_iter(&keys)).await?;
        let states = self.current_states(table).await?;
        for ((index, keys), image) in indexes.into_iter().zip(&keys).zip(images) {
            self.take_from_table(index, keys, image.as_ref(), &states, reads);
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
        let (read, change) = (&reads[open.entry], &mut open.item.change);
        let newest_known =
            read.record().and_then(|record| Entry::read(&read.address, record).ok()?.position.at());
        change.made = change.made.max(newest_known);
        let picked =
            std::mem::take(&mut change.contributions).into_iter().map(|contribution| contribution.view);
        change.map(views, picked, keys, Ok(image));
        change.drop_expired(views, states, open.item.input.is_some());
        change.origin =
            Origin::Reread { entry_then: Some(read.unchanged()), is_repair: change.origin.is_repair() };
    }
}
