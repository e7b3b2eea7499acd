//! The catalog and the definitions, as they are stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexSet;
use serde::{Deserialize, Serialize};

use super::floor::Floor;
use crate::Result;
use crate::plan::Series;
use crate::projection::{Ranking, next_of, replaced_by, view_of};
use crate::records::{Records, Stamp, format};
use crate::store::{Address, Expect, Record, Write};

/// The format of a catalog that release 0.1 must refuse. It would leave floors out when it writes the catalog, and
/// take an old repeat of a removed item for an insert. And it would misread rows that share their extremes.
const SECOND_FORMAT: u64 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub projections: BTreeMap<String, Registered>,
    /// For each table that has been seen, the feeds that its records came by.
    pub feeds: BTreeMap<String, Vec<String>>,
    /// The real name of each table that views read, as it was last seen in use.
    pub real_names: BTreeMap<String, String>,
    /// For each table whose ledger has been vacuumed, or has had an item forgotten.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub floors: BTreeMap<String, Floor>,
    /// The record as it was read.
    #[serde(skip)]
    record: Option<Arc<Record>>,
}

/// One projection in the catalog.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registered {
    /// When it was registered, in epoch milliseconds, made unique.
    pub generation: u64,
    /// A hash of its definition.
    pub digest: String,
    /// If it is a stage of a view: the table that it reads, or the first that feeds it.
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
    /// For a derived stage, the stages that it reads. Release 0.1 leaves this out when it writes the catalog,
    /// so whoever has the stage puts it back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<String>,
    /// A hash of its `CREATE VIEW` statement, once the store has [that](super::sql).
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub statement: String,
    /// Whether its opposite extremes share their side state. That is settled when it is registered.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub shares_extremes: bool,
    /// Whether it is a fold with a [row layout](crate::RowLayout).
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_own_table: bool,
}

impl Registered {
    pub fn is_view(&self) -> bool {
        self.table.is_some()
    }
}

impl Catalog {
    pub fn address() -> Address {
        Address::state("registry", "#")
    }

    pub async fn stored(records: &Records) -> Result<Self> {
        Self::read(records.get_one(&Self::address()).await?)
    }

    pub fn read(record: Option<Arc<Record>>) -> Result<Self> {
        let Some(record) = record else { return Ok(Self::default()) };
        let catalog = match record.meta.parse::<Self>() {
            Ok(catalog) if record.meta.count("format") == Some(catalog.format()) => catalog,
            _ => format::decode(&Self::address(), &record)?,
        };
        Ok(Self { record: Some(record), ..catalog })
    }

    /// The oldest format that can hold it, so that a rollback stays possible for as long as it is safe.
    fn format(&self) -> u64 {
        let shares_extremes = self.projections.values().any(|entry| entry.shares_extremes && !entry.is_swept);
        if self.floors.is_empty() && !shares_extremes { format::FORMAT } else { SECOND_FORMAT }
    }

    /// One that shows that the table of the rows is the user's. It stays so after a drop.
    pub fn fold_in_own_table(&self) -> Option<&str> {
        self.projections.iter().find(|(_, entry)| entry.is_in_own_table).map(|(name, _)| &**name)
    }

    pub fn floor(&self, table: &str) -> Floor {
        self.floors.get(table).copied().unwrap_or_default()
    }

    /// The projections that have not been dropped.
    pub fn live(&self) -> impl Iterator<Item = (&str, &Registered)> {
        self.projections.iter().filter(|(_, entry)| !entry.is_dropped).map(|(name, entry)| (&**name, entry))
    }

