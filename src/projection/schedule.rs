//! When a job may start, and how urgent it is then.

use std::time::Duration;

use crate::time::Timestamp;
use crate::{Error, Result};

pub(crate) const HIGHEST_PRIORITY: i32 = 1000;
const LONGEST_DELAY: Duration = Duration::from_secs(3650 * 86_400);

/// A priority, and a delay or a time, for an effect that is [scheduled](crate::Effects::schedule).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Schedule {
    pub(crate) priority: i32,
    delay: Option<Duration>,
    time: Option<Timestamp>,
    has_two_starts: bool,
}

impl Schedule {
    /// Priority 0, to run at once.
    pub fn new() -> Self {
        Self::default()
    }

    /// Among jobs that are due, the highest priority starts first. It is -1,000 to 1,000.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority, ..self }
    }

    /// Has it wait this long from when it is stored, at most ten years.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay: Some(delay), has_two_starts: self.has_a_start(), ..self }
    }

    /// Has it wait until this time, which may have passed.
    pub fn run_at(self, time: Timestamp) -> Self {
        Self { time: Some(time), has_two_starts: self.has_a_start(), ..self }
    }

    fn has_a_start(self) -> bool {
        self.delay.is_some() || self.time.is_some()
    }

    pub(crate) fn checked(self) -> Result<Self> {
        let problem = if !(-HIGHEST_PRIORITY..=HIGHEST_PRIORITY).contains(&self.priority) {
            format!("a priority is -{HIGHEST_PRIORITY} to {HIGHEST_PRIORITY}, not {}", self.priority)
        } else if self.delay > Some(LONGEST_DELAY) {
            "a delay is at most ten years".into()
        } else if self.time.is_some_and(|time| time < Timestamp::UNIX_EPOCH) {
            "a job's time is after 1970".into()
        } else if self.has_two_starts {
            "a job has one delay or one time to run, not both".into()
        } else {
            return Ok(self);
        };
        Err(Error::misuse(problem))
    }

    /// In epoch milliseconds, for a job that is stored now.
    pub(crate) fn due(self, now: Timestamp) -> i64 {
        let delay = self.delay.unwrap_or_default().min(LONGEST_DELAY);
        self.time.unwrap_or(now).as_millisecond() + delay.as_millis() as i64
    }
}
