//! Jobs that belong to no row.

use std::time::Duration;

use super::Job;
use crate::outbox::JobBatch;
use crate::projection::{Emitted, attempts_problem};
use crate::records::{Environment, Stamp, format};
use crate::store::{Address, Commit, Expect, Found, Write};
use crate::time::Timestamp;
use crate::{Effect, Error, Item, Result, Schedule, Text, Trace};

const LONGEST_ID: usize = 256;

/// A job to [enqueue](crate::Engine::enqueue). Each setting is checked as it is given.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewJob {
    effect: Emitted,
    id: Option<Text>,
    schedule: Schedule,
    trace: Trace,
}

impl NewJob {
    /// A job of priority 0, to run at once.
    pub fn new(effect: &impl Effect) -> Result<Self> {
        Ok(Self {
            effect: Emitted::new(effect)?,
            id: None,
            schedule: Schedule::new(),
            trace: Trace::default(),
        })
    }

    /// Gives it an id of your own. A store takes each id once, even after that job has finished.
    pub fn id(self, id: &str) -> Result<Self> {
        if !(1..=LONGEST_ID).contains(&id.len()) {
            return Err(Error::misuse(format_args!("a job's id is 1 to {LONGEST_ID} bytes")));
        }
        Ok(Self { id: Some(id.into()), ..self })
    }

    /// Among jobs that are due, the highest priority starts first. It is -1,000 to 1,000.
    pub fn priority(self, priority: i32) -> Result<Self> {
        Ok(Self { schedule: self.schedule.priority(priority).checked()?, ..self })
    }

    /// Has it wait this long from when it is enqueued, at most ten years.
    pub fn delay(self, delay: Duration) -> Result<Self> {
        Ok(Self { schedule: self.schedule.delay(delay).checked()?, ..self })
    }

    /// Has it wait until this time, which may have passed.
    pub fn run_at(self, time: Timestamp) -> Result<Self> {
        Ok(Self { schedule: self.schedule.run_at(time).checked()?, ..self })
    }

    /// Replaces the effect's [limit](Effect::MAX_ATTEMPTS).
    pub fn max_attempts(mut self, attempts: u32) -> Result<Self> {
        self.effect.max_attempts = attempts;
        attempts_problem(attempts).map_or(Ok(self), |problem| Err(Error::misuse(problem)))
    }

    /// Says where it comes from.
    pub fn trace(self, trace: Trace) -> Self {
        Self { trace, ..self }
    }

    /// Its id, and its writes: the batch, and for the user's own id a receipt that stays.
    pub(super) fn writes(self, env: &Environment, stamp: Stamp) -> Result<(Text, Vec<Write>)> {
        self.trace.tags.check_storable()?;
        let (id, now) = (self.id.clone().unwrap_or_else(|| env.new_id()), stamp.now.as_millisecond());
        let job = Job { trace: self.trace, ..Job::new(id.clone(), self.effect) };
        let batch = JobBatch::alone(job, self.schedule, stamp);
        let receipt = self.id.map(|_| {
            let record = format::record(stamp, "enqueued".into(), Item::new(), [("at", now.into())]);
            Write::put(Address::state(format!("enqueued#{}", batch.name), "#"), Expect::Absent, record)
        });
        Ok((id, [batch.create(stamp)?].into_iter().chain(receipt).collect()))
    }
}

/// Only the same job can be in the way of these writes, so any record that is found there proves it stored.
pub(super) fn is_stored(commit: &Commit) -> bool {
    match commit {
        Commit::Done => true,
        Commit::Conflict(found) => found.iter().any(|(_, found)| *found != Found::Unknown),
    }
}
