//! Three days of real flights, against the answers of an independent SQL engine.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::{Project, eventually};
use crate::support::proxy::proxy;
use crate::support::shared;

const VIEWS: [&str; 6] = ["by_status", "by_carrier", "in_the_air", "very_late", "totals", "wind"];

const WINDOWS: [&str; 6] = ["extremes", "waiting", "busy_routes", "half_hours", "days", "trailing_wind"];

/// The project, with the feed in `feed.jsonl`, and the feed's lines.
fn flights() -> Option<(Project, Vec<String>)> {
    let (folder, mut feed) = (shared("flights")?, String::new());
    flate2::read::GzDecoder::new(std::fs::File::open(folder.join("feed.jsonl.gz")).unwrap())
        .read_to_string(&mut feed)
        .unwrap();
    let project = Project::views(&std::fs::read_to_string(folder.join("views.sql")).unwrap());
    project.write("feed.jsonl", &feed);
    Some((project, feed.lines().map(Into::into).collect()))
}

fn write_shuffled_and_doubled(project: &Project, lines: &[String]) {
    let mut doubled = [lines, lines].concat();
    fastrand::Rng::with_seed(7).shuffle(&mut doubled);
    project.write("feed.jsonl", doubled.join("\n"));
}

#[track_caller]
fn assert_expected(project: &Project) {
    assert_views(project, VIEWS);
}

#[track_caller]
fn assert_views(project: &Project, views: [&str; 6]) {
    for view in views {
        let expected =
            std::fs::read_to_string(shared(&format!("flights/expected/{view}.jsonl")).unwrap()).unwrap();
        let rows = project.rows(view);
        assert_eq!(rows.len(), expected.lines().count(), "the rows of {view}");
        for (mut row, line) in rows.into_iter().zip(expected.lines()) {
            let rowfold::Value::Map(mut wanted) = rowfold::Value::from_json(line).unwrap() else {
                panic!("no row: {line}")
            };
            // The other engine's means are floating point.
            let [ours, theirs] = [&mut row, &mut wanted]
                .map(|row| Some(format!("{:.8e}", row.remove("mean_delay")?.as_number()?.to_f64())));
            assert_eq!((row, ours), (wanted, theirs), "{view}");
        }
    }
}

#[test]
fn sqlite_gives_the_expected_rows_from_the_gzipped_feed() {
    let Some((project, _)) = flights() else { return };
    let replay = project.cli("replay").arg(shared("flights/feed.jsonl.gz").unwrap()).output().unwrap();
    assert!(replay.status.success());
    assert_expected(&project);
    let database = rusqlite::Connection::open(project.path("rowfold.db")).unwrap();
    let arrived: u64 = database
        .query_row("SELECT flights FROM by_status WHERE status = 'ARRIVED'", [], |row| row.get(0))
        .unwrap();
    assert_eq!(arrived, 2223);
}

#[test]
fn sqlite_gives_them_shuffled_doubled_and_killed() {
    let Some((project, lines)) = flights() else { return };
    write_shuffled_and_doubled(&project, &lines);
    project.ok("init");
    // Standard input stays open, so the kill comes before the end however fast the machine is.
    let mut command = project.cli("replay - --batch-size 50");
    let mut replay =
        crate::support::program::Running(command.stdin(std::process::Stdio::piped()).spawn().unwrap());
    let half = &std::fs::read(project.path("feed.jsonl")).unwrap()[..4_000_000];
    std::io::Write::write_all(replay.0.stdin.as_mut().unwrap(), half).unwrap();
    eventually(|| !project.rows("by_status").is_empty());
    drop(replay);
    project.ok("replay feed.jsonl --batch-size 333");
    assert_expected(&project);
}

