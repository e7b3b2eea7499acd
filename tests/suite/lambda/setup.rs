//! The view and the records that the Lambda tests share.

use serde_json::{Value as Json, json};

use crate::support::{item, record};

pub const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n, sum(x) AS x FROM things;";

pub fn thing(id: u64) -> Json {
    record("things", "INSERT", id, &item(json!({ "id": id, "x": id })))
}
