//! Projections that run their own SQL on Postgres.

use async_trait::async_trait;
use tokio_postgres::Transaction;

use super::Event;
use crate::BoxError;

/// A projection that runs your own SQL, on your own tables in the journal's database.
///
/// It runs in the transaction that moves its cursor, or [inline](crate::App::inline) in the one that
/// appends, so each event takes effect once. Do nothing in it that a rollback would not undo.
#[async_trait]
pub trait Script: Send + Sync + 'static {
    /// Its name, which names its cursor.
    fn name(&self) -> &str;

    /// Takes the next events of the whole journal, each stream's in version order. An error halts
    /// this projection at the first event that fails by itself.
    async fn apply(&self, transaction: &Transaction<'_>, events: &[Event]) -> Result<(), BoxError>;

    /// Removes from your tables what these events no longer say. They are all of one stream, in their
    /// erased form. Until you write this, nothing can be forgotten.
    async fn forget(&self, _transaction: &Transaction<'_>, _erased: &[Event]) -> Result<(), BoxError> {
        Err("it has no `forget`, so its tables would keep the data".into())
    }

    /// Whether it passes over what the journal has when an engine first starts with it. It still gets older events
    /// that an open transaction was holding back from readers then.
    fn starts_now(&self) -> bool {
        false
    }
}
