//! An aggregate whose state is a record in the store, and whose events go into the outbox.

use super::plan::{Seen, Streams, evolve};
use super::repository::Repository;
use super::snapshot::{state_in, with_state};
use super::{Aggregate, Loaded};
use crate::commit::Observer;
use crate::ledger::{Receipt, StoredAggregate};
use crate::outbox::Sequence;
use crate::projection::Emitted;
use crate::records::{Stamp, check_limits, format};
use crate::store::{Action, Commit, Expect, Record, Write};
use crate::{Error, ErrorKind, Event, Item, Result, StreamId, Text};

/// Its `event` is in serde's form for the enum, so that a handler's type can hold it.
fn effect_of<A: Aggregate>(kind: &Text, event: &Event) -> Result<Emitted> {
    let data = Item::new().with("stream", event.stream.to_text()).with("version", event.version);
    let data = data.with("event", crate::value::to_value(&event.typed::<A::Event>()?.data)?).into();
    Ok(Emitted::of(kind.clone(), data))
}

impl<A: Aggregate> Repository<'_, A> {
    pub(super) async fn fetch(&self, stream: &StreamId) -> Result<Seen<A::State>> {
        if stream.kind() != self.spec.kind {
            return Err(Error::misuse(format_args!(
                "a state-stored aggregate emits only to its own kind, not to `{stream}`"
            )));
        }
        let address = StoredAggregate::address(stream)?;
        let Some(record) = self.records.get_one(&address).await? else { return self.initial() };
        let StoredAggregate { version, is_deleted, forgotten_at } = format::decode(&address, &record)?;
        let unfit = |error: Error| error.context(format_args!("the state of `{stream}` does not fit"));
        let state =
            if is_deleted { self.initial()?.loaded.state } else { state_in(&record).map_err(unfit)? };
        Ok(Seen { expect: Expect::Token(record.token), forgotten_at, ..Seen::new(state, version) })
    }

    /// This waits for a transaction that is writing the receipt, since its state may have been seen already.
    pub(super) async fn stored_receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let record = self.records.get_one_committed(&Receipt::address(key)).await?;
        Ok(record.map(|record| Receipt::body_in(&record).into()))
    }

    /// Compares and sets every one of these streams, in one commit with the receipt.
    pub(super) async fn swap(
        &self,
        streams: Streams<A::State>,
        (events, deleted): (&[Event], Option<&StreamId>),
        (key, receipt): (&str, &Receipt),
        job_kind: &Text,
    ) -> Result<()> {
        let stamp = self.records.stamp();
        let mut writes = vec![Write::put(Receipt::address(key), Expect::Absent, receipt.to_record(stamp))];
        for (stream, Seen { loaded, expect, forgotten_at, .. }) in streams {
            let (address, before) = (StoredAggregate::address(&stream)?, loaded.version);
            let after = evolve(self.rules(), &stream, loaded, events)?;
            let action = if deleted == Some(&stream) {
                Action::Put(
                    StoredAggregate { version: after.version + 1, is_deleted: true, forgotten_at }
                        .to_record(stamp)?
                        .into(),
                )
            } else if after.version == before {
                Action::Check
            } else {
                Action::Put(Self::record(&after, forgotten_at, stamp)?.into())
            };
            writes.push(Write { address, expect, action });
            if after.version > before {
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
    fn record(
        Loaded { state, version }: &Loaded<A::State>,
        forgotten_at: Option<u64>,
        stamp: Stamp,
    ) -> Result<Record> {
        let record = with_state(
            StoredAggregate { version: *version, is_deleted: false, forgotten_at }.to_record(stamp)?,
            state,
        )?;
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
        let source = StoredAggregate::source_of(stream);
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
