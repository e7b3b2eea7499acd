//! A row keyed by stream holds that stream's checkpoint. The checkpoint outlives a removal, and no second
//! stream may write the row.

use std::sync::Arc;

use rowfold::store::{Address, Limits, MemoryStore, Space, Store};
use rowfold::{App, Engine, Key, Outcome, StreamId};

use super::setup::{by_stream, outcomes};
use crate::support::assert_has;
use crate::support::probe::probe;
use crate::support::words::{Words, said, sentences, start_with_journal};

#[tokio::test]
async fn a_second_stream_that_reaches_another_streams_row_is_an_error() {
    let (engine, ..) =
        start_with_journal(App::new().fold(Words::<StreamId>(|_| Some(Key::single()))), &[]).await;
    for batch in [vec![said("a", 1, "x"), said("b", 1, "y")], vec![said("b", 1, "y")]] {
        assert_has(
            engine.apply_batch(batch).await.into_result().unwrap_err(),
            "belongs to the stream `talk#a`",
        );
    }
    assert_eq!(sentences(&engine).await, ["x"]);
}

#[tokio::test]
async fn a_row_counts_its_writes_and_a_removed_one_stays_removed() {
    let (engine, store, _) = start_with_journal(by_stream(), &[]).await;
    let meta = async || {
        store.get(&[Address::new(Space::Rows, "words#a", "#")]).await.unwrap().remove(0).unwrap().meta.clone()
    };
    engine.apply(said("a", 1, "x")).await.into_result().unwrap();
    let first = meta().await;
    engine.apply(said("a", 2, "y")).await.into_result().unwrap();
    assert_eq!(
        (meta().await.get("writes"), meta().await.get("created")),
        (Some(&2.into()), Some(first.get("created").unwrap()))
    );
    engine.apply(said("a", 3, "remove")).await.into_result().unwrap();
    assert_eq!(outcomes(&engine.apply(said("a", 1, "x")).await), [Outcome::Duplicate]);
    assert!(sentences(&engine).await.is_empty());
}

#[tokio::test]
async fn a_second_stream_cannot_take_over_a_row_between_two_commits() {
    // The dead letters of the two rejections do not fit one commit, so the batch takes several.
    let mut limits = Limits::DYNAMODB;
    limits.commit_writes = 2;
    let store =
        probe(
            Arc::new(MemoryStore::new()),
            limits,
            |store, writes| async move { store.commit(&writes).await },
        );
    let app = App::new().fold(Words::<StreamId>(|_| Some(Key::single())));
    let engine = Engine::builder(app, store).start().await.unwrap();
    let report =
        engine.apply_batch([said("a", 1, "reject"), said("a", 2, "reject"), said("b", 1, "y")]).await;
    assert_has(
        report.into_result().unwrap_err(),
        "talk#b version 1: the row `words` belongs to the stream `talk#a`",
    );
}
