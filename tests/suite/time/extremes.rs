//! `min`, `max`, `first` and `last` move on to the next value when theirs is deleted, and their row stays
//! small.

use std::sync::Arc;

use rowfold::store::{MemoryStore, Space, Store};
use rowfold::{App, Engine};
use serde_json::json;

use super::setup::{apply, puts, removal};
use crate::support::{engine_for, items};

#[tokio::test]
async fn a_group_of_many_values_keeps_a_small_row_and_finds_its_next_minimum_after_deletes() {
    let count = std::env::var("ROWFOLD_VALUES").map_or(5000, |count| count.parse().unwrap());
    let store = Arc::new(MemoryStore::new());
    let sql = "CREATE VIEW v AS SELECT min(x) AS low, max(x) AS high, count(DISTINCT x) AS n FROM t;";
    let engine = Engine::builder(App::new().sql(sql).unwrap(), store.clone()).start().await.unwrap();
    for batch in puts(1, (0..count).map(|id| json!({ "id": id, "x": id })).collect()).chunks(1000) {
        apply(&engine, batch).await;
    }
    for gone in [0..1, 1..700, 700..1400] {
        apply(&engine, &gone.clone().map(|id| removal(count + 1 + id, id)).collect::<Vec<_>>()).await;
        let expected = json!([{ "low": gone.end, "high": count - 1, "n": count - gone.end }]);
        assert_eq!(engine.rows("v").await.unwrap(), items(expected));
    }
    let rows = store.list(Space::Rows, "v", None).await.unwrap().items;
    assert!(rows.len() == 1 && rows[0].1.meta.to_typed_json().len() < 10_000);
}

#[tokio::test]
async fn first_and_last_compare_instants_across_time_zones_and_survive_deletes() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT first(x, CAST(at AS TIMESTAMP)) AS a, last(x, CAST(at AS TIMESTAMP)) AS z FROM t;",
    )
    .await;
    let things = json!([
        { "id": 1, "x": "middle", "at": "2026-01-01T10:00:00Z" },
        { "id": 2, "x": "early", "at": "2026-01-01T12:00:00+05:00" },
        { "id": 3, "x": "late", "at": "2026-01-01T08:00:00-05:00" },
    ]);
    apply(&engine, &puts(1, things)).await;
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "a": "early", "z": "late" }])));
    apply(&engine, &[removal(4, 2), removal(5, 3)]).await;
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "a": "middle", "z": "middle" }])));
}
