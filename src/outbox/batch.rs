//! How jobs are stored. All the jobs that one commit emits for one row share a batch, so any number of them
//! takes one write. A batch's key is also its place in the queue.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::job::Job;
use crate::projection::{Emitted, HIGHEST_PRIORITY, Schedule};
use crate::records::{Stamp, format};
use crate::store::{Address, Expect, Limits, Record, Space, Token, Write};
use crate::value::codec::{self, Reader};
use crate::value::name_of;
use crate::{Error, ErrorKind, Result, Value};

const OWNER: &str = "jobs";
/// What the sort keys of dead direct jobs start with. It sorts after every priority.
pub(super) const DEAD: &str = "dead#";
/// A batch must be able to grow by a lease and an error.
const ROOM_TO_GROW: usize = 2048;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct JobBatch {
    /// The name of its row, or of its one job. The first digit picks the partition.
    pub name: String,
    /// Its place among its row's batches, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
    pub priority: i32,
    /// When its first job may start, in epoch milliseconds.
    pub due: i64,
    /// A later time than that, for a job which [keeps its key](Self::keeps_its_key).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub not_before: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leased_until: Option<i64>,
    /// Tells one lease from another. An administrator's edit clears it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<u64>,
    /// Whether its first job is out of attempts.
    pub is_dead: bool,
    #[serde(skip)]
    pub jobs: VecDeque<Job>,
}

/// A batch, as it was last seen in the store.
#[derive(Clone, Debug)]
pub(crate) struct StoredBatch {
    pub address: Address,
    /// `None` for one that cannot be read.
    pub token: Option<Token>,
    pub batch: JobBatch,
}

impl JobBatch {
    /// For a job that is in no order with others.
    pub fn alone(job: Job, schedule: Schedule, stamp: Stamp) -> Self {
        let (name, due) = (name_of(&[&job.id]), schedule.due(stamp.now));
        Self { name, priority: schedule.priority, due, jobs: [job].into(), ..Self::default() }
    }

    /// Enough that none is hot, and few enough to poll without a Scan.
    pub fn partitions() -> impl Iterator<Item = String> {
        (0..16).map(|digit| format!("{OWNER}#{digit:x}"))
    }

    /// What its sort key shares with those that wait behind it: the rest of its row, or of its priority.
    pub fn queue(&self) -> String {
        let band = HIGHEST_PRIORITY.saturating_sub(self.priority);
        match self.number {
            Some(_) => format!("{band:04}#-{}#", self.name),
            None if self.is_dead && !self.keeps_its_key() => DEAD.into(),
            None => format!("{band:04}#"),
        }
    }

    /// A direct job's key has its due time, so it moves when it fails. A move is a delete and a put, and a search
    /// between the two misses the job. So a stream's job stays put, or forgetting the stream could leave it.
    fn keeps_its_key(&self) -> bool {
        !self.is_of_a_row() && self.jobs.iter().any(|job| job.stream.is_some())
    }

    pub fn start_at(&mut self, time: i64) {
        if self.keeps_its_key() { self.not_before = Some(time) } else { self.due = time }
    }

    pub(super) fn starts_at(&self) -> i64 {
        self.not_before.unwrap_or(self.due)
    }

    /// The [queue](Self::queue) of the batch at this address, if it is a row's.
    pub fn row_queue(address: &Address) -> Option<String> {
        let (queue, _) = address.sk.rsplit_once('#').filter(|(queue, _)| queue.contains("#-"))?;
        Some(format!("{queue}#"))
    }

    /// A row's batch never moves, so that its absence proves that it was delivered.
    pub fn address(&self) -> Address {
        match self.number {
            Some(number) => self.numbered(number),
            None => self.at(format_args!("{:015}#{}", self.due.max(0), self.name)),
        }
    }

    /// The batch of the same row that must be delivered before this one.
    pub fn previous(&self) -> Option<Address> {
        self.number.filter(|number| *number > 1).map(|number| self.numbered(number - 1))
    }

    pub fn next(&self) -> Option<Address> {
        self.number.map(|number| self.numbered(number.saturating_add(1)))
    }

    fn numbered(&self, number: u64) -> Address {
        self.at(format_args!("{number:015}"))
    }

