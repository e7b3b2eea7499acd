//! One round of an audit: gather the evidence, judge each row, and repair what may be repaired.

use std::time::Duration;

use super::case::Case;
use super::evidence::{AboutSources, Evidence, Locator, Revision, RowFact, RowName, Suspect};
use super::finding::{Audit, Cause, Finding};
use super::options::AuditOptions;
use super::stamps::{Stamper, chunk_size};
use super::subject::{Mode, Refused, Subject};
use crate::admin::target::resolve;
use crate::app::Target;
use crate::commit::Observer;
use crate::outbox::{Dispatcher, Outbox};
use crate::records::{LONGEST_COMMIT, Records, budget, check_limits};
use crate::registry::{Flag, Registry};
use crate::spool::{Groups, Spool};
use crate::stage::Router;
use crate::stage::ViewRows;
use crate::store::{Commit, Expect, Token, Write};
use crate::{Result, Text};

/// An item may be made and deleted again while the first write of its entry has yet to land. Neither the
/// ledger nor the table then names it, so no barrier can wait for it, and its row only seems to count one
/// item too many. Such a row is given this long.
const WAIT_FOR_UNKNOWN_ITEMS: Duration = LONGEST_COMMIT;

/// What a round leaves for the next.
#[derive(Default)]
pub(super) struct Suspects {
    rows: Spool<RowFact>,
    sources: Spool<Suspect>,
    has_unconfirmed_lag: bool,
    /// Whether a row looks damaged, so that the next round should start with a barrier.
    needs_barrier: bool,
    needs_wait: bool,
    /// Whether a row could not be verified because a worker has yet to finish its pending work.
    pub has_pending_work: bool,
    /// The tokens that rows have been stamped with.
    pub stamp: Option<Vec<Token>>,
}

impl Suspects {
    pub fn are_cleared(&self) -> bool {
        self.rows.is_empty() && !self.has_unconfirmed_lag
    }

    pub fn has_rows(&self) -> bool {
        !self.rows.is_empty()
    }

    /// Shows `see` the name of each row.
    pub fn each_row(&mut self, see: impl Fn(&str) -> Result<()>) -> Result<()> {
        let mut rows = std::mem::take(&mut self.rows).into_groups()?;
        while let Some(name) = rows.next_group()? {
            see(&name)?;
            while let Some(fact) = rows.next_item()? {
                self.rows.push(&name, &fact)?;
            }
        }
        Ok(())
    }

    /// After the last round.
    pub fn report_as_unchecked(self, audit: &mut Audit) -> Result<()> {
        let mut rows = self.rows.into_groups()?;
        while let Some(name) = rows.next_group()? {
            audit.add_unchecked(RowName(name).address()?);
        }
        Ok(())
    }
}

pub(super) struct Round<'a, S> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub registry: &'a Registry,
    pub outbox: &'a Outbox,
    pub dispatcher: &'a dyn Dispatcher,
    pub subject: &'a S,
    pub name: &'a str,
    pub mode: Mode,
    pub options: &'a AuditOptions,
    pub audit: &'a mut Audit,
    pub next: Suspects,
    pub to_stamp: Spool<()>,
    /// Whether every commit that had reached a row before the round began has ended.
    pub is_after_barrier: bool,
    /// Whether its suspects are held. The feed then waits, so lag says nothing, and must not be repaired.
    pub is_held: bool,
}

/// How a row stands to the stamp of the last round.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stamped {
    /// No round came before.
    NotYet,
    /// It was listed with this stamp.
    With(Token),
    /// It was a suspect, but has been written since, or was not stamped.
    Lost,
}

