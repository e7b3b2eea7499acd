//! Pending records: the work that a commit leaves for when it has ended.
//!
//! A range read cannot see a write that has yet to land, and no condition can test for one. So a commit that
//! changes what others read by range also writes one pending record. Once the commit has ended, each of the
//! record's **tasks** is done from fresh reads, which corrects whatever was built on half of the commit. Then
//! the record is deleted. The ledger entries of the commit name the record, so a repeat of its inputs finds
//! it.
//!
//! A commit that changes rows which other stages read, or that was worked out from such rows, leaves
//! **refreshes** in the same way. Their commits leave records in turn, which no source item's entry names. So
//! each record says which batches it stems from, and a batch's own records stay until all of those are done.

use futures_util::future::try_join_all;
use indexmap::IndexSet;

use super::refresh::{self, Refreshes};
use crate::records::{Records, Stamp, format};
use crate::registry::Flag;
use crate::store::{Address, Expect, Record, Space, Token, Write};
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text, Value};

const OWNER: &str = "pending";
/// Enough that none is hot, and few enough to list without a Scan.
const PARTITIONS: u64 = 16;

#[derive(Clone)]
pub(crate) struct PendingRecord {
    /// The token of the commit that left it.
    pub id: Token,
    /// The token that it has in the store. Saving progress changes that.
    pub token: Token,
    /// What the commit wrote that its tasks go by, or else a member that it read. Work must wait until those, and the tasks'
    /// rows, have landed. Those that have been seen to land may be struck off. It is emptied only once all
    /// have, which tells later workers that there is nothing to wait for.
    pub(super) written: Vec<Address>,
    pub tasks: Vec<PendingTask>,
    pub refreshes: Refreshes,
    pub lineage: Lineage,
    pub(super) has_ended: bool,
    /// Whether this worker made the commit, and so knows that all of it has landed.
    pub is_own: bool,
}

/// Where a commit stands in the work that batches have caused.
#[derive(Clone, Default)]
pub(crate) struct Lineage {
    /// The batches that wait for it. Empty if it can lead to no refresh.
    pub batches: Vec<u64>,
    /// Whether it is a batch's own, so that the entries of source items lead to it.
    pub is_first: bool,
}

/// What is left to do for one row.
#[derive(Clone, PartialEq)]
pub(crate) struct PendingTask {
    pub generation: u64,
    /// Never a shadow's address, since the task may outlast that.
    pub row: Address,
    /// The items whose inputs wait for it, by the hashes of their entries' names.
    pub items: Vec<u64>,
    /// Encoded by the view's stage: the derived rows that are still out of date, or else the key of the row
    /// to check.
    pub work: Vec<u8>,
}

impl PendingTask {
    /// Flags a stage that reads rows which the commit changes, and that the worker lacks. The worker also does so
    /// before and after its batch. But it may die in between, and its commit may land after the reader's backfill
    /// has read those rows. The task's row is the flag, so that the tasks of many commits raise that once.
    pub fn to_flag(reader: u64) -> Self {
        Self {
            generation: reader,
            row: Flag::Incomplete.address(reader),
            items: Vec::new(),
            work: Vec::new(),
        }
    }

    pub fn is_to_flag(&self) -> bool {
        Self::is_flag_of(self.generation, &self.row)
    }

    pub fn is_flag_of(generation: u64, row: &Address) -> bool {
        *row == Flag::Incomplete.address(generation)
    }
}

impl PendingRecord {
    /// For a commit to write. Its writer may use it once that commit is done, and so has ended.
    pub fn new(stamp: Stamp, written: Vec<Address>, tasks: Vec<PendingTask>) -> Self {
        let (refreshes, lineage) = Default::default();
        Self {
            id: stamp.token,
            token: stamp.token,
            written,
            tasks,
            refreshes,
            lineage,
            has_ended: true,
            is_own: true,
        }
    }

    pub fn with_refreshes(self, refreshes: Refreshes, lineage: Lineage) -> Result<Self> {
        refresh::check_size(&refresh::encode(&refreshes))?;
        Ok(Self { refreshes, lineage, ..self })
    }

    pub fn has_work(&self) -> bool {
        !self.tasks.is_empty() || !self.refreshes.is_empty()
    }

