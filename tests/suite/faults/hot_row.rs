//! Many workers that update one row lose no change, and never mistake a conflict for a duplicate.

use std::sync::{Arc, Mutex};

use rowfold::{App, Engine};
use serde_json::json;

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
async fn units_for_one_partition(frame: &str, workers: u64) -> f64 {
    const READINGS: u64 = 2400;
    let sql = format!("CREATE VIEW v AS SELECT id, sum(x) OVER ({frame}) AS y FROM t");
    let store = Throttled::new();
    let work = async |worker: u64| {
        let engine = Engine::builder(App::new().sql(&sql).unwrap(), store.clone()).seed(worker);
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

/// Cancelled transactions are billed, so without turns these take several times the units of one worker.
#[tokio::test(start_paused = true)]
async fn eight_workers_on_one_window_partition_take_turns() {
    for frame in [
        "ORDER BY to_timestamp(id, 'seconds') RANGE INTERVAL '1 minute' PRECEDING",
        "ORDER BY id ROWS 60 PRECEDING",
    ] {
        let (one, eight) = (units_for_one_partition(frame, 1).await, units_for_one_partition(frame, 8).await);
        assert!(eight < 1.8 * one, "{frame}: {eight} write units, against {one} with one worker");
    }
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
