//! What the view stage knows of one batch.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use super::refill::Refills;
use crate::commit::{Committer, LineKey, Lineage, Outcome, PendingRecord, Progress, ReadId, ReadSet};
use crate::dead_letter::DeadLetter;
use crate::ledger::{ItemChange, Mapping, NewContribution, Origin, SlotId, entry_address};
use crate::operator::RefillSource;
use crate::plan::ViewDef;
use crate::records::{Listed, Records, Upstream};
use crate::registry::{Catalog, Floor, Registry, ViewState};
use crate::stage::batch::BatchItem;
use crate::stage::failures::OnPoison;
use crate::stage::router::Router;
use crate::stage::view_rows::ViewRows;
use crate::store::{Expect, Record, Token};
use crate::value::{Map, OrderedMap};
use crate::{Error, Text};

pub(in crate::stage) struct ViewStage<'a> {
    pub(super) router: &'a Router,
    pub(super) records: &'a Records,
    pub(super) upstream: &'a Upstream,
    pub(super) registry: &'a Registry,
    pub(super) committer: &'a Committer,
    pub states: &'a [ViewState],
    /// For each view.
    pub(super) has_side_state: Vec<bool>,
    /// For each view, the generations of the stages that read it and that the app lacks.
    pub(super) lacked_readers: Vec<Vec<u64>>,
    pub(super) items: Vec<OpenItem>,
    /// For each view, its rows by their encoded keys. This saves decoding a key for every item.
    pub(super) known_rows: Vec<Map<Box<[u8]>, ReadId>>,
    /// The items that may not be settled yet, in the order of their inputs.
    pub(super) open: VecDeque<usize>,
    /// The items to read from their tables.
    pub(super) to_reread: Vec<usize>,
    /// The items whose tables' floors must be read.
    pub(super) to_floor: Vec<usize>,
    /// The catalog that has those. A throttled batch takes a few items at a time, and cannot read it for each few.
    pub(super) floors: Option<Catalog>,
    pub(super) created: Vec<Created>,
    /// The items whose entries had their very changes already.
    pub(super) repeats: Vec<usize>,
    /// What picks this batch's partial rows, once it has needed one.
    pub(super) partial: Option<u64>,
    /// Whether it retracts from other partial rows than those.
    pub(super) moves_between_partials: bool,
    pub(super) to_refill: Vec<Need>,
    /// How many contributions the last plan retracts from each row that has side state.
    pub(super) retractions: Map<ReadId, usize>,
    pub(super) refills: Refills,
    /// The rows that are known to have changed since they were read.
    pub(super) outdated_rows: Vec<ReadId>,
    /// The commits that entries name, and whose pending records must be looked for.
    pub(super) to_look_up: Vec<Token>,
    /// Whoever takes this must finish it. Records that open items wait for are then looked up again.
    pub left: LeftToDo,
    /// For the pending records of its commits, where those lead to refreshes.
    pub lineage: Lineage,
    /// What has become of derived items, which no report speaks of.
    pub derived: DerivedOutcomes,
    /// A replacement must not halt the shard that feeds the view which still serves. So an input that it cannot
    /// take passes, and whoever drives this must flag these generations.
    pub failed_shadows: OrderedMap<u64, Error>,
}

#[derive(Default)]
pub(in crate::stage) struct DerivedOutcomes {
    /// The slots that could not be set, each by its entry and its ordinal.
    pub failed: Vec<((Text, u32), Error)>,
    /// The rejections that were committed: the stage, the source items, and the reason.
    pub rejected: Vec<(u32, String, String)>,
}

/// The pending work that a batch's inputs must wait for.
#[derive(Default)]
pub(in crate::stage) struct LeftToDo {
    /// Each commit's pending record, or `None` if it is gone.
    pub records: OrderedMap<Token, Option<PendingRecord>>,
    /// The lines of the report for each item, by its id, in each generation of a view that has side state.
    pub lines: Map<(u64, u64), Range<usize>>,
    /// The lines of the stages that others read. They all wait for all the refreshes.
    pub lines_with_readers: Vec<Range<usize>>,
}

/// A row that has run out of the values it keeps.
pub(in crate::stage) struct Need {
    pub(super) view: u32,
    pub(super) row: ReadId,
    pub(super) sources: Vec<RefillSource>,
}

pub(super) struct OpenItem {
    pub item: BatchItem,
    pub entry: ReadId,
    /// Whether its slots go one at a time, because they did not fit a commit together.
    pub is_split: bool,
    /// Whether the report has counted that its order was a guess.
    pub was_guessed: bool,
    /// A slot with which it does not fit a commit even alone. Its rows are first asked to make room.
    pub does_not_fit: Option<SlotId>,
    pub floor: Option<SeenFloor>,
}

/// What was read after one item's entry.
pub(super) struct SeenFloor {
    /// The entry as it was then. Once that has changed, this must be read again.
    pub entry_then: Expect,
    pub floor: Floor,
    /// What `forget` has left of the item, if anything.
    pub forgotten: Option<Box<Listed>>,
}

/// An item whose entry this batch has made, and what it knew then.
pub(super) struct Created {
    pub item: usize,
    pub floor: Floor,
    pub was_forgotten: bool,
}

/// One item's step.
pub(in crate::stage) struct Task {
    pub(super) item: usize,
    /// How its change stands against its entry.
    pub(super) order: crate::feed::Order,
    pub(super) moves: SmallVec<[Move; 6]>,
    /// Whether the rows only spill values, and no slot is set.
    pub(super) only_makes_room: bool,
}

/// A slot to set, with the row that loses the old contribution and the row that gains the new one. There is
/// no row for an empty contribution, nor for one that stays the same.
#[derive(Clone, Copy)]
pub(super) struct Move {
    pub slot: SlotId,
    pub from: Option<ReadId>,
    pub to: Option<ReadId>,
}

