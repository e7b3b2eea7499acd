//! The two transactions that write events: an append with its inline projections, and forgetting.

use tokio_postgres::Transaction;

use super::{Lane, Lanes, guarded};
use crate::journal::{Append, Place};
use crate::outbox::{Dispatcher, PostCommit};
use crate::postgres::{Topic, arguments, commit, sort};
use crate::stage::FailurePolicy;
use crate::{Error, Event, Result, StreamId};

impl Lanes<'_> {
    /// Appends events and runs the [inline](crate::App::inline) projections, all or nothing.
    ///
    /// Gives the place to [wait for](Self::wait_for).
    pub async fn append(&self, events: &[Event]) -> Result<Place> {
        self.commit(&Append::new(events)).await
    }

    pub(crate) async fn commit(&self, append: &Append<'_>) -> Result<Place> {
        if self.inline().is_empty() {
            let place = self.journal.append_placed(append).await?;
            self.journal.postgres.notify(Topic::Events).await;
            return Ok(place);
        }
        self.check_inline().await?;
        let mut client = self.journal.postgres.borrow().await?;
        let transaction = crate::postgres::transaction(&mut client).await?;
        let (place, committed) = self.append_inside(&transaction, append).await?;
        commit(transaction).await?;
        drop(client);
        self.journal.postgres.notify(Topic::Events).await;
        self.engine.dispatch(committed, None).await;
        Ok(place)
    }

    /// Like [`append`](Self::append), in your transaction, which must be `READ COMMITTED` and in the
    /// journal's database. After an error it is as it was, and can go on.
    ///
    /// Effects of inline folds are left to the job workers, and no tap is called.
    pub async fn append_in(&self, transaction: &mut Transaction<'_>, events: &[Event]) -> Result<Place> {
        self.check_inline().await?;
        let savepoint = transaction.transaction().await.map_err(sort)?;
        let place = self.append_for_caller(&savepoint, &Append::new(events)).await?;
        commit(savepoint).await.map(|()| place)
    }

    /// For a transaction whose commit is the caller's, so that nothing can be done after that.
    pub(crate) async fn append_for_caller(
        &self,
        transaction: &Transaction<'_>,
        append: &Append<'_>,
    ) -> Result<Place> {
        let (place, committed) = self.append_inside(transaction, append).await?;
        self.journal.postgres.notify_in(transaction, Topic::Events).await?;
        if let Some(store) =
            self.store.filter(|_| committed.has_jobs_for_workers || !committed.batches.is_empty())
        {
            store.postgres.notify_in(transaction, Topic::Jobs).await?;
        }
        Ok(place)
    }

    /// Outside the transaction, which must not hold the locks of a first use. Only once, since a
    /// caller who holds locks must not wait for the pool.
    pub(crate) async fn check_inline(&self) -> Result<()> {
        let check = || async {
            self.journal.era().await?;
            for lane in self.inline() {
                if let Lane::Script(_) = lane {
                    self.settle_cursor(lane, None).await?;
                }
            }
            Ok(())
        };
        self.journal.inline_checked.get_or_try_init(check).await.copied()
    }

    /// After any error but a wrong version, the caller must roll back.
    async fn append_inside(
        &self,
        transaction: &Transaction<'_>,
        append @ Append { events, .. }: &Append<'_>,
    ) -> Result<(Place, PostCommit)> {
        let inline = self.inline();
        let folds: Vec<_> = inline
            .iter()
            .filter_map(|lane| if let Lane::Fold(fold, _) = lane { Some(*fold) } else { None })
            .collect();
        if self.store.is_none() && !folds.is_empty() {
            return Err(Error::misuse("an inline fold needs a Postgres store in the journal's database"));
        }
        let write = |lent| async move {
            let place = self.journal.beside(&lent).append_placed(append).await?;
            let mut committed = PostCommit::default();
            if !folds.is_empty() {
                let appended = |mut event: Event| {
                    event.appended_at.0 = Some(self.engine.records.env.now());
                    event.into()
                };
                // One batch for all folds, so that its rows are locked in one order.
                let batch = self
                    .engine
                    .router
                    .route(events.iter().cloned().map(appended))
                    .for_folds(&folds)
                    .with_policy(FailurePolicy::ReportOnly);
                let engine = self.engine_in(&lent);
                engine.pipeline().apply(batch, None).await.into_result()?;
                committed = engine.outbox.take_committed();
            }
            Ok::<_, Error>((place, committed))
        };
        let appended = self.journal.postgres.lend(transaction, write).await?;
        for lane in inline {
            if let Lane::Script(script) = lane {
                guarded(script, script.apply(transaction, &self.lift(events)?)).await?;
            }
        }
        Ok(appended)
    }

    pub(super) fn lift(&self, events: &[Event]) -> Result<Vec<Event>> {
        events
            .iter()
            .map(|event| self.engine.app.shapes.lift(event).map(std::borrow::Cow::into_owned))
            .collect()
    }

    /// Like [`Engine::forget`](crate::Engine::forget), in one transaction that also has the scripts
    /// forget. It waits for the batches that are under way, and no other starts until it ends.
    ///
    /// A store in another database is brought up to date after that transaction, step by step.
    pub async fn forget(&self, stream: &StreamId) -> Result<u64> {
        let postgres = &self.journal.postgres;
        self.journal.era().await?;
        let lacks = |name: &String| self.engine.app.scripts.iter().all(|script| script.name() != name);
        if let Some((name, _)) = self.script_cursors().await?.iter().find(|(name, _)| lacks(name)) {
            return Err(crate::admin::out_of_reach(name));
        }
        let mut client = postgres.connect().await?;
        let transaction = crate::postgres::transaction(&mut client).await?;
        let erase = |lent: crate::postgres::Postgres| async move {
            lent.query("SELECT pg_advisory_xact_lock($1)", arguments![postgres.lock_for("batches")]).await?;
            let head = "SELECT FROM {s}.rowfold_streams WHERE stream = $1 FOR UPDATE";
            lent.query(head, arguments![crate::postgres::escape(&stream.to_text())]).await?;
            let engine = self.engine_in(&lent);
            let erased = engine.eraser().erase_events(stream).await?;
            if self.store.is_some() {
                Box::pin(engine.eraser().erase_traces(stream, &erased)).await?;
            }
            Ok::<_, Error>(erased)
        };
        let erased = postgres.lend(&transaction, erase).await?;
        for script in self.engine.app.scripts.iter().filter(|_| !erased.events.is_empty()) {
            guarded(&**script, script.forget(&transaction, &erased.events)).await?;
        }
        commit(transaction).await?;
        if self.store.is_none() {
            Box::pin(self.engine.eraser().erase_traces(stream, &erased)).await?;
        }
        Ok(erased.events.len() as u64)
    }
}
