//! What views of several stages cost, in the units that the emulator counts.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::shop;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::proxy::proxy;
use crate::support::{item, lines, record};

/// Read units and write units.
fn replay(project: &Project, feed: &str) -> [f64; 2] {
    project.write("feed.jsonl", feed);
    let summary = project.ok("replay feed.jsonl --batch-size 1000 --json").json();
    ["read_units", "write_units"].map(|units| summary["consumed"][units].as_f64().unwrap())
}

fn write_units_for_a_record(views: &[&str]) -> f64 {
    let (project, feed) = (shop::project(views).on(&Dynamo::start(), &[]), shop::WHOLE.feed());
    project.ok("init");
    let [reads, writes] = replay(&project, &feed.join("\n")).map(|units| units / feed.len() as f64);
    shop::WHOLE.assert_rows(&project, views);
    println!("{views:?}: {writes:.2} write units and {reads:.2} read units a record");
    writes
}

#[test]
fn revenue_by_tier_takes_at_most_five_write_units_a_record() {
    assert!(write_units_for_a_record(&["revenue_by_tier"]) <= 5.0);
}

#[test]
fn product_sales_takes_at_most_five_write_units_a_record() {
    assert!(write_units_for_a_record(&["product_sales"]) <= 5.0);
}

#[test]
fn monthly_adds_at_most_half_a_write_unit_to_daily() {
    assert!(write_units_for_a_record(&["daily", "monthly"]) - write_units_for_a_record(&["daily"]) <= 0.5);
}

const JOINED: &str = "CREATE VIEW v AS SELECT c.tier, count(*) AS orders, sum(o.total) AS revenue
    FROM orders o LEFT JOIN customers c ON c.id = o.customer
    WHERE EXISTS (SELECT 1 FROM orders other WHERE other.customer = o.customer) GROUP BY c.tier";

fn order(sequence: u64, id: u64, total: u64) -> Json {
    record("orders", "MODIFY", sequence, &item(json!({ "id": id, "customer": id % 2, "total": total })))
}

fn customer(sequence: u64, tier: &str, note: &str) -> Json {
    record("customers", "MODIFY", sequence, &item(json!({ "id": 0, "tier": tier, "note": note })))
}

fn shop_with(dynamo: &Dynamo, orders: u64) -> Project {
    let project = Project::views(JOINED).on(dynamo, &[]);
    let feed: Vec<_> = (0..orders).map(|id| order(1, id, 5)).chain([customer(1, "gold", "")]).collect();
    replay(&project, &lines(&feed));
    project
}

#[test]
fn one_order_and_an_unused_attribute_cost_the_same_however_many_orders_there_are() {
    let [small, large] = [40, 400].map(|orders| {
        let project = shop_with(&Dynamo::start(), orders);
        [order(2, 1000, 5), order(3, 2, 6), customer(4, "gold", "no view reads this")]
            .map(|change| replay(&project, &lines(&[change])))
    });
    assert_eq!(small, large);
    let [.., [_, writes]] = large;
    assert_eq!(writes, 1.0, "only the customer's ledger entry is written");
}

#[test]
fn one_order_costs_the_same_however_slowly_the_store_answers() {
    let [quick, slow] = [Duration::ZERO, Duration::from_millis(1100)].map(|pause| {
        let (dynamo, transactions) = (Dynamo::start(), AtomicU32::new(0));
        let project = shop_with(&dynamo, 4);
        let delayed = proxy(dynamo.address, move |request| {
            // The second is the first of the work that the order's own commit has left.
            if request.action == "TransactWriteItems" && transactions.fetch_add(1, Relaxed) == 1 {
                std::thread::sleep(pause);
            }
            request.forward()
        });
        replay(&project.on(&dynamo.through(delayed), &[]), &lines(&[order(3, 2, 6)]))
    });
    assert_eq!(quick, slow);
}
