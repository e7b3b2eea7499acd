//! An administrator's changes to the job queue: retrying jobs and removing them.

use std::collections::HashSet;

use super::batch::{JobBatch, StoredBatch};
use super::job::Job;
use super::queue::{JobQueue, Next, PAGE};
use crate::records::Pause;
use crate::store::Commit;
use crate::{Result, Text};

impl JobQueue<'_> {
    /// Gives a job that is dead or backing off its attempts back, or with no id every dead job. Counts them.
    pub async fn retry(self, id: Option<&str>) -> Result<u64> {
        let now = self.now();
        let revive = |batch: &mut JobBatch| {
            let has_failed = batch.is_dead || (id.is_some() && !batch.is_leased(now));
            let is_picked =
                |job: &&mut Job| has_failed && job.attempts > 0 && id.is_none_or(|id| job.id == id);
            let Some(job) = batch.jobs.front_mut().filter(is_picked) else { return Vec::new() };
            (job.attempts, batch.is_dead) = (0, false);
            let ids = vec![job.id.clone()];
            batch.start_at(now);
            ids
        };
        self.edit(revive).await
    }

    /// Removes the picked jobs, and counts them.
    pub async fn remove(self, is_picked: impl Fn(&Job) -> bool) -> Result<u64> {
        let now = self.now();
        let remove = |batch: &mut JobBatch| {
            if batch.jobs.front().is_some_and(&is_picked) {
                batch.is_dead = false;
                batch.start_at(now);
            }
            let ids = batch.jobs.iter().filter(|job| is_picked(job)).map(|job| job.id.clone()).collect();
            batch.jobs.retain(|job| !is_picked(job));
            ids
        };
        self.edit(remove).await
    }

    /// `edit` gives the ids of the jobs that it has changed, and this counts them.
    async fn edit(self, edit: impl Fn(&mut JobBatch) -> Vec<Text>) -> Result<u64> {
        let mut edited = HashSet::new();
        for partition in JobBatch::partitions() {
            let mut attempts = self.0.env.attempts("a job", Pause::Long);
            while !self.edit_partition(&partition, &edit, &mut edited).await? {
                attempts.lost().await?;
            }
        }
        Ok(edited.len() as u64)
    }

    /// Gives false if an edit lost a race.
    async fn edit_partition(
        self,
        partition: &str,
        edit: &impl Fn(&mut JobBatch) -> Vec<Text>,
        edited: &mut HashSet<Text>,
    ) -> Result<bool> {
        let (mut changed, mut has_won_all) = (Vec::new(), true);
        let visit = |address: &_, stored| {
            let mut stored = StoredBatch::or_stand_in(address, stored)?;
            let ids = edit(&mut stored.batch);
            changed.extend((!ids.is_empty()).then_some(stored));
            edited.extend(ids);
            Ok(Next::Batch)
        };
        self.walk(partition.into(), PAGE, visit).await?;
        for stored in changed {
            has_won_all &= self.store_edit(stored).await?;
        }
        Ok(has_won_all)
    }

    async fn store_edit(self, mut stored: StoredBatch) -> Result<bool> {
        stored.batch.revoke_lease();
        let stamp = self.0.stamp();
        let writes = if stored.batch.may_be_removed_undelivered() {
            vec![stored.delete()]
        } else {
            stored.update(stamp)?
        };
        Ok(self.0.commit(&writes, stamp.token).await? == Commit::Done)
    }
}
