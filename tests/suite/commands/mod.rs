//! Commands: on every journal, in a caller's transaction, and over HTTP.

mod bank;
mod execute;
mod http;
mod storage;

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rowfold::command::{Aggregate, AggregateSpec, Decision, Request};
use rowfold::journal::{Append, DynamoDbJournal, Journal, MemoryJournal, PostgresJournal, SqliteJournal};
use rowfold::store::{MemoryStore, Page};
use rowfold::{App, BoxError, Engine, Error, ErrorKind, Event, Layout, Result, StreamId};
use serde::{Deserialize, Serialize};

use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::probe::{said, talk};

#[derive(Clone, Serialize, Deserialize)]
enum Ask {
    /// Each word is an event. `id:word` goes to another stream.
    Say { words: String },
    /// Says what another stream has said.
    Quote { from: String },
    /// Says how long the text is.
    Measure,
    /// Says a number, which is drawn as the command is read unless it is given.
    Roll {
        #[serde(default = "roll")]
        number: u64,
    },
}

fn roll() -> u64 {
    static ROLLS: AtomicU64 = AtomicU64::new(0);
    ROLLS.fetch_add(1, Relaxed)
}

#[derive(Serialize, Deserialize)]
enum Talked {
    Said { word: String },
}

/// Its state is its stream's words, joined. It notes which of its methods are called.
struct Talker {
    spec: AggregateSpec,
    calls: Mutex<Vec<&'static str>>,
}

impl Talker {
    fn new() -> Self {
        Self::with(|spec| spec)
    }

    fn with(options: impl FnOnce(AggregateSpec) -> AggregateSpec) -> Self {
        Self { spec: options(AggregateSpec::new("talk")), calls: Mutex::default() }
    }

    fn note(&self, call: &'static str) {
        self.calls.lock().unwrap().push(call);
    }

    fn calls(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }

    fn count(&self, method: &str) -> usize {
        self.calls().into_iter().filter(|call| *call == method).count()
    }
}

impl Aggregate for Talker {
    type State = String;
    type Command = Ask;
    type Event = Talked;

    fn spec(&self) -> AggregateSpec {
        self.spec.clone()
    }

    fn initial(&self) -> String {
        String::new()
    }

    fn evolve(&self, text: String, event: &Event<Talked>) -> String {
        self.note("evolve");
        let Talked::Said { word } = &event.data;
        text + word
    }

    fn loads(&self, ask: &Ask) -> Vec<String> {
        if let Ask::Quote { from } = ask { vec![from.clone()] } else { Vec::new() }
    }

    fn preprocess(&self, text: &String, ask: Ask) -> Result<Ask, BoxError> {
        self.note("preprocess");
        match ask {
            _ if text.ends_with('!') => Err("it has been shouted down".into()),
            Ask::Measure => Ok(Ask::Say { words: text.len().to_string() }),
            Ask::Roll { number } => Ok(Ask::Say { words: number.to_string() }),
            ask => Ok(ask),
        }
    }

    fn invariants(&self, text: &String, _: &Ask) -> Result<(), BoxError> {
        self.note("invariants");
        if text.ends_with('.') { Err("the talk is over".into()) } else { Ok(()) }
    }

    fn decide(&self, _: &String, ask: &Ask, decision: &mut Decision<'_, Self>) -> Result<(), BoxError> {
        self.note("decide");
        let words = match ask {
            Ask::Say { words } => words,
            Ask::Quote { from } => decision.state_of(from).unwrap(),
            _ => panic!("it was not preprocessed"),
        };
        for word in words.split_whitespace() {
            assert_ne!(word, "panic");
            let (id, word) = word.split_once(':').unwrap_or((decision.stream().id(), word));
            decision.emit_to(talk(id), &Talked::Said { word: word.into() });
        }
        Ok(())
    }
}

fn say(id: &str, words: &str) -> Request<Ask> {
    Request::new(id, Ask::Say { words: words.into() })
}

/// A journal in which a rival gets in just before a commit, or the reply to one is lost.
struct Meddled {
    journal: Arc<dyn Journal>,
    /// The streams that the rival appends `x` to, one before each commit.
    rivals: Mutex<Vec<&'static str>>,
    lost_replies: AtomicU64,
    is_down: AtomicBool,
}

impl Meddled {
    fn rivals(&self, id: &'static str, count: usize) {
        *self.rivals.lock().unwrap() = vec![id; count];
    }
}

#[async_trait]
impl Journal for Meddled {
    async fn provision(&self) -> Result<()> {
        self.journal.provision().await
    }

    async fn read(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        self.journal.read(stream, versions, limit).await
    }

    async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>> {
        self.journal.last_version(stream).await
    }

    async fn receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.journal.receipt(key).await
    }

    async fn commit(&self, append: &Append<'_>) -> Result<()> {
        if self.is_down.load(Relaxed) {
            return Err(Error::new(ErrorKind::Unavailable, "it timed out"));
        }
        let rival = self.rivals.lock().unwrap().pop();
        if let Some(id) = rival {
            self.journal
                .append(&[said(id, self.last_version(&talk(id)).await?.unwrap_or(0) + 1, "x")])
                .await?;
        }
        self.journal.commit(append).await?;
        match self.lost_replies.swap(0, Relaxed) {
            0 => Ok(()),
            _ => Err(Error::new(ErrorKind::Unavailable, "the reply was lost")),
        }
    }

    async fn rewrite(&self, events: &[Event]) -> Result<()> {
        self.journal.rewrite(events).await
    }

    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>> {
        self.journal.streams(cursor).await
    }
}

async fn engine_on(app: App, journal: Arc<dyn Journal>) -> (Engine, Arc<Meddled>) {
    let journal = Arc::new(Meddled {
        journal,
        rivals: Mutex::default(),
        lost_replies: 0.into(),
        is_down: false.into(),
    });
    let builder = Engine::builder(app, Arc::new(MemoryStore::new())).journal(journal.clone());
    (builder.provision().fold_after_commands().start().await.unwrap(), journal)
}

async fn in_memory(app: App) -> (Engine, Arc<Meddled>) {
    engine_on(app, Arc::new(MemoryJournal::default())).await
}

async fn on_every_journal(test: impl AsyncFn(&Engine, &Meddled)) {
    let (folder, cluster, dynamo, layout) =
        (tempfile::tempdir().unwrap(), Cluster::start(), Dynamo::start(), Layout::default());
    let journals: [Arc<dyn Journal>; 4] = [
        Arc::new(MemoryJournal::default()),
        Arc::new(SqliteJournal::open(folder.path().join("events.db"), &layout).unwrap()),
        Arc::new(DynamoDbJournal::new(dynamo.client(), &dynamo.table("events"), &layout)),
        Arc::new(PostgresJournal::new(cluster.postgres(), &App::new())),
    ];
    for journal in journals {
        let (engine, journal) =
            engine_on(App::new().fold(crate::support::probe::Words::BY_STREAM), journal).await;
        Box::pin(test(&engine, &journal)).await;
    }
}

async fn text_of(engine: &Engine, id: &str) -> String {
    engine.load(&Talker::new(), id).await.unwrap().state
}
