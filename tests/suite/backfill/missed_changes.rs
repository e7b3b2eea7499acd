//! A view that may have missed changes, as in a rollout or a rollback, is flagged as incomplete until it is
//! backfilled.

use rowfold::Value;
use serde_json::json;

use super::setup::{TOTAL, thing, total};
use crate::support::dynamo::Dynamo;
use crate::support::projects::init_views;
use crate::support::runtime::Function;
use crate::support::{assert_has, expiry, record};

#[test]
fn a_view_is_replaced_under_a_new_name_while_deployments_overlap() {
    let dynamo = Dynamo::start();
    let project = init_views(TOTAL, &dynamo);
    let sequence = std::cell::Cell::new(0);
    let write = |function: &Function, id, x| {
        dynamo.put("things", &thing(id, x));
        let change = record("things", "MODIFY", sequence.replace(sequence.get() + 1), &thing(id, x));
        assert!(function.failures(&[change]).is_empty());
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
fn expiries_missed_during_a_rollback_keep_a_view_incomplete_until_the_loss_is_accepted() {
    let dynamo = Dynamo::start();
    let kept = "CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM things";
    let project = init_views(kept, &dynamo);
    // The old deployment lacks `ever`, and calls its table by another name. It must flag `ever` all the same.
    project.write("old.sql", TOTAL.replace("things", "stuff"));
    let project = project.with("ROWFOLD_VIEWS", "old.sql").with("ROWFOLD_SOURCES", "stuff=things");
    let missed = expiry("things", 1, &thing(1, 5));
    assert!(Function::start(&project, "rowfold-views").failures(&[missed]).is_empty());
    let project = project.with("ROWFOLD_VIEWS", "").with("ROWFOLD_SOURCES", "");
    assert_has(project.run("repair").exits(1).stderr, "gone from its totals for good");
    assert_has(project.run("backfill ever").exits(2).stderr, "has missed expiries");
    project.ok("backfill ever --yes");
    assert_eq!(project.status("ever")["state"], "live");
}

#[test]
fn a_stream_turned_on_after_its_view_was_added_leaves_the_view_incomplete() {
    let project = init_views(TOTAL, &Dynamo::start());
    let mut change = record("things", "INSERT", 1, &thing(1, 1));
    change["eventSourceARN"] = change["eventSourceARN"].as_str().unwrap().replace("2020", "2999").into();
    assert!(Function::start(&project, "rowfold-views").failures(&[change]).is_empty());
    assert_has(&project.status("total")["reason"], "turned on after it was added");
}
