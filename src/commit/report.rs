//! What happened to each input of a batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::details::{LateChange, RowReport};
use crate::dead_letter::DeadLetter;
use crate::store::Address;
use crate::value::OrderedMap;
use crate::{Error, Event, Text};

/// What happened to one input in one projection.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Outcome {
    /// It was committed.
    Applied,
    /// It had been committed before.
    Duplicate,
    /// A newer state of the same item or stream stands in its place.
    Overtaken,
    /// The projection has no use for it: an undeclared event type, or no row.
    Ignored,
    /// The projection declined it for this reason. That is committed, and it is not tried again.
    Rejected(Arc<str>),
    /// It failed, and is stored until it is redriven or discarded.
    Parked(Error),
    /// It was not committed. It must be delivered again.
    Failed(Error),
}

impl Outcome {
    /// A word for an outcome that a person should hear of, and the reason.
    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub(crate) fn problem(&self) -> Option<(&'static str, String)> {
        match self {
            Self::Rejected(reason) => Some(("rejected", reason.to_string())),
            Self::Parked(error) => Some(("parked", error.to_string())),
            Self::Failed(error) => Some(("failed", error.to_string())),
            _ => None,
        }
    }
}

/// An [`Outcome`], with what it is about.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Verdict<'a> {
    /// The input's place in its batch, or `None` for an event that was read from the journal.
    pub input: Option<usize>,
    /// The projection, or `None` for an input that reached none.
    pub projection: Option<&'a str>,
    /// The stream, or the item's table and key.
    pub subject: &'a str,
    /// The version, for an event.
    pub version: Option<u64>,
    /// What happened.
    pub outcome: &'a Outcome,
}

/// How often each thing happened. An input counts once for each projection that it reached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the first seven count the outcomes of the same names")]
pub struct Counts {
    pub applied: u64,
    pub duplicate: u64,
    pub overtaken: u64,
    pub ignored: u64,
    pub rejected: u64,
    pub parked: u64,
    pub failed: u64,
    /// Commits that lost a race.
    pub conflicts: u64,
    /// Times that it queued with other workers for one row. For a view, the option `spread` helps.
    pub hot_row_waits: u64,
    /// Pages read from the journal.
    pub gap_reads: u64,
    /// Event items that were modified or removed. Events are immutable, so these change no row.
    pub edited_events: u64,
    /// Items whose changes were ordered by a best guess, because their creation times contradict their
    /// sequence numbers or come from two streams, and there was no table to read them from.
    pub ordered_by_time: u64,
    /// Changes that were [late](Report::late), once for each view.
    pub late: u64,
}

impl Counts {
    pub(crate) fn of(&mut self, outcome: &Outcome) -> &mut u64 {
        match outcome {
            Outcome::Applied => &mut self.applied,
            Outcome::Duplicate => &mut self.duplicate,
            Outcome::Overtaken => &mut self.overtaken,
            Outcome::Ignored => &mut self.ignored,
            Outcome::Rejected(_) => &mut self.rejected,
            Outcome::Parked(_) => &mut self.parked,
            Outcome::Failed(_) => &mut self.failed,
        }
    }
}

impl std::ops::AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        macro_rules! add {
            ($($field:ident)+) => { $(self.$field += other.$field;)+ };
        }
        add!(applied duplicate overtaken ignored rejected parked failed conflicts hot_row_waits gap_reads edited_events);
        add!(ordered_by_time late);
    }
}

/// What happened to a batch.
#[derive(Clone, Debug, Default)]
#[must_use = "an input that failed is lost unless it is delivered again"]
pub struct Report {
    pub(crate) names: Arc<[Text]>,
    subjects: Vec<Text>,
    lines: Vec<Line>,
    pub(crate) counts: Counts,
    /// Records that were passed over because nothing reads their table, by table.
    pub(crate) unread_tables: BTreeMap<Text, u64>,
    /// When the oldest change in the batch was made, in epoch microseconds.
    pub(crate) oldest: Option<i64>,
    /// Events that came before their turn, if the caller asked to keep those. They are not counted.
    pub(crate) early: Vec<DeadLetter>,
    rows: OrderedMap<Address, RowReport>,
    late: Vec<LateChange>,
    /// In a detailed report: the batch's events by their inputs, each with whether a fold has a use for it.
    pub(crate) events: BTreeMap<u32, (Event, bool)>,
}

/// What an outcome is about.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LineKey {
    pub input: Option<u32>,
    pub projection: Option<u32>,
    pub subject: u32,
    pub version: Option<u64>,
}

#[derive(Clone, Debug)]
struct Line {
    key: LineKey,
    outcome: Outcome,
}

