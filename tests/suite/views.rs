//! What a view promises, through the library.

use std::sync::Arc;

use rowfold::history::{HeldState, State};
use rowfold::store::{Action, Address, Expect, MemoryStore, Space, Store, Write};
use rowfold::{App, Engine, ErrorKind, Input, Item, Number};
use serde_json::{Value as Json, json};

use crate::support::{assert_has, engine_for, expiry, inputs, item, items, record};

const GROUPS: &str = "CREATE VIEW groups AS SELECT g, count(*) AS n FROM t GROUP BY g;";
const SUM: &str = "CREATE VIEW total AS SELECT sum(x) AS x FROM t;";

fn thing(id: u32, group: &str) -> Item {
    item(json!({ "id": id, "g": group }))
}

fn number(id: u32, text: &str) -> Item {
    Item::new().with("id", id).with("x", text.parse::<Number>().unwrap())
}

/// One at a time, so that the order is decided by what is stored.
async fn deliver(engine: &Engine, records: &[Json]) {
    for input in inputs(records) {
        engine.apply(input).await.into_result().unwrap();
    }
}

#[tokio::test]
async fn repeated_edits_and_deletes_count_once_and_no_count_goes_negative() {
    let store = Arc::new(MemoryStore::new());
    let engine =
        Engine::builder(App::new().sql(GROUPS).unwrap(), store.clone()).cache_bytes(0).start().await.unwrap();
    deliver(&engine, &(1..=5).map(|id| record("t", "INSERT", id, &thing(id, "A"))).collect::<Vec<_>>()).await;
    let (moved, removed) =
        (record("t", "MODIFY", 6, &thing(1, "B")), record("t", "REMOVE", 7, &thing(1, "B")));
    deliver(&engine, &[moved.clone(), moved.clone(), removed.clone(), removed, moved]).await;
    assert_eq!(engine.rows("groups").await.unwrap(), items(json!([{ "g": "A", "n": 4 }])));

    let vanish = Write {
        address: Address::new(Space::Rows, "groups#A", "#"),
        expect: Expect::Anything,
        action: Action::Delete,
    };
    let _ = store.commit(&[vanish]).await.unwrap();
    deliver(&engine, &[record("t", "REMOVE", 8, &thing(2, "A"))]).await;
    assert_eq!(engine.rows("groups").await.unwrap(), []);
    assert_eq!(engine.status().await.unwrap()[0].state, State::NeedsRepair);
}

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
            let (together, apart) = (engine_for(GROUPS).await, engine_for(GROUPS).await);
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
async fn a_new_stream_with_lower_numbers_wins_and_calls_for_repair() {
    let engine = engine_for(GROUPS).await;
    let (old, mut new) =
        (record("t", "INSERT", 900, &thing(1, "old")), record("t", "MODIFY", 5, &thing(1, "new")));
    new["eventSourceARN"] = new["eventSourceARN"].as_str().unwrap().replace("2020-01", "2020-02").into();
    deliver(&engine, std::slice::from_ref(&old)).await;
    assert_eq!(engine.apply_batch(inputs(&[new])).await.counts().applied, 1);
    deliver(&engine, &[old]).await;
    assert_eq!(engine.rows("groups").await.unwrap(), items(json!([{ "g": "new", "n": 1 }])));
    assert_eq!(engine.status().await.unwrap()[0].state, State::NeedsRepair);
}

#[tokio::test]
async fn numbers_are_exact_to_38_digits_and_a_39th_is_an_error() {
    let engine = engine_for(SUM).await;
    let total = async || engine.rows("total").await.unwrap()[0].get("x").unwrap().to_string();
    for (sequence, text) in
        (1..).zip([format!("{}000", "7".repeat(36)), format!("1{}", "0".repeat(100)), "9".repeat(38)])
    {
        let mut change = record("t", "MODIFY", sequence, &number(1, "0"));
        change["dynamodb"]["NewImage"]["x"]["N"] = text.clone().into();
        deliver(&engine, &[change]).await;
        assert_eq!(total().await, text);
    }
    let error = engine
        .apply_batch(inputs(&[record("t", "INSERT", 9, &number(2, "0.1"))]))
        .await
        .into_result()
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Overflow);
    assert_has(error, "sum(x)");
    assert_eq!(total().await, "9".repeat(38));
}

