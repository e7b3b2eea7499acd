//! A store that does everything DynamoDB is allowed to do.
//!
//! - A transaction's writes land one by one, at times seconds apart, and each record is free once its own
//!   has.
//! - No read of several records is a snapshot, but for a transactional one.
//! - A page may be short, a listing has no order, and its pages may be empty.
//! - A request may be throttled or lost, may be made twice, and may arrive long after its sender has given
//!   up.
//! - In a table of the application's, its own items read as records of another owner, and no write to one holds.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use rowfold::store::{
    Action, Address, Commit, Expect, Found, Limits, MemoryStore, Page, Range, Record, Space, Store, Write,
};
use rowfold::{Error, ErrorKind, Item, Number, Result, Value};

use crate::capacity::Capacity;
use crate::dice::Dice;

/// For how long a write or a whole request may be held up.
const LONGEST_STALL_MS: usize = 8000;

/// The owner that the DynamoDB store gives an item which is no row.
pub const OTHER_PROGRAM: &str = "another program";

fn is_other_item(found: Option<&Record>) -> bool {
    found.is_some_and(|record| record.owner == OTHER_PROGRAM)
}

pub struct Disk {
    pub records: MemoryStore,
    /// The addresses at which a transaction's write has yet to land.
    busy: Mutex<HashSet<Address>>,
    /// The commits that are on their way, or landing.
    under_way: AtomicUsize,
    /// One transaction in this many has a write that lands late.
    pub stall_odds: AtomicUsize,
    pub commits: AtomicUsize,
    pub reads: Capacity,
    pub writes: Capacity,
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
        limits.commit_writes = dice.pick(&[5, 12, 25, 40, limits.commit_writes]);
        limits.commit_bytes = dice.pick(&[40_000, limits.commit_bytes]);
        limits.concurrency = dice.pick(&[1, 3, 64]);
        let disk = Disk {
            records: MemoryStore::new(),
            busy: Mutex::default(),
            under_way: 0.into(),
            stall_odds: dice.pick(&[8, 40, 1000]).into(),
            commits: 0.into(),
            reads: Capacity::default(),
            writes: Capacity::default(),
            dice: dice.clone(),
        };
        Self { limits, page: dice.pick(&[3, 8, 1000]), disk: disk.into() }
    }
}

fn throttled<T>() -> Result<T> {
    Err(Error::throttled("the table is out of capacity"))
}

impl Disk {
    async fn transact(&self, writes: &[Write]) -> Commit {
        let addresses: Vec<_> = writes.iter().map(|write| write.address.clone()).collect();
        let (found, mut conflicts) = (self.records.get(&addresses).await.unwrap(), Vec::new());
        for (index, (write, found)) in writes.iter().zip(found).enumerate() {
            if self.busy.lock().unwrap().contains(&write.address) || self.dice.fault(150) {
                conflicts.push((index, Found::Unknown));
            } else if !write.expect.holds(found.as_deref()) || is_other_item(found.as_deref()) {
                conflicts.push((index, found.into()));
            }
        }
        if !conflicts.is_empty() {
            return Commit::Conflict(conflicts);
        }
        // A count can be drafted as negative from an outdated row or entry. Such a commit must meet a conflict.
        for write in writes {
            let Action::Put(record) = &write.action else { continue };
            let count = record.columns.get("n").and_then(Value::as_number);
            assert!(count.is_none_or(|count| *count >= Number::ZERO), "a negative count: {write:?}");
        }
        self.busy.lock().unwrap().extend(addresses);
        self.commits.fetch_add(1, Relaxed);
        let has_stall = writes.len() > 1 && self.dice.fault(self.stall_odds.load(Relaxed));
        let land = async |write: &Write| {
            let is_late = has_stall && self.dice.one_in(writes.len().min(4));
            self.dice.pause(if is_late { self.dice.pick(&[100, 1000, LONGEST_STALL_MS]) } else { 2 }).await;
            let landed = self.records.commit(&[Write { expect: Expect::Anything, ..write.clone() }]).await;
            assert_eq!(landed, Ok(Commit::Done));
            self.busy.lock().unwrap().remove(&write.address);
        };
        join_all(writes.iter().map(land)).await;
        Commit::Done
    }

