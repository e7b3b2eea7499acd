//! The ways in which readers of a Postgres journal have skipped events.

use std::time::Duration;

use futures_util::future::join_all;
use rowfold::ErrorKind;

use super::{PATIENCE, following, logged, start, words_and_log};
use crate::support::assert_has;
use crate::support::cluster::{Cluster, succeed};
use crate::support::probe::{said, sentences};
use crate::support::program::Project;

#[tokio::test]
async fn a_slow_commit_holds_readers_back_by_name_and_is_never_skipped() {
    let cluster = Cluster::private();
    let (engine, mut client) = (start(&cluster, words_and_log(&cluster)).await, cluster.client().await);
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
    let (engine, mut client) = (start(&cluster, words_and_log(&cluster)).await, cluster.client().await);
    let lanes = engine.lanes().unwrap();
    let mut old = client.transaction().await.unwrap();
    old.batch_execute("SELECT pg_current_xact_id()").await.unwrap();
    lanes.append(&[said("a", 1, "x")]).await.unwrap();
    lanes.append_in(&mut old, &[said("a", 2, "y"), said("b", 1, "b")]).await.unwrap();
    old.commit().await.unwrap();

    // The second word of each stream cannot be logged yet, so the reader stops, and a new one goes on.
    for (blocked, expected) in [("x", "b"), ("y", "bx"), ("", "bxy")] {
        cluster.sql(&format!("ALTER TABLE log DROP CONSTRAINT IF EXISTS stop, ADD CONSTRAINT stop CHECK (word <> '{blocked}')")).await;
        let restarted = start(&cluster, words_and_log(&cluster)).await;
        assert_eq!(restarted.lanes().unwrap().catch_up().await.unwrap().halted.len(), blocked.len());
        assert_eq!(logged(&cluster).await, expected);
    }
    assert_eq!(sentences(&engine).await, ["xy", "b"]);
}

#[tokio::test]
async fn a_rollback_a_jump_and_a_dropped_connection_stall_nothing() {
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

#[tokio::test]
async fn a_restore_into_a_younger_cluster_is_noticed_and_accepted() {
    let (old, young) = (Cluster::private(), Cluster::private());
    old.sql("DO $$ BEGIN FOR n IN 1..5000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$").await;
    let engine = start(&old, words_and_log(&old)).await;
    engine.lanes().unwrap().append(&[said("a", 1, "x")]).await.unwrap();
    let _ = engine.lanes().unwrap().catch_up().await.unwrap();
    engine.lanes().unwrap().append(&[said("a", 2, "y")]).await.unwrap();
    std::fs::write(young.path("dump"), old.tool("pg_dump").arg(old.base_url()).output().unwrap().stdout)
        .unwrap();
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

/// Each writer appends to streams that all share, holds its transaction for a while, and may roll back.
async fn write_at_random(cluster: &Cluster, seed: u64, appends: usize) {
    let (mut random, mut left) = (fastrand::Rng::with_seed(seed), appends);
    let engine = start(cluster, words_and_log(cluster)).await;
    while left > 0 {
        let (stream, hold, rolls_back) =
            (random.u8(..6), [random.u64(..8), random.u64(..20)], random.u8(..4) == 0);
        let append = async {
            let mut client = rowfold::Postgres::new(&cluster.url())?.connect().await?;
            let mut transaction = client.transaction().await?;
            let head = format!(
                "SELECT pg_current_xact_id()::text, (SELECT version FROM {}.rowfold_streams WHERE stream = $1)",
                cluster.quoted_schema()
            );
            let head: Option<i64> = transaction.query_one(&head, &[&format!("talk#{stream}")]).await?.get(1);
            tokio::time::sleep(Duration::from_millis(hold[0])).await;
            let version = head.unwrap_or(0) as u64 + 1;
            engine
                .lanes()?
                .append_in(&mut transaction, &[said(stream, version, &format!("{version},"))])
                .await?;
            tokio::time::sleep(Duration::from_millis(hold[1])).await;
            if rolls_back {
                transaction.rollback().await?
            } else {
                transaction.commit().await?
            }
            Ok::<_, rowfold::BoxError>(())
        };
        match append.await {
            Ok(()) => left -= 1,
            Err(_) => tokio::time::sleep(Duration::from_millis(hold[1])).await,
        }
    }
}

async fn assert_each_event_was_taken_once_in_order(
    cluster: &Cluster,
    engine: &rowfold::Engine,
    at_least: usize,
) {
    assert!(engine.lanes().unwrap().catch_up().await.unwrap().halted.is_empty());
    let expected = cluster.sql("SELECT string_agg(data ->> 'word', '' ORDER BY version) FROM rowfold_events GROUP BY stream ORDER BY stream").await;
    assert!(expected.concat().matches(',').count() >= at_least);
    assert_eq!(
        cluster.sql("SELECT string_agg(word, '' ORDER BY n) FROM log GROUP BY stream ORDER BY stream").await,
        expected
    );
    assert_eq!(sentences(engine).await, expected);
}

#[tokio::test]
async fn sixteen_writers_with_delays_and_rollbacks_lose_nothing() {
    let cluster = Cluster::start();
    let (first, second) =
        (start(&cluster, words_and_log(&cluster)).await, start(&cluster, words_and_log(&cluster)).await);
    following(&first, following(&second, join_all((0..16).map(|seed| write_at_random(&cluster, seed, 12)))))
        .await;
    assert_each_event_was_taken_once_in_order(&cluster, &first, 100).await;
}

#[tokio::test]
async fn a_server_killed_in_the_middle_of_a_batch_loses_and_doubles_nothing() {
    let cluster = Cluster::private();
    let engine = start(&cluster, words_and_log(&cluster)).await;
    join_all((0..4).map(|seed| write_at_random(&cluster, seed, 12))).await;
    // The script's batch stops at its tenth line, for as long as this lock is held.
    let stall = "CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NEW; END';
                 CREATE TRIGGER stall BEFORE INSERT ON log FOR EACH ROW WHEN (NEW.n = 10) EXECUTE FUNCTION stall();
                 SELECT pg_advisory_lock(1)";
    let holder = cluster.client().await;
    holder.batch_execute(stall).await.unwrap();
    following(&engine, async {
        while cluster
            .sql("SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND NOT granted")
            .await
            .is_empty()
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        cluster.control("restart");
        join_all((4..8).map(|seed| write_at_random(&cluster, seed, 6))).await;
    })
    .await;
    assert_each_event_was_taken_once_in_order(&cluster, &engine, 30).await;
}

#[tokio::test]
async fn verify_shows_the_lag_that_a_crash_after_an_append_left() {
    let cluster = Cluster::start();
    start(&cluster, words_and_log(&cluster))
        .await
        .lanes()
        .unwrap()
        .append(&[said("a", 1, "x")])
        .await
        .unwrap();
    let restarted = start(&cluster, words_and_log(&cluster)).await;
    assert_eq!(
        restarted.verify("words", Duration::ZERO).await.unwrap().findings[0].cause,
        rowfold::history::Cause::Lag
    );
    let _ = restarted.lanes().unwrap().catch_up().await.unwrap();
    assert!(restarted.verify("words", Duration::ZERO).await.unwrap().is_clean());
}
