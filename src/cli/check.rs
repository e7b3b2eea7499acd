//! `check`: says whether the definitions can run on a store, and changes nothing.

use std::sync::Arc;

use serde_json::{Value, json};

use super::output::{escape, tell};
use super::session::{Session, Tables, state_of};
use super::{Exit, warnings};
use crate::config::{Config, Url};
use crate::history::State;
use crate::mapping::{self, Feed, Mappings};
use crate::plan::{KeyNames, ViewDef};
use crate::projection::view_of;
use crate::registry::Role;
use crate::store::{MemoryStore, state_table};
use crate::{App, Engine, Error, Result, Text, aws};

/// An app that may run on its store.
pub(super) struct Checked {
    /// It only inspects. If the store does not exist, it is on an empty one in memory.
    pub engine: Engine,
    pub store_exists: bool,
    pub feeds: Vec<Feed>,
}

/// Refuses what cannot run, and warns of what is doubtful.
pub(super) async fn check(session: &Session, app: App, tables: Tables) -> Result<Checked> {
    let app = session.with_views(app)?;
    check_on(session, app, tables, store_exists(&session.config).await?).await
}

pub(super) async fn store_exists(config: &Config) -> Result<bool> {
    Ok(match &config.store {
        Url::Memory => false,
        Url::Sqlite(path) => path.exists(),
        Url::Postgres(postgres) => postgres.has_table("rowfold_records").await?,
        Url::DynamoDb(table) => aws::describe(&config.aws().await?.1, &state_table(table)).await?.is_some(),
    })
}

/// The same, for an app that has its views already.
pub(super) async fn check_on(
    session: &Session,
    app: App,
    tables: Tables,
    store_exists: bool,
) -> Result<Checked> {
    let config = &session.config;
    let store =
        if store_exists { config.open_store(&app, false).await? } else { Arc::new(MemoryStore::new()) };
    let engine = session.engine_on(store, app, Role::Inspector, tables).await?;
    let (mistakes, remarks): (Vec<_>, Vec<_>) =
        warnings::findings(&engine).partition(|(_, finding)| finding.is_mistake);
    let [mistakes, remarks] = [mistakes, remarks].map(|all| {
        Vec::from_iter(all.iter().map(|(name, finding)| format!("`{name}`: {}", finding.message)))
    });
    remarks.iter().for_each(|remark| tell("warning", remark));
    if let Some((last, others)) = mistakes.split_last() {
        others.iter().for_each(|mistake| tell("error", mistake));
        return Err(Error::misuse(last));
    }
    config.refuse_global_tables().await?;
    // Those who only deploy may lack the right to read a table.
    if engine.upstream.tables.is_some()
        && let Err(error) = warnings::warn_of_a_sample(&engine)
            .await
            .and(warnings::warn_of_ttl(&engine, &config.aws().await?.1).await)
    {
        tell("note", format_args!("the views were not checked against their tables: {error}"));
    }
    let feeds = mapping::feeds(config, &engine, |error| tell("warning", error)).await;
    Ok(Checked { engine, store_exists, feeds })
}

/// A projection's state in the store, if it is there, and whether it needs or will need a backfill.
pub(super) async fn standing(engine: &Engine, name: &str) -> Result<(Option<State>, bool)> {
    let is_replaced = replaces(engine, name);
    if let Some((state, _)) = state_of(engine, name).await? {
        return Ok((Some(state), state == State::Incomplete || is_replaced));
    }
    let view = engine.app.views.iter().find(|view| view.name == name);
    Ok((None, engine.registrar().would_miss(&engine.registry.catalog().await?, view).await.is_some()))
}

/// Whether a view is to take the place of the store's.
pub(super) fn replaces(engine: &Engine, name: &str) -> bool {
    engine.app.views.iter().any(|view| view.name == name && view.is_new())
}

