//! Values pass through a view exactly. One that a view cannot use is reported, and never rounded or guessed
//! at.

use rowfold::ErrorKind;
use rowfold::history::HeldState;
use serde_json::json;

use super::setup::{GROUPS, SUM, deliver, number};
use crate::support::{assert_has, engine_for, inputs, item, items, record};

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
    assert_has(error, "`x`: the number needs 39 significant digits");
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
async fn all_attributes_can_be_selected_even_those_named_as_keys() {
    let engine = engine_for("CREATE VIEW copy AS SELECT * FROM t WHERE sk > 1").await;
    let [kept, dropped] =
        [2, 1].map(|sk| item(json!({ "pk": "a", "sk": sk, "Nested": { "list": [1, {}] } })));
    deliver(&engine, &[record("t", "INSERT", 1, &kept), record("t", "INSERT", 2, &dropped)]).await;
    assert_eq!(engine.rows("copy").await.unwrap(), [kept]);
}
