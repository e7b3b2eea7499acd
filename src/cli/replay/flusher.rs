//! Lets many batches share one SQLite transaction, so that a page is written once for all of them.
//!
//! A replay acknowledges nothing until it ends, so a crash only means running it again.

use std::any::Any;
use std::time::{Duration, Instant};

use tokio::sync::mpsc::Receiver;

use crate::Result;
use crate::store::{SqliteStore, Store};

/// Other writers of the file wait for as long as this.
const LONGEST_HOLD: Duration = Duration::from_secs(1);
/// A feed that pauses for this long has its rows shown.
const LULL: Duration = Duration::from_millis(100);
const TURN_FOR_OTHERS: Duration = Duration::from_millis(2);

pub(super) struct Flusher<'a> {
    store: Option<&'a SqliteStore>,
    since: Instant,
}

impl<'a> Flusher<'a> {
    pub fn new(store: &'a dyn Store) -> Result<Self> {
        let store = (store as &dyn Any).downcast_ref::<SqliteStore>();
        store.map(SqliteStore::hold_commits).transpose()?;
        Ok(Self { store, since: Instant::now() })
    }

    /// Waits for the next message, and flushes if it is time to.
    pub async fn next<T>(&mut self, messages: &mut Receiver<T>) -> Result<Option<T>> {
        if self.store.is_some() && self.since.elapsed() > LONGEST_HOLD {
            self.flush()?;
            tokio::time::sleep(TURN_FOR_OTHERS).await;
        }
        match tokio::time::timeout(LULL, messages.recv()).await {
            Ok(message) => Ok(message),
            Err(_) => {
                self.flush()?;
                Ok(messages.recv().await)
            }
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.store.map(SqliteStore::flush).transpose()?;
        self.since = Instant::now();
        Ok(())
    }
}
