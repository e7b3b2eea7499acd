//! What tests of several areas share. `benches/measure` includes this folder too, so nothing in it may use
//! the rest of the suite.

pub mod cluster;
pub mod corpus;
pub mod dynamo;
pub mod http;
pub mod probe;
pub mod program;
pub mod projects;
pub mod proxy;
pub mod runtime;
pub mod script;
pub mod stores;
pub mod tables;
pub mod words;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

use rowfold::store::MemoryStore;
use rowfold::{App, Engine, Input, Item, Value};
use serde_json::{Value as Json, json};

/// A file of public data that is kept beside the repository. A test that reads one is marked `ignore`, so that it
/// counts as skipped where there is none. `scripts/test` runs those tests if the folder exists.
pub fn shared(path: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path);
    assert!(path.exists(), "there is no {}", path.display());
    path
}

pub fn item(json: Json) -> Item {
    let Value::Map(item) = Value::from_json(&json.to_string()).unwrap() else { panic!("no object: {json}") };
    item
}

pub fn items(json: Json) -> Vec<Item> {
    json.as_array().unwrap().iter().cloned().map(item).collect()
}

pub fn typed(item: &Item) -> Json {
    serde_json::from_str(&item.to_typed_json()).unwrap()
}

/// A stream record. The item's keys are its `id`, or its `pk` and `sk`.
pub fn record(table: &str, name: &str, sequence: impl ToString, image: &Item) -> Json {
    let keys: Item = image
        .iter()
        .filter(|(name, _)| ["id", "pk", "sk"].contains(name))
        .map(|(name, value)| (name, value.clone()))
        .collect();
    let side = if name == "REMOVE" { "OldImage" } else { "NewImage" };
    json!({
        "eventID": format!("id-{}", sequence.to_string()),
        "eventName": name,
        "eventSourceARN": format!("arn:aws:dynamodb:us-east-1:000000000000:table/{table}/stream/2020-01-01T00:00:00.000"),
        "dynamodb": { "Keys": typed(&keys), side: typed(image), "SequenceNumber": sequence.to_string() },
    })
}

pub fn expiry(table: &str, sequence: u64, image: &Item) -> Json {
    let mut record = record(table, "REMOVE", sequence, image);
    record["userIdentity"] = json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" });
    record
}

pub fn inputs(records: &[Json]) -> Vec<Input> {
    Input::from_json(&json!(records).to_string()).unwrap()
}

pub fn lines(records: &[Json]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

/// An event item in the default layout.
pub fn deposit(account: &str, version: u64, amount: impl Into<Json>) -> Item {
    item(
        json!({ "pk": format!("account#{account}"), "sk": version, "type": "Deposited", "data": { "amount": amount.into() } }),
    )
}

/// A row of the `accounts` example.
pub fn balance(account: &str, balance: u64, events: u64) -> Item {
    item(json!({ "account": account, "balance": balance, "events": events }))
}

pub async fn engine_for(sql: &str) -> Engine {
    Engine::builder(App::new().sql(sql).unwrap(), Arc::new(MemoryStore::new())).start().await.unwrap()
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected `{part}` in:\n{text}");
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}
