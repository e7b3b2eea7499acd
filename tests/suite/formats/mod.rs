//! What each release stored must open, and be carried on from, in every later one.
//!
//! Each test first makes a store with today's code, and then takes those in tests/stores.
//! `ROWFOLD_WRITE_STORES=FOLDER` saves today's, for a release.

mod story;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowfold::journal::{DynamoDbJournal, Journal, PostgresJournal, SqliteJournal};
use rowfold::store::{PostgresStore, SqliteStore};
use rowfold::tokio_postgres::Transaction;
use rowfold::{App, BoxError, Engine, Event, Item, Layout, Postgres, Script};
use story::Story;

use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;

const TABLES: [&str; 3] = ["rows", "rows-state", "events"];

fn released(name: &str) -> Vec<PathBuf> {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores").read_dir().unwrap();
    let paths: Vec<_> = releases.map(|release| release.unwrap().path().join(name)).collect();
    assert!(!paths.is_empty());
    paths
}

/// Today's store, and then those that were released.
fn stores(name: &str, today: Vec<u8>) -> Vec<Vec<u8>> {
    if let Some(folder) = std::env::var_os("ROWFOLD_WRITE_STORES") {
        std::fs::create_dir_all(&folder).unwrap();
        std::io::Write::write_all(
            &mut std::fs::File::create_new(Path::new(&folder).join(name)).unwrap(),
            &today,
        )
        .unwrap();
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
async fn a_sqlite_file_carries_on() {
    let folder = tempfile::tempdir().unwrap();
    on_sqlite(&folder.path().join("today")).begin().await;
    for (index, bytes) in
        stores("sqlite.db", std::fs::read(folder.path().join("today")).unwrap()).iter().enumerate()
    {
        let path = folder.path().join(index.to_string());
        std::fs::write(&path, bytes).unwrap();
        on_sqlite(&path).carry_on().await;
    }
}

async fn on_dynamodb(dynamo: &Dynamo) -> Story {
    let journal = DynamoDbJournal::new(dynamo.client(), "events", &Layout::default());
    journal.provision().await.unwrap();
    Story::new(dynamo.store().await, Arc::new(journal))
}

/// Each line is a table's name and an item.
fn items_in(dump: &[u8]) -> impl Iterator<Item = (&str, Item)> {
    let lines = str::from_utf8(dump).unwrap().lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(table, item)| (table, Item::from_typed_json(item).unwrap()))
}

#[tokio::test]
async fn items_in_dynamodb_carry_on() {
    let dynamo = Dynamo::embedded();
    on_dynamodb(&dynamo).await.begin().await;
    dynamo.create("other", &[("id", "N")]);
    dynamo.put("other", &Item::new().with("id", 1));
    Project::views("CREATE VIEW followed AS SELECT id FROM other")
        .on(&dynamo, &["other"])
        .ok("follow --until-idle");
    let lines =
        |table| dynamo.scan(table).into_iter().map(move |item| format!("{table} {}\n", item.to_typed_json()));
    for dump in stores(
        "dynamodb.txt",
        TABLES.into_iter().flat_map(lines).collect::<BTreeSet<_>>().into_iter().collect::<String>().into(),
    ) {
        let kind = |(_, item): (_, Item)| {
            item.get("pk").unwrap().as_str().unwrap().split(['#', ':']).next().unwrap().to_owned()
        };
        let kinds: BTreeSet<_> = items_in(&dump).filter(|(table, _)| *table != "rows").map(kind).collect();
        let every_kind = "aggregate annex backfill counter definitions dirty discarded enqueued expired held item jobs late \
                          line marks positions receipt registry rejected rowfold-receipt snapshot stream";
        assert_eq!(kinds.into_iter().collect::<Vec<_>>().join(" "), every_kind);

        let dynamo = Dynamo::embedded();
        let story = on_dynamodb(&dynamo).await;
        items_in(&dump).for_each(|(table, item)| dynamo.put(table, &item));
        assert!(Project::views("").on(&dynamo, &[]).status("followed")["lag_seconds"].is_number());
        story.carry_on().await;
    }
}

pub struct Idle;

#[rowfold::async_trait]
impl Script for Idle {
    fn name(&self) -> &str {
        "idle"
    }

    async fn apply(&self, _: &Transaction<'_>, _: &[Event]) -> Result<(), BoxError> {
        Ok(())
    }
}

fn on_postgres(cluster: &Cluster) -> (Story, PostgresJournal) {
    let postgres = Postgres::new(cluster.base_url()).unwrap();
    let journal = PostgresJournal::new(postgres.clone(), &App::new());
    (Story::new(Arc::new(PostgresStore::new(postgres)), Arc::new(journal.clone())), journal)
}

/// How many events a script has not seen yet.
async fn run_script(story: &Story) -> u64 {
    let builder =
        Engine::builder(App::new().script(Idle), story.store.clone()).journal(story.journal.clone());
    builder.start().await.unwrap().lanes().unwrap().catch_up().await.unwrap().events
}

async fn restore(dump: &[u8]) -> Cluster {
    let cluster = Cluster::private();
    // Lines that start with a backslash are for psql.
    let statements: Vec<_> =
        str::from_utf8(dump).unwrap().lines().filter(|line| !line.starts_with('\\')).collect();
    cluster.sql(&statements.join("\n")).await;
    cluster
}

#[tokio::test]
async fn a_postgres_dump_carries_on() {
    let cluster = Cluster::private();
    let (story, _) = on_postgres(&cluster);
    story.begin().await;
    assert_eq!(run_script(&story).await, 6);
    let engine = story.engine(1, Vec::new()).await.unwrap();
    assert_eq!(engine.lanes().unwrap().rerun("each", 0, 100).await.unwrap().events, 6);
    let today = cluster
        .tool("pg_dump")
        .args(["--inserts", "--no-owner", cluster.base_url()])
        .output()
        .unwrap()
        .stdout;
    for dump in stores("postgres.sql", today) {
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
async fn a_newer_record_is_refused_and_left_as_it_is_on_dynamodb() {
    let dump = std::fs::read(&released("dynamodb.txt")[0]).unwrap();
    let cases = [
        ("registry", "status"),
        ("registry", "replay feed"),
        ("definitions", "rows followed"),
        ("marks", "status"),
        ("held", "parked"),
        ("positions", "status"),
        ("jobs", "jobs list"),
        ("jobs", "jobs retry --all"),
        ("item", "replay feed"),
        ("followed", "replay feed"),
        ("followed", "rows followed"),
    ];
    for (kind, command) in cases {
        let dynamo = Dynamo::embedded();
        dynamo.store().await;
        let is_newer = |item: &Item| item.get("pk").unwrap().as_str().unwrap().starts_with(kind);
        for (table, item) in items_in(&dump).filter(|(table, _)| *table != "events") {
            dynamo.put(table, &if is_newer(&item) { item.with("_rowfold_format", 2) } else { item });
        }
        let newer =
            || TABLES[..2].iter().flat_map(|table| dynamo.scan(table)).filter(is_newer).collect::<Vec<_>>();
        let (before, project) =
            (newer(), Project::views("CREATE VIEW followed AS SELECT id FROM other").on(&dynamo, &[]));
        let mut removal =
            crate::support::record("other", "REMOVE", "9".repeat(30), &Item::new().with("id", 1));
        removal["eventSourceARN"] = "arn:aws:dynamodb:us-east-1:0:table/other/stream/9999".into();
        project.write("feed", removal.to_string());
        let ran = project.run(command);
        assert_has(format!("{kind}, {command}: {}", ran.stderr), "has format 2, written by a newer rowfold");
        assert!(ran.code != Some(0) && newer() == before, "{kind}, {command}");
    }
}

#[tokio::test]
async fn a_newer_journal_is_refused() {
    let (folder, stream) = (tempfile::tempdir().unwrap(), "counter#a".parse().unwrap());
    let path = folder.path().join("newer.db");
    std::fs::copy(&released("sqlite.db")[0], &path).unwrap();
    rusqlite::Connection::open(&path).unwrap().execute("UPDATE rowfold_journal SET format = 2", []).unwrap();
    assert_has(SqliteJournal::open(&path, &Layout::default()).err().unwrap(), "written by a newer rowfold");

    let cluster = restore(&std::fs::read(&released("postgres.sql")[0]).unwrap()).await;
    cluster.sql("UPDATE rowfold.rowfold_journal SET format = 2").await;
    let (_, journal) = on_postgres(&cluster);
    assert_has(journal.read(&stream, 1..=1, 1).await.unwrap_err(), "written by a newer rowfold");
    assert_has(journal.provision().await.unwrap_err(), "written by a newer rowfold");
}
