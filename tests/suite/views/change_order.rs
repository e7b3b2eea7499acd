//! An item's newest change wins, in whatever order its changes arrive. Where the order is uncertain, the view
//! is flagged as needing repair.

use std::sync::Arc;

use rowfold::history::State;
use rowfold::store::MemoryStore;
use rowfold::{App, Engine};
use serde_json::{Value as Json, json};

use super::setup::{GROUPS, deliver, made_at, thing};
use crate::support::{engine_for, inputs, items, record};

#[tokio::test]
async fn sequence_numbers_compare_as_integers_of_any_length() {
    let rising = [
        "9".repeat(21),
        format!("1{}", "0".repeat(21)),
        "9".repeat(39),
        "1".repeat(40),
        format!("{}2", "1".repeat(39)),
        "4".repeat(56),
    ];
    for pair in rising.windows(2) {
        let [older, newer] = [(0, "old"), (1, "new")]
            .map(|(index, group)| record("t", "MODIFY", &pair[index], &thing(1, group)));
        for records in [[older.clone(), newer.clone()], [newer, older]] {
            let together = engine_for(GROUPS).await;
            let apart = engine_for(GROUPS).await;
            together.apply_batch(inputs(&records)).await.into_result().unwrap();
            deliver(&apart, &records).await;
            for engine in [together, apart] {
                assert_eq!(
                    engine.rows("groups").await.unwrap(),
                    items(json!([{ "g": "new", "n": 1 }])),
                    "{pair:?}"
                );
            }
        }
    }
}

#[tokio::test]
async fn a_newer_stream_wins_despite_lower_sequence_numbers_and_the_view_needs_repair() {
    let engine = engine_for(GROUPS).await;
    let old = record("t", "INSERT", 900, &thing(1, "old"));
    let mut new = record("t", "MODIFY", 5, &thing(1, "new"));
    new["eventSourceARN"] = new["eventSourceARN"].as_str().unwrap().replace("2020-01", "2020-02").into();
    deliver(&engine, std::slice::from_ref(&old)).await;
    assert_eq!(engine.apply_batch(inputs(&[new])).await.counts().applied, 1);
    deliver(&engine, &[old]).await;
    assert_eq!(engine.rows("groups").await.unwrap(), items(json!([{ "g": "new", "n": 1 }])));
    assert_eq!(engine.status().await.unwrap()[0].state, State::NeedsRepair);
}

#[tokio::test]
async fn a_kinesis_tie_with_no_table_to_reread_leaves_the_view_needing_repair() {
    let engine = engine_for(GROUPS).await;
    for (id, group, time, state) in [
        ("c", "late", 2000, State::Live),
        ("a", "early", 1000, State::Live),
        ("b", "tied", 2000, State::NeedsRepair),
    ] {
        let mut body = record("t", "MODIFY", 1, &thing(1, group))["dynamodb"].take();
        body["SequenceNumber"] = Json::Null;
        body["ApproximateCreationDateTime"] = time.into();
        deliver(
            &engine,
            &[json!({ "eventID": id, "eventName": "MODIFY", "tableName": "t", "dynamodb": body })],
        )
        .await;
        assert_eq!(engine.status().await.unwrap()[0].state, state);
        assert_ne!(engine.rows("groups").await.unwrap(), items(json!([{ "g": "early", "n": 1 }])));
    }
}

#[tokio::test]
async fn changes_from_another_table_or_an_unnamed_stream_are_ordered_by_time() {
    let arn = |table: &str, label: &str| format!("arn:aws:dynamodb:us-east-1:0:table/{table}/stream/{label}");
    for old_arn in [Some(arn("blue", "2026-06")), None] {
        let store = Arc::new(MemoryStore::new());
        let bound_to = async |table| {
            Engine::builder(App::new().sql(GROUPS).unwrap(), store.clone())
                .bind("t", table)
                .start()
                .await
                .unwrap()
        };
        let old = made_at(record("", "INSERT", 900, &thing(1, "old")), 10, old_arn.as_deref());
        deliver(&bound_to("blue").await, &[old]).await;
        let green = bound_to("green").await;
        let new = made_at(record("", "MODIFY", 100, &thing(1, "new")), 20, Some(&arn("green", "2026-01")));
        deliver(&green, &[new]).await;
        assert_eq!(green.rows("groups").await.unwrap(), items(json!([{ "g": "new", "n": 1 }])));
    }
}
