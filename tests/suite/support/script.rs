//! A Postgres script for tests that need one to exist, but not to do anything.

use rowfold::tokio_postgres::Transaction;
use rowfold::{BoxError, Event, Script};

pub struct Idle;

#[rowfold::async_trait]
impl Script for Idle {
    fn name(&self) -> &str {
        "idle"
    }

    async fn apply(&self, _: &Transaction<'_>, _: &[Event]) -> Result<(), BoxError> {
        Ok(())
    }
}
