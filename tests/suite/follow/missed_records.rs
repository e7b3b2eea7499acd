//! When records may have left the stream unread, `follow` says so and flags the views.

use serde_json::json;

use super::fake_stream::{Shard, on_fake_stream};
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, item, items};

#[test]
fn trimmed_records_and_lost_shards_are_reported_as_gaps() {
    let losses: [fn(&mut Vec<Shard>); 3] = [
        |shards| shards[0].versions = 6..8,
        |shards| shards[0] = Shard { id: "child", parent: Some("root"), versions: 6..8, ..shards[0] },
        |shards| shards.push(Shard { id: "orphan", parent: Some("unseen"), versions: 6..8, ..shards[0] }),
    ];
    for lose in losses {
        let root = Shard { id: "root", parent: None, account: "a", versions: 1..4, is_closed: false };
        let (project, fake) = on_fake_stream(
            Project::views("CREATE VIEW total AS SELECT count(*) AS n FROM events"),
            vec![root],
        );
        project.ok("follow --until-idle");
        lose(&mut fake.lock().unwrap().shards);
        assert_has(project.run("follow --until-idle").exits(1).stderr, "gap in the stream of `events`");
        assert_eq!(
            (project.rows("total"), &project.status("total")["state"]),
            (items(json!([{ "n": 5 }])), &json!("needs repair"))
        );
        project.ok("follow --until-idle");
    }
}

#[test]
fn a_view_added_without_reading_its_table_is_flagged_as_incomplete_by_the_first_follow() {
    let dynamo = Dynamo::start();
    dynamo.create("things", &[("id", "N")]);
    dynamo.put("things", &item(json!({ "id": 1 })));
    let project = Project::views("CREATE VIEW total AS SELECT count(*) FROM things")
        .on(&dynamo, &[])
        .with("ROWFOLD_STORE", "sqlite:rows.db");
    project.ok("init");
    assert_has(project.ok("follow --until-idle").stderr, "`total` is incomplete");
}
