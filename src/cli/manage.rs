//! `init`, `status`, `drop` and `watermark`: a projection's life in a store.

use super::Exit;
use super::output::{counted, span, tell};
use super::session::{Session, Tables, warn_unless_live};
use crate::history::Status;
use crate::projection::replaced_by;
use crate::registry::{HOT_ROW, Role, script_cursor};
use crate::time::Timestamp;
use crate::{App, Engine, Item, Result, Value};

pub(super) async fn init(session: &Session, app: App) -> Result<Exit> {
    print_status(session, &register(session, session.with_views(app)?).await?).await
}

/// Creates the store and the journal, and adds the projections that the store lacks.
pub(super) async fn register(session: &Session, app: App) -> Result<Engine> {
    session.config.check_for_loops(&app)?;
    if let Some(journal) = session.config.open_journal(&app, true).await? {
        journal.provision().await?;
        session.config.events.iter().for_each(|url| tell("note", format_args!("the journal {url} is ready")));
    }
    let engine = session.engine(app, Role::Admin, Tables::IfNamed).await?;
    if let Ok(lanes) = engine.lanes() {
        lanes.prepare().await?;
    }
    Ok(engine)
}

pub(super) async fn status(session: &Session, app: App) -> Result<Exit> {
    print_status(session, &session.bare_engine(app).await?).await
}

async fn print_status(session: &Session, engine: &Engine) -> Result<Exit> {
    let (all, store) = (engine.status().await?, session.config.store.to_string());
    let catalog = engine.registry.catalog().await?;
    let line = |Status {
                    name,
                    table,
                    state,
                    backfilled,
                    pending,
                    pending_rows_done,
                    lag,
                    halted,
                    parked,
                    rejected,
                    late,
                    watermark,
                    clock,
                    reason,
                    has_hot_row,
                }: &Status| {
        let kind = (!name.is_empty()).then_some(if table.is_some() { "view" } else { "fold" });
        let line =
            Item::new().with("name", kind.map(|_| name)).with("kind", kind).with("table", table.as_ref());
        let line = line.with("state", kind.map(|_| state.to_string())).with("backfilled", *backfilled);
        let line = match session.options.json {
            true => line.with("reason", reason.as_ref()).with("lag_seconds", lag.map(|lag| lag.as_secs())),
            false => {
                let tables = Vec::from_iter(catalog.tables_behind(name));
                let line = if tables.len() > 1 { line.with("table", tables.join(", ")) } else { line };
                line.with("name", kind.map_or("(undecodable records)", |_| name)).with("lag", lag.map(span))
            }
        };
        let line = match session.options.json {
            true => line
                .with("has_hot_row", *has_hot_row)
                .with("pending", *pending)
                .with("pending_rows_done", *pending_rows_done),
            false if all.iter().any(|status| status.pending > 0) => line.with(
                "pending",
                (*pending > 0).then(|| {
                    format!("{}, {} done", counted(*pending, "change"), counted(*pending_rows_done, "row"))
                }),
            ),
            false => line,
        };
        line.with("halted", *halted)
            .with("parked", *parked)
            .with("rejected", *rejected)
            .with("watermark", watermark.map(|at| at.to_string()))
            .with("late", watermark.map(|_| *late))
            .with("clock", clock.map(|at| at.to_string()))
    };
    let jobs = engine.job_counts().await?;
    let lanes = match engine.lanes() {
        Ok(lanes) => lanes.status().await?,
        Err(_) => Vec::new(),
    };
    let lanes = lanes.into_iter().map(|lane| super::lanes::status_line(lane, session.options.json));
    if session.options.json {
        session.out.line(
            Item::new()
                .with("store", store)
                .with("jobs", super::jobs::counts_item(jobs))
                .with("lanes", lanes.map(Value::from).collect::<Vec<_>>())
                .with("projections", all.iter().map(line).map(Value::from).collect::<Vec<_>>()),
        );
        return Ok(Exit::Done);
    }
    session.out.line(format_args!(
        "{store} has {}",
        counted(all.iter().filter(|status| !status.name.is_empty()).count() as u64, "projection")
    ));
    session.out.listing(all.iter().map(line));
    if lanes.len() > 0 {
        session.out.line("");
        session.out.listing(lanes);
    }
    super::jobs::counts_line(jobs).iter().for_each(|line| session.out.line(format_args!("\n{line}")));
    session.out.finish()?;
    for Status { name, .. } in all.iter().filter(|status| status.has_hot_row) {
        tell("note", format_args!("`{name}`: {HOT_ROW}"));
    }
    for status in all.iter().filter(|status| status.reason.is_some()) {
        warn_unless_live(engine, &status.name).await?;
    }
    Ok(Exit::Done)
}

pub(super) async fn drop(session: &Session, app: App, name: &str) -> Result<Exit> {
    let engine = session.bare_engine(app).await?;
    let mut catalog = engine.registry.catalog().await?;
    // It is refused below if it has readers, so there is nothing to ask.
    let (has_readers, entry) = (
        catalog.readers_of(name).count() > 0 && catalog.find_live(name).is_some(),
        catalog.projections.remove(name),
    );
    let is_script = engine.records.get_one(&script_cursor(name)).await?.is_some();
    if !has_readers && (entry.is_some() || is_script || engine.app.names().any(|known| known == name)) {
        let caution = if entry.is_some_and(|entry| entry.keeps_expired) {
            " Its totals of expired items cannot be rebuilt."
        } else {
            ""
        };
        session
            .confirm(&format!("Drop `{name}` and all its rows from {}?{caution}", session.config.store))?;
    }
    let rows = engine.drop_projection(name).await?;
    session.say(
        Item::new().with("name", name).with("rows", rows),
        format_args!("Dropped `{name}`, with {}", counted(rows, "row")),
    );
    let what =
        replaced_by(name).map_or(format!("`{name}`"), |view| format!("the new definition of `{view}`"));
    tell(
        "note",
        format_args!(
            "take {what} out of its views file or app too, or `init`, `replay` and `backfill` will add it again"
        ),
    );
    Ok(Exit::Done)
}

pub(super) async fn watermark(
    session: &Session,
    app: App,
    name: &str,
    to: Option<Timestamp>,
) -> Result<Exit> {
    let engine = session.engine(session.with_views(app)?, Role::Inspector, Tables::Unread).await?;
    let watermark = match to {
        Some(to) => Some(engine.advance_watermark(name, to).await?),
        None => engine.watermark(name).await?,
    };
    if watermark > to && to.is_some() {
        tell("note", "it was further already, and never goes back");
    }
    let shown = watermark.map(|watermark| watermark.to_string());
    let sentence = format!("The watermark of `{name}` is {}", shown.as_deref().unwrap_or("not set"));
    session.say(Item::new().with("name", name).with("watermark", shown), sentence);
    Ok(Exit::Done)
}
