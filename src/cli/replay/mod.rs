//! `replay`: one thread reads and routes, while this one commits the batch before.

mod flusher;
mod pricing;
mod reader;
mod summary;

use std::sync::Arc;
use std::time::Instant;

use flusher::Flusher;
use indicatif::ProgressBar;
use pricing::Pricing;
use reader::{Message, Places, Reader};
use summary::Totals;

use super::args::Replay;
use super::output::{counted, progress, tell};
use super::session::{Session, Tables};
use super::{Exit, warnings};
use crate::app::Target;
use crate::feed::{files, shards};
use crate::journal::Journal;
use crate::registry::Role;
use crate::spool::{Packed, Spool};
use crate::stage::Batch;
use crate::stage::FailurePolicy;
use crate::stage::Stream;
use crate::store::MeteredStore;
use crate::{App, Engine, Error, Event, Input, Outcome, Report, Result};

/// How many failures, and how many rejections, are spelled out.
const MOST_TOLD: u64 = 10;

struct Run<'a> {
    engine: &'a Engine,
    bar: ProgressBar,
    totals: Totals,
    pricing: Pricing,
    /// Events that came before their turn, by fold, stream and version.
    early: Spool<EarlyEvent>,
    /// How many of each have been shown, so that a flood of rejections hides no failure.
    failures_told: u64,
    rejections_told: u64,
}

/// An event that came before its turn in one fold.
#[derive(serde::Serialize, serde::Deserialize)]
struct EarlyEvent {
    fold: usize,
    event: Packed,
}

pub(super) async fn run(
    session: &Session,
    app: App,
    Replay { paths, batch_size, table, now }: Replay,
) -> Result<Exit> {
    let (app, files, started) = (session.with_views(app)?, files::expand(&paths)?, Instant::now());
    let is_read = |table: &str| {
        let name =
            session.config.sources.iter().find(|(_, real)| real == table).map_or(table, |(name, _)| name);
        !app.folds.is_empty() || app.tables().iter().any(|read| *read == name)
    };
    if let Some(table) = table.as_ref().filter(|table| !is_read(table)) {
        return Err(Error::misuse(format_args!("--table: no view reads `{table}`")));
    }
    let store = Arc::new(MeteredStore::new(session.store_for(&app, Role::Replay).await?));
    let engine = &session.engine_on(store.clone(), app, Role::Replay, Tables::Unread).await?;
    warnings::warn_of_the_text(engine);
    let shown = engine
        .pipeline()
        .pending_work()
        .advance_clocks(now.unwrap_or(engine.records.env.now()), None)
        .await?;
    if let Some(shown) = shown.filter(|shown| now.is_some_and(|now| now < *shown)) {
        return Err(Error::misuse(format_args!(
            "--now: the store's clock is at {shown}, and never goes back; use a new store"
        )));
    }
    let length = files
        .iter()
        .map(|file| file.metadata().ok().filter(std::fs::Metadata::is_file).map(|file| file.len()))
        .sum();
    let mut run = Run {
        engine,
        bar: progress(length),
        totals: Totals::default(),
        pricing: Pricing::start(store),
        early: Spool::default(),
        failures_told: 0,
        rejections_told: 0,
    };

    let table = table.map(|table| engine.router.real_name(&table).into());
    let reader =
        Arc::new(Reader { router: engine.router.clone(), files, table, batch_size: batch_size as usize });
    let mut messages = reader.clone().spawn(run.bar.clone())?;
    let (mut exit, mut flusher) = (Exit::Done, Flusher::new(engine.own_store())?);
    loop {
        let outcome = match flusher
            .next(&mut messages)
            .await?
            .ok_or_else(|| Error::unavailable("the reading thread stopped early"))?
        {
            Message::Batch(batch, places) => {
                run.commit(*batch, places.len(), Some((&reader, &places))).await.map(Ok)
            }
            Message::Pointer(pointer, place) => {
                match shards::reread(&pointer, engine.records.env.now()).await {
                    Ok(inputs) => {
                        let count = inputs.len();
                        run.totals.records += count as u64;
                        run.commit(
                            engine.router.route(inputs.into_iter().map(|input| reader.relabel(input))),
                            count,
                            None,
                        )
                        .await
                        .map(Ok)
                    }
                    Err(error) => Ok(Err(error.context(reader.name(place)))),
                }
            }
            Message::BadFile(error) => Ok(Err(error)),
            Message::End => break,
        };
        // The other files can still be read.
        if let Err(error) = outcome? {
            run.bar.suspend(|| tell("error", error));
            exit = Exit::Refused;
        }
    }
    run.feed_early_events(reader.batch_size).await?;
    run.totals.bill = std::mem::take(&mut run.pricing.bill);
    engine.pipeline().pending_work().finish_linked().await?;
    flusher.flush()?;
    for view in &engine.app.views {
        engine.registrar().expose_again(&view.name).await?;
    }
    run.bar.finish_and_clear();
    warnings::warn_of_the_items(engine);
    summary::print(session, engine, &run.totals, started.elapsed(), batch_size, exit == Exit::Refused)
        .await?;
    Ok(exit.max(Exit::failed_if(run.totals.counts.failed > 0)))
}

