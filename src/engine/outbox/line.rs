//! What is remembered of a row's effects. It is kept apart from the row, so it outlasts both the
//! row's removal and its loss.

use serde::{Deserialize, Serialize};

use super::{Job, Parcel, name_of};
use crate::engine::format;
use crate::engine::views::digest;
use crate::engine::work::Stamp;
use crate::projection::{Emitted, ViewDef};
use crate::store::{Address, Record, Write};
use crate::{Error, ErrorKind, Event, Item, Result, StreamId, Trace};

const PREFIX: &str = "line#";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Line {
    /// How many effects there have been, and in how many parcels.
    sequence: u64,
    parcels: u64,
    /// For a fold: the version of the last event that emitted.
    #[serde(skip_serializing_if = "Option::is_none")]
    emitted: Option<u64>,
    /// For a view: a digest of the row as it was last announced.
    #[serde(skip_serializing_if = "Option::is_none")]
    announced: Option<String>,
    #[serde(skip)]
    name: String,
    #[serde(skip)]
    jobs: Vec<Job>,
    #[serde(skip)]
    is_changed: bool,
}

impl Line {
    pub fn of_row(projection: &str, row: &Address) -> Address {
        Address::state(PREFIX.to_owned() + &name_of(&[projection, &row.pk, &row.sk]), "#")
    }

    /// It says how far the stream has emitted. If the stream has a row to itself, it is that row's line too.
    pub fn of_stream(projection: &str, stream: &StreamId) -> Address {
        Address::state(PREFIX.to_owned() + &name_of(&[projection, &stream.to_text()]), "#")
    }

    pub fn read(address: &Address, record: Option<&Record>) -> Result<Self> {
        let line = record.map(|record| format::decode::<Self>(address, record)).transpose();
        let line = line.map_err(|error| match error.kind() {
            ErrorKind::Damaged => Error::damaged(format_args!(
                "`{address}` is damaged; delete it, and its row's effects are numbered from 1 again"
            )),
            _ => error,
        })?;
        Ok(Self { name: address.pk.trim_start_matches(PREFIX).into(), ..line.unwrap_or_default() })
    }

    /// Gives false if this event has emitted before, as after a row was lost and is folded anew.
    pub fn admit(&mut self, event: &Event) -> bool {
        let is_new = self.emitted < Some(event.version);
        if is_new {
            (self.emitted, self.is_changed) = (Some(event.version), true);
        }
        is_new
    }

    pub fn post(
        &mut self,
        projection: &str,
        effects: Vec<Emitted>,
        trace: &Trace,
        stream: Option<&StreamId>,
    ) {
        for effect in effects {
            (self.sequence, self.is_changed) = (self.sequence.saturating_add(1), true);
            self.jobs.push(Job {
                projection: Some(projection.into()),
                row: Some(self.name.as_str().into()),
                sequence: Some(self.sequence),
                trace: trace.clone(),
                stream: stream.map(StreamId::to_text),
                ..Job::new(format!("{}-{}", self.name, self.sequence).into(), effect)
            });
        }
    }

    /// Posts a change to a view's row. The same columns are news too if they were put there by hand.
    pub fn announce(&mut self, view: &ViewDef, old: Option<&Record>, new: Option<&Record>) -> Result<()> {
        let none = Item::new();
        let [old, new] = [old, new].map(|row| row.map_or(&none, |row| &row.columns));
        let announced = (!new.is_empty()).then(|| format!("{:032x}", u128::from_be_bytes(digest(new))));
        if old != new || announced != self.announced {
            self.post(&view.name, view.effects(old, new)?, &Trace::default(), None);
            (self.announced, self.is_changed) = (announced, true);
        }
        Ok(())
    }

    /// Its new record, unless nothing has changed, and the parcel that must be committed with that.
    pub fn close(mut self, stamp: Stamp) -> Result<(Option<Record>, Option<Write>)> {
        let mut parcel = None;
        if !self.jobs.is_empty() {
            self.parcels = self.parcels.saturating_add(1);
            let (name, jobs) = (self.name.clone(), std::mem::take(&mut self.jobs).into());
            let (number, due) = (Some(self.parcels), stamp.now.as_millisecond());
            parcel = Some(Parcel { name, number, due, jobs, ..Parcel::default() }.create(stamp)?);
        }
        Ok((self.is_changed.then(|| format::encode(stamp, "lines", &self)).transpose()?, parcel))
    }
}
