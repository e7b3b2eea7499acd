//! Each of AWS's wrappings of a record gives the same rows, and each document that is mistaken for a feed is named.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use super::setup::{COPY, inserts};
use crate::support::program::{Project, Ran};
use crate::support::{assert_has, items};

fn replay(document: &Json) -> (Project, Ran) {
    let project = Project::views(COPY);
    project.write("feed.json", format!("{document:#}"));
    let ran = project.run("replay feed.json --table t");
    (project, ran)
}

fn edited(edit: impl Fn(&mut Json)) -> Vec<Json> {
    let mut records = inserts();
    records.iter_mut().for_each(edit);
    records
}

fn remove(object: &mut Json, member: &str) -> Json {
    object.as_object_mut().unwrap().remove(member).unwrap()
}

/// As Kinesis carries them: the sequence number is outside, and the change is in base64.
fn through_kinesis() -> Vec<Json> {
    edited(|record| {
        let sequence = remove(&mut record["dynamodb"], "SequenceNumber");
        remove(record, "eventSourceARN");
        record["tableName"] = "t".into();
        record["dynamodb"]["ApproximateCreationDateTime"] = 1_767_225_600_000_u64.into();
        let data = BASE64_STANDARD.encode(record.to_string());
        *record =
            json!({ "eventSource": "aws:kinesis", "kinesis": { "sequenceNumber": sequence, "data": data } });
    })
}

#[test]
fn every_wrapping_gives_the_same_rows() {
    let event = json!({ "Records": inserts() });
    let without_arn = edited(|record| drop(remove(record, "eventSourceARN")));
    let at = |time: Json| edited(|record| record["dynamodb"]["ApproximateCreationDateTime"] = time.clone());
    for (shape, document) in [
        (
            "a tumbling window",
            json!({ "Records": inserts(), "window": {}, "state": {}, "isFinalInvokeForWindow": false }),
        ),
        ("a pipe's array", json!(inserts())),
        ("GetRecords", json!({ "Records": without_arn, "NextShardIterator": "next" })),
        ("Kinesis", json!({ "Records": through_kinesis() })),
        ("a failure in S3", json!({ "DDBStreamBatchInfo": { "shardId": "s" }, "payload": event })),
        ("SNS in Lambda", json!({ "Records": [{ "Sns": { "Message": event.to_string() } }] })),
        ("SQS in Lambda", json!({ "Records": [{ "messageId": "m", "body": event.to_string() }] })),
        ("fractional seconds", json!(at(json!(1_767_225_600.25)))),
        ("seconds as text, with an exponent", json!(at(json!("1.7672256E9")))),
    ] {
        let (project, ran) = replay(&document);
        assert_eq!(ran.code, Some(0), "{shape}: {}", ran.stderr);
        let expected =
            json!([{ "id": 1, "text": "é \"]}\\" }, { "id": 2, "text": "Records" }, { "id": 3, "text": "" }]);
        assert_eq!(project.rows("copy"), items(expected), "{shape}");
    }
}

#[test]
fn what_cannot_be_replayed_is_named() {
    let keys = json!({ "id": { "N": "1" } });
    let keys_only = edited(|record| {
        remove(&mut record["dynamodb"], "NewImage");
        record["dynamodb"]["StreamViewType"] = "KEYS_ONLY".into();
    });
    let expired = json!({ "DDBStreamBatchInfo": {
        "streamArn": inserts()[0]["eventSourceARN"], "shardId": "s", "startSequenceNumber": "1", "endSequenceNumber": "2",
        "approximateArrivalOfFirstRecord": "2020-01-01T00:00:00Z",
    } });
    for (document, code, cause) in [
        (json!(keys_only), 1, "view type is KEYS_ONLY"),
        (
            json!(edited(|record| record["dynamodb"]["SequenceNumber"] = "<number>".into())),
            1,
            "decimal digits",
        ),
        (expired, 2, "expired from the stream"),
        (json!({ "Item": keys }), 2, "backfill NAME --from"),
        (json!({ "dataFileS3Key": "data/a.json.gz" }), 2, "backfill NAME --from"),
        (json!({ "Metadata": {}, "Keys": keys }), 2, "incremental export"),
        (json!({ "Items": [keys] }), 2, "Scan or Query"),
        (json!({ "batchItemFailures": [] }), 2, "a function's response"),
        (json!({ "KinesisBatchInfo": {} }), 2, "use an S3 failure destination"),
    ] {
        let (project, ran) = replay(&document);
        assert_has(ran.exits(code).stderr, cause);
        assert_eq!(project.rows("copy"), [], "{cause}");
    }
}