    /// Those of the stages that it has work for, with repeats.
    pub fn generations(&self) -> impl Iterator<Item = u64> {
        self.tasks.iter().map(|task| task.generation).chain(self.refreshes.keys().copied())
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

    /// `locate` says where a task's row is now.
    pub async fn wait_for_its_commit(
        &self,
        records: &Records,
        locate: impl Fn(&PendingTask) -> Address,
    ) -> Result<()> {
        if self.has_ended || self.written.is_empty() {
            return Ok(());
        }
        let addresses =
            IndexSet::<_>::from_iter(self.written.iter().cloned().chain(self.tasks.iter().map(locate)));
        records.wait_for_commits(&Vec::from_iter(addresses)).await
    }

    /// The write that stores it for the first time. A commit whose other writes all delete leaves its token
    /// nowhere else. Without the condition, a retry after a lost reply would not find that, and nobody would wait
    /// for the record.
    pub fn create(&self, stamp: Stamp) -> Write {
        Write { expect: Expect::Absent, ..self.put(stamp) }
    }

    /// The same for a record that goes with no other write.
    pub fn put(&self, stamp: Stamp) -> Write {
        Write::set(Self::address(self.id), Some(self.to_record(&self.written, stamp)))
    }

    /// The write that stores it as it now is, unless another worker has changed it.
    pub(super) fn update(&self, stays: bool, written: &[Address], stamp: Stamp) -> Write {
        let record = stays.then(|| self.to_record(written, stamp));
        Write { expect: Expect::Token(self.token), ..Write::set(Self::address(self.id), record) }
    }

    fn to_record(&self, written: &[Address], stamp: Stamp) -> Record {
        let mut body = Vec::new();
        codec::put_count(&mut body, written.len() as u64);
        let mut last = None;
        for Address { space, pk, sk } in written {
            // Neighbours mostly share a partition, which is then left out.
            if last.replace((space, pk)) == Some((space, pk)) {
                codec::put_bytes(&mut body, b"");
            } else {
                codec::put_bytes(&mut body, pk.as_bytes());
                body.push((*space == Space::State).into());
            }
            codec::put_bytes(&mut body, sk.as_bytes());
        }
        for PendingTask { generation, row, items, work } in &self.tasks {
            codec::put_count(&mut body, *generation);
            body.push((row.space == Space::State).into());
            let items: Vec<_> = items.iter().flat_map(|item| item.to_be_bytes()).collect();
            for bytes in [row.pk.as_bytes(), row.sk.as_bytes(), &items, work] {
                codec::put_bytes(&mut body, bytes);
            }
        }
        let unless_empty = |bytes: Vec<u8>| (!bytes.is_empty()).then_some(Value::Binary(bytes)).into();
        let Lineage { batches, is_first } = &self.lineage;
        let fields = [
            ("body", Value::Binary(body)),
            ("refreshes", unless_empty(refresh::encode(&self.refreshes))),
            ("batches", unless_empty(batches.iter().flat_map(|batch| batch.to_be_bytes()).collect())),
            ("first", is_first.then_some(true).into()),
        ];
        format::record(stamp, OWNER.into(), Item::new(), fields)
    }

    fn read(address: &Address, record: &Record) -> Result<Self> {
        format::refuse_newer(address, record)?;
        let id = Token(u64::from_str_radix(&address.sk, 16).unwrap_or_default());
        let bytes = |name| record.meta.get(name).and_then(Value::as_bytes).unwrap_or_default();
        let decoded = Self::decode(&mut Reader(bytes("body")))
            .and_then(|body| Ok((body, refresh::decode(bytes("refreshes"))?)));
        let ((written, tasks), refreshes) = decoded.map_err(|_| {
            Error::damaged(format_args!(
                "`{address}` is damaged; delete it, and run `rowfold repair` on each view"
            ))
        })?;
        let batches = bytes("batches").as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
        let lineage = Lineage { batches, is_first: record.meta.get("first").is_some() };
        Ok(Self {
            id,
            token: record.token,
            written,
            tasks,
            refreshes,
            lineage,
            has_ended: false,
            is_own: false,
        })
    }

    fn decode(reader: &mut Reader<'_>) -> Result<(Vec<Address>, Vec<PendingTask>)> {
        let space_of = |byte: u8| if byte == 0 { Space::Rows } else { Space::State };
        let (mut written, mut tasks) = (Vec::new(), Vec::new());
        let (mut pk, mut space) = (Text::default(), Space::State);
        for _ in 0..reader.count()? {
            let new_pk = reader.str()?;
            if !new_pk.is_empty() {
                (pk, space) = (new_pk.into(), space_of(reader.byte()?));
            }
            written.push(Address::new(space, pk.clone(), reader.str()?));
        }
        while !reader.is_empty() {
            let (generation, space) = (reader.count()?, space_of(reader.byte()?));
            let row = Address::new(space, reader.str()?, reader.str()?);
            let items = reader.bytes()?.as_chunks().0.iter().copied().map(u64::from_be_bytes).collect();
            tasks.push(PendingTask { generation, row, items, work: reader.bytes()?.into() });
        }
        Ok((written, tasks))
    }
}
