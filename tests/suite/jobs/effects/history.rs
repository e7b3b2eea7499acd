//! A new fold can pass over history, or take it without effects.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::{Backfill, State};
use rowfold::journal::{Journal, MemoryJournal};
use rowfold::store::MemoryStore;
use rowfold::time::Timestamp;
use rowfold::{App, BoxError, Engine, Event, Fold, FoldSpec, Item, Key, Layout, Start, Step, StreamId};
use serde::{Deserialize, Serialize};

use crate::jobs::setup::{Mail, Postbox};
use crate::jobs::workers::setup::Clock;
use crate::support::stores::{on_every_store, with_every_journal};
use crate::support::words::{Said, said};
use crate::support::{assert_has, inputs, record};

/// Counts a talk's words, and mails each. The function completes its spec.
#[derive(Clone, Copy)]
pub struct Greeter(pub fn(FoldSpec) -> FoldSpec);

#[derive(Serialize, Deserialize)]
pub struct Greeted {
    count: u64,
}

impl Fold for Greeter {
    type Event = Said;
    type Row = Greeted;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        self.0(FoldSpec::new("greeted").events("talk", ["Said"]))
    }

    fn key(&self, stream: &StreamId) -> Option<Key> {
        Some(Key::new(stream.id()))
    }

    fn initial(&self, _: &Event<Said>) -> Greeted {
        Greeted { count: 0 }
    }

    fn evolve(&self, Greeted { count }: Greeted, event: &Event<Said>) -> Result<Step<Greeted>, BoxError> {
        Ok(Step::Keep(Greeted { count: count + 1 }).emit(&Mail(event.data.word.clone())))
    }
}

/// Two old talks. One goes on after the fold is added, and a third begins whose event a worker without the fold takes.
async fn add_to_history(greeter: fn(FoldSpec) -> FoldSpec, counts: &[u64]) {
    on_every_store(async |store| {
        let (clock, postbox, journal) =
            (Clock::default(), Postbox::default(), Arc::new(MemoryJournal::default()));
        let append = async |id: &str, version, word: &str| {
            let mut event = said(id, version, word);
            event.at = Some(clock.now());
            journal.append(std::slice::from_ref(&event)).await.unwrap();
            clock.pass(10);
            event
        };
        let start = async || {
            let builder = clock.builder(postbox.app().fold(Greeter(greeter)), store.clone());
            builder.journal(journal.clone()).start().await.unwrap()
        };
        let old = [append("a", 1, "old").await, append("b", 1, "old").await];
        assert_eq!(start().await.status().await.unwrap()[0].state, State::Incomplete);
        let (first, second) = (append("a", 2, "first").await, append("a", 3, "second").await);

        // A restart does not move the start, and an event that is read to fill a gap is not taken for history.
        let engine = start().await;
        for batch in [vec![second], vec![first], old.into()] {
            engine.apply_batch(batch).await.into_result().unwrap();
        }
        append("c", 1, "missed").await;
        assert_eq!(engine.backfill_all(&[], &Backfill::default()).await.unwrap().len(), 1);
        assert_eq!(postbox.texts(), ["first", "second", "missed"]);
        assert!(engine.verify("greeted", Duration::ZERO).await.unwrap().is_clean());
        assert_eq!(engine.rebuild("greeted", None).await.unwrap().unchecked, 0);
        let rows = Vec::from_iter(counts.iter().map(|count| Item::new().with("count", *count)));
        assert_eq!((engine.rows("greeted").await.unwrap(), postbox.texts().len()), (rows, 0));
    })
    .await;
}

#[tokio::test]
async fn a_fold_that_starts_now_passes_over_history() {
    add_to_history(|spec| spec.emits().start(Start::Now), &[2, 1]).await;
}

#[tokio::test]
async fn a_fold_that_emits_from_now_catches_up_in_silence() {
    add_to_history(|spec| spec.emits_from(Start::Now), &[3, 1, 1]).await;
}

