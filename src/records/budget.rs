//! A limit on the capacity that one backfill, audit or vacuum uses.
//!
//! Only the task that has the limit waits, since the engine may be taking a feed's changes at the same time. Their
//! units count against it too: a store has one count for all its requests. The task waits only between pages, and
//! between a window's commits. In the middle of a commit it might be first in the queue for a hot row, and hold others up.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::store::{READ_UNIT_BYTES, Store};
use crate::{Error, Result};

const PAGE: usize = 1000;
/// A backfill shares a page among four scans, and each must get an item.
const SMALLEST_PAGE: usize = 4;
/// About what one item costs.
const UNITS_PER_ITEM: usize = 4;

tokio::task_local! {
    static BUDGET: Budget;
}

struct Budget {
    per_second: f64,
    store: Arc<dyn Store>,
    started: Instant,
    /// The units read from tables and the journal, less what the store had used at the start.
    units: Cell<f64>,
}

pub(crate) fn check(per_second: f64) -> Result<f64> {
    if per_second >= 1.0 { Ok(per_second) } else { Err(Error::misuse("a capacity limit must be 1 or more")) }
}

fn used_by(store: &dyn Store) -> f64 {
    let consumed = store.consumed();
    consumed.read + consumed.write
}

/// Runs work that is to use no more than this many read and write units a second, on average.
pub(crate) async fn within<T>(
    store: &Arc<dyn Store>,
    per_second: Option<f64>,
    work: impl Future<Output = T>,
) -> T {
    let Some(per_second) = per_second else { return work.await };
    let units = Cell::new(-used_by(&**store));
    BUDGET.scope(Budget { per_second, store: store.clone(), started: Instant::now(), units }, work).await
}

/// Counts one read of a table or of the journal. The store counts its own.
pub(super) fn count_read(bytes: impl FnOnce() -> usize) {
    let _ = BUDGET.try_with(|Budget { units, .. }| {
        units.set(units.get() + bytes().div_ceil(READ_UNIT_BYTES).max(1) as f64);
    });
}

/// When the units that have been used will be within the limit, if there is one.
fn paid_for_at() -> Option<Instant> {
    let end = |Budget { per_second, store, started, units }: &Budget| {
        *started
            + Duration::try_from_secs_f64((units.get() + used_by(&**store)) / per_second).unwrap_or_default()
    };
    BUDGET.try_with(end).ok()
}

pub(crate) fn is_spent() -> bool {
    paid_for_at().is_some_and(|end| end > Instant::now())
}

pub(crate) async fn wait() {
    if let Some(end) = paid_for_at() {
        tokio::time::sleep_until(end).await;
    }
}

/// How many items to take at once. Under a limit it is about a second's worth, so that the limit holds over short
/// spans too.
pub(crate) fn page_size() -> usize {
    BUDGET
        .try_with(|budget| budget.per_second as usize / UNITS_PER_ITEM)
        .map_or(PAGE, |size| size.clamp(SMALLEST_PAGE, PAGE))
}
