//! Finds out whether an item's entry may have been vacuumed or forgotten.
//!
//! A floor is stored before the entries go. So whoever reads an entry and *then* the floor cannot miss both.
//! But a batch keeps the first floors that it reads until it loses a race, and a slow one may be overtaken by a removal.
//! So it looks once more after its commits, and `revived` corrects what it has brought back.

use std::sync::Arc;

use indexmap::IndexSet;

use super::state::{Created, OpenItem, SeenFloor, ViewStage};
use crate::Result;
use crate::commit::ReadSet;
use crate::feed::{Order, Position};
use crate::ledger::{Entry, ItemChange, Origin, Removal, is_item_entry, is_well_below};
use crate::records::Listed;
use crate::registry::{Catalog, Floor};
use crate::stage::batch::BatchItem;
use crate::store::{Address, Expect, Record};
use crate::value::Map;

/// Whether a change may be from before its item was forgotten.
fn is_forgotten(change: &ItemChange, (address, record): &Listed) -> Result<bool> {
    let entry = Entry::read(address, record)?;
    Ok(entry.distrusts(&change.position)
        || matches!(change.position.against(&entry.position), Order::Older | Order::Same))
}

impl OpenItem {
    pub(super) fn has_current_floor(&self, reads: &ReadSet) -> bool {
        self.floor.as_ref().is_some_and(|seen| seen.entry_then == reads[self.entry].unchanged())
    }

    pub(super) fn forgotten(&self) -> Option<&Listed> {
        self.floor.as_ref()?.forgotten.as_deref()
    }

    /// The forgotten entry, if it takes the place of the item's own.
    pub(super) fn stand_in(&self, reads: &ReadSet) -> Option<&Listed> {
        self.forgotten()
            .filter(|_| reads[self.entry].record.is_none() && is_item_entry(&self.item.change.entry))
    }

    /// The condition that the entry which it goes by is still as it was read.
    pub(super) fn entry_now(&self, reads: &ReadSet) -> Expect {
        let own = reads[self.entry].unchanged();
        self.stand_in(reads).map_or(own, |(_, record)| Expect::Token(record.token))
    }

    /// The entry that it goes by, unless there is none.
    pub(super) fn entry_record(&self, reads: &ReadSet) -> Option<Arc<Record>> {
        self.stand_in(reads).map(|(_, record)| record).or(reads[self.entry].record.as_ref()).cloned()
    }

    pub(super) fn removal(&self, reads: &ReadSet) -> Result<Removal> {
        let (Some(SeenFloor { floor, .. }), change) = (&self.floor, &self.item.change) else {
            return Ok(Removal::default());
        };
        let lacks_entry = reads[self.entry].record.is_none();
        let is_old = change.position.at().is_some_and(|time| is_well_below(*floor, time));
        let stand_in =
            self.stand_in(reads).map(|(address, record)| Entry::read(address, record)).transpose()?;
        Ok(Removal {
            is_long_before_forget: stand_in.is_some_and(|entry| entry.was_read_well_after(&change.position)),
            is_below_floor: floor.covers(change.known_at),
            needs_no_tombstone: change.is_gone && lacks_entry && is_old,
            is_forgotten: self.forgotten().map_or(Ok(false), |entry| is_forgotten(change, entry))?,
            lacks_entry,
            is_kept_expiry: !is_item_entry(&change.entry),
        })
    }
}

