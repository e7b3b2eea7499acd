//! The commands for a Postgres journal: `follow`, `rerun` and `accept-restore`; and `forget`, for any
//! journal.

use super::Exit;
use super::output::{counted, progress, span, tell};
use super::session::{Session, Tables};
use crate::journal::{Blocker, PostgresJournal};
use crate::lanes::{Followed, LaneStatus};
use crate::registry::Role;
use crate::{App, Error, Item, Result, Value};

fn finish(session: &Session, Followed { events, halted }: Followed) -> Exit {
    halted.iter().for_each(|halted| tell("failed", halted));
    let result =
        Item::new().with("events", events).with("halted", halted.iter().map(Value::from).collect::<Vec<_>>());
    session.say(
        result,
        format_args!(
            "Followed {}, with {} halted",
            counted(events, "event"),
            counted(halted.len() as u64, "lane")
        ),
    );
    Exit::failed_if(!halted.is_empty())
}

pub(super) fn status_line(
    LaneStatus { name, position, behind, lag, blocker, halted }: LaneStatus,
    is_json: bool,
) -> Item {
    let line = Item::new().with("lane", name).with("position", position).with("behind", behind);
    let line = if is_json {
        line.with("lag_seconds", lag.map(|lag| lag.as_secs()))
    } else {
        line.with("lag", lag.map(span))
    };
    let describe = |Blocker { pid, name, database, age }| match is_json {
        true => Value::from(
            Item::new()
                .with("pid", pid)
                .with("name", name)
                .with("database", database)
                .with("seconds", age.map(|age| age.as_secs())),
        ),
        false => {
            let who = pid.map_or("prepared transaction".into(), |pid| format!("pid {pid}"));
            let age = age.map_or(String::new(), |age| format!(", open for {}", span(age)));
            format!("{who} `{name}` in {}{age}", database.unwrap_or_default()).into()
        }
    };
    line.with("held_back_by", blocker.map(describe)).with("halted", halted)
}

pub(super) async fn follow(session: &Session, app: App, until_idle: bool) -> Result<Exit> {
    let engine = session.engine(app, Role::Worker, Tables::Unread).await?;
    let (lanes, _bar) = (engine.lanes()?, progress(None).with_message("following"));
    let follow = async {
        if until_idle { lanes.catch_up().await.map(Some) } else { lanes.follow().await.map(|()| None) }
    };
    let followed = super::signal::until_stopped(follow).await?.flatten();
    Ok(followed.map_or(Exit::Done, |followed| finish(session, followed)))
}

pub(super) async fn rerun(
    session: &Session,
    app: App,
    name: &str,
    from: i64,
    batch_size: u32,
) -> Result<Exit> {
    let engine = session.engine(app, Role::Inspector, Tables::Unread).await?;
    let lanes = engine.lanes()?;
    if engine.app.scripts.iter().any(|script| script.name() == name) {
        session
            .confirm(&format!("Run the SQL of `{name}` again, for every event from position {from} on?"))?;
    }
    Ok(finish(session, lanes.rerun(name, from, batch_size as usize).await?))
}

pub(super) async fn accept_restore(session: &Session, app: &App) -> Result<Exit> {
    let postgres = session
        .config
        .postgres_journal()
        .ok_or_else(|| Error::misuse("name the journal with --events postgres://..."))?;
    let was_needed = PostgresJournal::new(postgres.clone(), app).accept_restore().await?;
    let sentence = if was_needed {
        "The restore is accepted: appends and lanes can go on"
    } else {
        "The journal has not moved to another cluster"
    };
    session.say(Item::new().with("accepted", was_needed), sentence);
    Ok(Exit::Done)
}

pub(super) async fn forget(session: &Session, app: App, stream: &str) -> Result<Exit> {
    let (engine, stream) = (session.engine(app, Role::Inspector, Tables::Unread).await?, stream.parse()?);
    session.confirm(&format!(
        "Erase what the events of `{stream}` say, and any state stored for it, for good?"
    ))?;
    let events = match engine.lanes() {
        Ok(lanes) => lanes.forget(&stream).await?,
        Err(_) => engine.forget(&stream).await?,
    };
    session.say(
        Item::new().with("stream", stream.to_text()).with("events", events),
        format_args!(
            "Erased {}",
            if events == 0 { "its stored state".into() } else { counted(events, "event") }
        ),
    );
    Ok(Exit::Done)
}
