//! The aggregate that the command tests run.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use rowfold::command::{Aggregate, AggregateSpec, Decision, Request};
use rowfold::{BoxError, Effect, Engine, Event, Result};
use serde::{Deserialize, Serialize};

use crate::support::words::talk;

#[derive(Clone, Serialize, Deserialize)]
pub enum Ask {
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
pub enum Talked {
    Said { word: String },
}

/// An aggregate whose state is its stream's words, joined. It records which of its methods are called.
pub struct Talker {
    spec: AggregateSpec,
    calls: Mutex<Vec<&'static str>>,
}

impl Talker {
    pub fn new() -> Self {
        Self::with(|spec| spec)
    }

    pub fn with(options: impl FnOnce(AggregateSpec) -> AggregateSpec) -> Self {
        Self { spec: options(AggregateSpec::new("talk")), calls: Mutex::default() }
    }

    fn record_call(&self, call: &'static str) {
        self.calls.lock().unwrap().push(call);
    }

    /// The methods that were called since the last call of this or of [`Self::count`].
    pub fn calls(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.calls.lock().unwrap())
    }

    pub fn count(&self, method: &str) -> usize {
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
        self.record_call("evolve");
        let Talked::Said { word } = &event.data;
        text + word
    }

    fn loads(&self, ask: &Ask) -> Vec<String> {
        if let Ask::Quote { from } = ask { vec![from.clone()] } else { Vec::new() }
    }

    fn preprocess(&self, text: &String, ask: Ask) -> Result<Ask, BoxError> {
        self.record_call("preprocess");
        match ask {
            _ if text.ends_with('!') => Err("it has been shouted down".into()),
            Ask::Measure => Ok(Ask::Say { words: text.len().to_string() }),
            Ask::Roll { number } => Ok(Ask::Say { words: number.to_string() }),
            ask => Ok(ask),
        }
    }

    fn invariants(&self, text: &String, _: &Ask) -> Result<(), BoxError> {
        self.record_call("invariants");
        if text.ends_with('.') { Err("the talk is over".into()) } else { Ok(()) }
    }

    fn decide(&self, _: &String, ask: &Ask, decision: &mut Decision<'_, Self>) -> Result<(), BoxError> {
        self.record_call("decide");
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

pub fn say(id: &str, words: &str) -> Request<Ask> {
    Request::new(id, Ask::Say { words: words.into() })
}

pub async fn text_of(engine: &Engine, id: &str) -> String {
    engine.load(&Talker::new(), id).await.unwrap().state
}

/// An event of a state-stored [`Talker`], as its outbox delivers it.
#[derive(Serialize, Deserialize)]
pub struct Posted {
    pub stream: String,
    pub version: u64,
    pub event: Talked,
}

impl Effect for Posted {
    const KIND: &str = "posted";
}
