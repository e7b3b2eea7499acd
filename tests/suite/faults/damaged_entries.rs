//! Once repair has replaced a damaged ledger entry, nothing older than the repair may bring the item's old
//! value back.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::Backfill;
use rowfold::store::{Action, MemoryStore, Record, Space, Store};
use rowfold::{App, Engine};
use serde_json::json;

use super::setup::{COUNT, TOTAL, write_by_hand};
use crate::support::tables::{Emptied, Things};
use crate::support::{inputs, item, items, record};

async fn damage_the_only_entry(store: &MemoryStore) {
    let (address, entry) = store.list(Space::State, "items:t", None).await.unwrap().items.remove(0);
    let damaged = Record { meta: entry.meta.clone().with("entry", "?"), ..Record::clone(&entry) };
    write_by_hand(store, address, Action::Put(damaged.into())).await;
}

#[tokio::test]
async fn an_old_scan_does_not_undo_the_repair_of_a_damaged_entry() {
    let store = Arc::new(MemoryStore::new());
    let gone = item(json!({ "id": 1, "x": 1 }));
    let builder = |sql: &str| Engine::builder(App::new().sql(sql).unwrap(), store.clone()).cache_bytes(0);
    let engine = builder(COUNT).sources(Arc::new(Things(Vec::new()))).start().await.unwrap();
    engine.apply_batch(inputs(&[record("t", "REMOVE", 2, &gone)])).await.into_result().unwrap();
    damage_the_only_entry(&store).await;
    assert_eq!(engine.repair("heads").await.unwrap().unchecked, 0);

    let builder = builder(&format!("{COUNT}{TOTAL}")).sources(Arc::new(Emptied(Things(vec![gone]))));
    let engine = builder.start().await.unwrap();
    let _ = engine.backfill("total", &Backfill::default()).await.unwrap();
    assert_eq!(engine.rows("total").await.unwrap(), items(json!([{ "n": 0, "x": null }])));
}

#[tokio::test]
async fn a_redelivered_old_change_does_not_undo_the_repair_of_a_damaged_entry() {
    let states = items(json!([{ "id": 1, "x": 1 }, { "id": 1, "x": 0 }]));
    // The last change takes the item out of the view's filter, or out of the table.
    for (last, table) in [("MODIFY", &states[1..]), ("REMOVE", &[])] {
        let app = App::new().sql(&format!("{TOTAL} WHERE x > 0")).unwrap();
        let store = Arc::new(MemoryStore::new());
        let builder = Engine::builder(app, store.clone()).cache_bytes(0);
        let engine = builder.sources(Arc::new(Things(table.into()))).start().await.unwrap();
        let changes = [record("t", "INSERT", 1, &states[0]), record("t", last, 2, &states[1])];
        engine.apply_batch(inputs(&changes)).await.into_result().unwrap();
        damage_the_only_entry(&store).await;

        assert_eq!(engine.repair("total").await.unwrap().unchecked, 0);
        assert!(engine.verify("total", Duration::ZERO).await.unwrap().is_clean());
        engine.apply_batch(inputs(&changes[..1])).await.into_result().unwrap();
        assert_eq!(engine.rows("total").await.unwrap(), items(json!([{ "n": 0, "x": null }])), "{last}");
    }
}
