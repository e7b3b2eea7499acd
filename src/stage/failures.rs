//! Halts or parks the inputs of a batch that fail every time.

use crate::commit::{Failure, Outcome, Progress};
use crate::dead_letter::{About, DeadLetter, DeadLetters, Kind};
use crate::records::{Records, Upstream, check_limits};
use crate::{Error, ErrorKind, Result};

/// A halted input comes again, so its letter only informs. A batch in which all fail needs only a few.
const MOST_HALTED: usize = 20;

/// What to do with an input that fails every time. A transient failure is never poison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnPoison {
    /// Report it as failed, so that it is delivered again and its shard waits.
    #[default]
    Halt,
    /// Store it with its error, and go on. Later events of its stream are stored behind it.
    Park,
}

impl std::str::FromStr for OnPoison {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "halt" => Ok(Self::Halt),
            "park" => Ok(Self::Park),
            _ => Err(Error::misuse(format_args!("`{text}` is no poison policy; use `halt` or `park`"))),
        }
    }
}

/// Which of a batch's failures get dead letters.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum FailurePolicy {
    #[default]
    Hold,
    /// Events that only came before their turn go back to the caller, in the report. The others are held.
    ReturnEarlyEvents,
    /// The caller deals with all of them.
    ReportOnly,
}

pub(super) struct FailureHandler<'a> {
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub on_poison: OnPoison,
    pub policy: FailurePolicy,
}

impl FailureHandler<'_> {
    /// Stores a letter for each culprit, and when parking, for all that waits behind it too. An input counts
    /// as parked only once its letter is stored. Until then it has failed, or it could be acknowledged and
    /// lost.
    pub async fn handle(&self, Progress { report, failures }: &mut Progress) -> Result<()> {
        let mut halted = 0;
        for Failure { error, lines, is_culprit, mut letter } in std::mem::take(failures) {
            match self.policy {
                FailurePolicy::ReportOnly => continue,
                FailurePolicy::ReturnEarlyEvents if error.kind() == ErrorKind::Hole => {
                    report.postpone(lines, letter);
                    continue;
                }
                _ => {}
            }
            letter.is_parked = self.on_poison == OnPoison::Park && error.is_poison();
            if !letter.is_parked {
                if !is_culprit || halted == MOST_HALTED {
                    continue;
                }
                halted += 1;
            }
            self.make_it_fit(&mut letter)?;
            DeadLetters(self.records).hold(&letter).await?;
            if letter.is_parked {
                lines.for_each(|line| report.amend(line, Outcome::Parked(error.clone())));
            }
        }
        Ok(())
    }

    /// An input that is too large to copy can be parked only if it can be read again from where it came.
    fn make_it_fit(&self, letter: &mut DeadLetter) -> Result<()> {
        if check_limits(&[letter.write(Kind::Held, self.records.stamp())?], self.records.limits()).is_err() {
            letter.is_parked &= match letter.about() {
                About::Event { .. } => self.upstream.journal.is_some(),
                About::Item => self.upstream.tables.is_some() && letter.item_can_be_reread(),
                About::UndecodableRecord => false,
            };
            letter.remove_copy();
        }
        Ok(())
    }
}