impl Report {
    /// Everything that happened, in no particular order.
    pub fn verdicts(&self) -> impl Iterator<Item = Verdict<'_>> {
        self.lines.iter().map(|Line { key, outcome }| Verdict {
            input: key.input.map(|input| input as usize),
            projection: key.projection.map(|projection| &*self.names[projection as usize]),
            subject: &self.subjects[key.subject as usize],
            version: key.version,
            outcome,
        })
    }

    /// The verdicts that are [`Failed`](Outcome::Failed), each with its error.
    pub fn failures(&self) -> impl Iterator<Item = (Verdict<'_>, &Error)> {
        let verdicts = self.verdicts().take(if self.is_complete() { 0 } else { usize::MAX });
        verdicts.filter_map(|verdict| {
            if let Outcome::Failed(error) = verdict.outcome { Some((verdict, error)) } else { None }
        })
    }

    /// Whether the whole batch can be acknowledged.
    pub fn is_complete(&self) -> bool {
        self.counts.failed == 0
    }

    /// The rows of folds that the batch has committed events to, with [detailed
    /// reports](crate::EngineBuilder::detailed_reports). A duplicate reaches none.
    pub fn rows(&self) -> impl Iterator<Item = &RowReport> {
        self.rows.values()
    }

    /// The events that no projection had a use for, in the order of their inputs, with [detailed
    /// reports](crate::EngineBuilder::detailed_reports). They come again with each delivery.
    pub fn untaken(&self) -> impl Iterator<Item = &Event> {
        let is_taken = |input: &u32, outcome: &Outcome| match outcome {
            Outcome::Ignored => false,
            // A checkpoint also passes the events that its fold has no use for.
            Outcome::Duplicate => self.events.get(input).is_some_and(|(_, is_read)| *is_read),
            _ => true,
        };
        let taken = self
            .lines
            .iter()
            .filter_map(|line| line.key.input.filter(|input| is_taken(input, &line.outcome)));
        let taken = std::collections::HashSet::<_>::from_iter(taken);
        self.events.iter().filter(move |(input, _)| !taken.contains(input)).map(|(_, (event, _))| event)
    }

    /// The changes that the batch has applied although they were late.
    pub fn late(&self) -> &[LateChange] {
        &self.late
    }

    pub(crate) fn add_row(&mut self, row: RowReport) {
        match self.rows.get_mut(&row.key) {
            Some(earlier) => earlier.follow(row),
            None => drop(self.rows.insert(row.key.clone(), row)),
        }
    }

    pub(crate) fn add_late(&mut self, change: LateChange) {
        self.counts.late += 1;
        self.late.push(change);
    }

    /// The totals.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The totals, or the first failure's error.
    pub fn into_result(self) -> crate::Result<Counts> {
        let failure = self.failures().next().map(|(verdict, error)| error.clone().context(verdict));
        failure.map_or(Ok(self.counts), Err)
    }

    /// How far behind its table the batch was, in milliseconds.
    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub(crate) fn lag(&self, now: jiff::Timestamp) -> Option<i64> {
        self.oldest.map(|oldest| (now.as_millisecond() - oldest / 1000).max(0))
    }

    /// Logs the totals, and the first few inputs that were not simply applied.
    #[cfg(any(feature = "cli", feature = "lambda"))]
    pub(crate) fn log(&self) {
        let Counts { applied, duplicate, rejected, parked, failed, .. } = self.counts;
        let problems = self.verdicts().take(if rejected + parked + failed > 0 { usize::MAX } else { 0 });
        let problems = problems.filter_map(|verdict| Some((verdict, verdict.outcome.problem()?)));
        for (Verdict { projection, subject, version, .. }, (what, reason)) in problems.take(20) {
            tracing::warn!(projection, key = subject, version, reason, "{what}");
        }
        if let items @ 1.. = self.counts.ordered_by_time {
            tracing::warn!(items, "the order of some changes is in doubt, and there is no table to read");
        }
        tracing::debug!(applied, duplicate, rejected, parked, failed, "batch done");
    }

    /// Hands an event back to the caller, to be delivered again later. Its lines no longer count.
    pub(crate) fn postpone(&mut self, lines: std::ops::Range<usize>, event: DeadLetter) {
        for line in lines {
            self.amend(line, Outcome::Ignored);
            self.counts.ignored -= 1;
        }
        self.early.push(event);
    }

    /// Has every input delivered again.
    pub(crate) fn fail_all(&mut self, error: &Error) {
        for line in 0..self.lines.len() {
            if !matches!(self.lines[line].outcome, Outcome::Failed(_)) {
                self.amend(line, Outcome::Failed(error.clone()));
            }
        }
    }

    /// Takes in the lines of another report, whose subjects are numbered as this one's.
    pub(super) fn append(&mut self, mut other: Self) {
        self.lines.append(&mut other.lines);
        self.counts += other.counts;
        self.late.append(&mut other.late);
        other.rows.into_values().for_each(|row| self.add_row(row));
    }

    pub(crate) fn line_count(&self) -> usize {
        self.lines.len()
    }

    pub(crate) fn add_subject(&mut self, subject: Text) -> u32 {
        self.subjects.push(subject);
        self.subjects.len() as u32 - 1
    }

    /// Gives the line's number, by which its outcome can be amended.
    pub(crate) fn record(&mut self, key: LineKey, outcome: Outcome) -> usize {
        *self.counts.of(&outcome) += 1;
        self.lines.push(Line { key, outcome });
        self.lines.len() - 1
    }

    pub(crate) fn amend(&mut self, line: usize, outcome: Outcome) {
        *self.counts.of(&outcome) += 1;
        let before = std::mem::replace(&mut self.lines[line].outcome, outcome);
        *self.counts.of(&before) -= 1;
    }
}

/// What the verdict is about: the projection, the subject and the version.
impl std::fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.projection.iter().try_for_each(|projection| write!(f, "{projection}: "))?;
        f.write_str(self.subject)?;
        self.version.iter().try_for_each(|version| write!(f, " version {version}"))
    }
}
