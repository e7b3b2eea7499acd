//! Pending records: the work that a commit leaves for when it has ended.
//!
//! A range read cannot see a write that has yet to land, and no condition can test for one. So a commit that
//! changes what others read by range also writes one pending record. Once the commit has ended, each of the
//! record's **tasks** is done from fresh reads, which corrects whatever was built on half of the commit. Then
//! the record is deleted. The ledger entries of the commit name the record, so a repeat of its inputs finds
//! it.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::time::Instant;

use crate::records::{Records, Stamp, format};
use crate::store::{Address, Expect, Record, Space, Token, Write};
use crate::value::OrderedMap;
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text, Value};

const OWNER: &str = "pending";
/// Enough that none is hot, and few enough to list without a Scan.
const PARTITIONS: u64 = 16;
/// How often long work saves its place.
const BETWEEN_SAVES: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct PendingRecord {
    /// The token of the commit that left it.
    pub id: Token,
    /// The token that it has in the store. Saving progress changes that.
    token: Token,
    /// The members that the commit wrote, or else one that it read. Work must wait until they, and the tasks'
    /// rows, have landed. It is emptied once that is so, which tells later workers that there is nothing to
    /// wait for.
    written: Vec<Address>,
    pub tasks: Vec<PendingTask>,
    has_ended: bool,
}

/// What is left to do for one row.
#[derive(Clone, PartialEq)]
pub(crate) struct PendingTask {
    pub generation: u64,
    pub row: Address,
    /// The items whose inputs wait for it, by the hashes of their entries' names.
    pub items: Vec<u64>,
    /// Encoded by the view's stage: the derived rows that are still out of date, or else the key of the row
    /// to check.
    pub work: Vec<u8>,
}

impl PendingRecord {
    /// For a commit to write. Its writer may use it once that commit is done, and so has ended.
    pub fn new(stamp: Stamp, written: Vec<Address>, tasks: Vec<PendingTask>) -> Self {
        Self { id: stamp.token, token: stamp.token, written, tasks, has_ended: true }
    }

    fn partition(number: u64) -> String {
        format!("{OWNER}#{:x}", number % PARTITIONS)
    }

    pub fn address(Token(id): Token) -> Address {
        Address::state(Self::partition(id), format!("{id:016x}"))
    }

    /// All that the store shows. One whose write has yet to land is not among them.
    pub async fn list(records: &Records) -> Result<Vec<Self>> {
        let partitions = Vec::from_iter((0..PARTITIONS).map(Self::partition));
        let listed =
            try_join_all(partitions.iter().map(|partition| records.whole_partition(partition))).await?;
        listed.iter().flatten().map(|(address, record)| Self::read(address, record)).collect()
    }

    /// Those of these that are not done. A plain read would take one that has yet to land for done.
    pub async fn find(records: &Records, ids: &[Token]) -> Result<Vec<Self>> {
        let addresses: Vec<_> = ids.iter().copied().map(Self::address).collect();
        let found = addresses.iter().zip(records.get_committed(&addresses).await?);
        found.filter_map(|(address, record)| Some(Self::read(address, &*record?))).collect()
    }

    pub async fn wait_for_its_commit(&self, records: &Records) -> Result<()> {
        if self.has_ended || self.written.is_empty() {
            return Ok(());
        }
        let rows = self.tasks.iter().map(|task| &task.row);
        records.wait_for_commits(&Vec::from_iter(self.written.iter().chain(rows).cloned())).await
    }

    /// Knowing that its commit has ended is progress too. It spares the next worker the wait.
    fn is_further_than(&self, stored: &[PendingTask]) -> bool {
        self.tasks != stored || (self.has_ended && !self.written.is_empty())
    }

    /// The write that stores it for the first time.
    pub fn create(&self, stamp: Stamp) -> Write {
        Write::set(Self::address(self.id), Some(self.to_record(&self.written, stamp)))
    }

    /// The write that stores it as it now is, unless another worker has changed it. With no tasks, it goes.
    fn update(&self, written: &[Address], stamp: Stamp) -> Write {
        let record = (!self.tasks.is_empty()).then(|| self.to_record(written, stamp));
        Write { expect: Expect::Token(self.token), ..Write::set(Self::address(self.id), record) }
    }

    fn to_record(&self, written: &[Address], stamp: Stamp) -> Record {
        let mut body = Vec::new();
        codec::put_count(&mut body, written.len() as u64);
        let mut last_pk = "";
        for Address { pk, sk, .. } in written {
            // Neighbours mostly share a partition, which is then left out.
            codec::put_bytes(&mut body, if pk == last_pk { b"" } else { pk.as_bytes() });
            codec::put_bytes(&mut body, sk.as_bytes());
            last_pk = pk;
        }
        for PendingTask { generation, row, items, work } in &self.tasks {
            codec::put_count(&mut body, *generation);
            let items: Vec<_> = items.iter().flat_map(|item| item.to_be_bytes()).collect();
            for bytes in [row.pk.as_bytes(), row.sk.as_bytes(), &items, work] {
                codec::put_bytes(&mut body, bytes);
            }
        }
        format::record(stamp, OWNER.into(), Item::new(), [("body", Value::Binary(body))])
    }

