//! Records, their addresses, and the writes and reads that a store takes.

use std::fmt;
use std::sync::Arc;

use crate::value::RowKey;
use crate::{Item, Text};

/// The two halves of a store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Space {
    /// The projections' rows, which users read.
    Rows,
    /// The ledger, the registry, and other bookkeeping.
    State,
}

impl Space {
    /// Where a stage keeps its rows. Those of a hidden one are not for users to read.
    pub(crate) fn of_stage(name: &str) -> Self {
        if crate::projection::is_hidden(name) { Self::State } else { Self::Rows }
    }
}

/// Where a record is.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Address {
    /// The half of the store.
    pub space: Space,
    /// The partition key.
    pub pk: Text,
    /// The sort key.
    pub sk: Text,
}

impl Address {
    /// An address from its parts.
    pub fn new(space: Space, pk: impl Into<Text>, sk: impl Into<Text>) -> Self {
        Self { space, pk: pk.into(), sk: sk.into() }
    }

    pub(crate) fn state(pk: impl Into<Text>, sk: impl Into<Text>) -> Self {
        Self::new(Space::State, pk, sk)
    }

    pub(crate) fn row(key: RowKey) -> Self {
        Self::new(Space::Rows, key.pk, key.sk)
    }

    pub(crate) fn of_stage(stage: &str, key: RowKey) -> Self {
        Self::new(Space::of_stage(stage), key.pk, key.sk)
    }

    /// The key of the row that is here, or whose shadow is.
    pub(crate) fn row_key(&self) -> RowKey {
        RowKey { pk: self.row_pk().into(), sk: self.sk.clone() }
    }

    pub(crate) fn row_pk(&self) -> &str {
        if self.is_shadow() { &self.pk[SHADOW.len()..] } else { &self.pk }
    }

    /// Where a stage keeps this row while it is built to replace another.
    pub(crate) fn shadow(self) -> Self {
        Self::state(Text::from(SHADOW) + &self.pk, self.sk)
    }

    pub(crate) fn is_shadow(&self) -> bool {
        self.space == Space::State && self.pk.starts_with(SHADOW)
    }

    /// The reverse of [`shadow`](Self::shadow). Any other address stays as it is.
    pub(crate) fn in_place(&self) -> Self {
        if self.is_shadow() { Self::of_stage(self.leading_name(), self.row_key()) } else { self.clone() }
    }

    /// For a SQL view's row, its ranking copy or the shadow of either: the stage.
    pub(crate) fn leading_name(&self) -> &str {
        self.row_pk().split(['#', ':']).next().unwrap_or_default()
    }
}

/// No other `pk` of the state starts with this.
const SHADOW: &str = "~";

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.sk == "#" { write!(f, "{}", self.pk) } else { write!(f, "{} / {}", self.pk, self.sk) }
    }
}

/// Tells one write of a record from every other. Zero stands for a record written by hand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

/// What a store keeps at an address.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Renewed by every write.
    pub token: Token,
    /// What the record is listed under. For a row it is the projection.
    pub owner: Text,
    /// A row's columns. With none, the record is bookkeeping and not a row.
    pub columns: Item,
    /// The engine's bookkeeping.
    pub meta: Item,
}

impl Record {
    /// The size of the DynamoDB item that holds this record.
    pub(crate) fn size(&self, address: &Address) -> usize {
        const FIXED: usize = "pk".len() + "sk".len() + "_rowfold_token".len() + 16 + "_rowfold_of".len();
        let escaped = self.columns.iter().filter(|(name, _)| crate::projection::is_reserved(name)).count();
        let prefixes = self.meta.len() * "_rowfold_".len() + escaped * "_rowfold_column_".len();
        FIXED
            + address.pk.len()
            + address.sk.len()
            + self.owner.len()
            + self.columns.size()
            + self.meta.size()
            + prefixes
    }
}

/// One conditional write.
#[derive(Clone, Debug)]
pub struct Write {
    /// Where.
    pub address: Address,
    /// What must be there.
    pub expect: Expect,
    /// What to do then.
    pub action: Action,
}

impl Write {
    pub(crate) fn put(address: Address, expect: Expect, record: Record) -> Self {
        Self { address, expect, action: Action::Put(Arc::new(record)) }
    }

    pub(crate) fn delete(address: Address, expect: Expect) -> Self {
        Self { address, expect, action: Action::Delete }
    }

    /// Tests that a record is still as it was read, and changes nothing.
    pub(crate) fn check(address: Address, read: Option<&Record>) -> Self {
        Self { address, expect: Expect::unchanged(read), action: Action::Check }
    }

    /// Puts a record, or with `None` deletes it, on no condition.
    pub(crate) fn set(address: Address, record: Option<Record>) -> Self {
        match record {
            Some(record) => Self::put(address, Expect::Anything, record),
            None => Self::delete(address, Expect::Anything),
        }
    }

    pub(crate) fn record(&self) -> Option<&Arc<Record>> {
        if let Action::Put(record) = &self.action { Some(record) } else { None }
    }
}

/// A write's condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    /// There is no record.
    Absent,
    /// There is a record with this token.
    Token(Token),
    /// No condition.
    Anything,
}

impl Expect {
    /// The condition that nothing has changed since this was read.
    pub fn unchanged(read: Option<&Record>) -> Self {
        read.map_or(Self::Absent, |record| Self::Token(record.token))
    }

    /// Whether the condition holds for what is there.
    pub fn holds(self, found: Option<&Record>) -> bool {
        self == Self::Anything || self == Self::unchanged(found)
    }
}

/// What a write does.
#[derive(Clone, Debug)]
pub enum Action {
    /// Replaces the record.
    Put(Arc<Record>),
    /// Removes it.
    Delete,
    /// Only tests the condition.
    Check,
}

/// How a commit ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub enum Commit {
    /// Every write was made.
    Done,
    /// Another writer was in the way of these writes, given by index.
    Conflict(Vec<(usize, Found)>),
}

/// What was in a write's way.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// This record.
    Record(Arc<Record>),
    /// There is no record, or the store did not say.
    Unknown,
}

impl From<Option<Arc<Record>>> for Found {
    fn from(record: Option<Arc<Record>>) -> Self {
        record.map_or(Self::Unknown, Self::Record)
    }
}

/// Part of one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Range {
    /// The half of the store.
    pub space: Space,
    /// The partition.
    pub pk: Text,
    /// Start after this sort key, in the direction of reading.
    pub after: Option<Text>,
    /// Read from the highest sort key down.
    pub descending: bool,
    /// The most records to return.
    pub limit: usize,
}

impl Range {
    /// The first thousand records of a partition.
    pub fn new(space: Space, pk: impl Into<Text>) -> Self {
        Self { space, pk: pk.into(), after: None, descending: false, limit: 1000 }
    }
}

/// Part of a listing. It may be empty and still have a next one.
#[derive(Clone, Debug)]
pub struct Page<T> {
    /// What this page holds.
    pub items: Vec<T>,
    /// The cursor for the next page, or `None` at the end.
    pub next: Option<String>,
}

/// Which part of a listing to take, so that several workers can split it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// This part's number, from 0.
    pub index: u32,
    /// How many parts there are.
    pub total: u32,
}

impl Segment {
    /// Everything.
    pub const WHOLE: Self = Self { index: 0, total: 1 };

    /// Whether a key falls in this part. The answer is the same on every machine.
    pub fn holds(self, key: &[u8]) -> bool {
        self.total <= 1 || crate::value::stable_hash(key) % u64::from(self.total) == u64::from(self.index)
    }
}
