//! Events are folded in version order. Missing versions are read from the journal, and a version that the
//! journal lacks is an error.

use rowfold::{Engine, ErrorKind, Outcome};

use super::setup::{by_stream, outcomes};
use crate::support::assert_has;
use crate::support::words::{said, sentences, start_with_journal, talk};

#[tokio::test]
async fn events_that_reach_two_workers_out_of_order_are_folded_in_order() {
    let history = [said("a", 1, "x"), said("a", 2, "y"), said("a", 3, "z")];
    let (first, store, journal) = start_with_journal(by_stream(), &history).await;
    let second = Engine::builder(by_stream(), store).journal(journal).start().await.unwrap();
    let early = first.apply_batch([history[0].clone(), history[2].clone()]).await;
    assert_eq!((early.counts().applied, early.counts().gap_reads), (3, 1));
    assert_eq!(outcomes(&second.apply(history[1].clone()).await), [Outcome::Duplicate]);
    assert_eq!(sentences(&second).await, ["xyz"]);
}

#[tokio::test]
async fn a_long_gap_is_read_in_pages_and_missing_versions_are_named() {
    let history: Vec<_> = (1..=2500).map(|version| said("a", version, "x")).collect();
    let (engine, ..) = start_with_journal(by_stream(), &history).await;
    assert_eq!(engine.apply(history[2499].clone()).await.into_result().unwrap().gap_reads, 3);
    let error = engine.apply(said("a", 2504, "y")).await.into_result().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Hole);
    assert_has(error, "versions 2501 to 2503 of `talk#a`");
    assert_eq!(sentences(&engine).await, ["x".repeat(2500)]);
}

#[tokio::test]
async fn catch_up_reads_to_the_end_of_the_journal() {
    let (engine, ..) =
        start_with_journal(by_stream(), &[said("a", 1, "x"), said("a", 2, "reject"), said("a", 3, "y")])
            .await;
    let report = engine.catch_up(&talk("a")).await.unwrap();
    let verdicts: Vec<_> = report
        .verdicts()
        .map(|verdict| (verdict.version.unwrap(), *verdict.outcome == Outcome::Applied))
        .collect();
    assert_eq!(verdicts, [(1, true), (2, false), (3, true)]);
    assert_eq!(engine.catch_up(&talk("a")).await.unwrap().verdicts().count(), 0);
}
