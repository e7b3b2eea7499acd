//! A vacuum removes old tombstones, and a change that is as old is then reread or refused.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use rowfold::history::Vacuum;
use rowfold::store::{Address, Limits, MemoryStore, Space, Store};
use rowfold::{App, Engine, ErrorKind, Item};
use serde_json::json;

use super::setup::{made, thing};
use crate::support::dynamo::Dynamo;
use crate::support::probe::probe;
use crate::support::program::{Project, eventually};
use crate::support::projects::init_views;
use crate::support::runtime::Function;
use crate::support::stores::on_every_store;
use crate::support::tables::Things;
use crate::support::{assert_has, expiry, inputs, items, lines, record};

const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n, sum(x) AS x FROM things;";
const TOMBSTONE: &str = "item#things#$1";
const DAY: Duration = Duration::from_secs(24 * 3600);

async fn entries(store: &Arc<dyn Store>) -> Vec<String> {
    let page = store.list(Space::State, "items:things", None).await.unwrap();
    let mut names = Vec::from_iter(page.items.into_iter().map(|(address, _)| address.pk.to_string()));
    names.sort();
    names
}

#[tokio::test]
async fn only_old_tombstones_go_and_no_repeat_brings_their_items_back_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let builder = || Engine::builder(App::new().sql(TOTAL).unwrap(), store.clone());
        let table = Arc::new(Things(vec![thing("live", 1)]));
        let (engine, blind) =
            (builder().sources(table).start().await.unwrap(), builder().start().await.unwrap());
        let history = [
            made(50, record("things", "INSERT", 1, &thing("live", 1))),
            made(50, record("things", "INSERT", 2, &thing("old", 10))),
            made(50, record("things", "INSERT", 3, &thing("recent", 100))),
            made(49, record("things", "MODIFY", 4, &thing("old", 20))),
            made(48, record("things", "REMOVE", 5, &thing("old", 20))),
            made(23, record("things", "REMOVE", 6, &thing("recent", 100))),
        ];
        // Its cache then has the entries, and it knows of no floor.
        blind.apply_batch(inputs(&history)).await.into_result().unwrap();
        assert_eq!(engine.vacuum(&Vacuum::default().entries(DAY)).await.unwrap().entries, 1);
        let kept = ["item#things#live", "item#things#recent"];
        assert_eq!(entries(&store).await, kept);

        let refusal = blind.apply_batch(inputs(&history[1..2])).await.into_result().unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::Misuse);
        assert_has(refusal, "the floor that `vacuum` has left");
        for repeat in history.chunks(1).take(4) {
            engine.apply_batch(inputs(repeat)).await.into_result().unwrap();
            assert_eq!(engine.rows("total").await.unwrap(), items(json!([{ "n": 1, "x": 1 }])));
        }
        assert_eq!(entries(&store).await, kept);

        let reused = made(0, record("things", "INSERT", 7, &thing("old", 1000)));
        blind.apply_batch(inputs(&[reused])).await.into_result().unwrap();
        assert_eq!(engine.rows("total").await.unwrap(), items(json!([{ "n": 2, "x": 1001 }])));
        // A longer age lowers no floor.
        let floor = async |age| engine.vacuum(&Vacuum::default().entries(age)).await.unwrap().floor.unwrap();
        assert_eq!(floor(DAY).await, floor(7 * DAY).await);
        let registry =
            store.get(&[Address::new(Space::State, "registry", "#")]).await.unwrap().remove(0).unwrap();
        assert_eq!(registry.meta.get("format"), Some(&2.into()), "release 0.1 would not refuse it");
    })
    .await;
}

#[test]
fn what_a_view_keeps_of_an_expiry_outlasts_a_vacuum() {
    let project =
        Project::views("CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM things");
    project.write("feed", lines(&[made(48, expiry("things", 1, &thing("a", 5)))]));
    project.ok("replay feed");
    assert_has(project.ok("vacuum --older-than 1d").stdout, "Removed 1 ledger record. Changes up to");
    project.run("replay feed").exits(1);
    assert_eq!(project.rows("ever"), items(json!([{ "x": 5 }])));
}

#[tokio::test]
async fn a_feed_that_lags_below_the_floor_loses_no_expiry_and_pays_once_for_a_redelivery() {
    let (store, writes) = (Arc::new(MemoryStore::new()), Arc::new(AtomicUsize::new(0)));
    let counted = writes.clone();
    let store = probe(store, Limits::DYNAMODB, move |store, writes| {
        counted.fetch_add(writes.len(), Relaxed);
        async move { store.commit(&writes).await }
    });
    let app =
        App::new().sql("CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM things").unwrap();
    let engine =
        Engine::builder(app, store).sources(Arc::new(Things(vec![thing("live", 1)]))).start().await.unwrap();
    engine.vacuum(&Vacuum::default().entries(DAY)).await.unwrap();
    let late = [
        made(50, record("things", "INSERT", 1, &thing("live", 1))),
        made(48, expiry("things", 2, &thing("a", 5))),
    ];
    engine.apply_batch(inputs(&late)).await.into_result().unwrap();
    let before = writes.load(Relaxed);
    engine.apply_batch(inputs(&late)).await.into_result().unwrap();
    assert_eq!(
        (engine.rows("ever").await.unwrap(), writes.load(Relaxed)),
        (items(json!([{ "x": 6 }])), before)
    );
}

#[test]
fn a_vacuum_with_no_age_or_a_wrong_one_changes_nothing() {
    let project = Project::views(TOTAL);
    project.write("feed", lines(&[made(48, record("things", "INSERT", 1, &thing("a", 5)))]));
    project.ok("init");
    for (flags, cause) in [
        ("", "--older-than"),
        ("--older-than 59m", "an hour or more"),
        ("--older-than 1mo", "an age is like"),
        ("--older-than=-1d", "an age is like"),
        ("--older-than 1d --receipts 1s", "an hour or more"),
        ("--older-than 1d --checkpoints 1d", "this program has none"),
        ("--older-than 1d --max-units 0", "1 or more"),
    ] {
        assert_has(project.run(&format!("vacuum {flags}")).exits(2).stderr, cause);
    }
    project.ok("replay feed");
}

fn with_a_tombstone(dynamo: &Dynamo) -> Project {
    let project = init_views(TOTAL, dynamo).with("ROWFOLD_VACUUM_OLDER_THAN", "1 day");
    project.write("feed", lines(&[made(48, record("things", "REMOVE", 1, &Item::new().with("id", 1)))]));
    project.ok("replay feed");
    assert!(dynamo.get("rows-state", TOMBSTONE).is_some());
    project
}

#[test]
fn the_functions_sweep_vacuums_once_a_day_on_dynamodb() {
    let dynamo = Dynamo::start();
    let project = with_a_tombstone(&dynamo);
    let (function, tombstone) =
        (Function::start(&project, "rowfold-views"), dynamo.get("rows-state", TOMBSTONE).unwrap());
    function.invoke(&json!({ "rowfold": "sweep" })).unwrap();
    assert_eq!(dynamo.get("rows-state", TOMBSTONE), None);
    dynamo.put("rows-state", &tombstone);
    function.invoke(&json!({ "rowfold": "sweep" })).unwrap();
    assert_eq!(dynamo.get("rows-state", TOMBSTONE), Some(tombstone));
}

#[test]
fn follow_vacuums_too() {
    let dynamo = Dynamo::embedded();
    let project = with_a_tombstone(&dynamo);
    let _follower = project.spawn("follow");
    eventually(|| dynamo.get("rows-state", TOMBSTONE).is_none());
}
