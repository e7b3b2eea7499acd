//! Adding a view to a table that has items, and replacing one view by another.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};
use rowfold::history::Backfill;
use rowfold::{Item, Value};
use serde_json::{Value as Json, json};

use crate::feeds::gzip;
use crate::lambda::views;
use crate::support::dynamo::{Dynamo, serve};
use crate::support::probe::{Words, said, sentences};
use crate::support::program::{Project, eventually};
use crate::support::proxy::proxy;
use crate::support::runtime::{Function, now};
use crate::support::{assert_has, balance, deposit, item, items, record, typed};

const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n, sum(x) AS x FROM things;";

fn thing(id: u64, x: u64) -> Item {
    item(json!({ "id": id, "x": x }))
}

fn filled(dynamo: &Dynamo, count: u64) -> Project {
    dynamo.create("things", &[("id", "N")]);
    (0..count).for_each(|id| dynamo.put("things", &thing(id, 2)));
    Project::views(TOTAL).on(dynamo, &["things"])
}

fn total(n: u64, x: u64) -> Vec<Item> {
    items(json!([{ "n": n, "x": x }]))
}

#[test]
fn a_view_of_a_full_dynamodb_table_is_incomplete_until_every_segment_is_done() {
    let project = filled(&Dynamo::start(), 60);
    assert_eq!(project.ok("check --json").json()["projections"][0]["needs_backfill"], true);
    project.ok("init");
    for (segment, ending) in [("2/3", "waiting"), ("0/3", "waiting"), ("0/3", "waiting"), ("1/3", "complete")]
    {
        assert_has(project.ok("rows total").stderr, "`total` is incomplete");
        assert_eq!(
            project.ok(&format!("backfill total --segment {segment} --json")).json()["backfill"],
            ending
        );
    }
    assert_eq!((project.rows("total"), project.ok("rows total").stderr), (total(60, 120), String::new()));
    assert_has(project.ok("backfill total").stdout, "Read 60 items. `total` is complete");
    assert_eq!(project.ok("backfill total --json").json()["read"], 60);
    assert_has(project.run("backfill total --segment 3/3").exits(2).stderr, "count from 0");
}

#[test]
fn a_killed_backfill_resumes_where_it_was() {
    let (dynamo, scanned) = (Dynamo::embedded(), Arc::new(AtomicUsize::new(0)));
    let counted = scanned.clone();
    let address = proxy(dynamo.address, move |request| {
        let reply = request.forward();
        let count = serde_json::from_str::<Json>(&reply.1).unwrap()["Count"]
            .as_u64()
            .filter(|_| request.body["TableName"] == "things");
        counted.fetch_add(count.unwrap_or(0) as usize, SeqCst);
        reply
    });
    let project = filled(&dynamo, 400).on(&dynamo.through(address), &["things"]);
    project.ok("init");
    let slow = project.spawn("backfill total --max-units 32");
    eventually(|| project.status("total")["backfilled"].as_u64() >= Some(16));
    drop(slow);
    let done = project.status("total")["backfilled"].as_u64().unwrap() as usize;
    scanned.store(0, SeqCst);
    project.ok("backfill total");
    assert_eq!((project.rows("total"), scanned.load(SeqCst)), (total(400, 800), 400 - done));
    assert_eq!(
        (&project.status("total")["state"], &project.status("total")["backfilled"]),
        (&json!("live"), &Json::Null)
    );
}

#[tokio::test(start_paused = true)]
async fn a_capacity_limit_paces_the_reads() {
    let history: Vec<_> = (0..100).map(|id| said(id, 1, "x")).collect();
    let (engine, ..) = crate::folds::start(rowfold::App::new().fold(Words::BY_STREAM), &history).await;
    let started = tokio::time::Instant::now();
    let _ = engine.backfill("words", &Backfill::default().max_units(20.0)).await.unwrap();
    // The clock is simulated. Each stream takes one read for its event, and one to find its end.
    assert_eq!((started.elapsed().as_secs(), sentences(&engine).await.len()), (200 / 20, 100));
}

