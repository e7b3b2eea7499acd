//! The first step: one segment of a table, an export or the journal, page by page.

use futures_util::future::try_join_all;

use super::progress::{Pass, Stage, scan_step};
use super::run::{Run, SCANS};
use crate::Result;
use crate::app::Target;
use crate::dead_letter::DeadLetters;
use crate::feed::Position;
use crate::ledger::Origin;
use crate::records::{Cursor, budget};
use crate::source::SourceItem;
use crate::stage::{Batch, Table};
use crate::store::Segment;

pub(super) enum Source<'a> {
    Journal {
        fold: usize,
    },
    Table(&'a Table),
    #[cfg(feature = "cli")]
    Export(&'a Table, Box<super::export::Export>),
}

impl Source<'_> {
    /// Progress holds only for the source of this name.
    pub fn name(&self) -> &str {
        match self {
            Self::Journal { .. } => "journal",
            Self::Table(table) => &table.real_name,
            #[cfg(feature = "cli")]
            Self::Export(_, export) => &export.id,
        }
    }
}

impl<'a> Run<'a> {
    /// The source of one fold, or of some stages that read the same table.
    pub async fn open(&self, stages: &[&Stage]) -> Result<Source<'a>> {
        #[cfg(feature = "cli")]
        if let Some(location) = &self.options.export {
            return self.open_export(stages, location).await;
        }
        Ok(match stages[0].target {
            Target::Fold(fold) => Source::Journal { fold },
            Target::View(view) => Source::Table(self.parts.router.table_of(view)),
        })
    }

    #[cfg(feature = "cli")]
    async fn open_export(&self, stages: &[&Stage], location: &str) -> Result<Source<'a>> {
        use crate::registry::Flag;
        let Some(view) = stages[0].view() else {
            return Err(crate::Error::misuse("a fold is filled from its journal; leave out --from"));
        };
        let (upstream, table) = (self.parts.upstream, self.parts.router.table_of(view));
        let tables = upstream.tables()?;
        let key_names = upstream.env.retry(|| tables.key_names(&table.real_name)).await?;
        let export = super::export::Export::open(location, Some(&table.real_name), key_names).await?;
        for Stage { generation, .. } in stages {
            let flags =
                self.parts.registry.flags(*generation, &[Flag::Incomplete, Flag::NeedsRepair]).await?;
            export.check_age(*generation, flags.iter().filter_map(|seen| seen.record.as_ref()))?;
        }
        Ok(Source::Export(table, export.into()))
    }

    /// Takes this segment's pages, from where an earlier run stopped.
    pub async fn scan(&mut self, stages: &[&Stage], source: &mut Source<'_>) -> Result<()> {
        let (records, step) = (self.parts.records, scan_step(self.options.segment));
        let cursors = if let Source::Table(_) = source { SCANS as usize } else { 1 };
        for mut pass in Pass::resumed(records, stages, &step, source.name(), cursors).await? {
            (self.options.on_progress)(self.done + pass.done);
            while !pass.has_ended() {
                pass.done += self.take_page(source, &mut pass).await? as u64;
                pass.save(records).await?;
                (self.options.on_progress)(self.done + pass.done);
            }
            self.done += pass.done;
        }
        Ok(())
    }

    /// Gives how many items or streams the page had.
    async fn take_page(&self, source: &mut Source<'_>, pass: &mut Pass<'_>) -> Result<usize> {
        let (cursors, now) = (&mut pass.cursors, self.parts.records.env.now());
        let (table, time, items) = match source {
            Source::Journal { fold } => return self.take_streams(*fold, &mut cursors[0]).await,
            Source::Table(table) => (*table, now, self.read_table(table, cursors).await?),
            #[cfg(feature = "cli")]
            Source::Export(table, export) => (
                *table,
                export.time,
                export.next_page(self.options.segment, &mut cursors[0], budget::page_size()).await?,
            ),
        };
        let (views, mut batch) =
            (Vec::from_iter(pass.stages.iter().filter_map(|stage| stage.view())), Batch::default());
        for SourceItem { keys, item } in &items {
            let as_of = (Origin::Snapshot, Position::Snapshot);
            batch.add_item(
                self.parts.router.item_for_all(table, &views, keys, as_of, Some(item))?.known_at(time),
            );
        }
        self.commit(batch).await.map(|()| items.len())
    }

    async fn read_table(&self, table: &Table, cursors: &mut [Cursor]) -> Result<Vec<SourceItem>> {
        let (Segment { index, total }, most) = (self.options.segment, budget::page_size() / SCANS as usize);
        let mut scans = Vec::new();
        for (part, cursor) in (0..).zip(cursors) {
            let segment = Segment { index: index * SCANS + part, total: total * SCANS };
            scans.push(self.parts.upstream.scan(&table.real_name, segment, cursor, most));
        }
        Ok(try_join_all(scans).await?.into_iter().flatten().flatten().collect())
    }

    async fn take_streams(&self, index: usize, cursor: &mut Cursor) -> Result<usize> {
        let fold = &self.parts.router.app.folds[index];
        let mut streams = self.parts.upstream.streams(cursor).await?.unwrap_or_default();
        streams.retain(|stream| {
            fold.source(stream).is_some() && self.options.segment.holds(stream.to_text().as_bytes())
        });
        let discarded = DeadLetters(self.parts.records).discarded_versions(&fold.name).await?;
        for chunk in streams.chunks(budget::page_size()) {
            let mut batch = Batch::default();
            for stream in chunk {
                batch.catch_up(stream.clone(), discarded.get(stream).map_or(&[], Vec::as_slice));
            }
            self.commit(batch.for_folds(&[index])).await?;
        }
        Ok(streams.len())
    }
}
