//! Items leave a view as time passes, with no change to them.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::runtime::{Function, now};
use crate::support::{assert_has, item, items, lines, record};

const VIEWS: &str = "
    CREATE VIEW recent AS SELECT count(*) AS n FROM orders WHERE at > now() - INTERVAL '30 days';
    CREATE VIEW lapsed AS SELECT customer FROM orders GROUP BY customer HAVING max(at::TIMESTAMP) < current_date - 7;
    CREATE VIEW due AS SELECT id FROM orders WHERE now() BETWEEN at::TIMESTAMP AND at + INTERVAL '1 month'";

/// One order at each of these times, by a customer of its own. They are replayed with the clock at the first.
fn shop(dynamo: &Dynamo, times: &[Timestamp]) -> Project {
    dynamo.create("orders", &[("id", "N")]);
    let project = Project::views(VIEWS).on(dynamo, &["orders"]);
    project.ok("init");
    let order = |(id, at): (usize, &Timestamp)| {
        let order = item(json!({ "id": id, "customer": id, "at": at.to_string() }));
        dynamo.put("orders", &order);
        record("orders", "INSERT", id + 1, &order)
    };
    project.write("feed.jsonl", lines(&Vec::from_iter(times.iter().enumerate().map(order))));
    project.ok(&format!("replay feed.jsonl --now {}", times[0]));
    project
}

fn counts(project: &Project) -> (String, usize, usize) {
    (
        project.rows("recent")[0].get("n").unwrap().to_string(),
        project.rows("lapsed").len(),
        project.rows("due").len(),
    )
}

#[test]
fn replay_sets_a_clock_that_never_goes_back_and_verify_goes_by_it() {
    let times = ["2020-01-01T00:00:00Z", "2020-01-10T12:00:00Z", "2020-02-01T00:00:00Z"];
    let project = shop(&Dynamo::start(), &times.map(|time| time.parse().unwrap()));
    assert_eq!(counts(&project), ("3".into(), 0, 1));
    for (now, expected) in [
        ("2020-01-30T23:59:59.999999Z", ("3", 2, 2)),
        ("2020-01-31T00:00:00Z", ("2", 2, 2)),
        ("2020-02-01T00:00:00Z", ("2", 2, 3)),
        ("2020-02-09T12:00:00Z", ("1", 3, 2)),
    ] {
        project.ok(&format!("replay feed.jsonl --now {now}"));
        assert_eq!(counts(&project), (expected.0.into(), expected.1, expected.2), "{now}");
        assert_eq!(project.status("due")["clock"], now);
    }
    project.ok("verify --settle 0");
    assert_has(project.run("replay feed.jsonl --now 2020-02-01").exits(2).stderr, "never goes back");
    project.ok("replay feed.jsonl");
    assert_eq!(counts(&project), ("0".into(), 3, 0));
}

fn long_ago_and_lately() -> [Timestamp; 2] {
    [now() - SignedDuration::from_hours(1000), now() - SignedDuration::from_hours(1)]
}

#[test]
fn the_sweep_moves_the_clock() {
    let project = shop(&Dynamo::start(), &long_ago_and_lately());
    assert_eq!(project.rows("recent"), items(json!([{ "n": 2 }])));
    Function::start(&project, "rowfold-views").invoke(&json!({ "rowfold": "sweep" })).unwrap();
    assert_eq!(counts(&project), ("1".into(), 1, 1));
}

#[test]
fn follow_moves_the_clock_and_a_drop_removes_it() {
    let dynamo = Dynamo::start();
    let project = shop(&dynamo, &long_ago_and_lately());
    project.ok("follow --until-idle");
    assert_eq!(counts(&project), ("1".into(), 1, 1));
    let clocks = || {
        dynamo
            .scan("rows-state")
            .iter()
            .filter(|record| record.get("_rowfold_of") == Some(&"clocks".into()))
            .count()
    };
    assert_eq!(clocks(), 4);
    project.ok("drop due --yes");
    assert_eq!(clocks(), 2);
}

#[test]
fn an_age_can_be_compared_in_place_of_a_time() {
    let project = Project::views(
        "CREATE VIEW young AS SELECT id FROM t WHERE now() - at < INTERVAL '2 days';
         CREATE VIEW old AS SELECT id FROM t WHERE current_date - at::DATE >= 2",
    );
    let order =
        |id| record("t", "INSERT", 1, &item(json!({ "id": id, "at": format!("2020-01-0{id}T12:00:00Z") })));
    project.write("feed.jsonl", lines(&[1, 2, 3].map(order)));
    for (now, young, old) in [("2020-01-03T11:00:00Z", 3, 1), ("2020-01-04T12:00:00Z", 1, 2)] {
        project.ok(&format!("replay feed.jsonl --now {now}"));
        assert_eq!([project.rows("young").len(), project.rows("old").len()], [young, old], "{now}");
    }
}
