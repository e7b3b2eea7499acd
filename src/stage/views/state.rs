//! What the view stage knows of one batch.

use std::sync::Arc;

use smallvec::SmallVec;

use crate::commit::{LineKey, Outcome, Progress, ReadId, ReadSet};
use crate::dead_letter::DeadLetter;
use crate::ledger::{NewContribution, entry_address};
use crate::plan::ViewDef;
use crate::records::{Records, Upstream};
use crate::registry::{Registry, ViewState};
use crate::stage::batch::BatchItem;
use crate::stage::router::Router;
use crate::stage::view_rows::ViewRows;
use crate::store::{Address, Record};
use crate::value::Map;

pub(in crate::stage) struct ViewStage<'a> {
    pub(super) router: &'a Router,
    pub(super) records: &'a Records,
    pub(super) upstream: &'a Upstream,
    pub(super) registry: &'a Registry,
    pub(super) states: &'a [ViewState],
    pub(super) items: Vec<OpenItem>,
    /// For each view, its rows by their encoded keys. This saves decoding a key for every item.
    pub(super) known_rows: Vec<Map<Box<[u8]>, ReadId>>,
    /// The items to read from their tables.
    pub(super) to_reread: Vec<usize>,
    /// The rows to refill, each with its view.
    pub(super) to_refill: Vec<(u32, ReadId)>,
    /// The rows that a refill has just changed.
    pub(super) refilled: Vec<ReadId>,
    /// How often rows have been refilled since the last commit.
    pub(super) refills: u32,
    /// The entries of items that needed no write, and whose views leave pending records. Such an entry may be
    /// the first half of a commit whose sender has died. Its pending record shows only once that commit has
    /// ended, and the batch must not be acknowledged before.
    pub unwritten_entries: Vec<(Address, Option<Arc<Record>>)>,
}

pub(super) struct OpenItem {
    pub item: BatchItem,
    pub entry: ReadId,
    /// Whether its views go one at a time, because they did not fit a commit together.
    pub is_split: bool,
}

/// One item's step.
pub(in crate::stage) struct Task {
    pub(super) item: usize,
    /// How its change stands against its entry.
    pub(super) order: crate::feed::Order,
    pub(super) moves: SmallVec<[Move; 6]>,
}

/// A slot to set, with the row that loses the old contribution and the row that gains the new one. There is
/// no row for an empty contribution, nor for one that stays the same.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub view: u32,
    pub from: Option<ReadId>,
    pub to: Option<ReadId>,
}

impl<'a> ViewStage<'a> {
    pub fn new(
        router: &'a Router,
        records: &'a Records,
        upstream: &'a Upstream,
        registry: &'a Registry,
        states: &'a [ViewState],
    ) -> Self {
        Self {
            router,
            records,
            upstream,
            registry,
            states,
            items: Vec::new(),
            known_rows: vec![Map::default(); states.len()],
            to_reread: Vec::new(),
            to_refill: Vec::new(),
            refilled: Vec::new(),
            refills: 0,
            unwritten_entries: Vec::new(),
        }
    }

    pub fn add_items(&mut self, items: Vec<BatchItem>, reads: &mut ReadSet, progress: &mut Progress) {
        let states = self.states;
        let has_watermarks = states.iter().any(|state| state.watermark.is_some());
        self.items.reserve(items.len());
        for mut item in items {
            if has_watermarks {
                item.change.drop_expired(&self.router.app.views, states, item.input.is_some());
            }
            let entry = reads.add_unique(entry_address(item.change.entry.clone()));
            self.items.push(OpenItem { item, entry, is_split: false });
        }
        if !states.iter().all(|state| state.is_registered()) {
            for index in 0..self.items.len() {
                self.settle(
                    index,
                    |view| !states[view as usize].is_registered(),
                    &Outcome::Ignored,
                    progress,
                );
            }
        }
    }

    pub(super) fn view(&self, view: u32) -> &'a ViewDef {
        &self.router.app.views[view as usize]
    }

    pub(super) fn rows(&self, view: u32) -> ViewRows<'a> {
        ViewRows { view: self.view(view), generation: self.states[view as usize].generation }
    }

    /// Gives an item its outcome in the picked views, which are then done with it.
    pub(super) fn settle(
        &mut self,
        index: usize,
        is_picked: impl Fn(u32) -> bool,
        outcome: &Outcome,
        progress: &mut Progress,
    ) {
        let item = &self.items[index].item;
        for contribution in
            item.change.contributions.iter().filter(|contribution| is_picked(contribution.view))
        {
            self.report(item, contribution, outcome, progress);
        }
        self.items[index].item.change.contributions.retain(|contribution| !is_picked(contribution.view));
    }

    fn report(
        &self,
        item: &BatchItem,
        contribution: &NewContribution,
        outcome: &Outcome,
        progress: &mut Progress,
    ) {
        let projection = Some(self.router.app.folds.len() as u32 + contribution.view);
        let key = LineKey { input: item.input, projection, subject: item.subject, version: None };
        let own = match (outcome, contribution.rejection()) {
            (Outcome::Applied, Some(reason)) => Outcome::Rejected(reason.into()),
            _ => outcome.clone(),
        };
        let first_line = progress.report.record(key, own);
        for other in &item.superseded {
            let outcome = match outcome {
                Outcome::Failed(_) | Outcome::Ignored | Outcome::Overtaken => outcome.clone(),
                _ if other.is_repeat => Outcome::Duplicate,
                _ => Outcome::Overtaken,
            };
            progress.report.record(LineKey { input: Some(other.input), ..key }, outcome);
        }
        if let Outcome::Failed(error) = outcome {
            let letter = || {
                DeadLetter::of_item(self.view(contribution.view), &item.change, error)
                    .with_copy_of_change(item.record.as_deref())
            };
            progress.add_failure(error, first_line..progress.report.line_count(), true, letter);
        }
    }
}