#[test]
fn a_fold_is_filled_from_its_journal() {
    let dynamo = Dynamo::embedded();
    dynamo.create("events", &[("pk", "S"), ("sk", "N")]);
    [deposit("a", 1, 1), deposit("a", 2, 2), deposit("b", 1, 30)]
        .iter()
        .for_each(|event| dynamo.put("events", event));
    let project = Project::accounts().on(&dynamo, &[]).with("ROWFOLD_EVENTS", "dynamodb://events");
    assert_has(project.ok("init").stderr, "`balance` is incomplete");
    project.ok("backfill balance");
    assert_eq!(
        (project.rows("balance"), &project.status("balance")["state"]),
        (vec![balance("a", 3, 2), balance("b", 30, 1)], &json!("live"))
    );
}

/// Writes the folder `export`, with an empty data file after one for each item.
fn export(project: &Project, things: &[Item], summary: Json) {
    let mut listed = String::new();
    for (index, things) in things.chunks(1).chain([&[][..]]).enumerate() {
        let data = gzip(
            things
                .iter()
                .map(|thing| format!("{}\n", json!({ "Item": typed(thing) })))
                .collect::<String>()
                .as_bytes(),
        );
        let (key, checksum) =
            (format!("AWSDynamoDB/0123/data/{index}.json.gz"), BASE64_STANDARD.encode(Md5::digest(&data)));
        listed += &format!(
            "{}\n",
            json!({ "itemCount": things.len(), "md5Checksum": checksum, "dataFileS3Key": key })
        );
        project.write(&format!("export/data/{index}.json.gz"), data);
    }
    let mut fields = json!({
        "exportArn": now().to_string(), "tableArn": "arn:aws:dynamodb:us-east-1:0:table/things", "outputFormat": "DYNAMODB_JSON",
        "exportTime": (now() + Duration::from_secs(1)).to_string(), "itemCount": things.len(),
    });
    fields.as_object_mut().unwrap().extend(summary.as_object().unwrap().clone());
    project.write("export/manifest-summary.json", fields.to_string());
    project.write("export/manifest-files.json", listed);
}

#[test]
fn an_export_revives_no_deleted_item_and_beats_no_newer_change() {
    let dynamo = Dynamo::embedded();
    let project = filled(&dynamo, 4);
    project.ok("init");
    export(&project, &[0, 1, 2, 3].map(|id| thing(id, 2)), json!({}));
    let function = Function::start(&project, "rowfold-views");
    dynamo.delete("things", &item(json!({ "id": 0 })));
    dynamo.put("things", &thing(1, 50));
    assert!(
        function
            .failures(&[
                record("things", "REMOVE", 8, &thing(0, 2)),
                record("things", "MODIFY", 9, &thing(1, 50))
            ])
            .is_empty()
    );
    project.ok("backfill total --from export/manifest-summary.json");
    // The stream overlaps the export: these are older than it, and come after it.
    assert!(
        function
            .failures(&[
                record("things", "INSERT", 1, &thing(0, 2)),
                record("things", "INSERT", 2, &thing(2, 2))
            ])
            .is_empty()
    );
    assert_eq!((project.rows("total"), &project.status("total")["state"]), (total(3, 54), &json!("live")));
}

#[test]
fn an_export_that_cannot_be_trusted_is_refused_with_the_reason() {
    let project = filled(&Dynamo::embedded(), 1);
    project.ok("init");
    for (summary, reason) in [
        (json!({ "exportTime": "2020-01-01T00:00:00Z" }), "the export is too old"),
        (json!({ "exportType": "INCREMENTAL_EXPORT" }), "incremental export"),
        (json!({ "outputFormat": "ION" }), "DYNAMODB_JSON"),
        (json!({ "tableArn": "arn:aws:dynamodb:us-east-1:0:table/others" }), "an export of `others`"),
        (json!({ "itemCount": 2 }), "it lists 1 items"),
        (json!({}), "0.json.gz: its checksum is not the manifest's"),
    ] {
        export(&project, &[thing(0, 2)], summary);
        project.write(
            "export/data/0.json.gz",
            gzip(json!({ "Item": typed(&thing(0, 9)) }).to_string().as_bytes()),
        );
        assert_has(project.run("backfill total --from export").exits(2).stderr, reason);
    }
    assert_eq!(
        (project.rows("total"), &project.status("total")["state"]),
        (items(json!([{ "n": 0, "x": null }])), &json!("incomplete"))
    );
}

