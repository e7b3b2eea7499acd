//! Has the operator recompute one row of a view, and sets the result beside what is stored. No I/O.

use std::collections::BTreeSet;

use super::evidence::{Input, Payload};
use super::subject::{Expectation, FoundRow, SideRecords, WrongRow};
use crate::operator::{
    Contribution, ExpectedRow, Recomputation, Recomputed, RowState, SideKey, StoredRow, normalize,
};
use crate::plan::ViewDef;
use crate::records::Stamp;
use crate::stage::{SideState, ViewRows};
use crate::store::{Address, Record, Write};
use crate::{Item, Result, Value};

pub(super) struct RowCheck<'a> {
    pub rows: ViewRows<'a>,
    pub found: &'a FoundRow,
    pub horizon: Option<i64>,
    pub stamp: Stamp,
}

/// A row, made twice from nothing.
#[derive(Default)]
struct Remade {
    key: Vec<Value>,
    by_ledger: Recomputed,
    by_source: Recomputed,
}

/// A contribution that the operator cannot read is damage to its entry, and not to the row.
pub(super) fn check_readable(view: &ViewDef, contribution: &[u8]) -> Result<()> {
    if contribution.is_empty() {
        return Ok(());
    }
    let Contribution { key, payload } = view.parse(contribution)?;
    let (key, _) = Contribution::decode_key(key, &view.name)?;
    Recomputation::new(&*view.operator, &key)?.add(payload, 0, None)
}

/// Tokens aside.
fn says_the_same(a: &Record, b: &Record) -> bool {
    (&a.owner, &a.columns, &a.meta) == (&b.owner, &b.columns, &b.meta)
}

