//! Records with creation times, and a look at all that a store has.

use rowfold::Item;
use serde_json::Value as Json;

use crate::support::runtime::now;

/// The record, as if it had been made this many hours ago.
pub fn made(hours: i64, mut record: Json) -> Json {
    record["dynamodb"]["ApproximateCreationDateTime"] = (now().as_second() - hours * 3600).into();
    record
}

pub fn thing(id: &str, x: i64) -> Item {
    Item::new().with("id", id).with("x", x)
}
