//! A worker must not skip an effect because its cache disagrees with a row that was deleted by hand.

use std::sync::Arc;

use rowfold::jobs::Job;
use rowfold::store::{Action, MemoryStore, Record, Space, Store};
use rowfold::{App, Engine, Item};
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
