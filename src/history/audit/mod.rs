//! Verify, repair and rebuild: one comparison of source, ledger and rows, with three uses.
//!
//! Nothing holds still while it is read, so an audit goes in rounds. Each round lists the rows, then
//! the ledger, then the source, and sorts it all by row (`sheets`). A row that does not add up is
//! only a suspect. Verify believes it once two rounds see the very same thing. Repair stamps it, and
//! in the next round overwrites it if the stamp is still there (`round`).

mod finding;
mod folds;
mod round;
mod sheets;
mod tally;
mod views;

use std::time::Duration;

pub use finding::{Audit, Cause, Drift, Finding};
use round::{Leads, Round};
use sheets::{Part, Sheets};

use super::Target;
use super::refold::History;
use crate::engine::Start;
use crate::engine::registry::Flaw;
use crate::engine::router::Table;
use crate::engine::views::Entry;
use crate::engine::work::Stamp;
use crate::spool::Spool;
use crate::store::{Action, Address, Expect, Record, Write};
use crate::{Engine, Error, Item, Report, Result, StreamId, Text, Verdict};

const ROUNDS: usize = 5;

type Records = std::collections::BTreeMap<Address, Record>;

#[derive(Clone, Copy)]
enum Mode<'a> {
    Verify {
        settle: Duration,
    },
    Repair,
    /// Like repair, but it takes no event that the fold has not taken before.
    Rebuild {
        stream: Option<&'a StreamId>,
    },
}

/// What a row should be.
#[derive(Default)]
struct Reckoning {
    /// Whether it is as its ledger or checkpoint says.
    is_true: bool,
    /// What that says, or `None` for no record.
    by_ledger: Option<Record>,
    /// The columns that the source calls for.
    expected: Item,
    /// Whether its windows are still to be worked out.
    is_pending: bool,
    /// What makes its annex that of `by_ledger`.
    annex_fixes: Vec<Write>,
    /// The rows of its windows that are wrong, each as the source calls for it and as it is.
    window_rows: Vec<(Address, Item, Item)>,
    /// Why nobody can say.
    refusal: Option<String>,
}

/// How folds and views differ under audit. An origin is a source item or a stream.
trait Subject: Sync {
    /// Whether a row holds its own checkpoint, so that one read of it is proof enough.
    fn rows_are_exact(&self) -> bool {
        false
    }

    /// What its rows' annexes are listed under, if they have any.
    fn annex_owner(&self) -> Option<Text> {
        None
    }

    fn see_row(&self, _address: &Address, _row: &Record, _origins: &Spool) -> Result<()> {
        Ok(())
    }

    /// Reads the ledger and then the source, and gives each row its parts. `origins` starts with the
    /// last round's leads.
    async fn gather(&self, origins: Spool, sheets: &Sheets) -> Result<()>;

    fn reckon(
        &self,
        address: &Address,
        row: Option<&Record>,
        annex: Records,
        parts: &mut dyn Iterator<Item = Part>,
        stamp: Stamp,
    ) -> Result<Reckoning>;

    /// Brings these origins up to date. Gives those that it could not, each with the reason.
    async fn mend(&self, origins: Vec<(Text, Item)>) -> Result<Vec<(Text, String)>>;
}

/// Why something cannot be done, as opposed to a failure that ends the audit.
fn refusal<T>(result: Result<T>) -> Result<Option<String>> {
    match result {
        Err(error) if error.is_poison() => Ok(Some(error.to_string())),
        result => result.map(|_| None),
    }
}

fn refusals(report: &Report) -> Result<Vec<(Text, String)>> {
    let refused = |(verdict, error): (Verdict<'_>, &Error)| {
        Ok((verdict.subject.into(), refusal::<()>(Err(error.clone()))?.unwrap_or_default()))
    };
    report.failures().map(refused).collect()
}

impl Engine {
    /// Works out the right rows from the source, and compares. Nothing is written.
    ///
    /// A change that is still on its way gets `settle` to arrive before it counts as drift.
    pub async fn verify(&self, name: &str, settle: Duration) -> Result<Audit> {
        self.audit(name, Mode::Verify { settle }).await
    }

    /// Mends what [`verify`](Self::verify) would find. If every row could be checked and mended, the
    /// projection is live again.
    pub async fn repair(&self, name: &str) -> Result<Audit> {
        self.audit(name, Mode::Repair).await
    }

    /// Refolds rows in place after a fold's code has changed: all, or those that one stream feeds.
    pub async fn rebuild(&self, name: &str, stream: Option<&StreamId>) -> Result<Audit> {
        let target = self.target(name)?;
        // The new code may have other columns.
        if let Some(exposure) = self.app.exposures().into_iter().find(|exposure| exposure.name == name) {
            self.retry(|| self.store.expose(&exposure)).await?;
        }
        match (target, stream) {
            (Target::View(_), None) => self.repair(name).await,
            (Target::View(_), Some(_)) => {
                Err(Error::misuse(format_args!("`{name}` is a view, and has no streams")))
            }
            (Target::Fold(fold), Some(stream)) if self.app.folds[fold].keyed_by_stream => {
                let lacks = || {
                    Error::misuse(format_args!(
                        "`{stream}` has no row at its key; rebuild without --stream, or repair"
                    ))
                };
                let is_changed =
                    History::new(self, fold).await?.rewrite(stream, None).await?.ok_or_else(lacks)?;
                Ok(Audit { checked: 1, drifted: is_changed.into(), ..Audit::default() })
            }
            (Target::Fold(_), _) => self.audit(name, Mode::Rebuild { stream }).await,
        }
    }

