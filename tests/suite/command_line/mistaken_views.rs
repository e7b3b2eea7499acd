//! A view that cannot be what its author meant is refused by `check`, or warned of with its cause and cure.

use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::proxy::proxy;
use crate::support::{assert_has, item, lines, record};

#[test]
fn check_refuses_what_can_never_work_and_replay_warns() {
    for (query, message) in [
        (
            "SELECT avg(b::TIMESTAMP * 2) AS x FROM things",
            "column 29: `*` needs a number, and this is a time",
        ),
        ("SELECT sum(lower(a)) AS x FROM things", "column 25: `sum` needs a number, and this is a string"),
        (
            "SELECT id FROM things WHERE a + 1",
            "column 46: a condition must be a boolean, and this is a number",
        ),
        ("SELECT id FROM things WHERE length(a) = '3'", "compares a number with a string"),
        ("SELECT id FROM things WHERE a > TIMESTAMP 'yesterday'", "column 46: this would reject every item"),
        ("SELECT id FROM things WHERE a::TIMESTAMP > 'yesterday'", "this would reject every item"),
        ("SELECT upper(a + 1) AS x FROM things", "`upper` needs a string, and this is a number"),
    ] {
        let project = Project::views(&format!("CREATE VIEW v AS {query}"));
        project.write("feed.jsonl", lines(&[record("things", "INSERT", 1, &item(json!({ "id": 1 })))]));
        assert_has(project.run("check").exits(2).stderr, message);
        assert_has(project.ok("replay feed.jsonl").stderr, message);
    }
}

#[test]
fn check_passes_what_only_looks_alike() {
    let sql = "CREATE VIEW t AS SELECT id, TRY_CAST('x' AS INTEGER) AS x FROM things WHERE length(a) IN ('3', 3) AND NULL IS NULL;
               CREATE VIEW v AS SELECT max(at::TIMESTAMP) > '2026-01-01' AS is_new FROM things;
               CREATE VIEW w AS SELECT id FROM v";
    assert_eq!(Project::views(sql).ok("check --source v=v --json").json()["problems"], json!([]));
}

#[test]
fn the_date_of_a_local_day_is_warned_of() {
    let project = Project::views(
        "CREATE VIEW v AS SELECT date_trunc('day', t, 'Europe/Berlin')::DATE AS day FROM things",
    );
    assert_has(project.ok("check").stderr, "for the local date write (t AT TIME ZONE 'ZONE')::DATE");
}

fn on_a_table(sql: &str) -> Project {
    let dynamo = Dynamo::start();
    dynamo.create("things", &[("id", "N")]);
    for id in 0..5 {
        let total = if id == 3 { json!("n/a") } else { json!(id) };
        dynamo.put(
            "things",
            &item(
                json!({ "id": id, "Kind": "a", "active": "true", "total": total, "to": { "city": "Oslo" } }),
            ),
        );
    }
    let address = proxy(dynamo.address, |request| match &*request.action {
        "DescribeTimeToLive" => {
            (200, json!({ "TimeToLiveDescription": { "TimeToLiveStatus": "ENABLED" } }).to_string())
        }
        _ => request.forward(),
    });
    Project::views(sql).on(&dynamo.through(address), &["things"])
}

#[test]
fn check_and_backfill_say_what_the_items_show_on_dynamodb() {
    let project = on_a_table(
        "CREATE VIEW v AS SELECT kind, \"to\".cty AS city, colour FROM things WHERE (active OR id >= 0) AND gone IS NULL",
    );
    for command in ["check", "backfill v"] {
        let stderr = project.ok(command).stderr;
        assert_has(
            &stderr,
            "no item has `kind`; 5 have `Kind`, so write \"Kind\" (5 items seen, such as {\"id\":",
        );
        assert_has(&stderr, "no item has `to.cty`; 5 have `city`");
        assert_has(&stderr, "no item has `colour`, so it is always NULL");
        assert_has(&stderr, "`active` is a condition, but is a string and no boolean");
        assert!(!stderr.contains("`gone`") && !stderr.contains("`id`"), "{stderr}");
    }
}

#[test]
fn rejected_items_are_counted_and_a_ttl_is_warned_of_on_dynamodb() {
    let sql = "CREATE VIEW v AS SELECT sum(total) AS total FROM things; CREATE VIEW w WITH (expired = 'keep') AS SELECT count(*) AS n FROM things";
    let project = on_a_table(sql);
    let stderr = project.ok("check").stderr;
    assert_has(&stderr, "`v` rejects 1 of a sample of 5 items, such as {\"id\":3}");
    assert_has(&stderr, "has a TTL, and the items that it deletes leave `v`;");
    assert_has(project.ok("backfill v").stdout, "leaves out 1 rejected input");
    assert_has(project.ok("verify v --settle 0").stdout, "v: 1 row, clean; 1 rejected input left out");
    assert_eq!(project.ok("verify v --settle 0 --json").json()["rejected"], 1);
}

#[test]
fn verify_counts_the_rows_of_a_window_and_not_its_partitions_on_dynamodb() {
    let project = on_a_table(
        "CREATE VIEW v AS SELECT id, count(*) OVER (ORDER BY to_timestamp(id, 'seconds')
         RANGE BETWEEN INTERVAL '1 minute' PRECEDING AND CURRENT ROW) AS n FROM things",
    );
    project.ok("backfill v");
    assert_has(project.ok("verify --settle 0").stdout, "v: 5 rows, clean");
}

#[test]
fn a_view_that_was_taken_out_of_the_file_may_be_dropped() {
    let project =
        Project::views("CREATE VIEW v AS SELECT id FROM things; CREATE VIEW old AS SELECT id FROM things");
    project.ok("init");
    project.write("views.sql", "CREATE VIEW v AS SELECT id FROM things");
    project.write("feed.jsonl", lines(&[record("things", "INSERT", 1, &item(json!({ "id": 1 })))]));
    project.ok("replay feed.jsonl");
    assert_has(project.ok("status").stderr, "or if it is no longer wanted, `rowfold drop old`");
}
