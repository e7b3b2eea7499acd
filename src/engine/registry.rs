//! What the store knows of its projections: their definitions, generations and flaws.
//!
//! The catalog is one small record, read after every batch. A flaw is a record of its own, a mark,
//! so that any commit can carry one, and whoever clears it can tell whether another came meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::work::Stamp;
use super::{Engine, format};
use crate::projection::{Ranking, Series};
use crate::store::{Action, Address, Commit, Expect, Record, Write};
use crate::{Error, Result};

pub(crate) const MARKS: &str = "marks";
pub(crate) const CURSORS: &str = "cursors";
/// Their cursors are apart from those of folds, so that a name can pass from the one kind to the other.
pub(crate) const SCRIPTS: &str = "scripts";

/// How far a projection has read a Postgres journal.
pub(crate) fn cursor_address(name: &str) -> Address {
    Address::state(CURSORS, name)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub projections: BTreeMap<String, Registered>,
    /// For each table that has been seen, the feeds that its records came by.
    pub feeds: BTreeMap<String, Vec<String>>,
    /// The real name of each table that views read, as it was last seen in use.
    pub real_names: BTreeMap<String, String>,
    /// The record as it was read.
    #[serde(skip)]
    pub record: Option<Arc<Record>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registered {
    /// When it was registered, in epoch milliseconds, made unique. It names the projection's slots.
    pub generation: u64,
    /// A hash of its definition.
    pub digest: String,
    /// The table that it reads, if it is a view.
    pub table: Option<String>,
    /// Whether its source was looked at when it was added, to see if it started out incomplete.
    pub is_probed: bool,
    /// A dropped projection stays listed, or a deployment that still has it would add it back.
    pub is_dropped: bool,
    /// Whether all that a dropped projection left has been removed.
    pub is_swept: bool,
    pub keeps_expired: bool,
    /// In epoch microseconds.
    pub watermark: Option<i64>,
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
        Ok(Write::put(
            Self::address(),
            Expect::unchanged(self.record.as_deref()),
            format::encode(stamp, "registry", self)?,
        ))
    }
}

/// The parts of a definition that are too long for the catalog.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub text: String,
    pub columns: Option<Vec<String>>,
    pub ranking: Option<Ranking>,
    pub series: Option<Series>,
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
    /// It keeps expired items, and has missed some. Only an operator's word clears this.
    LostExpiries,
}

impl Flaw {
    /// The gravest first.
    pub const ALL: [Self; 3] = [Self::NeedsRepair, Self::Incomplete, Self::LostExpiries];

    pub fn address(self, generation: u64) -> Address {
        let name = match self {
            Self::Incomplete => "incomplete",
            Self::NeedsRepair => "repair",
            Self::LostExpiries => "expiries",
        };
        Address::state(MARKS, format!("{generation}#{name}"))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub reason: String,
    /// In epoch milliseconds. It is kept after the mark is cleared, since an export must be newer.
    pub at: i64,
    pub is_cleared: bool,
}

/// The place of a mark, as it was read.
#[derive(PartialEq)]
pub(crate) struct SeenMark {
    address: Address,
    pub expect: Expect,
    pub mark: Option<Mark>,
}

impl SeenMark {
    pub fn standing(&self) -> Option<&Mark> {
        self.mark.as_ref().filter(|mark| !mark.is_cleared)
    }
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

    pub(crate) async fn marks(&self, generation: u64, flaws: &[Flaw]) -> Result<Vec<SeenMark>> {
        let addresses: Vec<_> = flaws.iter().map(|flaw| flaw.address(generation)).collect();
        let records = self.get(&addresses).await?;
        let seen = |(address, record): (Address, Option<Arc<Record>>)| {
            let mark = record.as_ref().map(|record| format::decode(&address, record)).transpose()?;
            Ok(SeenMark { address, expect: Expect::unchanged(record.as_deref()), mark })
        };
        addresses.into_iter().zip(records).map(seen).collect()
    }

    /// Gives false, and clears none, if any has been set anew since it was read.
    pub(crate) async fn clear_marks(&self, marks: &[SeenMark]) -> Result<bool> {
        let stamp = self.stamp();
        let clear = |seen: &SeenMark| {
            let cleared = seen
                .standing()
                .map(|mark| format::encode(stamp, MARKS, &Mark { is_cleared: true, ..mark.clone() }));
            let action = cleared.transpose()?.map_or(Action::Check, |record| Action::Put(record.into()));
            Ok(Write { address: seen.address.clone(), expect: seen.expect, action })
        };
        Ok(self.send(&marks.iter().map(clear).collect::<Result<Vec<_>>>()?, stamp.token).await?
            == Commit::Done)
    }

    pub(crate) async fn set_mark(&self, generation: u64, flaw: Flaw, reason: &str) -> Result<()> {
        self.force(&[mark(generation, flaw, reason, self.stamp())?]).await
    }
}

pub(crate) fn unknown<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let known: indexmap::IndexSet<_> = known.collect();
    let list = if known.is_empty() { "none".into() } else { Vec::from_iter(known).join(", ") };
    Error::misuse(format_args!("there is no projection `{name}`; those known are: {list}"))
}
