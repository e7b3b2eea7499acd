//! `replay` gets each record to the right projection in the right order, and reports the records that it
//! could not place.

use serde_json::json;

use super::setup::TOTAL;
use crate::support::program::{Project, Ran};
use crate::support::{assert_has, balance, deposit, item, lines, record, typed};

#[test]
fn early_events_wait_on_disk_and_holes_are_reported_at_the_end() {
    let project = Project::accounts();
    let mut events: Vec<_> =
        (1..=40).flat_map(|version| ["a", "b"].map(|id| deposit(id, version, version))).collect();
    events.retain(|event| *event != deposit("b", 11, 11) && *event != deposit("b", 12, 12));
    fastrand::Rng::with_seed(3).shuffle(&mut events);
    // Plain JSON, DynamoDB's JSON and stream records may be mixed.
    let line = |(n, event): (usize, &rowfold::Item)| match n % 3 {
        0 => event.to_string(),
        1 => typed(event).to_string(),
        _ => record("t", "INSERT", n, event).to_string(),
    };
    project.write("feed", events.iter().enumerate().map(line).collect::<Vec<_>>().join("\n"));
    let feed = std::fs::File::open(project.path("feed")).unwrap();
    let output = project.cli("replay - --batch-size 7 --json").stdin(feed).output().unwrap();
    let ran = Ran::from(output).exits(1);
    assert_has(&ran.stderr, "versions 11 to 12 of `account#b`");
    assert_eq!((&ran.json()["records"], &ran.json()["applied"]), (&json!(78), &json!(50)));
    assert_eq!(project.rows("balance"), [balance("a", 820, 40), balance("b", 55, 10)]);
}

#[test]
fn records_find_their_table_by_binding_by_flag_or_by_default() {
    let order = |table, id: u32| record(table, "INSERT", id, &item(json!({ "id": id })));
    let project = Project::views(TOTAL);
    let mut nameless = order("", 3);
    nameless["eventSourceARN"].take();
    project.write("feed", lines(&[order("prod-Orders-1A2B", 1), order("others", 2), nameless]));
    let count = |words: &str| {
        project.ok(&format!("replay feed --store memory: --json {words}")).json()["applied"].clone()
    };
    assert_eq!(["", "--source orders=prod-Orders-1A2B", "--table orders"].map(count), [1, 2, 3]);
    assert_has(project.ok("replay feed").stderr, "passed over 1 record of `others`");
    assert_has(project.run("replay feed --table typo").exits(2).stderr, "no view reads `typo`");
    project.write("views.sql", format!("{TOTAL} CREATE VIEW more AS SELECT count(*) FROM others"));
    assert_has(project.run("replay feed").exits(1).stderr, "feed: line 3");
}
