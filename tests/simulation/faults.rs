//! A store that does everything DynamoDB is allowed to do.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use rowfold::store::{
    Action, Address, Commit, Expect, Found, Limits, MemoryStore, Page, Range, Record, Space, Store, Write,
};
use rowfold::{Error, ErrorKind, Number, Result, Value};

/// The one source of chance.
pub struct Dice {
    random: Mutex<fastrand::Rng>,
    /// Whether calls may fail. They are always slow.
    pub has_faults: AtomicBool,
}

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self { random: fastrand::Rng::with_seed(seed).into(), has_faults: true.into() }
    }

    pub fn below(&self, end: usize) -> usize {
        self.random.lock().unwrap().usize(..end)
    }

    pub fn one_in(&self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn fault(&self, odds: usize) -> bool {
        self.has_faults.load(Relaxed) && self.one_in(odds)
    }

    pub async fn pause(&self, most_ms: usize) {
        tokio::time::sleep(Duration::from_millis(self.below(most_ms + 1) as u64)).await;
    }

    /// One leg of a request: mostly quick, at times stalled, at times throttled or lost.
    pub async fn travel(&self) -> Result<()> {
        self.pause(if self.fault(40) { 300 } else { 3 }).await;
        if self.fault(25) {
            Err(Error::new(ErrorKind::Unavailable, "throttled, or the reply was lost"))
        } else {
            Ok(())
        }
    }

    pub async fn round_trip<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        self.travel().await?;
        let reply = call.await;
        self.travel().await.and(reply)
    }
}

pub struct Disk {
    pub records: MemoryStore,
    /// The addresses of the transactions that are under way.
    busy: Mutex<HashSet<Address>>,
    dice: Arc<Dice>,
}

pub struct FaultyStore {
    pub disk: Arc<Disk>,
    limits: Limits,
    page: usize,
}

impl FaultyStore {
    pub fn new(dice: Arc<Dice>) -> Self {
        let mut limits = if dice.one_in(4) { Limits::BULK } else { Limits::DYNAMODB };
        limits.commit_writes = [5, 12, limits.commit_writes][dice.below(3)];
        Self {
            limits,
            page: [3, 8, 1000][dice.below(3)],
            disk: Disk { records: MemoryStore::new(), busy: Mutex::default(), dice }.into(),
        }
    }
}

impl Disk {
    /// The writes appear one at a time, so a read can see half a transaction.
    async fn transact(&self, writes: &[Write]) -> Commit {
        let found = self
            .records
            .get(&writes.iter().map(|write| write.address.clone()).collect::<Vec<_>>())
            .await
            .unwrap();
        let mut conflicts = Vec::new();
        for (index, (write, found)) in writes.iter().zip(found).enumerate() {
            if self.busy.lock().unwrap().contains(&write.address) || self.dice.fault(150) {
                conflicts.push((index, Found::Unknown));
            } else if !write.expect.holds(found.as_deref()) {
                conflicts.push((index, found.into()));
            }
        }
        if !conflicts.is_empty() {
            return Commit::Conflict(conflicts);
        }
        self.busy.lock().unwrap().extend(writes.iter().map(|write| write.address.clone()));
        let (first, tear) = (self.dice.below(writes.len()), self.dice.below(writes.len()));
        for (nth, write) in writes.iter().cycle().skip(first).take(writes.len()).enumerate() {
            if nth > 0 && nth == tear {
                self.dice.pause(if self.dice.fault(10) { 60 } else { 4 }).await;
            }
            assert_eq!(
                self.records.commit(&[Write { expect: Expect::Anything, ..write.clone() }]).await.unwrap(),
                Commit::Done
            );
        }
        self.busy.lock().unwrap().retain(|address| writes.iter().all(|write| write.address != *address));
        Commit::Done
    }

    pub async fn all(&self, space: Space, owner: &str) -> Vec<(Address, Arc<Record>)> {
        let mut page = self.records.list(space, owner, None).await.unwrap();
        assert!(page.next.is_none(), "the simulation has outgrown one page");
        page.items.sort_by(|a, b| a.0.cmp(&b.0));
        page.items
    }

    /// A write by hand, which waits for no token but cannot land inside a transaction.
    pub async fn tamper(&self, address: &Address, action: Action) {
        let write = [Write { address: address.clone(), expect: Expect::Anything, action }];
        while self.transact(&write).await != Commit::Done {
            self.dice.pause(5).await;
        }
    }
}

#[async_trait]
impl Store for FaultyStore {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn provision(&self) -> Result<()> {
        Ok(())
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        assert_eq!(
            addresses.iter().collect::<HashSet<_>>().len(),
            addresses.len(),
            "a key is asked for twice"
        );
        self.disk.dice.round_trip(self.disk.records.get(addresses)).await
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        let mut page = self.disk.dice.round_trip(self.disk.records.range(range)).await?;
        page.truncate(self.page);
        Ok(page)
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        let mut items = self.disk.dice.round_trip(async { Ok(self.disk.all(space, owner).await) }).await?;
        let after: Option<(String, String)> = cursor.map(|cursor| serde_json::from_str(cursor).unwrap());
        items.retain(|(address, _)| {
            after.as_ref().is_none_or(|(pk, sk)| *address > Address::new(space, pk, sk))
        });
        let last =
            items.get(self.page - 1).map(|(last, _)| serde_json::json!([&*last.pk, &*last.sk]).to_string());
        items.truncate(self.page);
        Ok(Page { items, next: last })
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        assert!(writes.len() <= self.limits.commit_writes, "a commit is over the limit");
        assert_eq!(
            writes.iter().map(|write| &write.address).collect::<HashSet<_>>().len(),
            writes.len(),
            "a key is written twice"
        );
        for write in writes {
            if let Action::Put(record) = &write.action {
                assert!(
                    record
                        .columns
                        .get("n")
                        .and_then(Value::as_number)
                        .is_none_or(|count| *count >= Number::ZERO),
                    "a negative count"
                );
            }
        }
        let (disk, writes) = (self.disk.clone(), writes.to_vec());
        // The request goes on by itself if its sender is killed.
        let request = tokio::spawn(async move {
            let reply = disk.dice.round_trip(async { Ok(disk.transact(&writes).await) }).await;
            // The SDK sends it again after a lost reply, and shows only the second answer.
            if reply.is_err() && disk.dice.one_in(2) { Ok(disk.transact(&writes).await) } else { reply }
        });
        request.await.unwrap()
    }
}
