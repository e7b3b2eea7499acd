//! Each event is applied once and in its stream's order, despite concurrent writers, rollbacks and crashes.

use std::time::Duration;

use futures_util::future::join_all;

use super::setup::{following, start, words_and_log};
use crate::support::cluster::Cluster;
use crate::support::words::{said, sentences};

/// Each writer appends to streams that all share, holds its transaction for a while, and may roll back.
async fn write_at_random(cluster: &Cluster, seed: u64, appends: usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut left = appends;
    let engine = start(cluster, words_and_log(cluster)).await;
    while left > 0 {
        let stream = random.u8(..6);
        let hold = [random.u64(..8), random.u64(..20)];
        let rolls_back = random.u8(..4) == 0;
        let append = async {
            let mut client = rowfold::Postgres::new(&cluster.url())?.connect().await?;
            let mut transaction = client.transaction().await?;
            let query = format!(
                "SELECT pg_current_xact_id()::text, (SELECT version FROM {}.rowfold_streams WHERE stream = $1)",
                cluster.quoted_schema()
            );
            let last_version: Option<i64> =
                transaction.query_one(&query, &[&format!("talk#{stream}")]).await?.get(1);
            tokio::time::sleep(Duration::from_millis(hold[0])).await;
            let version = last_version.unwrap_or(0) as u64 + 1;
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
    let first = start(&cluster, words_and_log(&cluster)).await;
    let second = start(&cluster, words_and_log(&cluster)).await;
    let writers = join_all((0..16).map(|seed| write_at_random(&cluster, seed, 12)));
    following(&first, following(&second, writers)).await;
    assert_each_event_was_taken_once_in_order(&cluster, &first, 100).await;
}

#[tokio::test]
async fn a_server_killed_in_the_middle_of_a_batch_loses_and_doubles_nothing() {
    let cluster = Cluster::private();
    let engine = start(&cluster, words_and_log(&cluster)).await;
    join_all((0..4).map(|seed| write_at_random(&cluster, seed, 12))).await;
    // The script's batch stops at its tenth insert, for as long as this lock is held.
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
    // The writer is gone before any reader has taken its event.
    let writer = start(&cluster, words_and_log(&cluster)).await;
    writer.lanes().unwrap().append(&[said("a", 1, "x")]).await.unwrap();
    drop(writer);
    let restarted = start(&cluster, words_and_log(&cluster)).await;
    assert_eq!(
        restarted.verify("words", Duration::ZERO).await.unwrap().findings[0].cause,
        rowfold::history::Cause::Lag
    );
    let _ = restarted.lanes().unwrap().catch_up().await.unwrap();
    assert!(restarted.verify("words", Duration::ZERO).await.unwrap().is_clean());
}
