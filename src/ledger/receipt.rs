//! What is committed with a command, so that a repeat gets the same answer.

use crate::records::Stamp;
use crate::records::format::{self, FORMAT};
use crate::store::{Address, Record};
use crate::value::codec::{self, Reader};
use crate::{Error, Event, Item, Result, StreamId, Text, Value};

pub(crate) struct Receipt {
    /// Digests of the command and of the body that it came as. A repeat shares one of them.
    pub digests: Vec<u8>,
    /// In epoch milliseconds.
    pub at: i64,
    /// Tells the call that committed it from other calls.
    pub call: u64,
    pub version: u64,
    /// The stream of a state-stored aggregate's command. Release 0.1 did not say.
    pub stream: Option<StreamId>,
    pub result: Kept,
}

pub(crate) enum Kept {
    /// Where the events are in the journal. Their data stays there alone, where it can be forgotten.
    Places(Vec<(StreamId, u64)>),
    /// The state and the events of a state-stored aggregate.
    Whole(Value, Vec<Event>),
    /// Those have been forgotten.
    Erased,
}

impl Receipt {
    /// What those of state-stored aggregates are listed under.
    pub const OWNER: &str = "receipts";

    /// A command's id counts within its stream.
    pub fn key(stream: &StreamId, command_id: &str) -> String {
        crate::value::name_of(&[&stream.to_text(), command_id])
    }

    pub fn address(key: &str) -> Address {
        Address::state(format!("receipt#{key}"), "#")
    }

    pub fn to_record(&self, stamp: Stamp) -> Record {
        format::record(stamp, Self::OWNER.into(), Item::new(), [("body", Value::Binary(self.to_bytes()))])
    }

    pub fn body_in(record: &Record) -> &[u8] {
        record.meta.get("body").and_then(Value::as_bytes).unwrap_or_default()
    }

    /// With nothing of a stream as it was up to this version. `None` if it has nothing of that.
    pub fn without(self, address: &Address, stream: &StreamId, last_version: u64) -> Option<Self> {
        let Kept::Whole(state, mut events) = self.result else { return None };
        let is_keyed_by_it = |id: &Text| *address == Self::address(&Self::key(stream, id));
        let is_own = match &self.stream {
            Some(own) => own == stream,
            None => events.iter().filter_map(|event| event.command_id.as_ref()).any(is_keyed_by_it),
        };
        let (is_own, count) = (is_own && self.version <= last_version, events.len());
        events.retain(|event| event.stream != *stream || event.version > last_version);
        let had_events = events.len() < count;
        let result = if is_own { Kept::Erased } else { Kept::Whole(state, events) };
        (is_own || had_events).then_some(Self { result, ..self })
    }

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
            Kept::Erased => item.with("erased", true),
        };
        let item = item.with_present([("stream", self.stream.as_ref().map(StreamId::to_text).into())]);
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
        let result = match item.remove("places").or(item.remove("events")) {
            None if item.get("erased").is_some() => Kept::Erased,
            Some(Value::List(list)) => match item.remove("state") {
                None => Kept::Places(list.into_iter().map(place).collect::<Option<_>>()?),
                Some(state) => {
                    let events = list.into_iter().map(|event| Event::from_item(&event.into_item()?));
                    Kept::Whole(state, events.collect::<Option<_>>()?)
                }
            },
            _ => return None,
        };
        let (digests, at) = (item.get("digests")?.as_bytes()?.into(), item.get("at")?.as_number()?.to_i64()?);
        let stream = item.text("stream").and_then(|stream| stream.parse().ok());
        Some(Self { digests, at, stream, call: item.count("call")?, version: item.count("version")?, result })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_receipt_that_names_no_stream_is_known_by_its_key() {
        let [own, other] = ["a", "b"].map(|id| StreamId::new("talk", id));
        let event = Event { command_id: Some("one".into()), ..Event::new(other.clone(), 1, "Said", "word") };
        let without = |stream| {
            let result = Kept::Whole("state".into(), vec![event.clone()]);
            let receipt = Receipt { digests: Vec::new(), at: 0, call: 0, version: 0, stream: None, result };
            receipt
                .without(&Receipt::address(&Receipt::key(&own, "one")), stream, 1)
                .map(|receipt| receipt.result)
        };
        assert!(matches!(without(&own), Some(Kept::Erased)));
        assert!(matches!(without(&other), Some(Kept::Whole(_, events)) if events.is_empty()));
        assert!(without(&StreamId::new("talk", "c")).is_none());
    }
}
