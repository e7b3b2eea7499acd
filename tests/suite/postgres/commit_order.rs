//! Transactions do not commit in the order of their positions. A reader of the journal must still skip no
//! event, and must not wait for a position that will never be filled.

use std::time::Duration;

use rowfold::ErrorKind;

use super::setup::{PATIENCE, following, logged, start, words_and_log};
use crate::support::cluster::Cluster;
use crate::support::program::Project;
use crate::support::words::{said, sentences};

#[tokio::test]
async fn a_slow_commit_holds_readers_back_is_named_in_the_status_and_is_never_skipped() {
    let cluster = Cluster::private();
    let engine = start(&cluster, words_and_log(&cluster)).await;
    let mut client = cluster.client().await;
    let lanes = engine.lanes().unwrap();
    let pid: i32 = client.query_one("SELECT pg_backend_pid()", &[]).await.unwrap().get(0);
    let mut slow = client.transaction().await.unwrap();
    lanes.append_in(&mut slow, &[said("a", 1, "x")]).await.unwrap();
    let place = lanes.append(&[said("b", 1, "y")]).await.unwrap();
    following(&engine, async {
        assert_eq!(
            lanes.wait_for("log", place, Duration::from_secs(1)).await.unwrap_err().kind(),
            ErrorKind::Deadline
        );
        assert!(engine.rebuild("words", None).await.unwrap().is_clean());
        let project =
            Project::views("").with("ROWFOLD_STORE", &cluster.url()).with("ROWFOLD_EVENTS", &cluster.url());
        let status = tokio::task::spawn_blocking(move || project.ok("status --json").json()).await.unwrap();
        let lane = &status["lanes"][0];
        assert_eq!(
            (&lane["lane"], &lane["behind"], &lane["held_back_by"]["pid"]),
            (&"log".into(), &1.into(), &pid.into())
        );
        slow.commit().await.unwrap();
        for name in ["log", "words"] {
            lanes.wait_for(name, place, PATIENCE).await.unwrap();
        }
    })
    .await;
    assert_eq!(
        (logged(&cluster).await, sentences(&engine).await),
        ("xy".into(), vec!["x".into(), "y".into()])
    );
}

#[tokio::test]
async fn an_old_transaction_with_a_late_position_is_read_once_and_in_its_streams_order() {
    let cluster = Cluster::start();
    let engine = start(&cluster, words_and_log(&cluster)).await;
    let mut client = cluster.client().await;
    let lanes = engine.lanes().unwrap();
    let mut old = client.transaction().await.unwrap();
    old.batch_execute("SELECT pg_current_xact_id()").await.unwrap();
    lanes.append(&[said("a", 1, "x")]).await.unwrap();
    lanes.append_in(&mut old, &[said("a", 2, "y"), said("b", 1, "b")]).await.unwrap();
    old.commit().await.unwrap();

    // A constraint stops the script at one word after another. Each new reader must go on where the last
    // stopped.
    for (blocked, expected) in [("x", "b"), ("y", "bx"), ("", "bxy")] {
        cluster.sql(&format!("ALTER TABLE log DROP CONSTRAINT IF EXISTS stop, ADD CONSTRAINT stop CHECK (word <> '{blocked}')")).await;
        let restarted = start(&cluster, words_and_log(&cluster)).await;
        assert_eq!(restarted.lanes().unwrap().catch_up().await.unwrap().halted.len(), blocked.len());
        assert_eq!(logged(&cluster).await, expected);
    }
    assert_eq!(sentences(&engine).await, ["xy", "b"]);
}

#[tokio::test]
async fn a_rollback_a_jump_in_positions_and_a_dropped_connection_stall_no_reader() {
    let cluster = Cluster::private();
    let engine = start(&cluster, words_and_log(&cluster)).await;
    let lanes = engine.lanes().unwrap();
    following(&engine, async {
        lanes.wait_for("log", lanes.append(&[said("a", 1, "x")]).await.unwrap(), PATIENCE).await.unwrap();
        lanes.append_in(&mut cluster.client().await.transaction().await.unwrap(), &[said("a", 2, "never")]).await.unwrap();
        cluster.sql("SELECT setval('rowfold_positions', 10000)").await;
        cluster.sql("SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'rowfold' AND pid <> pg_backend_pid()").await;
        let writer = start(&cluster, words_and_log(&cluster)).await;
        let place = writer.lanes().unwrap().append(&[said("a", 2, "y")]).await.unwrap();
        writer.lanes().unwrap().wait_for("log", place, PATIENCE).await.unwrap();
        assert_eq!((place.position(), logged(&cluster).await), (10_001, "xy".into()));
    })
    .await;
}
