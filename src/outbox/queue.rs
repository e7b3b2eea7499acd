//! Reading the job queue. Each partition is in order of priority and time, so no search scans the store.

use futures_util::future::try_join_all;

use super::batch::{DEAD, JobBatch, StoredBatch};
use super::sequence::Sequence;
use crate::Result;
use crate::records::{LONGEST_COMMIT, Records};
use crate::store::{Address, Range, Space};

/// How many due batches one search takes from each partition.
const MOST_FOUND: usize = 64;
/// The page size for reading a whole partition.
pub(super) const PAGE: usize = 1000;

#[derive(Clone, Copy)]
pub(crate) struct JobQueue<'a>(pub &'a Records);

type IsWanted<'a> = &'a (dyn Fn(&StoredBatch) -> bool + Sync);

/// Where a walk of a partition goes on.
pub(super) enum Next {
    Batch,
    /// Past the keys that start with this.
    After(String),
    Stop,
}

/// What a search found.
#[derive(Default)]
pub(crate) struct Due {
    /// The most urgent first.
    pub batches: Vec<StoredBatch>,
    pub unreadable: u64,
}

impl JobQueue<'_> {
    /// In epoch milliseconds.
    pub(super) fn now(self) -> i64 {
        self.0.env.now().as_millisecond()
    }

    pub(super) async fn walk(
        self,
        partition: String,
        page_size: usize,
        mut visit: impl FnMut(&Address, Result<StoredBatch>) -> Result<Next>,
    ) -> Result<()> {
        let mut pages = self.0.range(Range { limit: page_size, ..Range::new(Space::State, partition) });
        let mut skip_to = String::new();
        while let Some(page) = pages.next().await? {
            for (address, record) in page {
                if *address.sk <= *skip_to {
                    continue;
                }
                match visit(&address, StoredBatch::read(&address, &record))? {
                    Next::Batch => {}
                    Next::After(prefix) => skip_to = prefix + "~",
                    Next::Stop => return Ok(()),
                }
            }
            pages.range.after = pages.range.after.take().max(Some(skip_to.as_str().into()));
        }
        Ok(())
    }

    /// Waits until every batch that has gone with one of these outbox sequences has landed.
    pub async fn wait_for_batches_of(self, sequences: Vec<Address>) -> Result<()> {
        if self.0.store.commits_appear_whole() {
            return Ok(());
        }
        let mut has_scheduled = false;
        for address in sequences {
            let sequence = Sequence::read(&address, self.0.get_one_committed(&address).await?.as_deref())?;
            has_scheduled |= sequence.has_scheduled;
            for batch in sequence.batches() {
                // A row's batches are delivered in order, so none is left before one that is gone.
                if self.0.get_one_committed(&batch).await?.is_none() {
                    break;
                }
            }
        }
        if has_scheduled {
            self.0.env.sleep(LONGEST_COMMIT).await;
        }
        Ok(())
    }

    /// The batches that can start now, of those that are wanted.
    pub async fn find_due(self, is_wanted: IsWanted<'_>) -> Result<Due> {
        let now = self.now();
        let found =
            try_join_all(JobBatch::partitions().map(|partition| self.search(partition, now, is_wanted)))
                .await?;
        // Beyond the first key at which a partition was cut short, something unread may be more urgent.
        let end =
            found.iter().filter_map(|due| Some(due.batches.get(MOST_FOUND - 1)?.address.sk.clone())).min();
        let unreadable = found.iter().map(|due| due.unreadable).sum();
        let mut batches: Vec<_> = found.into_iter().flat_map(|due| due.batches).collect();
        batches.retain(|stored| end.as_ref().is_none_or(|end| stored.address.sk <= *end));
        batches.sort_by(|a, b| a.address.sk.cmp(&b.address.sk));
        Ok(Due { batches, unreadable })
    }

    async fn search(self, partition: String, now: i64, is_wanted: IsWanted<'_>) -> Result<Due> {
        let mut due = Due::default();
        let visit = |address: &Address, stored: Result<StoredBatch>| {
            if address.sk.starts_with(DEAD) {
                return Ok(Next::Stop);
            }
            let Ok(stored) = stored.inspect_err(|error| tracing::warn!(%error, "a job cannot be read"))
            else {
                due.unreadable += 1;
                return Ok(JobBatch::row_queue(address).map_or(Next::Batch, Next::After));
            };
            // A row's later batches wait for this one, and the later jobs of a priority are due later still.
            let holds_others_up = stored.batch.is_of_a_row() || stored.batch.due > now;
            let next = if holds_others_up { Next::After(stored.batch.queue()) } else { Next::Batch };
            if stored.batch.is_ready(now) && is_wanted(&stored) {
                due.batches.push(stored);
            }
            Ok(if due.batches.len() < MOST_FOUND { next } else { Next::Stop })
        };
        self.walk(partition, MOST_FOUND + 8, visit).await.map(|()| due)
    }
}