impl<S: Subject> Round<'_, S> {
    /// With no suspects from an earlier round, it looks at everything.
    pub async fn run(mut self, suspects: Option<Suspects>) -> Result<Suspects> {
        self.is_after_barrier = self.records.store.commits_appear_whole();
        if !self.is_after_barrier && suspects.as_ref().is_some_and(|last| last.needs_barrier) {
            self.subject.wait_for_commits().await?;
            self.is_after_barrier = true;
        }
        let (rows, sources, stamp) =
            suspects.map_or_else(Default::default, |last| (Some(last.rows), last.sources, last.stamp));
        let evidence = Evidence::new(rows, self.options.key.clone());
        self.subject.gather(sources, &evidence).await?;
        let mut about_sources = std::mem::take(&mut *evidence.about_sources());
        if self.is_held {
            (about_sources.audit.behind, about_sources.has_unconfirmed_lag) = (self.audit.behind, false);
        } else {
            self.next.sources = evidence.suspect_sources;
        }
        self.take_in(about_sources)?;
        if evidence.is_full {
            self.audit.checked = 0;
        }
        self.judge_rows(evidence.rows.into_groups()?, evidence.is_full, stamp).await?;
        if self.next.needs_wait {
            tokio::time::sleep(WAIT_FOR_UNKNOWN_ITEMS).await;
        }
        if !self.only_verifies() {
            self.repair_sources().await?;
        }
        if !self.only_verifies() && !self.is_held {
            let stamper = Stamper { records: self.records, name: self.name };
            self.next.stamp = Some(stamper.stamp(self.to_stamp, None).await?);
        }
        Ok(self.next)
    }

    fn only_verifies(&self) -> bool {
        matches!(self.mode, Mode::Verify { .. })
    }

    fn take_in(&mut self, AboutSources { audit, has_unconfirmed_lag, blocker }: AboutSources) -> Result<()> {
        if let Some(error) = blocker.filter(|_| !self.only_verifies()) {
            return Err(error.context("nothing was changed, since that would hide the loss"));
        }
        self.next.has_unconfirmed_lag = has_unconfirmed_lag && self.only_verifies();
        self.audit.behind = audit.behind;
        // Only the first findings are listed, and the others must still be counted.
        self.audit.drifted += audit.drifted - audit.findings.len() as u64;
        audit.findings.into_iter().for_each(|finding| self.audit.add(finding));
        Ok(())
    }

    /// Each row is read once more, to see whether it has moved since it was listed.
    async fn judge_rows(
        &mut self,
        mut facts: Groups<RowFact>,
        is_full: bool,
        stamp: Option<Vec<Token>>,
    ) -> Result<()> {
        loop {
            budget::wait().await;
            let cases = self.next_cases(&mut facts, is_full)?;
            if cases.is_empty() {
                return Ok(());
            }
            let addresses: Vec<_> = cases.iter().map(|case| case.address.clone()).collect();
            for (case, now) in cases.into_iter().zip(self.records.get(&addresses).await?) {
                let has_moved = Expect::unchanged(case.record.as_ref()) != Expect::unchanged(now.as_deref());
                let stamped = match (&stamp, &case.record) {
                    (Some(tokens), Some(row)) if tokens.contains(&row.token) => Stamped::With(row.token),
                    (Some(_), _) => Stamped::Lost,
                    (None, _) => Stamped::NotYet,
                };
                let looks_damaged =
                    (!case.expectation.matches_ledger || case.expectation.has_pending_work) && !has_moved;
                self.next.needs_barrier |=
                    looks_damaged || (self.is_after_barrier && !case.expectation.matches_ledger);
                self.next.needs_wait |= !has_moved && self.must_wait_for(&case);
                if self.only_verifies() {
                    self.verify_row(&case, has_moved, stamped).await?;
                } else {
                    self.repair_row(&case, has_moved, stamped).await?;
                }
            }
        }
    }

    fn next_cases(&mut self, facts: &mut Groups<RowFact>, is_full: bool) -> Result<Vec<Case>> {
        let takes_only_picked = is_full && self.options.stream.is_some();
        let mut cases = Vec::new();
        while cases.len() < chunk_size()
            && let Some(name) = facts.next_group()?
        {
            let case = Case::read(RowName(name).address()?, facts, is_full, self.subject, &self.records.env)?;
            if let Some(mut case) = case.filter(|case| case.inputs.has_picked || !takes_only_picked) {
                case.inputs.lags &= !self.is_held;
                cases.push(case);
            }
        }
        if is_full {
            self.audit.checked +=
                cases.iter().map(|case| case.expectation.derived_rows.unwrap_or(1)).sum::<u64>();
        }
        Ok(cases)
    }

    fn must_wait_for(&self, case: &Case) -> bool {
        let is_shared = !case.belongs_to_one_source() && !self.records.store.commits_appear_whole();
        is_shared && case.expectation.has_extra_items && !case.was_waited_for
    }

    /// Whether a difference between a row and the ledger can be believed.
    fn is_certain(&self, case: &Case) -> bool {
        self.is_after_barrier && !self.must_wait_for(case)
    }

    /// Whether the row, and the side state that differs, are still as they were listed once nothing is
    /// writing them.
    ///
    /// The row is read last. Otherwise a late record could land and be removed again after that read, and so pass for
    /// one that had been missing all along.
    async fn stands_as_listed(&self, case: &Case) -> Result<bool> {
        let (listed, fixes) = (&case.side_state_tokens, &case.expectation.side_state_fixes);
        let addresses = Vec::from_iter(fixes.iter().map(|fix| fix.address.clone()));
        let as_listed = |address| listed.get(address).copied().map_or(Expect::Absent, Expect::Token);
        let side_state = self.records.get_committed(&addresses).await?;
        let row = self.records.get_one_committed(&case.address).await?;
        Ok(Expect::unchanged(case.record.as_ref()).holds(row.as_deref())
            && addresses
                .iter()
                .zip(side_state)
                .all(|(address, now)| as_listed(address).holds(now.as_deref())))
    }

    /// A missing row has no token to show that it has been written. While it was waited for, one commit may have
    /// made it and another removed it. Its entry has then changed too, which the next round sees.
    fn may_have_come_and_gone(&self, case: &Case) -> bool {
        case.record.is_none()
            && !case.expectation.matches_ledger
            && !self.records.store.commits_appear_whole()
    }

    fn keep_suspect(&self, case: &Case, has_stood: bool) -> Result<()> {
        let was_waited_for =
            case.expectation.has_extra_items && (case.was_waited_for || self.next.needs_wait);
        let waited_for = case.record.as_ref().filter(|_| was_waited_for).map(Revision::of_row);
        self.next.rows.push(
            &RowName::of(&case.address).0,
            &RowFact::Suspect { signature: case.signature, has_stood, waited_for },
        )
    }

    fn stamp_suspect(&self, case: &Case) -> Result<()> {
        self.to_stamp.push(&RowName::of(&case.address).0, &())?;
        self.keep_suspect(case, false)
    }

    /// For a row that has been overwritten. A worker may have seen it before its new members landed.
    fn check_again(&self, case: &Case) -> Result<()> {
        let is_whole =
            case.expectation.side_state_fixes.is_empty() || self.records.store.commits_appear_whole();
        if is_whole { Ok(()) } else { self.stamp_suspect(case) }
    }

    fn suspect_owners(&self, case: &Case) -> Result<()> {
        let push = |(name, locator): &(Text, Locator)| {
            self.next.sources.push(name, &Suspect { locator: locator.clone(), signature: None })
        };
        case.inputs.owners.iter().try_for_each(push)
    }

    async fn verify_row(&mut self, case: &Case, has_moved: bool, stamped: Stamped) -> Result<()> {
        let matches_ledger = case.expectation.matches_ledger && case.expectation.refusal.is_none();
        // A row that one source makes is seen whole. A sum may agree by chance with a ledger that moved.
        if matches_ledger && !case.lags() && (!has_moved || case.belongs_to_one_source()) {
            return Ok(());
        }
        // A hold's stamp shows that no input has changed, but pending work needs time.
        let is_unchanged = match self.is_held {
            true => matches!(stamped, Stamped::With(_)) && !case.expectation.has_pending_work,
            false => case.is_confirmed,
        };
        let stands = is_unchanged
            && !has_moved
            && (case.expectation.matches_ledger
                || (self.is_certain(case) && self.stands_as_listed(case).await?));
        let is_confirmed = stands && (case.has_stood || !self.may_have_come_and_gone(case));
        if is_confirmed || (!matches_ledger && self.subject.rows_hold_checkpoints()) {
            case.report(self.audit);
            return Ok(());
        }
        self.next.has_pending_work |= case.expectation.has_pending_work;
        self.suspect_owners(case)?;
        self.keep_suspect(case, stands)
    }

    async fn repair_row(&mut self, case: &Case, has_moved: bool, stamped: Stamped) -> Result<()> {
        let expectation = &case.expectation;
        let is_right = expectation.matches_ledger && !expectation.has_pending_work;
        match stamped {
            _ if expectation.refusal.is_some() => case.report(self.audit),
            _ if case.belongs_to_one_source() => self.repair_through_source(case, is_right, stamped).await?,
            Stamped::With(_) if !is_right && !self.is_certain(case) => {
                self.next.needs_barrier = true;
                self.stamp_suspect(case)?;
            }
            // Every commit that has changed one of its inputs since the stamp has replaced the stamp. A stamp
            // where no row belongs must go too, and so must a parent's cache, which no audit compares.
            Stamped::With(stamp)
                if !has_moved
                    && (!is_right
                        || expectation.by_ledger.is_none()
                        || expectation.derived_rows.is_some()) =>
            {
                if !self.overwrite(case, stamp).await? {
                    return self.keep_suspect(case, false);
                }
                if !is_right {
                    case.report(self.audit);
                }
                self.check_again(case)?;
            }
            // Only a stamp clears a suspect: its sum may agree by chance with a commit that is half seen.
            _ if !is_right || has_moved || stamped == Stamped::Lost => self.stamp_suspect(case)?,
            _ if case.lags() => {
                case.report(self.audit);
                // An entry that is behind may belong to such a commit. Repairing its source waits for that.
                if stamped == Stamped::NotYet && !self.is_after_barrier {
                    self.stamp_suspect(case)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The row itself is repaired by rereading its source. Its side state follows on a stamp, once that is
    /// done.
    async fn repair_through_source(&mut self, case: &Case, is_right: bool, stamped: Stamped) -> Result<()> {
        let (fixes, has_stamp) = (&case.expectation.side_state_fixes, matches!(stamped, Stamped::With(_)));
        if !fixes.is_empty() {
            if has_stamp {
                let guard = Write::check(case.address.clone(), case.record.as_ref());
                self.outbox
                    .commit_guarded(self.name, guard, fixes.clone(), &|rows| self.tell_readers(rows))
                    .await?;
            }
            self.stamp_suspect(case)?;
        }
        if (!is_right || case.lags()) && !has_stamp {
            self.suspect_owners(case)?;
            case.report(self.audit);
        }
        Ok(())
    }

    /// The write of the pending record for the stages that read these rows, if any do.
    fn tell_readers(&self, writes: &[Write]) -> Result<Option<Write>> {
        let Target::View(view) = self.router.app.target(self.name)? else { return Ok(None) };
        let (states, stamp) = (self.registry.views(), self.records.stamp());
        let lacked = self.registry.lacked_readers(&[view], &states);
        Ok(self
            .router
            .readers(&states)
            .pending_record((view, &lacked), writes, &[], stamp)?
            .map(|record| record.create(stamp)))
    }

    async fn with_consequences(&self, writes: Vec<Write>) -> Result<Vec<Write>> {
        let told = self.tell_readers(&writes)?;
        Ok(self.outbox.with_effects_of(self.name, writes).await?.into_iter().chain(told).collect())
    }

    /// Makes a row and its side state what the ledger says. Gives false if it has lost its stamp.
    async fn overwrite(&mut self, case: &Case, stamp: Token) -> Result<bool> {
        let (record, fixes) = (&case.expectation.by_ledger, &case.expectation.side_state_fixes);
        let mut row =
            Write { expect: Expect::Token(stamp), ..Write::set(case.address.clone(), record.clone()) };
        let mut writes = self.with_consequences([std::slice::from_ref(&row), fixes].concat()).await?;
        if !fixes.is_empty() && check_limits(&writes, self.records.limits()).is_err() {
            // The side state goes first. Until the row follows, values may be in neither, so the view is
            // flagged.
            let (_, generation) = resolve(self.router, self.registry, self.name).await?;
            self.registry
                .raise(generation.unwrap_or_default(), Flag::NeedsRepair, "a repair has not finished")
                .await?;
            // No audit compares a parent's cache. If it outlived the members that it was made from, nothing would
            // find it.
            if let Some(cached) = case.record.as_ref().filter(|stored| ViewRows::has_a_cache(stored)) {
                let fresh = self.records.stamp();
                let bare = Write::put(
                    case.address.clone(),
                    Expect::Token(stamp),
                    ViewRows::renewed(cached, Vec::new(), fresh),
                );
                if self.records.commit(&[bare], fresh.token).await? != Commit::Done {
                    return Ok(false);
                }
                row.expect = Expect::Token(fresh.token);
            }
            let guard = Write { action: crate::store::Action::Check, ..row.clone() };
            if !self
                .outbox
                .commit_guarded(self.name, guard, fixes.clone(), &|rows| self.tell_readers(rows))
                .await?
            {
                return Ok(false);
            }
            writes = self.with_consequences(vec![row]).await?;
        }
        let outcome = match record {
            Some(record) => self.records.commit(&writes, record.token).await?,
            None => self.records.send(&writes).await?,
        };
        if outcome == Commit::Done {
            self.outbox.written(&writes);
            self.outbox.flush(self.dispatcher, None).await;
        }
        Ok(outcome == Commit::Done)
    }

    async fn repair_sources(&mut self) -> Result<()> {
        let mut suspects = std::mem::take(&mut self.next.sources).into_groups()?;
        loop {
            budget::wait().await;
            let mut chunk = Vec::new();
            while chunk.len() < chunk_size()
                && let Some(name) = suspects.next_group()?
            {
                let mut locator = Locator::Unknown;
                while let Some(suspect) = suspects.next_item()? {
                    locator = locator.merge(suspect.locator);
                }
                chunk.push((name, locator));
            }
            if chunk.is_empty() {
                return Ok(());
            }
            for Refused { source, reason } in self.subject.repair_sources(chunk).await? {
                self.audit.add(Finding::of_entry(source, Cause::Refused(reason)));
            }
        }
    }
}
