//! `parked`, `parked discard` and `redrive`.

use std::time::Duration;

use super::Exit;
use super::output::{counted, span, tell};
use super::session::{Session, Tables};
use crate::history::{Held, HeldState, Redriven};
use crate::registry::Role;
use crate::{App, Error, Item, Result, Value};

/// How long a DynamoDB stream keeps a record.
const RETENTION: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);

pub(super) fn state_name(state: HeldState) -> &'static str {
    match state {
        HeldState::Halted => "halted",
        HeldState::Parked => "parked",
        HeldState::Rejected => "rejected",
        HeldState::Discarded => "discarded",
        HeldState::Late => "late",
    }
}

pub(super) async fn list(session: &Session, app: App) -> Result<Exit> {
    let (engine, mut all) = (session.bare_engine(app).await?, Vec::new());
    engine.each_held(|held| all.push(held)).await?;
    all.sort_by(|a, b| {
        (a.state, &a.projection, &a.key, a.version).cmp(&(b.state, &b.projection, &b.key, b.version))
    });
    let line = |Held { state, projection, key, version, sequence, reason, made, late }: Held| {
        // Only a stream's records have a plain sequence number. Kinesis keeps its own for as long as it is
        // told.
        let is_in_stream =
            sequence.as_ref().is_some_and(|sequence| sequence.bytes().all(|byte| byte.is_ascii_digit()));
        let left = made.filter(|_| is_in_stream).map(|made| {
            Duration::try_from(RETENTION - engine.records.env.now().duration_since(made)).unwrap_or_default()
        });
        let line =
            Item::new().with("state", state_name(state)).with("projection", projection).with("key", key);
        let line = line.with("version", version).with("sequence", sequence);
        let (time, boundary) = late
            .filter(|_| session.options.json)
            .map(|(time, boundary)| (time.to_string(), boundary.to_string()))
            .unzip();
        let line = line.with("time", time).with("boundary", boundary);
        match session.options.json {
            true => line.with("seconds_left", left.map(|left| left.as_secs())),
            false => line.with(
                "left in stream",
                left.map(|left| if left.is_zero() { "none".into() } else { span(left) }),
            ),
        }
        .with("error", reason)
    };
    let store = session.config.store.to_string();
    if session.options.json {
        session.out.line(
            Item::new()
                .with("store", store)
                .with("inputs", all.into_iter().map(line).map(Value::from).collect::<Vec<_>>()),
        );
    } else {
        session.out.line(format_args!(
            "{store} has {} halted, parked, rejected, discarded or late",
            counted(all.len() as u64, "input")
        ));
        session.out.listing(all.into_iter().map(line));
    }
    Ok(Exit::Done)
}

pub(super) async fn discard(
    session: &Session,
    app: App,
    key: &str,
    projection: Option<String>,
    version: Option<u64>,
) -> Result<Exit> {
    let (engine, mut open) = (session.engine(app, Role::Inspector, Tables::Unread).await?, Vec::new());
    let is_meant = |held: &Held| {
        held.key == key
            && matches!(held.state, HeldState::Halted | HeldState::Parked)
            && (projection.is_none() || held.projection == projection)
    };
    engine.each_held(|held| open.extend(is_meant(&held).then_some(held))).await?;
    let first = open.iter().min_by_key(|held| held.version);
    let first = first.ok_or_else(|| {
        Error::misuse(format_args!(
            "nothing with the key `{key}` is halted or parked; `rowfold parked` lists what is"
        ))
    })?;
    match (&first.projection, first.version) {
        _ if open.iter().any(|held| held.projection != first.projection) => {
            return Err(Error::misuse(format_args!(
                "several projections hold `{key}`; pick one with --projection"
            )));
        }
        (Some(name), Some(_)) if engine.app.names().all(|known| known != name) => {
            return Err(Error::misuse(format_args!(
                "`{name}` is a fold; discard with the command line that is built with it"
            )));
        }
        (Some(name), Some(held)) => {
            session.confirm(&format!(
                "Skip version {} of `{key}` in `{name}`, for good?",
                version.unwrap_or(held)
            ))?;
            let skipped = engine.discard_event(name, &key.parse()?, version).await?;
            let result = Item::new().with("projection", name).with("key", key).with("version", skipped);
            session.say(
                result,
                format_args!("Skipped version {skipped}; run `redrive` for what waits behind it"),
            );
        }
        (Some(_), None) => {
            return Err(Error::misuse(
                "a view has nothing to discard: correct or delete the item, then redrive",
            ));
        }
        (None, _) if first.state == HeldState::Halted => {
            return Err(Error::misuse(
                "its shard would only deliver it again; let the function park it first, with ROWFOLD_ON_POISON=park",
            ));
        }
        (None, _) => {
            session.confirm(&format!("Give up `{key}`, for good?"))?;
            engine.discard_record(key).await?;
            session.say(Item::new().with("key", key), "Discarded; run `rowfold repair` to make up for it");
        }
    }
    Ok(Exit::Done)
}

pub(super) async fn redrive(session: &Session, app: App, name: Option<String>) -> Result<Exit> {
    let engine = session.engine(session.with_views(app)?, Role::Inspector, Tables::IfNamed).await?;
    let Redriven { cleared, remaining, errors } = engine.redrive(name.as_deref()).await?;
    errors.iter().for_each(|error| tell("failed", error));
    let result = Item::new().with("cleared", cleared).with("remaining", remaining);
    session.say(
        result,
        format_args!("Redrove {}; {remaining} still halted or parked", counted(cleared, "input")),
    );
    if cleared > 0 && engine.lanes().is_ok() {
        tell("note", "a halted lane moves on once `follow` runs with the fix");
    }
    Ok(Exit::failed_if(remaining > 0))
}
