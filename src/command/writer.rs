//! Where a command's events are committed: on their own, or in the caller's Postgres transaction.

#[cfg(feature = "postgres")]
use tokio_postgres::Transaction;

use crate::journal::Append;
use crate::{Engine, Event, Result};

#[derive(Clone, Copy)]
pub(super) enum Writer<'a> {
    Alone(&'a Engine),
    #[cfg(feature = "postgres")]
    Within(crate::lanes::Lanes<'a>, &'a Transaction<'a>),
}

impl Writer<'_> {
    /// On Postgres, inline projections commit with the events.
    pub async fn commit(self, append: &Append<'_>) -> Result<()> {
        match self {
            Self::Alone(engine) => {
                #[cfg(feature = "postgres")]
                if let Ok(lanes) = engine.lanes() {
                    return Box::pin(lanes.commit(append)).await.map(drop);
                }
                engine.journal()?.commit(append).await
            }
            #[cfg(feature = "postgres")]
            Self::Within(lanes, transaction) => {
                Box::pin(lanes.append_inside(transaction, append)).await.map(drop)
            }
        }
    }
}

impl Engine {
    /// The events are safe in the journal, so a failure here is only lag.
    pub(super) async fn fold_after_command(&self, events: &[Event]) {
        if self.folds_after_commands
            && !self.is_in_transaction
            && let Err(error) = self.apply_batch(events.to_vec()).await.into_result()
        {
            tracing::warn!(%error, "the folds are behind a command");
        }
    }

    /// Like [`execute`](Self::execute), under one savepoint of your transaction, which must be
    /// `READ COMMITTED` and in the journal's database. It sees that transaction's own appends, and never
    /// sleeps. After an error the transaction is as it was, and can go on.
    #[cfg(feature = "postgres")]
    pub async fn execute_in<A: super::Aggregate>(
        &self,
        transaction: &mut Transaction<'_>,
        aggregate: &A,
        request: super::Request<A::Command>,
    ) -> Result<super::Executed<A::State>> {
        use super::execute::Keeper;
        use crate::store::PostgresStore;

        let lanes = aggregate.spec().outbox.is_none().then(|| self.lanes()).transpose()?;
        let postgres = match lanes {
            Some(lanes) => lanes.check_inline().await.map(|()| &lanes.journal.postgres)?,
            None => {
                &self
                    .postgres_store()
                    .ok_or_else(|| crate::Error::misuse("this needs a Postgres store"))?
                    .postgres
            }
        };
        let savepoint = transaction.transaction().await.map_err(crate::postgres::sort)?;
        let within = &savepoint;
        let execute = |lent| async move {
            let engine = match lanes {
                Some(lanes) => lanes.engine_in(&lent),
                None => self.fork(std::sync::Arc::new(PostgresStore::new(lent)), None),
            };
            let writer = lanes.map_or(Writer::Alone(&engine), |lanes| Writer::Within(lanes, within));
            Box::pin(Keeper::new(&engine, aggregate)?.execute(request, writer)).await
        };
        let executed = postgres.lend(&savepoint, execute).await?;
        crate::lanes::commit(savepoint).await.map(|()| executed)
    }
}