#[test]
fn an_export_on_s3_is_split_by_file() {
    let project = filled(&Dynamo::embedded(), 3);
    project.ok("init");
    export(&project, &[0, 1, 2].map(|id| thing(id, 2)), json!({}));
    let folder = project.path("export");
    let get = move |axum::extract::Path(file): axum::extract::Path<String>| async move {
        std::fs::read(folder.join(file)).unwrap()
    };
    let bucket = axum::Router::new().route("/bucket/AWSDynamoDB/0123/{*file}", axum::routing::get(get));
    let project = project.with(
        "AWS_ENDPOINT_URL_S3",
        &format!("http://{}", serve(|listener| async { axum::serve(listener, bucket).await.unwrap() })),
    );
    project.ok("backfill total --from s3://bucket/AWSDynamoDB/0123 --segment 1/2");
    assert_eq!(project.rows("total"), total(1, 2));
    project.ok("backfill total --from s3://bucket/AWSDynamoDB/0123/ --segment 0/2");
    assert_eq!((project.rows("total"), &project.status("total")["state"]), (total(3, 6), &json!("live")));
}

#[test]
fn a_view_is_replaced_under_a_new_name_while_deployments_overlap() {
    let dynamo = Dynamo::embedded();
    let (project, sequence) = (views(TOTAL, &dynamo), std::cell::Cell::new(0));
    let write = |function: &Function, id, x| {
        dynamo.put("things", &thing(id, x));
        assert!(
            function
                .failures(&[record("things", "MODIFY", sequence.replace(sequence.get() + 1), &thing(id, x))])
                .is_empty()
        );
    };
    let old = Function::start(&project, "rowfold-views");
    (0..5).for_each(|id| write(&old, id, 1));

    let doubled = "CREATE VIEW total2 AS SELECT count(*) AS n, sum(2 * x) AS x FROM things;";
    project.write("views.sql", [TOTAL, doubled].concat());
    let both = Function::start(&project, "rowfold-views");
    write(&both, 0, 10);
    project.ok("backfill total2");
    write(&old, 0, 20);
    assert_eq!(
        project.status("total2")["state"],
        "incomplete",
        "a change by the old deployment went unnoticed"
    );
    project.ok("backfill total2");
    assert_eq!((project.rows("total"), project.rows("total2")), (total(5, 24), total(5, 48)));

    let entry_size = || {
        if let Some(Value::Binary(entry)) =
            dynamo.get("rows-state", "item#things#$3").unwrap().get("_rowfold_entry")
        {
            entry.len()
        } else {
            0
        }
    };
    let size_before = entry_size();
    project.write("views.sql", doubled);
    let new = Function::start(&project, "rowfold-views");
    write(&new, 1, 300);
    assert_has(project.run("drop total").exits(2).stderr, "--yes");
    project.ok("drop total --yes");
    write(&new, 2, 4000);
    assert!(entry_size() < size_before && dynamo.scan("rows").len() == 1);
    assert_eq!(
        (project.rows("total2"), &project.status("total2")["state"]),
        (total(5, 2 * 4322), &json!("live"))
    );
    project.run("rows total").exits(2);
    project.ok("verify --settle 0");
}

#[test]
fn expiries_that_a_rollback_swallowed_keep_a_view_incomplete_until_that_is_accepted() {
    let dynamo = Dynamo::embedded();
    let kept = "CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM things";
    let project = views(kept, &dynamo);
    // It even knows the table by another name.
    project.write("old.sql", TOTAL.replace("things", "stuff"));
    let project = project.with("ROWFOLD_VIEWS", "old.sql").with("ROWFOLD_SOURCES", "stuff=things");
    assert!(
        Function::start(&project, "rowfold-views")
            .failures(&[crate::support::expiry("things", 1, &thing(1, 5))])
            .is_empty()
    );
    let project = project.with("ROWFOLD_VIEWS", "").with("ROWFOLD_SOURCES", "");
    assert_has(project.run("repair").exits(1).stderr, "gone from its totals for good");
    assert_has(project.run("backfill ever").exits(2).stderr, "has missed expiries");
    project.ok("backfill ever --yes");
    assert_eq!(project.status("ever")["state"], "live");
}

#[test]
fn a_stream_that_is_younger_than_its_view_leaves_it_incomplete() {
    let project = views(TOTAL, &Dynamo::embedded());
    let mut change = record("things", "INSERT", 1, &thing(1, 1));
    change["eventSourceARN"] = change["eventSourceARN"].as_str().unwrap().replace("2020", "2999").into();
    assert!(Function::start(&project, "rowfold-views").failures(&[change]).is_empty());
    assert_has(&project.status("total")["reason"], "turned on after it was added");
}
