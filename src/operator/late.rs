//! A change that came after its view's watermark had passed it.

use crate::Item;
use crate::time::Timestamp;

/// Both are in epoch microseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Late {
    pub time: i64,
    /// The earliest time that was not late.
    pub boundary: i64,
}

impl Late {
    /// The time and the boundary.
    pub fn times(self) -> [Timestamp; 2] {
        [self.time, self.boundary].map(|micros| Timestamp::from_microsecond(micros).unwrap_or(Timestamp::MIN))
    }

    /// As a published message has it.
    pub fn to_item(self) -> Item {
        let [time, boundary] = self.times();
        Item::new().with("time", time.to_string()).with("boundary", boundary.to_string())
    }
}
