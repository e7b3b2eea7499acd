//! A record or a journal in a newer format is refused and left as it is, so that a rollback cannot corrupt
//! it.

use rowfold::journal::{Journal, SqliteJournal};
use rowfold::{Item, Layout};

use super::setup::{TABLES, items_in, on_postgres, released, restore};
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, record};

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
        let dynamo = Dynamo::start();
        dynamo.store().await;
        let is_newer = |item: &Item| item.get("pk").unwrap().as_str().unwrap().starts_with(kind);
        for (table, item) in items_in(&dump).filter(|(table, _)| *table != "events") {
            dynamo.put(table, &if is_newer(&item) { item.with("_rowfold_format", 2) } else { item });
        }
        let newer =
            || TABLES[..2].iter().flat_map(|table| dynamo.scan(table)).filter(is_newer).collect::<Vec<_>>();
        let before = newer();
        let project = Project::views("CREATE VIEW followed AS SELECT id FROM other").on(&dynamo, &[]);
        let mut removal = record("other", "REMOVE", "9".repeat(30), &Item::new().with("id", 1));
        removal["eventSourceARN"] = "arn:aws:dynamodb:us-east-1:0:table/other/stream/9999".into();
        project.write("feed", removal.to_string());
        let ran = project.run(command);
        assert_has(format!("{kind}, {command}: {}", ran.stderr), "has format 2, written by a newer rowfold");
        assert!(ran.code != Some(0) && newer() == before, "{kind}, {command}");
    }
}

#[tokio::test]
async fn a_newer_sqlite_journal_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("newer.db");
    std::fs::copy(&released("sqlite.db")[0], &path).unwrap();
    rusqlite::Connection::open(&path).unwrap().execute("UPDATE rowfold_journal SET format = 2", []).unwrap();
    assert_has(SqliteJournal::open(&path, &Layout::default()).err().unwrap(), "written by a newer rowfold");
}

#[tokio::test]
async fn a_newer_postgres_journal_is_refused() {
    let stream = "counter#a".parse().unwrap();
    let cluster = restore(&std::fs::read(&released("postgres.sql")[0]).unwrap()).await;
    cluster.sql("UPDATE rowfold.rowfold_journal SET format = 2").await;
    let (_, journal) = on_postgres(&cluster);
    assert_has(journal.read(&stream, 1..=1, 1).await.unwrap_err(), "written by a newer rowfold");
    assert_has(journal.provision().await.unwrap_err(), "written by a newer rowfold");
}
