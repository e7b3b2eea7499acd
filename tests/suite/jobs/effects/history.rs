//! A new fold can pass over history, or take it without effects.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::{Backfill, State};
use rowfold::journal::{Journal, MemoryJournal};
use rowfold::store::MemoryStore;
use rowfold::{App, BoxError, Engine, Event, Fold, FoldSpec, Item, Key, Start, Step, StreamId};
use serde::{Deserialize, Serialize};

use crate::jobs::setup::{Mail, Postbox};
use crate::jobs::workers::setup::Clock;
use crate::support::assert_has;
use crate::support::stores::on_every_store;
use crate::support::words::{Said, said};

/// Counts a talk's words, and mails each. The function completes its spec.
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

/// Two old talks, of which one goes on after the fold is added. Gives the counts, and the mails.
async fn add_to_history(greeter: fn(FoldSpec) -> FoldSpec, counts: &[u64], state: State) {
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
        assert_eq!(start().await.status().await.unwrap()[0].state, state);
        let (first, second) = (append("a", 2, "first").await, append("a", 3, "second").await);

        // A restart does not move the start, and an event that is read to fill a gap is not taken for history.
        let engine = start().await;
        for batch in [vec![second], vec![first], old.into()] {
            engine.apply_batch(batch).await.into_result().unwrap();
        }
        let _ = engine.backfill("greeted", &Backfill::default()).await.unwrap();
        assert_eq!(postbox.texts(), ["first", "second"]);
        assert!(engine.verify("greeted", Duration::ZERO).await.unwrap().is_clean());
        assert_eq!(engine.rebuild("greeted", None).await.unwrap().unchecked, 0);
        let rows = Vec::from_iter(counts.iter().map(|count| Item::new().with("count", *count)));
        assert_eq!((engine.rows("greeted").await.unwrap(), postbox.texts().len()), (rows, 0));
    })
    .await;
}

#[tokio::test]
async fn a_fold_that_starts_now_passes_over_history() {
    add_to_history(|spec| spec.emits().start(Start::Now), &[2], State::Live).await;
}

#[tokio::test]
async fn a_fold_that_emits_from_now_catches_up_in_silence() {
    add_to_history(|spec| spec.emits_from(Start::Now), &[3, 1], State::Incomplete).await;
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
