//! `follow`: a table's stream into the store, with no Lambda.

mod shard;
mod stream;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use shard::Totals;
use stream::Follower;

use super::args::Follow;
use super::output::{counted, progress, tell};
use super::session::{Session, Tables};
use super::signal::until_stopped;
use super::{Exit, warnings};
use crate::history::Vacuum;
use crate::registry::Role;
use crate::{App, Engine, Error, Item, Result, config};

/// A shard allows five reads a second, and Lambda may be using some of them.
const IDLE_PAUSE: Duration = Duration::from_millis(250);
/// How often it looks for the work that dead workers have left.
const BETWEEN_SWEEPS: Duration = Duration::from_secs(60);

pub(super) async fn run(
    session: &Session,
    app: App,
    Follow { mut tables, until_idle }: Follow,
) -> Result<Exit> {
    let app = session.with_views(app)?;
    if tables.is_empty() && app.reads_events() && session.config.postgres_journal().is_some() {
        if !app.views.is_empty() {
            tell("note", "this follows the journal alone; to feed the views, run `follow TABLE` beside it");
        }
        return super::lanes::follow(session, app, until_idle).await;
    }
    let vacuum = config::vacuum_from_env()?;
    let engine = &session.engine(app, Role::Worker, Tables::Needed).await?;
    let (router, events) =
        (&engine.router, session.config.events_table().filter(|_| !engine.app.folds.is_empty()));
    let read: Vec<_> = router.tables.iter().map(|table| &*table.real_name).chain(events).collect();
    if tables.is_empty() {
        tables = read.iter().map(|table| (*table).into()).collect();
    }
    let tables: indexmap::IndexSet<_> = tables.iter().map(|table| router.real_name(table)).collect();
    let may_hold_events = !engine.app.folds.is_empty() && events.is_none();
    if let Some(table) = tables.iter().find(|table| !read.contains(table) && !may_hold_events) {
        return Err(Error::misuse(format_args!(
            "nothing reads `{table}`; if a view knows it by another name, add --source NAME={table}"
        )));
    }
    if tables.is_empty() {
        return Err(Error::misuse(
            "name the table to follow, or give --events dynamodb://TABLE or postgres://...",
        ));
    }
    warnings::warn_of_the_text(engine);
    session.announce_targets(engine, |_| true);
    let (mut followers, mut totals, bar) = (Vec::new(), Totals::default(), progress(None));
    for table in tables {
        followers.push(Follower::open(engine, &session.config, table).await?);
    }

    let follow = async {
        let mut last_sweep = None::<Instant>;
        loop {
            let before = totals.records;
            if last_sweep.is_none_or(|last| last.elapsed() >= BETWEEN_SWEEPS) {
                last_sweep = Some(Instant::now());
                match engine.finish_pending_work().await {
                    Err(error) if error.is_transient() && !until_idle => bar
                        .suspend(|| tell("warning", format_args!("pending work is left for later: {error}"))),
                    result => result?,
                }
            }
            for follower in &mut followers {
                match follower.poll(&mut totals).await {
                    Err(error) if error.is_transient() && !until_idle => {
                        bar.suspend(|| tell("warning", format_args!("{error}; trying again")))
                    }
                    result => result?,
                }
            }
            bar.set_message(counted(totals.records, "record"));
            if until_idle && followers.iter().all(Follower::is_idle) {
                return Ok::<_, Error>(());
            }
            if totals.records == before {
                tokio::time::sleep(IDLE_PAUSE).await;
            }
        }
    };
    until_stopped(async {
        tokio::select! {
            result = follow => result,
            never = keep_vacuuming(engine, vacuum) => match never {},
        }
    })
    .await?;
    bar.finish_and_clear();
    warnings::warn_of_the_items(engine);
    let halted = followers.iter().map(Follower::halted_shards).sum::<u64>();
    let result = Item::from_serde(&totals.counts)?
        .with("records", totals.records)
        .with("gaps", totals.gaps)
        .with("halted_shards", halted);
    let sentence = format!(
        "Followed {}, with {} and {} halted",
        counted(totals.records, "record"),
        counted(totals.gaps, "gap"),
        counted(halted, "shard")
    );
    session.say(result, sentence);
    Ok(Exit::failed_if(halted + totals.gaps > 0))
}

/// It runs beside the shards, which would otherwise wait for a pass over the whole ledger.
async fn keep_vacuuming(engine: &Engine, options: Option<Vacuum>) -> Infallible {
    loop {
        if let Some(options) = &options
            && let Err(error) = engine.vacuum_if_due(options).await
        {
            tell("warning", format_args!("a vacuum has failed: {error}"));
        }
        tokio::time::sleep(BETWEEN_SWEEPS).await;
    }
}
