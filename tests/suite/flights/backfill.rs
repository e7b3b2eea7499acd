//! A backfill that runs while the table changes gives the expected rows, and repair restores them after
//! damage.

use serde_json::{Value as Json, json};

use super::setup::{VIEWS, assert_expected_rows, flights};
use crate::support::dynamo::Dynamo;

fn apply_to_tables(dynamo: &Dynamo, lines: &[String]) {
    for line in lines {
        let record: Json = serde_json::from_str(line).unwrap();
        let table = record["eventSourceARN"].as_str().unwrap().split('/').nth(1).unwrap();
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
#[ignore = "needs the public data in ../shared"]
fn a_backfill_that_races_the_second_half_of_the_feed_gives_the_expected_rows() {
    let (project, lines) = flights();
    let dynamo = Dynamo::start();
    let (before, after) = lines.split_at(lines.len() / 2);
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
    assert_expected_rows(&project);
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
    assert_expected_rows(&project);
}
