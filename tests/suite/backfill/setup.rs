//! The view and the table that the backfill tests share.

use rowfold::Item;
use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{item, items};

pub const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n, sum(x) AS x FROM things;";

pub fn thing(id: u64, x: u64) -> Item {
    item(json!({ "id": id, "x": x }))
}

/// [`TOTAL`] over a table that already has `count` items, each with an `x` of 2.
pub fn project_with_items(dynamo: &Dynamo, count: u64) -> Project {
    dynamo.create("things", &[("id", "N")]);
    (0..count).for_each(|id| dynamo.put("things", &thing(id, 2)));
    Project::views(TOTAL).on(dynamo, &["things"])
}

/// The rows of [`TOTAL`] with this count and this sum.
pub fn total(n: u64, x: u64) -> Vec<Item> {
    items(json!([{ "n": n, "x": x }]))
}
