//! Listing and counting jobs.

use std::time::Duration;

use super::batch::{JobBatch, StoredBatch};
use super::job::Job;
use super::queue::{JobQueue, Next, PAGE};
use crate::Result;
use crate::time::Timestamp;

/// Where a job stands. One that has been completed is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobState {
    /// It waits for a worker, for its time, or for its row's earlier effects.
    Waiting,
    /// A worker holds its lease.
    Running,
    /// It is out of attempts. Later effects of its row wait until it is retried or discarded.
    Dead,
}

impl std::fmt::Display for JobState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Waiting => "waiting",
            Self::Running => "running",
            Self::Dead => "dead",
        })
    }
}

/// A job, with its place in the queue.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobStatus {
    /// The job.
    pub job: Job,
    /// Where it stands.
    pub state: JobState,
    /// Its priority, which is 0 for a row's effect.
    pub priority: i32,
    /// When it may start, or when it died.
    pub due: Timestamp,
}

/// How many jobs are in each [state](JobState).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct JobCounts {
    /// Those that wait.
    pub waiting: u64,
    /// Those that are leased.
    pub running: u64,
    /// Those that are out of attempts.
    pub dead: u64,
    /// For how long the oldest that waits has been due.
    pub overdue: Duration,
}

/// Which jobs to read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WhichJobs {
    All,
    /// Jobs that were enqueued for later may be many, so they can be left unread.
    ExceptDelayed,
}

impl JobQueue<'_> {
    pub async fn list(self, which: WhichJobs, mut visit: impl FnMut(JobStatus)) -> Result<()> {
        let now = self.now();
        for partition in JobBatch::partitions() {
            let visit_batch = |address: &_, stored| {
                let batch = StoredBatch::or_stand_in(address, stored)?.batch;
                let is_delayed = !batch.is_of_a_row() && !batch.is_dead && batch.due > now;
                if is_delayed && which == WhichJobs::ExceptDelayed {
                    return Ok(Next::After(batch.queue()));
                }
                statuses(batch, now).for_each(&mut visit);
                Ok(Next::Batch)
            };
            self.walk(partition, PAGE, visit_batch).await?;
        }
        Ok(())
    }

    pub async fn count(self, which: WhichJobs) -> Result<JobCounts> {
        let (mut counts, now) = (JobCounts::default(), self.0.env.now());
        let count = |JobStatus { state, due, .. }| match state {
            JobState::Running => counts.running += 1,
            JobState::Dead => counts.dead += 1,
            JobState::Waiting => {
                counts.waiting += 1;
                counts.overdue = counts.overdue.max(now.duration_since(due).try_into().unwrap_or_default());
            }
        };
        self.list(which, count).await.map(|()| counts)
    }
}

/// Only a batch's first job can be running or dead. The others wait behind it.
fn statuses(batch: JobBatch, now: i64) -> impl Iterator<Item = JobStatus> {
    let first = if batch.is_dead {
        JobState::Dead
    } else if batch.is_leased(now) {
        JobState::Running
    } else {
        JobState::Waiting
    };
    let (priority, due) =
        (batch.priority, Timestamp::from_millisecond(batch.starts_at()).unwrap_or_default());
    let states = [first].into_iter().chain(std::iter::repeat(JobState::Waiting));
    batch.jobs.into_iter().zip(states).map(move |(job, state)| JobStatus { job, state, priority, due })
}
