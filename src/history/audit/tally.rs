//! What a view's row and its annex should be, by their shares, and whether they are.

use std::collections::BTreeSet;

use super::sheets::Part;
use super::{Reckoning, Records};
use crate::engine::views::annex::{Annex, body_of, dirty_partition, write_of};
use crate::engine::views::{Contents, OpenRow, digest};
use crate::engine::work::Stamp;
use crate::projection::{Closed, Share};
use crate::store::{Address, Record, Write};
use crate::{Item, Result, Value};

pub(super) struct Tallying<'a> {
    pub annex: Annex<'a>,
    pub horizon: Option<i64>,
    pub stamp: Stamp,
}

fn says_the_same(a: &Record, b: &Record) -> bool {
    (&a.owner, &a.columns, &a.meta) == (&b.owner, &b.columns, &b.meta)
}

fn readings_of(closed: &Closed) -> Vec<&Item> {
    closed.annex.iter().filter_map(|(_, reading)| reading.as_ref()).collect()
}

fn fixes(wanted: &Records, actual: &Records) -> Vec<Write> {
    let extra =
        actual.keys().filter(|address| !wanted.contains_key(address)).map(|address| (address.clone(), None));
    let wrong = wanted
        .iter()
        .filter(|(address, record)| actual.get(address).is_none_or(|stored| !says_the_same(stored, record)));
    wrong
        .map(|(address, record)| (address.clone(), Some(record.clone())))
        .chain(extra)
        .map(write_of)
        .collect()
}

