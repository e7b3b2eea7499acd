//! Two workers may flag a view at once, and only one reason is kept. Backfill must not go by it.

use std::sync::Arc;

use rowfold::history::{Backfill, Backfilled};
use rowfold::store::{Action, Expect, MemoryStore, Record, Space, Store, Write};
use rowfold::{App, Engine};
use serde_json::json;

use crate::support::tables::Things;
use crate::support::{inputs, item, items, record};

const OTHER: &str = "CREATE VIEW other AS SELECT count(*) AS n FROM t;";
const VIEW: &str = "CREATE VIEW v AS SELECT sum(x) AS x FROM t;";

#[tokio::test]
async fn a_flag_for_a_late_stream_that_hides_one_for_a_lacked_view_still_has_every_item_reread() {
    let store = Arc::new(MemoryStore::new());
    let start = async |sql: &str, table| {
        let builder = Engine::builder(App::new().sql(sql).unwrap(), store.clone());
        builder.sources(Arc::new(Things(items(table)))).start().await.unwrap()
    };
    let insert = |id: u64| inputs(&[record("t", "INSERT", id, &item(json!({ "id": id, "x": 1 })))]);
    start(&[OTHER, VIEW].concat(), json!([])).await.apply_batch(insert(1)).await.into_result().unwrap();
    // This deployment's event filter also drops the change of item 1 to 10.
    start(OTHER, json!([])).await.apply_batch(insert(2)).await.into_result().unwrap();

    let (address, flag) = store.list(Space::State, "marks", None).await.unwrap().items.remove(0);
    let meta = flag.meta.clone().with("reason", "its table's stream was turned on after it was added");
    let action = Action::Put(Record { meta, ..Record::clone(&flag) }.into());
    let _ = store.commit(&[Write { address, expect: Expect::Anything, action }]).await.unwrap();

    let engine = start(VIEW, json!([{ "id": 1, "x": 10 }, { "id": 2, "x": 1 }])).await;
    assert_eq!(engine.backfill("v", &Backfill::default()).await, Ok(Backfilled::Complete));
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "x": 11 }])));
}
