//! Today's code carries on from a store that it or any earlier release wrote, on each back end.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use rowfold::journal::{DynamoDbJournal, Journal, SqliteJournal};
use rowfold::store::SqliteStore;
use rowfold::{App, Engine, Item, Layout};

use super::setup::{TABLES, items_in, on_postgres, released, restore};
use super::stages_story;
use super::story::Story;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::script::Idle;

/// Today's store, and then those that were released.
fn stores(name: &str, today: Vec<u8>) -> Vec<Vec<u8>> {
    if let Some(folder) = std::env::var_os("ROWFOLD_WRITE_STORES") {
        std::fs::create_dir_all(&folder).unwrap();
        let mut file = std::fs::File::create_new(Path::new(&folder).join(name)).unwrap();
        std::io::Write::write_all(&mut file, &today).unwrap();
    }
    [today].into_iter().chain(released(name).iter().map(|path| std::fs::read(path).unwrap())).collect()
}

fn on_sqlite(path: &Path) -> Story {
    Story::new(
        Arc::new(SqliteStore::open(path).unwrap()),
        Arc::new(SqliteJournal::open(path, &Layout::default()).unwrap()),
    )
}

#[tokio::test]
async fn a_sqlite_file_of_any_release_can_be_carried_on_from() {
    let folder = tempfile::tempdir().unwrap();
    on_sqlite(&folder.path().join("today")).begin().await;
    let today = std::fs::read(folder.path().join("today")).unwrap();
    for (index, bytes) in stores("sqlite.db", today).iter().enumerate() {
        let path = folder.path().join(index.to_string());
        std::fs::write(&path, bytes).unwrap();
        on_sqlite(&path).carry_on().await;
    }
}

fn dump_of(dynamo: &Dynamo, tables: &[&str]) -> Vec<u8> {
    let lines = |table: &&str| {
        Vec::from_iter(dynamo.scan(table).iter().map(|item| format!("{table} {}\n", item.to_typed_json())))
    };
    String::from_iter(BTreeSet::from_iter(tables.iter().flat_map(lines))).into()
}

/// The stored prefixes of its records. A dump must hold every kind, or some format would go untested.
fn kinds_in(dump: &[u8]) -> String {
    let kind = |(_, item): (_, Item)| {
        let prefix = item.get("pk").unwrap().as_str().unwrap().split(['#', ':', '/']).next().unwrap();
        // That is release 0.1's name for a pending record.
        prefix.replace("dirty", "pending")
    };
    Vec::from_iter(BTreeSet::from_iter(items_in(dump).filter(|(table, _)| *table != "rows").map(kind)))
        .join(" ")
}

fn pg_dump(cluster: &Cluster) -> Vec<u8> {
    cluster.tool("pg_dump").args(["--inserts", "--no-owner", cluster.base_url()]).output().unwrap().stdout
}

async fn on_dynamodb(dynamo: &Dynamo) -> Story {
    let journal = DynamoDbJournal::new(dynamo.client(), "events", &Layout::default());
    journal.provision().await.unwrap();
    Story::new(dynamo.store().await, Arc::new(journal))
}

#[tokio::test]
async fn dynamodb_items_of_any_release_can_be_carried_on_from() {
    let dynamo = Dynamo::start();
    on_dynamodb(&dynamo).await.begin().await;
    dynamo.create("other", &[("id", "N")]);
    dynamo.put("other", &Item::new().with("id", 1));
    Project::views("CREATE VIEW followed AS SELECT id FROM other")
        .on(&dynamo, &["other"])
        .ok("follow --until-idle");
    for (index, dump) in stores("dynamodb.txt", dump_of(&dynamo, &TABLES)).into_iter().enumerate() {
        let every_kind = "aggregate annex backfill counter definitions discarded enqueued expired held item jobs late \
                          line marks pending positions receipt registry rejected rowfold-receipt snapshot stream";
        // Release 0.1 stored no SQL.
        let every_kind =
            if index == 1 { every_kind.into() } else { every_kind.replace("stream", "sql stream") };
        assert_eq!(kinds_in(&dump), every_kind);

        let dynamo = Dynamo::start();
        let story = on_dynamodb(&dynamo).await;
        items_in(&dump).for_each(|(table, item)| dynamo.put(table, &item));
        assert!(Project::views("").on(&dynamo, &[]).status("followed")["lag_seconds"].is_number());
        story.carry_on().await;
    }
}

/// Runs a script to the end of the journal, and gives the number of events that were new to it.
async fn run_script(story: &Story) -> u64 {
    let builder =
        Engine::builder(App::new().script(Idle), story.store.clone()).journal(story.journal.clone());
    builder.start().await.unwrap().lanes().unwrap().catch_up().await.unwrap().events
}

#[tokio::test]
async fn a_postgres_dump_of_any_release_can_be_carried_on_from() {
    let cluster = Cluster::private();
    let (story, _) = on_postgres(&cluster);
    story.begin().await;
    assert_eq!(run_script(&story).await, 6);
    let engine = story.engine(1, Vec::new()).await.unwrap();
    assert_eq!(engine.lanes().unwrap().rerun("each", 0, 100).await.unwrap().events, 6);
    for dump in stores("postgres.sql", pg_dump(&cluster)) {
        let cluster = restore(&dump).await;
        let (story, journal) = on_postgres(&cluster);
        assert!(journal.accept_restore().await.unwrap());
        story.carry_on().await;
        assert_eq!(run_script(&story).await, 1);
        let engine = story.engine(2, Vec::new()).await.unwrap();
        let lanes = engine.lanes().unwrap().status().await.unwrap();
        assert_eq!(lanes.iter().find(|lane| lane.name == "each").unwrap().behind, 1);
    }
}

#[tokio::test]
async fn stages_in_a_sqlite_file_can_be_carried_on_from() {
    let folder = tempfile::tempdir().unwrap();
    let (today, open) =
        (folder.path().join("today"), |path: &Path| Arc::new(SqliteStore::open(path).unwrap()));
    stages_story::begin(open(&today)).await;
    for (index, bytes) in stores("stages-sqlite.db", std::fs::read(today).unwrap()).iter().enumerate() {
        let path = folder.path().join(index.to_string());
        std::fs::write(&path, bytes).unwrap();
        stages_story::carry_on(open(&path)).await;
    }
}

#[tokio::test]
async fn stages_in_dynamodb_items_can_be_carried_on_from() {
    let dynamo = Dynamo::start();
    stages_story::begin(dynamo.store().await).await;
    for dump in stores("stages-dynamodb.txt", dump_of(&dynamo, &["rows", "rows-state"])) {
        // Those that have a view's name are its hidden rows.
        let every_kind = "annex best clock definitions derived fence forgotten item jobs line marks middle pending \
                          recent registry revenue running sql stream total units";
        assert_eq!(kinds_in(&dump), every_kind);
        let dynamo = Dynamo::start();
        let store = dynamo.store().await;
        items_in(&dump).for_each(|(table, item)| dynamo.put(table, &item));
        stages_story::carry_on(store).await;
    }
}

#[tokio::test]
async fn stages_in_a_postgres_dump_can_be_carried_on_from() {
    let cluster = Cluster::private();
    stages_story::begin(on_postgres(&cluster).0.store).await;
    for dump in stores("stages-postgres.sql", pg_dump(&cluster)) {
        let cluster = restore(&dump).await;
        stages_story::carry_on(on_postgres(&cluster).0.store).await;
    }
}
