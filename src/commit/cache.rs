//! Saves reads of records that this process has just written.

use std::sync::Arc;

use hashlink::LruCache;

use crate::store::{Address, Record};

/// Records that this process saw last, up to a number of bytes. They are only ever guesses.
pub(super) struct Cache {
    records: LruCache<Address, (Arc<Record>, usize), foldhash::fast::RandomState>,
    bytes: usize,
    limit: usize,
}

impl Cache {
    pub fn new(limit: usize) -> Self {
        Self { records: LruCache::with_hasher(usize::MAX, Default::default()), bytes: 0, limit }
    }

    pub fn get(&self, address: &Address) -> Option<Arc<Record>> {
        self.records.peek(address).map(|(record, _)| record.clone())
    }

    pub fn set(&mut self, address: Address, record: Option<&Arc<Record>>) {
        if self.limit == 0 {
            return;
        }
        let old = match record {
            None => self.records.remove(&address),
            Some(record) => {
                let weight = weight(&address, record);
                self.bytes += weight;
                self.records.insert(address, (record.clone(), weight))
            }
        };
        self.bytes -= old.map_or(0, |(_, weight)| weight);
        while self.bytes > self.limit
            && let Some((_, (_, weight))) = self.records.remove_lru()
        {
            self.bytes -= weight;
        }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.limit);
    }
}

/// The memory that an entry takes, roughly. A list of small values is far larger than its stored size.
fn weight(address: &Address, record: &Record) -> usize {
    const ENTRY: usize = 256;
    ENTRY + address.pk.len() + address.sk.len() + record.columns.memory() + record.meta.memory()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Item;

    #[test]
    fn it_keeps_the_newest_records_that_fit() {
        let record =
            Arc::new(Record { columns: Item::new().with("text", "x".repeat(1000)), ..Record::default() });
        let mut cache = Cache::new(10_000);
        let address = |n: u32| Address::state(n.to_string(), "#");
        (0..100).for_each(|n| cache.set(address(n % 50), Some(&record)));
        let kept: Vec<_> = (0..50).filter(|n| cache.get(&address(*n)).is_some()).collect();
        assert_eq!(kept, [43, 44, 45, 46, 47, 48, 49]);
    }
}
