//! The items of a transaction become visible one by one. Repair must not accept a row because it agrees with
//! a ledger that shows only part of a commit.

use std::sync::{Arc, Mutex};

use rowfold::store::{Action, Commit, Limits, MemoryStore, Space, Store};
use rowfold::{App, Engine};
use serde_json::json;

use super::setup::{COUNT, inserts, start_parking, write_by_hand};
use crate::support::probe::probe;
use crate::support::tables::Things;
use crate::support::{inputs, items};

#[tokio::test]
async fn a_repair_does_not_trust_a_wrong_row_that_agrees_with_half_a_commit() {
    let store = Arc::new(MemoryStore::new());
    let unseen = Arc::new(Mutex::new(Vec::new()));
    let app = || App::new().sql(COUNT).unwrap();
    start_parking(app(), store.clone())
        .await
        .apply_batch(inputs(&inserts(0..2)))
        .await
        .into_result()
        .unwrap();
    let (address, _) = store.list(Space::Rows, "heads", None).await.unwrap().items.remove(0);
    write_by_hand(&store, address, Action::Delete).await;

    // Right after the repair first writes the row, a worker commits two more items. They show in the row at
    // once, but in the ledger only at the repair's next commit. Until then the row's wrong count of 2 agrees
    // with the ledger by chance.
    let held_back = unseen.clone();
    let tearing = probe(store.clone(), Limits::DYNAMODB, move |store, writes| {
        let (rows, entries): (Vec<_>, _) =
            writes.into_iter().partition(|write| write.address.space == Space::Rows);
        *held_back.lock().unwrap() = entries;
        async move { store.commit(&rows).await }
    });
    let worker = Arc::new(Mutex::new(Some(start_parking(app(), tearing).await)));
    let racing = probe(store.clone(), Limits::DYNAMODB, move |store, writes| {
        let entries = std::mem::take(&mut *unseen.lock().unwrap());
        let worker = worker.lock().unwrap().take_if(|_| writes[0].address.space == Space::Rows);
        async move {
            assert_eq!(store.commit(&entries).await?, Commit::Done);
            let commit = store.commit(&writes).await;
            if let Some(worker) = worker {
                worker.apply_batch(inputs(&inserts(2..4))).await.into_result().unwrap();
            }
            commit
        }
    });
    let table = Arc::new(Things(items(json!([{ "id": 0 }, { "id": 1 }]))));
    let engine = Engine::builder(app(), racing).sources(table).start().await.unwrap();
    assert_eq!(engine.repair("heads").await.unwrap().unchecked, 0);
    assert_eq!(engine.rows("heads").await.unwrap(), items(json!([{ "n": 4 }])));
}