impl RowCheck<'_> {
    pub fn expect(&self, inputs: &mut dyn Iterator<Item = Input>) -> Result<Expectation> {
        let FoundRow { address, record, side_state: actual, has_pending_task } = self.found;
        let stored = self.rows.read(address, record.as_ref())?;
        let Remade { key, by_ledger, by_source } = self.remake(stored, inputs)?;
        let wanted = self.records(by_ledger.side_state);

        // Until pending work is done, derived rows are only behind. So are those that expiry has yet to
        // remove.
        let pending_partition = SideState::old_pending_partition(self.rows.generation);
        let has_pending = *has_pending_task || actual.keys().any(|address| address.pk == pending_partition);
        let overdue: BTreeSet<_> = by_ledger
            .expired
            .into_iter()
            .map(|key| self.rows.address(key))
            .filter(|row| actual.contains_key(row))
            .collect();
        let is_excused = |address: &Address, record: &Record| {
            overdue.contains(address)
                || (has_pending && (self.is_derived_row(record) || address.pk == pending_partition))
        };
        let matches = |(row, side_state): (Option<RowState>, SideRecords)| {
            by_ledger.row.matches(row.as_ref()) && agree(&side_state, &wanted, is_excused)
        };
        let shows_foreign_columns =
            stored.is_none() && record.as_ref().is_some_and(|record| !record.columns.is_empty());

        let items = if let ExpectedRow::Exactly(row) = &by_ledger.row { row.items } else { 0 };

        let derived_rows = wanted.values().filter(|record| self.is_derived_row(record)).count() as u64;
        Ok(Expectation {
            derived_rows: self.rows.view.operator.derived_rows().map(|_| derived_rows),
            has_extra_items: stored.is_some_and(|row| row.items > items),
            matches_ledger: !shows_foreign_columns && self.normalized(&key, stored).is_some_and(matches),
            by_ledger: by_ledger
                .row
                .into_state()
                .map(|row| self.rows.record(row, record.as_ref(), self.stamp)),
            side_state_fixes: fixes(&wanted, actual),
            by_source: by_source.row.into_state().map(|row| row.columns).unwrap_or_default(),
            has_pending_work: has_pending || !overdue.is_empty(),
            wrong_derived_rows: self.wrong_derived_rows(by_source.side_state),
            refusal: None,
        })
    }

    fn remake(
        &self,
        stored: Option<StoredRow<'_>>,
        inputs: &mut dyn Iterator<Item = Input>,
    ) -> Result<Remade> {
        let (view, Some(first)) = (self.rows.view, inputs.next()) else { return Ok(Remade::default()) };
        let key = match &first.payload {
            Payload::Contribution { bytes, .. } => {
                Contribution::decode_key(Contribution::parse(bytes)?.key, &view.name)?.0
            }
            _ => view.permanent_key.as_ref().map(|key| key.parts.clone()).unwrap_or_default(),
        };
        let mut by_ledger = Recomputation::new(self.rows.operator(), &key)?;
        let mut by_source = Recomputation::new(self.rows.operator(), &key)?;
        for input in [first].into_iter().chain(inputs) {
            let Payload::Contribution { bytes, item_id, whole_row } = &input.payload else { continue };
            let payload = view.parse(bytes)?.payload;
            if input.in_ledger {
                by_ledger.add(payload, *item_id, stored.map(|row| row.columns))?;
            }
            if input.in_source {
                by_source.add(payload, *item_id, whole_row.as_ref().map(|row| &row.0))?;
            }
        }
        let row = self.found.address.row_key();
        Ok(Remade {
            key,
            by_ledger: by_ledger.finish(&row, self.horizon)?,
            by_source: by_source.finish(&row, self.horizon)?,
        })
    }

    fn records(&self, side_state: impl IntoIterator<Item = (SideKey, Item)>) -> SideRecords {
        let place = self.rows.side_state(&self.found.address);
        side_state
            .into_iter()
            .map(|(key, item)| (place.address(&key), place.record(&key, item, self.stamp)))
            .collect()
    }

    /// The stored row and side state, in the form that a recomputed one has. `None` if they contradict each
    /// other.
    fn normalized(
        &self,
        key: &[Value],
        stored: Option<StoredRow<'_>>,
    ) -> Option<(Option<RowState>, SideRecords)> {
        let (address, mut side_state) = (&self.found.address, self.found.side_state.clone());
        let Some(stored) = stored else { return Some((None, side_state)) };
        let take_members = |partition| {
            let pk = self.rows.side_state(address).partition(partition);
            let members = side_state.extract_if(.., |address, _| address.pk == pk);
            members.map(|(address, member)| (address.sk, SideState::body_of(&member))).collect()
        };
        let output = normalize(self.rows.operator(), (key, &address.row_key()), stored, take_members)?;
        side_state
            .extend(self.records(output.side_state.into_iter().filter_map(|(key, item)| Some((key, item?)))));
        Some((output.row, side_state))
    }

    fn is_derived_row(&self, record: &Record) -> bool {
        record.owner == self.rows.view.name
    }

    fn wrong_derived_rows(&self, by_source: Vec<(SideKey, Item)>) -> Vec<WrongRow> {
        let expected =
            self.records(by_source.into_iter().filter(|(key, _)| matches!(key, SideKey::DerivedRow(_))));
        let columns = |records: &SideRecords, address: &Address| {
            let row = records.get(address).filter(|record| self.is_derived_row(record));
            row.map(|record| record.columns.clone()).unwrap_or_default()
        };
        let compare = |address: &Address| WrongRow {
            address: address.clone(),
            expected: columns(&expected, address),
            actual: columns(&self.found.side_state, address),
        };
        let addresses: BTreeSet<_> = expected.keys().chain(self.found.side_state.keys()).collect();
        addresses.into_iter().map(compare).filter(|row| row.expected != row.actual).collect()
    }
}

fn agree(a: &SideRecords, b: &SideRecords, is_excused: impl Fn(&Address, &Record) -> bool) -> bool {
    let [a, b] = [a, b].map(|records| {
        Vec::from_iter(records.iter().filter(|(address, record)| !is_excused(address, record)))
    });
    a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| a.0 == b.0 && says_the_same(a.1, b.1))
}

/// The writes that turn the actual side state into the wanted.
fn fixes(wanted: &SideRecords, actual: &SideRecords) -> Vec<Write> {
    let wrong = wanted
        .iter()
        .filter(|(address, record)| actual.get(address).is_none_or(|stored| !says_the_same(stored, record)));
    let puts = wrong.map(|(address, record)| Write::set(address.clone(), Some(record.clone())));
    let extra = actual.keys().filter(|address| !wanted.contains_key(address));
    puts.chain(extra.map(|address| Write::set(address.clone(), None))).collect()
}