    /// Waits for the requests of workers that have been killed, or have given up.
    pub async fn come_to_rest(&self) {
        while self.under_way.load(Relaxed) > 0 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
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

    /// The application puts an item of its own here, if the place is free.
    pub async fn put_other_item(&self, address: &Address) {
        let item =
            Record { owner: OTHER_PROGRAM.into(), meta: Item::new().with("format", 1), ..Record::default() };
        let action = Action::Put(item.into());
        let _ = self.transact(&[Write { address: address.clone(), expect: Expect::Absent, action }]).await;
    }

    pub async fn delete_other_item(&self, address: &Address) {
        if is_other_item(self.records.get(std::slice::from_ref(address)).await.unwrap()[0].as_deref()) {
            let delete = Write { address: address.clone(), expect: Expect::Anything, action: Action::Delete };
            assert_eq!(self.records.commit(&[delete]).await, Ok(Commit::Done));
        }
    }

    /// Reads some of the records now, and the others a moment later.
    async fn get_apart(&self, addresses: &[Address]) -> Vec<Option<Arc<Record>>> {
        let early = self.records.get(addresses).await.unwrap();
        self.dice.pause(2).await;
        let late = self.records.get(addresses).await.unwrap();
        early
            .into_iter()
            .zip(late)
            .map(|(early, late)| if self.dice.one_in(2) { early } else { late })
            .collect()
    }

    /// Reads a page's records again, as if the read had come to some of them later.
    async fn spread_out(&self, page: Vec<(Address, Arc<Record>)>) -> Vec<(Address, Arc<Record>)> {
        let addresses: Vec<_> = page.iter().map(|(address, _)| address.clone()).collect();
        let again = page.into_iter().zip(self.get_apart(&addresses).await);
        again.map(|((address, first), again)| (address, again.unwrap_or(first))).collect()
    }
}

fn assert_distinct<'a>(mut addresses: impl Iterator<Item = &'a Address>) {
    let mut seen = HashSet::new();
    assert!(addresses.all(|address| seen.insert(address)), "a request names a key twice");
}

/// A record's place in a listing.
fn scan_order(address: &Address) -> u64 {
    let mut hasher = DefaultHasher::new();
    address.hash(&mut hasher);
    hasher.finish()
}

#[async_trait]
impl Store for FaultyStore {
    fn limits(&self) -> Limits {
        self.limits
    }

    async fn provision(&self) -> Result<()> {
        Ok(())
    }

    async fn get(&self, _: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        unreachable!("the engine must be ready for a partial answer")
    }

    async fn get_some(&self, addresses: &[Address]) -> Result<Vec<(usize, Option<Arc<Record>>)>> {
        assert_distinct(addresses.iter());
        let (disk, dice) = (&self.disk, &self.disk.dice);
        let read = async {
            let (first, most) =
                (dice.below(addresses.len()), if dice.fault(20) { 1 + dice.below(8) } else { usize::MAX });
            let mut answers: Vec<_> = disk.get_apart(addresses).await.into_iter().enumerate().collect();
            answers.rotate_left(first);
            let answers: Vec<_> = answers.into_iter().take(most).take_while(|_| disk.reads.take(1)).collect();
            if answers.is_empty() { throttled() } else { Ok(answers) }
        };
        dice.round_trip(read).await
    }

    async fn get_committed(&self, addresses: &[Address]) -> Result<Option<Vec<Option<Arc<Record>>>>> {
        assert_distinct(addresses.iter());
        assert!(addresses.len() <= self.limits.commit_writes, "a transactional read is over the limit");
        let disk = &self.disk;
        let read = async {
            if !disk.reads.take(2 * addresses.len()) {
                return throttled();
            }
            let is_busy = addresses.iter().any(|address| disk.busy.lock().unwrap().contains(address));
            Ok(Some(disk.records.get(addresses).await?).filter(|_| !is_busy && !disk.dice.fault(50)))
        };
        disk.dice.round_trip(read).await
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        let read = async {
            let mut page = self.disk.records.range(range).await?;
            page.truncate(self.page);
            if self.disk.reads.take(1 + page.len() / 100) {
                Ok(self.disk.spread_out(page).await)
            } else {
                throttled()
            }
        };
        self.disk.dice.round_trip(read).await
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        let from: u64 = cursor.map_or(0, |cursor| cursor.parse().unwrap());
        let read = async {
            let mut items = self.disk.all(space, owner).await;
            items.retain(|(address, _)| scan_order(address) >= from);
            items.sort_by_key(|(address, _)| scan_order(address));
            let count = if self.disk.dice.fault(10) { 0 } else { self.page };
            let next =
                if count == 0 { Some(from) } else { items.get(count).map(|(next, _)| scan_order(next)) };
            items.truncate(count);
            Ok(Page { items: self.disk.spread_out(items).await, next: next.map(|next| next.to_string()) })
        };
        self.disk.dice.round_trip(read).await
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        assert!(writes.len() <= self.limits.commit_writes, "a commit is over the limit");
        assert_distinct(writes.iter().map(|write| &write.address));
        let (disk, writes, times_out) = (self.disk.clone(), writes.to_vec(), self.disk.dice.fault(100));
        disk.under_way.fetch_add(1, Relaxed);
        // The request goes on by itself if its sender is killed.
        let request = tokio::spawn(async move {
            disk.dice.pause(if times_out { disk.dice.pick(&[100, LONGEST_STALL_MS]) } else { 0 }).await;
            let transact = async || match disk.writes.take(writes.len() * writes.len().min(2)) {
                true => Ok(disk.transact(&writes).await),
                false => throttled(),
            };
            let reply = disk.dice.round_trip(transact()).await;
            // A client may send it again after a lost reply, and show only the second answer.
            let reply = if reply.is_err() && disk.dice.one_in(2) { transact().await } else { reply };
            disk.under_way.fetch_sub(1, Relaxed);
            reply
        });
        if times_out { Err(Error::new(ErrorKind::Unavailable, "timed out")) } else { request.await.unwrap() }
    }
}
