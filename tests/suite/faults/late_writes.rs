//! One write of a transaction lands long after the others. The built program must still leave right rows,
//! even if the worker that sent it has died.

use serde_json::{Value as Json, json};

use super::item_by_item::ItemByItem;
use crate::support::dynamo::Dynamo;
use crate::support::program::{Project, Running, eventually};
use crate::support::runtime::Function;
use crate::support::{item, items, lines, record};

const ROLLING: &str = "CREATE VIEW v AS SELECT id, sum(x) OVER (ORDER BY to_timestamp(at, 'seconds')
    RANGE BETWEEN INTERVAL '1 minute' PRECEDING AND CURRENT ROW) AS total FROM things";

fn replay(project: &Project, name: &str, kind: &str, sequence: u64, images: &[Json]) -> Running {
    let records: Vec<_> =
        images.iter().map(|image| record("things", kind, sequence, &item(image.clone()))).collect();
    project.write(name, lines(&records));
    project.spawn(&format!("replay {name}"))
}

fn finish(mut worker: Running) {
    assert!(worker.0.wait().unwrap().success());
}

/// A worker that is killed has its records delivered again.
fn end_or_kill(project: &Project, server: &ItemByItem, worker: Running, is_killed: bool) {
    let worker = (!is_killed).then_some(worker);
    server.release();
    finish(worker.unwrap_or_else(|| project.spawn("replay late.jsonl")));
    project.ok("verify --settle 0");
    assert_eq!(project.status("v")["state"], "live");
}

fn start(sql: &str, table: &[Json]) -> (Project, std::sync::Arc<ItemByItem>, Dynamo) {
    let dynamo = Dynamo::start();
    dynamo.create("things", &[("id", "S")]);
    let (server, through) = ItemByItem::start(&dynamo);
    let project = Project::views(sql).on(&through, &["things"]);
    project.ok("init");
    table.iter().for_each(|image| dynamo.put("things", &item(image.clone())));
    (project, server, dynamo)
}

#[test]
fn a_window_input_that_lands_late_reaches_every_row_on_dynamodb() {
    let [z, a, b] =
        [("z", 1, 1), ("a", 2, 10), ("b", 3, 100)].map(|(id, at, x)| [json!({ "id": id, "at": at, "x": x })]);
    for is_killed in [false, true] {
        let (project, server, _) = start(ROLLING, &[&z[..], &a, &b].concat());
        finish(replay(&project, "first.jsonl", "INSERT", 1, &z));
        let late = server.hold("annex#", || replay(&project, "late.jsonl", "INSERT", 2, &a));
        finish(replay(&project, "other.jsonl", "INSERT", 3, &b));
        assert_eq!(project.rows("v").len(), 2, "the other worker has seen the late write");
        end_or_kill(&project, &server, late, is_killed);
        let expected =
            json!([{ "id": "z", "total": 1 }, { "id": "a", "total": 11 }, { "id": "b", "total": 111 }]);
        assert_eq!(project.rows("v"), items(expected));
    }
}

#[test]
fn a_value_that_a_refill_missed_becomes_the_minimum_on_dynamodb() {
    let values = |ids: &str| {
        Vec::from_iter(ids.chars().map(|id| json!({ "id": id, "v": id.to_string().repeat(400) })))
    };
    for is_killed in [false, true] {
        let (project, server, _) =
            start("CREATE VIEW v AS SELECT left(min(v), 1) AS least FROM things", &values("cefg"));
        finish(replay(&project, "first.jsonl", "INSERT", 1, &values("abefg")));
        let late = server.hold("annex#", || replay(&project, "late.jsonl", "INSERT", 2, &values("c")));
        finish(replay(&project, "other.jsonl", "REMOVE", 3, &values("ab")));
        assert_eq!(
            project.rows("v"),
            items(json!([{ "least": "e" }])),
            "the other worker has seen the late write"
        );
        end_or_kill(&project, &server, late, is_killed);
        assert_eq!(project.rows("v"), items(json!([{ "least": "c" }])));
    }
}

#[test]
fn repair_waits_for_an_entry_that_no_listing_shows_on_dynamodb() {
    let things = ["a", "b"].map(|id| json!({ "id": id, "x": 5 }));
    let (project, server, _) = start("CREATE VIEW v AS SELECT sum(x) AS total FROM things", &things);
    finish(replay(&project, "first.jsonl", "INSERT", 1, &things[..1]));
    let late = server.hold("item#", || replay(&project, "late.jsonl", "INSERT", 2, &things[1..]));
    let verify = project.spawn("verify --settle 0");
    let repair = project.spawn("repair");
    eventually(|| server.has_refused());
    end_or_kill(&project, &server, late, false);
    [repair, verify].into_iter().for_each(finish);
    assert_eq!(project.rows("v"), items(json!([{ "total": 10 }])));
}

#[test]
fn the_sweep_finishes_the_work_of_a_worker_whose_records_never_come_again_on_dynamodb() {
    let things = [json!({ "id": "a", "at": 1, "x": 5 })];
    let (project, server, _) = start(ROLLING, &things);
    drop(server.hold("annex#", || replay(&project, "late.jsonl", "INSERT", 1, &things)));
    server.release();
    assert_eq!(project.rows("v"), []);
    Function::start(&project, "rowfold-views").invoke(&json!({ "rowfold": "sweep" })).unwrap();
    assert_eq!(project.rows("v"), items(json!([{ "id": "a", "total": 5 }])));
}
