//! Removes a projection from the store: its rows, its side state, its slots and its dead letters.
//!
//! It is first listed as dropped, so that workers stop writing to it, and last as swept. In between, every
//! step can be repeated.

use super::backfill::progress_partition;
use crate::app::unknown_projection;
use crate::commit::{Backlog, PendingRecord};
use crate::dead_letter::{DeadLetter, Kind};
use crate::ledger::{Entry, ItemLedger, checkpoint};
use crate::records::{Pause, Records, Stamp, format};
use crate::registry::{Catalog, Flag, Registered, Registry, fold_cursor, script_cursor};
use crate::stage::SideState;
use crate::store::{Address, Expect, Record, Space, Write};
use crate::{App, Result};

#[derive(Clone, Copy)]
pub(super) struct Dropper<'a> {
    pub app: &'a App,
    pub records: &'a Records,
    pub registry: &'a Registry,
}

#[derive(Clone, Copy)]
enum Phase {
    Dropped,
    /// For this generation only. The name may have been added again meanwhile.
    Swept(u64),
}

impl Dropper<'_> {
    pub async fn drop_projection(self, name: &str) -> Result<u64> {
        if self.records.get_one(&script_cursor(name)).await?.is_some() {
            return self.records.overwrite(&[Write::set(script_cursor(name), None)]).await.map(|()| 0);
        }
        let dropped = self.list_as(name, Phase::Dropped).await?;
        self.records.env.retry(|| self.records.store.withdraw(name)).await?;
        let rows = self.remove_rows(name, &dropped).await?;
        self.remove_slots(name, &dropped).await?;
        self.remove_pending_tasks(dropped.generation).await?;
        self.empty_partition(progress_partition(dropped.generation), |_, _| true).await?;
        for (_, partition) in Kind::all_partitions() {
            let is_ours = |address: &Address, record: &Record| {
                DeadLetter::read(address, record).is_ok_and(|letter| letter.projection == name)
            };
            self.empty_partition(partition, is_ours).await?;
        }
        let last =
            Flag::ALL.map(|flag| flag.address(dropped.generation)).into_iter().chain([fold_cursor(name)]);
        self.records.overwrite(&Vec::from_iter(last.map(|address| Write::set(address, None)))).await?;
        self.list_as(name, Phase::Swept(dropped.generation)).await.map(|_| rows)
    }

    async fn list_as(self, name: &str, phase: Phase) -> Result<Registered> {
        let change = |catalog: &mut Catalog| {
            let Some(entry) = catalog.projections.get_mut(name) else {
                // A fold that has only run in Lambda has rows, but is not in the catalog.
                if self.app.folds.iter().any(|fold| fold.name == name) {
                    return Ok((false, Registered::default()));
                }
                return Err(unknown_projection(name, catalog.live().map(|(name, _)| name)));
            };
            match phase {
                Phase::Dropped => (entry.is_dropped, entry.is_swept) = (true, false),
                Phase::Swept(generation) if generation == entry.generation => {
                    (entry.is_dropped, entry.is_swept) = (true, true)
                }
                Phase::Swept(_) => {}
            }
            Ok((true, entry.clone()))
        };
        self.registry.update(change).await
    }

    /// Gives how many rows there were.
    async fn remove_rows(self, name: &str, dropped: &Registered) -> Result<u64> {
        let remove = |address: &Address, record: &Record, _| {
            // A view that has been added again under this name keeps its rows.
            let is_ours = format::generation_of(record) <= Some(dropped.generation);
            is_ours.then(|| Write::delete(address.clone(), Expect::Token(record.token)))
        };
        let rows = self.sweep(Space::Rows, name, remove).await?;
        if dropped.is_view() {
            self.sweep(Space::Rows, &SideState::owner(name), remove).await?;
            self.sweep(Space::State, &SideState::owner(name), remove).await?;
        }
        Ok(rows)
    }

    async fn remove_slots(self, name: &str, dropped: &Registered) -> Result<()> {
        let owner = match &dropped.table {
            Some(table) => ItemLedger::of(table)?.owner,
            None => checkpoint::STREAMS.into(),
        };
        let remove = |address: &Address, entry: &Record, stamp| {
            let rest = if dropped.is_view() {
                without_view(dropped.generation, address, entry, stamp)
            } else {
                without_fold(name, address, entry, stamp)
            };
            rest.map(|rest| Write::put(address.clone(), Expect::Token(entry.token), rest))
        };
        self.sweep(Space::State, &owner, remove).await.map(drop)
    }

    async fn remove_pending_tasks(self, generation: u64) -> Result<()> {
        let backlog = Backlog::new(PendingRecord::list(self.records).await?);
        let mut attempts = self.records.env.attempts("a pending record", Pause::Long);
        loop {
            for record in backlog.records() {
                for task in record.tasks.iter().filter(|task| task.generation == generation) {
                    // Saving a record says that its commit has ended.
                    record.wait_for_its_commit(self.records).await?;
                    backlog.advance(record.id, (generation, &task.row), None);
                }
            }
            backlog.save(self.records).await?;
            if backlog.unfinished().iter().all(|task| task.generation != generation) {
                return Ok(());
            }
            attempts.lost().await?;
            backlog.reload(self.records).await?;
        }
    }

    async fn empty_partition(
        self,
        partition: String,
        is_picked: impl Fn(&Address, &Record) -> bool,
    ) -> Result<()> {
        let mut pages = self.records.partition(partition);
        while let Some(mut page) = pages.next().await? {
            page.retain(|(address, record)| is_picked(address, record));
            let removals = page.into_iter().map(|(address, _)| Write::set(address, None)).collect();
            self.records.commit_each(removals, self.records.stamp().token).await?;
        }
        Ok(())
    }

    /// Makes a write for each of an owner's records, again if it loses a race. Gives how many had columns.
    async fn sweep(
        self,
        space: Space,
        owner: &str,
        write: impl Fn(&Address, &Record, Stamp) -> Option<Write>,
    ) -> Result<u64> {
        let (mut listing, mut rows) = (self.records.list(space, owner), 0);
        while let Some(mut page) = listing.next().await? {
            rows += page.iter().filter(|(_, record)| !record.columns.is_empty()).count() as u64;
            let mut attempts = self.records.env.attempts(owner, Pause::Long);
            while !page.is_empty() {
                let stamp = self.records.stamp();
                let writes =
                    page.iter().filter_map(|(address, record)| write(address, record, stamp)).collect();
                let lost = self.records.commit_each(writes, stamp.token).await?;
                let now = self.records.get(&lost).await?;
                page = lost
                    .into_iter()
                    .zip(now)
                    .filter_map(|(address, record)| Some((address, record?)))
                    .collect();
                if !page.is_empty() {
                    attempts.count()?;
                }
            }
        }
        Ok(rows)
    }
}

/// `None` if the entry has no such slot. It stays even with no slots, for its position.
fn without_view(generation: u64, address: &Address, record: &Record, stamp: Stamp) -> Option<Record> {
    let mut entry = Entry::read(address, record).ok()?;
    entry.slot(generation)?;
    entry.slots.retain(|slot| slot.generation != generation);
    Some(entry.to_record(&record.owner, stamp))
}

/// `None` if the entry has no checkpoint of this fold.
fn without_fold(name: &str, address: &Address, record: &Record, stamp: Stamp) -> Option<Record> {
    let mut versions = checkpoint::entry_slots(address, record).ok()?.clone();
    versions.remove(name)?;
    Some(checkpoint::entry(&checkpoint::stream_of(record)?, versions, stamp))
}
