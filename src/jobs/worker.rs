//! A worker: a fixed number of slots, each of which takes one parcel at a time.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep};

use super::Job;
use super::lease::Lease;
use super::shuttle::Shuttle;
use crate::engine::outbox::Stored;
use crate::store::{Address, Commit, Record, Write};
use crate::value::Map;
use crate::{Engine, Error, Result};

/// How many parcels share one commit, on a store where that is cheaper.
const MOST_IN_COMMIT: usize = 128;

/// For how long a worker that is to stop once idle goes on if nothing but errors come.
const LONGEST_FAILING: Duration = Duration::from_secs(60);

/// What a worker did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Worked {
    /// Jobs that were completed.
    pub done: u64,
    /// Attempts that failed.
    pub failed: u64,
    /// Jobs that went dead.
    pub dead: u64,
    /// Attempts that outlasted their lease, or whose outcome could not be stored. They run again.
    pub lost: u64,
    /// Failures to find or claim jobs.
    pub claim_errors: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// Only the parcels that it is given, and what waits behind them. It fails no job for lack of a handler.
    Given,
    UntilIdle,
    UntilStopped,
}

pub(super) struct Worker<'a> {
    pub engine: &'a Engine,
    mode: Mode,
    is_stopping: watch::Sender<bool>,
    /// What the last search found, and when. The slot that holds the lock makes the next.
    found: tokio::sync::Mutex<(VecDeque<Stored>, Instant)>,
    in_hand: Mutex<HashSet<Address>>,
    emptied: Notify,
    failing_since: Mutex<Option<Instant>>,
    worked: Mutex<Worked>,
    reads: Shuttle<Address, Option<Arc<Record>>>,
    commits: Shuttle<Vec<Write>, bool>,
}

impl Engine {
    /// Runs jobs until `stop` completes, and then lets those that have started finish. Run it on any
    /// number of machines. No error ends it: each is logged and counted.
    pub async fn work(&self, stop: impl Future<Output = ()> + Send) -> Worked {
        Worker::run(self, Mode::UntilStopped, Vec::new(), Box::pin(stop)).await
    }

    /// Like [`work`](Self::work), until no job can start now. Those that are delayed, backing off or with
    /// another worker are not waited for. It also ends after a minute in which every claim has failed.
    pub async fn work_until_idle(&self) -> Worked {
        self.sweep_jobs(std::future::pending()).await
    }

    pub(crate) async fn sweep_jobs(&self, stop: impl Future<Output = ()> + Send) -> Worked {
        Worker::run(self, Mode::UntilIdle, Vec::new(), Box::pin(stop)).await
    }
}

