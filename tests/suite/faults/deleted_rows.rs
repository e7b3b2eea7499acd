//! A worker must not skip an effect because its cache disagrees with a row that was deleted by hand.

use std::sync::Arc;

use rowfold::history::State;
use rowfold::jobs::Job;
use rowfold::store::{Action, MemoryStore, Record, Space, Store};
use rowfold::{App, Engine, Item, Number};
use serde_json::json;

use super::setup::{start_parking, write_by_hand};
use crate::support::{inputs, item, record};

#[tokio::test]
async fn a_worker_with_a_stale_cache_emits_the_removal_of_a_row_that_was_deleted_by_hand() {
    const COPY: &str = "CREATE VIEW copy WITH (publish = 'sqs:out') AS SELECT id FROM t";
    // The row is either deleted, or replaced by the record with no columns that an unfinished repair leaves.
    for is_stamped in [false, true] {
        let store = Arc::new(MemoryStore::new());
        let warm = start_parking(App::new().sql(COPY).unwrap(), store.clone()).await;
        let other = start_parking(App::new().sql(COPY).unwrap(), store.clone()).await;
        let apply = async |engine: &Engine, name, sequence| {
            let change = record("t", name, sequence, &item(json!({ "id": 1 })));
            engine.apply_batch(inputs(&[change])).await.into_result().unwrap();
        };
        apply(&warm, "INSERT", 1).await;
        apply(&warm, "REMOVE", 2).await;
        apply(&other, "INSERT", 3).await;
        let (address, row) = store.list(Space::Rows, "copy", None).await.unwrap().items.remove(0);
        let stamp =
            Record { columns: Item::new(), meta: Item::new().with("format", 1), ..Record::clone(&row) };
        let action = if is_stamped { Action::Put(stamp.into()) } else { Action::Delete };
        write_by_hand(&store, address, action).await;
        apply(&warm, "REMOVE", 4).await;

        let mut messages = Vec::new();
        warm.each_job(|status| messages.push(status.job)).await.unwrap();
        messages.sort_by_key(|job| job.sequence);
        let has_row = |job: Job| job.data.into_item().unwrap().remove("new").unwrap().into_item().is_some();
        assert_eq!(messages.into_iter().map(has_row).collect::<Vec<_>>(), [true, false, true, false]);
    }
}

#[tokio::test]
async fn a_merged_count_that_was_deleted_by_hand_is_flagged_before_it_goes_negative() {
    const COUNT: &str = "CREATE VIEW v WITH (spread = 32) AS SELECT count(*) AS n FROM t";
    let store = Arc::new(MemoryStore::new());
    // With these seeds, the two keep to different partial rows.
    let start =
        async |seed| Engine::builder(App::new().sql(COUNT).unwrap(), store.clone()).seed(seed).start().await;
    let (first, second) = (start(1).await.unwrap(), start(2).await.unwrap());
    let apply = async |engine: &Engine, name, sequence, ids: std::ops::Range<u64>| {
        let changes = Vec::from_iter(ids.map(|id| record("t", name, sequence, &item(json!({ "id": id })))));
        engine.apply_batch(inputs(&changes)).await.into_result().unwrap();
        engine.status().await.unwrap()[0].state
    };
    apply(&first, "INSERT", 1, 0..5).await;
    let (address, _) = store.list(Space::Rows, "v", None).await.unwrap().items.remove(0);
    write_by_hand(&store, address, Action::Delete).await;
    assert_eq!(apply(&second, "INSERT", 1, 5..6).await, State::Live, "nothing shows the damage yet");
    assert_eq!(apply(&first, "REMOVE", 2, 0..3).await, State::NeedsRepair);
    assert!(first.rows("v").await.unwrap()[0].get("n").unwrap().as_number().unwrap() >= &Number::ZERO);
}
