//! What the driver asks of the work that it commits, and what it tells others.

use std::ops::Range;

use smallvec::SmallVec;

use super::read_set::{ReadId, ReadSet};
use super::report::Report;
use crate::dead_letter::DeadLetter;
use crate::records::Stamp;
use crate::store::{Action, Record, Write};
use crate::{Error, Result};

pub(crate) struct Step<T> {
    /// The distinct records that it reads and writes. The first is its ledger entry or checkpoint.
    pub reads: SmallVec<[ReadId; 8]>,
    pub task: T,
}

/// The writes for some steps.
pub(crate) struct Draft<O> {
    /// Each is conditioned on its record being as the read set has it.
    pub changes: Vec<(ReadId, Action)>,
    /// Writes of records that were not read: dead letters, health flags, side state and outbox batches.
    pub extra_writes: Vec<Write>,
    /// Whether the outcomes include a failure, which must not rest on a guess.
    pub has_failure: bool,
    /// What to report once it is committed.
    pub outcomes: O,
}

/// Why some steps cannot be committed as they are.
pub(crate) enum Obstacle<N> {
    Failed(Error),
    /// They can, once [`Work::fetch`] has got this.
    NeedsFetch(N),
}

impl<N> From<Error> for Obstacle<N> {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Everything here is pure except `fetch`. The driver does all other reading, and the committing.
pub(crate) trait Work {
    type Task;
    type Outcomes;
    /// What a draft can find that it lacks.
    type Need;
    /// Whether steps that share a record must be committed in the order given.
    const IS_ORDERED: bool;

    /// Settles what needs no write, asks for the records that it must see, and gives the steps that can be
    /// taken now. It looks at no more than the `most` first items or streams that are not settled.
    fn plan(&mut self, most: usize, reads: &mut ReadSet, progress: &mut Progress) -> Vec<Step<Self::Task>>;

    /// Gets what the last plan lacked, such as events from the journal. Gives false to end the run.
    async fn fetch(&mut self, reads: &ReadSet, progress: &mut Progress) -> Result<bool>;

    /// How many [extra writes](Draft::extra_writes) most drafts have. Packing leaves room for them.
    fn usual_extra_writes(&self) -> usize {
        0
    }

    /// Whether these steps should wait in the queue for a hot row.
    fn takes_turns(&self, _steps: &[Step<Self::Task>]) -> bool {
        true
    }

    /// After a failure the driver tries fewer steps, until one alone is to blame.
    fn draft(
        &self,
        steps: &[&Step<Self::Task>],
        reads: &ReadSet,
        stamp: Stamp,
    ) -> Result<Draft<Self::Outcomes>, Obstacle<Self::Need>>;

    fn committed(&mut self, outcomes: Self::Outcomes, progress: &mut Progress);

    /// This step cannot be committed even alone.
    fn blocked(&mut self, task: &Self::Task, error: Error, progress: &mut Progress);

    /// Whether [`split`](Self::split) would lead to another commit than this step's. If that were not so, the
    /// step would never be sent.
    fn can_split(&self, _step: &Step<Self::Task>, _reads: &ReadSet, _stamp: Stamp) -> bool {
        false
    }

    /// This step is too large, so the next plan should take it in parts.
    fn split(&mut self, _task: &Self::Task) {}

    /// For [`Obstacle::NeedsFetch`].
    fn needs_fetch(&mut self, _need: Self::Need) {}

    /// A commit has lost a race, so whatever was fetched may be out of date.
    fn lost(&mut self) {}

    /// Fails whatever is not settled yet.
    fn abandon(&mut self, error: &Error, progress: &mut Progress);
}

/// Is told of each write that the driver has committed.
pub(crate) trait Observer: Sync {
    /// `before` is the record that the write replaced.
    fn changed(&self, write: &Write, before: Option<&Record>);

    /// For [`Draft::extra_writes`].
    fn written(&self, writes: &[Write]);
}

/// What a batch has come to so far.
#[derive(Default)]
pub(crate) struct Progress {
    pub report: Report,
    /// These are halted or parked once the rest of the batch is done.
    pub failures: Vec<Failure>,
}

/// An input that fails for a reason that will not pass.
pub(crate) struct Failure {
    pub error: Error,
    /// Its lines in the report.
    pub lines: Range<usize>,
    /// False for an event that only waits behind another.
    pub is_culprit: bool,
    pub letter: DeadLetter,
}

impl Progress {
    /// Keeps a failure for halting or parking. A transient one is never either: its input just comes again.
    pub fn add_failure(
        &mut self,
        error: &Error,
        lines: Range<usize>,
        is_culprit: bool,
        letter: impl FnOnce() -> DeadLetter,
    ) {
        if !error.is_transient() {
            self.failures.push(Failure { error: error.clone(), lines, is_culprit, letter: letter() });
        }
    }

    /// Takes in the progress of other work on the same batch.
    pub fn absorb(&mut self, other: Self) {
        let offset = self.report.line_count();
        let shifted = |failure: Failure| Failure {
            lines: failure.lines.start + offset..failure.lines.end + offset,
            ..failure
        };
        self.failures.extend(other.failures.into_iter().map(shifted));
        self.report.append(other.report);
    }
}
