//! What is remembered of one row's effects. It is a record of its own, so it outlasts the row's removal or
//! loss.

use serde::{Deserialize, Serialize};

use super::batch::JobBatch;
use super::job::Job;
use crate::plan::ViewDef;
use crate::projection::Emitted;
use crate::records::{Stamp, format};
use crate::store::{Address, Record, Write};
use crate::value::{hex_digest, name_of};
use crate::{Error, ErrorKind, Event, Item, Result, StreamId, Trace};

const PREFIX: &str = "line#";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Sequence {
    #[serde(rename = "sequence")]
    job_count: u64,
    #[serde(rename = "parcels")]
    batch_count: u64,
    /// For a fold: the version of the last event that emitted.
    #[serde(rename = "emitted", skip_serializing_if = "Option::is_none")]
    last_version: Option<u64>,
    /// For a view: a digest of the row as its last effects showed it.
    #[serde(rename = "announced", skip_serializing_if = "Option::is_none")]
    last_digest: Option<String>,
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    new_jobs: Vec<Job>,
    #[serde(skip)]
    is_changed: bool,
}

/// What must be committed for a sequence.
pub(crate) struct SequenceWrites {
    /// `None` if nothing has changed.
    pub record: Option<Record>,
    pub batch: Option<Write>,
}

impl Sequence {
    /// What they are listed under.
    pub const OWNER: &str = "lines";

    /// Whether it is a view's, and receivers have last been told that its row exists.
    pub fn has_announced_a_row(&self) -> bool {
        self.last_digest.is_some()
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn of_row(projection: &str, row: &Address) -> Address {
        Address::state(PREFIX.to_owned() + &name_of(&[projection, &row.pk, &row.sk]), "#")
    }

    /// This one says how far a stream has emitted. If the stream has a row to itself, it is that row's too.
    pub fn of_stream(projection: &str, stream: &StreamId) -> Address {
        Address::state(PREFIX.to_owned() + &name_of(&[projection, &stream.to_text()]), "#")
    }

    pub fn read(address: &Address, record: Option<&Record>) -> Result<Self> {
        let with_cure = |error: Error| match error.kind() {
            ErrorKind::Damaged => Error::damaged(format_args!(
                "`{address}` is damaged; delete it, and its row's effects are numbered from 1 again"
            )),
            _ => error,
        };
        let stored =
            record.map(|record| format::decode::<Self>(address, record)).transpose().map_err(with_cure)?;
        Ok(Self { name: address.pk.trim_start_matches(PREFIX).into(), ..stored.unwrap_or_default() })
    }

    /// Where its batches are, or were, the last first.
    pub(super) fn batches(&self) -> impl Iterator<Item = Address> {
        let batch =
            |number| JobBatch { name: self.name.clone(), number: Some(number), ..JobBatch::default() };
        (1..=self.batch_count).rev().map(move |number| batch(number).address())
    }

    /// Gives false if this event has emitted before, as when a row was lost and is being folded anew.
    pub fn advance_to(&mut self, event: &Event) -> bool {
        let is_new = self.last_version < Some(event.version);
        if is_new {
            (self.last_version, self.is_changed) = (Some(event.version), true);
        }
        is_new
    }

    pub fn push(
        &mut self,
        projection: &str,
        effects: Vec<Emitted>,
        trace: &Trace,
        stream: Option<&StreamId>,
    ) {
        for effect in effects {
            (self.job_count, self.is_changed) = (self.job_count.saturating_add(1), true);
            self.new_jobs.push(Job {
                projection: Some(projection.into()),
                row: Some(self.name.as_str().into()),
                sequence: Some(self.job_count),
                trace: trace.clone(),
                stream: stream.map(StreamId::to_text),
                ..Job::new(format!("{}-{}", self.name, self.job_count).into(), effect)
            });
        }
    }

    /// Adds the effects of a change to a view's row. Columns that stay the same have effects too if receivers
    /// have not been told of them, as when they were put there by hand.
    pub fn push_change(&mut self, view: &ViewDef, old: Option<&Record>, new: Option<&Record>) -> Result<()> {
        let no_row = Item::new();
        let [old, new] = [old, new].map(|row| row.map_or(&no_row, |row| &row.columns));
        let digest = (!new.is_empty()).then(|| hex_digest(new));
        if old != new || digest != self.last_digest {
            self.push(&view.name, view.effects(old, new)?, &Trace::default(), None);
            (self.last_digest, self.is_changed) = (digest, true);
        }
        Ok(())
    }

    pub fn finish(mut self, stamp: Stamp) -> Result<SequenceWrites> {
        let mut batch = None;
        if !self.new_jobs.is_empty() {
            self.batch_count = self.batch_count.saturating_add(1);
            let (name, jobs) = (self.name.clone(), std::mem::take(&mut self.new_jobs).into());
            let (number, due) = (Some(self.batch_count), stamp.now.as_millisecond());
            batch = Some(JobBatch { name, number, due, jobs, ..JobBatch::default() }.create(stamp)?);
        }
        Ok(SequenceWrites {
            record: self.is_changed.then(|| format::encode(stamp, Self::OWNER, &self)).transpose()?,
            batch,
        })
    }
}

impl SequenceWrites {
    /// The writes, on the condition that the sequence at this address is still as it was read.
    pub fn conditional(
        self,
        address: &Address,
        read: Option<&Record>,
    ) -> impl Iterator<Item = Write> + use<> {
        let expect = crate::store::Expect::unchanged(read);
        self.record.map(|record| Write::put(address.clone(), expect, record)).into_iter().chain(self.batch)
    }
}
