//! An audit's request that workers leave a busy row alone for a moment.
//!
//! It is a field of the row, so a worker cannot write the row without having seen it. Like the queue for a hot row
//! it is only advice: an audit goes by tokens, and a write that ignores the hold only makes it try again.

use crate::store::Record;
use crate::time::Timestamp;

/// In epoch milliseconds. It ends by itself, in case its audit has died.
const HELD_UNTIL: &str = "held_until";

fn end_of_hold(row: &Record) -> Option<i64> {
    row.meta.count(HELD_UNTIL).map(u64::cast_signed)
}

pub(super) fn is_held(row: &Record, now: impl FnOnce() -> Timestamp) -> bool {
    end_of_hold(row).is_some_and(|end| now().as_millisecond() < end)
}

/// A row with no bookkeeping is left so, or it would no longer be known for one that was written by hand.
pub(crate) fn hold(row: &mut Record, until: Timestamp) {
    if !row.meta.is_empty() {
        row.meta.insert(HELD_UNTIL, until.as_millisecond());
    }
}

/// Gives whether the row had a hold.
pub(crate) fn release(row: &mut Record) -> bool {
    row.meta.remove(HELD_UNTIL).is_some()
}
