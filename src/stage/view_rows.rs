//! How a view's rows are stored.

use super::side_state::SideState;
use crate::operator::{Accumulator, Operator, RowState, StoredRow};
use crate::plan::ViewDef;
use crate::projection::next_of;
use crate::records::{Stamp, format};
use crate::registry::{Registered, ViewState};
use crate::store::{Address, Record, Space};
use crate::value::RowKey;
use crate::{Error, ErrorKind, Item, Result, Text, Value};

const CACHE: &str = "cache";

/// The rows of one generation of one view.
#[derive(Clone, Copy)]
pub(crate) struct ViewRows<'a> {
    pub view: &'a ViewDef,
    pub generation: u64,
    pub is_shadow: bool,
    shares_extremes: bool,
}

impl<'a> ViewRows<'a> {
    pub fn new(
        view: &'a ViewDef,
        ViewState { generation, is_shadow, shares_extremes, .. }: ViewState,
    ) -> Self {
        Self { view, generation, is_shadow, shares_extremes }
    }

    /// For a stage that is no replacement.
    pub fn in_place(view: &'a ViewDef, entry: &Registered) -> Self {
        Self { view, generation: entry.generation, is_shadow: false, shares_extremes: entry.shares_extremes }
    }

    /// The operator that lays rows out as this generation does.
    pub fn operator(self) -> &'a dyn Operator {
        let unshared = self.view.unshared_operator.as_deref().filter(|_| !self.shares_extremes);
        unshared.unwrap_or(&*self.view.operator)
    }

    /// What the catalog and dead letters call the stage, and its generation.
    pub fn listed_as(self) -> (Text, u64) {
        (
            if self.is_shadow { next_of(&self.view.name).into() } else { self.view.name.clone() },
            self.generation,
        )
    }

    pub fn space(self) -> Space {
        if self.is_shadow { Space::State } else { Space::of_stage(&self.view.name) }
    }

    /// What follows the stage's name in the `pk` of one of its rows. `None` for any other address.
    pub fn partition_of(self, row: &Address) -> Option<&str> {
        let rest = row.row_pk().strip_prefix(&*self.view.name);
        rest.filter(|rest| row.is_shadow() == self.is_shadow && (rest.is_empty() || rest.starts_with('#')))
    }

    /// Where the row is that exists even when no item feeds it, if the view has one.
    pub fn permanent_row(self) -> Result<Option<Address>> {
        let row = self
            .view
            .permanent_key
            .as_ref()
            .map(|key| RowKey::new(&self.view.name, &key.parts, key.partition));
        Ok(row.transpose()?.map(|key| self.address(key)))
    }

    pub fn address(self, key: RowKey) -> Address {
        let address = Address::of_stage(&self.view.name, key);
        if self.is_shadow { address.shadow() } else { address }
    }

    pub fn side_state(self, row: &'a Address) -> SideState<'a> {
        SideState { view: &self.view.name, generation: self.generation, row }
    }

    /// The record, if it carries this generation.
    pub fn own(self, record: Option<&Record>) -> Option<&Record> {
        record.filter(|record| format::generation_of(record) == Some(self.generation))
    }

    /// `None` for a record that is no row of this generation: one that a repair has stamped, one that was
    /// written by hand, or what a dropped view left.
    pub fn read<'r>(self, address: &Address, record: Option<&'r Record>) -> Result<Option<StoredRow<'r>>> {
        let Some(record) = record else { return Ok(None) };
        format::check_owner(address, record, &self.view.name)?;
        format::refuse_newer(address, record)?;
        if format::generation_of(record) > Some(self.generation) {
            let message = "the view has been replaced, or dropped and added again, since this worker started";
            return Err(Error::new(ErrorKind::Contended, message));
        }
        let is_row = format::check(address, record).is_ok() && self.own(Some(record)).is_some();
        Ok(is_row.then(|| StoredRow {
            columns: &record.columns,
            items: record.meta.count("items").unwrap_or(0),
            state: record.meta.get("state").unwrap_or(&Value::Null),
            cache: record.meta.get(CACHE).and_then(Value::as_bytes).unwrap_or_default(),
        }))
    }

    pub fn open(
        self,
        key: &[Value],
        address: &Address,
        record: Option<&Record>,
    ) -> Result<Box<dyn Accumulator + 'a>> {
        let opened = self.operator().open(key, self.read(address, record)?);
        opened.map_err(|error| Error::damaged(format_args!("`{address}`: {error}; run `rowfold repair`")))
    }

    /// The record that replaces `before`.
    pub fn record(
        self,
        RowState { columns, items, state, cache }: RowState,
        before: Option<&Record>,
        stamp: Stamp,
    ) -> Record {
        let [writes, created] = format::history(self.own(before), false, stamp);
        let fields = [
            ("generation", self.generation.into()),
            ("items", items.into()),
            ("state", state),
            (CACHE, (!cache.is_empty()).then_some(Value::Binary(cache)).into()),
            writes,
            created,
        ];
        format::record(stamp, self.view.name.clone(), columns, fields)
    }

    /// A parent as it is, with a new token and this cache.
    pub fn renewed(stored: &Record, cache: Vec<u8>, stamp: Stamp) -> Record {
        let mut record = Record { token: stamp.token, ..stored.clone() };
        record.meta.remove(CACHE);
        if !cache.is_empty() {
            record.meta.insert(CACHE, Value::Binary(cache));
        }
        record
    }

    pub fn has_a_cache(stored: &Record) -> bool {
        stored.meta.get(CACHE).is_some()
    }

    /// The columns that a row's side state was last written for.
    pub fn previous_columns(self, record: Option<&Record>) -> Option<&Item> {
        self.own(record).map(|record| &record.columns)
    }
}
