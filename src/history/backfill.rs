//! Fills a projection from what its source already holds, beside the live feed.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Target;
use super::refold::History;
use crate::engine::batch::Batch;
use crate::engine::format;
use crate::engine::io::Cursor;
use crate::engine::reconcile::LACKED;
use crate::engine::registry::{Flaw, SeenMark};
use crate::engine::router::ITEM;
use crate::engine::views::{Entry, ItemChange, Origin};
use crate::feed::Position;
use crate::source::SourceItem;
use crate::store::{Address, Expect, Segment, Space, Write};
use crate::{Engine, Error, Item, Result};

/// How many parts of its segment one machine scans at once.
const SCANS: u32 = 4;
const PAGE: usize = 1000;

/// How to [`backfill`](Engine::backfill).
#[derive(Clone)]
#[must_use]
pub struct Backfill {
    segment: Segment,
    max_units: Option<f64>,
    accepts_loss: bool,
    #[cfg(feature = "cli")]
    export: Option<String>,
    on_progress: Arc<dyn Fn(u64) + Send + Sync>,
}

impl Default for Backfill {
    fn default() -> Self {
        Self {
            segment: Segment::WHOLE,
            max_units: None,
            accepts_loss: false,
            #[cfg(feature = "cli")]
            export: None,
            on_progress: Arc::new(|_| {}),
        }
    }
}

impl Backfill {
    /// Takes only this share. Whichever share ends last finishes the job.
    pub fn segment(mut self, segment: Segment) -> Self {
        self.segment = segment;
        self
    }

    /// Keeps read and write units together under this many a second, on average.
    pub fn max_units(mut self, per_second: f64) -> Self {
        self.max_units = Some(per_second);
        self
    }

    /// Reads a full export in place of the table: a folder, or `s3://BUCKET/PREFIX`.
    #[cfg(feature = "cli")]
    pub fn export(mut self, location: &str) -> Self {
        self.export = Some(location.into());
        self
    }

    /// Lets a view that keeps expired items be live again although it has missed some of them.
    pub fn accept_lost_expiries(mut self) -> Self {
        self.accepts_loss = true;
        self
    }

    /// Is told at the start and after each page how many items or streams are done, in this run and
    /// those that it resumes.
    pub fn on_progress(mut self, tell: impl Fn(u64) + Send + Sync + 'static) -> Self {
        self.on_progress = Arc::new(tell);
        self
    }
}

/// How a backfill ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub enum Backfilled {
    /// The projection is no longer incomplete.
    Complete,
    /// This segment is done, and this many others are not.
    Waiting(u32),
    /// A deployment that lacks the view took changes meanwhile. Replace it, and backfill again.
    Overtaken,
}

/// How far one segment has got. It holds for one source and one mark: after a newer mark, what was
/// done before proves nothing.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    source: String,
    mark: String,
    cursors: Vec<Cursor>,
    pub done: u64,
}

impl Progress {
    pub fn partition(generation: u64) -> String {
        format!("backfill#{generation}")
    }

    fn address(generation: u64, Segment { index, total }: Segment) -> Address {
        Address::state(Self::partition(generation), format!("{index}/{total}"))
    }

    pub fn is_finished(&self) -> bool {
        self.cursors.iter().all(|cursor| *cursor == Cursor::End)
    }
}

enum Source {
    Journal(usize),
    Table(usize),
    #[cfg(feature = "cli")]
    Export(usize, Box<super::export::Export>),
}

struct Job<'a> {
    engine: &'a Engine,
    options: &'a Backfill,
    started: Instant,
    /// The source's read units so far, less what the store had used at the start.
    units: f64,
}

