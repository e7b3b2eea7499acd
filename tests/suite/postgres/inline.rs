//! An inline projection commits or rolls back with the append that feeds it, and sees each event exactly
//! once.

use std::time::Duration;

use futures_util::future::try_join_all;
use rowfold::{App, Event, Key};

use super::setup::{logged, start, words_and_log};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::words::{Said, Words, said, sentences};

#[tokio::test]
async fn inline_projections_commit_and_roll_back_with_the_callers_transaction() {
    let cluster = Cluster::start();
    let engine = start(&cluster, words_and_log(&cluster).inline("words").inline("log")).await;
    let mut client = cluster.client().await;
    let lanes = engine.lanes().unwrap();
    let place = lanes.append(&[said("a", 1, "x")]).await.unwrap();
    lanes.wait_for("words", place, Duration::ZERO).await.unwrap();
    for commits in [false, true] {
        let mut transaction = client.transaction().await.unwrap();
        lanes.append_in(&mut transaction, &[said("a", 2, "y")]).await.unwrap();
        // None of these leaves anything behind, and the transaction goes on.
        for (events, cause) in [
            ([said("b", 1, "b"), said("a", 3, "fail")], "it failed"),
            ([said("b", 1, "b"), said("a", 3, "unloggable")], "violates check constraint"),
            ([said("b", 1, "b"), said("a", 2, "z")], "next version of `talk#a` is not 2"),
        ] {
            assert_has(lanes.append_in(&mut transaction, &events).await.unwrap_err(), cause);
        }
        lanes.append_in(&mut transaction, &[said("a", 3, "z")]).await.unwrap();
        assert_eq!(
            transaction.query_one("SELECT text FROM words", &[]).await.unwrap().get::<_, &str>(0),
            "xyz"
        );
        assert_eq!(sentences(&engine).await, ["x"]);
        if commits { transaction.commit().await.unwrap() } else { transaction.rollback().await.unwrap() }
    }
    assert_eq!((sentences(&engine).await, logged(&cluster).await), (vec!["xyz".into()], "xyz".into()));
    assert_eq!(cluster.sql("SELECT count(*) FROM rowfold_events").await, ["3"]);
}

#[tokio::test]
async fn many_inline_appends_share_rows_exactly() {
    let cluster = Cluster::start();
    let by_parity = Words::<Event<Said>>(|event| Some(Key::new(event.version % 2)));
    let engine = start(&cluster, App::new().fold(by_parity).inline("words")).await;
    let write = async |stream| {
        for version in [1, 3, 5] {
            engine.lanes()?.append(&[said(stream, version, "x"), said(stream, version + 1, "y")]).await?;
        }
        Ok::<_, rowfold::Error>(())
    };
    try_join_all((0..24).map(write)).await.unwrap();
    assert_eq!(sentences(&engine).await, ["y".repeat(72), "x".repeat(72)]);
}

#[tokio::test]
async fn no_append_bypasses_an_inline_script_and_no_lane_runs_it_again() {
    let cluster = Cluster::start();
    let app = || words_and_log(&cluster).inline("log");
    start(&cluster, app()).await.lanes().unwrap().append(&[said("a", 1, "x")]).await.unwrap();
    let journal = rowfold::journal::PostgresJournal::new(cluster.postgres(), &app());
    assert_has(
        rowfold::journal::Journal::append(&journal, &[said("a", 2, "y")]).await.unwrap_err(),
        "inline projections",
    );
    let no_longer_inline = start(&cluster, words_and_log(&cluster)).await;
    assert_has(
        no_longer_inline.lanes().unwrap().catch_up().await.unwrap_err(),
        "changed between inline and not",
    );
    assert_eq!(logged(&cluster).await, "x");
}
