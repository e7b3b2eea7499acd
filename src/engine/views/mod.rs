//! Views: each item's newest state, swapped for its last one in the ledger and the rows together.

pub(crate) mod annex;
mod change;
mod draft;
mod drain;
mod entry;
mod plan;
pub(crate) mod refill;
mod row;

pub(crate) use change::{ItemChange, OfferKind, Origin, digest};
pub(crate) use entry::Entry;
pub(crate) use row::{Contents, OpenRow};
use smallvec::SmallVec;

use self::annex::Annex;
use super::Engine;
use super::cells::{CellId, Cells};
use super::notes::{Note, Trouble};
use super::report::{About, Outcome};
use super::router::Table;
use super::work::{Draft, Progress, Stamp, Step, Work};
use crate::projection::Share;
use crate::store::{Address, Expect};
use crate::value::Map;
use crate::{App, Error, ErrorKind, Result};

pub(super) struct Views<'a> {
    app: &'a App,
    tables: &'a [Table],
    has_source: bool,
    /// Each view's generation. Zero for one that has been dropped.
    generations: &'a [u64],
    watermarks: &'a [Option<i64>],
    /// The cell of each item's entry has the item's own index.
    items: Vec<ItemChange>,
    /// The items whose views go one at a time, since they did not fit a commit together.
    split: Vec<bool>,
    /// For each view, its rows by their encoded keys.
    rows: Vec<Map<Box<[u8]>, CellId>>,
    /// The items to read from the source.
    reads: Vec<usize>,
    /// The rows to refill from their annexes, each with its view, and those that just have been.
    dry: Vec<(u32, CellId)>,
    refilled: Vec<CellId>,
    /// How often rows have been refilled since the last commit.
    refills: u32,
}

/// What a draft fails with if it needs a refill first.
fn dry() -> Error {
    Error::new(ErrorKind::Contended, "a row kept running out of the values that it holds")
}

const MAX_REFILLS: u32 = 30;

pub(super) struct Task {
    item: usize,
    takes_position: bool,
    /// Whether there is no telling its change's order against the entry's.
    is_tie: bool,
    moves: SmallVec<[Move; 6]>,
}

/// A slot to set, and the rows that this takes a share from and gives one to.
#[derive(Clone, Copy)]
struct Move {
    view: u32,
    from: Option<CellId>,
    to: Option<CellId>,
}

impl<'a> Views<'a> {
    pub fn new(
        engine: &'a Engine,
        (generations, watermarks): (&'a [u64], &'a [Option<i64>]),
        mut items: Vec<ItemChange>,
        cells: &mut Cells,
        progress: &mut Progress,
    ) -> Self {
        for item in &mut items {
            cells.add(Address::state(item.entry.clone(), "#"));
        }
        if watermarks.iter().any(Option::is_some) {
            items.iter_mut().for_each(|item| item.drop_expired(&engine.app, watermarks));
        }
        let (app, tables, has_source) = (&*engine.app, &engine.router.tables[..], engine.sources.is_some());
        let (split, rows) = (vec![false; items.len()], vec![Map::default(); generations.len()]);
        let mut work = Self {
            app,
            tables,
            has_source,
            generations,
            watermarks,
            items,
            split,
            rows,
            reads: Vec::new(),
            dry: Vec::new(),
            refilled: Vec::new(),
            refills: 0,
        };
        if generations.contains(&0) {
            (0..work.items.len()).for_each(|item| {
                work.settle(item, |view| generations[view as usize] == 0, &Outcome::Ignored, progress)
            });
        }
        work
    }

    async fn refill(&mut self, engine: &Engine, cells: &Cells) -> Result<()> {
        self.refills += 1;
        if self.refills > 1 {
            engine.pause(self.refills.min(4)).await;
        }
        for (index, cell) in
            std::mem::take(&mut self.dry).into_iter().collect::<std::collections::BTreeSet<_>>()
        {
            let (view, rows) = (&self.app.views[index as usize], &self.rows[index as usize]);
            let key = rows
                .iter()
                .find(|(_, known)| **known == cell)
                .map(|(key, _)| Share::row(key, &view.name))
                .transpose()?;
            if let Some((key, _)) = key.filter(|_| view.has_annex) {
                engine
                    .refill(
                        Annex {
                            view,
                            generation: self.generations[index as usize],
                            row: &cells[cell].address,
                        },
                        &key,
                    )
                    .await?;
                self.refilled.push(cell);
            }
        }
        Ok(())
    }