impl<'a> Worker<'a> {
    /// Boxed, since a handler may apply a batch, which runs a worker.
    pub fn run(
        engine: &'a Engine,
        mode: Mode,
        given: Vec<Stored>,
        stop: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Worked> {
        let slots =
            engine.job_options.concurrency.min(if mode == Mode::Given { given.len() } else { usize::MAX });
        let worker = Self {
            engine,
            mode,
            is_stopping: watch::Sender::new(false),
            found: (given.into(), Instant::now()).into(),
            in_hand: Mutex::default(),
            emptied: Notify::new(),
            failing_since: Mutex::default(),
            worked: Mutex::default(),
            reads: Shuttle::default(),
            commits: Shuttle::default(),
        };
        Box::pin(async move {
            let mut slots = join_all((0..slots).map(|_| Box::pin(worker.fill_slot())));
            tokio::select! {
                biased;
                () = stop => {
                    worker.is_stopping.send_replace(true);
                    slots.await;
                }
                _ = &mut slots => {}
            }
            *worker.worked()
        })
    }

    pub fn worked(&self) -> MutexGuard<'_, Worked> {
        self.worked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn in_hand(&self) -> MutexGuard<'_, HashSet<Address>> {
        self.in_hand.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn failing_since(&self) -> MutexGuard<'_, Option<Instant>> {
        self.failing_since.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn may_start(&self, job: &Job) -> bool {
        !*self.is_stopping.borrow()
            && (self.mode != Mode::Given || self.engine.app.handler_for(&job.kind).is_some())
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

    /// Runs a parcel, and then those of its row that have queued up behind it.
    async fn take(&self, mut stored: Stored, held: &mut Vec<Address>) -> Result<()> {
        // The one before was committed first, and goes only once it has been delivered.
        if let Some(previous) = stored.parcel.previous()
            && self.read(previous).await?.is_some()
        {
            return Ok(());
        }
        // Where a read can miss part of a transaction, only a condition proves that it is gone.
        let mut guard =
            stored.parcel.previous().filter(|_| self.engine.store.limits().single_writes_are_cheaper);
        loop {
            let next = stored.parcel.next();
            let is_finished = Lease::new(self, stored, guard.take()).run().await?;
            let Some(next) = next.filter(|_| is_finished) else { return Ok(()) };
            let Some(record) = self.read(next.clone()).await? else { return Ok(()) };
            stored = Stored::read(&next, &record)?;
            let mut in_hand = self.in_hand();
            if !stored.parcel.is_ready(self.engine.now().as_millisecond()) || !in_hand.insert(next.clone()) {
                return Ok(());
            }
            held.drain(..).for_each(|done| drop(in_hand.take(&done)));
            held.push(next);
        }
    }

    async fn next(&self) -> Option<Stored> {
        let (mut found, poll) = (self.found.lock().await, self.engine.job_options.poll);
        if self.mode != Mode::Given && found.1.elapsed() > poll {
            // Something more urgent may have come since.
            found.0.clear();
        }
        while !*self.is_stopping.borrow() {
            if let Some(stored) = found.0.pop_front() {
                if self.in_hand().insert(stored.address.clone()) {
                    return Some(stored);
                }
            } else if self.mode == Mode::Given {
                break;
            } else {
                *found = (self.search().await.into(), Instant::now());
            }
        }
        None
    }

    /// If it finds nothing, it pauses or stops the worker.
    async fn search(&self) -> Vec<Stored> {
        let in_hand = self.in_hand().clone();
        match self.engine.find_due(&in_hand).await {
            Err(error) => self.claim_failed(&error).await,
            Ok((due, unreadable)) => {
                self.worked().claim_errors += unreadable;
                match self.mode {
                    _ if !due.is_empty() => return due,
                    Mode::UntilIdle if in_hand.is_empty() => drop(self.is_stopping.send_replace(true)),
                    Mode::UntilIdle => tokio::select! {
                        biased;
                        () = self.emptied.notified() => {}
                        () = self.pause() => {}
                    },
                    _ => self.pause().await,
                }
            }
        }
        Vec::new()
    }

    async fn claim_failed(&self, error: &Error) {
        tracing::warn!(%error, "could not claim jobs");
        self.worked().claim_errors += 1;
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

    pub async fn read(&self, address: Address) -> Result<Option<Arc<Record>>> {
        let send = |addresses: Vec<Address>| async move {
            let distinct: Vec<_> =
                addresses.iter().cloned().collect::<indexmap::IndexSet<_>>().into_iter().collect();
            let records: Map<_, _> = distinct.iter().zip(self.engine.get(&distinct).await?).collect();
            Ok(addresses.iter().map(|address| Ok(records.get(address).cloned().flatten())).collect())
        };
        self.reads.call(address, |all| all.len(), send).await
    }

    /// False proves nothing: the reply may have been lost, or another parcel's write been refused.
    pub async fn commit(&self, writes: Vec<Write>) -> Result<bool> {
        let (engine, limits) = (self.engine, self.engine.store.limits());
        let most =
            if limits.single_writes_are_cheaper { 1 } else { MOST_IN_COMMIT.min(limits.commit_writes / 2) };
        let send = |groups: Vec<Vec<Write>>| async move {
            let writes = groups.concat();
            let is_done = engine.retry(|| engine.store.commit(&writes)).await? == Commit::Done;
            Ok(vec![Ok(is_done); groups.len()])
        };
        self.commits.call(writes, |_| most, send).await
    }
}