impl Engine {
    /// Fills a view from its table, or a fold from its journal. After a kill, it resumes.
    pub async fn backfill(&self, name: &str, options: &Backfill) -> Result<Backfilled> {
        let Segment { index, total } = options.segment;
        if index >= total
            || total > 100_000
            || options.max_units.is_some_and(|units| units.is_nan() || units < 1.0)
        {
            return Err(Error::misuse(
                "a segment I/N needs 0 <= I < N <= 100000, and a capacity limit must be 1 or more",
            ));
        }
        let (target, generation) = self.registered(name).await?;
        let generation = generation.unwrap_or_else(|| crate::value::stable_hash(name.as_bytes()));
        let marks = self.marks(generation, &[Flaw::Incomplete]).await?;
        let accepted =
            self.marks(generation, if options.accepts_loss { &[Flaw::LostExpiries] } else { &[] }).await?;
        let consumed = self.store.consumed();
        let mut job =
            Job { engine: self, options, started: Instant::now(), units: -(consumed.read + consumed.write) };
        let (mut source, mut progress) = job.open(target, generation, &marks).await?;

        let address = Progress::address(generation, options.segment);
        let goes_with =
            |saved: &Progress, fresh: &Progress| saved.source == fresh.source && saved.mark == fresh.mark;
        let saved = self
            .get_one(&address)
            .await?
            .map(|record| format::decode::<Progress>(&address, &record))
            .transpose()?;
        progress = saved.filter(|saved| goes_with(saved, &progress)).unwrap_or(progress);
        (options.on_progress)(progress.done);
        while !progress.is_finished() {
            job.take_page(&mut source, &mut progress).await?;
            self.force(&[Write::put(
                address.clone(),
                Expect::Anything,
                format::encode(self.stamp(), "backfill", &progress)?,
            )])
            .await?;
            (options.on_progress)(progress.done);
        }

        let segments = self.partition(&Progress::partition(generation)).await?;
        let is_done = |(address, record): &&(Address, Arc<crate::store::Record>)| {
            let other = format::decode::<Progress>(address, record);
            address.sk.ends_with(&format!("/{total}"))
                && other.is_ok_and(|other| other.is_finished() && goes_with(&other, &progress))
        };
        if let waiting @ 1.. = total.saturating_sub(segments.iter().filter(is_done).count() as u32) {
            return Ok(Backfilled::Waiting(waiting));
        }
        if let Target::View(view) = target {
            // A deployment that lacks the view may also have filtered out changes that left no trace.
            let doubts_all = marks.iter().filter_map(SeenMark::standing).any(|mark| mark.reason == LACKED);
            job.reread_slots(view, generation, doubts_all).await?;
            Box::pin(self.expire(view, generation)).await?;
        }
        // Another segment that ended at the same moment may have cleared it.
        let is_cleared = self.clear_marks(&marks).await?
            || self
                .marks(generation, &[Flaw::Incomplete])
                .await?
                .iter()
                .all(|seen| seen.standing().is_none());
        self.clear_marks(&accepted).await?;
        let leftovers =
            segments.into_iter().map(|(address, record)| Write::delete(address, Expect::Token(record.token)));
        self.send_each(leftovers.collect(), self.stamp().token).await?;
        Ok(if is_cleared { Backfilled::Complete } else { Backfilled::Overtaken })
    }
}

