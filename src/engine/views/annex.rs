//! Where a row's annex is stored, and in what records.

use crate::engine::format;
use crate::engine::work::Stamp;
use crate::projection::{Closed, Spot, ViewDef};
use crate::store::{Address, Expect, Record, Space, Write};
use crate::value::codec::{self, Reader};
use crate::value::stable_hash;
use crate::{Item, Text, Value};

/// What a view's annexes are listed under, but for the rows of its windows.
pub(crate) fn owner_of(view: &str) -> Text {
    Text::from("annex:") + view
}

/// The partition with a note for each commit whose windows are still to be worked out.
pub(crate) fn dirty_partition(generation: u64) -> String {
    format!("dirty#{generation}")
}

/// The row whose annex a record is part of.
pub(crate) fn parent_of(record: &Record) -> Option<Address> {
    Some(Address::new(Space::Rows, record.meta.text("row_pk")?, record.meta.text("row_sk")?))
}

pub(crate) fn body_of(record: &Record) -> Item {
    record
        .meta
        .get("body")
        .and_then(Value::as_bytes)
        .and_then(|bytes| Reader(bytes).item().ok())
        .unwrap_or_default()
}

pub(crate) fn write_of((address, record): (Address, Option<Record>)) -> Write {
    match record {
        Some(record) => Write::put(address, Expect::Anything, record),
        None => Write::delete(address, Expect::Anything),
    }
}

/// The annex of one row.
#[derive(Clone, Copy)]
pub(crate) struct Annex<'a> {
    pub view: &'a ViewDef,
    pub generation: u64,
    pub row: &'a Address,
}

impl Annex<'_> {
    fn name(self) -> String {
        let [a, b] = [[&self.row.pk, &self.row.sk], [&self.row.sk, &self.row.pk]]
            .map(|[x, y]| stable_hash(format!("{}:{x}{y}", x.len()).as_bytes()));
        format!("{a:016x}{b:016x}")
    }

    pub fn shelf(self, shelf: u32) -> String {
        format!("annex#{}#{}#{shelf}", self.generation, self.name())
    }

    pub fn address(self, spot: &Spot) -> Address {
        match spot {
            Spot::Member(shelf, key) | Spot::Counter(shelf, key) => {
                Address::state(self.shelf(*shelf), key.clone())
            }
            Spot::Row(pk, sk) => Address::new(Space::Rows, pk.clone(), sk.clone()),
        }
    }

    fn record(self, owner: Text, columns: Item, body: Option<&Item>, stamp: Stamp) -> Record {
        let body = body.map(|body| {
            let mut bytes = Vec::new();
            codec::put_item(&mut bytes, body);
            Value::Binary(bytes)
        });
        let fields = [
            ("generation", self.generation.into()),
            ("row_pk", self.row.pk.clone().into()),
            ("row_sk", self.row.sk.clone().into()),
            ("body", body.into()),
        ];
        format::record(stamp, owner, columns, fields)
    }

    pub fn window_row(self, columns: Item, stamp: Stamp) -> Record {
        self.record(self.view.name.clone(), columns, None, stamp)
    }

    /// Says that the windows which reach these times must be worked out again.
    pub fn dirty_note(self, times: &[i64], stamp: Stamp) -> (Address, Option<Record>) {
        let body = Item::new().with("times", times.iter().copied().map(Value::from).collect::<Vec<_>>());
        let address = Address::state(
            dirty_partition(self.generation),
            format!("{}#{:016x}", self.name(), stamp.token.0),
        );
        (address, Some(self.record(owner_of(&self.view.name), Item::new(), Some(&body), stamp)))
    }

    /// What to put or clear as the row goes from the columns it had `before` to those it is closed with.
    pub fn changes(
        self,
        closed: &Closed,
        before: Option<&Item>,
        stamp: Stamp,
    ) -> Vec<(Address, Option<Record>)> {
        let member = |body: &Item| self.record(owner_of(&self.view.name), Item::new(), Some(body), stamp);
        let mut changes: Vec<_> =
            closed.annex.iter().map(|(spot, body)| (self.address(spot), body.as_ref().map(member))).collect();
        if let Some(ranking) = self.view.ranking.as_ref().filter(|_| before != Some(&closed.columns)) {
            let place = |columns: Option<&Item>| {
                columns.filter(|columns| !columns.is_empty()).map(|columns| {
                    Address::row(ranking.key(&self.view.name, (&self.row.pk, &self.row.sk), columns))
                })
            };
            let (old, new) = (place(before), place(Some(&closed.columns)));
            changes.extend(old.filter(|old| Some(old) != new.as_ref()).map(|old| (old, None)));
            changes.extend(new.map(|new| {
                (new, Some(self.record(owner_of(&self.view.name), closed.columns.clone(), None, stamp)))
            }));
        }
        changes
    }
}
