//! A store refuses a new definition under an old name, since the stored rows would not match it.

use std::sync::Arc;

use rowfold::store::MemoryStore;
use rowfold::{App, Engine};

use super::setup::SUM;
use crate::support::assert_has;

#[tokio::test]
async fn a_changed_definition_is_refused_but_a_reformatted_one_is_accepted() {
    let store = Arc::new(MemoryStore::new());
    let start =
        async |sql| Engine::builder(App::new().sql(sql).unwrap(), store.clone()).start().await.map(drop);
    start(SUM).await.unwrap();
    start("create view total as -- the same\n select SUM( \"x\" ) x from t").await.unwrap();
    assert_has(
        start("CREATE VIEW total AS SELECT sum(y) AS x FROM t").await.unwrap_err(),
        "write CREATE OR REPLACE VIEW. Or add the new one under a new name",
    );
}
