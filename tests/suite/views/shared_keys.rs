//! Two items never share a row that is one item's alone, whatever a preparing function makes of their keys.

use std::sync::Arc;

use rowfold::store::MemoryStore;
use rowfold::{App, Engine};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::{inputs, item, items, record};

#[derive(Serialize, Deserialize)]
struct Thing {
    id: String,
    x: u64,
}

#[tokio::test]
async fn items_whose_prepared_keys_are_equal_keep_a_row_each() {
    let sql = "CREATE VIEW v WITH (partition = 'id') AS SELECT id, x FROM t";
    let app =
        App::new().sql_over(sql, 1, |thing: Thing| Ok(Some(Thing { id: thing.id.to_lowercase(), ..thing })));
    let engine = Engine::builder(app.unwrap(), Arc::new(MemoryStore::new())).start().await.unwrap();
    let [upper, lower] = [("A", 1), ("a", 2)].map(|(id, x)| item(json!({ "id": id, "x": x })));
    engine
        .apply_batch(inputs(&[record("t", "INSERT", 1, &upper), record("t", "INSERT", 2, &lower)]))
        .await
        .into_result()
        .unwrap();
    assert_eq!(engine.rows("v").await.unwrap().len(), 2);
    engine.apply_batch(inputs(&[record("t", "REMOVE", 3, &upper)])).await.into_result().unwrap();
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "id": "a", "x": 2 }])));
}