impl Tallying<'_> {
    /// The whole annex of a row that was made from nothing, with the rows of its windows.
    fn records(&self, closed: &Closed) -> Result<Records> {
        let changes = self.annex.changes(closed, None, self.stamp);
        let mut records: Records =
            changes.into_iter().filter_map(|(address, record)| Some((address, record?))).collect();
        if let Some(rolling) = self.annex.view.logic.rolling() {
            for (key, row) in rolling.rows(&readings_of(closed), &|time| !self.has_expired(time))? {
                records.insert(Address::row(key), self.annex.window_row(row?, self.stamp));
            }
        }
        Ok(records)
    }

    fn has_expired(&self, time: i64) -> bool {
        time != i64::MIN && Some(time) < self.horizon
    }

    /// The rows of windows that an advance of the watermark has yet to remove.
    fn overdue(&self, closed: &Closed, actual: &Records) -> Result<BTreeSet<Address>> {
        let Some(rolling) = self.annex.view.logic.rolling().filter(|_| self.horizon.is_some()) else {
            return Ok(BTreeSet::new());
        };
        let expired = rolling.rows(&readings_of(closed), &|time| self.has_expired(time))?;
        Ok(expired
            .into_iter()
            .map(|(key, _)| Address::row(key))
            .filter(|row| actual.contains_key(row))
            .collect())
    }

    /// How a row's inputs are split between it and its annex depends on its past. This takes them
    /// all in and splits them as a new row would. `None` if they do not fit together.
    fn normalized(
        &self,
        key: &[Value],
        row: Option<&Record>,
        mut records: Records,
    ) -> Option<(Option<Contents>, Records)> {
        let Annex { view, generation, row: address } = self.annex;
        let stored = Contents::of(view, generation, address, row).ok()?;
        let Some(mut open) = OpenRow::open(view, generation, key, address, row)
            .ok()
            .filter(|open| stored.is_some() && !open.shelves().is_empty())
        else {
            return Some((stored, records));
        };
        for (shelf, _) in open.shelves() {
            let pk = self.annex.shelf(shelf);
            let members = records
                .extract_if(.., |address, _| address.pk == pk)
                .map(|(address, member)| (address.sk, body_of(&member)));
            open.refill(shelf, members.collect(), true).then_some(())?;
        }
        let (contents, closed) = open.close(&|_| 0).ok()?;
        records.extend(
            self.annex
                .changes(&closed, Some(&closed.columns), self.stamp)
                .into_iter()
                .filter_map(|(address, record)| Some((address, record?))),
        );
        Some((
            contents.zip(stored).map(|(contents, stored)| Contents { columns: stored.columns, ..contents }),
            records,
        ))
    }

    /// For a row that is one item's alone. The ledger has only a digest of it.
    pub fn reckon_whole(
        &self,
        row: Option<&Record>,
        actual: Records,
        parts: &mut dyn Iterator<Item = Part>,
    ) -> Result<Reckoning> {
        let stored = Contents::of(self.annex.view, self.annex.generation, self.annex.row, row)?;
        let (mut reckoning, mut columns) = (
            Reckoning { is_true: row.is_none_or(|row| row.columns.is_empty()), ..Reckoning::default() },
            Item::new(),
        );
        for part in parts {
            if part.in_ledger {
                let payload = Share::parse(&part.body)?.payload;
                let right = stored.as_ref().filter(|row| digest(&row.columns) == payload);
                (reckoning.is_true, columns) =
                    (right.is_some(), right.map(|row| row.columns.clone()).unwrap_or_default());
            }
            reckoning.expected = part.whole.unwrap_or(reckoning.expected);
        }
        reckoning.annex_fixes = fixes(&self.records(&Closed { columns, ..Closed::default() })?, &actual);
        reckoning.is_true &= reckoning.annex_fixes.is_empty();
        Ok(reckoning)
    }

    pub fn reckon(
        &self,
        row: Option<&Record>,
        actual: Records,
        parts: &mut dyn Iterator<Item = Part>,
    ) -> Result<Reckoning> {
        let Annex { view, generation, row: address } = self.annex;
        let stored = Contents::of(view, generation, address, row)?;
        let (mut tallies, mut key) = (None, Vec::new());
        for Part { in_ledger, in_source, body, id, .. } in parts {
            let share = (!body.is_empty()).then(|| Share::parse(&body)).transpose()?;
            if tallies.is_none() {
                key = share
                    .map_or(Ok(Vec::new()), |share| Share::row(share.key, &view.name).map(|(key, _)| key))?;
                tallies = Some([OpenRow::empty(view, &key)?, OpenRow::empty(view, &key)?]);
            }
            for (tally, _) in
                tallies.iter_mut().flatten().zip([in_ledger, in_source]).filter(|(_, is_in)| *is_in)
            {
                share.iter().try_for_each(|share| tally.add(share.payload, id, None))?;
            }
        }
        let [(by_ledger, ledger_closed), (_, source_closed)] = match tallies {
            Some([by_ledger, by_source]) => [by_ledger.close(&|_| 0)?, by_source.close(&|_| 0)?],
            None => Default::default(),
        };
        let wanted = self.records(&ledger_closed)?;

        // Until a dirty note is drained, the rows of windows are only behind.
        let is_dirty = actual.keys().any(|address| address.pk == dirty_partition(generation));
        let overdue = self.overdue(&ledger_closed, &actual)?;
        let counts = |(address, record): &(&Address, &Record)| {
            !overdue.contains(address)
                && (!is_dirty || (record.owner != view.name && address.pk != dirty_partition(generation)))
        };
        let is_true = self.normalized(&key, row, actual.clone()).is_some_and(|(contents, records)| {
            let (ours, theirs): (Vec<_>, Vec<_>) =
                (records.iter().filter(counts).collect(), wanted.iter().filter(counts).collect());
            contents == by_ledger
                && ours.len() == theirs.len()
                && ours.iter().zip(&theirs).all(|(a, b)| a.0 == b.0 && says_the_same(a.1, b.1))
        });
        let shown = |records: &Records, address: &Address| {
            records
                .get(address)
                .filter(|record| record.owner == view.name)
                .map_or(Item::new(), |record| record.columns.clone())
        };
        let expected =
            if view.logic.rolling().is_some() { self.records(&source_closed)? } else { Records::new() };
        let addresses: BTreeSet<_> = expected.keys().chain(actual.keys()).collect();
        let window_rows = addresses
            .into_iter()
            .map(|address| (address.clone(), shown(&expected, address), shown(&actual, address)));
        Ok(Reckoning {
            is_true: is_true && (stored.is_some() || row.is_none_or(|row| row.columns.is_empty())),
            is_pending: is_dirty || !overdue.is_empty(),
            by_ledger: by_ledger.map(|contents| contents.into_record(view, generation, row, self.stamp)),
            annex_fixes: fixes(&wanted, &actual),
            window_rows: window_rows.filter(|(_, expected, actual)| expected != actual).collect(),
            expected: source_closed.columns,
            refusal: None,
        })
    }
}
