//! The workers that move cursors. Only one leads each lane, but nothing rests on that: a fold has its
//! checkpoints, and a script's cursor moves on a condition in its own transaction.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tokio_postgres::{Client, Transaction};

use super::cursor::{Cursor, LONGEST_PAUSE};
use super::{Lane, Lanes, guarded};
use crate::journal::{Journal, Place};
use crate::postgres::{Topic, arguments, commit, field, sort};
use crate::registry::Flag;
use crate::registry::Role;
use crate::{Error, Event, Result, Script};

const BATCH: usize = 2000;
/// How often an idle lane looks whether its cursor has been rewound.
const CURSOR_PAUSE: Duration = Duration::from_secs(2);
/// By default the server would keep the locks of a machine that has vanished for two hours.
const NOTICE_DEATH: &str = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; SET tcp_user_timeout = 30000";
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// How far a [`catch_up`](Lanes::catch_up) or a [`rerun`](Lanes::rerun) got.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Followed {
    /// How many events this worker took, counted once for each lane.
    pub events: u64,
    /// Why lanes stopped short.
    pub halted: Vec<String>,
}

struct Worker<'a> {
    lanes: Lanes<'a>,
    lane: Lane<'a>,
    batch_size: usize,
    until_idle: bool,
    followed: Followed,
    /// Changes with each append that is notified.
    woken: watch::Receiver<()>,
}

impl<'a> Lanes<'a> {
    /// Feeds every projection that is not inline, until this future is dropped or an error needs a
    /// person. Run it on any number of machines: one leads each lane, and another takes over if it dies.
    pub async fn follow(&self) -> Result<()> {
        self.run(self.followed(), BATCH, false).await.map(drop)
    }

    /// Like [`follow`](Self::follow), until each lane has nothing left to read, or is halted.
    pub async fn catch_up(&self) -> Result<Followed> {
        self.run(self.followed(), BATCH, true).await
    }

    /// Rewinds a projection's cursor to a position, or with 0 to the start, and catches up again.
    /// A script sees those events again. A fold's checkpoints keep it from counting them twice.
    pub async fn rerun(&self, name: &str, position: i64, batch_size: usize) -> Result<Followed> {
        let lane = self
            .lane(name)?
            .ok_or_else(|| Error::misuse(format_args!("`{name}` is inline, and has no cursor to rewind")))?;
        self.prepare().await?;
        let place =
            if position <= 0 { Some(Place::default()) } else { self.journal.place_before(position).await? };
        let place = place.ok_or_else(|| {
            Error::misuse(format_args!("the journal has nothing from position {position} on"))
        })?;
        self.settle_cursor(lane, Some(place)).await?;
        self.run(vec![lane], batch_size.max(1), true).await
    }

    pub(crate) async fn prepare(&self) -> Result<()> {
        self.engine.records.env.retry(|| self.journal.provision()).await?;
        Box::pin(self.engine.registrar().register(Role::Worker, None)).await
    }

    async fn run(&self, lanes: Vec<Lane<'a>>, batch_size: usize, until_idle: bool) -> Result<Followed> {
        self.prepare().await?;
        let (mut workers, woken) = (Vec::new(), watch::Sender::new(()));
        for lane in lanes {
            workers.push(Box::pin(
                Worker {
                    lanes: *self,
                    lane,
                    batch_size,
                    until_idle,
                    followed: Followed::default(),
                    woken: woken.subscribe(),
                }
                .run(),
            ));
        }
        let mut total = Followed::default();
        let all = tokio::select! {
            biased;
            all = futures_util::future::try_join_all(workers) => all?,
            never = Box::pin(self.journal.postgres.listen(Topic::Events, &woken)), if !until_idle => match never {},
        };
        for Followed { events, halted } in all {
            total.events += events;
            total.halted.extend(halted);
        }
        Ok(total)
    }
}

