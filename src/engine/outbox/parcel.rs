//! How jobs are stored. A parcel is one direct job, or all that one commit emitted for one row, so
//! any number of effects takes one write. Its key is also its place in the queue.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Job;
use crate::engine::format;
use crate::engine::work::Stamp;
use crate::store::{Address, Expect, Limits, Record, Token, Write};
use crate::value::codec::{self, Reader};
use crate::{Error, Result, Value};

pub(super) const OWNER: &str = "jobs";
/// What the sort keys of dead direct jobs start with. It sorts after every priority.
pub(crate) const DEAD: &str = "dead#";
pub(crate) const HIGHEST_PRIORITY: i32 = 1000;
/// A parcel must be able to grow by a lease and an error.
const ROOM: usize = 2048;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Parcel {
    /// The name of its row, or of its one job. The first digit picks the partition.
    pub name: String,
    /// Its place among its row's parcels, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u64>,
    pub priority: i32,
    /// When its first job may start, in epoch milliseconds.
    pub due: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leased_until: Option<i64>,
    /// Tells one lease from another. An operator's edit clears it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<u64>,
    /// Whether its first job is out of attempts.
    pub is_dead: bool,
    #[serde(skip)]
    pub jobs: VecDeque<Job>,
}

/// A parcel, as it was last seen in the store.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub address: Address,
    /// `None` for one that cannot be read.
    pub token: Option<Token>,
    pub parcel: Parcel,
}

/// 32 hex digits that stand for these parts.
pub(crate) fn name_of(parts: &[&str]) -> String {
    let mut bytes = Vec::new();
    parts.iter().for_each(|part| codec::put_bytes(&mut bytes, part.as_bytes()));
    format!(
        "{:032x}",
        Sha256::digest(&bytes).iter().take(16).fold(0, |name, byte| name << 8 | u128::from(*byte))
    )
}

impl Parcel {
    /// Enough that none is hot, and few enough to poll without a Scan.
    pub fn partitions() -> impl Iterator<Item = String> {
        (0..16).map(|digit| format!("{OWNER}#{digit:x}"))
    }

    /// What its sort key shares with those that wait behind it: the rest of its row, or of its priority.
    pub fn queue(&self) -> String {
        let band = HIGHEST_PRIORITY.saturating_sub(self.priority);
        match self.number {
            Some(_) => format!("{band:04}#-{}#", self.name),
            None if self.is_dead => DEAD.into(),
            None => format!("{band:04}#"),
        }
    }

    /// The [queue](Self::queue) of the parcel at this address, if it is a row's.
    pub fn row_queue(address: &Address) -> Option<String> {
        let (queue, _) = address.sk.rsplit_once('#').filter(|(queue, _)| queue.contains("#-"))?;
        Some(format!("{queue}#"))
    }

    /// A row's parcel never moves, so that its absence proves that it was delivered.
    pub fn address(&self) -> Address {
        match self.number {
            Some(number) => self.numbered(number),
            None => self.at(format_args!("{:015}#{}", self.due.max(0), self.name)),
        }
    }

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

    pub fn is_leased(&self, now: i64) -> bool {
        self.leased_until.is_some_and(|until| now < until)
    }

    pub fn is_ready(&self, now: i64) -> bool {
        !self.is_dead && self.due <= now && !self.is_leased(now)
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
        let (size, limit) = (record.size(&address), Limits::DYNAMODB.record_bytes - ROOM);
        if size > limit {
            return Err(Error::too_large(format_args!(
                "a job, or the effects of one change, would take {size} bytes, and the limit is {limit}"
            )));
        }
        Ok(Write::put(address, Expect::Absent, record))
    }
}

impl Stored {
    pub fn read(address: &Address, record: &Record) -> Result<Self> {
        let mut parcel: Parcel = format::decode(address, record)?;
        let damaged = || Error::damaged(format_args!("the jobs in `{address}` cannot be read"));
        let mut reader = Reader(record.meta.get("jobs").and_then(Value::as_bytes).ok_or_else(damaged)?);
        while !reader.is_empty() {
            let row = parcel.number.map(|_| &*parcel.name);
            parcel.jobs.push_back(
                reader.item().ok().and_then(|item| Job::from_item(item, row)).ok_or_else(damaged)?,
            );
        }
        Ok(Self { address: address.clone(), token: Some(record.token), parcel })
    }

    fn expect(&self) -> Expect {
        self.token.map_or(Expect::Anything, Expect::Token)
    }

    pub fn delete(&self) -> Write {
        Write::delete(self.address.clone(), self.expect())
    }

    /// The writes that store the parcel as it now is, if nobody else has changed it.
    pub fn update(&self, stamp: Stamp) -> Result<Vec<Write>> {
        let (address, record) = (self.parcel.address(), self.parcel.to_record(stamp)?);
        Ok(match address == self.address {
            true => vec![Write::put(address, self.expect(), record)],
            false => vec![self.delete(), Write::put(address, Expect::Anything, record)],
        })
    }
}
