//! A view emits once for each real change of a row, whether the feed, a backfill or a repair made it.

use std::sync::{Arc, Mutex};

use rowfold::store::{Limits, MemoryStore};
use rowfold::{App, Engine, Item};
use serde_json::json;

use super::setup::Stocks;
use crate::jobs::setup::Postbox;
use crate::support::dynamo::Dynamo;
use crate::support::probe::probe;
use crate::support::program::Project;
use crate::support::{assert_has, inputs, item, record};

#[tokio::test]
async fn a_rust_view_emits_for_each_change_and_failing_taps_fail_nothing() {
    let postbox = Postbox::default();
    let tapped = Arc::new(Mutex::new(Vec::new()));
    let seen = tapped.clone();
    let app = (postbox.app().view(Stocks).tap(|_| async { Err("it failed".into()) }))
        .tap(|_| async { panic!("it panicked") })
        .tap(move |changes| {
            seen.lock().unwrap().extend(changes.into_iter().map(|change| (change.projection, change.new)));
            async { Ok(()) }
        });
    let store = probe(Arc::new(MemoryStore::new()), Limits::DYNAMODB, |store, writes| async move {
        store.commit(&writes).await
    });
    let engine = Engine::builder(app, store).start().await.unwrap();
    for (name, sequence, count) in
        [("INSERT", 1, 5), ("INSERT", 1, 5), ("MODIFY", 2, 5), ("MODIFY", 3, 2), ("REMOVE", 4, 2)]
    {
        let change = record("shelves", name, sequence, &item(json!({ "id": "a", "count": count })));
        engine.apply_batch(inputs(&[change])).await.into_result().unwrap();
    }
    assert_eq!(postbox.texts(), ["None to Some(5)", "Some(5) to Some(2)", "Some(2) to None"]);
    let rows = [Some(5), Some(2), None]
        .map(|count| ("stock".into(), count.map(|count| Item::new().with("count", count))));
    assert_eq!(*tapped.lock().unwrap(), rows);
}

const PUBLISHED: &str =
    "CREATE VIEW totals WITH (publish = 'sqs:out') AS SELECT g, sum(x) AS x FROM things GROUP BY g";

#[test]
fn a_published_view_emits_what_backfill_and_repair_change_on_dynamodb() {
    let dynamo = Dynamo::start();
    dynamo.create("things", &[("id", "N")]);
    dynamo.put("things", &item(json!({ "id": 1, "g": "a", "x": 7 })));
    // There is no SQS, so the messages stay to be looked at.
    let project =
        Project::views(PUBLISHED).on(&dynamo, &["things"]).with("AWS_ENDPOINT_URL_SQS", "http://127.0.0.1:1");
    project.ok("backfill totals");
    dynamo.put("rows", &dynamo.get("rows", "totals#a").unwrap().with("x", 500));
    project.ok("repair totals");
    project.ok("repair totals");
    let listed = project.ok("jobs list --json").json();
    let changes: Vec<_> = listed["jobs"].as_array().unwrap().iter().map(|job| job["data"].clone()).collect();
    let change = |old| json!({ "view": "totals", "old": old, "new": { "g": "a", "x": 7 } });
    assert_eq!(changes, [change(json!(null)), change(json!({ "g": "a", "x": 500 }))]);

    project.write("views.sql", PUBLISHED.replace("WITH (publish = 'sqs:out')", ""));
    assert_has(project.run("repair totals").exits(2).stderr, "totals");
}

#[test]
fn a_malformed_publish_target_is_refused() {
    for (target, cause) in
        [("sqs:", "goes by its name"), ("sqs:https://x/y", "goes by its name"), ("sns:x", "publish = ")]
    {
        assert_has(App::new().sql(&PUBLISHED.replace("sqs:out", target)).err().unwrap(), cause);
    }
}