    async fn audit(&self, name: &str, mode: Mode<'_>) -> Result<Audit> {
        let (target, generation) = self.registered(name).await?;
        let mut audit = match target {
            Target::Fold(fold) => {
                Box::pin(self.rounds(&folds::FoldAudit::new(self, fold, mode)?, name, generation, mode))
                    .await?
            }
            Target::View(view) => {
                let horizon = self.horizon_now(view).await?;
                let subject = views::ViewAudit::new(self, view, generation.unwrap_or_default())?;
                let audit = Box::pin(self.rounds(&subject, name, generation, mode)).await?;
                if matches!(mode, Mode::Repair) {
                    Box::pin(self.expire(view, generation.unwrap_or_default())).await?;
                } else if !audit.is_clean() && self.horizon_now(view).await? > horizon {
                    return Err(Error::unavailable(
                        "state expired while it was being verified; verify it again",
                    ));
                }
                audit
            }
        };
        audit.findings.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(audit)
    }

    async fn rounds(
        &self,
        subject: &impl Subject,
        name: &str,
        generation: Option<u64>,
        mode: Mode<'_>,
    ) -> Result<Audit> {
        let marked = generation.filter(|_| matches!(mode, Mode::Repair));
        let read_marks = || async {
            let Some(generation) = marked else { return Ok(Vec::new()) };
            self.marks(generation, &[Flaw::Incomplete, Flaw::NeedsRepair]).await
        };
        let (mut audit, mut leads, mut marks) = (Audit::default(), None::<Leads>, read_marks().await?);
        for round in 1..=ROUNDS {
            let next =
                Round { engine: self, subject, name, mode, audit: &mut audit }.run(leads.take()).await?;
            // A mark that came meanwhile, if only from our own mending, voids what was checked before it.
            if let Some(newer) = Some(read_marks().await?).filter(|newer| *newer != marks && round < ROUNDS) {
                marks = newer;
            } else if next.is_settled() {
                break;
            } else {
                leads = Some(next);
            }
            if let Mode::Verify { settle } = mode
                && round < ROUNDS
            {
                tokio::time::sleep(settle).await;
            }
        }
        leads.map(|leads| leads.give_up(&mut audit)).transpose()?;
        match marked {
            Some(generation) if audit.refused > 0 => {
                self.set_mark(
                    generation,
                    Flaw::NeedsRepair,
                    "a repair could not mend it, so first remove the cause that `verify` names",
                )
                .await?
            }
            Some(_) if audit.unchecked == 0 => drop(self.clear_marks(&marks).await?),
            _ => {}
        }
        Ok(audit)
    }

    /// Clears those of these ledger entries that cannot be read. Every view of their table, or with
    /// no table every fold, may have had a slot in one, and needs repair in its turn.
    async fn forget_damaged(
        &self,
        origins: &[(Text, Item)],
        table: Option<&Table>,
        is_damaged: impl Fn(&Address, &Record) -> bool,
    ) -> Result<()> {
        // They are read by their keys, since one that was written by hand may be in no listing.
        let addresses: Vec<_> = origins.iter().map(|(entry, _)| Address::state(entry.clone(), "#")).collect();
        let entries = self.get(&addresses).await?;
        let stamp = self.stamp();
        let clear = |(address, entry): (Address, Option<std::sync::Arc<Record>>)| {
            let expect = Expect::Token(entry.filter(|entry| is_damaged(&address, entry))?.token);
            // With no entry at all, an old repeat could revive an item that is gone.
            let blank = table.map(|table| Entry::blank(stamp).to_record(&table.ledger, stamp));
            Some(Write {
                address,
                expect,
                action: blank.map_or(Action::Delete, |blank| Action::Put(blank.into())),
            })
        };
        let writes: Vec<_> = addresses.into_iter().zip(entries).filter_map(clear).collect();
        if writes.is_empty() {
            return Ok(());
        }
        if table.is_none() {
            // A fold that has only run in Lambda is not in the registry yet, and could not be marked.
            self.register(Start::Worker).await?;
        }
        let table = table.map(|table| &*table.name);
        for (_, entry) in self.catalog().await?.live().filter(|(_, entry)| entry.table.as_deref() == table) {
            self.set_mark(entry.generation, Flaw::NeedsRepair, "a damaged ledger entry was cleared").await?;
        }
        self.send_each(writes, stamp.token).await.map(drop)
    }
}
