//! The streams that an app needs.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::filter;
use crate::config::Config;
use crate::plan::ViewDef;
use crate::stage::EVENTS;
use crate::{Engine, Error, Result};

/// A table whose stream the app needs.
#[derive(Serialize)]
pub(crate) struct Feed {
    pub name: String,
    pub real_name: String,
    pub needs_old_image: bool,
    pub filter: Option<Value>,
}

/// The names of each table's key attributes, by the name that views use for it.
type Keys = BTreeMap<String, Vec<String>>;

/// `warn` is told of a table whose keys cannot be found out. Its feed then has no filter.
pub(crate) async fn feeds(config: &Config, engine: &Engine, warn: impl Fn(&Error)) -> Vec<Feed> {
    let mut keys = Keys::new();
    for table in engine.router.tables.iter().filter(|table| is_read(engine, &table.name)) {
        if let Some(sources) = &engine.upstream.tables {
            let key_names = sources.key_names(&table.real_name).await.inspect_err(&warn);
            keys.insert(table.name.to_string(), key_names.unwrap_or_default());
        }
    }
    feeds_with_keys(config, engine, &keys)
}

/// A stack is made from the SQL file alone, so a definition that is being replaced has no say in its mappings.
fn is_read(engine: &Engine, table: &str) -> bool {
    engine.app.own_stages().any(|view| view.table == table)
}

fn readers<'a>(engine: &'a Engine, table: &'a str) -> impl Iterator<Item = &'a ViewDef> + Clone {
    engine.app.views.iter().filter(move |view| view.table == table && !view.is_derived())
}

pub(crate) fn feeds_with_keys(config: &Config, engine: &Engine, keys: &Keys) -> Vec<Feed> {
    let (app, mut feeds) = (&engine.app, Vec::new());
    let events = config.events_table().filter(|_| !app.folds.is_empty());
    for table in engine.router.tables.iter().filter(|table| is_read(engine, &table.name)) {
        let key_names = keys.get(&*table.name).map_or(&[][..], Vec::as_slice);
        // With no journal named, any table may be the one that holds the events.
        let holds_events = !app.folds.is_empty() && events.is_none_or(|events| table.real_name == events);
        let views = readers(engine, &table.name).filter(|view| !view.is_old());
        feeds.push(Feed {
            name: table.name.to_string(),
            real_name: table.real_name.to_string(),
            needs_old_image: views.clone().any(|view| view.input.keeps_expired),
            filter: filter::criteria(app, views, key_names, holds_events),
        });
    }
    if let Some(events) = events.filter(|events| feeds.iter().all(|feed| feed.real_name != *events)) {
        let filter = filter::criteria(app, [], &[], true);
        feeds.push(Feed { name: EVENTS.into(), real_name: events.into(), needs_old_image: false, filter });
    }
    feeds
}

/// Whether a definition that is being replaced needs records which the new mappings leave out.
pub(crate) async fn starves_old_views(config: &Config, engine: &Engine) -> Result<bool> {
    let old = Vec::from_iter(engine.app.views.iter().filter(|view| view.is_old() && !view.is_derived()));
    let Some(sources) = engine.upstream.tables.as_ref().filter(|_| !old.is_empty()) else { return Ok(false) };
    // A failure must not pass for an answer, or a function's processes would disagree.
    let mut keys = Keys::new();
    for table in engine.router.tables.iter().filter(|table| is_read(engine, &table.name)) {
        keys.insert(table.name.to_string(), sources.key_names(&table.real_name).await?);
    }
    let feeds = feeds_with_keys(config, engine, &keys);
    let is_fed = |view: &ViewDef| {
        feeds.iter().find(|feed| view.table == feed.name).zip(keys.get(&*view.table)).is_some_and(
            |(feed, names)| {
                filter::passes_all(
                    feed.filter.as_ref(),
                    filter::criteria(&engine.app, [view], names, false).as_ref(),
                )
            },
        )
    };
    Ok(!old.into_iter().all(is_fed))
}
