//! Verify tells damage from lag. A row that is only behind, or that changes while it is read, is never called
//! damaged.

use std::time::Instant;

use serde_json::json;

use super::setup::{GROUPS, findings, thing};
use crate::support::dynamo::Dynamo;
use crate::support::projects::{init_accounts, init_views};
use crate::support::proxy::proxy;
use crate::support::runtime::Function;
use crate::support::{assert_has, balance, deposit, record};

#[test]
fn a_row_that_keeps_changing_and_may_not_be_held_is_reported_as_unchecked() {
    let dynamo = Dynamo::start();
    let project = init_views(GROUPS, &dynamo);
    dynamo.put("things", &thing(1, "calm", 1));
    project.ok("follow --until-idle");
    // Each time that verify scans the ledger, a worker changes the group `busy` first.
    let worker = std::sync::Mutex::new((Function::start(&project, "rowfold-views"), 0));
    let direct = dynamo.clone();
    let address = proxy(dynamo.address, move |request| {
        if request.action == "Scan" && request.body["TableName"] == "rows-state" {
            let (function, count) = &mut *worker.lock().unwrap();
            *count += 1;
            direct.put("things", &thing(2, "busy", *count));
            let change = record("things", "MODIFY", *count, &thing(2, "busy", *count));
            assert!(function.failures(&[change]).is_empty());
        }
        request.forward()
    });
    let report =
        project.on(&dynamo.through(address), &["things"]).ok("verify --settle 0 --hold 0 --json").json();
    assert_eq!((&report["drifted"], &report["unchecked_keys"]), (&json!(0), &json!(["groups#busy"])));
}

#[test]
fn events_appended_before_a_crash_show_as_lag_until_they_are_caught_up() {
    let dynamo = Dynamo::start();
    let project = init_accounts(&dynamo);
    dynamo.put("events", &deposit("a", 1, 1));
    project.ok("follow --until-idle");
    dynamo.put("events", &deposit("a", 2, 20));
    assert_eq!(findings(&project, "verify"), ["balance#a different lag"]);
    assert_eq!(
        project.ok("rows balance --stream a --at 2 --json").stdout,
        format!("{}\n", balance("a", 21, 2))
    );
    assert_eq!(project.rows("balance"), [balance("a", 1, 1)], "looking at a version wrote something");
    project.ok("follow --until-idle");
    project.ok("verify --settle 0");
}

/// A busy machine can only make this slower, so only the least time is asserted.
#[test]
fn verify_and_repair_keep_to_a_capacity_limit() {
    // It needs a server that bills a batched read by the item, as DynamoDB does.
    let dynamo = Dynamo::embedded();
    let project = init_views(GROUPS, &dynamo);
    (0..120).for_each(|id| dynamo.put("things", &thing(id, &format!("g{id}"), 1)));
    project.ok("follow --until-idle");
    let (reads, seen) = std::sync::mpsc::channel();
    let address = proxy(dynamo.address, move |request| {
        if let Some(rows) = request.body["RequestItems"]["rows"]["Keys"].as_array() {
            reads.send((Instant::now(), rows.len())).unwrap();
        }
        request.forward()
    });
    let project = project.on(&dynamo.through(address), &["things"]);
    for command in ["verify", "repair"] {
        let started = Instant::now();
        assert_eq!(project.ok(&format!("{command} --max-units 24 --json")).json()["checked"], 120);
        let mut units = 0;
        for (at, rows) in seen.try_iter() {
            assert!(units as f64 <= 24.0 * (at - started).as_secs_f64(), "{command} is ahead of its limit");
            assert!(rows <= 6, "{command} read {rows} rows at once");
            units += rows;
        }
        assert_eq!(units, 120);
    }
    assert_has(project.run("verify --max-units 0").exits(2).stderr, "1 or more");
}
