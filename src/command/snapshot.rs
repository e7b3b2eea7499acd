//! Snapshots are a cache in the store. One that is missing, old or wrong only makes a load longer.

use serde::{Deserialize, Serialize};

use super::repository::Repository;
use super::{Aggregate, Loaded};
use crate::ledger::snapshot_address;
use crate::records::format;
use crate::store::{Expect, Record, Write};
use crate::value::codec::{self, Reader};
use crate::value::hex_digest;
use crate::value::{from_value, names_of, to_value};
use crate::{Error, Event, Result, StreamId, Value};

#[derive(Serialize, Deserialize)]
struct Snapshot {
    shape: String,
    version: u64,
    /// A digest of its last event, which shows that the journal is still the one that it was made from.
    anchor: String,
}

fn anchor(event: &Event) -> String {
    hex_digest(&event.to_item())
}

/// In binary, so that no limit on depth or digits applies.
pub(super) fn with_state(mut record: Record, state: &impl Serialize) -> Result<Record> {
    let mut bytes = Vec::new();
    codec::put_value(&mut bytes, &to_value(state)?);
    record.meta.insert("state", Value::Binary(bytes));
    Ok(record)
}

pub(super) fn state_in<S: serde::de::DeserializeOwned>(record: &Record) -> Result<S> {
    let bytes = record
        .meta
        .get("state")
        .and_then(Value::as_bytes)
        .ok_or_else(|| Error::damaged("it has no state"))?;
    from_value(&Reader(bytes).value()?)
}

impl<A: Aggregate> Repository<'_, A> {
    fn shape(&self) -> String {
        // A type that was skipped may have become known since.
        let known =
            names_of::<A::Event>().variants.filter(|_| self.spec.skips_unknown_events).unwrap_or_default();
        let fields = names_of::<A::State>().fields.unwrap_or_default();
        format!("{} {}", self.spec.revision, [fields, known].concat().join(" "))
    }

    pub(super) async fn snapshot(&self, stream: &StreamId, through: u64) -> Result<Option<Loaded<A::State>>> {
        if self.spec.snapshot_every == 0 {
            return Ok(None);
        }
        let address = snapshot_address(stream)?;
        let record = self.records.get_one(&address).await;
        let record = record.inspect_err(|error| tracing::warn!(%error, %stream, "could not read a snapshot"));
        let read = |record: &Record| {
            Some((format::decode::<Snapshot>(&address, record).ok()?, state_in(record).ok()?))
        };
        let found = record.ok().flatten().as_deref().and_then(read);
        let fits = |(snapshot, _): &(Snapshot, _)| {
            snapshot.shape == self.shape() && (1..=through).contains(&snapshot.version)
        };
        let Some((snapshot, state)) = found.filter(fits) else { return Ok(None) };
        let last = self.reader().event(stream, snapshot.version).await?;
        Ok(last
            .filter(|last| anchor(last) == snapshot.anchor)
            .map(|_| Loaded { state, version: snapshot.version }))
    }

    pub(super) async fn save_snapshot(&self, loaded: &Loaded<A::State>, last: &Event) -> Result<()> {
        let (records, stream) = (self.records, &last.stream);
        // Asked again after the write, since a forget may have passed by meanwhile.
        let is_erased = || async {
            Ok::<_, Error>(self.reader().event(stream, 1).await?.is_some_and(|first| first.is_erased))
        };
        if records.env.is_in_transaction || is_erased().await? {
            return Ok(());
        }
        let snapshot = Snapshot { shape: self.shape(), version: loaded.version, anchor: anchor(last) };
        let record = with_state(format::encode(records.stamp(), "snapshots", &snapshot)?, &loaded.state)?;
        let writes = [Write::put(snapshot_address(stream)?, Expect::Anything, record)];
        crate::records::check_limits(&writes, records.limits())?;
        let written = records.overwrite(&writes).await;
        if is_erased().await? {
            records.overwrite(&[Write::set(snapshot_address(stream)?, None)]).await
        } else {
            written
        }
    }
}
