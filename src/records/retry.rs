//! What to do after a call has failed for a passing reason.
//!
//! Throttling is waited out for as long as there is time, since it ends by itself. Any other fault may not,
//! so it is tried again only a few times.

use std::sync::PoisonError;
use std::time::Duration;

use tokio::time::Instant;

use super::environment::Environment;
use crate::{Error, ErrorKind, Result};

const FIRST_PAUSE_MS: u64 = 20;
const LONGEST_THROTTLED_PAUSE_MS: u64 = 200;
/// How often a process says that it is throttled.
const BETWEEN_NOTICES: Duration = Duration::from_secs(30);

tokio::task_local! {
    /// Set while a deadline bounds all waiting.
    static DEADLINE: Instant;
}

/// Runs work until a deadline, if there is one. Within it, throttling is waited out to the very end.
pub(crate) async fn until<T>(deadline: Option<Instant>, work: impl Future<Output = Result<T>>) -> Result<T> {
    let Some(deadline) = deadline else { return work.await };
    let late = |_| Err(Error::new(ErrorKind::Deadline, "time ran out before this was committed"));
    DEADLINE.scope(deadline, tokio::time::timeout_at(deadline, work)).await.unwrap_or_else(late)
}

/// Until the deadline of the [`until`] that this runs in, if any.
pub(crate) fn time_left() -> Option<Duration> {
    DEADLINE.try_get().ok().map(|deadline| deadline.saturating_duration_since(Instant::now()))
}

/// An earlier deadline, which leaves a quarter of the time, but no more than two seconds, for what follows.
pub(crate) fn with_reserve(deadline: Instant) -> Instant {
    deadline - (deadline.saturating_duration_since(Instant::now()) / 4).min(Duration::from_secs(2))
}

/// The failures of one call so far.
pub(super) struct Retries<'a> {
    env: &'a Environment,
    faults: u32,
    throttles: u32,
    first_throttle: Option<Instant>,
}

impl Retries<'_> {
    /// For how long the call has been throttled, if it has.
    pub fn throttled_for(&self) -> Option<Duration> {
        self.first_throttle.map(|first| first.elapsed())
    }

    /// Pauses before the next try, or gives the error back if there is to be none.
    pub async fn after(&mut self, error: Error) -> Result<()> {
        let pause = if error.is_throttling() {
            let waited = self.first_throttle.get_or_insert_with(Instant::now).elapsed();
            if waited >= self.env.effort.patience && time_left().is_none() {
                return Err(error);
            }
            self.env.say_it_is_throttled(&error);
            self.throttles += 1;
            (FIRST_PAUSE_MS << self.throttles.min(8)).min(LONGEST_THROTTLED_PAUSE_MS)
        } else if error.is_transient() && self.faults < self.env.effort.retries {
            self.faults += 1;
            FIRST_PAUSE_MS << self.faults.min(6)
        } else {
            return Err(error);
        };
        self.env.sleep(Duration::from_millis(self.env.random(pause / 2..=pause))).await;
        Ok(())
    }
}

impl Environment {
    pub(super) fn retries(&self) -> Retries<'_> {
        Retries { env: self, faults: 0, throttles: 0, first_throttle: None }
    }

    /// Makes a call again while it fails for a passing reason.
    pub async fn retry<T, F: Future<Output = Result<T>>>(&self, mut call: impl FnMut() -> F) -> Result<T> {
        let mut retries = self.retries();
        loop {
            let error = match call().await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            retries.after(error).await?;
        }
    }

    fn say_it_is_throttled(&self, error: &Error) {
        let mut last = self.last_notice.lock().unwrap_or_else(PoisonError::into_inner);
        if last.is_none_or(|last| last.elapsed() >= BETWEEN_NOTICES) {
            *last = Some(Instant::now());
            tracing::warn!(%error, "requests are throttled; slowing down and waiting");
        }
    }
}
