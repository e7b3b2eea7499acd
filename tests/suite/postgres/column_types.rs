//! A view's columns sort in Postgres as their values do, and one of the wrong type is mended by a repair.

use std::sync::Arc;

use rowfold::store::{PostgresStore, Store};
use rowfold::{App, Engine};
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::tables::Things;
use crate::support::{inputs, items, record};

const SQL: &str =
    "CREATE VIEW v AS SELECT id, max(total) AS total, max(name) AS name, max(at::TIMESTAMP) AS at,
                   at::DATE AS day FROM t GROUP BY id, day";
const TYPES: &str =
    "SELECT concat_ws(' ', pg_typeof(total), pg_typeof(name), pg_typeof(at), pg_typeof(day)) FROM v LIMIT 1";

async fn filled(cluster: &Cluster) -> Engine {
    let things = items(json!([
        { "id": "a", "total": 99, "name": "x", "at": "2026-01-01T07:05:29Z" },
        { "id": "b", "total": 1082, "name": "y", "at": "2026-01-01T07:05:29.017Z" },
    ]));
    let (store, feed) = (
        Arc::new(PostgresStore::new(cluster.postgres())),
        things.iter().map(|thing| record("t", "INSERT", 1, thing)),
    );
    store.provision().await.unwrap();
    let engine =
        Engine::builder(App::new().sql(SQL).unwrap(), store).sources(Arc::new(Things(things.clone())));
    let engine = engine.start().await.unwrap();
    engine.apply_batch(inputs(&Vec::from_iter(feed))).await.into_result().unwrap();
    engine
}

#[tokio::test]
async fn extremes_of_numbers_are_numbers_and_times_are_times() {
    let cluster = Cluster::start();
    assert!(filled(&cluster).await.repair("v").await.unwrap().is_clean());
    assert_eq!(cluster.sql(TYPES).await, ["numeric text timestamp with time zone text"]);
    assert_eq!(
        cluster.sql("SELECT id FROM v ORDER BY total DESC; SELECT id FROM v ORDER BY at DESC").await,
        ["b", "a", "b", "a"]
    );
}

#[tokio::test]
async fn a_view_that_others_depend_on_keeps_its_types_and_stops_no_worker() {
    let cluster = Cluster::start();
    let engine = filled(&cluster).await;
    cluster.sql("CREATE VIEW mine AS SELECT total FROM v").await;
    assert!(engine.repair("v").await.unwrap().is_clean());
    assert_eq!(cluster.sql(TYPES).await, ["text text timestamp with time zone text"]);
    cluster.sql("DROP VIEW mine").await;
    cluster.sql("CREATE FUNCTION mine() RETURNS SETOF v LANGUAGE sql AS 'SELECT * FROM v'").await;
    assert!(engine.repair("v").await.unwrap().is_clean());
    cluster.sql("DROP FUNCTION mine").await;
    cluster.sql("CREATE ROLE \"a reader\"").await;
    cluster.sql("GRANT SELECT ON v TO \"a reader\"").await;
    assert!(engine.repair("v").await.unwrap().is_clean());
    assert_eq!(cluster.sql("SELECT has_table_privilege('a reader', 'v', 'SELECT')::text").await, ["true"]);
    assert_eq!(cluster.sql(TYPES).await, ["numeric text timestamp with time zone text"]);
}
