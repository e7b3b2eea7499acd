//! What follows straight after a commit: taps, and a first try at its effects. Neither can fail it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::time::{Instant, sleep_until, timeout_at};

use super::WorkOptions;
use super::worker::{Mode, run_worker};
use crate::app::Tap;
use crate::outbox::{Dispatcher, PostCommit, StoredBatch};
use crate::{App, Engine, Event, RowChange};

/// For how long taps run and jobs are started. A slow service must not hold the feed up for longer.
const PATIENCE: Duration = Duration::from_secs(10);

impl Dispatcher for Engine {
    fn dispatch(
        &self,
        PostCommit { mut batches, changes, events, has_jobs_for_workers }: PostCommit,
        deadline: Option<Instant>,
    ) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            // Whatever is due now and has no handler here is for the workers too.
            let is_handled = |stored: &StoredBatch| {
                stored.batch.jobs.iter().all(|job| self.app.handler_for(&job.kind).is_some())
            };
            if has_jobs_for_workers || !batches.iter().all(is_handled) {
                self.wake_workers().await;
            }
            let now = self.records.env.now().as_millisecond();
            batches.retain(|stored| stored.batch.is_of_a_row() || stored.batch.is_ready(now));
            if batches.is_empty() && changes.is_empty() && events.is_empty() {
                return;
            }
            let now = Instant::now();
            // Half of what time there is stays for the jobs that have started.
            let half = deadline.map(|deadline| deadline.saturating_duration_since(now) / 2);
            let stop = now + half.map_or(PATIENCE, |half| half.min(PATIENCE));
            tokio::join!(biased; call_taps(&self.app, changes, events, stop), deliver(self, batches, stop, deadline));
        })
    }
}

async fn call_taps(app: &App, changes: Vec<RowChange>, events: Vec<(usize, Event)>, stop: Instant) {
    let of_rows = Vec::from_iter(app.taps.iter().map(|tap| call_tap(tap, changes.clone(), stop)));
    let of_events = Vec::from_iter(app.event_taps.iter().map(|(fold, tap)| {
        let own = events.iter().filter(|(of, _)| of == fold).map(|(_, event)| event.clone());
        call_tap(tap, own.collect(), stop)
    }));
    tokio::join!(biased; join_all(of_rows), join_all(of_events));
}

async fn call_tap<T>(tap: &Tap<T>, news: Vec<T>, stop: Instant) {
    if news.is_empty() {
        return;
    }
    match timeout_at(stop, AssertUnwindSafe(async { tap(news).await }).catch_unwind()).await {
        Ok(Ok(Ok(()))) => {}
        Ok(Ok(Err(error))) => tracing::warn!(%error, "a tap failed"),
        Ok(Err(_)) => tracing::warn!("a tap panicked"),
        Err(_) => tracing::warn!("a tap ran out of time"),
    }
}

async fn deliver(engine: &Engine, mut batches: Vec<StoredBatch>, stop: Instant, deadline: Option<Instant>) {
    // Each row's later batches are found behind its first.
    let mut rows = std::collections::HashSet::new();
    batches.retain(|stored| rows.insert(stored.batch.name.clone()));
    batches.sort_by_key(|stored| std::cmp::Reverse(stored.batch.priority));
    let options = WorkOptions::default().only_handled();
    let work = run_worker(engine, Mode::Given, &options, batches, Box::pin(sleep_until(stop)));
    if timeout_at(deadline.unwrap_or(stop + 2 * PATIENCE), work).await.is_err() {
        tracing::warn!("jobs are still running after their batch; they are left to the workers");
    }
}
