//! Keeps a backfill within what DynamoDB takes for one partition key.
//!
//! A leaderboard's copies, a window's inputs and a join's many side each share one key. A backfill would write
//! them as fast as it can, and the feed's own commits to that key would then be throttled too.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::time::Instant;

use crate::Text;
use crate::store::{Space, WRITE_UNIT_BYTES, Write};
use crate::value::Map;

/// A partition takes 1,000 write units a second. With one full transaction on top of this, no second has more.
const UNITS_A_SECOND: f64 = 800.0;
const NO_REAL_WAIT: Duration = Duration::from_millis(20);
/// Keys that are free again are forgotten once there are this many.
const KEYS_BEFORE_PRUNING: usize = 4096;

tokio::task_local! {
    static PACE: KeyPace;
}

struct KeyPace {
    per_second: f64,
    /// When each key's writes so far will have been paid for.
    free_at: RefCell<Map<(Space, Text), Instant>>,
    /// The latest of those.
    all_free_at: Cell<Instant>,
}

/// Runs one of this many workers that share each key's capacity.
pub(crate) async fn shared_among<T>(workers: u32, work: impl Future<Output = T>) -> T {
    PACE.scope(
        KeyPace {
            per_second: UNITS_A_SECOND / f64::from(workers.max(1)),
            free_at: RefCell::default(),
            all_free_at: Instant::now().into(),
        },
        work,
    )
    .await
}

/// When the task's next commit can be sure to go at once, unless that is about now.
fn debt_ends() -> Option<Instant> {
    PACE.try_with(|pace| pace.all_free_at.get()).ok().filter(|end| *end > Instant::now() + NO_REAL_WAIT)
}

pub(crate) fn is_in_debt() -> bool {
    debt_ends().is_some()
}

/// A commit that waits after its reads would lose every race for a row that the feed writes too. So whoever has
/// such a row waits first.
pub(crate) async fn pay_debt() {
    if let Some(end) = debt_ends() {
        tokio::time::sleep_until(end).await;
    }
}

/// Waits until all the keys of a commit are free, if the task is paced.
pub(super) async fn wait_for(writes: &[Write]) {
    if let Ok(Some(start)) = PACE.try_with(|pace| pace.reserve(writes)) {
        tokio::time::sleep_until(start).await;
    }
}

impl KeyPace {
    /// Gives when the commit may be sent, unless that is now.
    fn reserve(&self, writes: &[Write]) -> Option<Instant> {
        let (mut free_at, now) = (self.free_at.borrow_mut(), Instant::now());
        if free_at.len() >= KEYS_BEFORE_PRUNING {
            free_at.retain(|_, free| *free > now);
        }
        let key = |write: &Write| (write.address.space, write.address.pk.clone());
        let start =
            writes.iter().filter_map(|write| free_at.get(&key(write)).copied()).fold(now, Instant::max);
        for write in writes {
            let size =
                write.record().map_or(1, |record| record.size(&write.address).div_ceil(WRITE_UNIT_BYTES));
            let units = size * writes.len().min(2);
            let free = free_at.entry(key(write)).or_insert(start);
            *free = start.max(*free) + Duration::from_secs_f64(units as f64 / self.per_second);
            self.all_free_at.set(self.all_free_at.get().max(*free));
        }
        (start > now).then_some(start)
    }
}
