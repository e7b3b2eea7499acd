//! Removes the pending work of stages that have been dropped or replaced. Nobody would ever do it.

use std::collections::BTreeSet;

use crate::Result;
use crate::commit::{Backlog, PendingRecord};
use crate::records::{Pause, Records};
use crate::registry::Catalog;

pub(crate) async fn discard_dead_work(records: &Records) -> Result<()> {
    // The catalog is read last, so that it has every stage that was in use when these were written.
    let (listed, catalog) = (PendingRecord::list(records).await?, Catalog::stored(records).await?);
    let mut dead = BTreeSet::from_iter(listed.iter().flat_map(PendingRecord::generations));
    dead.retain(|generation| catalog.live().all(|(_, entry)| entry.generation != *generation));
    let (backlog, mut attempts) =
        (Backlog::new(listed), records.env.attempts("a pending record", Pause::Long));
    loop {
        for record in backlog.records() {
            for task in record.tasks.iter().filter(|task| dead.contains(&task.generation)) {
                // Saving a record says that its commit has ended. Its other tasks' rows may be shadows.
                record.wait_for_its_commit(records, |task| task.row.clone()).await?;
                record.wait_for_its_commit(records, |task| task.row.clone().shadow()).await?;
                backlog.advance(record.id, (task.generation, &task.row), None);
            }
        }
        for generation in &dead {
            for taken in backlog.first_refreshes(*generation, usize::MAX) {
                backlog.refreshed(*generation, &taken, Vec::new());
            }
        }
        if backlog.task_count() == 0 && backlog.refresh_counts().is_empty() {
            backlog.release();
        }
        backlog.save(records).await?;
        if !backlog.unfinished().iter().any(|task| dead.contains(&task.generation))
            && !backlog.has_unfinished_refreshes(|generation| dead.contains(&generation))
        {
            return Ok(());
        }
        attempts.lost().await?;
        backlog.reload(records).await?;
    }
}
