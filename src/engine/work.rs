//! What folds and views have in common: work that is planned in steps and committed in groups.

use std::sync::Arc;

use smallvec::SmallVec;

use super::Engine;
use super::cells::{CellId, Cells};
use super::notes::Trouble;
use super::report::Report;
use crate::store::{Action, Address, Record, Token, Write};
use crate::{Error, Result};

/// The smallest thing that can be committed.
pub(super) struct Step<T> {
    /// The distinct records that it reads and writes.
    pub cells: SmallVec<[CellId; 8]>,
    pub task: T,
}

/// What every write of one commit is marked with.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub token: Token,
    pub now: jiff::Timestamp,
}

/// Some steps, worked out.
pub(super) struct Draft<E> {
    /// Each is conditioned on its cell being as it was read.
    pub changes: Vec<(CellId, Action)>,
    /// Notes, marks and parcels, which have no cells.
    pub riders: Vec<Write>,
    /// Whether the outcomes include a failure, which must not rest on a guess.
    pub has_failure: bool,
    /// What to report once it is committed.
    pub outcomes: E,
}

/// What a batch has come to so far.
#[derive(Default)]
pub(crate) struct Progress {
    pub(super) report: Report,
    /// The poison that was met, for halting or parking once the rest is done.
    pub(super) troubles: Vec<Trouble>,
    /// The entries of items that feed windows and needed no write, as they were read.
    pub(super) unwritten: Vec<(Address, Option<Arc<Record>>)>,
}

/// Everything here is pure except `fetch`. The driver does the reading and the committing.
pub(super) trait Work {
    type Task;
    type Outcomes;

    /// Whether steps that share a record must be committed in the order given.
    const IS_ORDERED: bool;

    /// Settles what needs no write, asks for the cells that it must see, and gives the steps that
    /// can be taken now.
    fn plan(&mut self, cells: &mut Cells, progress: &mut Progress) -> Vec<Step<Self::Task>>;

    /// Reads what the last plan lacked from the journal or the source. False if it lacked nothing.
    async fn fetch(&mut self, engine: &Engine, cells: &Cells, progress: &mut Progress) -> Result<bool>;

    /// After an error the driver tries fewer steps, until one alone is to blame.
    fn draft(
        &self,
        steps: &[&Step<Self::Task>],
        cells: &Cells,
        stamp: Stamp,
    ) -> Result<Draft<Self::Outcomes>>;

    fn committed(&mut self, outcomes: Self::Outcomes, progress: &mut Progress);

    /// This step cannot be committed even alone.
    fn refuse(&mut self, task: &Self::Task, error: &Error, progress: &mut Progress);

    /// Fails whatever is not settled yet.
    fn abandon(&mut self, error: &Error, progress: &mut Progress);
}
