//! Effects on their way into the store, in the same commit as their rows. `jobs` takes them out.

mod job;
mod line;
mod options;
mod parcel;

use std::sync::{MutexGuard, PoisonError};

pub use job::Job;
pub(crate) use line::Line;
pub use options::JobOptions;
pub(crate) use parcel::{DEAD, HIGHEST_PRIORITY, Parcel, Stored, name_of};

use super::{Engine, Start};
use crate::projection::ViewDef;
use crate::store::{Action, Expect, Record, Space, Write};
use crate::{Result, RowChange};

/// What has been committed since handlers and taps were last called.
#[derive(Default)]
pub(crate) struct News {
    pub parcels: Vec<Stored>,
    pub changes: Vec<RowChange>,
}

impl Engine {
    pub(crate) fn news(&self) -> MutexGuard<'_, News> {
        self.news.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Keeps the new parcels among committed writes, to deliver them with no search. A replay's
    /// commits may not be durable yet, so it delivers nothing.
    pub(crate) fn note_parcels(&self, writes: &[Write]) {
        if self.job_options.delivers_at_once && self.start != Start::Replay {
            let records = writes.iter().filter_map(|write| Some((&write.address, write.record()?)));
            let parcels = records
                .filter(|(address, record)| address.space == Space::State && record.owner == parcel::OWNER);
            self.news()
                .parcels
                .extend(parcels.filter_map(|(address, record)| Stored::read(address, record).ok()));
        }
    }

    /// Keeps a committed change for the taps.
    pub(super) fn note_change(&self, write: &Write, old: Option<&Record>) {
        if self.app.taps.is_empty()
            || write.address.space != Space::Rows
            || matches!(write.action, Action::Check)
        {
            return;
        }
        let new = write.record().map(AsRef::as_ref);
        let projection = new.or(old).map(|row| row.owner.clone()).unwrap_or_default();
        let [old, new] =
            [old, new].map(|row| row.map(|row| row.columns.clone()).filter(|row| !row.is_empty()));
        if old != new {
            self.news().changes.push(RowChange { projection, old, new });
        }
    }

    pub(crate) fn announcer(&self, name: &str) -> Option<&ViewDef> {
        self.app.views.iter().find(|view| view.name == name && view.announces())
    }

    /// Adds what announces them to writes of a projection's rows that do not come from a batch.
    pub(crate) async fn announced(&self, projection: &str, mut writes: Vec<Write>) -> Result<Vec<Write>> {
        let Some(view) = self.announcer(projection) else { return Ok(writes) };
        let is_row =
            |write: &Write| write.address.space == Space::Rows && !matches!(write.action, Action::Check);
        let rows = writes.iter().filter(|write| is_row(write)).map(|write| &write.address);
        let addresses: Vec<_> = rows.flat_map(|row| [row.clone(), Line::of_row(projection, row)]).collect();
        let (records, stamp, mut added) = (self.get(&addresses).await?, self.stamp(), Vec::new());
        let read = addresses.chunks(2).zip(records.chunks(2));
        for (write, (addresses, records)) in writes.iter_mut().filter(|write| is_row(write)).zip(read) {
            let (old, stored_line) = (records[0].as_deref(), records[1].as_deref());
            let new = write.record().map(AsRef::as_ref);
            // A ranking copy has another owner.
            if new.or(old).is_some_and(|row| row.owner != projection) {
                continue;
            }
            let mut line = Line::read(&addresses[1], stored_line)?;
            line.announce(view, old, new)?;
            let (record, parcel) = line.close(stamp)?;
            added.extend(
                record.map(|record| Write::put(addresses[1].clone(), Expect::unchanged(stored_line), record)),
            );
            added.extend(parcel);
            if write.expect == Expect::Anything {
                write.expect = Expect::unchanged(old);
            }
        }
        writes.append(&mut added);
        Ok(writes)
    }
}
