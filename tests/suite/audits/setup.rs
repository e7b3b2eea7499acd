//! The view and the report reader that the audit tests share.

use rowfold::Item;
use serde_json::{Value as Json, json};

use crate::support::item;
use crate::support::program::Project;

pub const GROUPS: &str = "CREATE VIEW groups AS SELECT g, sum(x) AS x FROM things GROUP BY g;";

pub fn thing(id: u64, group: &str, x: u64) -> Item {
    item(json!({ "id": id, "g": group, "x": x }))
}

/// Each finding of the one projection, as `key drift cause`.
pub fn findings(project: &Project, command: &str) -> Vec<String> {
    let report = project.run(&format!("{command} --settle 0 --json")).exits(1).json();
    let line =
        |finding: &Json| ["key", "drift", "cause"].map(|name| finding[name].as_str().unwrap()).join(" ");
    report["findings"].as_array().unwrap().iter().map(line).collect()
}
