//! Adds an app's projections to the registry, and flags those that start out incomplete.

use std::fmt;

use indexmap::IndexSet;

use super::router::Router;
use super::view_rows::ViewRows;
use crate::app::Target;
use crate::operator::Context;
use crate::outbox::Outbox;
use crate::plan::{Version, ViewDef};
use crate::projection::view_of;
use crate::records::{Cursor, Pause, Records, Stamp, Upstream, format};
use crate::registry::{Catalog, Declared, Flag, Registered, Registry, Role};
use crate::store::{Commit, Expect, Segment, Write};
use crate::{Error, Exposure, Result, replace};

/// A stream keeps its records for a day. An hour of that is left as a margin.
const STREAM_KEEPS_MS: i64 = 23 * 3600 * 1000;

#[derive(Clone, Copy)]
pub(crate) struct Registrar<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
    pub outbox: &'a Outbox,
}

/// Why a new projection may lack some of what its source has.
#[derive(Clone)]
pub(crate) enum Missed {
    StoreWasEmptied,
    EarlierChanges,
    TableHadItems,
    TableUnchecked(Error),
    JournalHadEvents,
    JournalUnchecked(Error),
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StoreWasEmptied => f.write_str("the store was emptied while it was in use"),
            Self::EarlierChanges => f.write_str("it was added after its table's first changes"),
            Self::TableHadItems => f.write_str("its table had items when it was added"),
            Self::TableUnchecked(error) => write!(f, "its table could not be checked for items: {error}"),
            Self::JournalHadEvents => f.write_str("its journal had events when it was added"),
            Self::JournalUnchecked(error) => {
                write!(f, "its journal could not be checked for events: {error}")
            }
        }
    }
}

