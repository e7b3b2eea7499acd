//! Rows stay exact, and nothing is parked, when DynamoDB answers in part, throttles or loses a reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rowfold::App;
use serde_json::{Value as Json, json};

use super::setup::{TOTAL, inserts, start_parking, transaction_size};
use crate::support::dynamo::Dynamo;
use crate::support::proxy::{Reply, Request, cancellation, proxy, refusal};
use crate::support::{inputs, items};

/// Applies 150 items, half of them as duplicates, through a proxy that makes up to three faults. `spoil`
/// gives the faulty reply to a request, or `None` to let the request through.
async fn assert_exact_despite(spoil: impl Fn(&mut Request) -> Option<Reply> + Send + Sync + 'static) {
    let dynamo = Dynamo::start();
    let left = Arc::new(AtomicUsize::new(0));
    let shared = left.clone();
    let address = proxy(dynamo.address, move |mut request| {
        let spoiled = (shared.load(SeqCst) > 0).then(|| spoil(&mut request)).flatten();
        shared.store(shared.load(SeqCst).saturating_sub(spoiled.is_some().into()), SeqCst);
        spoiled.unwrap_or_else(|| request.forward())
    });
    let store = dynamo.through(address).store().await;
    let first = start_parking(App::new().sql(TOTAL).unwrap(), store.clone()).await;
    first.apply_batch(inputs(&inserts(0..75))).await.into_result().unwrap();
    let cold = start_parking(App::new().sql(TOTAL).unwrap(), store).await;
    left.store(3, SeqCst);
    assert_eq!(cold.apply_batch(inputs(&inserts(0..150))).await.into_result().unwrap().parked, 0);
    assert!(left.swap(0, SeqCst) < 3, "no fault was made");
    assert_eq!(cold.rows("total").await.unwrap(), items(json!([{ "n": 150, "x": 149 * 75 }])));
}

#[tokio::test]
async fn keys_left_unprocessed_are_asked_for_again() {
    assert_exact_despite(|request| {
        let (table, asked) = request.body.get_mut("RequestItems")?.as_object_mut()?.iter_mut().next()?;
        let keys = asked["Keys"].as_array_mut()?;
        let rest = keys.split_off(Some(keys.len() / 2).filter(|half| *half > 0)?);
        let unprocessed = json!({ table: { "Keys": rest, "ConsistentRead": true } });
        let mut reply: Json = serde_json::from_str(&request.forward().1).unwrap();
        reply["UnprocessedKeys"] = unprocessed;
        Some((200, reply.to_string()))
    })
    .await;
}

#[tokio::test]
async fn a_transaction_cancelled_by_throttling_is_retried() {
    assert_exact_despite(|request| {
        Some(cancellation(["None", "ThrottlingError"].into_iter().cycle().take(transaction_size(request)?)))
    })
    .await;
}

#[tokio::test]
async fn commits_whose_replies_are_lost_count_once() {
    assert_exact_despite(|request| {
        // With no token the emulator cannot tell the SDK's second try from a new request.
        request.body.as_object_mut()?.remove("ClientRequestToken")?;
        request.forward();
        Some(refusal(500, "InternalServerError"))
    })
    .await;
}