impl Job<'_> {
    #[cfg_attr(not(feature = "cli"), expect(unused_variables))]
    async fn open(&self, target: Target, generation: u64, marks: &[SeenMark]) -> Result<(Source, Progress)> {
        let mark = format!("{:?}", marks.iter().map(|seen| seen.expect).collect::<Vec<_>>());
        let fresh = |source: &str, cursors| Progress {
            source: source.into(),
            mark: mark.clone(),
            cursors: vec![Cursor::Start; cursors],
            done: 0,
        };
        #[cfg(feature = "cli")]
        if let Some(location) = &self.options.export {
            let Target::View(view) = target else {
                return Err(Error::misuse("a fold is filled from its journal; leave out --from"));
            };
            let table = &self.engine.router.tables[self.engine.router.table_of(view)].real_name;
            let key_names =
                self.engine.retry(|| async { self.engine.sources()?.key_names(table).await }).await?;
            let export = super::export::Export::open(location, table, key_names).await?;
            let marks = self.engine.marks(generation, &[Flaw::Incomplete, Flaw::NeedsRepair]).await?;
            export.check_age(generation, marks.iter().filter_map(|seen| seen.mark.as_ref()))?;
            let progress = fresh(&export.id, 1);
            return Ok((Source::Export(view, export.into()), progress));
        }
        Ok(match target {
            Target::Fold(fold) => (Source::Journal(fold), fresh("journal", 1)),
            Target::View(view) => {
                let table = &self.engine.router.tables[self.engine.router.table_of(view)];
                (Source::Table(view), fresh(&table.real_name, SCANS as usize))
            }
        })
    }

    /// About a second's worth, so that the limit holds over short spans too.
    fn page_size(&self) -> usize {
        self.options.max_units.map_or(PAGE, |units| (units as usize / 4).clamp(SCANS as usize, PAGE))
    }

    async fn take_page(&mut self, source: &mut Source, progress: &mut Progress) -> Result<()> {
        let (view, items) = match source {
            Source::Journal(fold) => return self.take_streams(*fold, progress).await,
            Source::Table(view) => (*view, self.scan(*view, &mut progress.cursors).await?),
            #[cfg(feature = "cli")]
            Source::Export(view, export) => (
                *view,
                export.next_page(self.options.segment, &mut progress.cursors[0], self.page_size()).await?,
            ),
        };
        let mut batch = Batch::default();
        for SourceItem { keys, item } in &items {
            batch.add_item(self.change(view, keys, Origin::Snapshot, Some(item))?);
        }
        progress.done += items.len() as u64;
        self.commit(batch).await
    }

    async fn scan(&mut self, view: usize, cursors: &mut [Cursor]) -> Result<Vec<SourceItem>> {
        let (engine, sources, Segment { index, total }) =
            (self.engine, self.engine.sources()?, self.options.segment);
        let (table, limit) = (
            &engine.router.tables[engine.router.table_of(view)].real_name,
            self.page_size() / SCANS as usize,
        );
        let mut scans = Vec::new();
        for (part, cursor) in (0..).zip(cursors) {
            let segment = Segment { index: index * SCANS + part, total: total * SCANS };
            scans.push(async move {
                let Some(at) = cursor.position() else { return Ok::<_, Error>(Vec::new()) };
                let page = engine.retry(|| sources.scan(table, segment, at, limit)).await?;
                Ok(cursor.advance(page))
            });
        }
        let items = futures_util::future::try_join_all(scans).await?.concat();
        self.units += items.iter().map(|found| found.item.size()).sum::<usize>() as f64 / 4096.0;
        Ok(items)
    }

    async fn take_streams(&mut self, fold: usize, progress: &mut Progress) -> Result<()> {
        let (journal, cursor) = (self.engine.journal()?, &mut progress.cursors[0]);
        let page = self.engine.retry(|| journal.streams(cursor.position().flatten())).await?;
        let mut streams = cursor.advance(page);
        streams.retain(|stream| {
            self.engine.app.folds[fold].source(stream).is_some()
                && self.options.segment.holds(stream.to_text().as_bytes())
        });
        let history = History::new(self.engine, fold).await?;
        for chunk in streams.chunks(self.page_size()) {
            let mut batch = Batch::default();
            chunk.iter().for_each(|stream| batch.catch_up(stream.clone(), history.discarded(stream)));
            self.commit(batch.for_fold(fold)).await?;
        }
        progress.done += streams.len() as u64;
        Ok(())
    }

    /// Rereads each item whose entry has taken a change that the view's slot has not.
    async fn reread_slots(&mut self, view: usize, generation: u64, doubts_all: bool) -> Result<()> {
        let (ledger, mut cursor) =
            (&self.engine.router.tables[self.engine.router.table_of(view)].ledger, Cursor::Start);
        while let Some(mut page) = self.engine.next_of(Space::State, ledger, &mut cursor).await? {
            page.retain(|(address, _)| address.pk.starts_with(ITEM));
            for chunk in page.chunks(self.page_size()) {
                let mut batch = Batch::default();
                for (address, record) in chunk {
                    let entry = Entry::read(address, record)?;
                    let is_behind = entry.slot(generation).is_none_or(|slot| doubts_all || !slot.is_current);
                    if is_behind && !entry.is_blank() {
                        batch.add_item(self.change(view, &entry.keys()?, Origin::REREAD, None)?);
                    }
                }
                self.units += batch.items.len() as f64;
                self.commit(batch).await?;
            }
        }
        Ok(())
    }

    fn change(&self, view: usize, keys: &Item, origin: Origin, image: Option<&Item>) -> Result<ItemChange> {
        self.engine.router.item_for(view, keys, origin, Position::Snapshot, image)
    }

    async fn commit(&mut self, batch: Batch) -> Result<()> {
        self.units += self.engine.commit_batch(batch, None).await.into_result()?.gap_reads as f64;
        if let Some(per_second) = self.options.max_units {
            let consumed = self.engine.store.consumed();
            let earned =
                Duration::try_from_secs_f64((self.units + consumed.read + consumed.write) / per_second);
            tokio::time::sleep_until(self.started + earned.unwrap_or_default()).await;
        }
        Ok(())
    }
}
