use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use indexmap::IndexMap;

use super::{Action, Address, Commit, Limits, Page, Range, Record, Space, Store, Write};
use crate::{Error, Result, Text};

const PAGE: usize = 1000;

/// A store that lasts as long as the process: `memory:`.
#[derive(Default)]
pub struct MemoryStore {
    partitions: Mutex<Partitions>,
}

/// Partitions are never taken out, so their positions can serve as cursors.
type Partitions = IndexMap<(Space, Text), Partition, foldhash::fast::RandomState>;

/// Most partitions hold one record, under the sort key `#`, and a tree for each would be wasteful.
#[derive(Default)]
struct Partition {
    only: Option<Arc<Record>>,
    sorted: BTreeMap<Text, Arc<Record>>,
}

const ONLY_SORT_KEY: &str = "#";

impl Partition {
    fn get(&self, sk: &str) -> Option<&Arc<Record>> {
        if sk == ONLY_SORT_KEY { self.only.as_ref() } else { self.sorted.get(sk) }
    }

    fn set(&mut self, sk: &Text, record: Option<Arc<Record>>) {
        match record {
            _ if sk == ONLY_SORT_KEY => self.only = record,
            Some(record) => drop(self.sorted.insert(sk.clone(), record)),
            None => drop(self.sorted.remove(sk)),
        }
    }

    fn read(&self, after: Option<&str>, descending: bool, limit: usize) -> Vec<(&str, &Arc<Record>)> {
        let start = after.map_or(Bound::Unbounded, Bound::Excluded);
        let bounds = if descending { (Bound::Unbounded, start) } else { (start, Bound::Unbounded) };
        let sorted = self.sorted.range::<str, _>(bounds).map(|(sk, record)| (sk.as_str(), record));
        let mut found: Vec<_> =
            if descending { sorted.rev().take(limit).collect() } else { sorted.take(limit).collect() };
        if let Some(only) =
            self.only.as_ref().filter(|_| std::ops::RangeBounds::<str>::contains(&bounds, ONLY_SORT_KEY))
        {
            found.insert(
                found.partition_point(|(sk, _)| (*sk < ONLY_SORT_KEY) != descending),
                (ONLY_SORT_KEY, only),
            );
            found.truncate(limit);
        }
        found
    }
}

/// Looks a partition up without copying its key.
#[derive(Hash)]
struct Lookup<'a>(Space, &'a Text);

impl indexmap::Equivalent<(Space, Text)> for Lookup<'_> {
    fn equivalent(&self, (space, pk): &(Space, Text)) -> bool {
        self.0 == *space && self.1 == pk
    }
}

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    fn lock(&self) -> MutexGuard<'_, Partitions> {
        self.partitions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Store for MemoryStore {
    fn limits(&self) -> Limits {
        Limits::BULK
    }

    fn commits_appear_whole(&self) -> bool {
        true
    }

    async fn provision(&self) -> Result<()> {
        Ok(())
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        let partitions = self.lock();
        Ok(addresses
            .iter()
            .map(|at| partitions.get(&Lookup(at.space, &at.pk))?.get(&at.sk).cloned())
            .collect())
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        let partitions = self.lock();
        let partition = partitions.get(&Lookup(range.space, &range.pk));
        let found =
            partition.map(|partition| partition.read(range.after.as_deref(), range.descending, range.limit));
        let entry = |(sk, record): (&str, &Arc<Record>)| {
            (Address::new(range.space, range.pk.clone(), sk), record.clone())
        };
        Ok(found.into_iter().flatten().map(entry).collect())
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        let (start, mut after) = match cursor {
            None => (0, None),
            Some(cursor) => {
                (cursor.split_once(' ').and_then(|(index, sk)| Some((index.parse().ok()?, Some(sk)))))
                    .ok_or_else(|| Error::misuse("the cursor is not this store's"))?
            }
        };
        let (partitions, mut items) = (self.lock(), Vec::new());
        for (index, ((in_space, pk), partition)) in partitions.iter().enumerate().skip(start) {
            let records =
                if *in_space == space { partition.read(after.take(), false, PAGE) } else { Vec::new() };
            let owned = records.iter().filter(|(_, record)| record.owner == owner);
            items
                .extend(owned.map(|(sk, record)| (Address::new(space, pk.clone(), *sk), Arc::clone(record))));
            if let Some((last, _)) = records.last().filter(|_| items.len() >= PAGE || records.len() == PAGE) {
                return Ok(Page { items, next: Some(format!("{index} {last}")) });
            }
        }
        Ok(Page { items, next: None })
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        let mut partitions = self.lock();
        let (mut places, mut conflicts) = (Vec::with_capacity(writes.len()), Vec::new());
        for (index, Write { address, expect, .. }) in writes.iter().enumerate() {
            let place = partitions.get_index_of(&Lookup(address.space, &address.pk));
            let found = place.and_then(|place| partitions[place].get(&address.sk));
            if !expect.holds(found.map(Arc::as_ref)) {
                conflicts.push((index, found.cloned().into()));
            }
            places.push(place);
        }
        if !conflicts.is_empty() {
            return Ok(Commit::Conflict(conflicts));
        }
        for (write @ Write { address, action, .. }, place) in writes.iter().zip(places) {
            let partition = match (action, place) {
                (Action::Check, _) | (Action::Delete, None) => continue,
                (_, Some(place)) => &mut partitions[place],
                (_, None) => partitions.entry((address.space, address.pk.clone())).or_default(),
            };
            partition.set(&address.sk, write.record().cloned());
        }
        Ok(Commit::Done)
    }
}
