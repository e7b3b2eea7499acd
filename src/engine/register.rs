//! Checks an app's definitions against the registry, and adds those that are new.

use std::sync::PoisonError;

use sha2::{Digest, Sha256};

use super::io::contended;
use super::registry::{Catalog, Definition, Flaw, Registered, mark};
use super::views::OpenRow;
use super::views::annex::{Annex, write_of};
use super::{Engine, Start, format};
use crate::projection::ViewDef;
use crate::store::{Address, Commit, Expect, Segment, Write};
use crate::value::RowKey;
use crate::{Error, Result, Text};

const UNCHECKED: &str = "its table could not be checked for items";

/// One of the app's projections, as the registry sees it.
struct Own<'a> {
    name: &'a str,
    view: Option<usize>,
    definition: Definition,
    digest: String,
}

impl Engine {
    fn own(&self) -> impl Iterator<Item = Own<'_>> {
        let folds = self
            .app
            .folds
            .iter()
            .map(|fold| (None, format!("(fold (keyed-by-stream {}))", fold.keyed_by_stream)));
        let views =
            self.app.views.iter().enumerate().map(|(index, view)| (Some(index), view.definition.clone()));
        self.app.columns().zip(folds.chain(views)).map(|((name, columns), (view, text))| Own {
            name,
            view,
            digest: Sha256::digest(&text).iter().take(16).map(|byte| format!("{byte:02x}")).collect(),
            definition: Definition {
                text,
                columns: columns.map(|names| names.iter().map(Text::to_string).collect()),
                ranking: view.and_then(|view| self.app.views[view].ranking.clone()),
                series: view.and_then(|view| self.app.views[view].series.clone()),
            },
        })
    }

    /// Refuses a definition that differs from the one the store has under the same name.
    pub(crate) fn check_definitions(&self, catalog: &Catalog) -> Result<()> {
        for Own { name, digest, .. } in self.own() {
            let twin = catalog.live().find(|(other, _)| other.eq_ignore_ascii_case(name));
            if twin.is_some_and(|(other, entry)| other != name || entry.digest != digest) {
                return Err(Error::misuse(format_args!(
                    "the store has a different definition of `{name}`, and its rows were made by that. Add the new one \
                     under a new name, backfill it and switch your readers; or `rowfold drop {name}` and start it again"
                )));
            }
        }
        Ok(())
    }

    /// Each view's generation. Zero for one that the store does not have, or has dropped.
    pub(crate) fn generations(&self) -> Vec<u64> {
        self.generations.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Each view's watermark, in epoch microseconds, as this engine last saw it.
    pub(crate) fn watermarks(&self) -> Vec<Option<i64>> {
        self.watermarks.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The app's definition of a projection, or else the store's.
    pub(crate) async fn definition(&self, name: &str) -> Result<Definition> {
        if let Some(own) = self.own().find(|own| own.name == name) {
            return Ok(own.definition);
        }
        let (catalog, address) = (self.catalog().await?, Definition::address(name));
        match self.get_one(&address).await?.filter(|_| catalog.live().any(|(known, _)| known == name)) {
            Some(record) => format::decode(&address, &record),
            None => Err(super::registry::unknown(
                name,
                self.app.names().chain(catalog.live().map(|(name, _)| name)),
            )),
        }
    }

    pub(crate) fn adopt(&self, catalog: &Catalog) -> Vec<u64> {
        let generation = |own: Own<'_>| {
            let entry = catalog
                .projections
                .get(own.name)
                .filter(|entry| !entry.is_dropped && entry.digest == own.digest);
            entry.map_or(0, |entry| entry.generation)
        };
        let generations: Vec<_> = self.own().filter(|own| own.view.is_some()).map(generation).collect();
        let mut known = self.generations.lock().unwrap_or_else(PoisonError::into_inner);
        let mut watermarks = self.watermarks.lock().unwrap_or_else(PoisonError::into_inner);
        // Batches share an engine, and a slow one may bring an older catalog than another has.
        let watermark = |(index, view): (usize, &ViewDef)| {
            let seen = watermarks.get(index).filter(|_| known.get(index) == generations.get(index));
            catalog.projections.get(&*view.name)?.watermark.max(seen.copied().flatten())
        };
        *watermarks = self.app.views.iter().enumerate().map(watermark).collect();
        known.clone_from(&generations);
        generations
    }

    pub(crate) async fn register(&self, start: Start) -> Result<()> {
        let mut catalog = self.catalog().await?;
        self.check_definitions(&catalog)?;
        if start != Start::Inspect {
            for exposure in self.app.exposures() {
                let name = &*exposure.name;
                if start != Start::Worker
                    || catalog.projections.get(name).is_none_or(|entry| !entry.is_dropped)
                {
                    self.retry(|| self.store.expose(&exposure)).await?;
                }
            }
            catalog = self.add_missing(catalog, start, None).await?;
            self.check_definitions(&catalog)?;
        }
        self.adopt(&catalog);
        Ok(())
    }

    /// Adds the projections that the catalog lacks. `lost` says why they cannot be complete.
    pub(super) async fn add_missing(
        &self,
        mut catalog: Catalog,
        start: Start,
        lost: Option<&str>,
    ) -> Result<Catalog> {
        for own in self.own() {
            let is_missing = |catalog: &Catalog| {
                catalog
                    .projections
                    .get(own.name)
                    .is_none_or(|old| old.is_dropped && (start != Start::Worker || old.digest != own.digest))
            };
            let mut attempts = self.attempts();
            while is_missing(&catalog) {
                let attempt = attempts.next().ok_or_else(|| contended("the registry"))?;
                if !self.add(&own, catalog, start, lost).await? {
                    self.pause(attempt).await;
                }
                catalog = self.catalog().await?;
            }
        }
        Ok(catalog)
    }

    async fn add(
        &self,
        own: &Own<'_>,
        mut catalog: Catalog,
        start: Start,
        lost: Option<&str>,
    ) -> Result<bool> {
        let view = own.view.map(|view| &self.app.views[view]);
        // A fold's slots go by its name, so those left behind would pass for the new one's.
        if catalog.projections.get(own.name).is_some_and(|old| old.table.is_none() && !old.is_swept) {
            return Err(Error::misuse(format_args!(
                "`{0}` is only half dropped; run `rowfold drop {0}` again",
                own.name
            )));
        }
        let missed = match lost {
            Some(reason) => Some(reason.to_owned()),
            None if start == Start::Replay && view.is_none() => None,
            None => self.would_miss(&catalog, view).await,
        };
        let stamp = self.stamp();
        let after_all = catalog.projections.values().map(|entry| entry.generation + 1).max().unwrap_or(1);
        let generation = after_all.max(stamp.now.as_millisecond().max(0).cast_unsigned());
        let is_probed = if view.is_some() {
            self.sources.is_some()
        } else {
            self.journal.is_some() && start != Start::Replay
        };
        let table = view.map(|view| view.table.to_string());
        catalog.projections.insert(
            own.name.into(),
            Registered {
                generation,
                digest: own.digest.clone(),
                table,
                is_probed,
                keeps_expired: view.is_some_and(|view| view.keep_expired),
                ..Registered::default()
            },
        );

        if let Some(view) =
            view.filter(|_| is_probed && missed.as_ref().is_none_or(|why| !why.starts_with(UNCHECKED)))
        {
            catalog
                .real_names
                .entry(view.table.to_string())
                .or_insert(self.router.real_name(&view.table).into());
        }
        let definition = format::encode(stamp, "definitions", &own.definition)?;
        let mut writes = vec![
            catalog.write(stamp)?,
            Write::put(Definition::address(own.name), Expect::Anything, definition),
        ];
        writes.extend(missed.map(|reason| mark(generation, Flaw::Incomplete, &reason, stamp)).transpose()?);
        if let Some(view) = view.filter(|view| view.always_has_row) {
            let address = Address::row(RowKey::new(&view.name, &[], Some(0))?);
            let (row, closed) = OpenRow::empty(view, &[])?.close(&|_| 0)?;
            writes.extend(
                Annex { view, generation, row: &address }
                    .changes(&closed, None, stamp)
                    .into_iter()
                    .map(write_of),
            );
            let row = row.map(|row| row.into_record(view, generation, None, stamp));
            let row = row.map(|row| Write::put(address, Expect::Anything, row));
            writes.extend(self.announced(&view.name, row.into_iter().collect()).await?);
        }
        Ok(self.send(&writes, stamp.token).await? == Commit::Done)
    }

    /// Why a view, or with `None` a fold, would start out incomplete.
    pub(crate) async fn would_miss(&self, catalog: &Catalog, view: Option<&ViewDef>) -> Option<String> {
        match view {
            Some(view) if catalog.feeds.contains_key(&*view.table) => {
                Some("it was added after its table's first changes".into())
            }
            Some(view) => self.probe_table(&view.table).await,
            None => self.probe_journal().await,
        }
    }

    /// Before a stream is read for the first time. It holds only the last day, so a projection that
    /// was added before that, or with no look at its source, may lack what the source has.
    #[cfg(feature = "cli")]
    pub(crate) async fn doubt_early_starters(&self, names: &[String], label: &str) -> Result<()> {
        let (catalog, yesterday) = (self.catalog().await?, self.now().as_millisecond() - 23 * 3600 * 1000);
        for (_, entry) in catalog.live().filter(|(name, _)| names.iter().any(|fed| fed == name)) {
            let is_fed = entry
                .table
                .iter()
                .filter_map(|table| catalog.feeds.get(table))
                .flatten()
                .any(|feed| feed == label);
            let has_history = match &entry.table {
                _ if is_fed || (entry.is_probed && entry.generation.cast_signed() > yesterday) => false,
                Some(table) => self.probe_table(table).await.is_some(),
                None => self.probe_journal().await.is_some(),
            };
            if has_history {
                self.set_mark(
                    entry.generation,
                    Flaw::Incomplete,
                    "its source had items before its stream was first read",
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn probe_table(&self, table: &str) -> Option<String> {
        let (sources, real_name) = (self.sources.as_ref()?, self.router.real_name(table));
        match self.retry(|| sources.scan(real_name, Segment::WHOLE, None, 1)).await {
            Ok(page) if page.items.is_empty() && page.next.is_none() => None,
            Ok(_) => Some("its table had items when it was added".into()),
            Err(error) => Some(format!("{UNCHECKED}: {error}")),
        }
    }

    async fn probe_journal(&self) -> Option<String> {
        let journal = self.journal.as_ref()?;
        match self.retry(|| journal.streams(None)).await {
            Ok(page) if page.items.is_empty() && page.next.is_none() => None,
            Ok(_) => Some("its journal had events when it was added".into()),
            Err(error) => Some(format!("its journal could not be checked for events: {error}")),
        }
    }
}
