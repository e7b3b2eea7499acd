//! The price that `replay` gives on a local store, beside the units that the emulator counts for the same feed.

use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{item, lines, record};

/// Forty customers, and then inserts, edits and deletes of their orders, in no order of time or amount.
fn feed() -> String {
    let mut dice = fastrand::Rng::with_seed(19);
    let customer = |id: u64| record("customers", "INSERT", 1, &item(json!({ "id": id, "tier": id % 3 })));
    let mut records = Vec::from_iter((0..40).map(customer));
    records.extend((2..400).map(|sequence| {
        let at = format!("2026-01-{:02}T{:02}:00:00Z", dice.u8(1..=9), dice.u8(0..24));
        let tags = Vec::from_iter((0..dice.u8(0..4)).map(|_| dice.u8(0..9)));
        let (id, customer, total) = (dice.u64(0..250), dice.u64(0..8), dice.u64(1..1000));
        let note = "x".repeat(if id % 10 == 0 { 2500 } else { 5 });
        let order =
            json!({ "id": id, "customer": customer, "total": total, "at": at, "tags": tags, "note": note });
        record("orders", if dice.u8(0..6) == 0 { "REMOVE" } else { "MODIFY" }, sequence, &item(order))
    }));
    lines(&records)
}

fn units(price: &Json) -> [f64; 2] {
    ["read_units", "write_units"].map(|units| price[units].as_f64().unwrap())
}

fn assert_priced_within_a_tenth(query: &str) {
    // Other emulators do not count every read.
    let project = Project::views(&format!("CREATE VIEW v AS {query}")).on(&Dynamo::embedded(), &[]);
    project.write("feed.jsonl", feed());
    project.write("nothing.jsonl", "");
    project.ok("init");
    let replay = |words: &str| project.ok(&format!("replay --batch-size 100 --json {words}")).json();
    let (idle, counted) = (replay("nothing.jsonl"), replay("feed.jsonl"));
    let priced = units(&replay("feed.jsonl --store sqlite:rows.db")["estimate"]["projections"]["v"]);
    for side in 0..2 {
        let counted = units(&counted["consumed"])[side] - units(&idle["consumed"])[side];
        assert!(counted > 100.0 && (priced[side] - counted).abs() <= 0.1 * counted, "{priced:?}, {counted}");
    }
}

macro_rules! priced {
    ($($name:ident: $query:literal,)+) => {$(
        #[test]
        fn $name() {
            assert_priced_within_a_tenth($query);
        }
    )+};
}

priced! {
    rows_of_items: "SELECT id, total, note FROM orders",
    sums: "SELECT customer, count(*) AS n, sum(total) AS total FROM orders GROUP BY 1",
    extremes: "SELECT customer, min(total) AS low, max(total) AS high FROM orders GROUP BY 1",
    distinct_counts: "SELECT customer, count(DISTINCT total) AS n FROM orders GROUP BY 1",
    rankings: "SELECT id, total FROM orders ORDER BY total DESC",
    percentiles: "SELECT customer, median(total) AS middle FROM orders GROUP BY 1",
    rolling_windows: "SELECT id, sum(total) OVER (PARTITION BY customer ORDER BY at::TIMESTAMP
        RANGE INTERVAL '2 days' PRECEDING) AS recent FROM orders",
    running_totals: "SELECT id, sum(total) OVER (PARTITION BY customer ORDER BY at, id) AS so_far FROM orders",
    top_rows: "SELECT id, total FROM orders ORDER BY total DESC LIMIT 10",
    joins: "SELECT c.tier, sum(o.total) AS total FROM orders o JOIN customers c ON c.id = o.customer GROUP BY 1",
    lists: "SELECT tag, count(*) AS n FROM orders, UNNEST(tags) AS t(tag) GROUP BY 1",
    the_clock: "SELECT count(*) AS n FROM orders WHERE at::TIMESTAMP < now()",
}

#[test]
fn each_view_has_its_own_price_and_they_add_up() {
    let project = Project::views(
        "CREATE VIEW cheap AS SELECT count(*) AS n FROM orders;
         CREATE VIEW dear AS SELECT id, sum(total) OVER (ORDER BY at, id) AS so_far FROM orders",
    );
    project.write("feed.jsonl", feed());
    let estimate = &project.ok("replay feed.jsonl --batch-size 100 --json").json()["estimate"];
    let [cheap, dear] = ["cheap", "dear"].map(|name| units(&estimate["projections"][name]));
    assert!(dear[1] > 5.0 * cheap[1] && cheap[1] > 300.0, "{estimate}");
    assert!((0..2).all(|side| (cheap[side] + dear[side] - units(estimate)[side]).abs() < 0.01), "{estimate}");
}

#[test]
fn a_long_feed_is_priced_from_some_of_its_batches() {
    let project = Project::views("CREATE VIEW v AS SELECT g, count(*) AS n FROM t GROUP BY g")
        .on(&Dynamo::embedded(), &[]);
    // From the 12,000th on, records change no row, and so cost less.
    let thing = |id: u64| {
        record("t", if id < 12_000 { "INSERT" } else { "REMOVE" }, 1, &item(json!({ "id": id, "g": id % 7 })))
    };
    project.write("feed.jsonl", lines(&Vec::from_iter((0..16_000).map(thing))));
    let replay =
        |words: &str| project.ok(&format!("replay feed.jsonl --batch-size 100 --json {words}")).json();
    let (counted, priced) = (units(&replay("")["consumed"]), units(&replay("--store memory:")["estimate"]));
    assert!(
        (0..2).all(|side| (priced[side] - counted[side]).abs() <= 0.05 * counted[side]),
        "{priced:?}, {counted:?}"
    );
}