impl Registrar<'_> {
    /// Checks the app's definitions against the store's, and adds those that this role may. A `catalog` that has
    /// just been read saves a request.
    pub async fn register(self, role: Role, catalog: Option<Catalog>) -> Result<()> {
        let mut catalog = match catalog {
            Some(catalog) => catalog,
            None => self.registry.catalog().await?,
        };
        self.registry.check_definitions(&catalog)?;
        if role != Role::Inspector {
            self.registry.adopt(&catalog);
            for exposure in self.router.app.exposures() {
                let is_dropped =
                    catalog.projections.get(&*exposure.name).is_some_and(|entry| entry.is_dropped);
                if !is_dropped || role != Role::Worker {
                    self.expose(&exposure).await?;
                }
            }
            catalog = self.add_missing(catalog, role, None).await?;
            // Another worker may have added a different definition meanwhile.
            self.registry.check_definitions(&catalog)?;
            catalog = self.with_replacement_begun(catalog).await?;
            catalog = self.with_reads_restored(catalog).await?;
            // A program that only reads rows may have no right to write.
            match self.registry.store_sql(&catalog).await {
                Err(error) if !error.is_transient() => tracing::warn!(%error, "the views' SQL is not stored"),
                stored => stored?,
            }
        }
        self.registry.adopt(&catalog);
        if role == Role::Inspector {
            return Ok(());
        }
        self.registry.flag_postponed_rows().await?;
        self.registry.flag_corrected_views().await
    }

    /// Lists the stages that are to replace others, and gives each the row that it has from the start.
    async fn with_replacement_begun(self, catalog: Catalog) -> Result<Catalog> {
        if !self.router.app.views.iter().any(ViewDef::is_new) {
            return Ok(catalog);
        }
        let catalog = replace::begin(self.registry).await?;
        for (view, state) in self.router.app.views.iter().zip(self.registry.adopt(&catalog)) {
            let rows = ViewRows::new(view, state);
            let Some(address) = rows.permanent_row()?.filter(|_| state.is_shadow) else { continue };
            let mut attempts = self.records.env.attempts(&address, Pause::Long);
            loop {
                let (stored, stamp) = (self.records.get_one(&address).await?, self.records.stamp());
                if stored.as_deref().and_then(format::generation_of) >= Some(state.generation) {
                    break;
                }
                let mut writes = self.permanent_row(rows, stamp).await?;
                for row in writes.iter_mut().filter(|write| write.address == address) {
                    row.expect = Expect::unchanged(stored.as_deref());
                }
                if self.records.commit(&writes, stamp.token).await? == Commit::Done {
                    break;
                }
                attempts.lost().await?;
            }
        }
        Ok(catalog)
    }

    /// While the catalog lacks what a stage reads, nobody flags the stage for changes that it misses.
    async fn with_reads_restored(self, catalog: Catalog) -> Result<Catalog> {
        let listed = self.router.app.views.iter().zip(self.registry.listed(&catalog));
        let stages = Vec::from_iter(listed.filter_map(|(view, listed)| {
            Some((
                view,
                listed.filter(|(_, entry)| view.is_derived() && entry.reads.is_empty())?.1.generation,
            ))
        }));
        if stages.is_empty() {
            return Ok(catalog);
        }
        for (_, generation) in &stages {
            self.registry.raise(*generation, Flag::Incomplete, "release 0.1 has used the store").await?;
        }
        let restore = |catalog: &mut Catalog| {
            for entry in catalog.projections.values_mut() {
                if let Some((view, _)) = stages.iter().find(|(_, generation)| *generation == entry.generation)
                {
                    entry.reads = view.stages_read();
                }
            }
            Ok((true, ()))
        };
        self.registry.update(restore).await?;
        self.registry.catalog().await
    }

    /// A store may go by the rows themselves in how it shows them, so this is repeated once there are rows.
    pub async fn expose_again(self, name: &str) -> Result<()> {
        let Some(exposure) = self.router.app.exposures().into_iter().find(|exposure| exposure.name == name)
        else {
            return Ok(());
        };
        self.expose(&exposure).await
    }

    /// A replacement is shown only once it has been switched in.
    async fn expose(self, exposure: &Exposure) -> Result<()> {
        let mut stages = self.router.app.views.iter().zip(self.registry.views());
        if stages.any(|(view, state)| {
            view.name == exposure.name && view.is_new() && (state.is_shadow || !state.is_registered())
        }) {
            return Ok(());
        }
        self.records.env.retry(|| self.records.store.expose(exposure)).await
    }

    /// Gives the catalog as it then is. With `missed`, every projection that is added is incomplete.
    pub(super) async fn add_missing(
        self,
        mut catalog: Catalog,
        role: Role,
        missed: Option<Missed>,
    ) -> Result<Catalog> {
        // A store that has been emptied has nothing left to replace.
        let is_added = |declared: &&Declared| match declared.version {
            Version::Only => true,
            Version::New { .. } => missed.is_some(),
            Version::Old { .. } => false,
        };
        for declared in self.registry.declared().iter().filter(is_added) {
            let may_replace =
                |old: &Registered| old.is_dropped && (role != Role::Worker || old.digest != declared.digest);
            let mut attempts = self.records.env.attempts("the registry", Pause::Long);
            while catalog.projections.get(&*declared.name).is_none_or(may_replace)
                && !catalog.has_only_replacement(view_of(&declared.name))
            {
                if self.add(declared, catalog, role, missed.clone()).await? != Commit::Done {
                    attempts.lost().await?;
                }
                catalog = self.registry.catalog().await?;
            }
        }
        Ok(catalog)
    }

    async fn add(
        self,
        declared: &Declared,
        mut catalog: Catalog,
        role: Role,
        missed: Option<Missed>,
    ) -> Result<Commit> {
        let Declared { name, target, definition, digest, .. } = declared;
        let view = if let Target::View(index) = *target { Some(&self.router.app.views[index]) } else { None };
        // A fold's checkpoints go by its name, so those left behind would pass for the new one's.
        if catalog.projections.get(&**name).is_some_and(|old| !old.is_view() && !old.is_swept) {
            return Err(Error::misuse(format_args!(
                "`{name}` is only half dropped; run `rowfold drop {name}` again"
            )));
        }
        let is_replayed_fold = role == Role::Replay && view.is_none();
        let missed =
            if missed.is_some() || is_replayed_fold { missed } else { self.would_miss(&catalog, view).await };
        let is_probed = if view.is_some() {
            self.upstream.tables.is_some()
        } else {
            self.upstream.journal.is_some() && !is_replayed_fold
        };

        let stamp = self.records.stamp();
        let generation = catalog.next_generation(stamp);
        let entry = Registered {
            generation,
            digest: digest.clone(),
            table: view.map(|view| view.table.to_string()),
            is_probed,
            keeps_expired: view.is_some_and(|view| view.input.keeps_expired),
            reads: view.map(ViewDef::stages_read).unwrap_or_default(),
            shares_extremes: view.is_some_and(|view| view.unshared_operator.is_some()),
            is_in_own_table: self.router.app.row_layout.is_some(),
            ..Registered::default()
        };
        let rows = view.map(|view| ViewRows::in_place(view, &entry));
        let readers: Vec<_> = catalog.readers_of(name).map(|(_, reader)| reader.generation).collect();
        catalog.projections.insert(name.to_string(), entry);
        // A name that could not be read may be a typo, and must not be held against later commands.
        if let Some(view) = view.filter(|_| is_probed && !matches!(missed, Some(Missed::TableUnchecked(_)))) {
            catalog
                .real_names
                .entry(view.table.to_string())
                .or_insert(self.router.real_name(&view.table).into());
        }

        let mut writes = vec![catalog.write(stamp)?, definition.write(name, stamp)?];
        if let Some(missed) = missed {
            writes.push(Flag::Incomplete.raise(generation, &missed.to_string(), stamp)?);
        }
        for reader in readers {
            writes.push(Flag::Incomplete.raise(
                reader,
                "a view that it reads was dropped and added again",
                stamp,
            )?);
        }
        if let Some(rows) = rows {
            writes.extend(self.permanent_row(rows, stamp).await?);
        }
        self.records.commit(&writes, stamp.token).await
    }

    /// The writes for the row that a view has even while its table is empty.
    async fn permanent_row(self, rows: ViewRows<'_>, stamp: Stamp) -> Result<Vec<Write>> {
        let Some(address) = rows.permanent_row()? else { return Ok(Vec::new()) };
        let empty =
            rows.operator().open(rows.view.permanent_key.as_ref().map_or(&[], |key| &key.parts), None)?;
        let output = empty.finish(&Context::without_counters(&address.row_key(), None))?;
        let side_state = rows.side_state(&address);
        let mut writes =
            Vec::from_iter(output.side_state.into_iter().map(|change| side_state.write(change, stamp)));
        let row = output.row.map(|row| Write::set(address, Some(rows.record(row, None, stamp))));
        writes.extend(self.outbox.with_effects(rows.view, Vec::from_iter(row)).await?);
        Ok(writes)
    }

    /// Why a view, or with `None` a fold, would start out incomplete.
    pub async fn would_miss(self, catalog: &Catalog, view: Option<&ViewDef>) -> Option<Missed> {
        let (views, Some(view)) = (&self.router.app.views, view) else { return self.probe_journal().await };
        let stages =
            views.iter().position(|own| own.name == view.name).map(|own| self.router.graph.upstream(own));
        let tables =
            IndexSet::<_>::from_iter(stages.into_iter().flatten().map(|stage| views[stage].table.clone()));
        if tables.iter().any(|table| catalog.feeds.contains_key(&**table)) {
            return Some(Missed::EarlierChanges);
        }
        for table in tables {
            if let Some(missed) = self.probe_table(&table).await {
                return Some(missed);
            }
        }
        None
    }

    /// Call this before a table's stream is read for the first time. The stream holds only the last day, so a
    /// projection that was added before that, or with no look at its source, may lack what the source has.
    pub async fn flag_those_older_than_the_stream(self, names: &[String], label: &str) -> Result<()> {
        let catalog = self.registry.catalog().await?;
        let oldest_kept = self.records.env.now().as_millisecond() - STREAM_KEEPS_MS;
        for entry in names.iter().filter_map(|name| catalog.find_live(name)) {
            let feeds = entry.table.as_ref().and_then(|table| catalog.feeds.get(table));
            let is_fed_already = feeds.is_some_and(|feeds| feeds.iter().any(|feed| feed == label));
            if is_fed_already || (entry.is_probed && entry.generation.cast_signed() > oldest_kept) {
                continue;
            }
            let missed = match &entry.table {
                Some(table) => self.probe_table(table).await,
                None => self.probe_journal().await,
            };
            if missed.is_some() {
                let reason = "its source had items before its stream was first read";
                self.registry.raise(entry.generation, Flag::Incomplete, reason).await?;
            }
        }
        Ok(())
    }

    async fn probe_table(self, table: &str) -> Option<Missed> {
        self.upstream.tables.as_ref()?;
        let mut cursor = Cursor::Start;
        match self.upstream.scan(self.router.real_name(table), Segment::WHOLE, &mut cursor, 1).await {
            Ok(page) => (!is_whole_and_empty(page, &cursor)).then_some(Missed::TableHadItems),
            Err(error) => Some(Missed::TableUnchecked(error)),
        }
    }

    async fn probe_journal(self) -> Option<Missed> {
        self.upstream.journal.as_ref()?;
        let mut cursor = Cursor::Start;
        match self.upstream.streams(&mut cursor).await {
            Ok(page) => (!is_whole_and_empty(page, &cursor)).then_some(Missed::JournalHadEvents),
            Err(error) => Some(Missed::JournalUnchecked(error)),
        }
    }
}

/// An empty page proves nothing if another follows it.
fn is_whole_and_empty<T>(page: Option<Vec<T>>, cursor: &Cursor) -> bool {
    page.is_none_or(|page| page.is_empty()) && *cursor == Cursor::End
}