#[tokio::test]
async fn an_item_of_the_wrong_type_is_rejected_by_one_view_until_corrected() {
    let engine = engine_for(&[SUM, GROUPS].concat()).await;
    let rejected = async || {
        let mut all = Vec::new();
        engine
            .each_held(|held| all.push((held.state, held.projection.unwrap(), held.key, held.reason)))
            .await
            .unwrap();
        all
    };
    deliver(
        &engine,
        &[
            record("t", "INSERT", 1, &number(1, "5")),
            record("t", "MODIFY", 2, &item(json!({ "id": 1, "x": "five" }))),
        ],
    )
    .await;
    let reason = "sum(x): needs a number, found a string".into();
    assert_eq!(rejected().await, [(HeldState::Rejected, "total".into(), r#"{"id":1}"#.into(), reason)]);
    assert_eq!(engine.rows("total").await.unwrap(), items(json!([{ "x": null }])));
    assert_eq!(engine.rows("groups").await.unwrap(), items(json!([{ "g": null, "n": 1 }])));
    deliver(&engine, &[record("t", "MODIFY", 3, &number(1, "6"))]).await;
    assert_eq!((rejected().await, engine.rows("total").await.unwrap()), (vec![], items(json!([{ "x": 6 }]))));
}

#[tokio::test]
async fn a_store_refuses_another_definition_but_not_other_formatting() {
    let store = Arc::new(MemoryStore::new());
    let start =
        async |sql| Engine::builder(App::new().sql(sql).unwrap(), store.clone()).start().await.map(drop);
    start(SUM).await.unwrap();
    start("create view total as -- the same\n select SUM( \"x\" ) x from t").await.unwrap();
    assert_has(
        start("CREATE VIEW total AS SELECT sum(y) AS x FROM t").await.unwrap_err(),
        "Add the new one under a new name",
    );
}

#[tokio::test]
async fn a_kept_expiry_survives_overtaking_its_insert_and_the_reuse_of_its_key() {
    let life = [
        record("t", "INSERT", 1, &number(1, "5")),
        expiry("t", 2, &number(1, "5")),
        record("t", "INSERT", 3, &number(1, "70")),
    ];
    for order in [[0, 1, 2], [1, 0, 2], [2, 1, 0], [2, 0, 1]] {
        let engine = engine_for(&format!(
            "{SUM} CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM t"
        ))
        .await;
        deliver(
            &engine,
            &[order, order].concat().iter().map(|index| life[*index].clone()).collect::<Vec<_>>(),
        )
        .await;
        assert_eq!(
            [engine.rows("total").await.unwrap(), engine.rows("ever").await.unwrap()].concat(),
            items(json!([{ "x": 70 }, { "x": 75 }]))
        );
    }
}

#[tokio::test]
async fn all_attributes_can_be_selected_even_those_named_as_keys() {
    let engine = engine_for("CREATE VIEW copy AS SELECT * FROM t WHERE sk > 1").await;
    let [kept, dropped] =
        [2, 1].map(|sk| item(json!({ "pk": "a", "sk": sk, "Nested": { "list": [1, {}] } })));
    deliver(&engine, &[record("t", "INSERT", 1, &kept), record("t", "INSERT", 2, &dropped)]).await;
    assert_eq!(engine.rows("copy").await.unwrap(), [kept]);
}

#[tokio::test]
async fn a_kinesis_tie_with_no_table_to_reread_calls_for_repair() {
    let engine = engine_for(GROUPS).await;
    for (id, group, time, state) in [
        ("c", "late", 2000, State::Live),
        ("a", "early", 1000, State::Live),
        ("b", "tied", 2000, State::NeedsRepair),
    ] {
        let mut body = record("t", "MODIFY", 1, &thing(1, group))["dynamodb"].take();
        (body["SequenceNumber"], body["ApproximateCreationDateTime"]) = (Json::Null, time.into());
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
async fn the_types_of_other_aws_crates_are_accepted() {
    let mut json = record("t", "INSERT", 1, &thing(1, "A"));
    (json["awsRegion"], json["dynamodb"]["SizeBytes"]) = ("us-east-1".into(), 1.into());
    let theirs: aws_lambda_events::dynamodb::EventRecord = serde_json::from_value(json.clone()).unwrap();
    assert_eq!(Item::try_from(&theirs.change.new_image).unwrap(), thing(1, "A"));
    assert_eq!(serde_dynamo::Item::try_from(&thing(1, "A")).unwrap(), theirs.change.new_image);
    let engine = engine_for(GROUPS).await;
    engine.apply(Input::try_from(&theirs).unwrap()).await.into_result().unwrap();
    assert_eq!(engine.apply_batch(inputs(&[json])).await.counts().duplicate, 1);
}

fn made_at(mut record: Json, seconds: u64, arn: Option<&str>) -> Json {
    (record["dynamodb"]["ApproximateCreationDateTime"], record["eventSourceARN"]) =
        (seconds.into(), arn.into());
    record
}

#[tokio::test]
async fn an_expiry_is_kept_once_whether_or_not_its_record_names_its_stream() {
    let engine = engine_for("CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM t").await;
    let named = expiry("t", 2, &number(1, "5"));
    deliver(&engine, &[named.clone(), made_at(named, 1, None)]).await;
    assert_eq!(engine.rows("ever").await.unwrap(), items(json!([{ "x": 5 }])));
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
        deliver(
            &bound_to("blue").await,
            &[made_at(record("", "INSERT", 900, &thing(1, "old")), 10, old_arn.as_deref())],
        )
        .await;
        let green = bound_to("green").await;
        deliver(
            &green,
            &[made_at(record("", "MODIFY", 100, &thing(1, "new")), 20, Some(&arn("green", "2026-01")))],
        )
        .await;
        assert_eq!(green.rows("groups").await.unwrap(), items(json!([{ "g": "new", "n": 1 }])));
    }
}