    /// Gives an outcome to those of an item's offers whose views are picked.
    fn settle(
        &mut self,
        index: usize,
        is_picked: impl Fn(u32) -> bool,
        outcome: &Outcome,
        progress: &mut Progress,
    ) {
        let item = &self.items[index];
        for offer in item.offers.iter().filter(|offer| is_picked(offer.view)) {
            let projection = Some(self.app.folds.len() as u32 + offer.view);
            let about = About { input: item.input, projection, subject: item.subject, version: None };
            let own = match (outcome, &offer.kind) {
                (Outcome::Applied, OfferKind::Rejected(reason)) => Outcome::Rejected((**reason).into()),
                _ => outcome.clone(),
            };
            let first_line = progress.report.record(about, own);
            for (input, is_repeat) in &item.covers {
                let covered = match outcome {
                    Outcome::Failed(_) | Outcome::Ignored | Outcome::Overtaken => outcome.clone(),
                    _ if *is_repeat => Outcome::Duplicate,
                    _ => Outcome::Overtaken,
                };
                progress.report.record(About { input: Some(*input), ..about }, covered);
            }
            if let Outcome::Failed(error) = outcome {
                let note = || {
                    Note::of_item(&self.app.views[offer.view as usize], item, error)
                        .holding_change(item.payload.as_deref())
                };
                progress.troubles.extend(Trouble::new(
                    error,
                    first_line..progress.report.lines.len(),
                    true,
                    note,
                ));
            }
        }
        self.items[index].offers.retain(|offer| !is_picked(offer.view));
    }
}

impl Work for Views<'_> {
    type Task = Task;
    /// Each item, with the views whose slots are set.
    type Outcomes = Vec<(usize, SmallVec<[u32; 6]>)>;

    const IS_ORDERED: bool = false;

    fn plan(&mut self, cells: &mut Cells, progress: &mut Progress) -> Vec<Step<Task>> {
        self.plan_items(cells, progress)
    }

    async fn fetch(&mut self, engine: &Engine, cells: &Cells, _: &mut Progress) -> Result<bool> {
        if !self.dry.is_empty() {
            return self.refill(engine, cells).await.map(|()| true);
        }
        let Some(table) = self.reads.first().map(|first| self.items[*first].table) else { return Ok(false) };
        let sources = engine.sources()?;
        let reads: Vec<_> =
            self.reads.iter().copied().filter(|item| self.items[*item].table == table).collect();
        let keys: Vec<_> = reads.iter().map(|item| self.items[*item].keys()).collect();
        let wanted: Vec<_> = keys.iter().collect();
        let images = engine.retry(|| sources.get(&self.tables[table].real_name, &wanted)).await?;
        if images.len() != keys.len() {
            return Err(Error::misuse("the source's `get` must answer for every key"));
        }
        // A reread may replace a slot that a later horizon has emptied, and its change may be overtaken
        // by the time that it is delivered again. So it goes by a horizon that is no older than the entry.
        for view in &self.tables[table].views {
            engine.horizon_now(*view as usize).await?;
        }
        let watermarks = engine.watermarks();
        for ((index, keys), image) in reads.into_iter().zip(&keys).zip(images) {
            let item = &mut self.items[index];
            let views = std::mem::take(&mut item.offers).into_iter().map(|offer| offer.view);
            let cell = &cells[index as CellId];
            item.made = item.made.max(
                cell.record
                    .as_ref()
                    .and_then(|record| Entry::read(&cell.address, record).ok()?.position.at()),
            );
            item.offer(self.app, views, keys, Ok(image.as_ref()));
            item.drop_expired(self.app, &watermarks);
            if let Origin::Reread { read_at, .. } = &mut item.origin {
                *read_at = Some(Expect::unchanged(cells[index as CellId].record.as_deref()));
            }
        }
        Ok(true)
    }

    fn draft(&self, steps: &[&Step<Task>], cells: &Cells, stamp: Stamp) -> Result<Draft<Self::Outcomes>> {
        self.move_shares(steps, cells, stamp)
    }

    fn committed(&mut self, outcomes: Self::Outcomes, progress: &mut Progress) {
        self.refills = 0;
        for (item, views) in outcomes {
            self.settle(item, |view| views.contains(&view), &Outcome::Applied, progress);
        }
    }

    fn refuse(&mut self, task: &Task, error: &Error, progress: &mut Progress) {
        match task.moves[..] {
            _ if *error == dry() && self.refills < MAX_REFILLS => {
                self.dry.extend(task.moves.iter().filter_map(|moved| Some((moved.view, moved.from?))))
            }
            [Move { view, .. }] => {
                self.settle(task.item, |other| other == view, &Outcome::Failed(error.clone()), progress)
            }
            _ => self.split[task.item] = true,
        }
    }

    fn abandon(&mut self, error: &Error, progress: &mut Progress) {
        let noted = progress.troubles.len();
        (0..self.items.len())
            .for_each(|item| self.settle(item, |_| true, &Outcome::Failed(error.clone()), progress));
        // No one input is to blame.
        progress.troubles.truncate(noted);
    }
}
