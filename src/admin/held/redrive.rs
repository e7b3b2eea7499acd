//! Applies halted and parked inputs again.

use super::outstanding;
use super::rejected::retry_rejected;
use crate::admin::watermark::Watermarks;
use crate::app::Target;
use crate::dead_letter::{About, DeadLetters, Kind, StoredLetter};
use crate::feed::Order;
use crate::ledger::Origin;
use crate::projection::{next_of, view_of};
use crate::records::{Records, Upstream};
use crate::registry::{Catalog, Registry};
use crate::stage::{Batch, FailurePolicy, Pipeline, Router};
use crate::store::Write;
use crate::{Change, Input, Report, Result, StreamId};

const MOST_ERRORS: usize = 20;

/// The result of a [`redrive`](crate::Engine::redrive).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct Redriven {
    /// How many halted or parked inputs are now applied.
    pub cleared: u64,
    /// How many still fail.
    pub remaining: u64,
    /// The first few errors.
    pub errors: Vec<String>,
}

#[derive(Clone, Copy)]
pub(in crate::admin) struct Redriver<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
    pub pipeline: Pipeline<'a>,
    pub watermarks: Watermarks<'a>,
}

/// Where an input is taken from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum TakenFrom {
    /// The journal or the table. This is tried first, since the fix may have been made there.
    Upstream,
    ItsLetter,
}

