//! Deleting and forgetting a state-stored aggregate, and an erased form that something could not read.

use std::sync::Arc;

use rowfold::command::{AggregateSpec, Request};
use rowfold::journal::{DynamoDbJournal, Journal, MemoryJournal, PostgresJournal, SqliteJournal};
use rowfold::store::{
    Action, Address, Expect, MemoryStore, PostgresStore, Record, Space, SqliteStore, Store, Write,
};
use rowfold::{App, Effect, Engine, ErrorKind, Event, Item, Layout, Value};

use super::talker::{Posted, Talker, say};
use super::till::{Order, Till};
use crate::jobs::setup::all_jobs;
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::stores::on_every_store;
use crate::support::words::{Words, said, talk};

#[tokio::test]
async fn a_deleted_aggregate_starts_afresh_and_no_pinned_version_comes_round_again() {
    on_every_store(async |store| {
        let till = Till::with(AggregateSpec::new("till").state_stored("rung"));
        let engine = Engine::builder(App::new(), store).start().await.unwrap();
        let execute = async |request: Request<Order>| {
            engine.execute(&till, request).await.map(|executed| (executed.state, executed.version))
        };
        let set = |total, version| Request::new("a", Order::Correct { total }).expect_version(version);
        let close = || Request::new("a", Order::Close).id("close");
        assert_eq!(execute(set(5, 0)).await.unwrap(), (5, 1));
        assert_eq!(execute(close()).await.unwrap(), (0, 2));
        let loaded = engine.load(&till, "a").await.unwrap();
        assert_eq!((loaded.state, loaded.version), (0, 2));
        assert_eq!(execute(set(6, 1)).await.unwrap_err().kind(), ErrorKind::WrongVersion);
        assert_eq!(execute(set(7, 2)).await.unwrap(), (7, 3));
        assert_eq!(execute(close()).await.unwrap(), (0, 2), "a repeat gives the first result");
        assert_eq!(engine.load(&till, "a").await.unwrap().state, 7);
        assert_has(engine.load_at(&till, "a", 1).await.unwrap_err(), "no earlier state");
    })
    .await;
}

async fn holds(store: &dyn Store, text: &str) -> bool {
    let mut bytes = Vec::new();
    for owner in ["aggregates", "receipts", "jobs", "lines"] {
        for (_, record) in store.list(Space::State, owner, None).await.unwrap().items {
            record
                .meta
                .iter()
                .filter_map(|(_, field)| if let Value::Binary(bytes) = field { Some(bytes) } else { None })
                .for_each(|field| bytes.extend_from_slice(field));
        }
    }
    String::from_utf8_lossy(&bytes).contains(text)
}

#[tokio::test]
async fn forget_reaches_a_state_stored_aggregate_with_its_jobs_and_receipts() {
    on_every_store(async |store| {
        let talker = Talker::with(|spec| spec.state_stored(Posted::KIND));
        let engine = Engine::builder(App::new(), store.clone()).start().await.unwrap();
        let requests =
            [say("a", "secret").id("own"), say("a", "").id("idle"), say("b", "kept a:secret").id("other")];
        for request in &requests {
            engine.execute(&talker, request.clone()).await.unwrap();
        }
        assert!(holds(&*store, "secret").await);
        engine.forget(&talk("a")).await.unwrap();
        for (request, state) in requests.into_iter().zip(["", "", "kept"]) {
            let again = engine.execute(&talker, request).await.unwrap();
            assert_eq!((&*again.state, again.is_duplicate), (state, true));
        }
        assert!(!holds(&*store, "secret").await);
        assert_eq!(all_jobs(&engine).await.len(), 1);
        assert_eq!(engine.execute(&talker, say("a", "anew")).await.unwrap().state, "anew");
        assert!(engine.forget(&talk("nobody")).await.is_err());
    })
    .await;
}

#[tokio::test]
async fn forget_writes_nothing_if_a_fold_or_an_aggregate_could_not_read_the_erased_form() {
    let (folder, cluster, dynamo) = (tempfile::tempdir().unwrap(), Cluster::start(), Dynamo::start());
    let journals: [Arc<dyn Journal>; 4] = [
        Arc::new(MemoryJournal::default()),
        Arc::new(SqliteJournal::open(folder.path().join("events.db"), &Layout::default()).unwrap()),
        Arc::new(DynamoDbJournal::new(dynamo.client(), "events", &Layout::default())),
        Arc::new(PostgresJournal::new(cluster.postgres(), &App::new())),
    ];
    // Only the last event, which is past the journal's first page, is erased into something unfit.
    const LAST: u64 = 1050;
    let erase = |event: &mut Event| {
        event.data = if event.version == LAST { Value::Null } else { Item::new().with("word", "_").into() };
    };
    let rename =
        |event: &mut Event| event.event_type = if event.version == LAST { "Erased" } else { "Said" }.into();
    let events = Vec::from_iter((1..=LAST).map(|version| said("a", version, "x")));
    for journal in journals {
        journal.provision().await.unwrap();
        for page in events.chunks(90) {
            journal.append(page).await.unwrap();
        }
        let apps = [
            (App::new().fold(Words::BY_STREAM).erase(erase), "words"),
            (
                App::new().fold(Words::BY_STREAM).aggregate(&Talker::new()).erase(rename),
                "the aggregate `talk`",
            ),
        ];
        for (app, reader) in apps {
            let engine = Engine::builder(app, Arc::new(MemoryStore::new()))
                .journal(journal.clone())
                .start()
                .await
                .unwrap();
            let error = engine.forget(&talk("a")).await.unwrap_err();
            assert_has(&error, "version 1050 of `talk#a` could no longer be read");
            assert_has(&error, reader);
            assert_eq!(journal.read(&talk("a"), 1..=1, 1).await.unwrap(), events[..1]);
        }
    }
}

#[tokio::test]
async fn the_command_line_forgets_a_stored_state_beside_a_postgres_journal_and_names_a_damaged_receipt() {
    let (cluster, talker) = (Cluster::start(), Talker::with(|spec| spec.state_stored(Posted::KIND)));
    let project = Project::accounts().with("ROWFOLD_EVENTS", &cluster.url());
    let stores: [(String, Arc<dyn Store>); 2] = [
        (cluster.url(), Arc::new(PostgresStore::new(cluster.postgres()))),
        ("sqlite:state.db".into(), Arc::new(SqliteStore::open(project.path("state.db")).unwrap())),
    ];
    for (url, store) in stores {
        project.ok(&format!("init --store {url}"));
        let engine = Engine::builder(App::new(), store.clone()).start().await.unwrap();
        engine.execute(&talker, say("a", "secret").id("one")).await.unwrap();
        let forget = format!("forget talk#a --yes --store {url}");
        assert_has(project.ok(&forget).stdout, "Erased its stored state");
        assert!(!holds(&*store, "secret").await);

        let record =
            Record { owner: "receipts".into(), meta: Item::new().with("format", 1), ..Record::default() };
        let address = Address::new(Space::State, "receipt#bad", "#");
        let _ = store
            .commit(&[Write {
                address: address.clone(),
                expect: Expect::Anything,
                action: Action::Put(record.into()),
            }])
            .await
            .unwrap();
        engine.execute(&talker, say("a", "secret").id("two")).await.unwrap();
        assert_has(project.run(&forget).exits(1).stderr, "delete them, and forget it again: `receipt#bad`");
        let _ = store
            .commit(&[Write { address, expect: Expect::Anything, action: Action::Delete }])
            .await
            .unwrap();
        project.ok(&forget);
        assert!(!holds(&*store, "secret").await);
    }
}
