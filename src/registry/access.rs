//! Reads and changes the catalog, and remembers what it last said of the app's views.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

use super::catalog::{Catalog, Definition, Registered};
use super::role::Role;
use crate::app::{Target, unknown_projection};
use crate::plan::{Version, ViewDef};
use crate::projection::{is_hidden, next_of, view_of};
use crate::records::{Pause, Records, format};
use crate::value::hex_hash;
use crate::{App, Error, Result, Text};

/// An app of folds alone pays for no read with each batch. It looks this often for views that it lacks.
const LOOK_FOR_VIEWS: Duration = Duration::from_secs(30);

pub(crate) struct Registry {
    /// On the store itself, with no fences.
    pub records: Records,
    pub app: Arc<App>,
    pub role: Role,
    declared: Arc<[Declared]>,
    /// In the order of the app's views.
    views: Mutex<Vec<ViewState>>,
    /// The store's derived stages, by the same catalog: each one's generation, and what it reads.
    pub(super) readers: Mutex<Vec<(u64, Vec<String>)>>,
    no_views_until: Mutex<Option<Instant>>,
    runs_old_stages: AtomicBool,
}

/// One of the app's projections, as it would be registered.
pub(crate) struct Declared {
    pub name: Text,
    pub target: Target,
    pub definition: Definition,
    pub digest: String,
    pub version: Version,
}

/// What the catalog last said of one of the app's views.
#[derive(Clone, Copy, Default)]
pub(crate) struct ViewState {
    /// No slot or row has the generation of a view that is not [registered](Self::is_registered).
    pub generation: u64,
    /// In epoch microseconds.
    pub watermark: Option<i64>,
    /// Whether it is listed as a replacement, and keeps its rows in the shadow of those that readers see.
    pub is_shadow: bool,
    /// See [`Registered::shares_extremes`].
    pub shares_extremes: bool,
}

impl ViewState {
    /// False if the store does not have the view, or has dropped it.
    pub fn is_registered(self) -> bool {
        self.generation != 0
    }
}

impl Declared {
    fn all(app: &App) -> Arc<[Self]> {
        let declare = |name: &Text, target, columns: &Option<Vec<Text>>, definition: Definition| {
            let columns = columns.as_ref().map(|names| names.iter().map(Text::to_string).collect());
            let digest = hex_hash(definition.text.as_bytes());
            let version =
                if let Target::View(index) = target { app.views[index].version } else { Version::Only };
            Self {
                name: name.clone(),
                target,
                digest,
                version,
                definition: Definition { columns, ..definition },
            }
        };
        let folds = app.folds.iter().enumerate().map(|(index, fold)| {
            let text = fold.definition();
            declare(
                &fold.name,
                Target::Fold(index),
                &fold.columns,
                Definition { text, ..Definition::default() },
            )
        });
        let views = app.views.iter().enumerate().map(|(index, view)| {
            let (ranking, series) = (view.schema.ranking.clone(), view.schema.series.clone());
            let correction = Some(view.correction).filter(|correction| *correction > 0);
            let definition = Definition {
                text: view.definition.clone(),
                columns: None,
                ranking,
                series,
                correction,
                reads: view.stages_read(),
                is_mixed: false,
            };
            declare(&view.name, Target::View(index), &view.schema.columns, definition)
        });
        folds.chain(views).collect()
    }
}

impl Registry {
    pub fn new(records: Records, app: Arc<App>, role: Role) -> Self {
        let (declared, views) = (Declared::all(&app), vec![ViewState::default(); app.views.len()].into());
        Self {
            records,
            app,
            role,
            declared,
            views,
            readers: Mutex::default(),
            no_views_until: Mutex::default(),
            runs_old_stages: true.into(),
        }
    }

    /// The same registry, reached through other records.
    pub fn through(&self, records: Records) -> Self {
        let (app, declared, views) = (self.app.clone(), self.declared.clone(), self.views().into());
        Self {
            records,
            app,
            role: self.role,
            declared,
            views,
            readers: Mutex::default(),
            no_views_until: Mutex::default(),
            runs_old_stages: true.into(),
        }
    }

