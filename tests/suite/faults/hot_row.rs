//! Many workers that update one row lose no change, and never mistake a conflict for a duplicate.

use std::sync::{Arc, Mutex};

use rowfold::App;
use serde_json::json;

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
