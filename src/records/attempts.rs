//! What to do after losing a race: wait a random while, and in the end give up.

use std::fmt::Display;
use std::time::Duration;

use super::environment::Environment;
use crate::{Error, ErrorKind, Result};

const MAX_ATTEMPTS: u32 = 30;

/// The longest pause between two attempts, in milliseconds. A pause must be short where the other writer
/// never stops, since what was read goes stale meanwhile.
#[derive(Clone, Copy)]
pub(crate) enum Pause {
    Shortest = 32,
    Short = 64,
    Medium = 128,
    Long = 512,
    /// Enough in all to outlast a transaction that has stalled.
    Longest = 1024,
}

impl Environment {
    /// Waits with full jitter, for up to twice as long after each attempt.
    pub async fn back_off(&self, attempt: u32, longest: Pause) {
        let ceiling = (4 << attempt.min(16)).min(longest as u64);
        self.sleep(Duration::from_millis(self.random(0..=ceiling))).await;
    }

    /// Starts a loop that ends when it wins the race for `what`.
    pub fn attempts(&self, what: impl Display, longest: Pause) -> Attempts<'_> {
        Attempts { env: self, what: what.to_string(), longest, lost: 0 }
    }
}

pub(crate) struct Attempts<'a> {
    env: &'a Environment,
    what: String,
    longest: Pause,
    lost: u32,
}

impl Attempts<'_> {
    /// Pauses before the next attempt. Fails if there have been too many.
    pub async fn lost(&mut self) -> Result<()> {
        self.env.back_off(self.lost, self.longest).await;
        self.count()
    }

    /// Like [`lost`](Self::lost), but the first attempt is repeated at once.
    pub async fn lost_without_first_pause(&mut self) -> Result<()> {
        if self.lost == 0 { self.count() } else { self.lost().await }
    }

    /// Like [`lost`](Self::lost), with no pause.
    pub fn count(&mut self) -> Result<()> {
        self.lost += 1;
        if self.lost < MAX_ATTEMPTS {
            return Ok(());
        }
        let message = format_args!("lost the race for {} {MAX_ATTEMPTS} times in a row", self.what);
        Err(Error::new(ErrorKind::Contended, message))
    }
}
