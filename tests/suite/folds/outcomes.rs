//! A batch's report gives every input its outcome, and a failure holds up only its own stream.

use rowfold::{ErrorKind, Event, Outcome, Value};

use super::setup::{by_stream, outcomes};
use crate::support::assert_has;
use crate::support::words::{said, sentences, start_with_journal, talk};

#[tokio::test]
async fn the_report_gives_each_event_its_outcome() {
    let (engine, ..) = start_with_journal(by_stream(), &[]).await;
    let unknown = Event::new(talk("a"), 3, "Invented", Value::Null);
    let report = engine
        .apply_batch([
            said("a", 4, "y"),
            said("a", 1, "x"),
            said("a", 2, "reject"),
            unknown,
            said("a", 1, "x"),
        ])
        .await;
    let expected = [
        Outcome::Applied,
        Outcome::Applied,
        Outcome::Rejected("not that word".into()),
        Outcome::Ignored,
        Outcome::Duplicate,
    ];
    assert_eq!(outcomes(&report), expected);
    assert_eq!(sentences(&engine).await, ["xy"]);
}

#[tokio::test]
async fn an_error_or_a_panic_stops_only_its_own_stream() {
    let (engine, ..) = start_with_journal(by_stream(), &[]).await;
    let batch = [
        said("a", 1, "x"),
        said("a", 2, "fail"),
        said("b", 1, "panic"),
        said("c", 1, "z"),
        said("a", 3, "y"),
    ];
    let report = engine.apply_batch(batch).await;
    let mut failures: Vec<_> =
        report.failures().map(|(verdict, error)| format!("{verdict}: {error}")).collect();
    failures.sort();
    assert_eq!(
        failures,
        [
            "words: talk#a version 2: it failed",
            "words: talk#a version 3: waits for version 2: it failed",
            "words: talk#b version 1: `evolve` panicked: it panicked",
        ]
    );
    assert_eq!(sentences(&engine).await, ["x", "z"]);
}

#[tokio::test]
async fn only_the_event_that_takes_a_row_past_400_kb_fails_and_the_error_names_the_row() {
    let (engine, ..) = start_with_journal(by_stream(), &[]).await;
    let long = "x".repeat(250_000);
    let report = engine.apply_batch([said("a", 1, &long), said("a", 2, &long), said("b", 1, "y")]).await;
    let (verdict, error) = report.failures().next().unwrap();
    assert_eq!((verdict.input, error.kind(), report.counts().failed), (Some(1), ErrorKind::TooLarge, 1));
    assert_has(error, "`words#a`");
    assert_eq!(sentences(&engine).await, [&long, "y"]);
}
