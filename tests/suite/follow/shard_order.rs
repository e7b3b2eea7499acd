//! A shard is read to its end before its children, or an item's changes would arrive out of order.

use rowfold::Item;
use serde_json::json;

use super::fake_stream::{Shard, on_fake_stream};
use crate::support::balance;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;

#[test]
fn parents_are_read_to_their_end_before_their_children() {
    let (project, fake) = on_fake_stream(
        Project::accounts(),
        vec![
            Shard { id: "root", parent: None, account: "a", versions: 1..8, is_closed: true },
            Shard { id: "left", parent: Some("root"), account: "a", versions: 8..12, is_closed: false },
            Shard { id: "right", parent: Some("root"), account: "b", versions: 1..4, is_closed: false },
        ],
    );
    let summary = project.ok("follow events --until-idle --json").json();
    assert_eq!(
        (&summary["records"], &summary["failed"], &summary["duplicate"]),
        (&json!(14), &json!(0), &json!(0))
    );
    {
        // The root ages out, having been read, and a child splits.
        let shards = &mut fake.lock().unwrap().shards;
        shards.remove(0);
        shards[0].versions.end = 15;
        shards[0].is_closed = true;
        shards.push(Shard {
            id: "leaf",
            parent: Some("left"),
            account: "a",
            versions: 15..17,
            is_closed: false,
        });
    }
    let summary = project.ok("follow events --until-idle --json").json();
    assert_eq!(
        (&summary["records"], &summary["failed"], &summary["gaps"]),
        (&json!(5), &json!(0), &json!(0))
    );
    assert_eq!(project.rows("balance"), [balance("a", 16, 16), balance("b", 3, 3)]);
}

#[test]
fn a_closed_shard_is_read_to_its_end_however_many_pages_are_empty() {
    let (project, fake) = on_fake_stream(
        Project::accounts(),
        vec![
            Shard { id: "root", parent: None, account: "a", versions: 1..2, is_closed: true },
            Shard { id: "child", parent: Some("root"), account: "a", versions: 2..3, is_closed: false },
        ],
    );
    fake.lock().unwrap().empty_pages = 8;
    project.ok("follow events --until-idle");
    assert_eq!(project.rows("balance"), [balance("a", 2, 2)]);
}

#[test]
fn a_table_that_is_made_again_is_followed_from_its_start_on_dynamodb() {
    let dynamo = Dynamo::start();
    let project = Project::views("CREATE VIEW v AS SELECT id FROM things").on(&dynamo, &["things"]);
    for (id, exit) in [(1, 0), (2, 1)] {
        dynamo.create("things", &[("id", "N")]);
        dynamo.put("things", &Item::new().with("id", id));
        project.run("follow --until-idle").exits(exit);
        assert_eq!(project.rows("v").last(), Some(&Item::new().with("id", id)));
        dynamo.call("DeleteTable", json!({ "TableName": "things" }));
    }
}