    fn at(&self, place: std::fmt::Arguments<'_>) -> Address {
        Address::state(
            format!("{OWNER}#{}", self.name.get(..1).unwrap_or("0")),
            format!("{}{place}", self.queue()),
        )
    }

    pub fn is_of_a_row(&self) -> bool {
        self.number.is_some()
    }

    /// A row's batch stays even if an edit has emptied it. Were it gone, the next could overtake the one
    /// before.
    pub(super) fn may_be_removed_undelivered(&self) -> bool {
        self.jobs.is_empty() && !self.is_of_a_row()
    }

    /// After an edit. The worker that holds the lease would otherwise write its own copy over that.
    pub(super) fn revoke_lease(&mut self) {
        self.holder = None;
    }

    pub fn is_leased(&self, now: i64) -> bool {
        self.leased_until.is_some_and(|until| now < until)
    }

    pub fn is_ready(&self, now: i64) -> bool {
        !self.is_dead && self.starts_at() <= now && !self.is_leased(now)
    }

    fn to_record(&self, stamp: Stamp) -> Result<Record> {
        let (mut record, mut jobs) = (format::encode(stamp, OWNER, self)?, Vec::new());
        self.jobs.iter().for_each(|job| codec::put_item(&mut jobs, &job.to_item()));
        record.meta.insert("jobs", Value::Binary(jobs));
        Ok(record)
    }

    /// The write that adds it to the store, unless it is too large.
    pub fn create(&self, stamp: Stamp) -> Result<Write> {
        let (address, record) = (self.address(), self.to_record(stamp)?);
        let (size, limit) = (record.size(&address), Limits::DYNAMODB.record_bytes - ROOM_TO_GROW);
        if size > limit {
            return Err(Error::too_large(format_args!(
                "a job, or the effects of one change, would take {size} bytes, and the limit is {limit}"
            )));
        }
        Ok(Write::put(address, Expect::Absent, record))
    }
}

impl StoredBatch {
    pub fn read(address: &Address, record: &Record) -> Result<Self> {
        let mut batch: JobBatch = format::decode(address, record)?;
        let damaged = || Error::damaged(format_args!("the jobs in `{address}` cannot be read"));
        let mut reader = Reader(record.meta.get("jobs").and_then(Value::as_bytes).ok_or_else(damaged)?);
        while !reader.is_empty() {
            let row = batch.number.map(|_| &*batch.name);
            batch.jobs.push_back(
                reader.item().ok().and_then(|item| Job::from_item(item, row)).ok_or_else(damaged)?,
            );
        }
        Ok(Self { address: address.clone(), token: Some(record.token), batch })
    }

    pub(super) fn record_in(write: &Write) -> Option<&Record> {
        let record =
            write.record().filter(|record| write.address.space == Space::State && record.owner == OWNER);
        record.map(AsRef::as_ref)
    }

    /// The batch that a committed write has stored, if it is one.
    pub(super) fn written_by(write: &Write) -> Option<Self> {
        Self::read(&write.address, Self::record_in(write)?).ok()
    }

    /// A batch that has been damaged shows as one dead job, which raises the alarm and can be discarded.
    pub(super) fn or_stand_in(address: &Address, read: Result<Self>) -> Result<Self> {
        let error = match read {
            Err(error) if error.kind() == ErrorKind::Damaged => error,
            other => return other,
        };
        let effect = Emitted { max_attempts: 1, ..Emitted::of("damaged".into(), Value::Null) };
        let job = Job { error: Some(error.to_string()), ..Job::new(address.sk.clone(), effect) };
        let batch = JobBatch { is_dead: true, jobs: [job].into(), ..JobBatch::default() };
        Ok(Self { address: address.clone(), token: None, batch })
    }

    fn expect(&self) -> Expect {
        self.token.map_or(Expect::Anything, Expect::Token)
    }

    pub fn delete(&self) -> Write {
        Write::delete(self.address.clone(), self.expect())
    }

    /// The writes that store the batch as it now is, if nobody else has changed it.
    pub fn update(&self, stamp: Stamp) -> Result<Vec<Write>> {
        let (address, record) = (self.batch.address(), self.batch.to_record(stamp)?);
        Ok(match address == self.address {
            true => vec![Write::put(address, self.expect(), record)],
            false => vec![self.delete(), Write::put(address, Expect::Anything, record)],
        })
    }
}
