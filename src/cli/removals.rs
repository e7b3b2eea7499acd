//! `vacuum` and `forget --item`: state that goes for good.

use super::Exit;
use super::args::{self, Ages};
use super::output::{counted, tell};
use super::session::{Session, Tables};
use crate::feed::sample;
use crate::history::{Forgotten, Vacuum, Vacuumed};
use crate::registry::Role;
use crate::{App, Error, Item, Result};

pub(super) async fn vacuum(
    session: &Session,
    app: App,
    args::Vacuum { ages, max_units }: args::Vacuum,
) -> Result<Exit> {
    let Ages { older_than: entries, checkpoints, sequences, receipts } = ages;
    let options = Vacuum { entries, checkpoints, sequences, receipts, max_units };
    options.check()?;
    // Only an app with folds knows its journal's layout.
    let engine = match app.reads_events() {
        true => session.engine(app, Role::Inspector, Tables::Unread).await?,
        false => session.bare_engine(app).await?,
    };
    let Vacuumed { entries, checkpoints, sequences, receipts, floor } = engine.vacuum(&options).await?;
    let counts = [
        (options.entries, entries, "ledger record"),
        (options.checkpoints, checkpoints, "checkpoint"),
        (options.sequences, sequences, "sequence"),
        (options.receipts, receipts, "receipt"),
    ];
    let asked = counts.into_iter().filter_map(|(age, count, kind)| age.map(|_| counted(count, kind)));
    let floor = floor.map(|floor| floor.to_string());
    let ending = floor.as_ref().map(|floor| format!(". Changes up to {floor} are now reread or refused"));
    let result =
        Item::new().with("entries", entries).with("checkpoints", checkpoints).with("sequences", sequences);
    session.say(
        result.with("receipts", receipts).with("floor", floor),
        format_args!("Removed {}{}", Vec::from_iter(asked).join(", "), ending.unwrap_or_default()),
    );
    Ok(Exit::Done)
}

pub(super) async fn forget_items(
    session: &Session,
    app: App,
    items: &[String],
    table: Option<String>,
) -> Result<Exit> {
    let keys = items.iter().map(|item| sample::item(item).map_err(|error| error.context("--item")));
    let keys = keys.collect::<Result<Vec<_>>>()?;
    let engine = session.engine(session.with_views(app)?, Role::Inspector, Tables::Needed).await?;
    let table = match (&table, &engine.router.tables[..]) {
        (Some(table), _) => engine.router.name_of(table),
        (None, [only]) => &only.name,
        (None, _) => {
            return Err(Error::misuse("the views do not read just one table; say which with --table"));
        }
    };
    let items = counted(keys.len() as u64, "item");
    session.confirm(&format!(
        "Erase all that {} has of {items} of `{table}`, for good?",
        session.config.store
    ))?;
    session.announce_targets(&engine, |_| true);
    let Forgotten { known, expiries, left } = engine.forget_items(table, &keys).await?;
    let result = Item::new().with("table", table).with("items", keys.len() as u64).with("known", known);
    session.say(
        result
            .with("expiries", expiries)
            .with("left", Vec::from_iter(left.iter().map(Into::<crate::Value>::into))),
        format_args!(
            "Forgot {items}. Found in the store: {known}. Expired versions that views had kept: {expiries}"
        ),
    );
    left.iter().for_each(|what| {
        tell("warning", format_args!("{what} still has a key; deal with that, and run this again"))
    });
    Ok(Exit::failed_if(!left.is_empty()))
}
