//! The suite that every [`Journal`] must pass. It panics at the first promise that is broken.
#![allow(clippy::unwrap_used, reason = "a test suite reports by panicking")]

use futures_util::future::join_all;

use super::{Append, Journal};
use crate::{ErrorKind, Event, Item, Number, StreamId};

/// Runs the whole suite on an empty journal whose streams start at `first`.
pub async fn run(journal: &dyn Journal, first: u64) {
    journal.provision().await.unwrap();
    journal.provision().await.unwrap();
    events_come_back_exactly(journal, first).await;
    appends_are_atomic_and_leave_no_gap(journal, first).await;
    reads_keep_to_their_bounds(journal, first).await;
    one_racing_append_wins(journal, first).await;
    conditions_and_receipts_commit_with_the_events(journal, first).await;
    streams_are_listed_once(journal, first).await;
}

fn stream(id: &str) -> StreamId {
    StreamId::new("suite", id)
}

fn event(id: &str, version: u64) -> Event {
    Event::new(stream(id), version, "Happened", Item::new().with("version", version))
}

async fn versions(journal: &dyn Journal, id: &str) -> Vec<u64> {
    journal.read(&stream(id), 0..=u64::MAX, 100).await.unwrap().iter().map(|event| event.version).collect()
}

async fn events_come_back_exactly(journal: &dyn Journal, first: u64) {
    let long: Number = "0.12345678901234567890123456789012345678".parse().unwrap();
    let mut written = Event::new(
        stream("a#'b é"),
        first,
        "It's \"odd\"",
        Item::new().with("long", long).with("text", "\0"),
    );
    written.meta = Item::new().with("by", "suite");
    written.at = Some("2026-01-02T03:04:05.678912345Z".parse().unwrap());
    written.schema_version = 3;
    [written.id, written.command_id, written.cause_id, written.correlation_id] =
        ["a", "b\0", "c", "d"].map(|id| Some(id.into()));
    journal.append(std::slice::from_ref(&written)).await.unwrap();
    assert_eq!(journal.read(&written.stream, 0..=9, 9).await.unwrap(), [written.clone()]);

    let erased = Event { is_erased: true, ..Event::new(written.stream, first, "Erased", Item::new()) };
    journal.rewrite(&[erased.clone(), Event { version: first + 1, ..erased.clone() }]).await.unwrap();
    assert_eq!(journal.read(&erased.stream, 0..=9, 9).await.unwrap(), [erased]);
}

async fn appends_are_atomic_and_leave_no_gap(journal: &dyn Journal, first: u64) {
    let refusal = async |events: &[Event]| journal.append(events).await.unwrap_err().kind();
    journal.append(&[]).await.unwrap();
    assert_eq!(refusal(&[event("x", first + 1)]).await, ErrorKind::WrongVersion);
    journal.append(&[event("x", first), event("y", first), event("x", first + 1)]).await.unwrap();
    assert_eq!(refusal(&[event("y", first + 1), event("x", first + 1)]).await, ErrorKind::WrongVersion);
    assert_eq!(refusal(&[event("y", first + 1), event("x", first + 3)]).await, ErrorKind::WrongVersion);
    assert_eq!(refusal(&[event("y", first + 1), event("y", first + 3)]).await, ErrorKind::Misuse);
    let huge = Event::new(stream("y"), first + 1, "Happened", "x".repeat(500_000));
    assert_eq!(refusal(&[huge]).await, ErrorKind::TooLarge);
    assert_eq!(
        (versions(journal, "x").await, versions(journal, "y").await),
        (vec![first, first + 1], vec![first])
    );
}

async fn reads_keep_to_their_bounds(journal: &dyn Journal, first: u64) {
    journal.append(&(first..=25).map(|version| event("long", version)).collect::<Vec<_>>()).await.unwrap();
    let (mut next, mut seen) = (8, Vec::new());
    loop {
        let page = journal.read(&stream("long"), next..=21, 4).await.unwrap();
        assert!(page.len() <= 4);
        let Some(last) = page.last() else { break };
        next = last.version + 1;
        seen.extend(page);
    }
    assert_eq!(seen, (8..=21).map(|version| event("long", version)).collect::<Vec<_>>());
    assert!(versions(journal, "lon").await.is_empty());
}

async fn one_racing_append_wins(journal: &dyn Journal, first: u64) {
    let results = join_all((0..8).map(async |_| journal.append(&[event("race", first)]).await)).await;
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
}

async fn conditions_and_receipts_commit_with_the_events(journal: &dyn Journal, first: u64) {
    let commit = async |events: &[Event], unchanged: &[(StreamId, u64)], key| {
        let append = Append { events, unchanged, receipt: Some((key, b"\0body")) };
        journal.commit(&append).await.map_err(|error| error.kind())
    };
    let events = [event("y", first + 1)];
    for (id, next) in [("x", first + 1), ("x", first + 3), ("none", first + 1)] {
        assert_eq!(commit(&events, &[(stream(id), next)], "a").await, Err(ErrorKind::WrongVersion));
    }
    assert_eq!(journal.receipt("a").await.unwrap(), None);
    assert_eq!(commit(&events, &[(stream("x"), first + 2), (stream("none"), first)], "a").await, Ok(()));
    assert_eq!(commit(&[event("y", first + 2)], &[], "a").await, Err(ErrorKind::WrongVersion));
    assert_eq!(commit(&[], &[], "b").await, Ok(()));
    assert_eq!(journal.receipt("b").await.unwrap().unwrap(), b"\0body");
    for (id, last) in [("y", Some(first + 1)), ("long", Some(25)), ("none", None)] {
        assert_eq!(journal.last_version(&stream(id)).await.unwrap(), last);
    }
}

async fn streams_are_listed_once(journal: &dyn Journal, first: u64) {
    let padded = |id: &str, version| Event::new(stream(id), version, "Happened", "x".repeat(600));
    let ids: Vec<_> = (0..1100).map(|n| format!("many{n}")).collect();
    for chunk in ids.chunks(50) {
        journal
            .append(
                &chunk.iter().flat_map(|id| [padded(id, first), padded(id, first + 1)]).collect::<Vec<_>>(),
            )
            .await
            .unwrap();
    }
    let (mut cursor, mut seen) = (None, Vec::new());
    loop {
        let page = journal.streams(cursor.as_deref()).await.unwrap();
        seen.extend(page.items);
        cursor = page.next;
        if cursor.is_none() {
            break;
        }
    }
    let mut expected: Vec<_> =
        ids.iter().map(String::as_str).chain(["a#'b é", "x", "y", "long", "race"]).map(stream).collect();
    seen.sort();
    expected.sort();
    assert!(seen == expected, "listed {} streams of {}", seen.len(), expected.len());
}
