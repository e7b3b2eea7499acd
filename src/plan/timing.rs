//! Lateness and retention. All times and durations are in microseconds.
//!
//! An administrator moves a view's **watermark** forward. An item is late if its time is more than the
//! lateness behind that. The **horizon** is the watermark less the retention, and state from before it
//! expires.

use crate::Result;
use crate::value::codec::Reader;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub lateness: i64,
    pub retention: Option<i64>,
    /// For how long after its anchor a contribution is needed. `None` if the payloads hold no times, as when
    /// they are digests of rows. Such contributions are never late, and never expire.
    pub(super) reach: Option<i64>,
}

/// The times that a payload starts with.
#[derive(Clone, Copy)]
pub(crate) struct Times {
    pub own: i64,
    /// The contribution expires once the horizon is past this.
    pub needed_until: i64,
}

impl Timing {
    pub fn horizon(self, watermark: Option<i64>) -> Option<i64> {
        Some(watermark?.saturating_sub(self.retention?))
    }

    /// `None` if the item has no time.
    pub(super) fn times(self, payload: &[u8]) -> Option<Times> {
        let (reach, mut reader) = (self.reach?, Reader(payload));
        let mut time = || reader.value().ok()?.as_number()?.to_i64();
        Some(Times { own: time()?, needed_until: time()?.saturating_add(reach) })
    }

    /// The part of a payload that is the operator's.
    pub(super) fn after_times(self, payload: &[u8]) -> Result<&[u8]> {
        let mut reader = Reader(payload);
        if self.reach.is_some() {
            reader.value()?;
            reader.value()?;
        }
        Ok(reader.0)
    }
}
