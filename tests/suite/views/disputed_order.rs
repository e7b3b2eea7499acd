//! Where creation times contradict sequence numbers or streams' labels, the table decides.

use std::sync::Arc;
use std::time::Duration;

use rowfold::store::MemoryStore;
use rowfold::{App, Engine, Input};
use serde_json::json;

use crate::support::tables::Things;
use crate::support::{inputs, item, items, record};

fn change(x: u64, label: &str, sequence: u64, second: i64) -> Vec<Input> {
    let mut change = record("t", "MODIFY", sequence, &item(json!({ "id": 1, "x": x })));
    change["eventSourceARN"] =
        json!(format!("arn:aws:dynamodb:us-east-1:000000000000:table/t/stream/{label}-01-01T00:00:00.000"));
    change["dynamodb"]["ApproximateCreationDateTime"] = json!(1_800_000_000 + second);
    inputs(&[change])
}

/// An engine for a time at which the table's one item has this value.
async fn engine(store: &Arc<MemoryStore>, x: u64) -> Engine {
    let app = App::new().sql("CREATE VIEW v AS SELECT sum(x) AS x FROM t").unwrap();
    let builder =
        Engine::builder(app, store.clone()).sources(Arc::new(Things(items(json!([{ "id": 1, "x": x }])))));
    builder.clock(|| jiff::Timestamp::from_second(1_800_000_010).unwrap()).start().await.unwrap()
}

#[tokio::test]
async fn changes_from_another_regions_older_stream_are_taken_before_a_repair_and_after() {
    let store = Arc::new(MemoryStore::new());
    for (x, label, sequence, second) in [(1, "2026", 900, 0), (2, "2024", 10, -1), (3, "2024", 11, 7200)] {
        let engine = engine(&store, x).await;
        engine.apply_batch(change(x, label, sequence, second)).await.into_result().unwrap();
        assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "x": x }])));
        assert_eq!(engine.repair("v").await.unwrap().drifted, 0);
    }
}

#[tokio::test]
async fn a_lower_number_that_comes_later_is_not_undone_by_the_change_before_it() {
    let store = Arc::new(MemoryStore::new());
    let engine = engine(&store, 3).await;
    for (x, sequence, second) in [(1, 900, 0), (3, 10, 5), (2, 950, 1)] {
        engine.apply_batch(change(x, "2026", sequence, second)).await.into_result().unwrap();
    }
    assert!(engine.verify("v", Duration::ZERO).await.unwrap().is_clean());
}
