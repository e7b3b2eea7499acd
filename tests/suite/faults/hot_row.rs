//! Many workers that update one row lose no change, and never mistake a conflict for a duplicate.

use std::sync::{Arc, Mutex};

use rowfold::{App, Engine};
use serde_json::json;
use tokio::time::{Duration, Instant};

use super::capacity::Throttled;
use super::setup::{TOTAL, inserts, start_parking, transaction_size};
use crate::support::dynamo::Dynamo;
use crate::support::proxy::{cancellation, proxy};
use crate::support::{inputs, items};

/// Counts the transactions that are large enough to hold a batch.
#[derive(Default)]
struct Transactions {
    sent: usize,
    committed: usize,
}

/// Workers that each take every nth reading, as shards do. Gives the write units for each reading.
async fn units_for_one_partition(frame: &str, workers: u64, run: u64) -> f64 {
    const READINGS: u64 = 2400;
    let sql = format!("CREATE VIEW v AS SELECT id, sum(x) OVER ({frame}) AS y FROM t");
    let store = Throttled::new();
    let work = async |worker: u64| {
        let engine =
            Engine::builder(App::new().sql(&sql).unwrap(), store.clone()).seed(run * workers + worker);
        let engine = engine.start().await.unwrap();
        let own = inserts(0..READINGS).into_iter().skip(worker as usize).step_by(workers as usize);
        for batch in Vec::from_iter(own).chunks(100) {
            engine.apply_batch(inputs(batch)).await.into_result().unwrap();
        }
        engine
    };
    let engines = futures_util::future::join_all((0..workers).map(work)).await;
    let mut rows = engines[0].rows("v").await.unwrap();
    rows.sort_by_key(|row| row.get("id").unwrap().as_number().unwrap().to_i64());
    let row = |id: u64| json!({ "id": id, "y": (id.saturating_sub(60)..=id).sum::<u64>() });
    assert_eq!(rows, items((0..READINGS).map(row).collect()));
    *store.write_units.lock().unwrap() / READINGS as f64
}

/// Cancelled transactions are billed, so without turns these take several times the units of one worker. How often
/// a row is rewritten depends on the order in which the workers come, so one run proves little.
#[tokio::test(start_paused = true)]
async fn eight_workers_on_one_window_partition_take_turns() {
    const RUNS: u64 = 6;
    for frame in [
        "ORDER BY to_timestamp(id, 'seconds') RANGE INTERVAL '1 minute' PRECEDING",
        "ORDER BY id ROWS 60 PRECEDING",
    ] {
        let (one, mut eight) = (units_for_one_partition(frame, 1, 0).await, 0.0);
        for run in 0..RUNS {
            eight += units_for_one_partition(frame, 8, run).await / RUNS as f64;
        }
        assert!(eight < 1.8 * one, "{frame}: {eight} write units, against {one} with one worker");
    }
}

/// Each worker inserts batches of 99 into one total. Gives the records in a second of the test's clock, the write
/// units for each, and whether `status` tells of a hot row.
async fn one_total(options: &str, workers: u64) -> (f64, f64, bool) {
    const EACH: u64 = 15 * 99;
    let sql = format!("CREATE VIEW total {options} AS SELECT count(*) AS n FROM t");
    let (store, mut engines) = (Throttled::with_round_trip(Duration::from_millis(50)), Vec::new());
    for seed in 0..workers {
        engines.push(
            Engine::builder(App::new().sql(&sql).unwrap(), store.clone()).seed(seed).start().await.unwrap(),
        );
    }
    let work = async |(worker, engine): (u64, &Engine)| {
        let mut waits = 0;
        for batch in inserts(worker * EACH..(worker + 1) * EACH).chunks(99) {
            waits += engine.apply_batch(inputs(batch)).await.into_result().unwrap().hot_row_waits;
        }
        waits
    };
    let (started, records) = (Instant::now(), workers * EACH);
    let waits: u64 = futures_util::future::join_all((0..).zip(&engines).map(work)).await.iter().sum();
    let (rate, units) =
        (records as f64 / started.elapsed().as_secs_f64(), *store.write_units.lock().unwrap());
    assert_eq!(engines[0].rows("total").await.unwrap(), items(json!([{ "n": records }])));
    let has_hot_row = engines[0].status().await.unwrap()[0].has_hot_row;
    assert_eq!(has_hot_row, waits > 0);
    (rate, units / records as f64, has_hot_row)
}

#[tokio::test(start_paused = true)]
async fn status_tells_of_a_hot_row_and_spreading_it_lets_workers_work_side_by_side() {
    let (alone, crowded) = (one_total("", 1).await, one_total("", 16).await);
    assert_eq!((alone.2, crowded.2), (false, true));
    let (spread_alone, spread) =
        (one_total("WITH (spread = 32)", 1).await, one_total("WITH (spread = 32)", 16).await);
    assert!(
        spread.0 >= 5.0 * spread_alone.0 && spread.0 >= 2.0 * crowded.0 && spread.1 <= 2.5,
        "{spread:?}, against {spread_alone:?}, {alone:?} and {crowded:?}"
    );
}

#[tokio::test]
async fn sixteen_workers_on_one_dynamodb_row_are_exact_despite_mixed_cancellation_reasons() {
    let dynamo = Dynamo::start();
    let transactions = Arc::new(Mutex::new(Transactions::default()));
    let counted = transactions.clone();
    let address = proxy(dynamo.address, move |request| {
        let Some(count) = transaction_size(&request).filter(|count| *count > 10) else {
            return request.forward();
        };
        let mut counted = counted.lock().unwrap();
        counted.sent += 1;
        let reply = if counted.sent % 7 == 0 {
            let reasons = ["ConditionalCheckFailed", "TransactionConflict"];
            cancellation(reasons.into_iter().chain(std::iter::repeat("None")).take(count))
        } else {
            request.forward()
        };
        counted.committed += usize::from(reply.0 == 200);
        reply
    });
    let store = dynamo.through(address).store().await;
    let work = async |worker: u64| {
        let engine = start_parking(App::new().sql(TOTAL).unwrap(), store.clone()).await;
        for batch in inserts(worker * 625..(worker + 1) * 625).chunks(90) {
            let counts = engine.apply_batch(inputs(batch)).await.into_result().unwrap();
            assert_eq!(
                (counts.applied, counts.duplicate),
                (batch.len() as u64, 0),
                "a conflict was read as a duplicate"
            );
        }
        engine
    };
    let engines = futures_util::future::join_all((0..16).map(work)).await;
    assert_eq!(engines[0].rows("total").await.unwrap(), items(json!([{ "n": 10_000, "x": 9999 * 5000 }])));
    assert_eq!(transactions.lock().unwrap().committed, 16 * 7, "one transaction to a batch");
}
