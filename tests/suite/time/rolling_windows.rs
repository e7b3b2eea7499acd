//! A rolling row reflects exactly the inputs that are inside its window.

use rowfold::Value;
use serde_json::json;

use super::setup::{apply, puts};
use crate::support::{engine_for, item};

#[tokio::test]
async fn an_edit_updates_every_row_in_its_window_even_if_they_do_not_fit_one_commit() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT id, sum(x) OVER (ORDER BY to_timestamp(id, 'seconds')
         RANGE BETWEEN INTERVAL '250 seconds' PRECEDING AND CURRENT ROW) AS x FROM t;",
    )
    .await;
    apply(&engine, &puts(1, (0..300).map(|id| json!({ "id": id, "x": 1 })).collect())).await;
    apply(&engine, &puts(999, json!([{ "id": 0, "x": 1001 }]))).await;
    let rows = engine.rows("v").await.unwrap();
    let mut sums: Vec<_> = rows.iter().map(|row| [row.get("id").cloned(), row.get("x").cloned()]).collect();
    sums.sort_by_key(|[id, _]| id.as_ref().and_then(|id| id.as_number()?.to_i64()));
    let expected =
        (0..300).map(|id| [id, if id <= 250 { id + 1001 } else { 251 }].map(|n| Some(Value::from(n))));
    assert_eq!(sums, expected.collect::<Vec<_>>());
}

#[tokio::test]
async fn a_tie_in_min_by_never_shows_a_value_that_has_left_the_window() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT id, min_by(x, 1) OVER (ORDER BY to_timestamp(id, 'seconds')
         RANGE BETWEEN INTERVAL '1 second' PRECEDING AND CURRENT ROW) AS x FROM t;",
    )
    .await;
    apply(&engine, &puts(1, (0..3).map(|id| json!({ "id": id, "x": [id] })).collect())).await;
    assert_eq!(engine.rows("v").await.unwrap()[2], item(json!({ "id": 2, "x": [1] })));
}