impl Worker<'_> {
    async fn run(mut self) -> Result<Followed> {
        let mut failures = 0_u32;
        loop {
            let before = self.followed.events;
            let Err(error) = self.lead().await else { return Ok(self.followed) };
            failures = if self.followed.events > before { 0 } else { failures + 1 };
            if !error.is_transient() || (self.until_idle && failures > 5) {
                return Err(error.context(self.lane.name()));
            }
            tracing::warn!(lane = self.lane.name(), %error, "trying again");
            sleep(RETRY_PAUSE * failures.min(20)).await;
        }
    }

    /// The lead lasts as long as one connection.
    async fn lead(&mut self) -> Result<()> {
        let (lanes, lane, journal) = (self.lanes, self.lane, self.lanes.journal);
        let mut client = journal.postgres.connect().await?;
        client.batch_execute(NOTICE_DEATH).await.map_err(sort)?;
        let mut cursor = lanes.settle_cursor(lane, None).await?;
        while !field::<bool>(
            &client.query_one("SELECT pg_try_advisory_lock($1)", &[&cursor.lock]).await.map_err(sort)?,
            0,
        )? {
            sleep(RETRY_PAUSE).await;
            if self.until_idle {
                cursor = lanes.settle_cursor(lane, None).await?;
                if cursor.halted.is_some() || !journal.look_after(cursor.place).await?.has_more {
                    self.followed.halted.extend(cursor.halted);
                    return Ok(());
                }
            }
        }
        let (mut pause, mut read_at, mut has_caught_up) = (Duration::ZERO, None::<Instant>, false);
        loop {
            if client.is_closed() {
                return Err(Error::unavailable("the connection was lost"));
            }
            if read_at.is_none_or(|at| at.elapsed() > CURSOR_PAUSE) {
                (cursor, read_at) = (lanes.settle_cursor(lane, None).await?, Some(Instant::now()));
            }
            self.woken.mark_unchanged();
            let outlook = journal.look_after(cursor.place).await?;
            if !outlook.has_more && !std::mem::replace(&mut has_caught_up, true) {
                self.declare_complete(cursor.place).await?;
            }
            if outlook.is_ready {
                let Some(moved) = self.step(&mut client, cursor.clone()).await? else {
                    read_at = None;
                    continue;
                };
                (cursor, pause) = (moved, Duration::ZERO);
            } else {
                pause = (pause * 2).clamp(Duration::from_millis(1), LONGEST_PAUSE);
            }
            if self.until_idle && (!outlook.has_more || (outlook.is_ready && cursor.halted.is_some())) {
                self.followed.halted.extend(cursor.halted);
                return Ok(());
            }
            if cursor.halted.is_some() {
                sleep(CURSOR_PAUSE).await;
            } else if !outlook.has_more {
                let _ = timeout(lanes.engine.lane_poll, self.woken.changed()).await;
                pause = Duration::ZERO;
            } else if !pause.is_zero() {
                sleep(pause).await;
            }
        }
    }

    /// A cursor starts at the start, so a fold at the end needs no backfill.
    async fn declare_complete(&self, place: Place) -> Result<()> {
        let (engine, catalog) = (self.lanes.engine, self.lanes.engine.registry.catalog().await?);
        let Some(entry) = catalog.projections.get(self.lane.name()).filter(|entry| !entry.is_dropped) else {
            return Ok(());
        };
        let flags = engine.registry.flags(entry.generation, &[Flag::Incomplete]).await?;
        if flags.iter().any(|seen| seen.raised().is_some())
            && self.lanes.cursor(self.lane).await?.place >= place
        {
            engine.registry.clear(&flags).await?;
        }
        Ok(())
    }

    /// Takes one batch. Gives the cursor after it, or `None` if somebody else has moved that.
    async fn step(&mut self, client: &mut Client, mut cursor: Cursor) -> Result<Option<Cursor>> {
        let (lanes, lane, postgres) = (self.lanes, self.lane, &self.lanes.journal.postgres);
        let mut transaction = crate::postgres::transaction(client).await?;
        let (from, limit) = (cursor.place, self.batch_size);
        let read = |lent: crate::postgres::Postgres| async move {
            // Held until the batch is done, so that nothing is forgotten while its old form is in hand.
            lent.query("SELECT pg_advisory_xact_lock_shared($1)", arguments![postgres.lock_for("batches")])
                .await?;
            lanes.journal.beside(&lent).read_after(from, limit).await
        };
        let (places, events): (Vec<_>, Vec<_>) = postgres.lend(&transaction, read).await?.into_iter().unzip();
        let (done, failure) = match lane {
            Lane::Fold(fold, _) => self.fold(fold, events).await?,
            Lane::Script(script) => self.script(script, &mut transaction, &events).await?,
        };
        cursor.place = places[..done].last().copied().unwrap_or(from);
        cursor.halted = failure
            .as_ref()
            .zip(places.get(done))
            .map(|(_, place)| format!("`{}` is halted at position {}", lane.name(), place.position));
        if let Some((halted, error)) = cursor.halted.as_ref().zip(failure) {
            tracing::warn!(%error, "{halted}");
        }
        let saved =
            postgres.lend(&transaction, |lent| async move { lanes.save(lane, &lent, cursor).await }).await?;
        if saved.is_some() {
            commit(transaction).await?;
            self.followed.events += done as u64;
        }
        Ok(saved)
    }

    /// Gives how many of the events are done, and why the next is not.
    async fn fold(&self, fold: usize, events: Vec<Event>) -> Result<(usize, Option<Error>)> {
        let (engine, count) = (self.lanes.engine, events.len());
        let report = engine
            .pipeline()
            .apply(engine.router.route(events.into_iter().map(Into::into)).for_folds(&[fold]), None)
            .await;
        match report
            .failures()
            .min_by_key(|(verdict, error)| (!error.is_transient(), verdict.input.unwrap_or(usize::MAX)))
        {
            None => Ok((count, None)),
            Some((_, error)) if error.is_transient() => Err(error.clone()),
            Some((verdict, error)) => Ok((verdict.input.unwrap_or(0), Some(error.clone().context(verdict)))),
        }
    }

    /// After a failure it tries half as many, until one event alone is to blame.
    async fn script(
        &self,
        script: &dyn Script,
        transaction: &mut Transaction<'_>,
        events: &[Event],
    ) -> Result<(usize, Option<Error>)> {
        let mut count = events.len();
        while count > 0 {
            let savepoint = transaction.transaction().await.map_err(sort)?;
            let attempt = async move {
                guarded(script, script.apply(&savepoint, &self.lanes.lift(&events[..count])?)).await?;
                commit(savepoint).await
            };
            match attempt.await {
                Ok(()) => break,
                Err(error) if error.is_transient() => return Err(error),
                Err(error) if count == 1 => return Ok((0, Some(error))),
                Err(_) => count /= 2,
            }
        }
        Ok((count, None))
    }
}
