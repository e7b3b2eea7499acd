//! What the store knows of its projections: their definitions, generations and flaws.
//!
//! The catalog is one small record, read after every batch. A flaw is a record of its own, a mark,
//! so that any commit can carry one, and whoever clears it can tell whether another came meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::work::Stamp;
use super::{Engine, format};
use crate::store::{Address, Expect, Record, Write};
use crate::Result;

pub(crate) const MARKS: &str = "marks";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub projections: BTreeMap<String, Registered>,
    /// For each table that has been seen, the feeds that its records came by.
    pub feeds: BTreeMap<String, Vec<String>>,
    /// The record as it was read.
    #[serde(skip)]
    pub record: Option<Arc<Record>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registered {
    /// When it was registered, in epoch milliseconds, made unique. It names the projection's slots.
    pub generation: u64,
    /// A hash of its definition.
    pub digest: String,
    /// The table that it reads, if it is a view.
    pub table: Option<String>,
    /// A dropped projection stays listed, or a deployment that still has it would add it back.
    pub is_dropped: bool,
}

impl Catalog {
    pub fn address() -> Address {
        Address::state("registry", "#")
    }

    pub fn live(&self) -> impl Iterator<Item = (&str, &Registered)> {
        self.projections.iter().filter(|(_, entry)| !entry.is_dropped).map(|(name, entry)| (&**name, entry))
    }

    pub fn views_of<'a>(&'a self, table: &'a str) -> impl Iterator<Item = (&'a str, &'a Registered)> {
        self.live().filter(move |(_, entry)| entry.table.as_deref() == Some(table))
    }

    pub fn write(&self, stamp: Stamp) -> Result<Write> {
        Ok(Write::put(Self::address(), Expect::unchanged(self.record.as_deref()), format::encode(stamp, "registry", self)?))
    }
}

/// The parts of a definition that are too long for the catalog.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub text: String,
    pub columns: Option<Vec<String>>,
}

impl Definition {
    pub fn address(name: &str) -> Address {
        Address::state("definitions", name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    /// Some source items have never reached it. Backfill clears this.
    Incomplete,
    /// Some rows or slots may be wrong. Repair clears this.
    NeedsRepair,
}

impl Flaw {
    pub fn address(self, generation: u64) -> Address {
        Address::state(MARKS, format!("{generation}#{}", if self == Self::Incomplete { "incomplete" } else { "repair" }))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub reason: String,
    /// In epoch milliseconds. It is kept after the mark is cleared, since an export must be newer.
    pub at: i64,
    pub is_cleared: bool,
}

pub(crate) fn mark(generation: u64, flaw: Flaw, reason: &str, stamp: Stamp) -> Result<Write> {
    let mark = Mark { reason: reason.into(), at: stamp.now.as_millisecond(), is_cleared: false };
    Ok(Write::put(flaw.address(generation), Expect::Anything, format::encode(stamp, MARKS, &mark)?))
}

impl Engine {
    pub(crate) async fn catalog(&self) -> Result<Catalog> {
        let address = Catalog::address();
        let Some(record) = self.get_one(&address).await? else { return Ok(Catalog::default()) };
        Ok(Catalog { record: Some(record.clone()), ..format::decode(&address, &record)? })
    }

    pub(crate) async fn read_mark(&self, generation: u64, flaw: Flaw) -> Result<Option<(Mark, Arc<Record>)>> {
        let address = flaw.address(generation);
        self.get_one(&address).await?.map(|record| Ok((format::decode(&address, &record)?, record))).transpose()
    }

    pub(crate) async fn set_mark(&self, generation: u64, flaw: Flaw, reason: &str) -> Result<()> {
        self.force(&[mark(generation, flaw, reason, self.stamp())?]).await
    }
}