    fn read(address: &Address, record: &Record) -> Result<Self> {
        format::refuse_newer(address, record)?;
        let id = Token(u64::from_str_radix(&address.sk, 16).unwrap_or_default());
        let body = record.meta.get("body").and_then(Value::as_bytes).unwrap_or_default();
        let (written, tasks) = Self::decode(&mut Reader(body)).map_err(|_| {
            Error::damaged(format_args!(
                "`{address}` is damaged; delete it, and run `rowfold repair` on each view"
            ))
        })?;
        Ok(Self { id, token: record.token, written, tasks, has_ended: false })
    }

    fn decode(reader: &mut Reader<'_>) -> Result<(Vec<Address>, Vec<PendingTask>)> {
        let (mut written, mut tasks, mut pk) = (Vec::new(), Vec::new(), Text::default());
        for _ in 0..reader.count()? {
            pk = Some(reader.str()?).filter(|new| !new.is_empty()).map_or(pk, Text::from);
            written.push(Address::state(pk.clone(), reader.str()?));
        }
        while !reader.is_empty() {
            let (generation, row) =
                (reader.count()?, Address::new(Space::Rows, reader.str()?, reader.str()?));
            let items = reader.bytes()?.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
            tasks.push(PendingTask { generation, row, items, work: reader.bytes()?.into() });
        }
        Ok((written, tasks))
    }
}

/// The pending records that one worker is finishing. Tasks for different rows run side by side, and share
/// this.
pub(crate) struct Backlog(Mutex<BacklogState>);

struct BacklogState {
    /// Each as the worker has brought it on, and with its tasks as the store last had them.
    records: OrderedMap<Token, (PendingRecord, Vec<PendingTask>)>,
    last_save: Instant,
}

impl Backlog {
    pub fn new(records: impl IntoIterator<Item = PendingRecord>) -> Self {
        let records = records.into_iter().map(|record| (record.id, (record.clone(), record.tasks))).collect();
        Self(BacklogState { records, last_save: Instant::now() }.into())
    }

    fn state(&self) -> MutexGuard<'_, BacklogState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn records(&self) -> Vec<PendingRecord> {
        self.state().records.values().map(|(record, _)| record.clone()).collect()
    }

    /// The tasks that the store still has. Work counts as done only once that is saved, or its record could
    /// stay for ever.
    pub fn unfinished(&self) -> Vec<PendingTask> {
        self.state().records.values().flat_map(|(_, stored)| stored.clone()).collect()
    }

    pub fn still_stored(&self) -> HashSet<Token> {
        self.state().records.iter().filter(|(_, (_, stored))| !stored.is_empty()).map(|(id, _)| *id).collect()
    }

    pub fn commit_has_ended(&self, id: Token) {
        if let Some((record, _)) = self.state().records.get_mut(&id) {
            record.has_ended = true;
        }
    }

    /// Records what is left of one task, or with `None` that it is done. The record's commit must have ended.
    pub fn advance(&self, id: Token, (generation, row): (u64, &Address), left: Option<Vec<u8>>) {
        let mut state = self.state();
        let Some((record, _)) = state.records.get_mut(&id) else { return };
        let Some(index) =
            record.tasks.iter().position(|task| task.generation == generation && task.row == *row)
        else {
            return;
        };
        match left {
            Some(work) => record.tasks[index].work = work,
            None => drop(record.tasks.swap_remove(index)),
        }
    }

    /// For a task whose own commit writes what is read by range. With this write in that commit, whoever else
    /// takes the record up waits for it too.
    pub fn extend(&self, id: Token, written: &[Address], stamp: Stamp) -> Option<Write> {
        self.state().records.get(&id).map(|(record, _)| record.update(written, stamp))
    }

    /// Call this once the write from [`extend`](Self::extend) is committed.
    pub fn was_extended(&self, id: Token, stamp: Stamp) {
        if let Some((record, stored)) = self.state().records.get_mut(&id) {
            record.token = stamp.token;
            stored.clone_from(&record.tasks);
        }
    }

    pub async fn save_if_due(&self, records: &Records) -> Result<()> {
        let is_due = self.state().last_save.elapsed() >= BETWEEN_SAVES;
        if is_due { self.save(records).await } else { Ok(()) }
    }

    /// A record that another worker has changed meanwhile stays [unfinished](Self::unfinished).
    pub async fn save(&self, records: &Records) -> Result<()> {
        let stamp = records.stamp();
        let changed: Vec<_> = {
            let mut state = self.state();
            state.last_save = Instant::now();
            let changed = state.records.values().filter(|(record, stored)| record.is_further_than(stored));
            changed.map(|(record, _)| record.clone()).collect()
        };
        let writes = changed.iter().map(|record| record.update(&[], stamp)).collect();
        let lost: HashSet<_> = records.commit_each(writes, stamp.token).await?.into_iter().collect();
        let mut state = self.state();
        for saved in changed.into_iter().filter(|saved| !lost.contains(&PendingRecord::address(saved.id))) {
            if let Some((record, stored)) = state.records.get_mut(&saved.id) {
                (record.token, record.written, *stored) = (stamp.token, Vec::new(), saved.tasks);
            }
        }
        Ok(())
    }

    /// Reads the records again that are not known to be gone, and starts over from what the store has.
    pub async fn reload(&self, records: &Records) -> Result<()> {
        let left = |(id, (_, stored)): (&Token, &(_, Vec<_>))| (!stored.is_empty()).then_some(*id);
        let ids: Vec<_> = self.state().records.iter().filter_map(left).collect();
        let found = Self::new(PendingRecord::find(records, &ids).await?);
        *self.state() = found.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        Ok(())
    }
}
