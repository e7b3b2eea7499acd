//! Keeps a worker and the registry in step: at start, and after each batch.

use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;

use indexmap::IndexMap;
use sha2::{Digest, Sha256};

use super::io::contended;
use super::registry::{Catalog, Definition, Flaw, Registered, mark};
use super::views::OpenRow;
use super::{Engine, Start, format};
use crate::projection::ViewDef;
use crate::store::{Address, Commit, Expect, Segment, Write};
use crate::value::RowKey;
use crate::{Error, Result, Text};

/// The reason on a mark that a worker left because it lacks the view.
pub(crate) const LACKED: &str = "a deployment that lacks this view has taken changes from its table";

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

    pub(crate) fn adopt(&self, catalog: &Catalog) -> Vec<u64> {
        let generation = |own: Own<'_>| {
            let entry = catalog
                .projections
                .get(own.name)
                .filter(|entry| !entry.is_dropped && entry.digest == own.digest);
            entry.map_or(0, |entry| entry.generation)
        };
        let generations: Vec<_> = self.own().filter(|own| own.view.is_some()).map(generation).collect();
        self.generations.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&generations);
        generations
    }

    pub(super) async fn register(&self, start: Start) -> Result<()> {
        let mut catalog = self.catalog().await?;
        self.check_definitions(&catalog)?;
        if start != Start::Inspect {
            for (name, columns) in self.app.columns() {
                if start != Start::Worker
                    || catalog.projections.get(name).is_none_or(|entry| !entry.is_dropped)
                {
                    self.retry(|| self.store.expose(name, columns)).await?;
                }
            }
            catalog = self.add_missing(catalog, start, None).await?;
            self.check_definitions(&catalog)?;
        }
        self.adopt(&catalog);
        Ok(())
    }

    /// Adds the projections that the catalog lacks. `lost` says why they cannot be complete.
    async fn add_missing(&self, mut catalog: Catalog, start: Start, lost: Option<&str>) -> Result<Catalog> {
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
        let missed = match lost {
            Some(reason) => Some(reason.to_owned()),
            None if start == Start::Replay && view.is_none() => None,
            None => self.would_miss(&catalog, view).await,
        };
        let stamp = self.stamp();
        let after_all = catalog.projections.values().map(|entry| entry.generation + 1).max().unwrap_or(1);
        let generation = after_all.max(stamp.now.as_millisecond().max(0).cast_unsigned());
        let table = view.map(|view| view.table.to_string());
        catalog.projections.insert(
            own.name.into(),
            Registered { generation, digest: own.digest.clone(), table, is_dropped: false },
        );

        let definition = format::encode(stamp, "definitions", &own.definition)?;
        let mut writes = vec![
            catalog.write(stamp)?,
            Write::put(Definition::address(own.name), Expect::Anything, definition),
        ];
        writes.extend(missed.map(|reason| mark(generation, Flaw::Incomplete, &reason, stamp)).transpose()?);
        if let Some(view) = view.filter(|view| view.always_has_row) {
            let address = Address::row(RowKey::new(&view.name, &[], Some(0))?);
            let row =
                OpenRow::empty(view, &[])?.close()?.map(|row| row.into_record(view, generation, None, stamp));
            writes.extend(row.map(|row| Write::put(address, Expect::Anything, row)));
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

    async fn probe_table(&self, table: &str) -> Option<String> {
        let (sources, real_name) = (self.sources.as_ref()?, self.router.real_name(table));
        match self.retry(|| sources.scan(real_name, Segment::WHOLE, None, 1)).await {
            Ok(page) if page.items.is_empty() && page.next.is_none() => None,
            Ok(_) => Some("its table had items when it was added".into()),
            Err(error) => Some(format!("its table could not be checked for items: {error}")),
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

    /// An app of folds alone reads the registry once, to learn whether the store has views that it lacks.
    pub(super) async fn watches_registry(&self) -> Result<bool> {
        if self.app.views.is_empty() && !self.has_looked_for_views.load(Relaxed) {
            self.store_has_views
                .store(self.catalog().await?.live().any(|(_, entry)| entry.table.is_some()), Relaxed);
            self.has_looked_for_views.store(true, Relaxed);
        }
        Ok(!self.app.views.is_empty() || self.store_has_views.load(Relaxed))
    }

    /// Runs after a batch is committed and before it is acknowledged. `used` are the generations that
    /// the batch was committed under.
    pub(super) async fn reconcile<F: AsRef<[Text]>, S>(
        &self,
        feeds: &IndexMap<Text, F, S>,
        used: &[u64],
    ) -> Result<()> {
        for attempt in self.attempts() {
            let mut catalog = self.catalog().await?;
            if self.app.views.iter().any(|view| !catalog.projections.contains_key(&*view.name))
                && self.start != Start::Inspect
            {
                catalog = self
                    .add_missing(catalog, Start::Worker, Some("the store was emptied while it was in use"))
                    .await?;
            }
            let now = self.adopt(&catalog);
            if now.iter().zip(used).any(|(now, used)| *now != 0 && now != used) {
                self.cache().clear();
                return Err(Error::unavailable(
                    "the store's views changed during this batch; deliver it again",
                ));
            }
            let before = catalog.feeds.clone();
            for (table, seen) in feeds {
                let known = catalog.feeds.entry(table.to_string()).or_default();
                let (count, unknown) = (known.len(), seen.as_ref().iter().filter(|feed| !feed.is_empty()));
                known.extend(
                    unknown.map(Text::to_string).filter(|feed| !known.contains(feed)).collect::<Vec<_>>(),
                );
                let has_switched = known.len() > count.max(1);
                for (name, Registered { generation, .. }) in catalog.views_of(table) {
                    if !used.contains(generation) {
                        tracing::warn!(
                            view = name,
                            "this deployment lacks a view of its table; the view is now incomplete"
                        );
                        self.set_mark(*generation, Flaw::Incomplete, LACKED).await?;
                    }
                    if has_switched {
                        let reason =
                            "its table has a new stream, and changes may have been lost between the two";
                        self.set_mark(*generation, Flaw::NeedsRepair, reason).await?;
                    }
                }
            }
            // This write also settles a race with a view being added: one of the two sees the other.
            let stamp = self.stamp();
            if catalog.feeds == before
                || self.send(&[catalog.write(stamp)?], stamp.token).await? == Commit::Done
            {
                return Ok(());
            }
            self.pause(attempt).await;
        }
        Err(contended("the registry"))
    }
}
