//! A store that behaves as DynamoDB would, and counts the units that DynamoDB would bill.
//!
//! It has DynamoDB's limits, so the engine sends it the very requests that it would send there. No kind of
//! work needs a formula of its own, and none can be left out of the price.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use hashlink::LruCache;

use super::{
    Action, Address, Commit, Exposure, Limits, Page, READ_UNIT_BYTES, Range, Record, Space, Store, Units,
    WRITE_UNIT_BYTES, Write,
};
use crate::{Result, Text};

/// A write costs this many times as much in a transaction.
const IN_TRANSACTION: usize = 2;
const MOST_REMEMBERED_SIZES: usize = 100_000;

pub(crate) struct MeteredStore {
    pub inner: Arc<dyn Store>,
    meter: Mutex<Meter>,
    is_metering: AtomicBool,
}

/// Units by the kind of record that they were spent on.
pub(crate) type Bill = BTreeMap<Account, Units>;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Account {
    /// The rows of a stage, by its name, or else bookkeeping, by what its `pk` starts with.
    Name(Text),
    /// The side state and the ledger entries of a stage.
    Generation(u64),
    /// The ledger entries of a table's items, by the table's name as it stands in a key.
    Items(Text),
}

struct Meter {
    bill: Bill,
    /// The write units of the records that take more than one. A write is billed by the larger of the old
    /// record and the new.
    sizes: LruCache<Address, usize>,
}

impl Account {
    fn of(space: Space, pk: &str) -> Self {
        let mut parts = pk.split('#');
        let (first, second) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        match (space, first, second.parse()) {
            (Space::State, "annex" | "derived", Ok(generation)) => Self::Generation(generation),
            (Space::State, "item" | "expired", _) => Self::Items(second.into()),
            (Space::State, ..) if !first.contains('/') => Self::Name(Text::default()),
            _ => Self::Name(first.split(':').next().unwrap_or_default().into()),
        }
    }
}

impl Meter {
    fn units(&mut self, space: Space, pk: &str) -> &mut Units {
        self.bill.entry(Account::of(space, pk)).or_default()
    }

    /// Notes what is now at an address, and gives its bytes.
    fn see(&mut self, address: &Address, record: Option<&Arc<Record>>) -> usize {
        let bytes = record.map_or(0, |record| record.size(address));
        if bytes > WRITE_UNIT_BYTES {
            self.sizes.insert(address.clone(), bytes.div_ceil(WRITE_UNIT_BYTES));
        } else if !self.sizes.is_empty() {
            self.sizes.remove(address);
        }
        bytes
    }

    /// One request, which is billed by the size of all that it reads.
    fn read<'a>(
        &mut self,
        (space, pk): (Space, &str),
        found: impl IntoIterator<Item = (&'a Address, Option<&'a Arc<Record>>)>,
    ) {
        let bytes: usize = found.into_iter().map(|(address, record)| self.see(address, record)).sum();
        self.units(space, pk).read += bytes.div_ceil(READ_UNIT_BYTES).max(1) as f64;
    }

    fn write(&mut self, write @ Write { address, action, .. }: &Write, factor: usize) {
        let before = if self.sizes.is_empty() { 1 } else { self.sizes.peek(address).copied().unwrap_or(1) };
        let after = if matches!(action, Action::Check) { 0 } else { self.see(address, write.record()) };
        let units = factor * before.max(after.div_ceil(WRITE_UNIT_BYTES));
        self.units(address.space, &address.pk).write += units as f64;
    }
}

impl MeteredStore {
    pub fn new(inner: Arc<dyn Store>) -> Self {
        let meter = Meter { bill: Bill::new(), sizes: LruCache::new(MOST_REMEMBERED_SIZES) };
        Self { inner, meter: meter.into(), is_metering: true.into() }
    }

    pub fn is_metering(&self) -> bool {
        self.is_metering.load(Relaxed)
    }

    /// Without the meter it is just its inner store. Call this only between batches, since it changes the limits.
    /// A store that has DynamoDB's anyway is always metered.
    pub fn set_metering(&self, is_wanted: bool) {
        self.is_metering.store(is_wanted || self.inner.limits() == Limits::DYNAMODB, Relaxed);
    }

    fn count(&self, count: impl FnOnce(&mut Meter)) {
        if self.is_metering() {
            count(&mut self.meter());
        }
    }

    fn meter(&self) -> MutexGuard<'_, Meter> {
        self.meter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// What has been counted since the last call.
    pub fn take_bill(&self) -> Bill {
        std::mem::take(&mut self.meter().bill)
    }

    fn count_gets<'a>(&self, found: impl Iterator<Item = (&'a Address, &'a Option<Arc<Record>>)>) {
        self.count(|meter| {
            found.for_each(|(at, record)| meter.read((at.space, &at.pk), [(at, record.as_ref())]))
        });
    }
}

#[async_trait]
impl Store for MeteredStore {
    fn limits(&self) -> Limits {
        if self.is_metering() { Limits::DYNAMODB } else { self.inner.limits() }
    }

    async fn provision(&self) -> Result<()> {
        self.inner.provision().await
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        let found = self.inner.get(addresses).await?;
        self.count_gets(addresses.iter().zip(&found));
        Ok(found)
    }

    async fn get_some(&self, addresses: &[Address]) -> Result<Vec<(usize, Option<Arc<Record>>)>> {
        let found = self.inner.get_some(addresses).await?;
        self.count_gets(found.iter().map(|(index, record)| (&addresses[*index], record)));
        Ok(found)
    }

    async fn get_committed(&self, addresses: &[Address]) -> Result<Option<Vec<Option<Arc<Record>>>>> {
        let found = self.inner.get_committed(addresses).await?;
        for _ in 0..IN_TRANSACTION {
            self.count_gets(addresses.iter().zip(found.iter().flatten()));
        }
        Ok(found)
    }

    /// The reads with which the engine waits for a commit to end are part of the price.
    fn commits_appear_whole(&self) -> bool {
        !self.is_metering() && self.inner.commits_appear_whole()
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        let found = self.inner.range(range).await?;
        self.count(|meter| {
            meter.read((range.space, &range.pk), found.iter().map(|(at, record)| (at, Some(record))))
        });
        Ok(found)
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        let page = self.inner.list(space, owner, cursor).await?;
        self.count(|meter| {
            meter.read((space, owner), page.items.iter().map(|(at, record)| (at, Some(record))))
        });
        Ok(page)
    }

    /// A commit that loses a race is billed too.
    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        let outcome = self.inner.commit(writes).await?;
        let is_plain = matches!(writes, [Write { action: Action::Put(_) | Action::Delete, .. }]);
        self.count(|meter| {
            writes.iter().for_each(|write| meter.write(write, if is_plain { 1 } else { IN_TRANSACTION }))
        });
        Ok(outcome)
    }

    async fn expose(&self, projection: &Exposure) -> Result<()> {
        self.inner.expose(projection).await
    }

    async fn can_expose(&self, projection: &Exposure) -> Result<()> {
        self.inner.can_expose(projection).await
    }

    async fn withdraw(&self, projection: &str) -> Result<()> {
        self.inner.withdraw(projection).await
    }

    fn consumed(&self) -> Units {
        self.inner.consumed()
    }
}
