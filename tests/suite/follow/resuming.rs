//! `follow` resumes where it stopped, whether Ctrl-C or a poison record stopped it.

use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::program::eventually;
use crate::support::projects::{init_accounts, init_views};
use crate::support::{balance, deposit, item, items};

#[test]
fn following_a_dynamodb_stream_stops_on_ctrl_c_and_resumes_where_it_was() {
    let dynamo = Dynamo::start();
    let project = init_views("CREATE VIEW total AS SELECT sum(id) AS ids FROM things", &dynamo);
    let mut follower = project.spawn("follow things");
    (1..=3).for_each(|id| dynamo.put("things", &item(json!({ "id": id }))));
    eventually(|| {
        project.rows("total") == items(json!([{ "ids": 6 }]))
            && project.status("total")["lag_seconds"].is_number()
    });
    let interrupt = format!("kill -INT {}", follower.0.id());
    assert!(std::process::Command::new("sh").args(["-c", &interrupt]).status().unwrap().success());
    assert_eq!(follower.0.wait().unwrap().code(), Some(0));

    project.ok("follow --until-idle");
    dynamo.delete("things", &item(json!({ "id": 2 })));
    assert_eq!(project.ok("follow --until-idle --json").json()["records"], 1);
    assert_eq!(project.rows("total"), items(json!([{ "ids": 4 }])));
}

#[test]
fn a_poison_record_holds_its_shard_until_it_is_parked() {
    let dynamo = Dynamo::start();
    let project = init_accounts(&dynamo);
    for event in [deposit("a", 1, 1), deposit("a", 2, "two"), deposit("b", 1, 3)] {
        dynamo.put("events", &event);
    }
    let halted = project.run("follow --until-idle --json").exits(1).json();
    assert_eq!((&halted["records"], &halted["halted_shards"]), (&json!(1), &json!(1)));
    assert_eq!(project.ok("follow --until-idle --json --on-poison park").json()["records"], 2);
    assert_eq!(project.rows("balance"), [balance("a", 1, 1), balance("b", 3, 1)]);
}
