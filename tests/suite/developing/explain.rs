//! `explain` shows a view's stages, and costs that the emulator bears out.

use serde_json::{Value as Json, json};

use super::setup::{inserts, replayed, starter};
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, item, lines, record};

#[test]
fn it_shows_each_stage_with_its_conditions_its_key_and_its_state() {
    let project = starter();
    let stages = &project.ok("explain revenue_by_tier --json").json()["views"][0]["stages"];
    let each =
        |field: &str| Json::from_iter(stages.as_array().unwrap().iter().map(|stage| stage[field].clone()));
    assert_eq!(each("reads"), json!([["shop"], ["shop"], ["revenue_by_tier/1", "revenue_by_tier/2"]]));
    assert_eq!(each("where")[0], json!(["type = 'Order'", "status <> 'CANCELLED'", "PK IS NOT NULL"]));
    assert_eq!(each("key")[2], json!(["tier"]));
    assert_has(project.ok("explain").stdout, "a copy of each row, in the order of ORDER BY");
    assert_has(project.run("explain orders").exits(2).stderr, "those known are: revenue_by_tier");
    assert!(!project.path("rowfold.db").exists());
}

fn order(id: u64, total: u64) -> Json {
    json!({ "id": id, "customer": 1, "total": total, "tags": ["a"], "at": format!("2026-01-01T{:02}:{:02}:00Z", id / 60, id % 60) })
}

/// The new order is the latest. It is far from the least and the greatest, and each change moves the median.
fn assert_costs(query: &str) {
    let project = Project::views(&format!("CREATE VIEW v AS {query}")).on(&Dynamo::embedded(), &[]);
    let orders = inserts("orders", (0..300).map(|id| order(id, id * 10)).collect());
    let project = replayed(project, &(orders + &inserts("customers", json!([{ "id": 1, "tier": "gold" }]))));
    // Moving the clock has a cost of its own.
    project.ok("replay feed.jsonl --now 2100-01-01");
    let changes = [("INSERT", 2, 1475), ("MODIFY", 3, 1505), ("REMOVE", 4, 0)];
    let counted = changes.map(|(kind, sequence, total)| {
        project.write("one.jsonl", lines(&[record("orders", kind, sequence, &item(order(300, total)))]));
        project.ok("replay one.jsonl --json --now 2100-01-01").json()["consumed"]["write_units"]
            .as_f64()
            .unwrap()
    });
    let cost = &project.ok("explain --json").json()["views"][0]["costs"][0];
    let told = ["insert", "edit", "delete"].map(|change| cost[change].as_f64().unwrap());
    assert!(
        (0..3).all(|change| (told[change] - counted[change]).abs() <= 0.1 * counted[change]),
        "{told:?} against {counted:?}"
    );
}

macro_rules! costs {
    ($($name:ident: $query:literal,)+) => {$(
        #[test]
        fn $name() {
            assert_costs($query);
        }
    )+};
}

costs! {
    rows_of_items: "SELECT id, total FROM orders",
    sums: "SELECT customer, sum(total) AS total FROM orders GROUP BY 1",
    extremes: "SELECT customer, min(total) AS low, max(total) AS high FROM orders GROUP BY 1",
    distinct_counts: "SELECT customer, count(DISTINCT total) AS n FROM orders GROUP BY 1",
    ranked_items: "SELECT id, total FROM orders ORDER BY total DESC",
    ranked_groups: "SELECT customer, sum(total) AS total FROM orders GROUP BY 1 ORDER BY 2 DESC",
    percentiles: "SELECT customer, median(total) AS middle FROM orders GROUP BY 1",
    rolling_windows: "SELECT id, sum(total) OVER (PARTITION BY customer ORDER BY at::TIMESTAMP
        RANGE INTERVAL '5 minutes' PRECEDING) AS recent FROM orders",
    running_totals: "SELECT id, sum(total) OVER (PARTITION BY customer ORDER BY at) AS so_far FROM orders",
    joins: "SELECT c.tier, sum(o.total) AS total FROM orders o JOIN customers c ON c.id = o.customer GROUP BY 1",
    lists: "SELECT tag, sum(total) AS total FROM orders, UNNEST(tags) AS t(tag) GROUP BY 1",
    groups_of_groups: "SELECT sum(t) AS t FROM (SELECT customer, sum(total) AS t FROM orders GROUP BY 1)",
    the_clock: "SELECT sum(total) AS total FROM orders WHERE at::TIMESTAMP < now()",
}
