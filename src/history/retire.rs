//! Removes a projection from the store: its rows, its slots and its notes.

use super::backfill::Progress;
use crate::engine::folds::checkpoint;
use crate::engine::io::{Cursor, contended};
use crate::engine::notes::{Note, Shelf};
use crate::engine::registry::{Flaw, Registered, SCRIPTS, cursor_address};
use crate::engine::router::ledger_of;
use crate::engine::views::Entry;
use crate::engine::work::Stamp;
use crate::store::{Address, Commit, Expect, Range, Record, Space, Write};
use crate::{Engine, Result};

impl Engine {
    /// Removes a projection, and gives how many rows it had. The app need not have it.
    ///
    /// Take it out of every deployment first. After a kill, or if a deployment wrote to it once more,
    /// call this again. Of a script it removes only the cursor, and must run on the journal's schema.
    pub async fn drop_projection(&self, name: &str) -> Result<u64> {
        let script = Address::state(SCRIPTS, name);
        if self.get_one(&script).await?.is_some() {
            return self.force(&[Write::delete(script, Expect::Anything)]).await.map(|()| 0);
        }
        let dropped = self.strike_off(name, None).await?;
        self.retry(|| self.store.withdraw(name)).await?;
        let remove_row = |address: &Address, row: &Record, _| {
            // A view that has been added again under this name keeps its rows.
            let is_ours =
                row.meta.count("generation").is_none_or(|generation| generation <= dropped.generation);
            Ok(is_ours.then(|| Write::delete(address.clone(), Expect::Token(row.token))))
        };
        let rows = self.sweep(Space::Rows, name, remove_row).await?;
        for space in [Space::Rows, Space::State].into_iter().filter(|_| dropped.table.is_some()) {
            self.sweep(space, &crate::engine::views::annex::owner_of(name), remove_row).await?;
        }
        let ledger = dropped.table.as_deref().map_or(checkpoint::STREAMS.into(), ledger_of);
        let remove_slot = |address: &Address, entry: &Record, stamp| {
            let rest = without_slot(name, &dropped, address, entry, stamp);
            Ok(rest.map(|rest| Write::put(address.clone(), Expect::Token(entry.token), rest)))
        };
        self.sweep(Space::State, &ledger, remove_slot).await?;

        let partitions: Vec<_> = Shelf::ALL.into_iter().flat_map(Shelf::partitions).collect();
        for (index, partition) in
            [Progress::partition(dropped.generation)].into_iter().chain(partitions).enumerate()
        {
            let mut range = Range::new(Space::State, partition);
            while let Some(mut page) = Some(self.next_in(&mut range).await?).filter(|page| !page.is_empty()) {
                page.retain(|(address, record)| {
                    index == 0 || Note::read(address, record).is_ok_and(|note| note.projection == name)
                });
                self.send_each(
                    page.into_iter().map(|(address, _)| Write::delete(address, Expect::Anything)).collect(),
                    self.stamp().token,
                )
                .await?;
            }
        }
        let marks = Flaw::ALL.map(|flaw| Write::delete(flaw.address(dropped.generation), Expect::Anything));
        self.force(&[&marks[..], &[Write::delete(cursor_address(name), Expect::Anything)]].concat()).await?;
        self.strike_off(name, Some(dropped.generation)).await.map(|_| rows)
    }

    /// Lists a projection as dropped, or with its generation as swept too.
    async fn strike_off(&self, name: &str, swept: Option<u64>) -> Result<Registered> {
        for attempt in self.attempts() {
            let (mut catalog, stamp) = (self.catalog().await?, self.stamp());
            if !catalog.projections.contains_key(name) && self.app.folds.iter().any(|fold| fold.name == name)
            {
                return Ok(Registered::default());
            }
            let Some(entry) = catalog.projections.get_mut(name) else {
                return Err(super::unknown(name, catalog.live().map(|(name, _)| name)));
            };
            if swept.is_none_or(|generation| generation == entry.generation) {
                (entry.is_dropped, entry.is_swept) = (true, swept.is_some());
            }
            let dropped = entry.clone();
            if self.send(&[catalog.write(stamp)?], stamp.token).await? == Commit::Done {
                self.adopt(&catalog);
                return Ok(dropped);
            }
            self.pause(attempt).await;
        }
        Err(contended("the registry"))
    }

    /// Makes a write for each of an owner's records, again if it loses a race. Gives how many of
    /// the records had columns.
    async fn sweep(
        &self,
        space: Space,
        owner: &str,
        write: impl Fn(&Address, &Record, Stamp) -> Result<Option<Write>>,
    ) -> Result<u64> {
        let (mut cursor, mut rows) = (Cursor::Start, 0);
        while let Some(mut page) = self.next_of(space, owner, &mut cursor).await? {
            rows += page.iter().filter(|(_, record)| !record.columns.is_empty()).count() as u64;
            let mut attempts = self.attempts();
            while !page.is_empty() {
                let (stamp, _) = (self.stamp(), attempts.next().ok_or_else(|| contended(owner))?);
                let writes =
                    page.iter().filter_map(|(address, record)| write(address, record, stamp).transpose());
                let lost = self.send_each(writes.collect::<Result<_>>()?, stamp.token).await?;
                let records = self.get(&lost).await?;
                page = lost
                    .into_iter()
                    .zip(records)
                    .filter_map(|(address, record)| Some((address, record?)))
                    .collect();
            }
        }
        Ok(rows)
    }
}

/// `None` if the entry has no such slot. An item's entry stays even with no slots, for its position.
fn without_slot(
    name: &str,
    dropped: &Registered,
    address: &Address,
    record: &Record,
    stamp: Stamp,
) -> Option<Record> {
    if dropped.table.is_none() {
        let mut slots = checkpoint::entry_slots(address, record).ok()?.clone();
        slots.remove(name)?;
        return Some(checkpoint::entry(&checkpoint::stream_of(record)?, slots, stamp));
    }
    let mut entry = Entry::read(address, record).ok()?;
    entry.slot(dropped.generation)?;
    entry.slots.retain(|slot| slot.generation != dropped.generation);
    Some(entry.to_record(&record.owner, stamp))
}
