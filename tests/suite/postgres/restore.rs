//! A journal that was restored from a dump, or has lost events, is noticed. Otherwise its readers would skip
//! events.

use super::setup::{logged, start, words_and_log};
use crate::support::assert_has;
use crate::support::cluster::{Cluster, succeed};
use crate::support::program::Project;
use crate::support::words::{said, sentences};

#[tokio::test]
async fn a_restore_into_a_younger_cluster_is_noticed_and_accepted() {
    let old = Cluster::private();
    let young = Cluster::private();
    old.sql("DO $$ BEGIN FOR n IN 1..5000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$").await;
    let engine = start(&old, words_and_log(&old)).await;
    engine.lanes().unwrap().append(&[said("a", 1, "x")]).await.unwrap();
    let _ = engine.lanes().unwrap().catch_up().await.unwrap();
    engine.lanes().unwrap().append(&[said("a", 2, "y")]).await.unwrap();
    let dump = old.tool("pg_dump").arg(old.base_url()).output().unwrap().stdout;
    std::fs::write(young.path("dump"), dump).unwrap();
    succeed(young.tool("psql").args([young.base_url(), "-v", "ON_ERROR_STOP=1", "-f", "dump"]));

    let engine = start(&young, words_and_log(&young)).await;
    let lanes = engine.lanes().unwrap();
    assert_has(lanes.catch_up().await.unwrap_err(), "run `rowfold accept-restore`");
    assert_has(lanes.append(&[said("b", 1, "z")]).await.unwrap_err(), "run `rowfold accept-restore`");
    let project = Project::views("").with("ROWFOLD_EVENTS", &young.url());
    assert_eq!([0, 1].map(|_| project.ok("accept-restore --json").json()["accepted"].clone()), [true, false]);
    lanes.append(&[said("b", 1, "z")]).await.unwrap();
    let _ = lanes.catch_up().await.unwrap();
    assert_eq!(
        (logged(&young).await, sentences(&engine).await),
        ("xyz".into(), vec!["xy".into(), "z".into()])
    );

    // A journal that has lost its newest events is noticed too.
    young.sql("DELETE FROM rowfold_events WHERE stream = 'talk#b'").await;
    assert_has(lanes.catch_up().await.unwrap_err(), "which this journal does not have");
}
