//! Runs an audit's rounds, and raises or clears the health flags by its result.

use super::damaged_entries::EntryCleaner;
use super::derived::DerivedAudit;
use super::finding::Audit;
use super::folds::FoldAudit;
use super::round::{Round, Suspects};
use super::subject::{Mode, Subject};
use super::views::ViewAudit;
use crate::admin::refold::{Refolder, Rewritten};
use crate::admin::target::resolve;
use crate::admin::watermark::Watermarks;
use crate::app::Target;
use crate::dead_letter::DeadLetters;
use crate::outbox::{Dispatcher, Outbox};
use crate::records::{Records, Upstream};
use crate::registry::{Flag, Registry, SeenFlag};
use crate::spool::Spool;
use crate::stage::{DerivedItems, Pipeline, Registrar, Router, ViewRows};
use crate::{Error, Result, StreamId};

const ROUNDS: usize = 6;
const NOT_MENDED: &str = "a repair could not mend it, so first remove the cause that `verify` names";

#[derive(Clone, Copy)]
pub(in crate::admin) struct Auditor<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
    pub outbox: &'a Outbox,
    pub dispatcher: &'a dyn Dispatcher,
    pub pipeline: Pipeline<'a>,
    pub registrar: Registrar<'a>,
    pub refolder: Refolder<'a>,
    pub watermarks: Watermarks<'a>,
}

impl<'a> Auditor<'a> {
    pub async fn rebuild(self, name: &str, stream: Option<&StreamId>) -> Result<Audit> {
        let (app, target) = (&self.router.app, self.router.app.target(name)?);
        // The new code may have other columns.
        self.registrar.expose_again(name).await?;
        match (target, stream) {
            (Target::View(_), None) => self.audit(name, Mode::Repair).await,
            (Target::View(_), Some(_)) => {
                Err(Error::misuse(format_args!("`{name}` is a view, and has no streams")))
            }
            (Target::Fold(fold), Some(stream)) if app.folds[fold].keyed_by_stream => {
                self.rebuild_own_row(fold, stream).await
            }
            (Target::Fold(_), _) => self.audit(name, Mode::Rebuild { stream }).await,
        }
    }

    async fn rebuild_own_row(self, fold: usize, stream: &StreamId) -> Result<Audit> {
        let rewritten = self.refolder.history(fold).await?.rewrite(stream, None).await?;
        if rewritten == Rewritten::NoRow {
            return Err(Error::misuse(format_args!(
                "`{stream}` has no row at its key; rebuild without --stream, or repair"
            )));
        }
        Ok(Audit { checked: 1, drifted: (rewritten == Rewritten::Changed).into(), ..Audit::default() })
    }

    pub async fn audit(self, name: &str, mode: Mode<'_>) -> Result<Audit> {
        let mut audit = match resolve(self.router, self.registry, name).await? {
            (Target::Fold(fold), generation) => Box::pin(self.audit_fold(fold, generation, mode)).await?,
            (Target::View(view), _) if self.registry.views()[view].is_shadow => {
                return Err(Error::misuse(format_args!(
                    "`{name}` is being replaced, and can be audited once `rowfold backfill` has switched it"
                )));
            }
            (Target::View(view), _) => {
                let mut audit = Audit::default();
                for stage in self.router.graph.upstream(view) {
                    let (_, generation) =
                        resolve(self.router, self.registry, &self.router.app.views[stage].name).await?;
                    audit
                        .then(Box::pin(self.audit_stage(stage, generation.unwrap_or_default(), mode)).await?);
                }
                audit
            }
        };
        audit.findings.sort_by(|a, b| a.key.cmp(&b.key));
        Ok(audit)
    }

