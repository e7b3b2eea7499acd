//! The settings of a worker.

use std::time::Duration;

use crate::{Error, Result};

const DAY: Duration = Duration::from_secs(86_400);

/// How an engine runs jobs. [`EngineBuilder::jobs`](crate::EngineBuilder::jobs) takes it.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct JobOptions {
    pub(crate) lease: Duration,
    pub(crate) concurrency: usize,
    pub(crate) backoff: (Duration, Duration),
    pub(crate) poll: Duration,
    pub(crate) delivers_at_once: bool,
}

impl Default for JobOptions {
    fn default() -> Self {
        Self {
            lease: Duration::from_secs(30),
            concurrency: 32,
            backoff: (Duration::from_secs(1), Duration::from_secs(900)),
            poll: Duration::from_secs(1),
            delivers_at_once: true,
        }
    }
}

impl JobOptions {
    /// How long a silent worker keeps a job: 30 s by default. It is renewed after a third of that.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How many jobs one worker runs at once: 32 by default.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// The wait after a first failure, which doubles up to the longest: 1 s and 15 min by default.
    /// Jitter takes up to half off.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { backoff: (first, longest), ..self }
    }

    /// How often an idle worker looks for jobs: every second by default.
    pub fn poll(self, poll: Duration) -> Self {
        Self { poll, ..self }
    }

    /// Leaves every effect to the workers, so that a batch never waits for a handler.
    pub fn leave_to_workers(self) -> Self {
        Self { delivers_at_once: false, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let problem = if !(Duration::from_millis(30)..=DAY).contains(&self.lease) {
            "a lease lasts from 30 ms to a day"
        } else if !(1..=10_000).contains(&self.concurrency) {
            "the concurrency is 1 to 10,000"
        } else if self.backoff.0 > self.backoff.1 || self.backoff.1 > DAY {
            "the first backoff is at most the longest, which is at most a day"
        } else if self.poll.is_zero() || self.poll > DAY {
            "the pause between polls is above zero, and at most a day"
        } else {
            return Ok(());
        };
        Err(Error::misuse(format_args!("jobs: {problem}")))
    }
}
