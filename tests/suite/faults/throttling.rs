//! Throttling is waited out in the time that there is, and no delivery throws its work away.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::history::{Backfill, Backfilled};
use rowfold::store::Segment;
use rowfold::{App, Engine, Input, Item, Report};
use serde_json::{Value as Json, json};
use tokio::time::Instant;

use super::capacity::{PLENTY, Rates, Throttled};
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::proxy::{Reply, Request, cancellation, proxy, refusal};
use crate::support::tables::Things;
use crate::support::{assert_has, inputs, item, items, lines, record};

const COUNT: &str = "CREATE VIEW v AS SELECT count(*) AS n FROM things";
const WINDOW: &str =
    "CREATE VIEW v AS SELECT g, id, count(*) OVER (PARTITION BY g ORDER BY to_timestamp(at, 'milliseconds')
    RANGE BETWEEN INTERVAL '1 minute' PRECEDING AND CURRENT ROW) AS n FROM things";

fn reading(id: u64, g: &str, at: u64) -> Item {
    item(json!({ "id": id, "g": g, "at": at }))
}

fn inserts(things: impl IntoIterator<Item = Item>) -> Vec<Input> {
    inputs(&Vec::from_iter(things.into_iter().map(|thing| record("things", "INSERT", 1, &thing))))
}

async fn engine(sql: &str, store: &Arc<Throttled>) -> Engine {
    Engine::builder(App::new().sql(sql).unwrap(), store.clone()).start().await.unwrap()
}

/// Delivers as Lambda does, each time to a new process that has five seconds. Gives the report of each time.
async fn deliver(
    sql: &str,
    store: &Arc<Throttled>,
    rates: Rates,
    mut feed: &[Input],
    most: usize,
) -> Vec<Report> {
    let mut reports = Vec::new();
    while !feed.is_empty() {
        assert!(reports.len() < most, "{} records are left after {most} invocations", feed.len());
        let engine = engine(sql, store).await;
        *store.rates.lock().unwrap() = rates;
        let report = engine.apply_batch_until(feed.to_vec(), Instant::now() + Duration::from_secs(5)).await;
        feed =
            &feed[report.failures().filter_map(|(verdict, _)| verdict.input).min().unwrap_or(feed.len())..];
        reports.push(report);
    }
    *store.rates.lock().unwrap() = PLENTY;
    reports
}

