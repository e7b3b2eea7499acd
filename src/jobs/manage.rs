//! What an operator does with jobs: list, count, retry and discard them.

use std::collections::HashSet;
use std::time::Duration;

use super::Job;
use super::queue::Next;
use crate::engine::io::contended;
use crate::engine::outbox::{Parcel, Stored};
use crate::projection::Emitted;
use crate::store::{Address, Commit};
use crate::time::Timestamp;
use crate::{Engine, Error, ErrorKind, Result, StreamId, Text, Value};

const PAGE: usize = 1000;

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

/// A parcel that has been damaged shows as one dead job, which raises the alarm and can be discarded.
fn or_stand_in(address: &Address, stored: Result<Stored>) -> Result<Stored> {
    stored.or_else(|error| {
        let effect =
            Emitted { kind: "damaged".into(), data: Value::Null, max_attempts: 1, is_row_change: false };
        let job = Job { error: Some(error.to_string()), ..Job::new(address.sk.clone(), effect) };
        let parcel = Parcel { is_dead: true, jobs: [job].into(), ..Parcel::default() };
        let stand_in = Stored { address: address.clone(), token: None, parcel };
        if error.kind() == ErrorKind::Damaged { Ok(stand_in) } else { Err(error) }
    })
}

impl Engine {
    /// Hands over every job that has not been completed. Each row's come in order.
    pub async fn each_job(&self, visit: impl FnMut(JobStatus)) -> Result<()> {
        self.list_jobs(true, visit).await
    }

    async fn list_jobs(&self, with_later: bool, mut visit: impl FnMut(JobStatus)) -> Result<()> {
        let now = self.now().as_millisecond();
        for partition in Parcel::partitions() {
            let list = |address: &_, stored| {
                let parcel = or_stand_in(address, stored)?.parcel;
                if !with_later && parcel.number.is_none() && !parcel.is_dead && parcel.due > now {
                    return Ok(Next::After(parcel.queue()));
                }
                let mut state = match parcel.is_leased(now) {
                    _ if parcel.is_dead => JobState::Dead,
                    true => JobState::Running,
                    false => JobState::Waiting,
                };
                let due = Timestamp::from_millisecond(parcel.due).unwrap_or_default();
                for job in parcel.jobs {
                    let state = std::mem::replace(&mut state, JobState::Waiting);
                    visit(JobStatus { job, state, priority: parcel.priority, due });
                }
                Ok(Next::Parcel)
            };
            self.walk(partition, PAGE, list).await?;
        }
        Ok(())
    }

    /// Counts the jobs, which reads them all.
    pub async fn job_counts(&self) -> Result<JobCounts> {
        self.count_jobs(true).await
    }

    /// Direct jobs that are not due yet may be many, so they can be left unread.
    pub(crate) async fn count_jobs(&self, with_later: bool) -> Result<JobCounts> {
        let (mut counts, now) = (JobCounts::default(), self.now());
        let count = |JobStatus { state, due, .. }| match state {
            JobState::Running => counts.running += 1,
            JobState::Dead => counts.dead += 1,
            JobState::Waiting => {
                counts.waiting += 1;
                counts.overdue = counts.overdue.max(now.duration_since(due).try_into().unwrap_or_default());
            }
        };
        self.list_jobs(with_later, count).await.map(|()| counts)
    }

    /// Gives a job that is dead or backing off its attempts back, and makes it due. With no id it does
    /// that for every dead job. Gives how many there were.
    pub async fn retry_jobs(&self, id: Option<&str>) -> Result<u64> {
        let now = self.now().as_millisecond();
        let revive = |parcel: &mut Parcel| {
            let has_failed = parcel.is_dead || (id.is_some() && !parcel.is_leased(now));
            let is_picked =
                |job: &&mut Job| has_failed && job.attempts > 0 && id.is_none_or(|id| job.id == id);
            let Some(job) = parcel.jobs.front_mut().filter(is_picked) else { return Vec::new() };
            (job.attempts, parcel.is_dead, parcel.due) = (0, false, now);
            vec![job.id.clone()]
        };
        match (self.edit_jobs(revive).await?, id) {
            (0, Some(id)) => Err(Error::misuse(format_args!("no job `{id}` is dead or backing off"))),
            (count, _) => Ok(count),
        }
    }

    /// Removes a job for good, which lets the later effects of its row go. A worker that holds it, or
    /// an earlier effect of the same commit, may still deliver it once.
    pub async fn discard_job(&self, id: &str) -> Result<()> {
        match self.remove_jobs(|job| job.id == id).await? {
            0 => Err(Error::misuse(format_args!("there is no job `{id}`; it may have been completed"))),
            _ => Ok(()),
        }
    }

    /// The effects of a stream's events may quote them.
    pub(crate) async fn erase_jobs(&self, stream: &StreamId) -> Result<()> {
        let stream = Some(stream.to_text());
        self.remove_jobs(|job| job.stream == stream).await.map(drop)
    }

    async fn remove_jobs(&self, is_picked: impl Fn(&Job) -> bool) -> Result<u64> {
        let now = self.now().as_millisecond();
        let remove = |parcel: &mut Parcel| {
            if parcel.jobs.front().is_some_and(&is_picked) {
                (parcel.is_dead, parcel.due) = (false, now);
            }
            let ids = parcel.jobs.iter().filter(|job| is_picked(job)).map(|job| job.id.clone()).collect();
            parcel.jobs.retain(|job| !is_picked(job));
            ids
        };
        self.edit_jobs(remove).await
    }

    /// `edit` gives the ids of the jobs that it has changed, and this counts them.
    async fn edit_jobs(&self, edit: impl Fn(&mut Parcel) -> Vec<Text>) -> Result<u64> {
        let mut edited = HashSet::new();
        for partition in Parcel::partitions() {
            let mut attempts = self.attempts();
            loop {
                let mut changed = Vec::new();
                let pick = |address: &_, stored| {
                    let mut stored = or_stand_in(address, stored)?;
                    let ids = edit(&mut stored.parcel);
                    changed.extend((!ids.is_empty()).then_some(stored));
                    edited.extend(ids);
                    Ok(Next::Parcel)
                };
                self.walk(partition.clone(), PAGE, pick).await?;
                let mut has_lost = false;
                for stored in changed {
                    has_lost |= !self.store_edit(stored).await?;
                }
                if !has_lost {
                    break;
                }
                self.pause(attempts.next().ok_or_else(|| contended("a job"))?).await;
            }
        }
        Ok(edited.len() as u64)
    }

    async fn store_edit(&self, mut stored: Stored) -> Result<bool> {
        // A worker that has it would write its own copy over the edit.
        stored.parcel.holder = None;
        // A row's parcel stays even if it is empty, or the next could overtake the one before.
        let (stamp, is_gone) =
            (self.stamp(), stored.parcel.jobs.is_empty() && stored.parcel.number.is_none());
        let writes = if is_gone { vec![stored.delete()] } else { stored.update(stamp)? };
        Ok(self.send(&writes, stamp.token).await? == Commit::Done)
    }
}
