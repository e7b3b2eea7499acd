//! Groups inputs, plans their writes and commits them. docs/architecture.md has the map.

mod apply;
pub(crate) mod batch;
mod builder;
mod cache;
mod cells;
mod cost;
pub(crate) mod drive;
pub(crate) mod folds;
pub(crate) mod format;
pub(crate) mod io;
pub(crate) mod notes;
pub(crate) mod outbox;
mod pack;
pub(crate) mod reconcile;
mod register;
pub(crate) mod registry;
mod report;
mod route;
pub(crate) mod router;
mod turn;
pub(crate) mod views;
pub(crate) mod work;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub use builder::EngineBuilder;
pub use report::{CommandCounts, Counts, Outcome, Report, Verdict};

use crate::journal::Journal;
use crate::source::SourceTables;
use crate::store::Store;
use crate::{App, Error, Result, Text};

type Clock = Arc<dyn Fn() -> jiff::Timestamp + Send + Sync>;

/// Runs an [`App`]'s projections into a store. Any number of engines may share one store.
///
/// ```
/// use std::sync::Arc;
/// use rowfold::{App, Change, ChangeKind, Engine, Item, store::MemoryStore};
///
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> rowfold::Result<()> {
/// let app = App::new().sql("CREATE VIEW revenue AS SELECT sum(total) AS total FROM orders")?;
/// let engine = Engine::builder(app, Arc::new(MemoryStore::new())).start().await?;
///
/// let key = Item::new().with("id", "a");
/// let insert = Change::new(ChangeKind::Insert, key.clone(), "1")?.with_image(key.with("total", 30));
/// engine.apply_batch([insert.clone(), insert]).await.into_result()?;
///
/// assert_eq!(engine.rows("revenue").await?, [Item::new().with("total", 30)]);
/// # Ok(()) }
/// ```
pub struct Engine {
    pub(crate) app: Arc<App>,
    pub(crate) router: Arc<router::Router>,
    pub(crate) store: Arc<dyn Store>,
    pub(crate) journal: Option<Arc<dyn Journal>>,
    pub(crate) sources: Option<Arc<dyn SourceTables>>,
    pub(crate) on_poison: OnPoison,
    pub(crate) job_options: outbox::JobOptions,
    /// Whether its commits may yet be rolled back, so that nobody may be told of them.
    pub(crate) is_in_transaction: bool,
    pub(crate) folds_after_commands: bool,
    /// By aggregate and command.
    pub(crate) command_counts: Arc<Mutex<BTreeMap<(Text, &'static str), CommandCounts>>>,
    news: Mutex<outbox::News>,
    estimates_cost: bool,
    start: Start,
    clock: Clock,
    random: Mutex<fastrand::Rng>,
    cache: Mutex<cache::Cache>,
    heat: Mutex<turn::Heat>,
    generations: Mutex<Vec<u64>>,
    watermarks: Mutex<Vec<Option<i64>>>,
    no_views_until: Mutex<Option<tokio::time::Instant>>,
}

impl std::fmt::Debug for Engine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Engine").field("app", &self.app).finish_non_exhaustive()
    }
}

/// What to do with an input that fails every time. A transient failure is never poison.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnPoison {
    /// Report it as failed, so that it is delivered again and its shard waits.
    #[default]
    Halt,
    /// Store it with its error, and go on. Later events of its stream are stored behind it.
    Park,
}

impl std::str::FromStr for OnPoison {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().to_ascii_lowercase().as_str() {
            "halt" => Ok(Self::Halt),
            "park" => Ok(Self::Park),
            _ => Err(Error::misuse(format_args!("`{text}` is no poison policy; use `halt` or `park`"))),
        }
    }
}

/// Who is starting the engine, which decides what it may do to the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    /// Adds new projections, but none that was dropped.
    Worker,
    /// Adds whatever is missing.
    Operator,
    /// Likewise, and takes the feed for its tables' whole history.
    Replay,
    /// Writes nothing.
    Inspect,
}

impl Engine {
    /// Starts setting up an engine.
    pub fn builder(app: App, store: Arc<dyn Store>) -> EngineBuilder {
        EngineBuilder::new(app, store)
    }

    #[cfg(feature = "postgres")]
    pub(crate) fn postgres_store(&self) -> Option<&crate::store::PostgresStore> {
        (&*self.store as &dyn std::any::Any).downcast_ref()
    }

    /// The same projections on another store and journal, with nothing cached.
    #[cfg(feature = "postgres")]
    pub(crate) fn fork(&self, store: Arc<dyn Store>, journal: Option<Arc<dyn Journal>>) -> Self {
        Self {
            app: self.app.clone(),
            router: self.router.clone(),
            store,
            journal,
            command_counts: self.command_counts.clone(),
            sources: self.sources.clone(),
            clock: self.clock.clone(),
            random: fastrand::Rng::with_seed(self.stamp().token.0).into(),
            cache: cache::Cache::new(0).into(),
            heat: turn::Heat::new().into(),
            generations: self.generations().into(),
            watermarks: self.watermarks().into(),
            no_views_until: Mutex::default(),
            news: Mutex::default(),
            is_in_transaction: true,
            ..*self
        }
    }

    pub(crate) fn journal(&self) -> Result<&dyn Journal> {
        self.journal
            .as_deref()
            .ok_or_else(|| Error::misuse("this needs the journal; give its URL with --events"))
    }

    pub(crate) fn sources(&self) -> Result<&dyn SourceTables> {
        let message = "this needs to read the view's table in DynamoDB; name it with --source NAME=TABLE";
        self.sources.as_deref().ok_or_else(|| Error::misuse(message))
    }
}