impl<'a> ViewStage<'a> {
    pub fn new(
        router: &'a Router,
        records: &'a Records,
        upstream: &'a Upstream,
        registry: &'a Registry,
        committer: &'a Committer,
        states: &'a [ViewState],
    ) -> Self {
        Self {
            router,
            records,
            upstream,
            registry,
            committer,
            states,
            has_side_state: router
                .app
                .views
                .iter()
                .map(|view| view.operator.properties().has_side_state)
                .collect(),
            lacked_readers: (0..states.len()).map(|view| registry.lacked_readers(&[view], states)).collect(),
            items: Vec::new(),
            known_rows: vec![Map::default(); states.len()],
            to_reread: Vec::new(),
            to_floor: Vec::new(),
            floors: None,
            created: Vec::new(),
            repeats: Vec::new(),
            partial: None,
            moves_between_partials: false,
            to_refill: Vec::new(),
            open: VecDeque::new(),
            retractions: Map::default(),
            refills: Refills::default(),
            outdated_rows: Vec::new(),
            to_look_up: Vec::new(),
            left: LeftToDo::default(),
            lineage: Lineage::default(),
            derived: DerivedOutcomes::default(),
            failed_shadows: OrderedMap::default(),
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
            self.open_item(item, entry);
        }
        if !states.iter().all(|state| state.is_registered()) {
            for index in 0..self.items.len() {
                self.settle(
                    index,
                    |slot| !states[slot.view as usize].is_registered(),
                    &Outcome::Ignored,
                    progress,
                );
            }
        }
    }

    /// Adds one page of a derived item, whose entry has just been read.
    pub fn add_derived(&mut self, change: ItemChange, entry: Option<Arc<Record>>, reads: &mut ReadSet) {
        let entry = reads.add_fresh(entry_address(change.entry.clone()), entry);
        self.open_item(BatchItem::new(0, change), entry);
    }

    fn open_item(&mut self, item: BatchItem, entry: ReadId) {
        self.open.push_back(self.items.len());
        self.items.push(OpenItem {
            item,
            entry,
            is_split: false,
            was_guessed: false,
            does_not_fit: None,
            floor: None,
        });
    }

    /// What a slot goes by in its entry.
    pub(super) fn number_of(&self, slot: SlotId) -> u64 {
        if self.view(slot.view).is_derived() {
            slot.ordinal.into()
        } else {
            self.states[slot.view as usize].generation
        }
    }

    pub fn has_open_items(&self) -> bool {
        self.open.iter().any(|index| !self.items[*index].item.change.contributions.is_empty())
    }

    pub(super) fn view(&self, view: u32) -> &'a ViewDef {
        &self.router.app.views[view as usize]
    }

    /// In the app, or only in the store.
    pub(super) fn has_readers(&self, view: u32) -> bool {
        self.router.graph.has_readers(view as usize) || !self.lacked_readers[view as usize].is_empty()
    }

    pub(super) fn rows(&self, view: u32) -> ViewRows<'a> {
        ViewRows::new(self.view(view), self.states[view as usize])
    }

    /// Gives an item its outcome in the picked slots, which are then done with it.
    pub(super) fn settle(
        &mut self,
        index: usize,
        is_picked: impl Fn(SlotId) -> bool,
        outcome: &Outcome,
        progress: &mut Progress,
    ) {
        let item = &self.items[index].item;
        for contribution in
            item.change.contributions.iter().filter(|contribution| is_picked(contribution.slot()))
        {
            if item.change.origin == Origin::Derived {
                self.derived.note(&item.change, contribution, outcome);
                continue;
            }
            let (first_line, rows) = (progress.report.line_count(), self.rows(contribution.view));
            match outcome {
                Outcome::Failed(error) if rows.is_shadow && self.would_halt(item, error) => {
                    self.failed_shadows.insert(rows.generation, error.clone());
                    self.report(item, contribution, &Outcome::Ignored, progress);
                }
                _ => self.report(item, contribution, outcome, progress),
            }
            if self.has_readers(contribution.view) {
                self.left.lines_with_readers.push(first_line..progress.report.line_count());
            }
            if self.has_side_state[contribution.view as usize] {
                let id = (rows.generation, rows.view.item_id(&item.change.entry));
                self.left.lines.insert(id, first_line..progress.report.line_count());
            }
        }
        self.items[index].item.change.contributions.retain(|contribution| !is_picked(contribution.slot()));
    }

    fn would_halt(&self, item: &BatchItem, error: &Error) -> bool {
        item.input.is_some() && error.is_poison() && self.router.on_poison == OnPoison::Halt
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
        let is_trouble = matches!(own, Outcome::Rejected(_) | Outcome::Failed(_));
        if !self.router.is_reported[contribution.view as usize] && item.input.is_some() && !is_trouble {
            return;
        }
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
                DeadLetter::of_item(&self.rows(contribution.view).listed_as(), &item.change, error)
                    .with_copy_of_change(item.record.as_deref())
            };
            progress.add_failure(error, first_line..progress.report.line_count(), true, letter);
        }
    }
}

impl DerivedOutcomes {
    fn note(&mut self, change: &ItemChange, contribution: &NewContribution, outcome: &Outcome) {
        match (outcome, &contribution.mapping) {
            (Outcome::Failed(error), _) => {
                self.failed.push(((change.entry.clone(), contribution.ordinal), error.clone()))
            }
            (Outcome::Applied, Mapping::RejectedDerived(rejection)) => {
                self.rejected.push((contribution.view, rejection.sources.clone(), rejection.reason.clone()));
            }
            _ => {}
        }
    }
}
