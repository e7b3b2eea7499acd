//! What is remembered of one row's effects. It is a record of its own, so it outlasts the row's removal or
//! loss.

use serde::{Deserialize, Serialize};

use super::batch::JobBatch;
use super::job::Job;
use crate::operator::Late;
use crate::plan::ViewDef;
use crate::projection::{Emitted, Schedule};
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
    /// Whether it has ever had a scheduled effect. Nothing leads from here to those.
    #[serde(rename = "scheduled", default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) has_scheduled: bool,
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    new_jobs: Vec<Job>,
    #[serde(skip)]
    scheduled_jobs: Vec<(Job, Schedule)>,
    #[serde(skip)]
    is_changed: bool,
}

/// What must be committed for a sequence.
pub(crate) struct SequenceWrites {
    /// `None` if nothing has changed.
    pub record: Option<Record>,
    pub batches: Vec<Write>,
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
            let schedule = effect.schedule;
            let job = Job {
                projection: Some(projection.into()),
                trace: trace.clone(),
                stream: stream.map(StreamId::to_text),
                ..Job::new("".into(), effect)
            };
            self.is_changed = true;
            if let Some(schedule) = schedule {
                self.has_scheduled = true;
                self.scheduled_jobs.push((job, schedule));
                continue;
            }
            self.job_count = self.job_count.saturating_add(1);
            self.new_jobs.push(Job {
                id: format!("{}-{}", self.name, self.job_count).into(),
                row: Some(self.name.as_str().into()),
                sequence: Some(self.job_count),
                ..job
            });
        }
    }

    /// Adds the effects of a change to a view's row. Columns that stay the same have effects too if receivers
    /// have not been told of them, as when they were put there by hand.
    pub fn push_change(
        &mut self,
        view: &ViewDef,
        (old, new): (Option<&Record>, Option<&Record>),
        late: Option<Late>,
    ) -> Result<()> {
        let no_row = Item::new();
        let [old, new] = [old, new].map(|row| row.map_or(&no_row, |row| &row.columns));
        let digest = (!new.is_empty()).then(|| hex_digest(new));
        if old != new || digest != self.last_digest {
            self.push(&view.name, view.effects(old, new, late)?, &Trace::default(), None);
            (self.last_digest, self.is_changed) = (digest, true);
        }
        Ok(())
    }

    pub fn finish(mut self, stamp: Stamp) -> Result<SequenceWrites> {
        let mut batches = Vec::new();
        if !self.new_jobs.is_empty() {
            self.batch_count = self.batch_count.saturating_add(1);
            let (name, jobs) = (self.name.clone(), std::mem::take(&mut self.new_jobs).into());
            let (number, due) = (Some(self.batch_count), stamp.now.as_millisecond());
            batches.push(JobBatch { name, number, due, jobs, ..JobBatch::default() }.create(stamp)?);
        }
        // Such a job may outlast its sequence, so its id cannot come from a count that could start over.
        for (index, (job, schedule)) in std::mem::take(&mut self.scheduled_jobs).into_iter().enumerate() {
            let id = format!("{}-{:016x}-{index}", self.name, stamp.token.0).into();
            batches.push(JobBatch::alone(Job { id, ..job }, schedule, stamp).create(stamp)?);
        }
        Ok(SequenceWrites {
            record: self.is_changed.then(|| format::encode(stamp, Self::OWNER, &self)).transpose()?,
            batches,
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
        self.record.map(|record| Write::put(address.clone(), expect, record)).into_iter().chain(self.batches)
    }
}
