//! The application's side: a table and a journal that change, and the feed that this makes.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard};

use async_trait::async_trait;
use rowfold::journal::{Append, Journal, MemoryJournal};
use rowfold::source::{SourceItem, SourceTables};
use rowfold::store::{Page, Segment};
use rowfold::{Change, ChangeKind, Engine, Error, ErrorKind, Event, Input, Item, OnPoison, Result, StreamId};
use serde_json::json;
use tokio::time::Instant;

use crate::dice::Dice;
use crate::faults::FaultyStore;
use crate::jobs::{self, Inbox};
use crate::model::{Code, Data, ERASED, Happening, Thing, Truth};

pub struct World {
    pub dice: Arc<Dice>,
    pub store: Arc<FaultyStore>,
    pub journal: Arc<MemoryJournal>,
    pub on_poison: OnPoison,
    born: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
pub struct State {
    pub truth: Truth,
    /// What new workers start with.
    pub code: Code,
    /// Every record so far, and those of them that have not been acknowledged.
    pub feed: Vec<Input>,
    pub pending: Vec<usize>,
    pub in_flight: usize,
    pub sequence: u128,
    pub stream_number: u32,
    pub is_kinesis: bool,
    /// By how many seconds the stream's clock is ahead. With `None`, its records have no creation times.
    pub stream_clock: Option<i64>,
    /// Whether items may expire. A kept expiry cannot be made up for if its record is lost.
    pub has_ttl: bool,
    pub inbox: Inbox,
    engines: u64,
}

fn time_since(born: Instant) -> jiff::Timestamp {
    jiff::Timestamp::from_second(1_800_000_000).unwrap() + born.elapsed()
}

impl World {
    pub fn new(seed: u64, on_poison: OnPoison) -> Arc<Self> {
        let dice = Arc::new(Dice::new(seed));
        // The numbers soon gain a digit, which an order by text gets wrong.
        let state = State { sequence: 10_u128.pow(21) - 200, has_ttl: true, ..State::default() }.into();
        let store = FaultyStore::new(dice.clone()).into();
        Self { dice, store, journal: Arc::default(), on_poison, born: Instant::now(), state }.into()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn now(&self) -> jiff::Timestamp {
        time_since(self.born)
    }

    pub async fn engine(self: &Arc<Self>, code: Code) -> Engine {
        self.engine_for(|| jobs::with_handlers(code.app(), self)).await
    }

    pub async fn engine_for(self: &Arc<Self>, app: impl Fn() -> rowfold::App) -> Engine {
        loop {
            let (born, seed) = (self.born, {
                let mut state = self.state();
                state.engines += 1;
                state.engines
            });
            let clock = move || time_since(born);
            let builder = Engine::builder(app(), self.store.clone())
                .jobs(jobs::options())
                .journal(self.clone())
                .sources(self.clone());
            let builder = builder
                .on_poison(self.on_poison)
                .cache_bytes([0, 3000, 1 << 20, 1 << 20][self.dice.below(4)]);
            match builder.clock(clock).seed(seed).start().await {
                Ok(engine) => return engine,
                Err(error) => assert!(error.is_transient(), "{error}"),
            }
        }
    }

    pub fn publish(&self, input: Input) {
        let mut state = self.state();
        let index = state.feed.len();
        state.feed.push(input);
        state.pending.push(index);
    }

    /// Writes for a while, in bursts.
    pub async fn write(&self, count: usize) {
        for _ in 0..count {
            let input = if self.dice.one_in(2) {
                self.change_thing(self.dice.below(12) as i64)
            } else {
                self.append().await
            };
            self.publish(input);
            if self.dice.one_in(4) {
                self.dice.pause(if self.dice.one_in(6) { 600 } else { 30 }).await;
            }
        }
    }

    pub async fn append(&self) -> Input {
        let dice = &self.dice;
        let stream = StreamId::new(["a", "a", "b"][dice.below(3)], dice.below(4).to_string());
        let kind =
            ["Added", "Added", "Added", "Added", "Added", "Refused", "Closed", "Undeclared"][dice.below(8)];
        let data = Data { amount: dice.below(20) as i64, day: dice.below(4) as i64 };
        let version =
            1 + self.state().truth.events.iter().filter(|event| event.stream == stream).count() as u64;
        let event = Event::new(stream.clone(), version, kind, Item::from_serde(&data).unwrap());
        self.journal.append(std::slice::from_ref(&event)).await.unwrap();
        self.state().truth.events.push(Happening { stream, version, kind, data });
        event.into()
    }

    /// Values are few, so that A, B, A comes up often.
    pub fn change_thing(&self, id: i64) -> Input {
        let (dice, old) = (&self.dice, self.state().truth.things.get(&id).copied());
        let new = Thing { id, g: dice.below(3) as i64, x: dice.below(4) as i64 };
        match (old, dice.below(6)) {
            (Some(old), 0) if self.state().has_ttl => self.record(ChangeKind::Expire, old),
            (Some(old), 1) => self.record(ChangeKind::Remove, old),
            (Some(_), _) => self.record(ChangeKind::Modify, new),
            (None, _) => self.record(ChangeKind::Insert, new),
        }
    }

    /// Changes the table, and gives the record of that.
    pub fn record(&self, kind: ChangeKind, thing: Thing) -> Input {
        let mut state = self.state();
        match kind {
            ChangeKind::Insert | ChangeKind::Modify => state.truth.things.insert(thing.id, thing),
            _ => state.truth.things.remove(&thing.id),
        };
        state.truth.expired.extend((kind == ChangeKind::Expire).then_some(thing));
        state.sequence += 1 + self.dice.below(20) as u128;
        let (keys, image) = (Item::new().with("id", thing.id), Item::from_serde(&thing).unwrap());
        if !state.is_kinesis && state.stream_clock.is_none() {
            let change = Change::new(kind, keys, &state.sequence.to_string()).unwrap();
            let change = change.in_stream("things", &format!("2027-01-0{}", state.stream_number));
            return if kind == ChangeKind::Remove { change } else { change.with_image(image) }.into();
        }
        let typed = |item: &Item| serde_json::from_str::<serde_json::Value>(&item.to_typed_json()).unwrap();
        let name = format!("{kind:?}").to_uppercase();
        if let Some(ahead) = state.stream_clock {
            let body = json!({
                "Keys": typed(&keys), "NewImage": typed(&image), "SequenceNumber": state.sequence.to_string(),
                "ApproximateCreationDateTime": 1_800_000_000 + self.born.elapsed().as_secs() as i64 + ahead,
            });
            let arn = format!(
                "arn:aws:dynamodb:us-east-1:000000000000:table/things/stream/2027-01-0{}",
                state.stream_number
            );
            let mut record = json!({ "eventName": name, "eventSourceARN": arn, "dynamodb": body });
            if kind == ChangeKind::Expire {
                record["eventName"] = "REMOVE".into();
                record["userIdentity"] =
                    json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" });
                record["dynamodb"]["OldImage"] = typed(&image);
            }
            return Input::from_json(&record.to_string()).unwrap().remove(0);
        }
        // A coarse clock makes many ties.
        let time = 1_800_000_000_000 + self.born.elapsed().as_millis() as u64 / 200;
        let body =
            json!({ "Keys": typed(&keys), "NewImage": typed(&image), "ApproximateCreationDateTime": time });
        let record = json!({ "eventID": state.sequence.to_string(), "eventName": name, "tableName": "things", "dynamodb": body });
        Input::from_json(&record.to_string()).unwrap().remove(0)
    }
}

#[async_trait]
impl Journal for World {
    async fn provision(&self) -> Result<()> {
        Ok(())
    }