async fn counts(store: &Arc<Throttled>, g: &str) -> Vec<i64> {
    let rows = engine(WINDOW, store).await.rows("v").await.unwrap();
    let of_group = rows.iter().filter(|row| row.get("g") == Some(&g.into()));
    of_group.map(|row| row.get("n").unwrap().as_number().unwrap().to_i64().unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_window_fills_at_the_pace_of_its_write_capacity() {
    let (store, feed) = (Throttled::new(), inserts((0..500).map(|id| reading(id, "a", id))));
    // An entry, a member and a row take 6 units, so 500 items take 6 invocations of 500 units at the least.
    deliver(WINDOW, &store, Rates { writes: 100.0, ..PLENTY }, &feed, 12).await;
    assert_eq!(counts(&store, "a").await, Vec::from_iter(1..=500));
    let units = *store.write_units.lock().unwrap();
    assert!(units < 7.5 * 500.0, "{units} write units");
    deliver(WINDOW, &store, PLENTY, &feed, 1).await;
    assert_eq!(*store.write_units.lock().unwrap(), units, "a redelivery has cost write units");
}

#[tokio::test(start_paused = true)]
async fn a_batch_that_cannot_be_read_in_time_is_committed_bit_by_bit() {
    let (store, feed) = (Throttled::new(), inserts((0..1000).map(|id| reading(id, "a", 0))));
    // The entries alone take 8 invocations of 125 units.
    deliver(COUNT, &store, Rates { reads: 25.0, ..PLENTY }, &feed, 14).await;
    assert_eq!(engine(COUNT, &store).await.rows("v").await.unwrap(), items(json!([{ "n": 1000 }])));
}

#[tokio::test(start_paused = true)]
async fn a_late_item_reaches_thousands_of_rows_and_holds_up_no_other_partition() {
    let store = Throttled::new();
    deliver(WINDOW, &store, PLENTY, &inserts((1..=3000).map(|id| reading(id, "a", id))), 1).await;
    let (before, feed) = (
        *store.write_units.lock().unwrap(),
        inserts([reading(5000, "b", 0), reading(0, "a", 0), reading(5001, "c", 0)]),
    );
    let reports = deliver(WINDOW, &store, Rates { writes: 1000.0, ..PLENTY }, &feed, 3).await;
    assert_eq!(Vec::from_iter(reports[0].failures().map(|(verdict, _)| verdict.input)), [Some(1)]);
    assert_eq!(counts(&store, "a").await, Vec::from_iter(1..=3001));
    let units = *store.write_units.lock().unwrap() - before;
    assert!(units < 2.1 * 3000.0, "{units} write units: rows were written twice");
}

#[tokio::test(start_paused = true)]
async fn one_change_that_takes_more_than_a_second_of_capacity_is_split() {
    let scarce = Rates { writes: 60.0, ..PLENTY };
    let named = |id: u64, name: String| item(json!({ "id": id, "name": name }));

    // A long value pushes all the short ones off the row, and each of those is a write.
    let (store, sql) = (Throttled::new(), "CREATE VIEW v AS SELECT max(name) AS name FROM things");
    deliver(sql, &store, PLENTY, &inserts((0..60).map(|id| named(id, "a".into()))), 1).await;
    deliver(sql, &store, scarce, &inserts([named(60, "z".repeat(790))]), 3).await;
    assert_eq!(
        engine(sql, &store).await.rows("v").await.unwrap(),
        items(json!([{ "name": "z".repeat(790) }]))
    );

    let view = |n| format!("CREATE VIEW v{n} AS SELECT count(*) AS n FROM things;");
    let (store, sql) = (Throttled::new(), String::from_iter((0..40).map(view)));
    deliver(&sql, &store, scarce, &inserts([named(0, "a".into())]), 3).await;
    let engine = engine(&sql, &store).await;
    for n in 0..40 {
        assert_eq!(engine.rows(&format!("v{n}")).await.unwrap(), items(json!([{ "n": 1 }])));
    }
}

#[tokio::test(start_paused = true)]
async fn a_large_change_that_cannot_be_split_waits_for_throttling_to_end() {
    // Each row keeps just one of these values, so it has none to spill.
    let column = |n| format!("max(name || '{n}') AS c{n}");
    let sql =
        format!("CREATE VIEW v AS SELECT {} FROM things", Vec::from_iter((0..14).map(column)).join(", "));
    let named = |id: u64, letter: &str| item(json!({ "id": id, "name": letter.repeat(780) }));
    let store = Throttled::new();
    let engine = engine(&sql, &store).await;
    engine.apply_batch(inserts([named(1, "z")])).await.into_result().unwrap();
    engine.apply_batch(inserts([named(2, "a")])).await.into_result().unwrap();

    *store.rates.lock().unwrap() = Rates { writes: 0.0, ..PLENTY };
    let relief = async {
        tokio::time::sleep(Duration::from_secs(3)).await;
        *store.rates.lock().unwrap() = PLENTY;
    };
    let edit = inputs(&[record("things", "MODIFY", 2, &named(2, "b"))]);
    assert_eq!(tokio::join!(engine.apply_batch(edit), relief).0.into_result().unwrap().applied, 1);
    let removal = inputs(&[record("things", "REMOVE", 3, &named(1, "z"))]);
    engine.apply_batch(removal).await.into_result().unwrap();
    assert_eq!(engine.rows("v").await.unwrap()[0].get("c0"), Some(&("b".repeat(780) + "0").into()));
}

#[tokio::test(start_paused = true)]
async fn a_split_change_goes_on_after_another_worker_has_taken_part_of_it() {
    let view = |name| format!("CREATE VIEW {name} AS SELECT max(name) AS name FROM things;");
    let named = |id: u64, name: String| item(json!({ "id": id, "name": name }));
    let store = Throttled::new();
    let other = engine(&view("a"), &store).await;
    let both = engine(&(view("a") + &view("b")), &store).await;
    both.apply_batch(inserts((0..60).map(|id| named(id, "a".into())))).await.into_result().unwrap();

    *store.rates.lock().unwrap() = Rates { writes: 0.0, ..PLENTY };
    let long = inserts([named(60, "z".repeat(790))]);
    let mut throttled = Box::pin(both.apply_batch(long.clone()));
    assert!(tokio::time::timeout(Duration::from_secs(3), &mut throttled).await.is_err());
    *store.rates.lock().unwrap() = PLENTY;
    let others = other.apply_batch(long).await.into_result().unwrap();
    let counts = throttled.await.into_result().unwrap();
    assert_eq!((others.applied, counts.duplicate, counts.applied), (1, 1, 1));
    assert_eq!(both.rows("b").await.unwrap(), items(json!([{ "name": "z".repeat(790) }])));
}

#[tokio::test(start_paused = true)]
async fn a_change_that_was_too_large_is_taken_once_another_has_made_room() {
    let sql =
        "CREATE VIEW v AS SELECT last(x, id) AS a, last(x, id + 1) AS b, last(x, id + 2) AS c FROM things";
    let thing = |id: u64, x: &str| item(json!({ "id": id, "x": x }));
    let (store, long) = (Throttled::new(), "x".repeat(1400));
    let (one, other) = (engine(sql, &store).await, engine(sql, &store).await);
    one.apply_batch(inserts((0..60).map(|id| thing(id, "a")))).await.into_result().unwrap();

    *store.rates.lock().unwrap() = Rates { writes: 0.0, ..PLENTY };
    let mut throttled = Box::pin(one.apply_batch(inserts([thing(61, &long)])));
    assert!(tokio::time::timeout(Duration::from_secs(3), &mut throttled).await.is_err());
    *store.rates.lock().unwrap() = PLENTY;
    other.apply_batch(inserts([thing(60, &"y".repeat(1400))])).await.into_result().unwrap();
    assert_eq!(throttled.await.into_result().unwrap().applied, 1);
    assert_eq!(one.rows("v").await.unwrap(), items(json!([{ "a": long, "b": long, "c": long }])));
}

#[tokio::test(start_paused = true)]
async fn a_backfill_into_a_new_table_needs_no_limit() {
    let (store, things) = (Throttled::new(), Things((0..3000).map(|id| reading(id, "a", id)).collect()));
    let app = App::new().sql("CREATE VIEW v AS SELECT id, at FROM things ORDER BY at DESC").unwrap();
    let engine = Engine::builder(app, store.clone()).sources(Arc::new(things)).start().await.unwrap();
    *store.rates.lock().unwrap() = Rates { writes: 4000.0, writes_to_one_partition: 1000.0, ..PLENTY };
    let started = Instant::now();
    assert_eq!(engine.backfill("v", &Backfill::default()).await, Ok(Backfilled::Complete));
    // On the test's clock. The ranking's one partition takes 6,000 units.
    assert!(started.elapsed() < Duration::from_secs(10), "{:?}", started.elapsed());
    assert_eq!(engine.top("v", &[], 1).await.unwrap(), items(json!([{ "id": 2999, "at": 2999 }])));
}

#[tokio::test(start_paused = true)]
async fn no_key_takes_more_than_its_partition_can_during_a_backfill() {
    let things = Arc::new(Things((0..3000).map(|id| reading(id, "a", id * 60_000)).collect()));
    let leaderboard = "CREATE VIEW v AS SELECT id, at FROM things ORDER BY at DESC";
    let extremes = "CREATE VIEW v AS SELECT min(at) AS low, max(at) AS high FROM things";
    let join = "CREATE VIEW v AS SELECT a.id FROM things a JOIN things b ON a.g = b.g AND b.id = 1";
    for (sql, total, rows) in
        [(leaderboard, 1, 3000), (leaderboard, 4, 3000), (WINDOW, 1, 3000), (extremes, 1, 1), (join, 1, 3000)]
    {
        let store = Throttled::new();
        *store.rates.lock().unwrap() = Rates { writes_to_one_partition: 1000.0, ..PLENTY };
        let segment = async |index| {
            let builder =
                Engine::builder(App::new().sql(sql).unwrap(), store.clone()).sources(things.clone());
            let engine = builder.start().await.unwrap();
            let _ =
                engine.backfill("v", &Backfill::default().segment(Segment { index, total })).await.unwrap();
            engine
        };
        let engines = futures_util::future::join_all((0..total).map(segment)).await;
        assert_eq!(engines[0].rows("v").await.unwrap().len(), rows, "{sql}");
        assert_eq!(*store.throttles.lock().unwrap(), 0, "{sql}, in {total} segments");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_segment_is_not_starved_by_a_feed_that_writes_its_row() {
    let (store, sql) =
        (Throttled::new(), "CREATE VIEW v AS SELECT count(*) AS n, min(at) AS low FROM things");
    let things = Arc::new(Things((0..20_000).map(|id| reading(id, "a", id)).collect()));
    let filler =
        Engine::builder(App::new().sql(sql).unwrap(), store.clone()).sources(things).start().await.unwrap();
    let (worker, options) =
        (engine(sql, &store).await, Backfill::default().segment(Segment { index: 0, total: 64 }));
    let feed = async {
        for id in 100_000.. {
            worker.apply_batch(inserts([reading(id, "a", id)])).await.into_result().unwrap();
            tokio::time::sleep(Duration::from_millis(300)).await;
        }
    };
    tokio::select! {
        ending = filler.backfill("v", &options) => assert_eq!(ending, Ok(Backfilled::Waiting(63))),
        () = feed => {}
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_deadline_throttling_is_waited_out_for_as_long_as_was_asked() {
    let store = Throttled::new();
    let builder = Engine::builder(App::new().sql(COUNT).unwrap(), store.clone());
    let engine = builder.wait_out_throttling(Duration::from_secs(60)).start().await.unwrap();
    engine.apply_batch(inserts([reading(0, "a", 0)])).await.into_result().unwrap();
    *store.rates.lock().unwrap() = Rates { writes: 0.0, ..PLENTY };
    let started = Instant::now();
    assert!(
        engine.apply_batch(inserts([reading(1, "a", 1)])).await.into_result().unwrap_err().is_transient()
    );
    assert_eq!(started.elapsed().as_secs(), 60);
}

/// Gives only the first of a BatchGetItem's keys.
fn read_one(request: &Request, behind: &Dynamo) -> Reply {
    let (mut first, mut rest) = (request.body.clone(), request.body["RequestItems"].clone());
    let keys = |items: &mut Json| items.as_object_mut().unwrap().values_mut().next().unwrap()["Keys"].take();
    let (all, table) = (keys(&mut rest), rest.as_object().unwrap().keys().next().unwrap().clone());
    first["RequestItems"][&table]["Keys"] = json!([all[0]]);
    rest[&table]["Keys"] = json!(all.as_array().unwrap()[1..]);
    let mut reply = behind.call("BatchGetItem", first);
    reply["UnprocessedKeys"] = if all[1].is_null() { json!({}) } else { rest };
    (200, reply.to_string())
}

#[test]
fn the_command_line_waits_and_says_so_on_dynamodb() {
    let (dynamo, things) = (Dynamo::start(), Vec::from_iter((0..30).map(|id| reading(id, "a", id))));
    dynamo.create("things", &[("id", "N")]);
    things.iter().for_each(|thing| dynamo.put("things", thing));
    let (to_refuse, behind) = (Arc::new(Mutex::new(0)), dynamo.clone());
    let refusals = to_refuse.clone();
    let address = proxy(dynamo.address, move |request| {
        let mut left = refusals.lock().unwrap();
        match &*request.action {
            "BatchGetItem" => read_one(&request, &behind),
            "TransactWriteItems" if *left > 0 => {
                *left -= 1;
                if *left % 2 == 0 {
                    cancellation(["ThrottlingError"].into_iter())
                } else {
                    refusal(400, "ThrottlingException")
                }
            }
            _ => request.forward(),
        }
    });
    for (store, command) in [("one", "backfill v"), ("two", "replay feed.jsonl")] {
        let project = Project::views(COUNT)
            .on(&dynamo.through(address), &["things"])
            .with("ROWFOLD_STORE", &format!("dynamodb://{store}"));
        project.write(
            "feed.jsonl",
            lines(&Vec::from_iter(things.iter().map(|thing| record("things", "INSERT", 1, thing)))),
        );
        project.ok("init");
        *to_refuse.lock().unwrap() = 25;
        assert_has(project.ok(command).stderr, "throttled; slowing down and waiting");
        assert_eq!(project.rows("v"), items(json!([{ "n": 30 }])));
    }
}
