//! A function's reply names every record that it did not finish, in the form that its trigger expects, so
//! that Lambda delivers those again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value as Json, json};

use super::setup::{TOTAL, thing};
use crate::support::dynamo::Dynamo;
use crate::support::projects::{init_accounts, init_views};
use crate::support::proxy::proxy;
use crate::support::runtime::{Function, identifiers};
use crate::support::{assert_has, balance, deposit, item, items, record};

#[test]
fn a_failed_event_is_reported_and_later_events_of_its_stream_wait_for_it() {
    let project = init_accounts(&Dynamo::start());
    let function = Function::start(&project, "accounts");
    let mut shard = [deposit("a", 1, 1), deposit("a", 2, "bad"), deposit("b", 1, 5), deposit("a", 3, 100)];
    let records = |shard: &[_]| {
        (1..)
            .zip(shard)
            .map(|(sequence, event)| record("events", "INSERT", sequence, event))
            .collect::<Vec<_>>()
    };
    assert_eq!(function.failures(&records(&shard)), ["2", "4"]);
    assert_eq!(project.rows("balance"), [balance("a", 1, 1), balance("b", 5, 1)]);
    shard[1] = deposit("a", 2, 10);
    assert!(function.deliver(&records(&shard)[1..], 1).is_empty());
    assert_eq!(project.rows("balance"), [balance("a", 111, 3), balance("b", 5, 1)]);
}

#[test]
fn a_function_replies_before_its_deadline_with_the_records_that_it_did_not_finish() {
    let dynamo = Dynamo::start();
    let is_stalled = Arc::new(AtomicBool::new(true));
    let stalls = is_stalled.clone();
    let address = proxy(dynamo.address, move |request| {
        while request.body["Item"]["pk"]["S"] == "balance#slow" && stalls.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(10));
        }
        request.forward()
    });
    let project = init_accounts(&dynamo.through(address));
    let function = Function::start(&project, "accounts");
    assert!(function.failures(&[record("events", "INSERT", 1, &deposit("quick", 1, 1))]).is_empty());
    let records = [
        record("events", "INSERT", 2, &deposit("quick", 2, 1)),
        record("events", "INSERT", 3, &deposit("slow", 1, 7)),
    ];
    // The write stalls for as long as the test waits, so any answer at all shows that it gave up.
    let reply = function.invoke_within(&json!({ "Records": records }), Duration::from_secs(5)).unwrap();
    assert_eq!(identifiers(&reply).last().unwrap(), "3");
    assert_has(function.log(), "time ran out");
    is_stalled.store(false, SeqCst);
    assert!(function.deliver(&records, 3).is_empty());
    assert_eq!(project.rows("balance"), [balance("quick", 2, 2), balance("slow", 7, 1)]);
}

#[test]
fn each_kind_of_trigger_gets_the_reply_that_it_expects() {
    let project = init_views(TOTAL, &Dynamo::start());
    let function = Function::start(&project, "rowfold-views");
    let broken = |id| {
        let mut record = thing(id);
        record["dynamodb"]["NewImage"]["x"] = json!({ "N": "many" });
        record
    };
    assert_eq!(function.failures(&[thing(1), broken(2), thing(3)]), ["2"]);
    assert_eq!(identifiers(&function.invoke(&json!([thing(4), broken(5)])).unwrap()), ["id-5"], "a pipe");

    let window =
        json!({ "Records": [thing(6)], "window": { "start": "", "end": "" }, "state": { "kept": 1 } });
    assert_eq!(function.invoke(&window).unwrap(), json!({ "batchItemFailures": [], "state": { "kept": 1 } }));
    assert_eq!(function.invoke(&json!({ "Records": [], "window": {} })).unwrap()["state"], json!({}));

    let kinesis = |mut record: Json, sequence: String| {
        record["tableName"] = "things".into();
        record["dynamodb"]["ApproximateCreationDateTime"] = 1_767_225_600_000_u64.into();
        record["dynamodb"]["SequenceNumber"].take();
        json!({ "kinesis": { "sequenceNumber": sequence, "data": BASE64_STANDARD.encode(record.to_string()) } })
    };
    assert_eq!(
        function.failures(&[kinesis(thing(7), "4".repeat(56)), kinesis(broken(8), "5".repeat(56))]),
        ["5".repeat(56)]
    );
    assert_eq!(project.rows("total"), items(json!([{ "n": 5, "x": 21 }])));

    // A failure with no identifier to report fails the whole invocation, or Lambda would drop the record.
    for event in [
        json!({ "Records": [{ "eventID": "x" }] }),
        json!({ "hello": 1 }),
        json!({ "Records": [{ "body": broken(9).to_string() }] }),
    ] {
        assert_eq!(function.invoke(&event).unwrap_err()["errorType"], "Input", "{event}");
    }
    assert_eq!(function.failures(&[record("others", "INSERT", 10, &item(json!({ "id": 1 })))]), ["10"]);
    assert_has(function.log(), "nothing reads the table `others`");
}
