//! A queue for a hot row.
//!
//! A cancelled transaction is billed in full, so workers that keep meeting on one row take turns. The queue
//! is only advice: conditions still guard every write, so any fault here is passed over.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use hashlink::LruCache;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::records::{Pause, Records, format, time_left};
use crate::store::{Address, Commit, Expect, Found, Limits, Record, Write};
use crate::value::{Map, stable_hash};
use crate::{Error, ErrorKind, Result};

/// A worker that has been first in the queue for this long is taken to be dead.
const LONGEST_TURN: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// The pause between looks at the queue, for each worker that is ahead.
const PAUSE: Duration = Duration::from_millis(4);
/// More than for other records, since every waiting worker writes this one.
const MAX_ATTEMPTS: u32 = 50;
/// A row is hot from this score on. One conflict is no pattern.
const HOT: u8 = 2;
/// Rows that always conflict all reach this score, so every worker picks the same one of them to queue for.
const MAX_SCORE: u8 = 3;

/// How often a process tells of one stage's hot rows.
const BETWEEN_NOTES: Duration = Duration::from_secs(600);
const MOST_ROWS: usize = 256;

pub(super) struct Contention {
    /// One for each row on which this process has lost transactions of late.
    scores: Mutex<LruCache<Address, u8>>,
    /// The rows whose queues had other workers in them.
    queued: Mutex<Vec<Address>>,
    /// When each generation was last told of.
    told: Mutex<Map<u64, Instant>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Contention {
    pub fn new() -> Self {
        Self { scores: LruCache::new(MOST_ROWS).into(), queued: Mutex::default(), told: Mutex::default() }
    }

    fn scores(&self) -> MutexGuard<'_, LruCache<Address, u8>> {
        lock(&self.scores)
    }

    pub fn take_queued(&self) -> Vec<Address> {
        std::mem::take(&mut lock(&self.queued))
    }

    pub fn should_tell_of(&self, generation: u64) -> bool {
        let mut told = lock(&self.told);
        let is_due = told.get(&generation).is_none_or(|last| last.elapsed() >= BETWEEN_NOTES);
        told.extend(is_due.then(|| (generation, Instant::now())));
        is_due
    }

    pub fn raise(&self, address: &Address, limits: Limits) {
        if limits.single_writes_are_cheaper {
            let mut scores = self.scores();
            let score = scores.peek(address).map_or(1, |score| MAX_SCORE.min(score + 1));
            scores.insert(address.clone(), score);
        }
    }

    fn lower(&self, address: &Address) {
        if let Some(score) = self.scores().peek_mut(address) {
            *score = score.saturating_sub(1);
        }
    }

    pub fn hottest<'a>(&self, rows: impl Iterator<Item = &'a Address>) -> Option<Address> {
        let scores = self.scores();
        if scores.is_empty() {
            return None;
        }
        let hot =
            rows.filter_map(|row| Some((*scores.peek(row).filter(|score| **score >= HOT)?, Reverse(row))));
        hot.max().map(|(_, Reverse(row))| row.clone())
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Queue {
    workers: Vec<u64>,
    /// When the first of them became first, in epoch milliseconds.
    since: i64,
}

impl Queue {
    /// The queue after a change, and without its first worker if that has overstayed.
    fn changed(&self, now: i64, change: impl Fn(&mut Vec<u64>)) -> Self {
        let mut workers = self.workers.clone();
        if !workers.is_empty() && now.abs_diff(self.since) > LONGEST_TURN.as_millis() as u64 {
            workers.remove(0);
        }
        change(&mut workers);
        let since = if workers.first() == self.workers.first() { self.since } else { now };
        Self { workers, since }
    }
}

/// One worker's place in the queue for one row.
pub(super) struct Ticket<'a> {
    records: &'a Records,
    row: Address,
    queue: Address,
    worker: u64,
    /// The queue's record, as it was last seen.
    seen: Option<Arc<Record>>,
    had_company: bool,
}

impl<'a> Ticket<'a> {
    pub async fn wait(records: &'a Records, row: Address) -> Self {
        let queue = Address::state(format!("turn#{:016x}", stable_hash(row.to_string().as_bytes())), "#");
        let mut ticket =
            Self { records, row, queue, worker: records.stamp().token.0, seen: None, had_company: false };
        // A worker whose time runs out stays in the queue for a whole turn. If waiting could use up all the time,
        // such workers would come faster than they go, and nobody would get to the front.
        let longest = time_left().map_or(LONGEST_WAIT, |left| LONGEST_WAIT.min(left / 2));
        if let Ok(Err(error)) = tokio::time::timeout(longest, ticket.reach_the_front()).await {
            tracing::debug!(%error, "could not queue for a hot row");
        }
        ticket
    }

    async fn reach_the_front(&mut self) -> Result<()> {
        let worker = self.worker;
        let join = |workers: &mut Vec<u64>| workers.extend((!workers.contains(&worker)).then_some(worker));
        loop {
            let ahead = self.update(join).await?.iter().take_while(|other| **other != worker).count();
            if ahead == 0 {
                return Ok(());
            }
            tokio::time::sleep(PAUSE * ahead as u32).await;
            self.seen = self.records.get_one(&self.queue).await?;
        }
    }

    /// The row stays hot for as long as others queue for it too.
    pub async fn leave(mut self, contention: &Contention) {
        let worker = self.worker;
        if let Err(error) = self.update(|workers| workers.retain(|other| *other != worker)).await {
            tracing::debug!(%error, "could not leave the queue for a hot row");
        }
        if self.had_company {
            contention.raise(&self.row, self.records.limits());
            let mut queued = lock(&contention.queued);
            queued.truncate(MOST_ROWS - 1);
            queued.push(self.row);
        } else {
            contention.lower(&self.row);
        }
    }

    /// A compare-and-swap that saves reads: it starts from the record as it was last seen, and after its
    /// first conflicts goes on from the record that came back with them.
    async fn update(&mut self, change: impl Fn(&mut Vec<u64>)) -> Result<Vec<u64>> {
        for attempt in 0..MAX_ATTEMPTS {
            self.seen.iter().try_for_each(|queue| format::refuse_newer(&self.queue, queue))?;
            let before: Queue =
                self.seen.as_ref().and_then(|record| record.meta.parse().ok()).unwrap_or_default();
            let stamp = self.records.stamp();
            let after = before.changed(stamp.now.as_millisecond(), &change);
            self.had_company |= after.workers.iter().any(|other| *other != self.worker);
            if after == before {
                return Ok(after.workers);
            }
            let record =
                (!after.workers.is_empty()).then(|| format::encode(stamp, "turn", &after)).transpose()?;
            let write = Write {
                expect: Expect::unchanged(self.seen.as_deref()),
                ..Write::set(self.queue.clone(), record)
            };
            let Commit::Conflict(found) =
                self.records.commit(std::slice::from_ref(&write), stamp.token).await?
            else {
                self.seen = write.record().cloned();
                return Ok(after.workers);
            };
            self.seen = match found.into_iter().next() {
                Some((_, Found::Record(record))) if attempt < 2 => Some(record),
                _ => {
                    self.records.env.back_off(attempt, Pause::Shortest).await;
                    self.records.get_one(&self.queue).await?
                }
            };
        }
        Err(Error::new(ErrorKind::Contended, "the queue itself is contended"))
    }
}
