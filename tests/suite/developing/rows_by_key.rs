//! `rows --key` and `--limit` read only the rows that they print.

use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};

use super::setup::{inserts, replayed, run};
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::proxy::proxy;
use crate::support::{assert_has, deposit};

const VIEWS: &str = "CREATE VIEW items AS SELECT id FROM t;
    CREATE VIEW groups AS SELECT a, b, id, count(*) AS n FROM t GROUP BY a, b, id;
    CREATE VIEW best WITH (partition = 'a') AS SELECT a, id FROM t ORDER BY id DESC;
    CREATE VIEW days AS SELECT a, date_trunc('day', at, 'Asia/Tokyo') AS day, count(*) AS n FROM t GROUP BY 1, 2";

fn ids(project: &Project, words: &str, keys: &[&str]) -> Json {
    let keys = Vec::from_iter(keys.iter().flat_map(|key| ["--key", key]));
    let printed = run(project, &format!("rows {words} --json"), &keys).exits(0).stdout;
    printed.lines().map(|line| serde_json::from_str::<Json>(line).unwrap()["id"].clone()).collect()
}

#[test]
fn a_key_is_found_whatever_it_holds_and_never_takes_a_longer_one_along() {
    let long = "é".repeat(1500);
    let parts = [
        json!("a"),
        json!("ab"),
        json!("a#b"),
        json!("a b"),
        json!(""),
        json!(7),
        json!(75),
        json!(-0.5),
        json!("007"),
        json!("12"),
        json!(true),
        json!(null),
        json!(long),
    ];
    let things = (0..).zip(&parts).flat_map(|(n, part)| {
        [json!({ "id": n, "a": part, "b": 0 }), json!({ "id": n + 100, "a": "all", "b": part })]
    });
    let project = replayed(Project::views(VIEWS), &inserts("t", things.collect()));
    for (n, part) in (0..).zip(&parts) {
        let typed = part.as_str().map_or(part.to_string(), Into::into);
        assert_eq!(ids(&project, "groups", &[&typed]), json!([n]), "{part}");
        assert_eq!(
            ids(&project, "groups", &["all", &typed, &(n + 100).to_string()]),
            json!([n + 100]),
            "{part}"
        );
        // A sort key that is shortened keeps only its start, so it is found only by the whole key.
        if typed != long {
            assert_eq!(ids(&project, "groups", &["all", &typed]), json!([n + 100]), "{part}");
        }
        assert_eq!(ids(&project, "items", &[&n.to_string()]), json!([n]));
    }
    assert_eq!(ids(&project, "best --limit 2", &["all"]), json!([112, 111]));
}

#[test]
fn a_date_means_its_bucket_in_the_views_zone_and_a_bad_key_is_named() {
    let things = json!([{ "id": 1, "a": "x", "at": "2026-01-04T20:00:00Z" }]);
    let project = replayed(Project::views(VIEWS), &inserts("t", things));
    for day in ["2026-01-05", "2026-01-05T23:59", "2026-01-04T16:00:00+01:00"] {
        assert_eq!(
            project.ok(&format!("rows days --key x --key {day} --json")).json()["day"],
            "2026-01-04T15:00:00Z"
        );
    }
    assert_has(project.ok("rows days --key x --key 2026-01-04").stderr, "no row has that key");
    assert_has(project.run("rows days --key x --key soon").exits(2).stderr, "`soon` is no value of `day`");
    assert_has(
        project.run("rows days --key x --key 2026-01-04 --key y").exits(2).stderr,
        "the key of `days` is a, day",
    );
}

#[test]
fn the_row_of_a_fold_is_found_with_no_definition_of_its_key() {
    let events = format!("{}\n{}\n", deposit("7", 1, 5), deposit("b", 1, 6));
    assert_eq!(replayed(Project::accounts(), &events).ok("rows balance --key 7 --json").json()["balance"], 5);
}

#[test]
fn on_dynamodb_a_key_takes_no_scan_and_a_limit_reads_no_more_than_it_prints() {
    let (dynamo, read) = (Dynamo::start(), Arc::new(Mutex::new(Vec::new())));
    let things = (0..60).map(|id| json!({ "id": id, "a": "all", "b": id / 2 })).collect();
    let sql = "CREATE VIEW groups AS SELECT a, b, id FROM t GROUP BY a, b, id";
    let (project, seen) =
        (replayed(Project::views(sql).on(&dynamo, &[]), &inserts("t", things)), read.clone());
    let watched = proxy(dynamo.address, move |request| {
        let reply = request.forward();
        if request.body["TableName"] == "rows" {
            let count = serde_json::from_str::<Json>(&reply.1).unwrap()["ScannedCount"].as_u64().unwrap();
            seen.lock().unwrap().push((request.action, count));
        }
        reply
    });
    let project = project.on(&dynamo.through(watched), &[]);
    let requests = |words: &str, keys: &[&str], rows: usize| {
        assert_eq!(ids(&project, words, keys).as_array().unwrap().len(), rows);
        std::mem::take(&mut *read.lock().unwrap())
    };
    assert_eq!(requests("groups --limit 3", &[], 3), [("Scan".into(), 3)]);
    assert_eq!(requests("groups --limit 3", &["all"], 3), [("Query".into(), 3)]);
    assert!(
        requests("groups", &["all", "4"], 2).iter().all(|(action, count)| action == "Query" && *count <= 16)
    );
    assert_eq!(requests("groups", &["all", "4", "9"], 1), []);
    assert_eq!(requests("groups --unsorted", &[], 60), [("Scan".into(), 60)]);
}

#[test]
fn an_item_that_is_not_of_its_declared_type_is_still_found() {
    let sql = "CREATE TABLE t (id INT PRIMARY KEY, n INT, s TEXT);
        CREATE VIEW v AS SELECT n, s, min(id) AS id FROM t GROUP BY n, s";
    let project = replayed(
        Project::views(sql),
        &inserts("t", json!([{ "id": 1, "n": "7", "s": 8 }, { "id": 2, "n": 7, "s": "9" }])),
    );
    assert_eq!(
        [["\"7\"", "8"], ["7", "9"], ["7", "8"]].map(|key| ids(&project, "v", &key)),
        [json!([1]), json!([2]), json!([1])]
    );
}

#[test]
fn a_limit_gives_the_first_rows_by_key_except_on_dynamodb_where_it_says_so() {
    let feed = |count: u64| inserts("t", (0..count).rev().map(|id| json!({ "id": id })).collect());
    let project = || Project::views("CREATE VIEW v AS SELECT id FROM t");
    let local = replayed(project(), &feed(1100)).ok("rows v --limit 1 --json");
    assert_eq!((local.json(), &*local.stderr), (json!({ "id": 0 }), ""));
    let billed = replayed(project().on(&Dynamo::start(), &[]), &feed(5)).ok("rows v --limit 1");
    assert_has(billed.stderr, "the first rows that the store gave");
}

#[test]
fn a_date_finds_its_bucket_in_a_store_of_release_0_1_which_has_no_sql() {
    let project = Project::views("");
    project.write("rowfold.db", include_bytes!("../../stores/0.1/sqlite.db"));
    assert_has(project.ok("rows days --key 2026-01-01 --json").stdout, "2026-01-01T00:00:00Z");
}