impl Redriver<'_> {
    pub async fn redrive(self, name: Option<&str>) -> Result<Redriven> {
        let target = name.map(|name| self.router.app.target(name)).transpose()?;
        let (catalog, mut redriven) = (self.registry.catalog().await?, Redriven::default());
        let states = self.registry.adopt(&catalog);
        for partition in Kind::Held.partitions() {
            let mut pages = self.records.partition(partition);
            while let Some(page) = pages.next().await? {
                let mut letters = StoredLetter::read_all(page)?;
                letters.retain(|stored| {
                    name.is_none_or(|name| {
                        [name, &next_of(name)].contains(&view_of(&stored.letter.projection))
                    })
                });
                letters.retain(|stored| !stored.letter.generation.is_some_and(|own| catalog.is_dead(own)));
                self.redrive_page(letters, &catalog, &mut redriven).await?;
            }
        }
        let is_picked = |stage: &usize| {
            states[*stage].is_registered()
                && name.is_none_or(|name| view_of(&self.router.app.views[*stage].name) == name)
        };
        Box::pin(retry_rejected(
            self.pipeline.pending_work(),
            &Vec::from_iter((0..states.len()).filter(is_picked)),
        ))
        .await?;
        if redriven.cleared > 0 {
            let reached = (0..states.len()).filter(|view| self.may_have_reached(*view, target));
            self.registry.check_readers(&self.router.graph.downstream(reached), &states).await?;
        }
        for (view, state) in states.into_iter().enumerate() {
            if state.is_registered() && self.may_have_reached(view, target) {
                Box::pin(self.watermarks.expire(view, state.generation)).await?;
            }
        }
        Ok(redriven)
    }

    /// A letter's copy of a change goes to every view of its table.
    fn may_have_reached(self, view: usize, target: Option<Target>) -> bool {
        match target {
            Some(Target::View(named)) => self
                .router
                .graph
                .upstream(named)
                .into_iter()
                .any(|stage| self.router.table_of(stage).name == self.router.table_of(view).name),
            Some(Target::Fold(_)) => false,
            None => true,
        }
    }

    async fn redrive_page(
        self,
        mut letters: Vec<StoredLetter>,
        catalog: &Catalog,
        redriven: &mut Redriven,
    ) -> Result<()> {
        let mut errors = Vec::new();
        for from in [TakenFrom::Upstream, TakenFrom::ItsLetter] {
            let mut removals = Vec::new();
            for of_one_projection in letters.chunk_by(|a, b| a.letter.projection == b.letter.projection) {
                errors.extend(self.apply_letters(of_one_projection, from, &mut removals).await?);
            }
            let applied;
            (letters, applied) = outstanding::split(self.records, letters, catalog).await?;
            removals.extend(applied.iter().map(StoredLetter::removal));
            letters.retain(|stored| removals.iter().all(|removal| removal.address != stored.address));
            redriven.cleared += removals.len() as u64;
            self.records.commit_each(removals, self.records.stamp().token).await?;
        }
        redriven.remaining += letters.len() as u64;
        // If nothing is left, the errors of the first try do not matter.
        errors.retain(|error| !letters.is_empty() && !redriven.errors.contains(error));
        errors.dedup();
        redriven.errors.extend(errors.into_iter().take(MOST_ERRORS.saturating_sub(redriven.errors.len())));
        Ok(())
    }

    /// Applies the letters of one projection, and gives the errors.
    async fn apply_letters(
        self,
        letters: &[StoredLetter],
        from: TakenFrom,
        removals: &mut Vec<Write>,
    ) -> Result<Vec<String>> {
        let (mut errors, first) = (Vec::new(), &letters[0].letter);
        let batch = match (self.router.app.target(&first.projection), from) {
            _ if first.about() == About::UndecodableRecord => {
                if from == TakenFrom::ItsLetter {
                    errors = self.apply_undecodable(letters, removals).await;
                }
                Batch::default()
            }
            (Err(error), _) => {
                errors.push(error.to_string());
                Batch::default()
            }
            (Ok(Target::Fold(fold)), TakenFrom::Upstream) => {
                self.streams_from_journal(fold, letters).await?.for_folds(&[fold])
            }
            (Ok(Target::Fold(fold)), TakenFrom::ItsLetter) => {
                self.router.route(copies(letters)).for_folds(&[fold])
            }
            (Ok(Target::View(view)), TakenFrom::Upstream) => self.items_from_table(view, letters)?,
            (Ok(Target::View(view)), TakenFrom::ItsLetter) => self.items_from_copies(view, letters),
        };
        errors.extend(messages(&self.apply(batch).await));
        Ok(errors)
    }

    /// No ledger shows that such a record has got through, so its letter is removed as soon as it has.
    async fn apply_undecodable(self, letters: &[StoredLetter], removals: &mut Vec<Write>) -> Vec<String> {
        let mut errors = Vec::new();
        for stored in letters {
            if let Some(input) = stored.letter.copy() {
                let report = self.apply(self.router.route([input])).await;
                removals.extend(report.is_complete().then(|| stored.removal()));
                errors.extend(messages(&report));
            }
        }
        errors
    }

    async fn streams_from_journal(self, fold: usize, letters: &[StoredLetter]) -> Result<Batch> {
        let discarded =
            DeadLetters(self.records).discarded_versions(&self.router.app.folds[fold].name).await?;
        let mut batch = Batch::default();
        for of_one_stream in by_subject(letters).filter(|_| self.upstream.journal.is_some()) {
            let stream: StreamId = of_one_stream[0].letter.subject.parse()?;
            batch.catch_up(stream.clone(), discarded.get(&stream).map_or(&[], Vec::as_slice));
        }
        Ok(batch)
    }

    /// Each item takes the position of its newest letter, so that all its letters then count as applied.
    fn items_from_table(self, view: usize, letters: &[StoredLetter]) -> Result<Batch> {
        let mut batch = Batch::default();
        for of_one_item in by_subject(letters).filter(|_| self.upstream.tables.is_some()) {
            let (first, positions) =
                (&of_one_item[0].letter, of_one_item.iter().filter_map(|stored| stored.letter.position()));
            let newest = positions.reduce(|a, b| if b.against(&a) == Order::Newer { b } else { a });
            if let Some((keys, position)) = first.keys().zip(newest).filter(|_| first.item_can_be_reread()) {
                batch.add_item(self.router.item_for(view, keys, Origin::REREAD, position, None)?);
            }
        }
        Ok(batch)
    }

    fn items_from_copies(self, view: usize, letters: &[StoredLetter]) -> Batch {
        let table = &self.router.table_of(view).real_name;
        let with_table = |input| match input {
            Input::Change(change) => Some(Change { table: Some(table.clone()), ..change }.into()),
            _ => None,
        };
        self.router.route(copies(letters).filter_map(with_table))
    }

    /// What fails again keeps the letter that it has.
    pub(super) async fn apply(self, batch: Batch) -> Report {
        self.pipeline.apply(batch.with_policy(FailurePolicy::ReportOnly), None).await
    }
}

fn by_subject(letters: &[StoredLetter]) -> impl Iterator<Item = &[StoredLetter]> {
    letters.chunk_by(|a, b| a.letter.subject == b.letter.subject)
}

fn copies(letters: &[StoredLetter]) -> impl Iterator<Item = Input> {
    letters.iter().filter_map(|stored| stored.letter.copy())
}

fn messages(report: &Report) -> Vec<String> {
    report.failures().take(MOST_ERRORS).map(|(verdict, error)| format!("{verdict}: {error}")).collect()
}
