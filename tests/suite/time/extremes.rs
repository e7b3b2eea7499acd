//! `min`, `max`, `first` and `last` move on to the next value when theirs is deleted, and their row stays
//! small.

use std::sync::Arc;
use std::time::Duration;

use rowfold::store::{Action, Address, Commit, Expect, MemoryStore, Record, Space, Store, Write};
use rowfold::{App, Engine, Item};
use serde_json::json;

use super::setup::{apply, puts, removal};
use crate::support::dynamo::Dynamo;
use crate::support::tables::Things;
use crate::support::{engine_for, items};

#[tokio::test]
async fn a_group_of_many_values_keeps_a_small_row_and_finds_its_next_minimum_after_deletes() {
    let count = std::env::var("ROWFOLD_VALUES").map_or(5000, |count| count.parse().unwrap());
    let store = Arc::new(MemoryStore::new());
    let sql = "CREATE VIEW v AS SELECT min(x) AS low, max(x) AS high, count(DISTINCT x) AS n FROM t;";
    let engine = Engine::builder(App::new().sql(sql).unwrap(), store.clone()).start().await.unwrap();
    for batch in puts(1, (0..count).map(|id| json!({ "id": id, "x": id })).collect()).chunks(1000) {
        apply(&engine, batch).await;
    }
    for gone in [0..1, 1..700, 700..1400] {
        apply(&engine, &gone.clone().map(|id| removal(count + 1 + id, id)).collect::<Vec<_>>()).await;
        let expected = json!([{ "low": gone.end, "high": count - 1, "n": count - gone.end }]);
        assert_eq!(engine.rows("v").await.unwrap(), items(expected));
    }
    let rows = store.list(Space::Rows, "v", None).await.unwrap().items;
    assert!(rows.len() == 1 && rows[0].1.meta.to_typed_json().len() < 10_000);
}

#[tokio::test]
async fn first_and_last_compare_instants_across_time_zones_and_survive_deletes() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT first(x, CAST(at AS TIMESTAMP)) AS a, last(x, CAST(at AS TIMESTAMP)) AS z FROM t;",
    )
    .await;
    let things = json!([
        { "id": 1, "x": "middle", "at": "2026-01-01T10:00:00Z" },
        { "id": 2, "x": "early", "at": "2026-01-01T12:00:00+05:00" },
        { "id": 3, "x": "late", "at": "2026-01-01T08:00:00-05:00" },
    ]);
    apply(&engine, &puts(1, things)).await;
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "a": "early", "z": "late" }])));
    apply(&engine, &[removal(4, 2), removal(5, 3)]).await;
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "a": "middle", "z": "middle" }])));
}

const BOTH_ENDS: &str = "CREATE VIEW v AS SELECT min(x) AS low, max(x) AS high";

#[tokio::test]
async fn opposite_extremes_of_one_input_pay_for_one_record() {
    for (more, most) in [("", 4.5), (", first(x, id) AS open, last(x, id) AS close", 6.5)] {
        let store = Dynamo::embedded().store().await;
        let app = App::new().sql(&format!("{BOTH_ENDS}{more} FROM t")).unwrap();
        let engine = Engine::builder(app, store.clone()).start().await.unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let things = (0..3000).map(|id| json!({ "id": id, "x": random.u32(..1000) })).collect();
        for batch in puts(1, things).chunks(1000) {
            apply(&engine, batch).await;
        }
        let units = store.consumed().write / 3000.0;
        assert!(units <= most, "{units} write units for each insert{more}");
    }
}

async fn registry(store: &MemoryStore) -> (Address, Arc<Record>) {
    store.list(Space::State, "registry", None).await.unwrap().items.remove(0)
}

#[tokio::test]
async fn a_view_that_release_0_1_added_keeps_its_extremes_apart_and_only_a_later_one_shuts_that_release_out()
{
    for is_old in [true, false] {
        let store = Arc::new(MemoryStore::new());
        let start = async || {
            let left = (100..400).map(|id| Item::new().with("id", id).with("x", id)).collect();
            let app = App::new().sql(&format!("{BOTH_ENDS} FROM t GROUP BY x < 0")).unwrap();
            Engine::builder(app, store.clone()).sources(Arc::new(Things(left))).start().await.unwrap()
        };
        start().await;
        if is_old {
            let (address, record) = registry(&store).await;
            let text = record.meta.to_typed_json().replace("shares_extremes", "other");
            let meta = Item::from_typed_json(&text).unwrap().with("format", 1);
            let action = Action::Put(Record { meta, ..Record::clone(&record) }.into());
            let write = Write { address, expect: Expect::Anything, action };
            assert_eq!(store.commit(&[write]).await.unwrap(), Commit::Done);
        }
        let engine = start().await;
        apply(&engine, &puts(1, (0..500).map(|id| json!({ "id": id, "x": id })).collect())).await;
        apply(&engine, &Vec::from_iter((0..100).chain(400..500).map(|id| removal(1000 + id, id)))).await;
        assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "low": 100, "high": 399 }])));
        assert!(engine.verify("v", Duration::ZERO).await.unwrap().is_clean());

        let members = store.list(Space::State, "annex:v", None).await.unwrap().items.len();
        assert_eq!(members > 300, is_old, "{members} records for 300 items");
        let format = async || registry(&store).await.1.meta.get("format").cloned();
        assert_eq!(format().await, Some(if is_old { 1 } else { 2 }.into()));
        engine.drop_projection("v").await.unwrap();
        assert_eq!(format().await, Some(1.into()));
    }
}