#[test]
fn dynamodb_gives_them_for_under_two_write_units_a_record() {
    let Some((project, lines)) = flights() else { return };
    let project = project.on(&Dynamo::embedded(), &[]);
    let summary = project.ok("replay feed.jsonl --json").json();
    assert_expected(&project);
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
fn dynamodb_gives_them_shuffled_doubled_and_killed() {
    let Some((project, lines)) = flights() else { return };
    write_shuffled_and_doubled(&project, &lines);
    let (dynamo, writes) = (Dynamo::start(), Arc::new(AtomicUsize::new(0)));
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
    assert_expected(&project);
}

#[test]
fn postgres_gives_them_shuffled_and_doubled_to_two_replays_at_once() {
    let Some((project, lines)) = flights() else { return };
    write_shuffled_and_doubled(&project, &lines);
    let cluster = crate::support::cluster::Cluster::start();
    let project = project.with("ROWFOLD_STORE", &cluster.url());
    std::thread::scope(|threads| {
        threads.spawn(|| project.ok("replay feed.jsonl"));
        project.ok("replay feed.jsonl --batch-size 700");
    });
    assert_expected(&project);
}

fn apply_to_tables(dynamo: &Dynamo, lines: &[String]) {
    for line in lines {
        let record: Json = serde_json::from_str(line).unwrap();
        let table = dynamo.table(record["eventSourceARN"].as_str().unwrap().split('/').nth(1).unwrap());
        match record["eventName"] == "REMOVE" {
            true => {
                dynamo.call("DeleteItem", json!({ "TableName": table, "Key": record["dynamodb"]["Keys"] }))
            }
            false => {
                dynamo.call("PutItem", json!({ "TableName": table, "Item": record["dynamodb"]["NewImage"] }))
            }
        };
    }
}

#[test]
fn a_backfill_races_the_second_half_of_the_feed() {
    let Some((project, lines)) = flights() else { return };
    let (dynamo, (before, after)) = (Dynamo::embedded(), lines.split_at(lines.len() / 2));
    dynamo.create("flights", &[("flight", "S"), ("day", "S")]);
    dynamo.create("weather", &[("airport", "S"), ("observed_at", "S")]);
    apply_to_tables(&dynamo, before);
    let project = project.on(&dynamo, &["flights", "weather"]).with("ROWFOLD_STORE", "sqlite:rows.db");
    project.ok("init");
    assert!(VIEWS.iter().all(|view| project.status(view)["state"] == "incomplete"));
    std::thread::scope(|threads| {
        threads.spawn(|| VIEWS.map(|view| project.ok(&format!("backfill {view}"))));
        // Only the second half ever comes by the feed, each part some time after its writes.
        for part in after.chunks(200) {
            apply_to_tables(&dynamo, part);
            project.write("part.jsonl", part.join("\n"));
            project.ok("replay part.jsonl");
        }
    });
    assert_expected(&project);
    assert!(VIEWS.iter().all(|view| project.status(view)["state"] == "live"));

    let database = rusqlite::Connection::open(project.path("rows.db")).unwrap();
    let damage =
        "UPDATE rowfold_rows SET columns = json_set(columns, '$.flights', 1) WHERE pk = 'by_carrier#AA';
                  DELETE FROM rowfold_rows WHERE pk IN ('wind#JFK', 'very_late#AA179-JFK')";
    database.execute_batch(damage).unwrap();
    let found = project.run("verify --settle 0").exits(1).stdout;
    let found: Vec<_> = found
        .lines()
        .filter(|line| line.contains("(damage"))
        .map(|line| line.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
        .collect();
    assert_eq!(found, ["different by_carrier#AA", "missing very_late#AA179-JFK", "missing wind#JFK"]);
    project.ok("repair");
    assert_expected(&project);
}

fn assert_windows(on_store: impl Fn(Project) -> Project, is_shuffled: bool) {
    let Some((_, lines)) = flights() else { return };
    let project =
        on_store(Project::views(&std::fs::read_to_string(shared("flights/windows.sql").unwrap()).unwrap()));
    match is_shuffled {
        true => write_shuffled_and_doubled(&project, &lines),
        false => project.write("feed.jsonl", lines.join("\n")),
    }
    project.ok("replay feed.jsonl --batch-size 3000");
    assert_views(&project, WINDOWS);
}

#[test]
fn sqlite_gives_the_windows_in_any_order() {
    [false, true].into_iter().for_each(|is_shuffled| assert_windows(|project| project, is_shuffled));
}

#[test]
fn dynamodb_gives_the_windows_in_any_order() {
    for is_shuffled in [false, true] {
        let dynamo = Dynamo::start();
        assert_windows(|project| project.on(&dynamo, &[]), is_shuffled);
    }
}

#[test]
fn postgres_gives_the_windows_in_any_order() {
    for is_shuffled in [false, true] {
        let cluster = crate::support::cluster::Cluster::start();
        assert_windows(|project| project.with("ROWFOLD_STORE", &cluster.url()), is_shuffled);
    }
}
