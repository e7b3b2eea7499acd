//! An edit or a delete retracts the item's contribution exactly once. Retracting from a missing row flags the
//! view, and never writes a negative count.

use std::sync::Arc;

use rowfold::history::State;
use rowfold::store::{Action, Address, Expect, MemoryStore, Space, Store, Write};
use rowfold::{App, Engine};
use serde_json::json;

use super::setup::{GROUPS, deliver, thing};
use crate::support::{items, record};

#[tokio::test]
async fn repeated_edits_and_deletes_count_once_and_no_count_goes_negative() {
    let store = Arc::new(MemoryStore::new());
    let engine =
        Engine::builder(App::new().sql(GROUPS).unwrap(), store.clone()).cache_bytes(0).start().await.unwrap();
    deliver(&engine, &(1..=5).map(|id| record("t", "INSERT", id, &thing(id, "A"))).collect::<Vec<_>>()).await;
    let moved = record("t", "MODIFY", 6, &thing(1, "B"));
    let removed = record("t", "REMOVE", 7, &thing(1, "B"));
    deliver(&engine, &[moved.clone(), moved.clone(), removed.clone(), removed, moved]).await;
    assert_eq!(engine.rows("groups").await.unwrap(), items(json!([{ "g": "A", "n": 4 }])));

    let vanish = Write {
        address: Address::new(Space::Rows, "groups#A", "#"),
        expect: Expect::Anything,
        action: Action::Delete,
    };
    let _ = store.commit(&[vanish]).await.unwrap();
    deliver(&engine, &[record("t", "REMOVE", 8, &thing(2, "A"))]).await;
    assert_eq!(engine.rows("groups").await.unwrap(), []);
    assert_eq!(engine.status().await.unwrap()[0].state, State::NeedsRepair);
}
