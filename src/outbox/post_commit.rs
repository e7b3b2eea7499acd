//! Collects what has been committed, for taps and for a first try at its jobs.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::batch::StoredBatch;
use crate::commit::Observer;
use crate::records::Records;
use crate::store::{Action, Record, Space, Write};
use crate::{App, Event, RowChange};

/// What has been committed since handlers and taps were last called. Losing it only delays the jobs.
#[derive(Default)]
pub(crate) struct PostCommit {
    pub batches: Vec<StoredBatch>,
    pub changes: Vec<RowChange>,
    /// For taps, each with the place of the fold that has taken it.
    pub events: Vec<(usize, Event)>,
    /// Whether there are jobs that only a worker will try.
    pub has_jobs_for_workers: bool,
}

/// Calls the taps and runs the jobs. Handlers are given the whole engine, so `jobs` implements this.
pub(crate) trait Dispatcher: Sync {
    fn dispatch(&self, committed: PostCommit, deadline: Option<Instant>) -> BoxFuture<'_, ()>;
}

pub(crate) struct Outbox {
    pub(super) records: Records,
    pub(super) app: Arc<App>,
    /// Whether new batches are kept, to be delivered with no search of the queue.
    delivers_at_once: bool,
    committed: Mutex<PostCommit>,
}

impl Outbox {
    pub fn new(records: Records, app: Arc<App>, delivers_at_once: bool) -> Self {
        Self { records, app, delivers_at_once, committed: Mutex::default() }
    }

    /// An empty outbox with the same settings, on other records.
    pub fn through(&self, records: Records) -> Self {
        Self::new(records, self.app.clone(), self.delivers_at_once)
    }

    fn committed(&self) -> MutexGuard<'_, PostCommit> {
        self.committed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tapped(&self, events: Vec<(usize, Event)>) {
        self.committed().events.extend(events);
    }

    pub fn take_committed(&self) -> PostCommit {
        std::mem::take(&mut *self.committed())
    }

    /// Hands over what has been committed. Inside a transaction nothing has been, until its owner says so.
    pub async fn flush(&self, dispatcher: &dyn Dispatcher, deadline: Option<Instant>) {
        if !self.records.env.is_in_transaction {
            dispatcher.dispatch(self.take_committed(), deadline).await;
        }
    }
}

impl Observer for Outbox {
    fn changed(&self, write: &Write, before: Option<&Record>) {
        if self.app.taps.is_empty()
            || write.address.space != Space::Rows
            || matches!(write.action, Action::Check)
        {
            return;
        }
        let after = write.record().map(AsRef::as_ref);
        let projection = after.or(before).map(|row| row.owner.clone()).unwrap_or_default();
        let [old, new] =
            [before, after].map(|row| row.map(|row| row.columns.clone()).filter(|row| !row.is_empty()));
        if old != new {
            self.committed().changes.push(RowChange { projection, old, new });
        }
    }

    fn written(&self, writes: &[Write]) {
        if self.delivers_at_once {
            self.committed().batches.extend(writes.iter().filter_map(StoredBatch::written_by));
        } else if writes.iter().any(|write| StoredBatch::record_in(write).is_some()) {
            self.committed().has_jobs_for_workers = true;
        }
    }
}
