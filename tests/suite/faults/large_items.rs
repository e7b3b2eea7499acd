//! No legal item halts a shard, and every store takes the same feeds.

use rowfold::history::State;
use rowfold::{App, Engine, Item};
use serde_json::{Value as Json, json};

use crate::support::stores::on_every_store;
use crate::support::{assert_has, inputs, item, items, record};

async fn apply(engine: &Engine, kind: &str, sequence: u64, things: impl IntoIterator<Item = Json>) {
    let records: Vec<_> = things.into_iter().map(|thing| record("t", kind, sequence, &item(thing))).collect();
    let counts = engine.apply_batch(inputs(&records)).await.into_result().unwrap();
    assert_eq!(counts.applied, records.len() as u64);
}

#[tokio::test]
async fn a_window_row_that_is_too_large_is_listed_and_holds_up_nothing_on_dynamodb_too() {
    let sql =
        "CREATE VIEW v AS SELECT id, request, last(response, at) OVER (ORDER BY to_timestamp(at, 'seconds')
               RANGE BETWEEN INTERVAL '1 minute' PRECEDING AND CURRENT ROW) AS response FROM t";
    on_every_store(async |store| {
        let engine = Engine::builder(App::new().sql(sql).unwrap(), store).start().await.unwrap();
        let large = "x".repeat(210_000);
        apply(
            &engine,
            "INSERT",
            1,
            [
                json!({ "id": "a", "at": 1, "response": large }),
                json!({ "id": "b", "at": 2, "request": large }),
            ],
        )
        .await;
        apply(&engine, "INSERT", 2, [json!({ "id": "c", "at": 3, "response": "short" })]).await;
        let ids: Vec<_> =
            engine.rows("v").await.unwrap().iter().map(|row| row.get("id").unwrap().to_string()).collect();
        assert_eq!(ids, ["\"a\"", "\"c\""]);
        let mut listed = Vec::new();
        engine.each_held(|held| listed.push(held)).await.unwrap();
        assert_eq!(listed.len(), 1);
        assert!(listed[0].key.ends_with("#b"), "{}", listed[0].key);
        assert_has(&listed[0].reason, "the limit is 400 KB");
        assert_eq!(engine.status().await.unwrap()[0].state, State::NeedsRepair);
    })
    .await;
}

#[tokio::test]
async fn a_long_value_that_displaces_many_short_ones_is_taken_on_dynamodb_too() {
    let sql = "CREATE VIEW v AS SELECT last(a, at) AS a, last(b, at) AS b, last(c, at) AS c FROM t";
    let thing = |id: u64, value: &str| json!({ "id": id, "at": id, "a": value, "b": value, "c": value });
    let row = |value: &str| items(json!([{ "a": value, "b": value, "c": value }]));
    on_every_store(async |store| {
        let (engine, long) =
            (Engine::builder(App::new().sql(sql).unwrap(), store).start().await.unwrap(), "x".repeat(1400));
        apply(&engine, "INSERT", 1, (0..60).map(|id| thing(id, &id.to_string()))).await;
        apply(&engine, "INSERT", 2, [thing(60, &long)]).await;
        assert_eq!(engine.rows("v").await.unwrap(), row(&long));
        apply(&engine, "REMOVE", 3, (30..=60).map(|id| thing(id, ""))).await;
        assert_eq!(engine.rows("v").await.unwrap(), row("29"));
    })
    .await;
}

#[tokio::test]
async fn the_last_of_several_large_values_fits_its_row_on_dynamodb_too() {
    let thing = |id: u64| json!({ "id": id, "x": id.to_string().repeat(140_000) });
    let row = |id: u64| vec![Item::new().with("x", id.to_string().repeat(140_000))];
    on_every_store(async |store| {
        let app = App::new().sql("CREATE VIEW v AS SELECT last(x, id) AS x FROM t").unwrap();
        let engine = Engine::builder(app, store).start().await.unwrap();
        apply(&engine, "INSERT", 1, (1..=3).map(thing)).await;
        for id in [3, 2] {
            assert!(engine.rows("v").await.unwrap() == row(id));
            apply(&engine, "REMOVE", 2, [thing(id)]).await;
        }
        assert!(engine.rows("v").await.unwrap() == row(1));
    })
    .await;
}

#[tokio::test]
async fn a_sum_may_have_any_length_until_it_is_a_column_on_dynamodb_too() {
    let sql = "CREATE VIEW v AS SELECT round(sum(x), 2) AS total, avg(x) AS mean, round(sum(x * x * x)) AS cubes FROM t";
    on_every_store(async |store| {
        let engine = Engine::builder(App::new().sql(sql).unwrap(), store).start().await.unwrap();
        let things = [json!({ "id": 1, "x": 5.551115123125783e-17 }), json!({ "id": 2, "x": 3_000_000 })];
        apply(&engine, "INSERT", 1, things.clone()).await;
        let row = &engine.rows("v").await.unwrap()[0];
        // From Python's decimal module, at 38 digits.
        let expected = ["3000000", "1500000.0000000000000000277555756156289", "27000000000000000000"];
        assert_eq!(["total", "mean", "cubes"].map(|name| row.get(name).unwrap().to_string()), expected);
        apply(&engine, "REMOVE", 2, [things[1].clone()]).await;
        assert_eq!(
            engine.rows("v").await.unwrap()[0].get("mean").unwrap().to_string(),
            "0.00000000000000005551115123125783"
        );
    })
    .await;
}