    fn cleaner(self) -> EntryCleaner<'a> {
        EntryCleaner { records: self.records, registry: self.registry, registrar: self.registrar }
    }

    async fn audit_fold(self, index: usize, generation: Option<u64>, mode: Mode<'_>) -> Result<Audit> {
        let Self { records, upstream, refolder, pipeline, .. } = self;
        upstream.journal()?;
        let fold = &self.router.app.folds[index];
        let subject =
            FoldAudit { records, upstream, refolder, pipeline, cleaner: self.cleaner(), index, fold, mode };
        self.rounds(&subject, &fold.name, generation, mode).await
    }

    async fn audit_stage(self, index: usize, generation: u64, mode: Mode<'_>) -> Result<Audit> {
        let Self { router, records, upstream, registry, pipeline, .. } = self;
        let horizon = registry.current_horizon(index).await?;
        let (rows, states) =
            (ViewRows { view: &router.app.views[index], generation, is_shadow: false }, registry.views());
        let (name, changed) = (&rows.view.name, router.graph.downstream([index]));
        if !rows.view.is_derived() {
            upstream.tables()?;
        }
        if let Mode::Repair = mode {
            registry.flag_lacked_readers(&changed, &states).await?;
            registry.flag_corrected_views().await?;
            pipeline.pending_work().finish_all(&[index], None).await?;
        }
        let audit = if rows.view.is_derived() {
            let items = DerivedItems { router, records, states: &states, view: index };
            Box::pin(self.rounds(&DerivedAudit { items, pipeline, rows }, name, Some(generation), mode))
                .await?
        } else {
            let (cleaner, states) = (self.cleaner(), states.clone());
            let subject = ViewAudit { router, records, upstream, pipeline, cleaner, index, rows, states };
            Box::pin(self.rounds(&subject, name, Some(generation), mode)).await?
        };
        if let Mode::Repair = mode {
            if router.graph.is_linked(index) {
                pipeline.pending_work().finish_all(&[index], None).await?;
                self.outbox.flush(self.dispatcher, None).await;
            }
            registry.check_readers(&changed, &states).await?;
            if rows.view.operator.derived_rows().is_some() && audit.refused + audit.unchecked == 0 {
                DeadLetters(records).clear_derived_rows(&rows.view.name).await?;
            }
            self.watermarks.expire(index, generation).await?;
            self.registrar.expose_again(&rows.view.name).await?;
        } else if !audit.is_clean() && registry.current_horizon(index).await? > horizon {
            return Err(Error::unavailable("state expired while it was being verified; verify it again"));
        }
        Ok(audit)
    }

    async fn rounds(
        self,
        subject: &impl Subject,
        name: &str,
        generation: Option<u64>,
        mode: Mode<'_>,
    ) -> Result<Audit> {
        let Self { router, records, registry, outbox, dispatcher, .. } = self;
        let repaired_generation = generation.filter(|_| matches!(mode, Mode::Repair));
        let (mut audit, mut suspects, mut flags) =
            (Audit::default(), None, self.flags(repaired_generation).await?);
        for number in 1..=ROUNDS {
            let (next, to_stamp) = (Suspects::default(), Spool::default());
            let round = Round {
                router,
                records,
                registry,
                outbox,
                dispatcher,
                subject,
                name,
                mode,
                audit: &mut audit,
                next,
                to_stamp,
                is_after_barrier: false,
            };
            let left = round.run(suspects.take()).await?;
            let flags_now = self.flags(repaired_generation).await?;
            if flags_now != flags && number < ROUNDS {
                // A flag that was raised meanwhile, if only by this repair, voids what was checked before it.
                // With no suspects, the next round looks at everything again.
                flags = flags_now;
            } else if left.are_cleared() {
                break;
            } else {
                suspects = Some(left);
            }
            if let Mode::Verify { settle } = mode
                && number < ROUNDS
            {
                tokio::time::sleep(settle).await;
            }
        }
        suspects.map(|suspects| suspects.report_as_unchecked(&mut audit)).transpose()?;
        match repaired_generation {
            Some(generation) if audit.refused > 0 => {
                registry.raise(generation, Flag::NeedsRepair, NOT_MENDED).await?
            }
            Some(_) if audit.unchecked == 0 => drop(registry.clear(&flags).await?),
            _ => {}
        }
        Ok(audit)
    }

    /// The flags that a repair of this generation may clear.
    async fn flags(self, generation: Option<u64>) -> Result<Vec<SeenFlag>> {
        let Some(generation) = generation else { return Ok(Vec::new()) };
        self.registry.flags(generation, &[Flag::Incomplete, Flag::NeedsRepair]).await
    }
}
