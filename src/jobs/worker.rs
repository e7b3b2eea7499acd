//! A worker: a fixed number of slots, each of which takes one outbox batch at a time.

use std::collections::{HashSet, VecDeque};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::lease::Lease;
use super::shared::{Shared, Worked};
use super::{Job, WorkOptions};
use crate::outbox::{JobQueue, StoredBatch};
use crate::store::Address;
use crate::{Engine, Error, Result};

/// For how long a worker that is to stop once idle goes on if nothing but errors come.
const LONGEST_FAILING: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Only the batches that it is given, and what waits behind them.
    Given,
    UntilIdle,
    UntilStopped,
}

struct Worker<'a> {
    /// Handlers are given it.
    engine: &'a Engine,
    shared: Shared<'a>,
    mode: Mode,
    options: &'a WorkOptions,
    is_stopping: watch::Sender<bool>,
    /// Changes when the store says that there are new jobs.
    woken: watch::Sender<()>,
    /// The slot that holds this lock makes the next search.
    found: tokio::sync::Mutex<Found>,
    in_hand: Mutex<HashSet<Address>>,
    emptied: Notify,
    failing_since: Mutex<Option<Instant>>,
}

/// What is left of the last search.
struct Found {
    batches: VecDeque<StoredBatch>,
    at: Instant,
}

/// The future is boxed, since a handler may apply a batch, which runs a worker.
pub(super) fn run_worker<'a>(
    engine: &'a Engine,
    mode: Mode,
    options: &'a WorkOptions,
    given: Vec<StoredBatch>,
    stop: BoxFuture<'a, ()>,
) -> BoxFuture<'a, Worked> {
    let slots =
        engine.job_options.concurrency.min(if mode == Mode::Given { given.len() } else { usize::MAX });
    let worker = Worker {
        engine,
        shared: Shared::new(&engine.records),
        mode,
        options,
        is_stopping: watch::Sender::new(false),
        woken: watch::Sender::new(()),
        found: Found { batches: given.into(), at: Instant::now() }.into(),
        in_hand: Mutex::default(),
        emptied: Notify::new(),
        failing_since: Mutex::default(),
    };
    Box::pin(async move {
        let mut slots = join_all((0..slots).map(|_| Box::pin(worker.fill_slot())));
        tokio::select! {
            biased;
            () = stop => {
                worker.is_stopping.send_replace(true);
                if let Some(grace) = options.grace
                    && timeout(grace, &mut slots).await.is_ok()
                {
                    return *worker.shared.worked();
                }
                worker.shared.gives_up.send_replace(options.grace.is_some());
                slots.await;
            }
            _ = &mut slots => {}
            never = engine.listen_for_jobs(&worker.woken), if mode == Mode::UntilStopped => match never {},
        }
        *worker.shared.worked()
    })
}

impl Worker<'_> {
    fn in_hand(&self) -> MutexGuard<'_, HashSet<Address>> {
        self.in_hand.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn failing_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.failing_since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn may_start(&self, job: &Job) -> bool {
        let app = &self.engine.app;
        if *self.is_stopping.borrow() || !self.options.takes(job, app) {
            return false;
        }
        let may_start = app.may_start(&job.kind);
        // A worker that searches would find the same job for ever.
        if !may_start && self.mode != Mode::Given {
            self.is_stopping.send_replace(true);
        }
        may_start
    }

    async fn fill_slot(&self) {
        while let Some(stored) = self.next().await {
            let mut held = vec![stored.address.clone()];
            match self.take(stored, &mut held).await {
                Ok(()) => *self.failing_since() = None,
                Err(error) => self.claim_failed(&error).await,
            }
            let mut in_hand = self.in_hand();
            in_hand.retain(|address| !held.contains(address));
            if in_hand.is_empty() {
                self.emptied.notify_one();
            }
        }
    }

    /// Runs a batch, and then those of its row that have queued up behind it.
    async fn take(&self, mut stored: StoredBatch, held: &mut Vec<Address>) -> Result<()> {
        if let Some(previous) = stored.batch.previous()
            && !self.shared.was_delivered(previous).await?
        {
            return Ok(());
        }
        loop {
            let next = stored.batch.next();
            let is_finished =
                Lease::new(self.engine, &self.shared, stored).run(|job| self.may_start(job)).await?;
            let Some(next) = next.filter(|_| is_finished) else { return Ok(()) };
            let Some(record) = self.shared.read(next.clone()).await? else { return Ok(()) };
            stored = StoredBatch::read(&next, &record)?;
            let mut in_hand = self.in_hand();
            if !stored.batch.is_ready(self.shared.records.env.now().as_millisecond())
                || !in_hand.insert(next.clone())
            {
                return Ok(());
            }
            held.drain(..).for_each(|done| drop(in_hand.take(&done)));
            held.push(next);
        }
    }

    async fn next(&self) -> Option<StoredBatch> {
        let (mut found, poll) = (self.found.lock().await, self.engine.job_options.poll);
        if self.mode != Mode::Given && found.at.elapsed() > poll {
            // Something more urgent may have come since.
            found.batches.clear();
        }
        while !*self.is_stopping.borrow() {
            if let Some(stored) = found.batches.pop_front() {
                if self.in_hand().insert(stored.address.clone()) {
                    return Some(stored);
                }
            } else if self.mode == Mode::Given {
                break;
            } else {
                *found = Found { batches: self.search().await.into(), at: Instant::now() };
            }
        }
        None
    }

    /// If it finds nothing, it pauses or stops the worker.
    async fn search(&self) -> Vec<StoredBatch> {
        // A job that comes during the search may be missed by it, and must end the pause.
        let (in_hand, mut woken) = (self.in_hand().clone(), self.woken.subscribe());
        let is_wanted = |stored: &StoredBatch| {
            !in_hand.contains(&stored.address)
                && stored.batch.jobs.front().is_none_or(|job| self.options.takes(job, &self.engine.app))
        };
        match JobQueue(self.shared.records).find_due(&is_wanted).await {
            Err(error) => self.claim_failed(&error).await,
            Ok(due) => {
                self.shared.worked().claim_errors += due.unreadable;
                match self.mode {
                    _ if !due.batches.is_empty() => return due.batches,
                    Mode::UntilIdle if in_hand.is_empty() => drop(self.is_stopping.send_replace(true)),
                    Mode::UntilIdle => tokio::select! {
                        biased;
                        () = self.emptied.notified() => {}
                        () = self.pause() => {}
                    },
                    _ => tokio::select! {
                        biased;
                        _ = woken.changed() => {}
                        () = self.pause() => {}
                    },
                }
            }
        }
        Vec::new()
    }

    async fn claim_failed(&self, error: &Error) {
        tracing::warn!(%error, "could not claim jobs");
        self.shared.worked().claim_errors += 1;
        if self.mode == Mode::UntilIdle
            && self.failing_since().get_or_insert_with(Instant::now).elapsed() > LONGEST_FAILING
        {
            self.is_stopping.send_replace(true);
        }
        if self.mode != Mode::Given {
            self.pause().await;
        }
    }

    async fn pause(&self) {
        let mut is_stopping = self.is_stopping.subscribe();
        tokio::select! {
            biased;
            _ = is_stopping.wait_for(|is_stopping| *is_stopping) => {}
            () = sleep(self.engine.job_options.poll) => {}
        }
    }
}