pub(super) async fn run(session: &Session, app: App, function: Option<String>) -> Result<Exit> {
    let tables = if function.is_some() { Tables::Needed } else { Tables::IfNamed };
    let (Checked { ref engine, store_exists, feeds }, config) =
        (check(session, app, tables).await?, &session.config);
    let problems = match &function {
        Some(_) if !engine.app.folds.is_empty() && config.events_table().is_none() => {
            return Err(Error::misuse(
                "--function needs the table that holds the events; give --events dynamodb://TABLE",
            ));
        }
        Some(function) => Mappings::of(config, function).await?.problems(config, &feeds).await?,
        None => Vec::new(),
    };

    let mut projections = Vec::new();
    for (name, columns) in engine.app.columns() {
        let view = engine.app.views.iter().find(|view| view.name == name);
        let (state, needs_backfill) = standing(engine, name).await?;
        let [get_item, query] =
            view.map_or([None, None], |view| requests(config.store.table().unwrap_or("TABLE"), view));
        projections.push(json!({
            "name": name,
            "kind": if view.is_some() { "view" } else { "fold" },
            "table": view.map(|view| &*view.table),
            "stages": view.map(|_| engine.app.own_stages().filter(|stage| view_of(&stage.name) == name).count()),
            "reads": view.map(|_| sources_of(engine, name)),
            "columns": columns.map(|names| names.iter().map(Text::as_str).collect::<Vec<_>>()),
            "state": state.map_or("new".into(), |state| state.to_string()),
            "needs_backfill": needs_backfill,
            "replaces": state.is_some() && replaces(engine, name),
            "get_item": get_item,
            "query": query,
            "top": view.and_then(|view| top_query(config.store.table().unwrap_or("TABLE"), view)),
        }));
    }
    if session.options.json {
        let (store, tables) = (config.store.to_string(), &feeds);
        let targets: Vec<_> = engine.app.views.iter().filter_map(|view| view.publish.as_deref()).collect();
        let jobs = engine.app.has_jobs().then(|| json!({ "publish": targets }));
        session.out.line(json!({ "store": store, "store_exists": store_exists, "projections": projections, "tables": tables, "jobs": jobs, "leaves_pending_work": engine.router.may_leave_pending_work(), "problems": problems }));
    } else {
        describe(session, &projections, &feeds, store_exists);
        problems.iter().for_each(|problem| session.out.line(format_args!("problem: {}", escape(problem))));
        if let Some(function) = function.filter(|_| problems.is_empty()) {
            session
                .out
                .line(format_args!("Nothing in the mappings of `{}` would lose data", escape(&function)));
        }
    }
    Ok(Exit::failed_if(!problems.is_empty()))
}

fn describe(session: &Session, projections: &[Value], feeds: &[Feed], store_exists: bool) {
    let out = &session.out;
    out.line(format_args!(
        "The definitions fit {}{}",
        session.config.store,
        if store_exists { "" } else { ", which does not exist yet" }
    ));
    for projection in projections {
        let text = |field: &str| projection[field].as_str().unwrap_or_default();
        let sources =
            Vec::from_iter(projection["reads"].as_array().into_iter().flatten().filter_map(Value::as_str));
        let mut source =
            if sources.is_empty() { String::new() } else { format!(" of {}", sources.join(" and ")) };
        if let Some(stages @ 2..) = projection["stages"].as_u64() {
            source += &format!(" in {stages} stages");
        }
        let backfill =
            match [&projection["replaces"], &projection["needs_backfill"]].map(|flag| *flag == true) {
                [true, _] => ", and a backfill replaces it with this definition",
                [_, true] => ", and needs a backfill",
                _ => "",
            };
        out.line("");
        out.line(escape(&format!(
            "{}: a {}{source}, {}{backfill}",
            text("name"),
            text("kind"),
            text("state")
        )));
        for (label, field) in
            [("columns", "columns"), ("GetItem", "get_item"), ("Query  ", "query"), ("top ten", "top")]
        {
            if !projection[field].is_null() {
                out.line(escape(&format!("  {label}  {}", projection[field])));
            }
        }
    }
    for Feed { real_name, filter, .. } in feeds {
        filter.iter().for_each(|filter| {
            out.line(format_args!("\n{}", escape(&format!("The event filter for {real_name}: {filter}"))))
        });
    }
}

/// The tables and the other views that a view's stages read.
fn sources_of<'a>(engine: &'a Engine, name: &str) -> Vec<&'a str> {
    let stages = engine.app.own_stages().filter(|stage| view_of(&stage.name) == name);
    let sources = stages.flat_map(|stage| {
        (!stage.is_derived()).then_some(&stage.table).into_iter().chain(stage.views_read())
    });
    Vec::from_iter(indexmap::IndexSet::<_>::from_iter(sources.map(Text::as_str)))
}

/// How to read one row, and one partition's rows, with each part of the key as `<its column>`.
fn requests(table: &str, view: &ViewDef) -> [Option<Value>; 2] {
    let Some(KeyNames { partition, sort }) = &view.schema.key_names else { return [None, None] };
    let holes = |names: &[Text]| names.iter().map(|name| format!("<{name}>")).collect::<Vec<_>>();
    let pk = [vec![view.name.to_string()], holes(partition)].concat().join("#");
    let pk = json!({ "S": pk });
    let sk = json!({ "S": if sort.is_empty() { "#".into() } else { holes(sort).join("#") } });
    let query = json!({ "TableName": table, "KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": { ":pk": pk } });
    [Some(json!({ "TableName": table, "Key": { "pk": pk, "sk": sk } })), (!sort.is_empty()).then_some(query)]
}

fn top_query(table: &str, view: &ViewDef) -> Option<Value> {
    let holes =
        view.schema.key_names.iter().flat_map(|names| &names.partition).map(|name| format!("#<{name}>"));
    let pk = view
        .schema
        .ranking
        .as_ref()?
        .partition(&view.name, &(view.name.to_string() + &holes.collect::<String>()));
    Some(
        json!({ "TableName": table, "KeyConditionExpression": "pk = :pk", "ExpressionAttributeValues": { ":pk": { "S": &*pk } }, "Limit": 10 }),
    )
}
