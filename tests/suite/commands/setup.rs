//! Engines for the command tests, on a journal that makes conflicts and loses replies on demand.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rowfold::journal::{Append, Journal, MemoryJournal};
use rowfold::store::{MemoryStore, Page};
use rowfold::{App, Engine, Error, ErrorKind, Event, Result, StreamId};

use crate::support::stores::with_every_journal;
use crate::support::words::{Words, said, talk};

/// A journal that can let a rival writer append just before a commit, lose a commit's reply, or be down.
pub struct FaultyJournal {
    journal: Arc<dyn Journal>,
    /// The streams that the rival appends `x` to, one before each commit.
    rivals: Mutex<Vec<&'static str>>,
    pub lost_replies: AtomicU64,
    pub is_down: AtomicBool,
}

impl FaultyJournal {
    /// Has the rival append to the stream `id` before each of the next `count` commits.
    pub fn rivals(&self, id: &'static str, count: usize) {
        *self.rivals.lock().unwrap() = vec![id; count];
    }
}

#[async_trait]
impl Journal for FaultyJournal {
    async fn provision(&self) -> Result<()> {
        self.journal.provision().await
    }

    async fn read(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        self.journal.read(stream, versions, limit).await
    }

    async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>> {
        self.journal.last_version(stream).await
    }

    async fn receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.journal.receipt(key).await
    }

    async fn commit(&self, append: &Append<'_>) -> Result<()> {
        if self.is_down.load(Relaxed) {
            return Err(Error::new(ErrorKind::Unavailable, "it timed out"));
        }
        let rival = self.rivals.lock().unwrap().pop();
        if let Some(id) = rival {
            let version = self.last_version(&talk(id)).await?.unwrap_or(0) + 1;
            self.journal.append(&[said(id, version, "x")]).await?;
        }
        self.journal.commit(append).await?;
        match self.lost_replies.swap(0, Relaxed) {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::Unavailable, "the reply was lost")),
        }
    }

    async fn rewrite(&self, events: &[Event]) -> Result<()> {
        self.journal.rewrite(events).await
    }

    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>> {
        self.journal.streams(cursor).await
    }
}

pub async fn engine_on(app: App, journal: Arc<dyn Journal>) -> (Engine, Arc<FaultyJournal>) {
    let journal = Arc::new(FaultyJournal {
        journal,
        rivals: Mutex::default(),
        lost_replies: 0.into(),
        is_down: false.into(),
    });
    let builder = Engine::builder(app, Arc::new(MemoryStore::new())).journal(journal.clone());
    (builder.provision().fold_after_commands().start().await.unwrap(), journal)
}

pub async fn in_memory(app: App) -> (Engine, Arc<FaultyJournal>) {
    engine_on(app, Arc::new(MemoryJournal::default())).await
}

pub async fn on_every_journal(test: impl AsyncFn(&Engine, &FaultyJournal)) {
    with_every_journal(async |journal| {
        let (engine, journal) = engine_on(App::new().fold(Words::BY_STREAM), journal).await;
        Box::pin(test(&engine, &journal)).await;
    })
    .await;
}
