//! What is committed with a command, so that a repeat gets the same answer.

use crate::records::format::FORMAT;
use crate::value::codec::{self, Reader};
use crate::{Error, Event, Item, Result, StreamId, Value};

pub(super) struct Receipt {
    /// Digests of the command and of the body that it came as. A repeat shares one of them.
    pub digests: Vec<u8>,
    /// In epoch milliseconds.
    pub at: i64,
    /// Tells the call that committed it from other calls.
    pub call: u64,
    pub version: u64,
    pub result: Kept,
}

pub(super) enum Kept {
    /// Where the events are in the journal. Their data stays there alone, where it can be forgotten.
    Places(Vec<(StreamId, u64)>),
    /// The state and the events of a state-stored aggregate.
    Whole(Value, Vec<Event>),
}

impl Receipt {
    pub fn to_bytes(&self) -> Vec<u8> {
        let item = Item::new()
            .with("format", FORMAT)
            .with("digests", Value::Binary(self.digests.clone()))
            .with("at", self.at);
        let (item, mut bytes) = (item.with("call", self.call).with("version", self.version), Vec::new());
        let place = |(stream, version): &(StreamId, u64)| {
            Value::List(vec![stream.to_text().into(), (*version).into()])
        };
        let item = match &self.result {
            Kept::Places(places) => item.with("places", places.iter().map(place).collect::<Vec<_>>()),
            Kept::Whole(state, events) => {
                let events: Vec<Value> = events.iter().map(|event| event.to_item().into()).collect();
                item.with("state", state.clone()).with("events", events)
            }
        };
        codec::put_item(&mut bytes, &item);
        bytes
    }

    pub fn read(bytes: &[u8]) -> Result<Self> {
        let item = Reader(bytes).item().unwrap_or_default();
        if let Some(newer) = item.count("format").filter(|format| *format > FORMAT) {
            return Err(Error::newer_format("a command's receipt", newer));
        }
        Self::from_item(item)
            .ok_or_else(|| Error::damaged("the command has been committed, but its receipt cannot be read"))
    }

    fn from_item(mut item: Item) -> Option<Self> {
        let place = |place: Value| match place {
            Value::List(pair) => Some((pair.first()?.as_str()?.parse().ok()?, pair.get(1)?.as_u64()?)),
            _ => None,
        };
        let result = match item.remove("places").or(item.remove("events"))? {
            Value::List(list) => match item.remove("state") {
                None => Kept::Places(list.into_iter().map(place).collect::<Option<_>>()?),
                Some(state) => {
                    let events = list.into_iter().map(|event| Event::from_item(&event.into_item()?));
                    Kept::Whole(state, events.collect::<Option<_>>()?)
                }
            },
            _ => return None,
        };
        let (digests, at) = (item.get("digests")?.as_bytes()?.into(), item.get("at")?.as_number()?.to_i64()?);
        Some(Self { digests, at, call: item.count("call")?, version: item.count("version")?, result })
    }
}
