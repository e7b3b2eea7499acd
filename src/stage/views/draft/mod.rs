//! Makes the writes that set slots and move their contributions between rows, all in one commit.

mod builder;
mod entries;
mod rows;

use indexmap::IndexSet;

pub(in crate::stage) use self::builder::Committed;
use self::builder::TransactionBuilder;
use crate::Result;
use crate::commit::{Draft, Obstacle, PendingRecord, PendingTask, ReadSet, Refreshes, Step};
use crate::records::Stamp;
use crate::registry::Flag;
use crate::stage::views::state::{Need, Task, ViewStage};
use crate::value::OrderedMap;

impl ViewStage<'_> {
    pub(super) fn draft_steps(
        &self,
        steps: &[&Step<Task>],
        reads: &ReadSet,
        stamp: Stamp,
    ) -> Result<Draft<Committed>, Obstacle<Vec<Need>>> {
        let mut builder = self.builder(steps.len(), reads, stamp);
        for Step { task, reads } in steps {
            if task.only_makes_room { builder.make_room(task, reads.len())? } else { builder.add(task)? }
        }
        builder.finish()?;
        let TransactionBuilder { changes, extra_writes, committed, .. } = builder;
        Ok(Draft { changes, extra_writes, has_failure: false, outcomes: committed })
    }

    /// Whether the step's rows keep values that they could spill first.
    pub(super) fn can_make_room(&self, task: &Task, reads: &ReadSet, stamp: Stamp) -> bool {
        !task.only_makes_room && self.builder(1, reads, stamp).spill(task, 1).is_ok_and(|spilled| spilled > 0)
    }

    fn builder<'a>(&'a self, steps: usize, reads: &'a ReadSet, stamp: Stamp) -> TransactionBuilder<'a> {
        TransactionBuilder {
            stage: self,
            reads,
            stamp,
            changes: Vec::with_capacity(steps + 16),
            extra_writes: Vec::new(),
            open_entries: OrderedMap::default(),
            rows: OrderedMap::default(),
            damaged: OrderedMap::default(),
            awaited: Vec::new(),
            tasks: Vec::new(),
            refreshes: Refreshes::default(),
            lacked_readers: IndexSet::new(),
            has_linked_work: false,
            committed: Committed { slots: Vec::with_capacity(steps), ..Committed::default() },
        }
    }
}

impl TransactionBuilder<'_> {
    fn finish(&mut self) -> Result<(), Obstacle<Vec<Need>>> {
        self.refill_rows()?;
        for (id, row) in std::mem::take(&mut self.rows) {
            self.finish_row(id, row)?;
        }
        if !self.lacked_readers.is_empty() {
            // A flag that came before a row had landed could be cleared by a backfill that missed the row.
            let rows = self.changes.iter().map(|(id, _)| &self.reads[*id].address);
            self.awaited.extend(rows.chain(self.extra_writes.iter().map(|write| &write.address)).cloned());
            self.tasks.extend(self.lacked_readers.iter().copied().map(PendingTask::to_flag));
        }
        for (index, entry) in std::mem::take(&mut self.open_entries) {
            self.write_entry(index, &entry)?;
        }
        if !self.tasks.is_empty() || !self.refreshes.is_empty() {
            let mut pending = PendingRecord::new(
                self.stamp,
                std::mem::take(&mut self.awaited),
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
