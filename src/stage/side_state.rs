//! Where a row's side state is stored, and in what form.

use crate::operator::{SideChange, SideKey};
use crate::records::{Stamp, format};
use crate::store::{Address, Record, Space, Write};
use crate::value::codec::{self, Reader};
use crate::value::stable_hash;
use crate::{Item, Text, Value};

/// The side state of one row.
#[derive(Clone, Copy)]
pub(crate) struct SideState<'a> {
    pub(super) view: &'a str,
    pub(super) generation: u64,
    pub(super) row: &'a Address,
}

impl SideState<'_> {
    /// What a view's side state is listed under. Derived rows are listed under the view itself.
    pub fn owner(view: &str) -> Text {
        Text::from("annex:") + view
    }

    /// Where release 0.1 kept a view's pending records. They are side state of their windows' hidden rows.
    pub fn old_pending_partition(generation: u64) -> String {
        format!("dirty#{generation}")
    }

    /// The row that a record is side state of.
    pub fn parent_of(record: &Record) -> Option<Address> {
        Some(Address::new(
            Space::of_stage(&record.owner),
            record.meta.text("row_pk")?,
            record.meta.text("row_sk")?,
        ))
    }

    /// Whether a member or a counter is there.
    pub fn holds(address: &Address) -> bool {
        address.space == Space::State && address.pk.starts_with("annex#")
    }

    /// What the operator put into a member or a counter.
    pub fn body_of(record: &Record) -> Item {
        let bytes = record.meta.get("body").and_then(Value::as_bytes);
        bytes.and_then(|bytes| Reader(bytes).item().ok()).unwrap_or_default()
    }

    /// 32 hex digits that stand for the row's key, which is too long to be part of another key.
    fn row_name(self) -> String {
        let hash = |a: &str, b: &str| stable_hash(format!("{}:{a}{b}", a.len()).as_bytes());
        format!(
            "{:016x}{:016x}",
            hash(self.row.row_pk(), &self.row.sk),
            hash(&self.row.sk, self.row.row_pk())
        )
    }

    pub fn partition(self, number: u32) -> String {
        format!("annex#{}#{}#{number}", self.generation, self.row_name())
    }

    pub fn address(self, key: &SideKey) -> Address {
        match key {
            SideKey::Member(partition, key) | SideKey::Counter(partition, key) => {
                Address::state(self.partition(*partition), key.clone())
            }
            SideKey::DerivedRow(row) | SideKey::Copy(row) => {
                let address = Address::of_stage(self.view, row.clone());
                if self.row.is_shadow() { address.shadow() } else { address }
            }
        }
    }

    pub fn record(self, key: &SideKey, item: Item, stamp: Stamp) -> Record {
        match key {
            SideKey::Member(..) | SideKey::Counter(..) => self.with_body(&item, stamp),
            SideKey::DerivedRow(_) => self.build(self.view.into(), item, Value::Null, stamp),
            SideKey::Copy(_) => self.build(Self::owner(self.view), item, Value::Null, stamp),
        }
    }

    fn with_body(self, body: &Item, stamp: Stamp) -> Record {
        self.build(Self::owner(self.view), Item::new(), Value::Binary(codec::item_bytes(body)), stamp)
    }

    fn build(self, owner: Text, columns: Item, body: Value, stamp: Stamp) -> Record {
        let (pk, sk) = (self.row.row_pk().into(), self.row.sk.clone().into());
        format::record(
            stamp,
            owner,
            columns,
            [("generation", self.generation.into()), ("row_pk", pk), ("row_sk", sk), ("body", body)],
        )
    }

    /// It has no condition of its own, so it must be committed with a write or a check of the row.
    pub(super) fn write(self, (key, item): SideChange, stamp: Stamp) -> Write {
        Write::set(self.address(&key), item.map(|item| self.record(&key, item, stamp)))
    }
}
