//! One round of an audit: read everything, judge each row, and mend what may be mended.

use std::sync::Arc;

use super::sheets::{Notes, Part, Sheets, address_of, annex_line, annex_of, group_of, row_line, row_of};
use super::{Audit, Cause, Finding, Mode, Reckoning, Records, Subject};
use crate::engine::drive::check_limits;
use crate::engine::format;
use crate::engine::io::Cursor;
use crate::engine::registry::Flaw;
use crate::engine::views::annex::parent_of;
use crate::engine::views::refill::check;
use crate::spool::{Groups, Spool};
use crate::store::{Action, Address, Commit, Expect, Record, Space, Token, Write};
use crate::value::stable_hash;
use crate::{Engine, Item, Result, Text};

const CHUNK: usize = 200;

/// What a round leaves for the next.
#[derive(Default)]
pub(super) struct Leads {
    rows: Spool,
    origins: Spool,
    has_unconfirmed_origins: bool,
    /// The token that suspect rows were stamped with.
    stamp: Option<Token>,
}

impl Leads {
    pub fn is_settled(&self) -> bool {
        self.rows.is_empty() && !self.has_unconfirmed_origins
    }

    pub fn give_up(self, audit: &mut Audit) -> Result<()> {
        let mut rows = self.rows.into_groups()?;
        while let Some(group) = rows.next_group()? {
            audit.add_unchecked(address_of(&group)?);
        }
        Ok(())
    }
}

/// All that a round knows of one row.
struct Case {
    address: Address,
    row: Option<Record>,
    reckoning: Reckoning,
    is_lagging: bool,
    /// Whether the last round saw the very same row and parts.
    is_confirmed: bool,
    signature: u64,
    owners: Vec<(Text, Item)>,
}

impl Case {
    fn report(&self, audit: &mut Audit) {
        let cause = match &self.reckoning.refusal {
            Some(reason) => {
                return audit.add(Finding::of_entry(&self.address, Cause::Refused(reason.clone())));
            }
            None if self.reckoning.is_true => Cause::Lag,
            None => Cause::Damage,
        };
        for (address, expected, actual) in &self.reckoning.window_rows {
            audit.add(Finding::new(address, cause.clone(), expected.clone(), actual.clone()));
        }
        if self.reckoning.window_rows.is_empty() {
            let actual = self.row.as_ref().map(|row| row.columns.clone()).unwrap_or_default();
            audit.add(Finding::new(&self.address, cause, self.reckoning.expected.clone(), actual));
        }
    }
}

/// The records of one commit share a token, and two rounds may each see another part of it.
fn signature_of<'a>(records: impl Iterator<Item = (&'a Address, Token)>) -> u64 {
    let hash = |(address, token): (&Address, Token)| {
        stable_hash(&[address.pk.as_bytes(), address.sk.as_bytes(), &token.0.to_be_bytes()].concat())
    };
    records.map(hash).fold(0, u64::wrapping_add)
}

pub(super) struct Round<'a, S> {
    pub engine: &'a Engine,
    pub subject: &'a S,
    pub name: &'a str,
    pub mode: Mode<'a>,
    pub audit: &'a mut Audit,
}

