//! Makes the writes that set slots and move their contributions between rows, all in one commit.

mod builder;
mod entries;
mod rows;

pub(in crate::stage) use self::builder::Committed;
use self::builder::TransactionBuilder;
use crate::Result;
use crate::commit::{Draft, Obstacle, PendingRecord, ReadSet, Refreshes, Step};
use crate::records::Stamp;
use crate::registry::Flag;
use crate::stage::side_state::SideState;
use crate::stage::views::state::{Need, Task, ViewStage};
use crate::value::OrderedMap;

impl ViewStage<'_> {
    pub(super) fn draft_steps(
        &self,
        steps: &[&Step<Task>],
        reads: &ReadSet,
        stamp: Stamp,
    ) -> Result<Draft<Committed>, Obstacle<Vec<Need>>> {
        let mut builder = TransactionBuilder {
            stage: self,
            reads,
            stamp,
            changes: Vec::with_capacity(steps.len() + 16),
            extra_writes: Vec::new(),
            open_entries: OrderedMap::default(),
            rows: OrderedMap::default(),
            damaged: OrderedMap::default(),
            members: Vec::new(),
            tasks: Vec::new(),
            refreshes: Refreshes::default(),
            has_linked_work: false,
            committed: Committed { slots: Vec::with_capacity(steps.len()), ..Committed::default() },
        };
        for Step { task, reads } in steps {
            if task.only_makes_room { builder.make_room(task, reads.len())? } else { builder.add(task)? }
        }
        builder.finish()?;
        let TransactionBuilder { changes, extra_writes, committed, .. } = builder;
        let spills = extra_writes.iter().any(|write| SideState::holds(&write.address));
        let can_be_split =
            steps.iter().all(|step| step.task.moves.len() > 1 || (spills && !step.task.only_makes_room));
        Ok(Draft { changes, extra_writes, has_failure: false, can_be_split, outcomes: committed })
    }
}

impl TransactionBuilder<'_> {
    fn finish(&mut self) -> Result<(), Obstacle<Vec<Need>>> {
        self.refill_rows()?;
        for (id, row) in std::mem::take(&mut self.rows) {
            self.finish_row(id, row)?;
        }
        for (index, entry) in std::mem::take(&mut self.open_entries) {
            self.write_entry(index, &entry);
        }
        if !self.tasks.is_empty() || !self.refreshes.is_empty() {
            let mut pending = PendingRecord::new(
                self.stamp,
                std::mem::take(&mut self.members),
                std::mem::take(&mut self.tasks),
            );
            if self.has_linked_work || !self.refreshes.is_empty() {
                pending = pending
                    .with_refreshes(std::mem::take(&mut self.refreshes), self.stage.lineage.clone())?;
            }
            self.extra_writes.push(pending.create(self.stamp));
            self.committed.pending = Some(pending);
        }
        for (view, reason) in &self.damaged {
            let generation = self.stage.rows(*view).generation;
            self.extra_writes.push(Flag::NeedsRepair.raise(generation, reason, self.stamp)?);
        }
        Ok(())
    }
}