    /// A view's stages that have not been dropped, its own among them.
    pub fn stages_of<'a>(&'a self, view: &'a str) -> impl Iterator<Item = (&'a str, &'a Registered)> {
        self.live().filter(move |(name, _)| view_of(name) == view)
    }

    /// The stages of other views that read this one.
    pub fn readers_of<'a>(&'a self, view: &'a str) -> impl Iterator<Item = (&'a str, &'a Registered)> {
        self.live().filter(move |(_, entry)| entry.reads.iter().any(|read| read == view))
    }

    /// The generations of the stages that read a table themselves.
    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub fn stages_fed_by(&self, table: &str) -> Vec<u64> {
        let readers =
            self.live().filter(|(_, stage)| stage.table.as_deref() == Some(table) && stage.reads.is_empty());
        readers.map(|(_, stage)| stage.generation).collect()
    }

    /// The tables that feed a view, directly or through other views.
    #[cfg(feature = "cli")]
    pub fn tables_behind<'a>(&'a self, view: &'a str) -> IndexSet<&'a str> {
        let stages = self.with_upstream(view).into_iter().flat_map(|view| self.stages_of(view));
        stages.filter_map(|(_, stage)| stage.table.as_deref()).collect()
    }

    /// A view, and then all the views that it reads, directly or not.
    pub fn with_upstream<'a>(&'a self, view: &'a str) -> IndexSet<&'a str> {
        let (mut views, mut next) = (IndexSet::from([view]), 0);
        while let Some(view) = views.get_index(next).copied() {
            // A replacement reads the replacement of each view that has one.
            let listed = |read: &'a String| match self.projections.get_key_value(&next_of(view_of(read))) {
                Some((name, entry)) if !entry.is_dropped && replaced_by(view).is_some() => name,
                _ => view_of(read),
            };
            views.extend(self.stages_of(view).flat_map(|(_, stage)| &stage.reads).map(listed));
            next += 1;
        }
        views
    }

    pub fn find_live(&self, name: &str) -> Option<&Registered> {
        self.projections.get(name).filter(|entry| !entry.is_dropped)
    }

    /// The stages that are being built to replace others, each by the name of that other.
    pub fn replacements(&self) -> impl Iterator<Item = (String, &Registered)> {
        self.live().filter_map(|(name, entry)| Some((replaced_by(name)?, entry)))
    }

    /// Whether a view has a replacement and no other definition that runs. It is new, or has [mixed rows](Self::has_mixed_rows).
    pub fn has_only_replacement(&self, view: &str) -> bool {
        self.find_live(view).is_none() && self.find_live(&next_of(view)).is_some()
    }

    /// Whether a switch has begun on a view's rows, and none has ended since. Each may be of either definition.
    pub fn has_mixed_rows(&self, view: &str) -> bool {
        self.has_only_replacement(view) && self.projections.get(view).is_some_and(|old| !old.is_swept)
    }

    /// Whether a stage is part of a view that has a replacement.
    pub fn is_being_replaced(&self, stage: &str) -> bool {
        self.find_live(&next_of(view_of(stage))).is_some()
    }

    /// Whether a generation's stage has been dropped or replaced. One that is later than all here was added after
    /// this was read.
    pub fn is_dead(&self, generation: u64) -> bool {
        self.live().all(|(_, entry)| entry.generation != generation)
            && self.projections.values().any(|entry| entry.generation >= generation)
    }

    /// Whether a generation's stage is in use, and no replacement.
    pub fn is_in_place(&self, generation: u64) -> bool {
        self.live().any(|(name, entry)| entry.generation == generation && replaced_by(name).is_none())
    }

    /// The generation for a projection that is added now.
    pub fn next_generation(&self, stamp: Stamp) -> u64 {
        let after_all = self.projections.values().map(|entry| entry.generation + 1).max().unwrap_or(1);
        after_all.max(stamp.now.as_millisecond().max(0).cast_unsigned())
    }

    /// The write that stores it, unless it has changed since it was read.
    pub fn write(&self, stamp: Stamp) -> Result<Write> {
        let expect = Expect::unchanged(self.record.as_deref());
        let mut record = format::encode(stamp, "registry", self)?;
        record.meta.insert("format", self.format());
        Ok(Write::put(Self::address(), expect, record))
    }
}

/// What is too long for the catalog. With it, a program that lacks a projection can still read its rows.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub text: String,
    pub columns: Option<Vec<String>>,
    pub ranking: Option<Ranking>,
    pub series: Option<Series>,
    /// See [`ViewDef::correction`](crate::plan::ViewDef::correction).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub correction: Option<u32>,
    /// The same as [`Registered::reads`]. Release 0.1 leaves this one alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<String>,
    /// Whether some rows may be of another definition, with other columns.
    #[serde(skip)]
    pub is_mixed: bool,
}

impl Definition {
    pub fn address(name: &str) -> Address {
        Address::state("definitions", name)
    }

    pub fn write(&self, name: &str, stamp: Stamp) -> Result<Write> {
        Ok(Write::set(Self::address(name), Some(format::encode(stamp, "definitions", self)?)))
    }

    pub fn column_names(&self) -> Option<Vec<crate::Text>> {
        self.columns.as_ref().map(|names| names.iter().map(Into::into).collect())
    }
}
