//! Leaves a window's rows for the end of its backfill.
//!
//! A scan gives items in no order, so each page would rewrite the rows that earlier pages left. Instead, the
//! backfill drops those tasks once their commits have ended, and raises a flag in their place. At its end it derives
//! each partition once, whole. It clears that flag and the one that says "incomplete" in one commit.

use indexmap::IndexSet;

use super::work::{Filling, PendingWork, RowTasks, Run};
use crate::Result;
use crate::commit::{Lineage, PendingRecord, PendingTask};
use crate::operator::Outdated;
use crate::records::Listed;
use crate::registry::Flag;
use crate::stage::side_state::SideState;

const REASON: &str = "its backfill has yet to work out its rows";
/// With the longest keys, this many still fit a record.
const TASKS_IN_A_RECORD: usize = 100;

/// Whether it is one of the records that a backfill's end leaves.
pub(crate) fn has_whole_partitions(record: &PendingRecord) -> bool {
    let is_whole = |task: &PendingTask| {
        task.items.is_empty() && Outdated::decode(&task.work).is_ok_and(|left| left.is_whole())
    };
    record.tasks.first().is_some_and(is_whole)
}

impl PendingWork<'_> {
    /// Leaves out the records that a backfill or a repair is bound to finish. Anyone else would race it for the same
    /// rows, and outside its limit on capacity.
    pub(super) async fn leave_to_backfills(self, records: &mut Vec<PendingRecord>) -> Result<()> {
        let whole = records.iter().filter(|record| has_whole_partitions(record));
        for generation in IndexSet::<_>::from_iter(whole.flat_map(PendingRecord::generations)) {
            if self.registry.is_raised(generation, Flag::RowsPostponed).await? {
                records.retain(|record| {
                    !(has_whole_partitions(record) && record.tasks[0].generation == generation)
                });
            }
        }
        Ok(())
    }

    /// Takes out the rows whose tasks can wait, and counts those as done.
    pub(super) async fn postpone(self, run: &Run<'_>, ready: &mut RowTasks) -> Result<()> {
        for Filling { generation, incomplete } in self.filling {
            let view = run.states.iter().position(|state| state.generation == *generation);
            if !view.is_some_and(|view| self.router.app.views[view].operator.properties().can_postpone_rows) {
                continue;
            }
            // Nothing but its task leads to the row of a member that has gone.
            let can_wait =
                |work: &[u8]| Outdated::decode(work).is_ok_and(|left| left.removed_rows.is_empty());
            let rows = ready
                .iter()
                .filter(|((of, _), tasks)| of == generation && tasks.iter().all(|(_, work)| can_wait(work)));
            let rows = Vec::from_iter(rows.map(|(row, _)| row.clone()));
            if rows.is_empty()
                || !self.registry.raise_while(*generation, Flag::RowsPostponed, REASON, incomplete).await?
            {
                continue;
            }
            for row in rows {
                for (record, _) in ready.swap_remove(&row).unwrap_or_default() {
                    run.backlog.advance(record, (*generation, &row.1), None);
                }
            }
        }
        Ok(())
    }

    /// For a repair, which does not look at what parents remember. That may have missed a postponed commit.
    pub async fn derive_postponed_rows(self, view: usize) -> Result<()> {
        let states = self.registry.views();
        let rows = self.router.readers(&states).rows(view);
        let postponed = self.registry.flags(rows.generation, &[Flag::RowsPostponed]).await?;
        if postponed.iter().any(|seen| seen.raised().is_some()) {
            let mut listing = self.records.list(rows.space(), &rows.view.name);
            while let Some(page) = listing.next_within_budget().await? {
                self.finish_for(&[view], self.leave_whole_partitions(view, &page).await?, None).await?;
            }
            self.registry.clear(&postponed).await?;
        }
        Ok(())
    }

    /// Stores a task to derive all the rows of each parent among these records of a stage.
    pub async fn leave_whole_partitions(self, view: usize, page: &[Listed]) -> Result<Vec<PendingRecord>> {
        let states = self.registry.views();
        let rows = self.router.readers(&states).rows(view);
        let parents = page.iter().filter(|(address, record)| {
            rows.partition_of(address).is_some()
                && rows.own(Some(record)).is_some()
                && SideState::parent_of(record).is_none()
        });
        let tasks = Vec::from_iter(parents.map(|(address, _)| PendingTask {
            generation: rows.generation,
            row: address.in_place(),
            items: Vec::new(),
            work: Outdated::whole().encode(),
        }));
        let mut left = Vec::new();
        for tasks in tasks.chunks(TASKS_IN_A_RECORD) {
            let stamp = self.records.stamp();
            let mut record = PendingRecord::new(stamp, Vec::new(), tasks.into());
            // Whoever does the tasks then also does the refreshes that they leave.
            record.lineage = Lineage { batches: vec![stamp.token.0], is_first: false };
            self.records.overwrite(&[record.put(stamp)]).await?;
            left.push(record);
        }
        Ok(left)
    }
}