impl ViewStage<'_> {
    fn floor_in(&self, catalog: &Catalog, item: usize) -> Floor {
        catalog.floor(&self.router.tables[self.items[item].item.table].name)
    }

    fn forgotten_address(&self, item: usize) -> Result<Address> {
        let BatchItem { table, change, .. } = &self.items[item].item;
        self.router.tables[*table].ledger.forgotten_address(&change.keys())
    }

    /// The forgotten entries of these items, by item.
    async fn read_forgotten(&self, items: Vec<usize>) -> Result<Map<usize, Listed>> {
        let addresses = items.iter().map(|item| self.forgotten_address(*item)).collect::<Result<Vec<_>>>()?;
        // An item and its kept expiry share one.
        let distinct = Vec::from_iter(IndexSet::<_>::from_iter(addresses.iter().cloned()));
        let found = Map::from_iter(distinct.iter().zip(self.records.get(&distinct).await?));
        let with_record =
            |(item, address): (usize, Address)| Some((item, (address.clone(), found[&address].clone()?)));
        Ok(items.into_iter().zip(addresses).filter_map(with_record).collect())
    }

    pub(super) async fn read_floors(&mut self, reads: &ReadSet) -> Result<()> {
        let catalog = match self.floors.take() {
            Some(catalog) => catalog,
            None => self.registry.catalog().await?,
        };
        let items = std::mem::take(&mut self.to_floor);
        let may_be_forgotten =
            items.iter().copied().filter(|item| self.floor_in(&catalog, *item).forgets > 0);
        let mut forgotten = self.read_forgotten(may_be_forgotten.collect()).await?;
        for item in items {
            let (entry_then, floor) =
                (reads[self.items[item].entry].unchanged(), self.floor_in(&catalog, item));
            self.items[item].floor =
                Some(SeenFloor { entry_then, floor, forgotten: forgotten.remove(&item).map(Box::new) });
        }
        self.floors = Some(catalog);
        Ok(())
    }

    /// Whether a change can be decided only with the floor. Most edits can without: an entry that a trusted
    /// change has left is newer than any that was removed. So can duplicates, which write nothing.
    pub(super) fn needs_floor(&self, change: &ItemChange, entry: Option<&Entry<'_>>) -> bool {
        let settles_it = |entry: &Entry<'_>| match change.position.against(&entry.position) {
            Order::Older => true,
            Order::Same => {
                change.contributions.iter().all(|new| entry.is_current(self.number_of(new.slot())))
            }
            Order::Newer => entry.position != Position::Snapshot && !entry.distrusts(&change.position),
            Order::Unclear => false,
        };
        match change.origin {
            Origin::Feed => !entry.is_some_and(settles_it),
            Origin::Snapshot => true,
            Origin::Reread { .. } => entry.is_none(),
            Origin::Expiry | Origin::Erasure | Origin::Derived => false,
        }
    }

    /// Call this for each item of a commit that is done.
    pub(super) fn note_if_created(&mut self, item: usize) {
        let open = &self.items[item];
        if let Some(seen) = &open.floor
            && seen.entry_then == Expect::Absent
        {
            self.created.push(Created { item, floor: seen.floor, was_forgotten: seen.forgotten.is_some() });
        }
    }

    pub fn has_created_entries(&self) -> bool {
        !self.created.is_empty()
    }

    /// The items that it may have brought back. Their entries were missing when it read them and when it
    /// committed, but it may have stalled while others made them, and a vacuum or a `forget` removed them.
    /// `catalog` must have been read after the commits.
    pub async fn revived_items(&self, catalog: &Catalog) -> Result<Vec<&BatchItem>> {
        self.removed_since(&self.created, catalog).await
    }

    /// Of the changes that were duplicates, those that a worker may have brought back, and not lived to correct.
    /// Release 0.1 fails at just that point, when it meets the first floor.
    pub async fn doubtful_repeats(&self, catalog: &Catalog) -> Result<Vec<&BatchItem>> {
        // That worker may have known of no floor at all.
        let unknowing = |item: &usize| Created { item: *item, floor: Floor::default(), was_forgotten: false };
        self.removed_since(&Vec::from_iter(self.repeats.iter().map(unknowing)), catalog).await
    }

    async fn removed_since(&self, all: &[Created], catalog: &Catalog) -> Result<Vec<&BatchItem>> {
        let (mut removed, mut unknown) = (IndexSet::new(), Vec::new());
        for Created { item, floor, was_forgotten } in all {
            let (now, change) = (self.floor_in(catalog, *item), &self.items[*item].item.change);
            // A vacuum removes only those kept expiries that give nothing, so applying one again does no harm.
            if now.time != floor.time && now.covers(change.known_at) && is_item_entry(&change.entry) {
                removed.insert(*item);
            } else if now.forgets != floor.forgets && !was_forgotten {
                unknown.push(*item);
            }
        }
        let forgotten = self.read_forgotten(unknown.clone()).await?;
        for item in unknown {
            if forgotten
                .get(&item)
                .map_or(Ok(false), |entry| is_forgotten(&self.items[item].item.change, entry))?
            {
                removed.insert(item);
            }
        }
        Ok(removed.into_iter().map(|item| &self.items[item].item).collect())
    }
}