#[tokio::test]
async fn a_start_at_a_time_goes_by_the_times_that_each_journal_and_a_stream_record_give() {
    const START: Timestamp = Timestamp::constant(1_800_000_000, 0);
    let at = |version, word, millis| {
        let mut event = said("a", version, word);
        event.at = Timestamp::from_millisecond(START.as_millisecond() + millis).ok();
        event
    };
    let events = [at(1, "old", -1), at(2, "first", 0), at(3, "second", 1)];
    let records = events
        .each_ref()
        .map(|event| record("events", "INSERT", event.version, &Layout::default().write(event)));
    with_every_journal(async |journal| {
        journal.provision().await.unwrap();
        journal.append(&events).await.unwrap();
        // With the last record alone, the others are read from the journal.
        for delivered in [&records[..], &records[2..]] {
            let postbox = Postbox::default();
            let app = postbox.app().fold(Greeter(|spec| spec.emits().start(Start::At(START))));
            let engine = Engine::builder(app, Arc::new(MemoryStore::new())).journal(journal.clone());
            let engine = engine.start().await.unwrap();
            engine.apply_batch(inputs(delivered)).await.into_result().unwrap();
            assert_eq!(postbox.texts(), ["first", "second"]);
        }
    })
    .await;
}

#[tokio::test]
async fn an_event_with_no_time_is_not_guessed_at_and_a_start_cannot_be_changed() {
    let store = Arc::new(MemoryStore::new());
    let start =
        async |greeter| Engine::builder(App::new().fold(Greeter(greeter)), store.clone()).start().await;
    let engine =
        start(|spec| spec.emits().start(Start::At("2020-01-01T00:00:00Z".parse().unwrap()))).await.unwrap();
    assert_has(engine.apply(said("a", 1, "x")).await.into_result().unwrap_err(), "has no time");
    assert_eq!(
        (engine.rows("greeted").await.unwrap().len(), engine.job_counts().await.unwrap().waiting),
        (0, 0)
    );
    assert_has(start(|spec| spec.emits()).await.unwrap_err(), "different definition");
}

#[tokio::test]
async fn history_is_handed_back_each_time_and_forget_may_not_move_an_event_into_it() {
    let (clock, journal) = (Clock::default(), Arc::new(MemoryJournal::default()));
    let app = App::new().fold(Greeter(|spec| spec.emits().start(Start::Now)));
    let app = app.erase(|event| event.at = (event.stream.id() == "a").then_some(Timestamp::UNIX_EPOCH));
    let builder = clock.builder(app, Arc::new(MemoryStore::new())).journal(journal.clone());
    let engine = builder.detailed_reports().start().await.unwrap();
    let events = [("old", Timestamp::UNIX_EPOCH), ("a", clock.now()), ("b", clock.now())].map(|(id, at)| {
        let mut event = said(id, 1, "x");
        event.at = Some(at);
        event
    });
    journal.append(&events).await.unwrap();
    for _ in 0..2 {
        assert_eq!(Vec::from_iter(engine.apply_batch(events.clone()).await.untaken()), [&events[0]]);
    }
    for (event, cause) in events[1..].iter().zip(["cross the fold's start", "has no time"]) {
        assert_has(engine.forget(&event.stream).await.unwrap_err(), cause);
        assert_eq!(journal.read(&event.stream, 1..=1, 1).await.unwrap(), std::slice::from_ref(event));
    }
}

#[tokio::test]
async fn forget_checks_the_erased_form_of_an_event_that_has_no_time() {
    let journal = Arc::new(MemoryJournal::default());
    let app =
        App::new().fold(Greeter(|spec| spec.emits_from(Start::Now))).erase(|event| event.data = 7.into());
    let engine =
        Engine::builder(app, Arc::new(MemoryStore::new())).journal(journal.clone()).start().await.unwrap();
    let events = [said("a", 1, "x")];
    journal.append(&events).await.unwrap();
    assert_has(engine.forget(&events[0].stream).await.unwrap_err(), "could no longer be read");
    assert_eq!(journal.read(&events[0].stream, 1..=1, 1).await.unwrap(), events);
}
