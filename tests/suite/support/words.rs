//! The fold that most tests run. It joins words, so a lost, repeated or reordered event shows in its row.

use std::sync::Arc;

use rowfold::journal::{Journal, MemoryJournal};
use rowfold::store::MemoryStore;
use rowfold::{App, BoxError, Engine, Event, Fold, FoldSpec, Item, Key, KeyedBy, Result, Step, StreamId};
use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Said {
    pub word: String,
}

#[derive(Serialize, Deserialize)]
pub struct Sentence {
    text: String,
}

/// Joins the words of `talk` streams, so that a row shows their order. `key` picks the row.
pub struct Words<K>(pub fn(&K) -> Option<Key>);

impl Words<StreamId> {
    pub const BY_STREAM: Self = Self(|stream| Some(Key::new(stream.id())));
}

impl<K: KeyedBy<Said> + 'static> Fold for Words<K> {
    type Event = Said;
    type Row = Sentence;
    type KeyedBy = K;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("words").events("talk", ["Said"])
    }

    fn key(&self, by: &K) -> Option<Key> {
        self.0(by)
    }

    fn initial(&self, _: &Event<Said>) -> Sentence {
        Sentence { text: String::new() }
    }

    fn evolve(&self, row: Sentence, event: &Event<Said>) -> Result<Step<Sentence>, BoxError> {
        match &*event.data.word {
            "fail" => Err("it failed".into()),
            "panic" => panic!("it panicked"),
            "reject" => Ok(Step::reject("not that word")),
            "remove" => Ok(Step::Remove),
            word => Ok(Step::Keep(Sentence { text: row.text + word })),
        }
    }
}

pub fn talk(id: impl ToString) -> StreamId {
    StreamId::new("talk", id.to_string())
}

pub fn said(id: impl ToString, version: u64, word: &str) -> Event {
    Event::new(talk(id), version, "Said", Item::new().with("word", word))
}

/// The text of each row of [`Words`], in key order.
pub async fn sentences(engine: &rowfold::Engine) -> Vec<String> {
    engine
        .rows("words")
        .await
        .unwrap()
        .iter()
        .map(|row| row.get("text").unwrap().as_str().unwrap().into())
        .collect()
}

/// An engine in memory whose journal holds `history`. None of those events is applied yet.
pub async fn start_with_journal(
    app: App,
    history: &[Event],
) -> (Engine, Arc<MemoryStore>, Arc<MemoryJournal>) {
    let store = Arc::new(MemoryStore::new());
    let journal = Arc::new(MemoryJournal::default());
    let engine = Engine::builder(app, store.clone()).journal(journal.clone()).start().await.unwrap();
    journal.append(history).await.unwrap();
    (engine, store, journal)
}
