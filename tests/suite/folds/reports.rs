//! What a detailed report says of rows and of events that nothing took, and how hard a batch tries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use rowfold::store::{Commit, Found, Limits, MemoryStore};
use rowfold::{App, Engine, Error, ErrorKind, Event, Item, Layout, StreamId};

use crate::jobs::effects::history::Greeter;
use crate::support::probe::probe;
use crate::support::stores::on_every_store;
use crate::support::words::{Words, said, talk};
use crate::support::{assert_has, inputs, record};

#[tokio::test]
async fn a_detailed_report_gives_rows_with_their_effects_and_hands_back_what_nothing_took() {
    on_every_store(async |store| {
        let app = App::new().fold(Words::BY_STREAM).fold(Greeter(|spec| spec.emits()));
        let engine = Engine::builder(app, store).detailed_reports().start().await.unwrap();
        let untaken = [
            Event::new(talk("a"), 3, "Coughed", Item::new()),
            Event::new(StreamId::new("song", "1"), 1, "Sung", Item::new()),
        ];
        let events = [said("a", 1, "x"), said("a", 2, "y"), said("b", 1, "z"), said("b", 2, "remove")];
        let written = |event| record("events", "INSERT", 1, &Layout::default().write(event));
        let mut batch = Vec::from_iter(events.iter().cloned().map(Into::into));
        batch.push(untaken[0].clone().into());
        batch.extend(inputs(&[written(&untaken[1])]));

        let report = engine.apply_batch(batch.clone()).await;
        let mut rows = Vec::from_iter(report.rows().map(|row| {
            let effects = Vec::from_iter(row.effects.iter().map(|(kind, data)| format!("{kind} {data}")));
            let state = row.state.as_ref().map(Item::to_string).unwrap_or_default();
            format!("{} {} {state} {} [{}]", row.projection, row.key, row.is_removed, effects.join(", "))
        }));
        rows.sort();
        let expected = [
            r#"greeted greeted#a {"count":2} false [mail "x", mail "y"]"#,
            r#"greeted greeted#b {"count":2} false [mail "z", mail "remove"]"#,
            r#"words words#a {"text":"xy"} false []"#,
            "words words#b  true []",
        ];
        assert_eq!(rows, expected);
        assert_eq!(Vec::from_iter(report.untaken().cloned()), untaken);

        let again = engine.apply_batch(batch).await;
        assert_eq!((again.rows().count(), Vec::from_iter(again.untaken().cloned())), (0, untaken.into()));
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn retries_of_faults_and_of_conflicts_are_as_many_as_asked_for() {
    for (is_a_fault, retries) in [(true, 0), (true, 9), (false, 0), (false, 3)] {
        let tries = Arc::new(AtomicU32::new(0));
        let counted = tries.clone();
        let store = probe(Arc::new(MemoryStore::new()), Limits::DYNAMODB, move |_, _| {
            counted.fetch_add(1, Relaxed);
            let lost = Commit::Conflict(vec![(0, Found::Unknown)]);
            async move { if is_a_fault { Err(Error::new(ErrorKind::Unavailable, "down")) } else { Ok(lost) } }
        });
        let builder = Engine::builder(App::new().fold(Words::BY_STREAM), store);
        let builder = if is_a_fault { builder.retries(retries) } else { builder.conflict_retries(retries) };
        let error = builder.start().await.unwrap().apply(said("a", 1, "x")).await.into_result().unwrap_err();
        assert_eq!(error.kind(), if is_a_fault { ErrorKind::Unavailable } else { ErrorKind::Contended });
        // A new row is first written unread, and a wrong guess is no lost race.
        assert_eq!(tries.load(Relaxed), retries + if is_a_fault { 1 } else { 2 });
    }
}

#[tokio::test(start_paused = true)]
async fn no_more_commits_run_at_once_than_asked_for() {
    let counts = Arc::new([AtomicU32::new(0), AtomicU32::new(0)]);
    let counted = counts.clone();
    let store = probe(Arc::new(MemoryStore::new()), Limits::DYNAMODB, move |store, writes| {
        let counts = counted.clone();
        async move {
            let [running, most] = &*counts;
            most.fetch_max(running.fetch_add(1, Relaxed) + 1, Relaxed);
            tokio::time::sleep(Duration::from_millis(10)).await;
            running.fetch_sub(1, Relaxed);
            store.commit(&writes).await
        }
    });
    let builder =
        |commits| Engine::builder(App::new().fold(Words::BY_STREAM), store.clone()).concurrency(commits);
    assert_has(builder(0).start().await.unwrap_err(), "concurrency");
    let report = builder(3).start().await.unwrap().apply_batch((0..20).map(|id| said(id, 1, "x"))).await;
    assert_eq!((report.counts().applied, counts[1].load(Relaxed)), (20, 3));
}