impl<S: Subject> Round<'_, S> {
    pub async fn run(mut self, leads: Option<Leads>) -> Result<Leads> {
        let (rows, origins, stamp) =
            leads.map_or_else(Default::default, |leads| (Some(leads.rows), leads.origins, leads.stamp));
        let (sheets, annexes) = (Sheets::new(rows), self.subject.annex_owner());
        let annexes = annexes.iter().flat_map(|owner| [(Space::Rows, owner.as_str()), (Space::State, owner)]);
        for (space, owner) in [(Space::Rows, self.name)].into_iter().chain(annexes).collect::<Vec<_>>() {
            let mut cursor = Cursor::Start;
            while let Some(page) = self.engine.next_of(space, owner, &mut cursor).await? {
                for (address, row) in page {
                    match parent_of(&row) {
                        Some(parent) => sheets.rows.push(&group_of(&parent), &annex_line(&address, &row))?,
                        None if space == Space::Rows => {
                            sheets.rows.push(&group_of(&address), &row_line(&row))?
                        }
                        None => {}
                    }
                    self.subject.see_row(&address, &row, &origins)?;
                }
            }
        }
        self.subject.gather(origins, &sheets).await?;

        let Notes { audit: of_origins, unconfirmed, blocker } = std::mem::take(&mut *sheets.notes());
        let is_verify = matches!(self.mode, Mode::Verify { .. });
        if let Some(error) = blocker.filter(|_| !is_verify) {
            return Err(error.context("nothing was changed, since that would hide the loss"));
        }
        self.audit.behind = of_origins.behind;
        self.audit.drifted += of_origins.drifted - of_origins.findings.len() as u64;
        of_origins.findings.into_iter().for_each(|finding| self.audit.add(finding));
        if sheets.is_full {
            self.audit.checked = 0;
        }

        let mut next = Leads {
            origins: sheets.origins,
            has_unconfirmed_origins: is_verify && unconfirmed > 0,
            ..Leads::default()
        };
        let (mut groups, to_stamp) = (sheets.rows.into_groups()?, Spool::default());
        loop {
            let cases = self.next_cases(&mut groups, sheets.is_full)?;
            if cases.is_empty() {
                break;
            }
            let addresses: Vec<_> = cases.iter().map(|case| case.address.clone()).collect();
            for (case, now) in cases.into_iter().zip(self.engine.get(&addresses).await?) {
                let has_moved = Expect::unchanged(case.row.as_ref()) != Expect::unchanged(now.as_deref());
                match is_verify {
                    true => self.weigh(case, has_moved, &next)?,
                    false => self.treat(case, has_moved, stamp, &next, &to_stamp).await?,
                }
            }
        }
        if !is_verify {
            self.mend_origins(std::mem::take(&mut next.origins).into_groups()?).await?;
            next.stamp = Some(self.stamp_rows(to_stamp.into_groups()?).await?);
        }
        Ok(next)
    }

    fn next_cases(&mut self, groups: &mut Groups, is_full: bool) -> Result<Vec<Case>> {
        let mut cases = Vec::new();
        while cases.len() < CHUNK
            && let Some(group) = groups.next_group()?
        {
            cases.extend(self.case(address_of(&group)?, groups, is_full)?);
        }
        self.audit.checked += if is_full { cases.len() as u64 } else { 0 };
        Ok(cases)
    }

    /// `None` for a row that this round is not about.
    fn case(&self, address: Address, groups: &mut Groups, is_full: bool) -> Result<Option<Case>> {
        let mut line = groups.next_item()?;
        let before = line.as_ref().and_then(|line| line.count("signature"));
        if before.is_some() {
            line = groups.next_item()?;
        } else if !is_full {
            return Ok(None);
        }
        let (mut row, mut annex) = (None, Records::new());
        while let Some(record) = line.as_ref().and_then(row_of) {
            match line.as_ref().and_then(annex_of) {
                Some(part_of_annex) => annex.extend([part_of_annex]),
                None => row = Some(record),
            }
            line = groups.next_item()?;
        }
        let records = row.iter().map(|row| (&address, row)).chain(&annex);
        let mut signature = signature_of(records.map(|(address, record)| (address, record.token)));
        let (mut is_lagging, mut is_picked) = (false, false);
        let (mut owners, mut refusal, mut failure) = (Vec::new(), None, Ok(()));
        let rest = std::iter::from_fn(|| groups.next_item().map_err(|error| failure = Err(error)).ok()?);
        let mut parts =
            line.into_iter().chain(rest).filter_map(|line| Part::from_line(&line)).inspect(|part| {
                signature = signature.wrapping_add(part.signature);
                is_lagging |= part.in_ledger != part.in_source;
                is_picked |= part.is_picked;
                owners.extend(part.owner.clone().filter(|owner| owners.last() != Some(owner)));
                refusal = refusal.take().or(part.refusal.clone());
            });
        let reckoning = self.subject.reckon(&address, row.as_ref(), annex, &mut parts, self.engine.stamp());
        parts.for_each(drop);
        failure?;
        let mut reckoning = reckoning.or_else(|error| match error.is_poison() {
            true => Ok(Reckoning { refusal: Some(error.to_string()), ..Reckoning::default() }),
            false => Err(error),
        })?;
        reckoning.refusal = refusal.or(reckoning.refusal);
        is_lagging |= reckoning.is_pending;
        let is_wanted = is_picked || !is_full || !matches!(self.mode, Mode::Rebuild { stream: Some(_) });
        let is_confirmed = before == Some(signature);
        Ok(is_wanted.then_some(Case { address, row, reckoning, is_lagging, is_confirmed, signature, owners }))
    }

    fn carry(case: &Case, next: &Leads) -> Result<()> {
        next.rows.push(&group_of(&case.address), &Item::new().with("signature", case.signature))
    }

    fn weigh(&mut self, case: Case, has_moved: bool, next: &Leads) -> Result<()> {
        let is_true = case.reckoning.is_true && case.reckoning.refusal.is_none();
        // A row that one origin makes is seen whole. A sum may agree by chance with a ledger that moved.
        if is_true && !case.is_lagging && (!has_moved || !case.owners.is_empty()) {
            return Ok(());
        }
        if (case.is_confirmed && !has_moved) || (!is_true && self.subject.rows_are_exact()) {
            case.report(self.audit);
            return Ok(());
        }
        case.owners
            .iter()
            .try_for_each(|(origin, lead)| next.origins.push(origin, &lead.clone().with("lead", true)))?;
        Self::carry(&case, next)
    }

    async fn treat(
        &mut self,
        case: Case,
        has_moved: bool,
        stamp: Option<Token>,
        next: &Leads,
        to_stamp: &Spool,
    ) -> Result<()> {
        let Reckoning { is_true, is_pending, by_ledger, annex_fixes, refusal, .. } = &case.reckoning;
        let is_true = &(*is_true && !is_pending);
        let is_suspect = stamp.is_some();
        let stamp = stamp.filter(|stamp| case.row.as_ref().is_some_and(|row| row.token == *stamp));
        if refusal.is_some() {
            case.report(self.audit);
        } else if !case.owners.is_empty() {
            // Its ranked copy is mended on a stamp, once the row itself is right.
            if !annex_fixes.is_empty() {
                let guard = check(&case.address, case.row.as_ref());
                if stamp.is_some() {
                    self.engine.commit_guarded(self.name, guard, annex_fixes.clone()).await?;
                }
                to_stamp.push(&group_of(&case.address), &Item::new())?;
                Self::carry(&case, next)?;
            }
            if (!is_true || case.is_lagging) && stamp.is_none() {
                case.owners.iter().try_for_each(|(origin, lead)| next.origins.push(origin, lead))?;
                case.report(self.audit);
            }
        } else if let Some(stamp) = stamp.filter(|_| !has_moved && (!is_true || by_ledger.is_none())) {
            // Every commit that changed one of its parts since the stamp has replaced the stamp.
            let (address, expect) = (case.address.clone(), Expect::Token(stamp));
            let guard = Write { address: address.clone(), expect, action: Action::Check };
            let write = by_ledger
                .clone()
                .map_or(Write::delete(address.clone(), expect), |row| Write::put(address, expect, row));
            let mut writes = self
                .engine
                .announced(self.name, [std::slice::from_ref(&write), annex_fixes].concat())
                .await?;
            if !annex_fixes.is_empty() && check_limits(&writes, self.engine.store.limits()).is_err() {
                // Until the row follows, values may be in neither it nor its annex.
                let generation = self.engine.registered(self.name).await?.1.unwrap_or_default();
                self.engine.set_mark(generation, Flaw::NeedsRepair, "a repair has not finished").await?;
                if !self.engine.commit_guarded(self.name, guard, annex_fixes.clone()).await? {
                    return Self::carry(&case, next);
                }
                writes = self.engine.announced(self.name, vec![write]).await?;
            }
            match self
                .engine
                .send(&writes, by_ledger.as_ref().map_or(Token(u64::MAX), |row| row.token))
                .await?
            {
                Commit::Done => {
                    self.engine.note_parcels(&writes);
                    self.engine.spread_news(None).await;
                    if !is_true {
                        case.report(self.audit);
                    }
                }
                Commit::Conflict(_) => Self::carry(&case, next)?,
            }
        } else if !is_true || has_moved || (is_suspect && stamp.is_none()) {
            // Only a stamp clears a suspect: its sum may agree by chance with a commit that is half seen.
            to_stamp.push(&group_of(&case.address), &Item::new())?;
            Self::carry(&case, next)?;
        } else if case.is_lagging {
            case.report(self.audit);
        }
        Ok(())
    }

    async fn mend_origins(&mut self, mut origins: Groups) -> Result<()> {
        let mut chunk = Vec::new();
        while let Some(origin) = origins.next_group()? {
            // An origin may have been named more than once, each time with something else to say.
            let lines = std::iter::from_fn(|| origins.next_item().transpose()).collect::<Result<Vec<_>>>()?;
            chunk.push((origin, lines.into_iter().flatten().collect()));
            if chunk.len() == CHUNK {
                self.mend_chunk(std::mem::take(&mut chunk)).await?;
            }
        }
        self.mend_chunk(chunk).await
    }

    async fn mend_chunk(&mut self, origins: Vec<(Text, Item)>) -> Result<()> {
        if !origins.is_empty() {
            let refusals = self.subject.mend(origins).await?;
            refusals.into_iter().for_each(|(origin, reason)| {
                self.audit.add(Finding::of_entry(origin, Cause::Refused(reason)))
            });
        }
        Ok(())
    }

    /// Renews these rows' tokens and changes nothing else. A missing row gets a record with no columns.
    async fn stamp_rows(&self, mut rows: Groups) -> Result<Token> {
        let stamp = self.engine.stamp();
        loop {
            let addresses =
                rows.firsts(CHUNK)?.iter().map(|(group, _)| address_of(group)).collect::<Result<Vec<_>>>()?;
            if addresses.is_empty() {
                return Ok(stamp.token);
            }
            let put = |(address, row): (&Address, Option<Arc<Record>>)| {
                let record = match &row {
                    Some(row) => Record { token: stamp.token, ..Record::clone(row) },
                    None => format::record(stamp, self.name.into(), Item::new(), []),
                };
                Write::put(address.clone(), Expect::unchanged(row.as_deref()), record)
            };
            let writes = addresses.iter().zip(self.engine.get(&addresses).await?).map(put).collect();
            // A row that has moved goes unstamped, and so unwritten, until the next round.
            self.engine.send_each(writes, stamp.token).await?;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_parts_of_one_commit_do_not_confirm_each_other() {
        let seen = |pk| signature_of([(&Address::state(pk, "#"), Token(7))].into_iter());
        assert_ne!(seen("dirty note"), seen("reading"));
    }
}
