//! The engine's methods for commands.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::events::StreamReader;
use super::fact::Facts;
use super::repository::Repository;
use super::writer::Writer;
use super::{Aggregate, CommandCounts, EventPage, EventQuery, Executed, Loaded, Request, stream_of};
#[cfg(doc)]
use crate::ErrorKind;
use crate::{Engine, Error, Event, Result, StreamId, Trace};

impl Engine {
    /// Runs a command, and appends its events once.
    ///
    /// The error is [`Refused`](ErrorKind::Refused) if the aggregate declines it,
    /// [`WrongVersion`](ErrorKind::WrongVersion) if a pinned version is stale, and
    /// [`Contended`](ErrorKind::Contended) after ten conflicts. After
    /// [`Unavailable`](ErrorKind::Unavailable), or if this future is dropped, it may have been committed:
    /// send it again with the same [id](Request::id).
    pub async fn execute<A: Aggregate>(
        &self,
        aggregate: &A,
        request: Request<A::Command>,
    ) -> Result<Executed<A::State>> {
        let repository = Repository::new(self, aggregate)?;
        let executed = Box::pin(repository.execute(request, Writer::of(self))).await?;
        if repository.spec.is_state_stored() {
            self.outbox.flush(self, None).await;
        } else {
            self.fold_after_command(&executed.events).await;
        }
        Ok(executed)
    }

    /// Like [`execute`](Self::execute), under one savepoint of your transaction, which must be
    /// `READ COMMITTED` and in the journal's database. It sees that transaction's own appends, and never
    /// sleeps. After an error the transaction is as it was, and can go on.
    #[cfg(feature = "postgres")]
    pub async fn execute_in<A: super::Aggregate>(
        &self,
        transaction: &mut tokio_postgres::Transaction<'_>,
        aggregate: &A,
        request: super::Request<A::Command>,
    ) -> Result<super::Executed<A::State>> {
        use crate::store::PostgresStore;
        let lanes = (!aggregate.spec().is_state_stored()).then(|| self.lanes()).transpose()?;
        let postgres = match lanes {
            Some(lanes) => lanes.check_inline().await.map(|()| &lanes.journal.postgres)?,
            None => &PostgresStore::required(&*self.records.store)?.postgres,
        };
        let savepoint = transaction.transaction().await.map_err(crate::postgres::sort)?;
        let within = &savepoint;
        let execute = |lent| async move {
            let engine = match lanes {
                Some(lanes) => lanes.engine_in(&lent),
                None => self.in_transaction(std::sync::Arc::new(PostgresStore::new(lent)), None),
            };
            let writer = lanes.map_or(Writer::of(&engine), |lanes| Writer::Transaction(lanes, within));
            Box::pin(Repository::new(&engine, aggregate)?.execute(request, writer)).await
        };
        let executed = postgres.lend(&savepoint, execute).await?;
        if lanes.is_none() && !executed.events.is_empty() {
            postgres.notify_in(&savepoint, crate::postgres::Topic::Jobs).await?;
        }
        crate::postgres::commit(savepoint).await.map(|()| executed)
    }

    /// The state of the aggregate's stream with this id. One that has no events is in its initial state.
    pub async fn load<A: Aggregate>(&self, aggregate: &A, stream_id: &str) -> Result<Loaded<A::State>> {
        let repository = Repository::new(self, aggregate)?;
        Ok(Box::pin(repository.load(&stream_of(&repository.spec.kind, stream_id)?, None)).await?.loaded)
    }

    /// The state that a stream had when it had this many events.
    pub async fn load_at<A: Aggregate>(
        &self,
        aggregate: &A,
        stream_id: &str,
        version: u64,
    ) -> Result<Loaded<A::State>> {
        let repository = Repository::new(self, aggregate)?;
        if repository.spec.is_state_stored() {
            return Err(Error::input("a state-stored aggregate keeps no earlier state"));
        }
        let stream = stream_of(&repository.spec.kind, stream_id)?;
        match Box::pin(repository.replay(&stream, None, version)).await?.loaded {
            loaded if loaded.version == version => Ok(loaded),
            Loaded { version: last, .. } => {
                Err(Error::input(format_args!("`{stream}` is only at version {last}, not {version}")))
            }
        }
    }

    /// A page of one stream's events.
    pub async fn events(&self, stream: &StreamId, query: &EventQuery) -> Result<EventPage> {
        StreamReader { app: &self.app, upstream: &self.upstream }.query(stream, query).await
    }

    /// Appends an event that belongs to no aggregate, as the only one of the stream `<kind>#<id>`. So the
    /// id makes a repeat harmless, and folds take it exactly once. The event is an enum, as an aggregate's
    /// is.
    ///
    /// Another event under the same id is [refused](ErrorKind::Refused).
    pub async fn record_fact<E: Serialize + DeserializeOwned + Sync>(
        &self,
        kind: &str,
        id: &str,
        event: &E,
        trace: Trace,
    ) -> Result<Executed<()>> {
        let facts = Facts { app: &self.app, upstream: &self.upstream, writer: Writer::of(self) };
        let recorded = facts.record(stream_of(kind, id)?, event, trace).await?;
        self.command_counters
            .count(kind, "fact", |counts| counts.duplicates += u64::from(recorded.is_duplicate));
        self.fold_after_command(&recorded.events).await;
        Ok(recorded)
    }

    /// The events are safe in the journal, so a failure here is only lag.
    async fn fold_after_command(&self, events: &[Event]) {
        if self.folds_after_commands
            && !self.records.env.is_in_transaction
            && let Err(error) = self.apply_batch(events.to_vec()).await.into_result()
        {
            tracing::warn!(%error, "the folds are behind a command");
        }
    }

    /// The counters so far, in order of aggregate and command.
    pub fn command_counts(&self) -> Vec<CommandCounts> {
        self.command_counters.all()
    }

    /// Has a meter report the [counters](Self::command_counts), as `rowfold.command.retries`, `.backoff`,
    /// `.exhausted` and `.duplicates`, with the attributes `aggregate` and `command`.
    #[cfg(feature = "opentelemetry")]
    pub fn observe_commands(&self, meter: &opentelemetry::metrics::Meter) {
        super::telemetry::observe(&self.command_counters, meter);
    }
}
