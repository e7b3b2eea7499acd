//! Two Kinesis records of one item with the same creation time cannot be ordered. Neither is trusted: the
//! item is reread from its table, or the view is flagged as needing repair.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rowfold::history::State;
use rowfold::store::{Limits, MemoryStore};
use rowfold::{App, Engine, Error, ErrorKind};
use serde_json::{Value as Json, json};

use super::setup::{COUNT, TOTAL};
use crate::support::probe::probe;
use crate::support::tables::Things;
use crate::support::{inputs, items};

const NEW_YEAR: i64 = 1_767_225_600;

/// A Kinesis record that sets the `x` of one item, at this epoch second.
fn kinesis(x: &str, second: i64) -> [Json; 1] {
    let keys = json!({ "id": { "N": "1" } });
    let image = json!({ "id": { "N": "1" }, "x": { "N": x } });
    let body = json!({ "Keys": keys, "NewImage": image, "ApproximateCreationDateTime": second * 1000 });
    [json!({ "eventID": x, "eventName": "MODIFY", "tableName": "t", "dynamodb": body })]
}

/// Two records with the same creation time, which set `x` to 1 and then to 2.
fn tie() -> [[Json; 1]; 2] {
    ["1", "2"].map(|x| kinesis(x, NEW_YEAR))
}

/// Builds an engine whose source table holds the item as the [`tie`] leaves it, with `x` at 2.
fn builder_after_the_tie(sql: &str, store: Arc<MemoryStore>) -> rowfold::EngineBuilder {
    let table = Things(items(json!([{ "id": 1, "x": 2 }])));
    Engine::builder(App::new().sql(sql).unwrap(), store).sources(Arc::new(table))
}

/// For a while after a tie, the item's changes are reread from the table. A view that this worker lacks never
/// catches up, and must not extend that period, or the item would be reread for ever.
#[tokio::test]
async fn an_untrusted_period_ends_even_if_a_view_stays_behind() {
    let store = Arc::new(MemoryStore::new());
    let apply = async |sql: &str, x, later: i64| {
        let builder = builder_after_the_tie(sql, store.clone());
        let builder = builder.clock(move || jiff::Timestamp::from_second(NEW_YEAR + later).unwrap());
        let engine = builder.start().await.unwrap();
        engine.apply_batch(inputs(&kinesis(x, NEW_YEAR + later))).await.into_result().unwrap();
        engine.rows("total").await.unwrap()
    };
    apply(&format!("{COUNT}{TOTAL}"), "2", 0).await;
    apply(TOTAL, "1", 0).await;
    // The table never changes, so `x` shows whether it was reread.
    assert_eq!(apply(TOTAL, "3", 200).await, items(json!([{ "n": 1, "x": 2 }])));
    assert_eq!(apply(TOTAL, "4", 400).await, items(json!([{ "n": 1, "x": 4 }])));
}

#[tokio::test]
async fn a_tie_taken_by_a_worker_with_fewer_views_stays_untrusted_for_the_other_views() {
    let store = Arc::new(MemoryStore::new());
    let start_parking = async |sql: &str| builder_after_the_tie(sql, store.clone()).start().await.unwrap();
    let both = start_parking(&format!("{COUNT}{TOTAL}")).await;
    let rolled_back = start_parking(COUNT).await;
    let [older, newer] = tie();
    for (engine, records) in [(&both, &newer), (&rolled_back, &older), (&both, &older)] {
        engine.apply_batch(inputs(records)).await.into_result().unwrap();
    }
    assert_eq!(both.rows("total").await.unwrap(), items(json!([{ "n": 1, "x": 2 }])));
}

#[tokio::test]
async fn a_redelivered_record_of_a_settled_tie_is_not_trusted_to_fill_a_new_view() {
    let store = Arc::new(MemoryStore::new());
    let start_parking = async |sql: &str| builder_after_the_tie(sql, store.clone()).start().await.unwrap();
    let [older, newer] = tie();
    let first = start_parking(COUNT).await;
    for records in [&newer, &older] {
        first.apply_batch(inputs(records)).await.into_result().unwrap();
    }
    let both = start_parking(&format!("{COUNT}{TOTAL}")).await;
    both.apply_batch(inputs(&older)).await.into_result().unwrap();
    assert_eq!(both.rows("total").await.unwrap(), items(json!([{ "n": 1, "x": 2 }])));
}

#[tokio::test]
async fn a_redelivered_kinesis_expiry_is_kept_and_not_reread_from_the_table() {
    let [mut expiry] = kinesis("1", NEW_YEAR);
    expiry["dynamodb"]["OldImage"] = expiry["dynamodb"].as_object_mut().unwrap().remove("NewImage").unwrap();
    expiry["eventName"] = "REMOVE".into();
    expiry["userIdentity"] = json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" });
    let store = Arc::new(MemoryStore::new());
    let mut sql = String::new();
    for name in ["first", "second"] {
        sql += &format!("CREATE VIEW {name} WITH (expired = 'keep') AS SELECT sum(x) AS x FROM t;");
        let builder = Engine::builder(App::new().sql(&sql).unwrap(), store.clone());
        let engine = builder.sources(Arc::new(Things(Vec::new()))).start().await.unwrap();
        engine.apply_batch(inputs(&[expiry.clone()])).await.into_result().unwrap();
        assert_eq!(engine.rows(name).await.unwrap(), items(json!([{ "x": 1 }])), "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tie_interrupted_between_views_is_still_untrusted_when_it_is_redelivered() {
    let sql: String = (0..4).map(|n| format!("CREATE VIEW v{n} AS SELECT sum(x) AS x FROM t;")).collect();
    let [older, newer] = tie();
    let mut limits = Limits::DYNAMODB;
    limits.commit_writes = 3;
    for has_source in [true, false] {
        let store = Arc::new(MemoryStore::new());
        let allowed = Arc::new(AtomicUsize::new(usize::MAX));
        let left = allowed.clone();
        let store = probe(store, limits, move |store, writes| {
            let is_allowed = left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
            async move {
                match is_allowed {
                    true => store.commit(&writes).await,
                    false => Err(Error::new(ErrorKind::Unavailable, "no reply")),
                }
            }
        });
        let mut builder = Engine::builder(App::new().sql(&sql).unwrap(), store);
        if has_source {
            // The table has moved on again, so that the reread changes every row.
            builder = builder.sources(Arc::new(Things(items(json!([{ "id": 1, "x": 3 }])))));
        }
        let engine = builder.start().await.unwrap();
        engine.apply_batch(inputs(&newer)).await.into_result().unwrap();
        allowed.store(1, SeqCst);
        assert!(!engine.apply_batch(inputs(&older)).await.is_complete());
        allowed.store(usize::MAX, SeqCst);
        engine.apply_batch(inputs(&older)).await.into_result().unwrap();

        for view in engine.status().await.unwrap() {
            match has_source {
                true => assert_eq!(engine.rows(&view.name).await.unwrap(), items(json!([{ "x": 3 }]))),
                false => assert_eq!(view.state, State::NeedsRepair, "{}", view.name),
            }
        }
    }
}
