//! A rebuild refolds rows with the current code, but only as far as each stream's checkpoint. Later events
//! must take the live path, or their effects would be lost.

use std::time::Duration;

use rowfold::history::Audit;
use rowfold::store::{Action, Address, Expect, Record, Space, Store, Write};
use rowfold::{App, Engine, Event, Item, Key, StreamId};

use crate::support::assert_has;
use crate::support::words::{Said, Words, said, sentences, start_with_journal, talk};

/// Applies all but the last of four events with the app `before`, and then rebuilds with the app `after`.
async fn rebuilt(before: App, after: App, stream: Option<&StreamId>) -> (Engine, Audit) {
    let history = [said("a", 1, "x"), said("a", 2, "y"), said("b", 1, "z"), said("a", 3, "!")];
    let (engine, store, journal) = start_with_journal(before, &history).await;
    engine.apply_batch(history[..3].to_vec()).await.into_result().unwrap();
    let engine = Engine::builder(after, store).journal(journal).start().await.unwrap();
    let audit = engine.rebuild("words", stream).await.unwrap();
    (engine, audit)
}

#[tokio::test]
async fn a_rebuild_moves_and_removes_rows_but_takes_no_new_event() {
    let moved = Words::<StreamId>(|stream| (stream.id() == "a").then(|| Key::new("moved")));
    let (engine, _) = rebuilt(App::new().fold(Words::BY_STREAM), App::new().fold(moved), None).await;
    assert_eq!(sentences(&engine).await, ["xy"]);
    assert_eq!(engine.apply(said("a", 3, "!")).await.counts().applied, 1);
    assert_eq!(sentences(&engine).await, ["xy!"]);
    assert!(engine.verify("words", Duration::ZERO).await.unwrap().is_clean());
}

#[tokio::test]
async fn a_shared_row_is_refolded_from_all_its_streams() {
    let keyed = |key| App::new().fold(Words::<Event<Said>>(key));
    let (engine, audit) = rebuilt(
        keyed(|event| Some(Key::new(event.stream.id()))),
        keyed(|event| Some(Key::new(event.version))),
        None,
    )
    .await;
    assert_eq!((sentences(&engine).await, audit.drifted), (vec!["xz".into(), "y".into()], 4));
    let (engine, _) =
        rebuilt(keyed(|_| None), keyed(|event| Some(Key::new(event.version))), Some(&talk("b"))).await;
    assert_eq!(sentences(&engine).await, ["xz"]);
    assert_eq!(engine.state_at("words", &talk("a"), 2).await.unwrap(), Some(Item::new().with("text", "y")));
}

#[tokio::test]
async fn a_rebuild_of_one_stream_is_refused_until_a_damaged_entry_is_repaired() {
    let (engine, store, _) = start_with_journal(
        App::new().fold(Words::<Event<Said>>(|_| Some(Key::single()))),
        &[said("a", 1, "x")],
    )
    .await;
    engine.catch_up(&talk("a")).await.unwrap().into_result().unwrap();
    let damaged = Action::Put(Record { owner: "streams".into(), ..Record::default() }.into());
    let address = Address::new(Space::State, "stream#talk#a", "#");
    let _ = store.commit(&[Write { address, expect: Expect::Anything, action: damaged }]).await.unwrap();
    assert_has(engine.rebuild("words", Some(&talk("b"))).await.unwrap_err(), "run `rowfold repair` first");
    assert_eq!(engine.repair("words").await.unwrap().refused, 0);
    assert_eq!(sentences(&engine).await, ["x"]);
}

#[tokio::test]
async fn a_rebuild_of_a_stream_with_no_row_is_refused() {
    let (engine, ..) = start_with_journal(App::new().fold(Words::BY_STREAM), &[]).await;
    assert_has(engine.rebuild("words", Some(&talk("b"))).await.unwrap_err(), "has no row");
}