    pub fn declared(&self) -> &[Declared] {
        &self.declared
    }

    /// Each of the app's stages, as it would be registered.
    pub fn stages(&self) -> impl Iterator<Item = (&ViewDef, &Declared)> {
        self.app.views.iter().zip(&self.declared[self.app.folds.len()..])
    }

    /// Leaves the definitions that are being replaced as they are from now on.
    #[cfg(feature = "lambda")]
    pub fn stop_old_stages(&self) {
        self.runs_old_stages.store(false, Relaxed);
        let mut states = self.lock_views();
        states[self.app.own_stages().count()..].fill(ViewState::default());
    }

    pub async fn catalog(&self) -> Result<Catalog> {
        Catalog::stored(&self.records).await
    }

    /// Changes the catalog, again after each lost race. `change` gives whether it must be written, and a
    /// result.
    pub async fn update<T>(&self, mut change: impl FnMut(&mut Catalog) -> Result<(bool, T)>) -> Result<T> {
        let swap = |stored, stamp| {
            let mut catalog = Catalog::read(stored)?;
            let (is_changed, result) = change(&mut catalog)?;
            let writes = if is_changed { vec![catalog.write(stamp)?] } else { Vec::new() };
            Ok((writes, (catalog, result)))
        };
        let (catalog, result) =
            self.records.compare_and_swap(&Catalog::address(), ("the registry", Pause::Long), swap).await?;
        self.adopt(&catalog);
        Ok(result)
    }

    /// Without the layout, a program would take the table's other items for rows that were written by hand, and
    /// delete them.
    pub fn check_row_layout(&self, catalog: &Catalog) -> Result<()> {
        match catalog.fold_in_own_table().filter(|_| self.app.row_layout.is_none()) {
            Some(name) => Err(Error::misuse(format_args!(
                "`{name}` has its rows among other items; use the program that has its row layout"
            ))),
            None => Ok(()),
        }
    }

    /// Refuses a definition that differs from the one that the store has under the same name.
    pub fn check_definitions(&self, catalog: &Catalog) -> Result<()> {
        self.check_row_layout(catalog)?;
        for Declared { name, digest, version, .. } in self.declared() {
            let twin = catalog.live().find(|(other, _)| other.eq_ignore_ascii_case(name));
            let differs = |entry: &Registered| *version == Version::Only && entry.digest != *digest;
            if twin.is_some_and(|(other, entry)| other != name || differs(entry)) {
                return Err(other_definition(view_of(name)));
            }
        }
        Ok(())
    }

    /// The definition that a projection's rows are by: the app's, unless that is a replacement or there is none.
    pub async fn definition(&self, name: &str) -> Result<Definition> {
        let own = self.declared.iter().find(|declared| declared.name == name);
        if let Some(declared) = own.filter(|declared| declared.version == Version::Only) {
            return Ok(declared.definition.clone());
        }
        let catalog = self.catalog().await?;
        let is_mixed = catalog.has_only_replacement(name);
        let listed = if is_mixed { next_of(name) } else { name.into() };
        let address = Definition::address(&listed);
        match (self.records.get_one(&address).await?, own) {
            (Some(record), _) if catalog.find_live(&listed).is_some() => {
                Ok(Definition { is_mixed, ..format::decode(&address, &record)? })
            }
            (_, Some(declared)) => Ok(declared.definition.clone()),
            _ => Err(unknown_projection(
                name,
                self.app.names().chain(catalog.live().map(|(name, _)| name).filter(|name| !is_hidden(name))),
            )),
        }
    }