    async fn read(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        self.dice.round_trip(self.journal.read(stream, versions, limit.min(1 + self.dice.below(8)))).await
    }

    async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>> {
        self.dice.round_trip(self.journal.last_version(stream)).await
    }

    async fn receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.dice.round_trip(self.journal.receipt(key)).await
    }

    /// The request goes on by itself, and may land long after its sender has given up.
    async fn commit(&self, append: &Append<'_>) -> Result<()> {
        let (dice, journal) = (self.dice.clone(), self.journal.clone());
        let (events, unchanged) = (append.events.to_vec(), append.unchanged.to_vec());
        let receipt = append.receipt.map(|(key, body)| (key.to_owned(), body.to_vec()));
        let request = tokio::spawn(async move {
            let mut append = Append::new(&events);
            (append.unchanged, append.receipt) =
                (&unchanged, receipt.as_ref().map(|(key, body)| (&**key, &**body)));
            let reply = dice.round_trip(journal.commit(&append)).await;
            if reply.is_err() && dice.one_in(2) { journal.commit(&append).await } else { reply }
        });
        if self.dice.fault(20) {
            Err(Error::new(ErrorKind::Unavailable, "timed out"))
        } else {
            request.await.unwrap()
        }
    }

    async fn rewrite(&self, erased: &[Event]) -> Result<()> {
        let rewrite = async {
            let is_erased = |event: &&mut Happening| {
                erased.iter().any(|new| (&new.stream, new.version) == (&event.stream, event.version))
            };
            self.state().truth.events.iter_mut().filter(is_erased).for_each(|event| event.data = ERASED);
            self.journal.rewrite(erased).await
        };
        self.dice.round_trip(rewrite).await
    }

    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>> {
        self.dice.round_trip(self.journal.streams(cursor)).await
    }
}

#[async_trait]
impl SourceTables for World {
    async fn key_names(&self, _: &str) -> Result<Vec<String>> {
        Ok(vec!["id".into()])
    }

    async fn get(&self, _: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        let find = |keys: &&Item| {
            let id = keys.get("id")?.as_number()?.to_i64()?;
            self.state().truth.things.get(&id).map(|thing| Item::from_serde(thing).unwrap())
        };
        let read = async {
            let mut items = Vec::new();
            for key in keys {
                items.push(find(key));
                self.dice.pause(1).await;
            }
            Ok(items)
        };
        self.dice.round_trip(read).await
    }

    async fn scan(
        &self,
        _: &str,
        segment: Segment,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<SourceItem>> {
        let read = async {
            let (state, from) = (self.state(), cursor.map_or(0, |last| last.parse::<i64>().unwrap() + 1));
            let things = state
                .truth
                .things
                .range(from..)
                .map(|(_, thing)| thing)
                .filter(|thing| segment.holds(&thing.id.to_be_bytes()));
            let things: Vec<_> = things.take(limit.min(2)).collect();
            let items = things
                .iter()
                .map(|thing| SourceItem::new(Item::from_serde(thing).unwrap(), &["id"]).unwrap())
                .collect();
            Ok(Page { items, next: things.last().map(|last| last.id.to_string()) })
        };
        self.dice.round_trip(read).await
    }
}
