//! The built functions, driven through Lambda's Runtime API.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::proxy::proxy;
use crate::support::runtime::{Function, identifiers, now};
use crate::support::{assert_has, balance, deposit, expiry, item, items, record};

const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n, sum(x) AS x FROM things;";

pub fn accounts(dynamo: &Dynamo) -> Project {
    let project = Project::accounts().on(dynamo, &[]).with("ROWFOLD_EVENTS", &dynamo.url("events"));
    project.ok("init");
    project
}

pub fn views(sql: &str, dynamo: &Dynamo) -> Project {
    dynamo.create("things", &[("id", "N")]);
    let project = Project::views(sql).on(dynamo, &["things"]);
    project.ok("init");
    project
}

fn thing(id: u64) -> Json {
    record("things", "INSERT", id, &item(json!({ "id": id, "x": id })))
}

#[test]
fn a_failure_is_named_and_nothing_behind_it_goes_first() {
    let project = accounts(&Dynamo::embedded());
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
fn it_answers_before_the_deadline_with_what_it_did_not_finish() {
    let (dynamo, is_stalled) = (Dynamo::embedded(), Arc::new(AtomicBool::new(true)));
    let stalls = is_stalled.clone();
    let address = proxy(dynamo.address, move |request| {
        while request.body["Item"]["pk"]["S"] == "balance#slow" && stalls.load(SeqCst) {
            std::thread::sleep(Duration::from_millis(10));
        }
        request.forward()
    });
    let project = accounts(&dynamo.through(address));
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
fn each_feed_shape_gets_its_own_kind_of_answer() {
    let project = views(TOTAL, &Dynamo::embedded());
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
        (record["tableName"], record["dynamodb"]["ApproximateCreationDateTime"]) =
            ("things".into(), 1_767_225_600_000_u64.into());
        record["dynamodb"]["SequenceNumber"].take();
        json!({ "kinesis": { "sequenceNumber": sequence, "data": BASE64_STANDARD.encode(record.to_string()) } })
    };
    assert_eq!(
        function.failures(&[kinesis(thing(7), "4".repeat(56)), kinesis(broken(8), "5".repeat(56))]),
        ["5".repeat(56)]
    );
    assert_eq!(project.rows("total"), items(json!([{ "n": 5, "x": 21 }])));

    // What cannot be named fails the whole batch.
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

#[test]
fn a_lifetime_total_keeps_only_what_ttl_is_known_to_have_deleted() {
    let sql = format!("{TOTAL} CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM things");
    let project = views(&sql, &Dynamo::embedded());
    let function = Function::start(&project, "rowfold-views");
    let [by_user, by_ttl, replicated, stays] =
        [1, 20, 300, 4000].map(|x| item(json!({ "id": x, "x": x, "ttl": 1 })));
    let mut shard: Vec<_> = (1..)
        .zip([&by_user, &by_ttl, &replicated, &stays])
        .map(|(n, image)| record("things", "INSERT", n, image))
        .collect();
    shard.extend([
        record("things", "REMOVE", 5, &by_user),
        expiry("things", 6, &by_ttl),
        record("things", "REMOVE", 7, &replicated),
    ]);
    assert!([&shard[..4], &shard[4..], &shard[..]].iter().all(|batch| function.failures(batch).is_empty()));
    assert_eq!(
        [project.rows("total"), project.rows("ever")].concat(),
        items(json!([{ "n": 1, "x": 4000 }, { "x": 4020 }]))
    );

    let mut blind = expiry("things", 8, &stays);
    blind["dynamodb"]["OldImage"].take();
    assert_eq!(function.failures(&[blind]), ["8"]);
    assert_has(function.log(), "must be NEW_AND_OLD_IMAGES");
}

#[test]
fn each_batch_prints_metrics_and_logs_hold_keys_but_no_values() {
    let project = views(TOTAL, &Dynamo::embedded()).with("ROWFOLD_LOG", "trace");
    let function = Function::start(&project, "rowfold-views");
    let (mut late, mut unreadable) = (thing(1), thing(3));
    late["dynamodb"]["ApproximateCreationDateTime"] = (now().as_second() - 90).into();
    unreadable["dynamodb"]["NewImage"]["x"] = json!({ "N": "s3cret" });
    function.failures(&[
        late.clone(),
        late,
        record("things", "INSERT", 2, &item(json!({ "id": 77, "x": "s3cret" }))),
        unreadable,
    ]);
    let [metrics] = &function.metrics()[..] else { panic!("{}", function.log()) };
    assert_eq!(
        ["Applied", "Duplicate", "Rejected", "Failed", "Parked"].map(|name| metrics[name].as_u64().unwrap()),
        [1, 1, 1, 1, 0]
    );
    assert!(
        metrics["Lag"].as_u64().unwrap() >= 90_000 && metrics["WriteUnits"].as_f64().unwrap() > 0.0,
        "{metrics}"
    );
    let directive = &metrics["_aws"]["CloudWatchMetrics"][0];
    assert_eq!(
        (&directive["Dimensions"], &metrics["FunctionName"]),
        (&json!([["FunctionName"]]), &json!("test-function"))
    );
    assert!(
        directive["Metrics"]
            .as_array()
            .unwrap()
            .iter()
            .all(|metric| metrics[metric["Name"].as_str().unwrap()].is_number())
    );
    assert_has(function.log(), "item#things#$77");
    assert!(!function.log().contains("s3cret"), "{}", function.log());
}

#[test]
fn events_are_taken_from_a_table_of_another_name_unless_one_is_bound() {
    let (project, event) =
        (accounts(&Dynamo::embedded()), [record("replica", "INSERT", 1, &deposit("a", 1, 1))]);
    assert!(Function::start(&project, "accounts").failures(&event).is_empty());
    assert_eq!(project.rows("balance"), [balance("a", 1, 1)]);
    assert_eq!(
        Function::start(&project.with("ROWFOLD_SOURCES", "events=original"), "accounts").failures(&event),
        ["1"]
    );
}
