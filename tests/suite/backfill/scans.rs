//! A backfill fills a view from its table, or a fold from its journal. It can be split, paced and resumed,
//! and the projection is incomplete until all of it is done.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rowfold::history::Backfill;
use serde_json::{Value as Json, json};

use super::setup::{TOTAL, project_with_items, total};
use crate::support::dynamo::Dynamo;
use crate::support::program::{Project, eventually};
use crate::support::proxy::proxy;
use crate::support::words::{Words, said, sentences, start_with_journal};
use crate::support::{assert_has, balance, deposit};

#[test]
fn a_view_of_a_full_dynamodb_table_is_incomplete_until_every_segment_is_done() {
    let project = project_with_items(&Dynamo::start(), 60);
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

/// Counts the items that scans of the table `things` give.
fn counting_scans(project: Project, dynamo: &Dynamo) -> (Project, Arc<AtomicUsize>) {
    let scanned = Arc::new(AtomicUsize::new(0));
    let counted = scanned.clone();
    let address = proxy(dynamo.address, move |request| {
        let reply = request.forward();
        let count = serde_json::from_str::<Json>(&reply.1).unwrap()["Count"]
            .as_u64()
            .filter(|_| request.body["TableName"] == "things");
        counted.fetch_add(count.unwrap_or(0) as usize, SeqCst);
        reply
    });
    (project.on(&dynamo.through(address), &["things"]), scanned)
}

#[test]
fn one_scan_serves_all_the_views_of_a_table() {
    let dynamo = Dynamo::start();
    let (project, scanned) = counting_scans(project_with_items(&dynamo, 50), &dynamo);
    let below =
        |n| format!("CREATE VIEW below_{n} AS SELECT count(*) AS n, sum(x) AS x FROM things WHERE id < {n};");
    let pairs = "CREATE VIEW pairs AS SELECT count(*) AS n, sum(b.x) AS x FROM things a JOIN things b ON b.id = a.id + 1;";
    project.write("views.sql", String::from_iter((1..=12).map(below)) + pairs);
    project.ok("init");
    let backfill = |names: &str| {
        scanned.store(0, SeqCst);
        let output = project.ok(&format!("backfill {names} --json")).stdout;
        let name = |line| serde_json::from_str::<Json>(line).unwrap()["name"].as_str().unwrap().to_owned();
        (Vec::from_iter(output.lines().map(name)), scanned.load(SeqCst))
    };

    assert_eq!(backfill("below_3 below_1"), (vec!["below_3".into(), "below_1".into()], 50));
    assert_eq!(project.status("below_2")["state"], "incomplete");
    let (names, items) = backfill("");
    assert_eq!((names.len(), items), (11, 50));
    assert_eq!(backfill(""), (vec![], 0));
    for n in 1..=12 {
        assert_eq!(project.rows(&format!("below_{n}")), total(n, n * 2));
    }
    assert_eq!(project.rows("pairs"), total(49, 98));
}

#[test]
fn a_view_that_joins_a_backfill_halfway_is_scanned_from_the_start() {
    let project = project_with_items(&Dynamo::start(), 200);
    project.ok("init");
    let slow = project.spawn("backfill --max-units 32");
    eventually(|| project.status("total")["backfilled"].as_u64() >= Some(16));
    drop(slow);
    project.write("views.sql", TOTAL.to_owned() + &TOTAL.replace("total", "later"));
    project.ok("backfill");
    assert_eq!([project.rows("total"), project.rows("later")], [total(200, 400), total(200, 400)]);
}

#[test]
fn a_killed_backfill_resumes_where_it_was() {
    let dynamo = Dynamo::start();
    let (project, scanned) = counting_scans(project_with_items(&dynamo, 400), &dynamo);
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
    let (engine, ..) = start_with_journal(rowfold::App::new().fold(Words::BY_STREAM), &history).await;
    let started = tokio::time::Instant::now();
    let _ = engine.backfill("words", &Backfill::default().max_units(20.0)).await.unwrap();
    // The clock is simulated. Each stream takes one read for its event, and one to find its end.
    assert_eq!((started.elapsed().as_secs(), sentences(&engine).await.len()), (200 / 20, 100));
}

#[test]
fn a_fold_is_filled_from_its_journal() {
    let dynamo = Dynamo::start();
    dynamo.create("events", &[("pk", "S"), ("sk", "N")]);
    for event in [deposit("a", 1, 1), deposit("a", 2, 2), deposit("b", 1, 30)] {
        dynamo.put("events", &event);
    }
    let project = Project::accounts().on(&dynamo, &[]).with("ROWFOLD_EVENTS", "dynamodb://events");
    assert_has(project.ok("init").stderr, "`balance` is incomplete");
    project.ok("backfill balance");
    assert_eq!(
        (project.rows("balance"), &project.status("balance")["state"]),
        (vec![balance("a", 3, 2), balance("b", 30, 1)], &json!("live"))
    );
}
