//! A store with a table's capacity, on the test's own clock.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use rowfold::store::{Address, Commit, Limits, MemoryStore, Page, Range, Record, Space, Store, Write};
use rowfold::{Error, Result};
use tokio::time::{Duration, Instant, sleep};

/// Units a second, of which one second's worth can be saved up.
#[derive(Clone, Copy)]
pub struct Rates {
    pub reads: f64,
    pub writes: f64,
    pub writes_to_one_partition: f64,
}

pub const PLENTY: Rates = Rates { reads: 1e9, writes: 1e9, writes_to_one_partition: 1e9 };

pub struct Throttled {
    records: MemoryStore,
    round_trip: Duration,
    pub rates: Mutex<Rates>,
    /// What each bucket has used of its second's worth, and when.
    used: Mutex<HashMap<String, (f64, Instant)>>,
    pub write_units: Mutex<f64>,
    /// How many requests it has refused.
    pub throttles: Mutex<u64>,
}

impl Throttled {
    pub fn new() -> Arc<Self> {
        Self::with_round_trip(Duration::from_millis(5))
    }

    pub fn with_round_trip(round_trip: Duration) -> Arc<Self> {
        let (used, write_units, throttles) = Default::default();
        Self { records: MemoryStore::new(), round_trip, rates: PLENTY.into(), used, write_units, throttles }
            .into()
    }

    /// Takes units from every one of these buckets, each with its rate, or from none.
    fn take(&self, wanted: &[(String, f64, f64)]) -> Result<()> {
        let mut buckets = self.used.lock().unwrap();
        let after = |(name, units, rate): &(String, f64, f64)| {
            let used = buckets
                .get(name)
                .map_or(0.0, |(used, at)| (used - at.elapsed().as_secs_f64() * rate).max(0.0));
            (used + units <= *rate).then(|| (name.clone(), (used + units, Instant::now())))
        };
        let taken: Option<Vec<_>> = wanted.iter().map(after).collect();
        *self.throttles.lock().unwrap() += u64::from(taken.is_none());
        taken.map(|taken| buckets.extend(taken)).ok_or_else(|| Error::throttled("out of capacity"))
    }

    fn read(&self, units: usize) -> Result<()> {
        self.take(&[("reads".into(), units as f64, self.rates.lock().unwrap().reads)])
    }
}

#[async_trait]
impl Store for Throttled {
    fn limits(&self) -> Limits {
        Limits::DYNAMODB
    }

    async fn provision(&self) -> Result<()> {
        Ok(())
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        self.records.get(addresses).await
    }

    async fn get_some(&self, addresses: &[Address]) -> Result<Vec<(usize, Option<Arc<Record>>)>> {
        sleep(self.round_trip).await;
        self.read(1)?;
        let count = 1 + (1..addresses.len()).take_while(|_| self.read(1).is_ok()).count();
        self.records.get_some(&addresses[..count]).await
    }

    async fn get_committed(&self, addresses: &[Address]) -> Result<Option<Vec<Option<Arc<Record>>>>> {
        sleep(self.round_trip).await;
        self.read(2 * addresses.len())?;
        self.records.get_committed(addresses).await
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        sleep(self.round_trip).await;
        self.read(1)?;
        self.records.range(range).await
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        at: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        self.records.list(space, owner, at).await
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        sleep(self.round_trip).await;
        let (each, rates) = (writes.len().min(2) as f64, *self.rates.lock().unwrap());
        let mut partitions = HashMap::<_, f64>::new();
        writes
            .iter()
            .for_each(|write| *partitions.entry(format!("pk {}", write.address.pk)).or_default() += each);
        let mut wanted = Vec::from_iter(
            partitions.into_iter().map(|(pk, units)| (pk, units, rates.writes_to_one_partition)),
        );
        wanted.push(("writes".into(), each * writes.len() as f64, rates.writes));
        self.take(&wanted)?;
        *self.write_units.lock().unwrap() += each * writes.len() as f64;
        self.records.commit(writes).await
    }
}
