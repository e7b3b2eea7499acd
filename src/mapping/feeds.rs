//! The streams that an app needs.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::filter;
use crate::config::Config;
use crate::stage::EVENTS;
use crate::{Engine, Error};

/// A table whose stream the app needs.
#[derive(Serialize)]
pub(crate) struct Feed {
    pub name: String,
    pub real_name: String,
    pub needs_old_image: bool,
    pub filter: Option<Value>,
}

/// `warn` is told of a table whose keys cannot be found out. Its feed then has no filter.
pub(crate) async fn feeds(config: &Config, engine: &Engine, warn: impl Fn(&Error)) -> Vec<Feed> {
    let mut keys = BTreeMap::new();
    for table in &engine.router.tables {
        if let Some(sources) = &engine.upstream.tables {
            let key_names = sources.key_names(&table.real_name).await.inspect_err(&warn);
            keys.insert(table.name.to_string(), key_names.unwrap_or_default());
        }
    }
    feeds_with_keys(config, engine, &keys)
}

/// `keys` has the names of each table's key attributes, by the name that views use for it.
pub(crate) fn feeds_with_keys(
    config: &Config,
    engine: &Engine,
    keys: &BTreeMap<String, Vec<String>>,
) -> Vec<Feed> {
    let (app, mut feeds) = (&engine.app, Vec::new());
    let events = config.events_table().filter(|_| !app.folds.is_empty());
    for table in &engine.router.tables {
        let key_names = keys.get(&*table.name).map_or(&[][..], Vec::as_slice);
        // With no journal named, any table may be the one that holds the events.
        let holds_events = !app.folds.is_empty() && events.is_none_or(|events| table.real_name == events);
        feeds.push(Feed {
            name: table.name.to_string(),
            real_name: table.real_name.to_string(),
            needs_old_image: app
                .views
                .iter()
                .any(|view| view.table == table.name && view.input.keeps_expired),
            filter: filter::criteria(app, &[&table.name], key_names, holds_events),
        });
    }
    if let Some(events) = events.filter(|events| feeds.iter().all(|feed| feed.real_name != *events)) {
        let filter = filter::criteria(app, &[], &[], true);
        feeds.push(Feed { name: EVENTS.into(), real_name: events.into(), needs_old_image: false, filter });
    }
    feeds
}
