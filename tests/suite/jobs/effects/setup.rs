//! A fold and views that emit mail.

use std::sync::Arc;

use rowfold::store::Store;
use rowfold::{
    BoxError, Effects, Engine, EngineBuilder, Event, Fold, FoldSpec, Item, Key, Schedule, Step, StreamId,
    View, ViewSpec,
};
use serde::{Deserialize, Serialize};

use crate::jobs::setup::{Mail, Postbox};
use crate::jobs::workers::setup::HOUR;
use crate::support::words::{Said, Sentence, Words};

/// [`Words`], which also mails each word. `a+b` is two mails.
pub struct MailingWords {
    pub declares_effects: bool,
    pub key_prefix: &'static str,
}

pub const MAILING_WORDS: MailingWords = MailingWords { declares_effects: true, key_prefix: "" };

impl Fold for MailingWords {
    type Event = Said;
    type Row = Sentence;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        if self.declares_effects { Words::BY_STREAM.spec().emits() } else { Words::BY_STREAM.spec() }
    }

    fn key(&self, stream: &StreamId) -> Option<Key> {
        Some(Key::new(format!("{}{}", self.key_prefix, stream.id())))
    }

    fn initial(&self, first: &Event<Said>) -> Sentence {
        Words::BY_STREAM.initial(first)
    }

    fn evolve(&self, row: Sentence, event: &Event<Said>) -> Result<Step<Sentence>, BoxError> {
        let step = Words::BY_STREAM.evolve(row, event)?;
        Ok(event.data.word.split('+').fold(step, |step, word| step.emit(&Mail(word.into()))))
    }
}

pub fn mailing_engine(postbox: &Postbox, store: Arc<dyn Store>) -> EngineBuilder {
    let erase = |event: &mut Event| event.data = Item::new().with("word", "_").into();
    Engine::builder(postbox.app().fold(MAILING_WORDS).erase(erase), store)
}

pub async fn apply(engine: &Engine, events: &[Event]) {
    engine.apply_batch(events.to_vec()).await.into_result().unwrap();
}

#[derive(Default, Serialize, Deserialize)]
pub struct Stock {
    count: i64,
}

/// Sums the `count` of the table `shelves` into one row, and mails each change of that row.
pub struct Stocks;

impl View for Stocks {
    type Item = Stock;
    type Contribution = i64;
    type Row = Stock;

    fn spec(&self) -> ViewSpec {
        ViewSpec::new("stock", "shelves")
    }

    fn contribute(&self, shelf: Stock) -> Result<Option<(Key, i64)>, BoxError> {
        Ok(Some((Key::single(), shelf.count)))
    }

    fn add(&self, row: &mut Stock, count: &i64) {
        row.count += count;
    }

    fn retract(&self, row: &mut Stock, count: &i64) {
        row.count -= count;
    }

    fn emit(&self, old: Option<&Stock>, new: Option<&Stock>, effects: &mut Effects) {
        effects.emit(&Mail(format!("{:?} to {:?}", old.map(|row| row.count), new.map(|row| row.count))));
    }
}

/// [`Stocks`], which mails each new count an hour later.
pub struct DelayedStocks;

impl View for DelayedStocks {
    type Item = Stock;
    type Contribution = i64;
    type Row = Stock;

    fn spec(&self) -> ViewSpec {
        Stocks.spec()
    }

    fn contribute(&self, shelf: Stock) -> Result<Option<(Key, i64)>, BoxError> {
        Stocks.contribute(shelf)
    }

    fn add(&self, row: &mut Stock, count: &i64) {
        Stocks.add(row, count);
    }

    fn retract(&self, row: &mut Stock, count: &i64) {
        Stocks.retract(row, count);
    }

    fn emit(&self, _: Option<&Stock>, new: Option<&Stock>, effects: &mut Effects) {
        effects.schedule(&Mail(new.map_or(0, |row| row.count).to_string()), Schedule::new().delay(HOUR));
    }
}
