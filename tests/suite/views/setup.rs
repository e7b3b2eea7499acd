//! The views and the items that the view tests share.

use rowfold::{Engine, Item, Number};
use serde_json::{Value as Json, json};

use crate::support::{inputs, item};

pub const GROUPS: &str = "CREATE VIEW groups AS SELECT g, count(*) AS n FROM t GROUP BY g;";
pub const SUM: &str = "CREATE VIEW total AS SELECT sum(x) AS x FROM t;";

pub fn thing(id: u32, group: &str) -> Item {
    item(json!({ "id": id, "g": group }))
}

pub fn number(id: u32, text: &str) -> Item {
    Item::new().with("id", id).with("x", text.parse::<Number>().unwrap())
}

/// Applies each record as a batch of its own, so that it is ordered against the store and not within a batch.
pub async fn deliver(engine: &Engine, records: &[Json]) {
    for input in inputs(records) {
        engine.apply(input).await.into_result().unwrap();
    }
}

/// The record with this creation time, and with this stream ARN or none.
pub fn made_at(mut record: Json, seconds: u64, arn: Option<&str>) -> Json {
    record["dynamodb"]["ApproximateCreationDateTime"] = seconds.into();
    record["eventSourceARN"] = arn.into();
    record
}
