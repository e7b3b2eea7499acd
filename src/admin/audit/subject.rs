//! What an audit needs of the projection that it audits. Folds and views differ only in this.

use std::collections::BTreeMap;
use std::time::Duration;

use super::evidence::{Evidence, Input, Locator, Suspect};
use crate::records::Stamp;
use crate::spool::Spool;
use crate::store::{Address, Record, Write};
use crate::{Error, Item, Report, Result, Text, Verdict};

#[derive(Clone, Copy)]
pub(in crate::admin) enum Mode {
    Verify {
        settle: Duration,
    },
    Repair,
    /// Like repair, but it takes no event that the fold has not taken before.
    Rebuild,
}

pub(super) trait Subject: Sync {
    /// Whether each row holds its own checkpoint, so that one read of it is proof enough.
    fn rows_hold_checkpoints(&self) -> bool;

    /// Reads the rows, then the ledger, then the sources, and gives each row its inputs. In that order, a row
    /// that keeps its token has not been changed by anything that the ledger showed.
    async fn gather(&self, suspects: Spool<Suspect>, evidence: &Evidence) -> Result<()>;

    /// See [`Barrier`](super::barrier::Barrier).
    async fn wait_for_commits(&self) -> Result<()>;

    /// Works out what a row should be from its inputs.
    fn expect(
        &self,
        found: &FoundRow,
        inputs: &mut dyn Iterator<Item = Input>,
        stamp: Stamp,
    ) -> Result<Expectation>;

    /// Brings the ledger up to these sources. Gives those for which it could not.
    async fn repair_sources(&self, sources: Vec<(Text, Locator)>) -> Result<Vec<Refused>>;
}

pub(super) type SideRecords = BTreeMap<Address, Record>;

/// A row as it was listed.
pub(super) struct FoundRow {
    pub address: Address,
    pub record: Option<Record>,
    pub side_state: SideRecords,
    pub has_pending_task: bool,
}

/// What a row should be.
#[derive(Default)]
pub(super) struct Expectation {
    /// Whether the row and its side state are as the ledger makes them.
    pub matches_ledger: bool,
    /// The record that the ledger makes.
    pub by_ledger: Option<Record>,
    /// The writes that make the side state that of `by_ledger`.
    pub side_state_fixes: Vec<Write>,
    /// The columns that the sources call for.
    pub by_source: Item,
    /// Whether the row counts more items than the ledger gives it.
    pub has_extra_items: bool,
    /// Whether a commit has left work on it that is not done.
    pub has_pending_work: bool,
    /// How many rows are derived from it, if readers see those in its place.
    pub derived_rows: Option<u64>,
    pub wrong_derived_rows: Vec<WrongRow>,
    /// Why nobody can say.
    pub refusal: Option<String>,
}

/// Empty columns stand for no row.
pub(super) struct WrongRow {
    pub address: Address,
    pub expected: Item,
    pub actual: Item,
}

/// A source that cannot be repaired.
pub(super) struct Refused {
    pub source: Text,
    pub reason: String,
}

/// A fault of one source or row becomes a reason. Any other error ends the audit.
pub(super) fn refusal<T>(result: Result<T>) -> Result<Option<String>> {
    match result {
        Err(error) if error.is_poison() => Ok(Some(error.to_string())),
        result => result.map(|_| None),
    }
}

pub(super) fn refusals(report: &Report) -> Result<Vec<Refused>> {
    let refused = |(verdict, error): (Verdict<'_>, &Error)| {
        if error.is_poison() {
            Ok(Refused { source: verdict.subject.into(), reason: error.to_string() })
        } else {
            Err(error.clone())
        }
    };
    report.failures().map(refused).collect()
}
