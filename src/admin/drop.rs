//! Removes a projection from the store: its rows, its side state, its slots and its dead letters.
//!
//! It is first listed as dropped, so that workers stop writing to it, and last as swept. In between, every
//! step can be repeated.

use indexmap::IndexSet;

use super::backfill::progress_partition;
use crate::app::unknown_projection;
use crate::dead_letter::DeadLetters;
use crate::ledger::{DerivedId, Entry, ItemLedger, checkpoint};
use crate::projection::{is_hidden, next_of, replaced_by, view_of};
use crate::records::{Listed, Pause, Records, Stamp, format};
use crate::registry::{
    Catalog, Definition, Flag, Registered, Registry, StoredClock, fold_cursor, hot_row_address, script_cursor,
};
use crate::stage::{SideState, discard_dead_work};
use crate::store::{Address, Expect, Record, Space, Write};
use crate::{App, Error, Result, replace};

#[derive(Clone, Copy)]
pub(super) struct Dropper<'a> {
    pub app: &'a App,
    pub records: &'a Records,
    pub registry: &'a Registry,
}

/// A projection's stages by their names. A fold has one.
pub(super) type Stages = Vec<(String, Registered)>;

impl Dropper<'_> {
    pub async fn drop_projection(self, name: &str) -> Result<u64> {
        if self.records.get_one(&script_cursor(name)).await?.is_some() {
            return self.records.overwrite(&[Write::set(script_cursor(name), None)]).await.map(|()| 0);
        }
        if replaced_by(name).is_some()
            && let Some(next) = self.registry.catalog().await?.projections.get(name)
        {
            if !next.is_dropped {
                replace::abandon(self.registry).await?;
            }
            return Box::pin(self.retire()).await.map(|()| 0);
        }
        self.registry.check_row_layout(&self.registry.catalog().await?)?;
        let (stages, mut rows) = (self.list_as_dropped(name).await?, 0);
        let generations: Vec<_> = stages.iter().map(|(_, stage)| stage.generation).collect();
        self.records.env.retry(|| self.records.store.withdraw(name)).await?;
        for (stage, dropped) in &stages {
            let removed = self.remove_rows(stage, dropped).await?;
            rows += if stage == name { removed } else { 0 };
        }
        self.remove_slots(name, &stages).await?;
        discard_dead_work(self.records).await?;
        DeadLetters(self.records).remove_all(|letter| view_of(&letter.projection) == name).await?;
        for generation in generations {
            self.remove_bookkeeping(generation).await?;
        }
        self.records.overwrite(&[Write::set(fold_cursor(name), None)]).await?;
        self.list_as_swept(&stages).await.map(|()| rows)
    }

    /// A stage's progress, flags, clock and note of a hot row.
    pub async fn remove_bookkeeping(self, generation: u64) -> Result<()> {
        self.empty_partition(progress_partition(generation)).await?;
        let last = Flag::ALL
            .map(|flag| flag.address(generation))
            .into_iter()
            .chain([StoredClock::address(generation), hot_row_address(generation)]);
        for deletes in Vec::from_iter(last.map(|address| Write::set(address, None)))
            .chunks(self.records.limits().commit_writes)
        {
            self.records.overwrite(deletes).await?;
        }
        Ok(())
    }

    /// The stages that read a view. A catalog that release 0.1 has written does not say.
    async fn readers_by_definition(self, name: &str) -> Result<Vec<String>> {
        let (catalog, mut readers) = (self.registry.catalog().await?, Vec::new());
        let addresses = Vec::from_iter(catalog.live().map(|(stage, _)| Definition::address(stage)));
        for (address, record) in addresses.iter().zip(self.records.get(&addresses).await?) {
            let definition = record.and_then(|record| format::decode::<Definition>(address, &record).ok());
            if definition.is_some_and(|definition| definition.reads.iter().any(|read| read == name)) {
                readers.push(address.sk.to_string());
            }
        }
        Ok(readers)
    }

    async fn list_as_dropped(self, name: &str) -> Result<Stages> {
        let known = self.readers_by_definition(name).await?;
        let change = |catalog: &mut Catalog| {
            if catalog.is_being_replaced(name) {
                return Err(Error::misuse(format_args!(
                    "`{name}` is being replaced; finish that with `rowfold backfill`, or first drop `{}`",
                    next_of(name)
                )));
            }
            let readers =
                catalog.readers_of(name).map(|(reader, _)| reader).chain(known.iter().map(String::as_str));
            let readers = IndexSet::<_>::from_iter(readers.map(|reader| format!("`{}`", view_of(reader))));
            if !readers.is_empty() && !is_hidden(name) && catalog.find_live(name).is_some() {
                let readers = Vec::from_iter(readers).join(", ");
                return Err(Error::misuse(format_args!(
                    "`{name}` is read by {readers}; drop the readers first"
                )));
            }
            let mut stages = Stages::new();
            for (stage, entry) in catalog.projections.iter_mut().filter(|(stage, _)| view_of(stage) == name) {
                (entry.is_dropped, entry.is_swept) = (true, false);
                stages.push((stage.clone(), entry.clone()));
            }
            match stages.is_empty() {
                false => Ok((true, stages)),
                // A fold that has only run in Lambda has rows, but is not in the catalog.
                true if self.app.folds.iter().any(|fold| fold.name == name) => {
                    Ok((false, vec![(name.into(), Registered::default())]))
                }
                true => Err(unknown_projection(name, catalog.live().map(|(name, _)| view_of(name)))),
            }
        };
        self.registry.update(change).await
    }

    /// For these generations only. The name may have been added again meanwhile.
    pub async fn list_as_swept(self, stages: &Stages) -> Result<()> {
        let change = |catalog: &mut Catalog| {
            let mut is_changed = false;
            for (name, swept) in stages {
                if let Some(entry) =
                    catalog.projections.get_mut(name).filter(|entry| entry.generation == swept.generation)
                {
                    (entry.is_dropped, entry.is_swept, is_changed) = (true, true, true);
                }
            }
            Ok((is_changed, ()))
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
        let rows = self.sweep(Space::of_stage(name), name, remove).await?;
        if dropped.is_view() {
            self.sweep(Space::Rows, &SideState::owner(name), remove).await?;
            self.sweep(Space::State, &SideState::owner(name), remove).await?;
        }
        Ok(rows)
    }

    async fn remove_slots(self, name: &str, stages: &Stages) -> Result<()> {
        let is_dropped = |generation| stages.iter().any(|(_, stage)| stage.generation == generation);
        for table in IndexSet::<_>::from_iter(stages.iter().map(|(_, stage)| stage.table.clone())) {
            let owner = table.as_ref().map_or(Ok(checkpoint::STREAMS.into()), |table| {
                ItemLedger::of(table).map(|ledger| ledger.owner)
            })?;
            let remove = |address: &Address, entry: &Record, stamp| {
                let rest = if table.is_some() {
                    without_views(is_dropped, address, entry, stamp)
                } else {
                    without_fold(name, address, entry, stamp)
                };
                rest.map(|rest| Write::put(address.clone(), Expect::Token(entry.token), rest))
            };
            self.sweep(Space::State, &owner, remove).await?;
        }
        // A catalog that release 0.1 has written does not say which stages are derived.
        for (stage, dropped) in stages.iter().filter(|(_, stage)| stage.is_view()) {
            let remove = |address: &Address, entry: &Record, _| {
                let is_ours = DerivedId::generation_of(address) <= Some(dropped.generation);
                is_ours.then(|| Write::delete(address.clone(), Expect::Token(entry.token)))
            };
            self.sweep(Space::State, &DerivedId::owner(stage), remove).await?;
        }
        Ok(())
    }

    pub async fn empty_partition(self, partition: String) -> Result<()> {
        let mut pages = self.records.partition(partition);
        while let Some(page) = pages.next().await? {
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
        while let Some(page) = listing.next().await? {
            rows += page.iter().filter(|(_, record)| !record.columns.is_empty()).count() as u64;
            self.sweep_page(owner, page, &write).await?;
        }
        Ok(rows)
    }

    pub async fn sweep_page(
        self,
        owner: &str,
        mut page: Vec<Listed>,
        write: impl Fn(&Address, &Record, Stamp) -> Option<Write>,
    ) -> Result<()> {
        let mut attempts = self.records.env.attempts(owner, Pause::Long);
        while !page.is_empty() {
            let stamp = self.records.stamp();
            let writes = page.iter().filter_map(|(address, record)| write(address, record, stamp)).collect();
            let lost = self.records.commit_each(writes, stamp.token).await?;
            let now = self.records.get(&lost).await?;
            page =
                lost.into_iter().zip(now).filter_map(|(address, record)| Some((address, record?))).collect();
            if !page.is_empty() {
                attempts.lost_without_first_pause().await?;
            }
        }
        Ok(())
    }
}

/// `None` if the entry has no such slot. It stays even with no slots, for its position.
pub(super) fn without_views(
    is_dropped: impl Fn(u64) -> bool,
    address: &Address,
    record: &Record,
    stamp: Stamp,
) -> Option<Record> {
    let mut entry = Entry::read(address, record).ok()?;
    entry.slots.iter().find(|slot| is_dropped(slot.number))?;
    entry.slots.retain(|slot| !is_dropped(slot.number));
    Some(entry.to_record(&record.owner, stamp))
}

/// `None` if the entry has no checkpoint of this fold.
fn without_fold(name: &str, address: &Address, record: &Record, stamp: Stamp) -> Option<Record> {
    let mut versions = checkpoint::entry_slots(address, record).ok()?.clone();
    versions.remove(name)?;
    Some(checkpoint::entry(&checkpoint::stream_of(record)?, versions, stamp))
}
