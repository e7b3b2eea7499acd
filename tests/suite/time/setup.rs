//! The records and the hourly view that these tests share with those of retention.

use rowfold::Engine;
use serde_json::{Value as Json, json};

use crate::support::{inputs, item, items, record};

/// A MODIFY record of `t` for each item, with sequence numbers from `first`.
pub fn puts(first: usize, things: Json) -> Vec<Json> {
    items(things).iter().enumerate().map(|(n, thing)| record("t", "MODIFY", first + n, thing)).collect()
}

pub fn removal(sequence: usize, id: usize) -> Json {
    record("t", "REMOVE", sequence, &item(json!({ "id": id })))
}

pub async fn apply(engine: &Engine, records: &[Json]) {
    engine.apply_batch(inputs(records)).await.into_result().unwrap();
}

pub const HOURS: &str = "CREATE VIEW v WITH (lateness = '1 hour', retention = '5 hours') AS
                     SELECT time_bucket(INTERVAL '1 hour', at) AS hour, sum(x) AS x FROM t GROUP BY hour;";

/// An item whose time is ten past this hour, on the 1st of January 2026.
pub fn at_hour(id: u32, hour: u32, x: u32) -> Json {
    json!({ "id": id, "at": format!("2026-01-01T{hour:02}:10:00Z"), "x": x })
}
