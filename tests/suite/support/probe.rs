//! A store that lets a test step into each commit, and a small table and fold to run on it.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use rowfold::source::{SourceItem, SourceTables};
use rowfold::store::{Address, Commit, Limits, Page, Range, Record, Segment, Space, Store, Write};
use rowfold::{BoxError, Event, Fold, FoldSpec, Item, Key, KeyedBy, Result, Step, StreamId};
use serde::{Deserialize, Serialize};

type Hook = dyn Fn(Arc<dyn Store>, Vec<Write>) -> BoxFuture<'static, Result<Commit>> + Send + Sync;

pub struct Probe {
    store: Arc<dyn Store>,
    limits: Limits,
    commit: Box<Hook>,
}

pub fn probe<F: Future<Output = Result<Commit>> + Send + 'static>(
    store: Arc<dyn Store>,
    limits: Limits,
    commit: impl Fn(Arc<dyn Store>, Vec<Write>) -> F + Send + Sync + 'static,
) -> Arc<Probe> {
    Arc::new(Probe { store, limits, commit: Box::new(move |store, writes| Box::pin(commit(store, writes))) })
}

#[async_trait]
impl Store for Probe {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn provision(&self) -> Result<()> {
        self.store.provision().await
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        self.store.get(addresses).await
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        self.store.range(range).await
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        self.store.list(space, owner, cursor).await
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        (self.commit)(self.store.clone(), writes.to_vec()).await
    }
}

/// A source table that never changes, keyed by `id`.
pub struct Things(pub Vec<Item>);

#[async_trait]
impl SourceTables for Things {
    async fn key_names(&self, _: &str) -> Result<Vec<String>> {
        Ok(vec!["id".into()])
    }

    async fn get(&self, _: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        Ok(keys
            .iter()
            .map(|keys| self.0.iter().find(|thing| thing.get("id") == keys.get("id")).cloned())
            .collect())
    }

    async fn scan(&self, _: &str, segment: Segment, _: Option<&str>, _: usize) -> Result<Page<SourceItem>> {
        let things =
            self.0.iter().filter(|thing| segment.holds(thing.get("id").unwrap().to_string().as_bytes()));
        Ok(Page {
            items: things.filter_map(|thing| SourceItem::new(thing.clone(), &["id"])).collect(),
            next: None,
        })
    }
}

/// A source table that was emptied after its scan had read these.
pub struct Emptied(pub Things);

#[async_trait]
impl SourceTables for Emptied {
    async fn key_names(&self, table: &str) -> Result<Vec<String>> {
        self.0.key_names(table).await
    }

    async fn get(&self, _: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        Ok(vec![None; keys.len()])
    }

    async fn scan(
        &self,
        table: &str,
        segment: Segment,
        at: Option<&str>,
        most: usize,
    ) -> Result<Page<SourceItem>> {
        self.0.scan(table, segment, at, most).await
    }
}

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

pub async fn sentences(engine: &rowfold::Engine) -> Vec<String> {
    engine
        .rows("words")
        .await
        .unwrap()
        .iter()
        .map(|row| row.get("text").unwrap().as_str().unwrap().into())
        .collect()
}
