//! What follows straight after a commit: taps, and a first try at its effects. Neither can fail it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::worker::{Mode, run_worker};
use crate::outbox::{Dispatcher, PostCommit, StoredBatch};
use crate::{App, Engine, RowChange};

/// For how long taps run and jobs are started. A slow service must not hold the feed up for longer.
const PATIENCE: Duration = Duration::from_secs(10);

impl Dispatcher for Engine {
    fn dispatch(
        &self,
        PostCommit { batches, changes }: PostCommit,
        deadline: Option<Instant>,
    ) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            if batches.is_empty() && changes.is_empty() {
                return;
            }
            let now = Instant::now();
            // Half of what time there is stays for the jobs that have started.
            let half = deadline.map(|deadline| deadline.saturating_duration_since(now) / 2);
            let stop = now + half.map_or(PATIENCE, |half| half.min(PATIENCE));
            tokio::join!(biased; call_taps(&self.app, changes, stop), deliver(self, batches, stop, deadline));
        })
    }
}

async fn call_taps(app: &App, changes: Vec<RowChange>, stop: Instant) {
    let changes = &changes;
    let calls = app.taps.iter().filter(|_| !changes.is_empty()).map(|tap| async move {
        let call = AssertUnwindSafe(async { tap(changes.clone()).await }).catch_unwind();
        match timeout_at(stop, call).await {
            Ok(Ok(Ok(()))) => {}
            Ok(Ok(Err(error))) => tracing::warn!(%error, "a tap failed"),
            Ok(Err(_)) => tracing::warn!("a tap panicked"),
            Err(_) => tracing::warn!("a tap ran out of time"),
        }
    });
    join_all(calls.collect::<Vec<_>>()).await;
}

async fn deliver(engine: &Engine, mut batches: Vec<StoredBatch>, stop: Instant, deadline: Option<Instant>) {
    // Each row's later batches are found behind its first.
    let mut rows = std::collections::HashSet::new();
    batches.retain(|stored| rows.insert(stored.batch.name.clone()));
    let work = run_worker(engine, Mode::Given, batches, Box::pin(sleep_until(stop)));
    if timeout_at(deadline.unwrap_or(stop + 2 * PATIENCE), work).await.is_err() {
        tracing::warn!("jobs are still running after their batch; they are left to the workers");
    }
}
