//! A view with `expired = 'keep'` counts each expired item once, however its records are repeated or
//! reordered.

use serde_json::json;

use super::setup::{SUM, deliver, made_at, number};
use crate::support::{engine_for, expiry, items, record};

#[tokio::test]
async fn a_kept_expiry_counts_once_even_if_it_overtakes_its_insert_or_its_key_is_reused() {
    let life = [
        record("t", "INSERT", 1, &number(1, "5")),
        expiry("t", 2, &number(1, "5")),
        record("t", "INSERT", 3, &number(1, "70")),
    ];
    for order in [[0, 1, 2], [1, 0, 2], [2, 1, 0], [2, 0, 1]] {
        let sql = format!("{SUM} CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM t");
        let engine = engine_for(&sql).await;
        let twice: Vec<_> = [order, order].concat().iter().map(|index| life[*index].clone()).collect();
        deliver(&engine, &twice).await;
        assert_eq!(
            [engine.rows("total").await.unwrap(), engine.rows("ever").await.unwrap()].concat(),
            items(json!([{ "x": 70 }, { "x": 75 }]))
        );
    }
}

#[tokio::test]
async fn an_expiry_is_kept_once_whether_or_not_its_record_names_its_stream() {
    let engine = engine_for("CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM t").await;
    let named = expiry("t", 2, &number(1, "5"));
    deliver(&engine, &[named.clone(), made_at(named, 1, None)]).await;
    assert_eq!(engine.rows("ever").await.unwrap(), items(json!([{ "x": 5 }])));
}
