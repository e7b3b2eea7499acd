//! Typed queries on sets of values, paths, texts and the members of lists.

use std::sync::Arc;

use rowfold::store::{Nulls, PostgresStore, Query};
use rowfold::{App, Engine, Value};
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::{assert_has, inputs, item, record};

#[derive(serde::Deserialize)]
struct Order {
    id: u32,
}

#[tokio::test]
async fn a_query_matches_sets_paths_texts_and_members() {
    let cluster = Cluster::start();
    let sql = r#"CREATE VIEW v WITH (queried_by = 'note, address, lines, a.b') AS SELECT id, note, address, lines, note AS "a.b" FROM t"#;
    let store = Arc::new(PostgresStore::new(cluster.postgres()));
    let engine =
        Engine::builder(App::new().sql(sql).unwrap(), store.clone()).provision().start().await.unwrap();
    let orders = [
        json!({ "id": 1, "note": "50% off", "address": { "city": "Oslo", "floor": 3 }, "lines": [{ "sku": "a", "p": { "n": 1 } }] }),
        json!({ "id": 2, "note": "500 'off'", "address": { "city": "Rome", "floor": 12 }, "lines": [7, { "sku": "b" }, { "sku": "a" }] }),
        json!({ "id": 3, "note": ["off"], "address": "none", "lines": { "sku": "a" } }),
        json!({ "id": 4 }),
    ];
    let records = orders.map(|order| record("t", "INSERT", 1, &item(order)));
    engine.apply_batch(inputs(&records)).await.into_result().unwrap();

    let all = || Query::new("v");
    let cases: [(Query, &[u32]); 15] = [
        (all().one_of("note", ["50% off", "500 'off'", "50"]), &[1, 2]),
        (all().one_of("note", [Value::Null, "50% off".into()]), &[1, 4]),
        (all().one_of("note", [""; 0]), &[]),
        (all().equals("address.city", "Rome"), &[2]),
        (all().one_of("address.city", ["Oslo", "Bonn"]), &[1]),
        (all().range("address.floor", 3..).descending("address.floor", Nulls::Last), &[2, 1]),
        (all().equals("address.city", Value::Null), &[3, 4]),
        (all().equals("a.b", "50% off"), &[1]),
        (all().contains("note", "off"), &[1, 2, 3]),
        (all().contains("note", "0%"), &[1]),
        (all().contains("note", "OFF"), &[]),
        (all().contains("address.city", "sl"), &[1]),
        (all().has_member_with("lines", "sku", "a"), &[1, 2]),
        (all().has_member_with("lines", "p.n", 1), &[1]),
        (all().has_member_with("lines", "sku'; --", "a"), &[]),
    ];
    for (query, expected) in cases {
        let found = store.query::<Order>(&query).await.unwrap();
        assert_eq!(Vec::from_iter(found.iter().map(|order| order.id)), expected, "{query:?}");
    }
    assert_has(
        store.query::<Order>(&all().equals("adress.city", "x")).await.err().unwrap(),
        "not queried by `adress`",
    );
}
