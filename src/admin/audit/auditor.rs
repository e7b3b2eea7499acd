//! Runs an audit's rounds, and raises or clears the health flags by its result.

use std::time::Duration;

use tokio::time::Instant;

use super::damaged_entries::EntryCleaner;
use super::derived::DerivedAudit;
use super::finding::Audit;
use super::folds::FoldAudit;
use super::options::AuditOptions;
use super::round::{Round, Suspects};
use super::stamps::Stamper;
use super::subject::{Mode, Subject};
use super::views::ViewAudit;
use crate::admin::refold::{Refolder, Rewritten};
use crate::admin::target::resolve;
use crate::admin::watermark::Watermarks;
use crate::app::Target;
use crate::dead_letter::DeadLetters;
use crate::outbox::{Dispatcher, Outbox};
use crate::records::{LONGEST_COMMIT, Records, Upstream, budget};
use crate::registry::{Flag, Registry, SeenFlag, ViewState};
use crate::spool::Spool;
use crate::stage::{DerivedItems, Pipeline, Registrar, Router, ViewRows};
use crate::{Error, ErrorKind, Result, StreamId};

const ROUNDS: usize = 6;
/// A damaged row takes one to look so, one after a barrier, and for extra items or side state one more each.
const HELD_ROUNDS: usize = 4;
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

/// The audit of one fold or one stage.
struct Job<'a, S> {
    subject: &'a S,
    name: &'a str,
    mode: Mode,
    options: &'a AuditOptions,
}

