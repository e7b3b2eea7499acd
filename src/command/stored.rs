//! An aggregate whose state is a record in the store, and whose events go into the outbox.

use serde::{Deserialize, Serialize};

use super::execute::Keeper;
use super::plan::{Seen, Streams, evolve};
use super::snapshot::{state_in, with_state};
use super::{Aggregate, Loaded};
use crate::engine::drive::check_limits;
use crate::engine::format;
use crate::engine::outbox::Line;
use crate::projection::{DEFAULT_ATTEMPTS, Emitted};
use crate::store::{Action, Address, Commit, Expect, Record, Write};
use crate::value::encode_parts;
use crate::{Error, ErrorKind, Event, Item, Result, StreamId, Text, Value};

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
}

fn address_of(stream: &StreamId) -> Result<Address> {
    Ok(Address::state(encode_parts("aggregate", [&stream.kind().into(), &stream.id().into()])?, "#"))
}

fn receipt_address(key: &str) -> Address {
    Address::state(format!("receipt#{key}"), "#")
}

/// Its `event` is in serde's form for the enum, so that a handler's type can hold it.
fn effect_of<A: Aggregate>(kind: &Text, event: &Event) -> Result<Emitted> {
    let data = Item::new().with("stream", event.stream.to_text()).with("version", event.version);
    let data = data.with("event", crate::value::to_value(&event.typed::<A::Event>()?.data)?).into();
    Ok(Emitted { kind: kind.clone(), data, max_attempts: DEFAULT_ATTEMPTS, is_row_change: false })
}

impl<A: Aggregate> Keeper<'_, A> {
    pub(super) async fn fetch(&self, stream: &StreamId) -> Result<Seen<A::State>> {
        if stream.kind() != self.spec.kind {
            return Err(Error::misuse(format_args!(
                "a state-stored aggregate emits only to its own kind, not to `{stream}`"
            )));
        }
        let address = address_of(stream)?;
        let Some(record) = self.engine.get_one(&address).await? else { return self.initial() };
        let Stored { version } = format::decode(&address, &record)?;
        let state = state_in(&record)
            .map_err(|error| error.context(format_args!("the state of `{stream}` does not fit")))?;
        Ok(Seen { expect: Expect::Token(record.token), ..Seen::new(state, version) })
    }

    /// It waits out a transaction that is writing the receipt, whose state may have been seen already.
    pub(super) async fn stored_receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let (engine, address) = (self.engine, receipt_address(key));
        for attempt in engine.attempts() {
            // Postgres shows no half of one, and the check's lock would last as long as the caller's.
            let read = if engine.is_in_transaction {
                Some(engine.get_one(&address).await?)
            } else {
                engine.settled_row(&address).await?
            };
            if let Some(record) = read {
                let body = |record: &Record| {
                    record.meta.get("body").and_then(Value::as_bytes).unwrap_or_default().into()
                };
                return Ok(record.as_deref().map(body));
            }
            engine.pause(attempt.min(4)).await;
        }
        Err(Error::unavailable("the command's receipt stayed busy"))
    }

    /// Compares and sets every one of these streams.
    pub(super) async fn swap(
        &self,
        streams: Streams<A::State>,
        events: &[Event],
        (key, body): (&str, &[u8]),
        job_kind: &Text,
    ) -> Result<()> {
        let (engine, stamp, source) =
            (self.engine, self.engine.stamp(), format!("aggregate:{}", self.spec.kind));
        let receipt =
            format::record(stamp, "receipts".into(), Item::new(), [("body", Value::Binary(body.into()))]);
        let mut writes = vec![Write::put(receipt_address(key), Expect::Absent, receipt)];
        for (stream, Seen { loaded, expect, .. }) in streams {
            let (address, before) = (address_of(&stream)?, loaded.version);
            let Loaded { state, version } = evolve((self.aggregate, &engine.app), &stream, loaded, events)?;
            if version == before {
                writes.push(Write { address, expect, action: Action::Check });
                continue;
            }
            let record = with_state(format::encode(stamp, "aggregates", &Stored { version })?, &state)?;
            state_in::<A::State>(&record)
                .map_err(|error| Error::poison(error.context("the state could not be read back")))?;
            writes.push(Write::put(address, expect, record));
            let address = Line::of_stream(&source, &stream);
            let stored = engine.get_one(&address).await?;
            let mut line = Line::read(&address, stored.as_deref())?;
            for event in events.iter().filter(|event| event.stream == stream) {
                line.post(
                    &source,
                    vec![effect_of::<A>(job_kind, event)?],
                    &event.onward_trace(),
                    Some(&stream),
                );
            }
            let (record, parcel) = line.close(stamp)?;
            writes.extend(
                record.map(|record| Write::put(address, Expect::unchanged(stored.as_deref()), record)),
            );
            writes.extend(parcel);
        }
        check_limits(&writes, engine.store.limits())?;
        match engine.store.commit(&writes).await? {
            Commit::Done => {
                engine.note_parcels(&writes);
                Ok(())
            }
            Commit::Conflict(_) => Err(Error::new(ErrorKind::WrongVersion, "a stream has changed")),
        }
    }
}
