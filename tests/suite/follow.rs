//! `follow`, on the emulator's stream and on a made-up one that splits, expires and trims.

use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};

use crate::lambda::{accounts, views};
use crate::support::dynamo::Dynamo;
use crate::support::program::{Project, eventually};
use crate::support::proxy::{Reply, Request, proxy, refusal};
use crate::support::{assert_has, balance, deposit, item, items, record};

#[test]
fn it_follows_a_dynamodb_stream_stops_on_ctrl_c_and_resumes() {
    let dynamo = Dynamo::start();
    let project = views("CREATE VIEW total AS SELECT sum(id) AS ids FROM things", &dynamo);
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
    let dynamo = Dynamo::embedded();
    let project = accounts(&dynamo);
    [deposit("a", 1, 1), deposit("a", 2, "two"), deposit("b", 1, 3)]
        .iter()
        .for_each(|event| dynamo.put("events", event));
    let halted = project.run("follow --until-idle --json").exits(1).json();
    assert_eq!((&halted["records"], &halted["halted_shards"]), (&json!(1), &json!(1)));
    assert_eq!(project.ok("follow --until-idle --json --on-poison park").json()["records"], 2);
    assert_eq!(project.rows("balance"), [balance("a", 1, 1), balance("b", 3, 1)]);
}

/// Each shard's sequence numbers are the versions of one account's events, so with no journal to
/// read from, a record out of order fails.
struct Shard {
    id: &'static str,
    parent: Option<&'static str>,
    account: &'static str,
    versions: std::ops::Range<u64>,
    is_closed: bool,
}

#[derive(Default)]
struct Fake {
    shards: Vec<Shard>,
    reads: usize,
}

impl Fake {
    fn answer(&mut self, request: &Request) -> Option<Reply> {
        let text = |name: &str| request.body[name].as_str().unwrap_or_default();
        let reply = match &*request.action {
            // One shard to a page, and children before their parents.
            "DescribeStream" => {
                let end = self
                    .shards
                    .iter()
                    .position(|shard| shard.id == text("ExclusiveStartShardId"))
                    .unwrap_or(self.shards.len());
                let shard = &self.shards[end - 1];
                let listed = json!({ "ShardId": shard.id, "ParentShardId": shard.parent });
                json!({ "StreamDescription": { "Shards": [listed], "LastEvaluatedShardId": (end > 1).then_some(shard.id) } })
            }
            "GetShardIterator" => {
                let oldest = self.shard(text("ShardId")).versions.start;
                let next = text("SequenceNumber").parse().map_or(oldest, |after: u64| after + 1);
                if next < oldest {
                    return Some(refusal(400, "TrimmedDataAccessException"));
                }
                json!({ "ShardIterator": format!("{} {next}", text("ShardId")) })
            }
            "GetRecords" => {
                self.reads += 1;
                let (id, next) = text("ShardIterator").split_once(' ').unwrap();
                let (shard, next) = (self.shard(id), next.parse().unwrap());
                let end = shard.versions.end.min(next + if self.reads.is_multiple_of(3) { 0 } else { 2 });
                if self.reads.is_multiple_of(7) {
                    return Some(refusal(400, "ExpiredIteratorException"));
                }
                let records: Vec<Json> = (next..end)
                    .map(|version| record("events", "INSERT", version, &deposit(shard.account, version, 1)))
                    .collect();
                let has_ended = shard.is_closed && end == shard.versions.end;
                json!({ "Records": records, "NextShardIterator": (!has_ended).then(|| format!("{id} {end}")) })
            }
            _ => return None,
        };
        Some((200, reply.to_string()))
    }

    fn shard(&self, id: &str) -> &Shard {
        self.shards.iter().find(|shard| shard.id == id).unwrap()
    }
}

fn faked(project: Project, shards: Vec<Shard>) -> (Project, Arc<Mutex<Fake>>) {
    let (dynamo, fake) = (Dynamo::embedded(), Arc::new(Mutex::new(Fake { shards, reads: 0 })));
    dynamo.create("events", &[("pk", "S"), ("sk", "N")]);
    let shared = fake.clone();
    let address = proxy(dynamo.address, move |request| {
        let reply = shared.lock().unwrap().answer(&request);
        reply.unwrap_or_else(|| request.forward())
    });
    (project.on(&dynamo.through(address), &[]).with("ROWFOLD_STORE", "sqlite:rows.db"), fake)
}

#[test]
fn parents_are_read_to_their_end_before_their_children() {
    let (project, fake) = faked(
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
        (shards[0].versions.end, shards[0].is_closed) = (15, true);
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
fn trimmed_records_and_lost_shards_are_reported_as_gaps() {
    let losses: [fn(&mut Vec<Shard>); 3] = [
        |shards| shards[0].versions = 6..8,
        |shards| shards[0] = Shard { id: "child", parent: Some("root"), versions: 6..8, ..shards[0] },
        |shards| shards.push(Shard { id: "orphan", parent: Some("unseen"), versions: 6..8, ..shards[0] }),
    ];
    for lose in losses {
        let root = Shard { id: "root", parent: None, account: "a", versions: 1..4, is_closed: false };
        let (project, fake) =
            faked(Project::views("CREATE VIEW total AS SELECT count(*) AS n FROM events"), vec![root]);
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
fn a_view_that_was_added_with_no_look_at_its_table_is_doubted_at_first_follow() {
    let dynamo = Dynamo::embedded();
    dynamo.create("things", &[("id", "N")]);
    dynamo.put("things", &item(json!({ "id": 1 })));
    let project = Project::views("CREATE VIEW total AS SELECT count(*) FROM things")
        .on(&dynamo, &[])
        .with("ROWFOLD_STORE", "sqlite:rows.db");
    project.ok("init");
    assert_has(project.ok("follow --until-idle").stderr, "`total` is incomplete");
}
