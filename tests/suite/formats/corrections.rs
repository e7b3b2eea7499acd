//! Rows that an earlier release got wrong are flagged once, and repair mends them.

use std::sync::Arc;

use rowfold::history::State;
use rowfold::store::SqliteStore;
use rowfold::{App, Engine};
use serde_json::json;

use crate::support::items;
use crate::support::tables::Things;

/// Release 0.1 made the store, by replaying these two items into this view. It ranked their times as text.
#[tokio::test]
async fn a_ranking_of_times_in_the_wrong_order_is_flagged_and_repaired() {
    let sql = "CREATE VIEW v AS SELECT id, at::TIMESTAMP AS at FROM things ORDER BY at";
    let things = items(
        json!([{ "id": 1, "at": "2026-01-01T07:05:29Z" }, { "id": 2, "at": "2026-01-01T07:05:29.017Z" }]),
    );
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.db");
    std::fs::write(&path, include_bytes!("../../upgrades/ranked-by-time-0.1.db")).unwrap();
    let start = async || {
        let builder =
            Engine::builder(App::new().sql(sql).unwrap(), Arc::new(SqliteStore::open(&path).unwrap()));
        builder.sources(Arc::new(Things(things.clone()))).start().await.unwrap()
    };

    let engine = start().await;
    assert_eq!(engine.status().await.unwrap()[0].state, State::NeedsRepair);
    assert_eq!(engine.top("v", &[], 9).await.unwrap(), [things[1].clone(), things[0].clone()]);
    assert_eq!(engine.repair("v").await.unwrap().unchecked, 0);

    let engine = start().await;
    assert_eq!(engine.status().await.unwrap()[0].state, State::Live);
    assert_eq!(engine.top("v", &[], 9).await.unwrap(), things);
}
