//! Which stages a backfill fills.

use std::collections::BTreeSet;

use super::options::Backfill;
use super::progress::Stage;
use crate::admin::drop::Dropper;
use crate::admin::target::resolve;
use crate::admin::watermark::Watermarks;
use crate::app::Target;
use crate::projection::{next_of, view_of};
use crate::records::{Records, Upstream};
use crate::registry::{Flag, Registry};
use crate::replace::FencedStore;
use crate::stage::{Pipeline, Router};
use crate::value::stable_hash;
use crate::{Result, Text};

#[derive(Clone, Copy)]
pub(in crate::admin) struct Backfiller<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
    pub pipeline: Pipeline<'a>,
    pub watermarks: Watermarks<'a>,
    pub dropper: Dropper<'a>,
    pub fenced: Option<&'a FencedStore>,
}

/// The app's projections that wait for a backfill. All but `folds` is about views.
#[cfg(any(feature = "lambda", feature = "cli"))]
#[derive(Default, PartialEq)]
pub(crate) struct Unfilled {
    pub folds: Vec<Text>,
    /// With those that read them.
    pub views: indexmap::IndexSet<String>,
    /// The tokens of their stages' flags.
    pub flags: Vec<u64>,
    /// The tokens of their records of progress, which change with every page that is done.
    pub pages: Vec<u64>,
    /// How many items have been scanned, for each table by its name in the views.
    pub scanned: indexmap::IndexMap<Text, u64>,
    /// Whether a replacement has yet to be switched in, or to be cleaned up after.
    pub is_replacing: bool,
}

#[cfg(any(feature = "cli", feature = "lambda"))]
impl Unfilled {
    pub fn includes(&self, name: &str) -> bool {
        self.views.contains(name) || self.folds.iter().any(|fold| fold == name)
    }
}

impl Backfiller<'_> {
    /// The stages of the named projections, and those that they read if these are incomplete. With no names,
    /// all that are incomplete. Each comes after those that it reads.
    pub(super) async fn stages(self, names: &[&str], options: &Backfill) -> Result<Vec<Stage>> {
        let mut stages = Vec::new();
        for (name, known) in self.candidates(names).await? {
            // Most stages are complete, and are passed over for one read.
            if names.is_empty() && !self.registry.is_raised(known, Flag::Incomplete).await? {
                continue;
            }
            let (target, generation) = resolve(self.router, self.registry, &name).await?;
            // A fold that is not in the catalog still needs a place for its progress.
            let generation = generation.unwrap_or_else(|| stable_hash(name.as_bytes()));
            let is_shadow = matches!(target, Target::View(view) if self.registry.views()[view].is_shadow);
            // A replacement that is complete only has to be switched in.
            let is_named = names.contains(&view_of(&name)) && !is_shadow;
            let accepted: &[_] = if is_named && options.accepts_loss { &[Flag::LostExpiries] } else { &[] };
            let stage = Stage {
                listed_as: if is_shadow { next_of(&name).into() } else { name.clone() },
                name,
                target,
                generation,
                incomplete: self.registry.flags(generation, &[Flag::Incomplete]).await?,
                accepted: self.registry.flags(generation, accepted).await?,
            };
            let is_allowed = |token: u64| {
                let only = options.only_flags.as_ref();
                only.is_none_or(|tokens| stage.view().is_some() && tokens.contains(&token))
            };
            if is_named || stage.raised_by().is_some_and(is_allowed) {
                stages.push(stage);
            }
        }
        Ok(stages)
    }

    /// Each with its generation, or 0 if the store does not have it.
    async fn candidates(self, names: &[&str]) -> Result<Vec<(Text, u64)>> {
        let (app, catalog) = (&self.router.app, self.registry.catalog().await?);
        let (states, mut folds, mut views) = (self.registry.adopt(&catalog), Vec::new(), Vec::new());
        for name in names {
            match app.target(name)? {
                Target::Fold(fold) => folds.push(fold),
                Target::View(view) => views.push(view),
            }
        }
        if names.is_empty() {
            folds.extend(
                (0..app.folds.len()).filter(|fold| catalog.find_live(&app.folds[*fold].name).is_some()),
            );
            views.extend((0..app.own_stages().count()).filter(|view| states[*view].is_registered()));
        }
        // The views of a replacement are switched in together.
        if self.includes_replacement(names) {
            views.extend((0..states.len()).filter(|view| states[*view].is_shadow));
        }
        let stages = BTreeSet::from_iter(views.into_iter().flat_map(|view| self.router.graph.upstream(view)));
        let stages = stages.into_iter().filter(|stage| !names.is_empty() || states[*stage].is_registered());
        let folds = BTreeSet::from_iter(folds).into_iter().map(|fold| app.folds[fold].name.clone());
        let folds =
            folds.map(|name| (name.clone(), catalog.find_live(&name).map_or(0, |entry| entry.generation)));
        Ok(folds
            .chain(stages.map(|stage| (app.views[stage].name.clone(), states[stage].generation)))
            .collect())
    }

    pub(super) fn includes_replacement(self, names: &[&str]) -> bool {
        let app = &self.router.app;
        let is_new =
            |name: &&str| matches!(app.target(name), Ok(Target::View(view)) if app.views[view].is_new());
        names.is_empty() || names.iter().any(is_new)
    }

    #[cfg(any(feature = "lambda", feature = "cli"))]
    pub async fn unfilled(self) -> Result<Unfilled> {
        let mut unfilled = Unfilled::default();
        let stages = self.stages(&[], &Backfill::default()).await?;
        // While a long partition is derived, nothing changes but its task.
        if !stages.is_empty() {
            let pending = crate::commit::PendingRecord::list(self.records).await?;
            let whole = pending.iter().filter(|record| crate::stage::has_whole_partitions(record));
            unfilled.pages.extend(whole.map(|record| record.token.0));
        }
        for stage in stages {
            if let Some(view) = stage.view() {
                let done = super::done_so_far(self.records, self.registry, stage.generation).await?;
                let scanned = unfilled.scanned.entry(self.router.table_of(view).name.clone()).or_default();
                *scanned = done.unwrap_or_default().max(*scanned);
                let readers = self.router.graph.downstream([view]).into_iter();
                unfilled
                    .views
                    .extend(readers.map(|stage| view_of(&self.router.app.views[stage].name).into()));
                unfilled.flags.extend(stage.raised_by());
                unfilled
                    .pages
                    .extend(stage.saved(self.records).await?.iter().map(|(_, record)| record.token.0));
            } else {
                unfilled.folds.push(stage.name);
            }
        }
        let catalog = self.registry.catalog().await?;
        let shadows = self
            .router
            .app
            .views
            .iter()
            .zip(self.registry.adopt(&catalog))
            .filter(|(_, state)| state.is_shadow);
        let replaced = Vec::from_iter(shadows.map(|(stage, _)| view_of(&stage.name).to_owned()));
        unfilled.is_replacing = !replaced.is_empty() || self.dropper.has_leftovers(&catalog).await?;
        if unfilled.is_replacing {
            let saved = self.records.whole_partition(crate::admin::listings::PARTITION).await?;
            unfilled.pages.extend(saved.iter().map(|(_, record)| record.token.0));
        }
        unfilled.views.extend(replaced);
        Ok(unfilled)
    }
}
