//! What one round has read, spooled by row so that memory stays bounded.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Audit, Cause, Finding};
use crate::spool::Spool;
use crate::store::{Address, Record, Space, Token};
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text, Value};

/// A share of an item, or an event, that goes into a row.
#[derive(Clone, Default)]
pub(super) struct Part {
    /// Whether the row should have it by now, and whether the source says that it belongs there.
    pub in_ledger: bool,
    pub in_source: bool,
    pub body: Vec<u8>,
    /// What tells its item from others in an annex.
    pub id: u64,
    /// The whole row, where one item makes it.
    pub whole: Option<Item>,
    /// Differs between rounds if anything behind this part has moved.
    pub signature: u64,
    /// The origin that the row belongs to, and is mended through.
    pub owner: Option<(Text, Item)>,
    /// Whether it is of the stream that a rebuild was asked for.
    pub is_picked: bool,
    pub refusal: Option<String>,
}

/// Nested as bytes, so that wrapping never takes an item past the limit on depth.
pub(super) fn pack(item: &Item) -> Value {
    let mut bytes = Vec::new();
    codec::put_item(&mut bytes, item);
    Value::Binary(bytes)
}

pub(super) fn unpack(line: &Item, name: &str) -> Option<Item> {
    Reader(line.get(name)?.as_bytes()?).item().ok()
}

pub(super) fn bytes(line: &Item, name: &str) -> Vec<u8> {
    line.get(name).and_then(Value::as_bytes).unwrap_or_default().into()
}

pub(super) fn is_set(line: &Item, name: &str) -> bool {
    line.get(name) == Some(&Value::Bool(true))
}

impl Part {
    fn to_line(&self) -> Item {
        let (owner, lead) = self.owner.as_ref().map(|(name, lead)| (name.clone(), pack(lead))).unzip();
        let fields: [(_, Value); 10] = [
            ("id", (self.id != 0).then_some(self.id).into()),
            ("in_ledger", self.in_ledger.into()),
            ("in_source", self.in_source.into()),
            ("body", Value::Binary(self.body.clone())),
            ("whole", self.whole.as_ref().map(pack).into()),
            ("part", self.signature.into()),
            ("owner", owner.into()),
            ("lead", lead.into()),
            ("picked", self.is_picked.then_some(true).into()),
            ("refusal", self.refusal.as_ref().into()),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).collect()
    }

    pub fn from_line(line: &Item) -> Option<Self> {
        Some(Self {
            signature: line.count("part")?,
            in_ledger: is_set(line, "in_ledger"),
            in_source: is_set(line, "in_source"),
            body: bytes(line, "body"),
            id: line.count("id").unwrap_or(0),
            whole: unpack(line, "whole"),
            owner: line.text("owner").map(Text::from).zip(unpack(line, "lead")),
            is_picked: is_set(line, "picked"),
            refusal: line.text("refusal").map(Into::into),
        })
    }
}

pub(super) fn row_line(row: &Record) -> Item {
    Item::new()
        .with("token", row.token.0)
        .with("of", &*row.owner)
        .with("columns", pack(&row.columns))
        .with("meta", pack(&row.meta))
}

pub(super) fn annex_line(address: &Address, record: &Record) -> Item {
    row_line(record).with("annex", group_of(address)).with("is_state", address.space == Space::State)
}

pub(super) fn annex_of(line: &Item) -> Option<(Address, Record)> {
    let space = if is_set(line, "is_state") { Space::State } else { Space::Rows };
    Some((Address { space, ..address_of(line.text("annex")?).ok()? }, row_of(line)?))
}

pub(super) fn row_of(line: &Item) -> Option<Record> {
    let (columns, meta) = (unpack(line, "columns")?, unpack(line, "meta")?);
    Some(Record { token: Token(line.count("token")?), owner: line.text("of")?.into(), columns, meta })
}

pub(super) fn group_of(address: &Address) -> String {
    format!("{}:{}{}", address.pk.len(), address.pk, address.sk)
}

pub(super) fn address_of(group: &str) -> Result<Address> {
    let parts = group.split_once(':').and_then(|(length, keys)| keys.split_at_checked(length.parse().ok()?));
    parts
        .map(|(pk, sk)| Address::new(Space::Rows, pk, sk))
        .ok_or_else(|| Error::damaged("the scratch file is damaged"))
}

pub(super) struct Sheets {
    /// Whether this round looks at everything, and not only at the last one's leads.
    pub is_full: bool,
    /// For each row: the last round's signature if it is a lead, the row as it was listed, its parts.
    pub rows: Spool,
    /// The origins to mend, or to look at again.
    pub origins: Spool,
    notes: Mutex<Notes>,
}

#[derive(Default)]
pub(super) struct Notes {
    /// What was found about origins, as opposed to rows.
    pub audit: Audit,
    /// How many origins are behind, but have not yet been seen to stay so.
    pub unconfirmed: u64,
    /// Why no row can be trusted to be worked out right, so that none may be written.
    pub blocker: Option<Error>,
}

impl Sheets {
    pub fn new(rows: Option<Spool>) -> Self {
        Self {
            is_full: rows.is_none(),
            rows: rows.unwrap_or_default(),
            origins: Spool::default(),
            notes: Mutex::default(),
        }
    }

    pub fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn add(&self, row: &Address, part: &Part) -> Result<()> {
        self.rows.push(&group_of(row), &part.to_line())
    }

    /// An origin's ledger is behind its source. `before` is its lead from the last round.
    pub fn lagging(&self, origin: &str, lead: Item, signature: u64, before: Option<&Item>) -> Result<()> {
        match before.and_then(|lead| lead.count("signature")) == Some(signature) {
            true => self.notes().audit.behind += 1,
            false => self.notes().unconfirmed += 1,
        }
        self.origins.push(origin, &lead.with("lead", true).with("signature", signature))
    }

    /// An origin's ledger entry cannot be read.
    pub fn damaged(&self, origin: &str, lead: Item) -> Result<()> {
        if self.is_full {
            self.notes().audit.add(Finding::of_entry(origin, Cause::Damage));
        }
        self.origins.push(origin, &lead.with("lead", true))
    }

    pub fn block(&self, origin: &str, error: Error) {
        let mut notes = self.notes();
        if self.is_full {
            notes.audit.add(Finding::of_entry(origin, Cause::Refused(error.to_string())));
        }
        notes.blocker.get_or_insert(error);
    }
}
