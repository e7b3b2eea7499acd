//! What the page shows. `dev` replaces it at each save.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use serde::Serialize;

use crate::cli::price::Price;
use crate::cli::session::stages_in;
use crate::inspect::Running;
use crate::{Engine, Error, Result};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    Dev,
    Ui,
}

pub(crate) struct Site {
    pub(super) mode: Mode,
    pub(super) store: String,
    pub(super) views_file: PathBuf,
    shown: Mutex<Arc<Shown>>,
}

#[derive(Clone)]
pub(crate) struct Shown {
    pub engine: Arc<Engine>,
    pub problem: Option<Problem>,
    pub warnings: Vec<Warning>,
    /// What each view has cost on the sample.
    pub prices: BTreeMap<String, Price>,
    /// It goes up whenever anything may have changed.
    pub revision: u64,
    running: Arc<tokio::sync::Mutex<Option<Compiled>>>,
}

/// The generations that the store had, and its views as they then were.
type Compiled = (Vec<u64>, Arc<Running>);

/// Why the saved SQL does not run.
#[derive(Clone, Serialize)]
pub(crate) struct Problem {
    pub message: String,
    /// These count from 1.
    pub line: Option<usize>,
    pub column: Option<usize>,
    /// The text of that line.
    pub source: Option<String>,
}

#[derive(Clone, Serialize)]
pub(crate) struct Warning {
    pub view: Option<String>,
    pub message: String,
}

impl Problem {
    /// An error in SQL starts with its file, its line and its column.
    pub fn new(error: &Error, file: &Path, text: &str) -> Self {
        let message = error.to_string();
        let place = message.strip_prefix(&format!("{}: line ", file.display())).and_then(|rest| {
            let (line, column) = rest.split_once(':')?.0.split_once(", column ")?;
            line.parse::<usize>().ok().zip(column.parse().ok())
        });
        let source = place.and_then(|(line, _)| text.lines().nth(line.checked_sub(1)?)).map(Into::into);
        Self { message, line: place.map(|(line, _)| line), column: place.map(|(_, column)| column), source }
    }
}

impl Warning {
    pub fn of(view: &str, message: String) -> Self {
        Self { view: Some(view.into()), message }
    }
}

impl Shown {
    pub fn new(engine: Arc<Engine>) -> Self {
        Self {
            engine,
            problem: None,
            warnings: Vec::new(),
            prices: BTreeMap::new(),
            revision: 0,
            running: Arc::default(),
        }
    }
}

impl Site {
    pub fn new(mode: Mode, store: String, views_file: PathBuf, shown: Shown) -> Arc<Self> {
        Arc::new(Self { mode, store, views_file, shown: Mutex::new(shown.into()) })
    }

    pub fn shown(&self) -> Arc<Shown> {
        self.shown.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn update(&self, change: impl FnOnce(&mut Shown)) {
        let mut shared = self.shown.lock().unwrap_or_else(PoisonError::into_inner);
        let (revision, shown) = (shared.revision + 1, Arc::make_mut(&mut shared));
        change(shown);
        shown.revision = revision;
    }

    /// The store's SQL is compiled again only when a view has come, gone or been replaced.
    pub(super) async fn running(&self, shown: &Shown) -> Result<Arc<Running>> {
        let catalog = shown.engine.registry.catalog().await?;
        let names =
            Vec::from_iter(catalog.live().filter(|(name, _)| crate::projection::replaced_by(name).is_none()));
        let generations = Vec::from_iter(names.iter().map(|(_, entry)| entry.generation));
        let mut known = shown.running.lock().await;
        if let Some((_, running)) = known.as_ref().filter(|(then, _)| *then == generations) {
            return Ok(running.clone());
        }
        let running =
            Arc::new(Running::load(&shown.engine.records, |_| true, || stages_in(&self.views_file)).await?);
        *known = Some((generations, running.clone()));
        Ok(running)
    }
}
