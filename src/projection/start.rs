//! Where history ends for a fold that is to pass over it, or to take it without effects.

use std::sync::atomic::{AtomicI64, Ordering::Relaxed};

use super::Event;
use crate::time::Timestamp;
use crate::{Error, Result};

/// A moment before which events are history. It is compared with each event's [time](Event::at), or in a
/// Postgres journal with when it was appended if it has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// When the store first had the projection. It stays the same through restarts.
    Now,
    /// This time.
    At(Timestamp),
}

/// When the store first had a fold, in epoch milliseconds, or 0 until the registry has said.
#[derive(Default)]
pub(crate) struct RegisteredAt(AtomicI64);

impl RegisteredAt {
    pub fn set(&self, generation: u64) {
        self.0.store(generation.cast_signed(), Relaxed);
    }

    fn get(&self) -> Result<Timestamp> {
        let known = Some(self.0.load(Relaxed)).filter(|millis| *millis > 0);
        let time = known.and_then(|millis| Timestamp::from_millisecond(millis).ok());
        time.ok_or_else(|| {
            Error::misuse("the fold starts from now, but no worker has started it on this store")
        })
    }
}

impl Start {
    /// This goes by the event alone, so that a refold passes over the very same events. Guessing for one with no
    /// time would either mail history or drop a new effect in silence.
    pub(super) fn is_after(self, event: &Event, registered: &RegisteredAt) -> Result<bool> {
        let time = event.at.or(event.appended_at.0).ok_or_else(|| {
            Error::poison(
                "the event has no time, so there is no telling whether it came before the fold's start",
            )
        })?;
        Ok(time
            < match self {
                Self::Now => registered.get()?,
                Self::At(start) => start,
            })
    }
}