impl<'a> Auditor<'a> {
    pub async fn rebuild(self, name: &str, stream: Option<&StreamId>) -> Result<Audit> {
        let (app, target) = (&self.router.app, self.router.app.target(name)?);
        // The new code may have other columns.
        self.registrar.expose_again(name).await?;
        match (target, stream) {
            (Target::View(_), None) => self.audit(name, Mode::Repair, &AuditOptions::default()).await,
            (Target::Fold(fold), Some(stream)) if app.folds[fold].keyed_by_stream => {
                self.rebuild_own_row(fold, stream).await
            }
            _ => {
                self.audit(
                    name,
                    Mode::Rebuild,
                    &AuditOptions { stream: stream.cloned(), ..Default::default() },
                )
                .await
            }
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

    pub async fn audit(self, name: &str, mode: Mode, options: &AuditOptions) -> Result<Audit> {
        let max_units = options.max_units.map(budget::check).transpose()?;
        budget::within(&self.records.store, max_units, Box::pin(self.audit_stages(name, mode, options))).await
    }

    async fn audit_stages(self, name: &str, mode: Mode, options: &AuditOptions) -> Result<Audit> {
        let mut audit = match resolve(self.router, self.registry, name).await? {
            (Target::Fold(_), _) if options.key.is_some() => {
                return Err(Error::misuse(format_args!("`{name}` is a fold; pick its rows by their stream")));
            }
            (Target::View(_), _) if options.stream.is_some() => {
                return Err(Error::misuse(format_args!("`{name}` is a view, and has no streams")));
            }
            (Target::Fold(fold), generation) => {
                Box::pin(self.audit_fold(fold, generation, mode, options)).await?
            }
            (Target::View(view), _) if self.registry.views()[view].is_shadow => {
                return Err(Error::misuse(format_args!(
                    "`{name}` is being replaced, and can be audited once `rowfold backfill` has switched it"
                )));
            }
            (Target::View(view), _) => {
                let mut audit = Audit::default();
                for stage in self.router.graph.upstream(view) {
                    resolve(self.router, self.registry, &self.router.app.views[stage].name).await?;
                    let options = if stage == view { options } else { &options.whole() };
                    audit.then(Box::pin(self.audit_stage(stage, mode, options)).await?);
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

    async fn audit_fold(
        self,
        index: usize,
        generation: Option<u64>,
        mode: Mode,
        options: &AuditOptions,
    ) -> Result<Audit> {
        let Self { records, upstream, refolder, pipeline, .. } = self;
        upstream.journal()?;
        let (fold, picked) = (&self.router.app.folds[index], options.stream.as_ref());
        let subject = FoldAudit {
            records,
            upstream,
            refolder,
            pipeline,
            cleaner: self.cleaner(),
            index,
            fold,
            mode,
            picked,
        };
        self.rounds(&subject, &fold.name, generation, (mode, options)).await
    }

    async fn audit_stage(self, index: usize, mode: Mode, options: &AuditOptions) -> Result<Audit> {
        let Self { router, records, upstream, registry, pipeline, .. } = self;
        let state = ViewState { is_shadow: false, ..registry.views()[index] };
        let (rows, generation) = (ViewRows::new(&router.app.views[index], state), state.generation);
        let (horizon, states) = (registry.current_horizon(index).await?, registry.views());
        let (name, changed) = (&rows.view.name, router.graph.downstream([index]));
        if !rows.view.is_derived() {
            upstream.tables()?;
        }
        if let Mode::Repair = mode {
            registry.flag_lacked_readers(&changed, &states).await?;
            registry.flag_corrected_views().await?;
            pipeline.pending_work().finish_all(&[index], None).await?;
            if !options.is_partial() {
                Box::pin(pipeline.pending_work().derive_postponed_rows(index)).await?;
            }
        }
        let audit = if rows.view.is_derived() {
            let items = DerivedItems { router, records, states: &states, view: index };
            Box::pin(self.rounds(
                &DerivedAudit { items, pipeline, rows },
                name,
                Some(generation),
                (mode, options),
            ))
            .await?
        } else {
            let (cleaner, states) = (self.cleaner(), states.clone());
            let subject = ViewAudit { router, records, upstream, pipeline, cleaner, index, rows, states };
            Box::pin(self.rounds(&subject, name, Some(generation), (mode, options))).await?
        };
        if let Mode::Repair = mode {
            pipeline.pending_work().finish_all(&[index], None).await?;
            self.outbox.flush(self.dispatcher, None).await;
            registry.check_readers(&changed, &states).await?;
            if rows.view.operator.derived_rows().is_some()
                && audit.refused + audit.unchecked == 0
                && !options.is_partial()
            {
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
        (mode, options): (Mode, &AuditOptions),
    ) -> Result<Audit> {
        let (registry, job) = (self.registry, Job { subject, name, mode, options });
        let repaired_generation =
            generation.filter(|_| matches!(mode, Mode::Repair) && !options.is_partial());
        let (mut audit, mut suspects, mut flags) =
            (Audit::default(), None, self.flags(repaired_generation).await?);
        for number in 1..=ROUNDS {
            let started = Instant::now();
            let mut left = self.round(&job, &mut audit, false).run(suspects.take()).await?;
            // Workers would wait in vain for a round that outlasts its hold.
            if number == ROUNDS && left.has_rows() && started.elapsed() < options.hold {
                left = Box::pin(self.held_rounds(&job, &mut audit, left, started.elapsed())).await?;
            }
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

    fn round<'r, S>(self, job: &Job<'r, S>, audit: &'r mut Audit, is_held: bool) -> Round<'r, S>
    where
        'a: 'r,
    {
        let (
            Self { router, records, registry, outbox, dispatcher, .. },
            Job { subject, name, mode, options },
        ) = (self, job);
        let (next, to_stamp) = Default::default();
        Round {
            router,
            records,
            registry,
            outbox,
            dispatcher,
            subject: *subject,
            name,
            mode: *mode,
            options,
            audit,
            next,
            to_stamp,
            is_after_barrier: false,
            is_held,
        }
    }

    /// Gives the suspects that are left. `usual` is how long a round has taken.
    async fn held_rounds(
        self,
        job: &Job<'_, impl Subject>,
        audit: &mut Audit,
        mut suspects: Suspects,
        usual: Duration,
    ) -> Result<Suspects> {
        let (stamper, started, held) =
            (Stamper { records: self.records, name: job.name }, Instant::now(), Spool::default());
        let rounds = async {
            for number in 0..HELD_ROUNDS {
                // The worker that left this work may itself be waiting for the hold to end.
                if let Target::View(view) = self.router.app.target(job.name)?
                    && number > 0
                    && suspects.has_pending_work
                {
                    // A refresh of a held row would wait for this very hold.
                    let deadline =
                        self.router.graph.is_linked(view).then(|| Instant::now() + job.options.hold / 8);
                    match Box::pin(self.pipeline.pending_work().finish_all(&[view], deadline)).await {
                        Err(error) if error.kind() == crate::ErrorKind::Deadline => {}
                        finished => finished?,
                    }
                    self.outbox.flush(self.dispatcher, None).await;
                }
                // If this audit dies, its holds last no longer than a round with a barrier might.
                let lease =
                    job.options.hold.saturating_sub(started.elapsed()).min(4 * usual + 3 * LONGEST_COMMIT);
                if !suspects.has_rows() || lease.is_zero() {
                    break;
                }
                // One read of a row with its own checkpoint is proof enough, and a stamp there would pass for damage.
                if !job.subject.rows_hold_checkpoints() {
                    let rows = Spool::default();
                    suspects.each_row(|name| rows.push(name, &()).and(held.push(name, &())))?;
                    suspects.stamp =
                        match stamper.stamp(rows, self.records.env.now().checked_add(lease).ok()).await {
                            Err(error) if error.kind() == ErrorKind::Misuse => {
                                tracing::warn!(%error, "the rows that keep changing cannot be held");
                                break;
                            }
                            tokens => Some(tokens?),
                        };
                }
                suspects = self.round(job, audit, true).run(Some(suspects)).await?;
            }
            Ok::<_, Error>(suspects)
        };
        let left = rounds.await;
        stamper.release(held).await.and(left)
    }

    /// The flags that a repair of this generation may clear.
    async fn flags(self, generation: Option<u64>) -> Result<Vec<SeenFlag>> {
        let Some(generation) = generation else { return Ok(Vec::new()) };
        let mut flags = self.registry.flags(generation, &[Flag::NeedsRepair]).await?;
        let of_backfills = self.registry.flags(generation, &[Flag::Incomplete, Flag::RowsPostponed]).await?;
        // Otherwise a backfill is under way, and only its end may call the stage complete.
        if of_backfills.iter().all(|seen| seen.flag != Flag::RowsPostponed || seen.raised().is_none()) {
            flags.extend(of_backfills);
        }
        Ok(flags)
    }
}
