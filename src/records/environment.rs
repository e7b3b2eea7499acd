//! The clock and the source of randomness. A test replaces both, and then a run repeats exactly.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::pace::Pace;
use crate::Text;
use crate::store::Token;

pub(crate) type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

/// What every write of one commit carries.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub token: Token,
    pub now: Timestamp,
}

/// How hard an engine tries.
#[derive(Clone, Copy)]
pub(crate) struct Effort {
    /// For how long one call waits out throttling, unless a deadline decides that.
    pub patience: Duration,
    /// How often one call is made again after any other passing fault.
    pub retries: u32,
    /// How many rounds of a batch in a row may bring nothing but conflicts.
    pub conflict_retries: u32,
    /// The most commits at once, if that is fewer than the store takes.
    pub concurrency: usize,
}

impl Default for Effort {
    fn default() -> Self {
        Self { patience: Duration::from_secs(10), retries: 5, conflict_retries: 40, concurrency: usize::MAX }
    }
}

pub(crate) struct Environment {
    clock: Clock,
    random: Mutex<fastrand::Rng>,
    /// Whether commits are part of the caller's transaction. They may then still be rolled back, so nobody is
    /// told of them. And others may be waiting for their locks, so nothing sleeps.
    pub is_in_transaction: bool,
    pub effort: Effort,
    pub(super) last_notice: Mutex<Option<Instant>>,
    pub pace: Pace,
}

impl Environment {
    pub fn new(clock: Clock, seed: u64, effort: Effort) -> Self {
        Self {
            clock,
            random: fastrand::Rng::with_seed(seed).into(),
            is_in_transaction: false,
            effort,
            last_notice: Mutex::default(),
            pace: Pace::new(),
        }
    }

    pub fn in_transaction(&self) -> Self {
        Self {
            is_in_transaction: true,
            ..Self::new(
                self.clock.clone(),
                self.stamp().token.0,
                Effort { patience: Duration::ZERO, ..self.effort },
            )
        }
    }

    pub fn random(&self, range: RangeInclusive<u64>) -> u64 {
        self.random.lock().unwrap_or_else(PoisonError::into_inner).u64(range)
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    /// The token is never zero, which stands for a record that was written by hand.
    pub fn stamp(&self) -> Stamp {
        Stamp { token: Token(self.random(1..=u64::MAX)), now: self.now() }
    }

    /// A name that nothing else has.
    pub fn new_id(&self) -> Text {
        format!("{:016x}{:016x}", self.random(0..=u64::MAX), self.random(0..=u64::MAX)).into()
    }

    /// Gives how long it slept.
    pub async fn sleep(&self, duration: Duration) -> Duration {
        if self.is_in_transaction {
            return Duration::ZERO;
        }
        tokio::time::sleep(duration).await;
        duration
    }
}
