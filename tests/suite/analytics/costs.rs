//! One change costs the same however many items its partition has, in the units that the emulator counts.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::{Backfill, Backfilled};
use rowfold::store::Store;
use rowfold::{App, Engine};
use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::tables::Things;
use crate::support::{item, items, lines, record};

const SIZES: [u64; 2] = [200, 1000];

struct Readings(Project);

fn reading(sequence: u64, id: u64, x: u64) -> Json {
    record("t", "MODIFY", sequence, &item(json!({ "id": id, "x": x })))
}

impl Readings {
    fn start(query: &str, count: u64) -> Self {
        let readings = Self(Project::views(&format!("CREATE VIEW v AS {query}")).on(&Dynamo::start(), &[]));
        readings.replay(&Vec::from_iter((0..count).map(|id| reading(1, id, id * 7 % 97))));
        readings
    }

    /// Read units and write units.
    fn replay(&self, records: &[Json]) -> [f64; 2] {
        self.0.write("feed.jsonl", lines(records));
        let summary = self.0.ok("replay feed.jsonl --json").json();
        ["read_units", "write_units"].map(|units| summary["consumed"][units].as_f64().unwrap())
    }
}

/// Longer keys and a longer list of candidates may take one more unit.
#[track_caller]
fn assert_no_more([small, large]: [[f64; 2]; 2], what: &str) {
    println!("{what}: {small:?} and {large:?} read and write units");
    assert!(large[0] <= small[0] + 1.0 && large[1] <= small[1], "{what}: {small:?} and {large:?}");
}

#[test]
fn an_append_costs_the_same_however_long_its_partition_and_its_window_are() {
    for column in [
        "avg(x) OVER (ORDER BY to_timestamp(id, 'seconds') RANGE INTERVAL '{WIDTH} seconds' PRECEDING)",
        "max(x) OVER (ORDER BY id ROWS {WIDTH} PRECEDING) - lag(x) OVER (ORDER BY id)",
        "lag(x, {WIDTH}) OVER (ORDER BY id)",
        "sum(x) OVER (ORDER BY id) / row_number() OVER (ORDER BY id)",
    ] {
        let cost = |count: u64| {
            let column = column.replace("{WIDTH}", &(count * 3 / 4).to_string());
            Readings::start(&format!("SELECT id, {column} AS y FROM t"), count)
                .replay(&[reading(1, count, 5)])
        };
        assert_no_more(SIZES.map(cost), column);
    }
}

#[test]
fn a_change_to_a_top_ten_reads_about_ten_candidates() {
    let [small, large] = SIZES.map(|count| {
        let readings = Readings::start("SELECT id FROM t ORDER BY id DESC LIMIT 10", count);
        let outside = readings.replay(&[record("t", "REMOVE", 2, &item(json!({ "id": 5 })))]);
        let leader = readings.replay(&[record("t", "REMOVE", 3, &item(json!({ "id": count - 1 })))]);
        let top = Vec::from_iter((count - 11..count - 1).rev().map(|id| json!({ "id": id })));
        assert_eq!(readings.0.rows("v"), items(json!(top)));
        [outside, leader]
    });
    assert_no_more([small[0], large[0]], "outside the top");
    assert_no_more([small[1], large[1]], "the leader");
    // Its entry, its member, their parent and a pending record in one transaction; the parent and that record again.
    assert_eq!(large[0][1], 10.0, "a change outside the top writes no row");
}

#[test]
fn a_change_to_a_median_reads_only_its_neighbours() {
    let cost =
        |count| Readings::start("SELECT median(id) AS x FROM t", count).replay(&[reading(1, count, 5)]);
    assert_no_more(SIZES.map(cost), "median");
}

#[test]
fn a_move_of_the_clock_costs_what_leaves() {
    let cost = |count: u64| {
        let sql = "CREATE VIEW v AS SELECT count(*) AS n FROM t WHERE to_timestamp(id, 'seconds') > now() - INTERVAL '1 day'";
        let project = Project::views(sql).on(&Dynamo::start(), &[]);
        project.write("feed.jsonl", lines(&Vec::from_iter((0..count).map(|id| reading(1, id, 0)))));
        project.ok("replay feed.jsonl --now 1970-01-01");
        project.write("feed.jsonl", "");
        let summary = project.ok("replay feed.jsonl --now 1970-01-02T00:00:09Z --json").json();
        assert_eq!(project.rows("v"), items(json!([{ "n": count - 10 }])));
        ["read_units", "write_units"].map(|units| summary["consumed"][units].as_f64().unwrap())
    };
    // Either size fills the first page of each partition.
    assert_no_more([500, 1500].map(cost), "ten items leave");
}

#[tokio::test]
async fn a_backfill_in_no_order_costs_the_same_for_each_item() {
    let cost = async |column: &str, count: u64| {
        let mut readings = Vec::from_iter((0..count).map(|id| item(json!({ "id": id, "x": id % 97 }))));
        fastrand::Rng::with_seed(1).shuffle(&mut readings);
        let app = App::new().sql(&format!("CREATE VIEW v AS SELECT id, {column} AS y FROM t")).unwrap();
        let store = Dynamo::embedded().store().await;
        let engine = Engine::builder(app, store.clone()).sources(Arc::new(Things(readings)));
        let engine = engine.start().await.unwrap();
        assert_eq!(engine.backfill("v", &Backfill::default()).await.unwrap(), Backfilled::Complete);
        let units = store.consumed().write / count as f64;
        assert!(engine.verify("v", Duration::ZERO).await.unwrap().is_clean());
        units
    };
    for column in [
        "avg(x) OVER (ORDER BY to_timestamp(id, 'seconds') RANGE INTERVAL '1 minute' PRECEDING)",
        "sum(x) OVER (ORDER BY id)",
    ] {
        // One page of the scan, and three.
        let (small, large) = tokio::join!(cost(column, 800), cost(column, 2400));
        assert!(large <= small * 1.02, "{column}: {small} and {large} write units an item");
    }
}
