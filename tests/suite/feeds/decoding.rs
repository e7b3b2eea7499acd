//! Every legal record is decoded exactly, and one that cannot be decoded does not fail the rest of its batch.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use rowfold::{Item, Value};
use serde_json::json;

use super::setup::{COPY, inserts};
use crate::support::{assert_has, engine_for, inputs, items};

#[tokio::test]
async fn unusual_records_are_applied_and_only_an_undecodable_one_fails() {
    let engine = engine_for(COPY).await;
    let mut records = inserts();
    records[0]["dynamodb"]["OldImage"] = json!({});
    records[0]["dynamodb"]["NewImage"]["text"] = json!({ "M": {} });
    records[1]["dynamodb"]["NewImage"]["text"] =
        (0..40).fold(json!({ "S": "" }), |inner, _| json!({ "L": [inner] }));
    let report = engine.apply_batch(inputs(&records)).await;
    let failures: Vec<_> = report.failures().collect();
    assert_eq!(failures.iter().map(|(verdict, _)| verdict.input).collect::<Vec<_>>(), [Some(1)]);
    assert_has(failures[0].1, "32");
    assert_eq!(
        engine.rows("copy").await.unwrap(),
        items(json!([{ "id": 1, "text": {} }, { "id": 3, "text": "" }]))
    );
}

#[tokio::test]
async fn kinesis_binary_values_are_decoded_twice_and_its_two_time_units_are_comparable() {
    let engine = engine_for(COPY).await;
    for (id, time, unit) in
        [("newer", 1_767_225_600_002_u64, "MILLISECOND"), ("older", 1_767_225_600_001_500, "MICROSECOND")]
    {
        let twice = BASE64_STANDARD.encode(BASE64_STANDARD.encode(id));
        let body = json!({
            "Keys": { "id": { "N": "1" } }, "NewImage": { "id": { "N": "1" }, "bytes": { "B": twice } },
            "ApproximateCreationDateTime": time, "ApproximateCreationDateTimePrecision": unit,
        });
        let data = BASE64_STANDARD.encode(
            json!({ "eventID": id, "eventName": "MODIFY", "tableName": "t", "dynamodb": body }).to_string(),
        );
        engine
            .apply_batch(inputs(&[json!({ "kinesis": { "sequenceNumber": "1", "data": data } })]))
            .await
            .into_result()
            .unwrap();
    }
    assert_eq!(
        engine.rows("copy").await.unwrap(),
        [Item::new().with("id", 1).with("bytes", Value::Binary(b"newer".into()))]
    );
}
