//! An aggregate whose state is a record in the store, and whose events go into the outbox.

use serde::{Deserialize, Serialize};

use super::plan::{Seen, Streams, evolve};
use super::repository::Repository;
use super::snapshot::{state_in, with_state};
use super::{Aggregate, Loaded};
use crate::commit::Observer;
use crate::outbox::Sequence;
use crate::projection::{DEFAULT_ATTEMPTS, Emitted};
use crate::records::{Stamp, check_limits, format};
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

impl<A: Aggregate> Repository<'_, A> {
    pub(super) async fn fetch(&self, stream: &StreamId) -> Result<Seen<A::State>> {
        if stream.kind() != self.spec.kind {
            return Err(Error::misuse(format_args!(
                "a state-stored aggregate emits only to its own kind, not to `{stream}`"
            )));
        }
        let address = address_of(stream)?;
        let Some(record) = self.records.get_one(&address).await? else { return self.initial() };
        let Stored { version } = format::decode(&address, &record)?;
        let state = state_in(&record)
            .map_err(|error| error.context(format_args!("the state of `{stream}` does not fit")))?;
        Ok(Seen { expect: Expect::Token(record.token), ..Seen::new(state, version) })
    }

    /// This waits for a transaction that is writing the receipt, since its state may have been seen already.
    pub(super) async fn stored_receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let record = self.records.get_one_committed(&receipt_address(key)).await?;
        Ok(record.map(|record| record.meta.get("body").and_then(Value::as_bytes).unwrap_or_default().into()))
    }

    /// Compares and sets every one of these streams, in one commit with the receipt.
    pub(super) async fn swap(
        &self,
        streams: Streams<A::State>,
        events: &[Event],
        (key, body): (&str, &[u8]),
        job_kind: &Text,
    ) -> Result<()> {
        let stamp = self.records.stamp();
        let receipt =
            format::record(stamp, "receipts".into(), Item::new(), [("body", Value::Binary(body.into()))]);
        let mut writes = vec![Write::put(receipt_address(key), Expect::Absent, receipt)];
        for (stream, Seen { loaded, expect, .. }) in streams {
            let (address, before) = (address_of(&stream)?, loaded.version);
            let after = evolve((self.aggregate, self.app), &stream, loaded, events)?;
            if after.version == before {
                writes.push(Write { address, expect, action: Action::Check });
            } else {
                writes.push(Write::put(address, expect, Self::record(&after, stamp)?));
                writes.extend(self.jobs_for(&stream, events, job_kind, stamp).await?);
            }
        }
        check_limits(&writes, self.records.limits())?;
        // The caller retries, since it must look for the receipt first.
        if self.records.store.commit(&writes).await? != Commit::Done {
            return Err(Error::new(ErrorKind::WrongVersion, "a stream has changed"));
        }
        self.outbox.written(&writes);
        Ok(())
    }

    /// A state that could not be read back is refused, since it would stop its stream for good.
    fn record(Loaded { state, version }: &Loaded<A::State>, stamp: Stamp) -> Result<Record> {
        let record = with_state(format::encode(stamp, "aggregates", &Stored { version: *version })?, state)?;
        state_in::<A::State>(&record)
            .map_err(|error| Error::poison(error.context("the state could not be read back")))?;
        Ok(record)
    }

    /// The writes that put one stream's events into the outbox.
    async fn jobs_for(
        &self,
        stream: &StreamId,
        events: &[Event],
        job_kind: &Text,
        stamp: Stamp,
    ) -> Result<Vec<Write>> {
        let source = format!("aggregate:{}", self.spec.kind);
        let address = Sequence::of_stream(&source, stream);
        let stored = self.records.get_one(&address).await?;
        let mut sequence = Sequence::read(&address, stored.as_deref())?;
        for event in events.iter().filter(|event| event.stream == *stream) {
            sequence.push(
                &source,
                vec![effect_of::<A>(job_kind, event)?],
                &event.onward_trace(),
                Some(stream),
            );
        }
        Ok(sequence.finish(stamp)?.conditional(&address, stored.as_deref()).collect())
    }
}