    /// For each of the app's stages that the catalog has: the name that it is listed under, and its entry.
    pub fn listed<'c>(&self, catalog: &'c Catalog) -> Vec<Option<(&'c str, &'c Registered)>> {
        let find = |name: &str, digest: &str| {
            let (name, entry) = catalog.projections.get_key_value(name)?;
            (!entry.is_dropped && entry.digest == digest).then_some((&**name, entry))
        };
        let stages = || self.stages().map(|(_, declared)| declared);
        let mut new = stages().filter(|stage| matches!(stage.version, Version::New { .. }));
        // The stages of a replacement read each other, so a worker runs all of them or none.
        let are_shadows = new.all(|stage| find(&next_of(&stage.name), &stage.digest).is_some());
        let of_stage = |Declared { name, digest, version, .. }: &Declared| match *version {
            Version::Only => find(name, digest),
            Version::New { .. } if are_shadows => find(&next_of(name), digest),
            Version::New { replaces } => find(name, digest).filter(|(_, entry)| entry.generation != replaces),
            Version::Old { .. } if !self.runs_old_stages.load(Relaxed) => None,
            Version::Old { generation } => {
                find(name, digest).filter(|(_, entry)| entry.generation == generation)
            }
        };
        stages().map(of_stage).collect()
    }

    fn lock_views(&self) -> MutexGuard<'_, Vec<ViewState>> {
        self.views.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The app's views, by the last catalog that was [adopted](Self::adopt).
    pub fn views(&self) -> Vec<ViewState> {
        self.lock_views().clone()
    }

    /// Remembers what a catalog says of the app's views, and gives that.
    pub fn adopt(&self, catalog: &Catalog) -> Vec<ViewState> {
        for fold in &self.app.folds {
            catalog
                .projections
                .get(&*fold.name)
                .iter()
                .for_each(|entry| fold.registered_at.set(entry.generation));
        }
        let mut views = self.lock_views();
        let readers = catalog.live().filter(|(_, entry)| !entry.reads.is_empty());
        *self.readers.lock().unwrap_or_else(PoisonError::into_inner) =
            readers.map(|(_, entry)| (entry.generation, entry.reads.clone())).collect();
        for ((state, listed), view) in views.iter_mut().zip(self.listed(catalog)).zip(&self.app.views) {
            let (name, generation) =
                listed.map_or((&*view.name, 0), |(name, entry)| (name, entry.generation));
            // Batches share an engine, and a slow one may bring an older catalog. A watermark must not go
            // back.
            let known = state.watermark.filter(|_| state.generation == generation);
            let watermark = catalog.projections.get(name).and_then(|entry| entry.watermark.max(known));
            let shares_extremes = listed.is_some_and(|(_, entry)| entry.shares_extremes);
            *state = ViewState { generation, watermark, is_shadow: view.name != name, shares_extremes };
        }
        views.clone()
    }

    /// The time before which a view's state has expired, by the catalog as it is now.
    pub async fn current_horizon(&self, view: usize) -> Result<Option<i64>> {
        if self.app.views[view].has_retention() {
            self.adopt(&self.catalog().await?);
        }
        Ok(self.app.views[view].horizon(self.lock_views()[view].watermark))
    }

    /// Whether the app or the store has a view. If neither does, a batch need not be checked against the
    /// catalog.
    pub async fn has_views(&self) -> Result<bool> {
        let (now, no_views_until) =
            (Instant::now(), || self.no_views_until.lock().unwrap_or_else(PoisonError::into_inner));
        if !self.app.views.is_empty() {
            return Ok(true);
        }
        if no_views_until().is_some_and(|until| now < until) {
            return Ok(false);
        }
        let has_views = self.catalog().await?.live().any(|(_, entry)| entry.is_view());
        *no_views_until() = (!has_views).then(|| now + LOOK_FOR_VIEWS);
        Ok(has_views)
    }
}

pub(crate) fn other_definition(name: &str) -> Error {
    Error::misuse(format_args!(
        "the store has a different definition of `{name}`, and its rows were made by that. To change a SQL view \
        in place, write CREATE OR REPLACE VIEW. Or add the new one under a new name, backfill it and switch your \
        readers; or `rowfold drop {name}` and start it again"
    ))
}
