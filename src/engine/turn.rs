//! A queue for a hot row.
//!
//! A cancelled transaction is billed in full, so workers that keep meeting on one row take turns.
//! The queue is only advice: conditions still guard every write, and any fault here is passed over.

use std::sync::Arc;
use std::time::Duration;

use hashlink::LruCache;
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::Result;
use crate::store::{Address, Commit, Expect, Found, Limits, Record, Space, Write};
use crate::value::stable_hash;

/// A worker that has been at the head for this long is taken to be dead.
const LONGEST_TURN: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// The pause between looks, for each worker that is ahead.
const PAUSE: Duration = Duration::from_millis(4);
/// Rows that always conflict all reach this heat, so every worker picks the same one of them.
const MAX_HEAT: u8 = 3;
/// One conflict is no pattern.
const HOT: u8 = 2;

/// The rows on which this process has lost transactions of late.
pub(super) struct Heat(LruCache<Address, u8>);

impl Heat {
    pub fn new() -> Self {
        Self(LruCache::new(256))
    }

    pub fn raise(&mut self, address: &Address, limits: Limits) {
        if address.space == Space::Rows && limits.single_writes_are_cheaper {
            let heat = self.0.peek(address).map_or(1, |heat| MAX_HEAT.min(heat + 1));
            self.0.insert(address.clone(), heat);
        }
    }

    pub fn hottest<'a>(&self, rows: impl Iterator<Item = &'a Address>) -> Option<Address> {
        let rows = rows.take(if self.0.is_empty() { 0 } else { usize::MAX });
        let hot = rows.filter_map(|row| {
            Some((*self.0.peek(row).filter(|heat| **heat >= HOT)?, std::cmp::Reverse(row)))
        });
        hot.max().map(|(_, row)| row.0.clone())
    }

    fn cool(&mut self, address: &Address) {
        self.0.peek_mut(address).into_iter().for_each(|heat| *heat = heat.saturating_sub(1));
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Queue {
    workers: Vec<u64>,
    /// When the first of them got to the head, in epoch milliseconds.
    since: i64,
}

pub(super) struct Turn {
    row: Address,
    address: Address,
    worker: u64,
    seen: Option<Arc<Record>>,
    had_company: bool,
}

impl Turn {
    pub async fn wait(engine: &Engine, row: Address) -> Self {
        let address = Address::state(format!("turn#{:016x}", stable_hash(row.to_string().as_bytes())), "#");
        let mut turn = Self { row, address, worker: engine.stamp().token.0, seen: None, had_company: false };
        if let Ok(Err(error)) = tokio::time::timeout(LONGEST_WAIT, turn.reach_head(engine)).await {
            tracing::debug!(%error, "could not queue for a hot row");
        }
        turn
    }

    async fn reach_head(&mut self, engine: &Engine) -> Result<()> {
        let worker = self.worker;
        loop {
            let join =
                |workers: &mut Vec<u64>| workers.extend((!workers.contains(&worker)).then_some(worker));
            let ahead = self.update(engine, join).await?.iter().take_while(|other| **other != worker).count();
            if ahead == 0 {
                return Ok(());
            }
            tokio::time::sleep(PAUSE * ahead as u32).await;
            self.seen = engine.get_one(&self.address).await?;
        }
    }

    pub async fn leave(mut self, engine: &Engine) {
        let worker = self.worker;
        if let Err(error) = self.update(engine, |workers| workers.retain(|other| *other != worker)).await {
            tracing::debug!(%error, "could not leave the queue for a hot row");
        }
        match self.had_company {
            true => engine.heat().raise(&self.row, engine.store.limits()),
            false => engine.heat().cool(&self.row),
        }
    }

    /// Changes the queue, and drops its head if that has overstayed.
    async fn update(&mut self, engine: &Engine, change: impl Fn(&mut Vec<u64>)) -> Result<Vec<u64>> {
        for attempt in 0..50 {
            self.seen.iter().try_for_each(|queue| super::format::refuse_newer(&self.address, queue))?;
            let before: Queue =
                self.seen.as_ref().and_then(|record| record.meta.parse().ok()).unwrap_or_default();
            let (stamp, mut after) = (engine.stamp(), before.clone());
            let now = stamp.now.as_millisecond();
            if !after.workers.is_empty() && now.abs_diff(after.since) > LONGEST_TURN.as_millis() as u64 {
                after.workers.remove(0);
            }
            change(&mut after.workers);
            self.had_company |= after.workers.iter().any(|other| *other != self.worker);
            if after == before {
                return Ok(after.workers);
            }
            if after.workers.first() != before.workers.first() {
                after.since = now;
            }
            let record = super::format::encode(stamp, "turn", &after)?;
            let (address, expect) = (self.address.clone(), Expect::unchanged(self.seen.as_deref()));
            let write = if after.workers.is_empty() {
                Write::delete(address, expect)
            } else {
                Write::put(address, expect, record)
            };
            match engine.send(std::slice::from_ref(&write), stamp.token).await? {
                Commit::Done => {
                    self.seen = write.record().cloned();
                    return Ok(after.workers);
                }
                Commit::Conflict(found) => match found.into_iter().next() {
                    Some((_, Found::Record(record))) if attempt < 2 => self.seen = Some(record),
                    _ => {
                        engine.pause(attempt.min(3)).await;
                        self.seen = engine.get_one(&self.address).await?;
                    }
                },
            }
        }
        Err(crate::Error::new(crate::ErrorKind::Contended, "the queue itself is contended"))
    }
}
