//! What all the slots of one worker share: its counts, and its requests to the store.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::watch;

use super::coalescer::Coalescer;
use crate::Result;
use crate::records::Records;
use crate::store::{Address, Commit, Record, Write};

/// How many outbox batches share one commit, on a store where that is cheaper.
const MOST_IN_COMMIT: usize = 128;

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
    /// Jobs that were still running at the end of the [grace period](super::WorkOptions::grace).
    pub given_back: u64,
}

pub(super) struct Shared<'a> {
    pub records: &'a Records,
    /// Set once the grace period after a stop is over.
    pub gives_up: watch::Sender<bool>,
    worked: Mutex<Worked>,
    reads: Coalescer<Address, Option<Arc<Record>>>,
    commits: Coalescer<Vec<Write>, bool>,
}

impl<'a> Shared<'a> {
    pub fn new(records: &'a Records) -> Self {
        Self {
            records,
            gives_up: watch::Sender::new(false),
            worked: Mutex::default(),
            reads: Coalescer::default(),
            commits: Coalescer::default(),
        }
    }

    pub fn worked(&self) -> MutexGuard<'_, Worked> {
        self.worked.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub async fn read(&self, address: Address) -> Result<Option<Arc<Record>>> {
        let send = |addresses: Vec<Address>| async move {
            Ok(self.records.get_with_repeats(&addresses).await?.into_iter().map(Ok).collect())
        };
        self.reads.call(address, |all| all.len(), send).await
    }

    /// Whether a batch that is known to have been committed is gone. A plain read would also miss one whose
    /// write has yet to land, and the next batch of its row would then overtake it.
    pub async fn was_delivered(&self, batch: Address) -> Result<bool> {
        if self.records.store.commits_appear_whole() {
            return Ok(self.read(batch).await?.is_none());
        }
        Ok(self.records.get_one_committed(&batch).await?.is_none())
    }

    /// False proves nothing: the reply may have been lost, or another batch's write in the same commit
    /// refused.
    pub async fn commit(&self, writes: Vec<Write>) -> Result<bool> {
        let limits = self.records.limits();
        let most =
            if limits.single_writes_are_cheaper { 1 } else { MOST_IN_COMMIT.min(limits.commit_writes / 2) };
        let send = |groups: Vec<Vec<Write>>| async move {
            let is_done = self.records.send(&groups.concat()).await? == Commit::Done;
            Ok(vec![Ok(is_done); groups.len()])
        };
        self.commits.call(writes, |_| most, send).await
    }
}
