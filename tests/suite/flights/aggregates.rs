//! Every store gives the expected rows of the plain views, even if the feed is shuffled and doubled or the
//! replay is killed.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::setup::{assert_expected_rows, flights, write_shuffled_and_doubled};
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::{Running, eventually};
use crate::support::proxy::proxy;
use crate::support::shared;

#[test]
#[ignore = "needs the public data in ../shared"]
fn sqlite_gives_the_expected_rows_from_the_gzipped_feed() {
    let (project, _) = flights();
    let replay = project.cli("replay").arg(shared("flights/feed.jsonl.gz")).output().unwrap();
    assert!(replay.status.success());
    assert_expected_rows(&project);
    let database = rusqlite::Connection::open(project.path("rowfold.db")).unwrap();
    let arrived: u64 = database
        .query_row("SELECT flights FROM by_status WHERE status = 'ARRIVED'", [], |row| row.get(0))
        .unwrap();
    assert_eq!(arrived, 2223);
}

#[test]
#[ignore = "needs the public data in ../shared"]
fn sqlite_gives_the_expected_rows_from_a_shuffled_doubled_feed_despite_a_kill() {
    let (project, lines) = flights();
    write_shuffled_and_doubled(&project, &lines);
    project.ok("init");
    // Standard input stays open, so the kill comes before the end however fast the machine is.
    let mut command = project.cli("replay - --batch-size 50");
    let mut replay = Running(command.stdin(std::process::Stdio::piped()).spawn().unwrap());
    let half = &std::fs::read(project.path("feed.jsonl")).unwrap()[..4_000_000];
    std::io::Write::write_all(replay.0.stdin.as_mut().unwrap(), half).unwrap();
    eventually(|| !project.rows("by_status").is_empty());
    drop(replay);
    project.ok("replay feed.jsonl --batch-size 333");
    assert_expected_rows(&project);
}

#[test]
#[ignore = "needs the public data in ../shared"]
fn dynamodb_gives_the_expected_rows_for_under_two_write_units_a_record() {
    let (project, lines) = flights();
    let project = project.on(&Dynamo::start(), &[]);
    let summary = project.ok("replay feed.jsonl --json").json();
    assert_expected_rows(&project);
    let [consumed, estimated] = ["consumed", "estimate"]
        .map(|which| ["read_units", "write_units"].map(|units| summary[which][units].as_f64().unwrap()));
    assert!(consumed[1] <= 2.0 * lines.len() as f64, "{summary}");
    // The estimate leaves out registering the views, which is done once.
    assert!(
        (0..2).all(|side| (consumed[side] - estimated[side]).abs() <= 0.01 * consumed[side]),
        "{summary}"
    );
    let elsewhere = project.ok("replay feed.jsonl --json --store memory:").json();
    assert!(
        (elsewhere["estimate"]["write_units"].as_f64().unwrap() - consumed[1]).abs() <= 0.01 * consumed[1],
        "{elsewhere} against {summary}"
    );
}

#[test]
#[ignore = "needs the public data in ../shared"]
fn dynamodb_gives_the_expected_rows_from_a_shuffled_doubled_feed_despite_a_kill() {
    let (project, lines) = flights();
    write_shuffled_and_doubled(&project, &lines);
    let dynamo = Dynamo::start();
    let writes = Arc::new(AtomicUsize::new(0));
    let counted = writes.clone();
    let address = proxy(dynamo.address, move |request| {
        let reply = request.forward();
        // This commit is made, and its sender never hears of it.
        if request.is_write() && counted.fetch_add(1, SeqCst) == 30 {
            std::thread::sleep(std::time::Duration::from_secs(8));
        }
        reply
    });
    let project = project.on(&dynamo.through(address), &[]);
    let replay = project.spawn("replay feed.jsonl");
    eventually(|| writes.load(SeqCst) > 30);
    drop(replay);
    let project = project.on(&dynamo, &[]);
    project.ok("replay feed.jsonl --batch-size 4000");
    assert_expected_rows(&project);
}

#[test]
#[ignore = "needs the public data in ../shared"]
fn postgres_gives_the_expected_rows_when_two_replays_race_over_a_shuffled_doubled_feed() {
    let (project, lines) = flights();
    write_shuffled_and_doubled(&project, &lines);
    let cluster = Cluster::start();
    let project = project.with("ROWFOLD_STORE", &cluster.url());
    std::thread::scope(|threads| {
        threads.spawn(|| project.ok("replay feed.jsonl"));
        project.ok("replay feed.jsonl --batch-size 700");
    });
    assert_expected_rows(&project);
}
