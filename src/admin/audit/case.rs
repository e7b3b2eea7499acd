//! All that a round knows of one row. No I/O but the spool's.

use std::collections::BTreeMap;

use super::evidence::{Input, Locator, Revision, RowFact};
use super::finding::{Audit, Cause, Finding};
use super::subject::{Expectation, FoundRow, SideRecords, Subject, WrongRow};
use crate::records::Environment;
use crate::spool::Groups;
use crate::store::{Address, Record, Space, Token};
use crate::value::stable_hash;
use crate::{Result, Text};

pub(super) struct Case {
    pub address: Address,
    pub record: Option<Record>,
    pub side_state_tokens: BTreeMap<Address, Token>,
    pub expectation: Expectation,
    pub inputs: InputSummary,
    /// It stands for the row, its side state and its inputs.
    pub signature: u64,
    /// Whether the last round saw the very same.
    pub is_confirmed: bool,
    /// Whether the last round found it as listed once nothing was writing it.
    pub has_stood: bool,
    pub was_waited_for: bool,
}

#[derive(Default)]
pub(super) struct InputSummary {
    /// Whether the ledger and the source disagree on any.
    pub lags: bool,
    signature: u64,
    refusal: Option<String>,
    pub has_picked: bool,
    /// The sources that the row belongs to, if it is not shared.
    pub owners: Vec<(Text, Locator)>,
}

impl InputSummary {
    fn add(&mut self, input: &Input) {
        self.lags |= input.in_ledger != input.in_source;
        self.signature = self.signature.wrapping_add(input.signature);
        self.has_picked |= input.is_picked;
        if self.refusal.is_none() {
            self.refusal.clone_from(&input.refusal);
        }
        if input.owner.is_some() && self.owners.last() != input.owner.as_ref() {
            self.owners.extend(input.owner.clone());
        }
    }
}

/// The address is hashed too: the records of one commit share a token, and two rounds may each see another
/// part of that commit.
fn signature_of<'a>(records: impl Iterator<Item = (&'a Address, Token)>) -> u64 {
    let hash = |(address, token): (&Address, Token)| {
        stable_hash(&[address.pk.as_bytes(), address.sk.as_bytes(), &token.0.to_be_bytes()].concat())
    };
    records.map(hash).fold(0, u64::wrapping_add)
}

impl Case {
    /// Reads the current group of facts. `None` if this round is only about suspects, and the row is none.
    pub fn read(
        address: Address,
        facts: &mut Groups<RowFact>,
        is_full: bool,
        subject: &impl Subject,
        env: &Environment,
    ) -> Result<Option<Self>> {
        let (mut found, mut signature_before) = (
            FoundRow { address, record: None, side_state: SideRecords::new(), has_pending_task: false },
            None,
        );
        let (mut has_stood, mut waited_for) = (false, None);
        let first_input = loop {
            match facts.next_item()? {
                Some(RowFact::Suspect { signature, has_stood: stood, waited_for: waited }) => {
                    (signature_before, has_stood, waited_for) = (Some(signature), stood, waited)
                }
                _ if !is_full && signature_before.is_none() => return Ok(None),
                Some(RowFact::PendingTask) => found.has_pending_task = true,
                Some(RowFact::Row(record)) => found.record = Some(record.into()),
                Some(RowFact::SideState { is_among_rows, pk, sk, record }) => {
                    let space = if is_among_rows { Space::Rows } else { Space::State };
                    found.side_state.insert(Address::new(space, pk, sk), record.into());
                }
                Some(RowFact::Input(input)) => break Some(input),
                None => break None,
            }
        };

        // A row may have more inputs than memory holds, so they are summed up as the subject reads them.
        let (mut summary, mut spool_failure) = (InputSummary::default(), Ok(()));
        let rest =
            std::iter::from_fn(|| facts.next_item().map_err(|error| spool_failure = Err(error)).ok()?);
        let rest = rest.filter_map(|fact| if let RowFact::Input(input) = fact { Some(input) } else { None });
        let mut inputs = first_input.into_iter().chain(rest).inspect(|input| summary.add(input));
        let expected = subject.expect(&found, &mut inputs, env.stamp());
        inputs.for_each(drop);
        spool_failure?;
        let mut expectation = match expected {
            Err(error) if error.is_poison() => {
                Expectation { refusal: Some(error.to_string()), ..Expectation::default() }
            }
            other => other?,
        };
        expectation.refusal = summary.refusal.take().or(expectation.refusal);

        let FoundRow { address, record, side_state, .. } = found;
        let records = record.iter().map(|record| (&address, record)).chain(&side_state);
        let signature = signature_of(records.map(|(address, record)| (address, record.token)))
            .wrapping_add(summary.signature);
        let was_waited_for = waited_for.is_some() && waited_for == record.as_ref().map(Revision::of_row);
        let is_confirmed = signature_before == Some(signature);
        let side_state_tokens =
            side_state.into_iter().map(|(address, record)| (address, record.token)).collect();
        Ok(Some(Self {
            address,
            record,
            side_state_tokens,
            expectation,
            inputs: summary,
            signature,
            is_confirmed,
            has_stood,
            was_waited_for,
        }))
    }

    pub fn lags(&self) -> bool {
        self.inputs.lags || self.expectation.has_pending_work
    }

    pub fn belongs_to_one_source(&self) -> bool {
        !self.inputs.owners.is_empty()
    }

    pub fn report(&self, audit: &mut Audit) {
        let Expectation { matches_ledger, by_source, wrong_derived_rows, refusal, has_pending_work, .. } =
            &self.expectation;
        if let Some(reason) = refusal {
            return audit.add(Finding::of_entry(&self.address, Cause::Refused(reason.clone())));
        }
        let cause = if *matches_ledger || *has_pending_work { Cause::Lag } else { Cause::Damage };
        // Readers see the derived rows and not their parent, so those are named where there are any.
        for WrongRow { address, expected, actual } in wrong_derived_rows {
            audit.add(Finding::new(address, cause.clone(), expected.clone(), actual.clone()));
        }
        if wrong_derived_rows.is_empty() {
            let actual = self.record.as_ref().map(|record| record.columns.clone()).unwrap_or_default();
            audit.add(Finding::new(&self.address, cause, by_source.clone(), actual));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_parts_of_one_commit_do_not_confirm_each_other() {
        let seen = |pk| signature_of([(&Address::state(pk, "#"), Token(7))].into_iter());
        assert_ne!(seen("pending record"), seen("member"));
    }
}
