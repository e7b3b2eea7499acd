//! The views, records and direct writes that the fault tests share.

use std::sync::Arc;

use rowfold::store::{Action, Address, Commit, Expect, MemoryStore, Store, Write};
use rowfold::{App, Engine, OnPoison};
use serde_json::{Value as Json, json};

use crate::support::proxy::Request;
use crate::support::{item, record};

pub const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n, sum(x) AS x FROM t";
pub const COUNT: &str = "CREATE VIEW heads AS SELECT count(*) AS n FROM t;";

/// Starts an engine that parks poison, so that a fault which is mistaken for poison shows as a parked input.
pub async fn start_parking(app: App, store: Arc<dyn Store>) -> Engine {
    Engine::builder(app, store).on_poison(OnPoison::Park).start().await.unwrap()
}

/// An INSERT into `t` for each id, whose `x` is that id.
pub fn inserts(ids: std::ops::Range<u64>) -> Vec<Json> {
    ids.map(|id| record("t", "INSERT", id + 1, &item(json!({ "id": id, "x": id })))).collect()
}

/// Writes straight to the store with no condition, as an operator might.
pub async fn write_by_hand(store: &MemoryStore, address: Address, action: Action) {
    let write = Write { address, expect: Expect::Anything, action };
    assert_eq!(store.commit(&[write]).await.unwrap(), Commit::Done);
}

/// How many items a DynamoDB transaction has, or `None` for any other request.
pub fn transaction_size(request: &Request) -> Option<usize> {
    request.body["TransactItems"].as_array().map(Vec::len)
}