impl Run<'_> {
    async fn commit(
        &mut self,
        mut batch: Batch,
        inputs: usize,
        origin: Option<(&Reader, &Places)>,
    ) -> Result<()> {
        if origin.is_some() && self.engine.upstream.journal.is_none() {
            batch = batch.with_policy(FailurePolicy::ReturnEarlyEvents);
        }
        self.check_journal(&batch).await?;
        let mut report = self.engine.pipeline().apply(batch, None).await;
        if let Some((_, error)) = report.failures().find(|(_, error)| error.is_transient()) {
            return Err(error.clone().context("the replay stopped, and is safe to run again"));
        }
        self.pricing.add_batch(inputs as u64);
        self.keep_early_events(&mut report)?;
        self.tell_problems(&report, origin);
        self.totals.add(origin.map_or(0, |(_, places)| places.len()), report);
        if !self.bar.is_hidden() {
            self.bar.set_message(counted(self.totals.records, "record"));
        }
        Ok(())
    }

    /// They are spooled by fold, stream and version, so that they come back in their order.
    fn keep_early_events(&self, report: &mut Report) -> Result<()> {
        for letter in std::mem::take(&mut report.early) {
            if let (Some(Input::Event(event)), Target::Fold(fold)) =
                (letter.copy(), self.engine.app.target(&letter.projection)?)
            {
                let order = format!("{} {}\0{:020}", letter.projection, letter.subject, event.version);
                self.early.push(&order, &EarlyEvent { fold, event: Packed(event.to_item()) })?;
            }
        }
        Ok(())
    }

    fn tell_problems(&mut self, report: &Report, origin: Option<(&Reader, &Places)>) {
        let counts = report.counts();
        let has_failures_to_tell = counts.failed + counts.parked > 0 && self.failures_told < MOST_TOLD;
        if !has_failures_to_tell && (counts.rejected == 0 || self.rejections_told >= MOST_TOLD) {
            return;
        }
        let mut last_failed = None;
        for verdict in report.verdicts() {
            let is_rejection = matches!(verdict.outcome, Outcome::Rejected(_));
            let told = if is_rejection { &mut self.rejections_told } else { &mut self.failures_told };
            let Some((label, reason)) = verdict.outcome.problem().filter(|_| *told < MOST_TOLD) else {
                continue;
            };
            // What waits behind a stream's failure adds nothing to it.
            let subject = (verdict.projection, verdict.subject);
            if !is_rejection && last_failed.replace(subject) == Some(subject) {
                continue;
            }
            let place = origin
                .zip(verdict.input)
                .and_then(|((reader, places), input)| Some(reader.name(*places.get(input)?) + ": "));
            self.bar
                .suspend(|| tell(label, format_args!("{}{verdict}: {reason}", place.unwrap_or_default())));
            *told += 1;
        }
    }

    /// A Postgres journal is its own feed. A checkpoint beyond its end would pass over the events that
    /// get those versions later.
    async fn check_journal(&self, batch: &Batch) -> Result<()> {
        let Ok(lanes) = self.engine.lanes() else { return Ok(()) };
        let check = |stream: &Stream| {
            let (id, last) = (stream.id.clone(), stream.last_arrival());
            async move {
                match last > self.engine.records.env.retry(|| lanes.journal.last_version(&id)).await? {
                    true => Err(Error::misuse(format_args!(
                        "the journal has no version {} of `{id}`, and a replay appends nothing; append it and run `follow`, or replay into another store with no --events",
                        last.unwrap_or_default()
                    ))),
                    false => Ok(()),
                }
            }
        };
        futures_util::future::try_join_all(batch.streams.iter().map(check)).await.map(drop)
    }

    /// In order this time, so whatever still fails has a hole before it.
    async fn feed_early_events(&mut self, batch_size: usize) -> Result<()> {
        let (engine, mut early) = (self.engine, std::mem::take(&mut self.early).into_groups()?);
        while let events = early.firsts(batch_size)?
            && !events.is_empty()
        {
            for of_one_fold in events.chunk_by(|(_, a), (_, b)| a.fold == b.fold) {
                let events = of_one_fold.iter().filter_map(|(_, early)| Event::from_item(&early.event.0));
                let batch = engine.router.route(events.map(Input::Event));
                self.commit(batch.for_folds(&[of_one_fold[0].1.fold]), of_one_fold.len(), None).await?;
            }
        }
        Ok(())
    }
}
