//! What follows straight after a commit: taps, and a first try at its effects. Neither can fail it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::worker::{Mode, Worker};
use crate::engine::outbox::{News, Stored};
use crate::{Engine, RowChange};

/// For how long taps run and jobs are started. A slow service must not hold the feed up for longer.
const PATIENCE: Duration = Duration::from_secs(10);

impl Engine {
    pub(crate) async fn spread_news(&self, deadline: Option<Instant>) {
        if !self.is_in_transaction {
            let news = std::mem::take(&mut *self.news());
            self.spread(news, deadline).await;
        }
    }

    pub(crate) async fn spread(&self, News { parcels, changes }: News, deadline: Option<Instant>) {
        if parcels.is_empty() && changes.is_empty() {
            return;
        }
        let now = Instant::now();
        // Half of what time there is stays for the jobs that have started.
        let stop = now
            + deadline.map_or(PATIENCE, |deadline| PATIENCE.min(deadline.saturating_duration_since(now) / 2));
        tokio::join!(biased; self.call_taps(changes, stop), self.deliver(parcels, stop, deadline));
    }

    async fn call_taps(&self, changes: Vec<RowChange>, stop: Instant) {
        let changes = &changes;
        let calls = self.app.taps.iter().filter(|_| !changes.is_empty()).map(|tap| async move {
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

    async fn deliver(&self, mut parcels: Vec<Stored>, stop: Instant, deadline: Option<Instant>) {
        // Each row's later parcels are found behind its first.
        let mut rows = std::collections::HashSet::new();
        parcels.retain(|stored| rows.insert(stored.parcel.name.clone()));
        let work = Worker::run(self, Mode::Given, parcels, Box::pin(sleep_until(stop)));
        if timeout_at(deadline.unwrap_or(stop + 2 * PATIENCE), work).await.is_err() {
            tracing::warn!("jobs are still running after their batch; they are left to the workers");
        }
    }
}
