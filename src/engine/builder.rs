use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use super::cache::Cache;
use super::outbox::JobOptions;
use super::router::{Router, Table};
use super::turn::Heat;
use super::{Clock, Engine, OnPoison, Start};
use crate::journal::Journal;
use crate::source::SourceTables;
use crate::store::Store;
use crate::{App, Error, Result, Text};

const DEFAULT_CACHE_BYTES: usize = 8 << 20;

/// Sets up an [`Engine`].
#[must_use]
pub struct EngineBuilder {
    app: App,
    store: Arc<dyn Store>,
    journal: Option<Arc<dyn Journal>>,
    sources: Option<Arc<dyn SourceTables>>,
    bindings: Vec<(Text, Text)>,
    on_poison: OnPoison,
    job_options: JobOptions,
    folds_after_commands: bool,
    provisions: bool,
    cache_bytes: usize,
    clock: Clock,
    seed: Option<u64>,
    pub(crate) events_table: Option<Text>,
    pub(crate) start: Start,
}

#[expect(clippy::disallowed_methods, reason = "this is the clock that gets injected")]
fn system_clock() -> Timestamp {
    Timestamp::now()
}

impl EngineBuilder {
    pub(super) fn new(app: App, store: Arc<dyn Store>) -> Self {
        Self {
            app,
            store,
            journal: None,
            sources: None,
            bindings: Vec::new(),
            on_poison: OnPoison::Halt,
            job_options: JobOptions::default(),
            folds_after_commands: false,
            provisions: false,
            cache_bytes: DEFAULT_CACHE_BYTES,
            clock: Arc::new(system_clock),
            seed: None,
            events_table: None,
            start: Start::Worker,
        }
    }

    /// Where to read the events that a feed skipped. Without one, an early event fails.
    pub fn journal(mut self, journal: Arc<dyn Journal>) -> Self {
        self.journal = Some(journal);
        self
    }

    /// Where to read the tables of views. Backfill, verify and repair need this.
    pub fn sources(mut self, sources: Arc<dyn SourceTables>) -> Self {
        self.sources = Some(sources);
        self
    }

    /// Says which real table a view means by `name`. This is no part of the view's definition.
    pub fn bind(mut self, name: &str, real_name: &str) -> Self {
        self.bindings.push((name.into(), real_name.into()));
        self
    }

    /// What to do with an input that fails every time. The default is to halt.
    pub fn on_poison(mut self, policy: OnPoison) -> Self {
        self.on_poison = policy;
        self
    }

    /// Has the folds take a [command](Engine::execute)'s events before it returns, so that its caller
    /// can read them. A crash can prevent that, so the folds still need their feed.
    pub fn fold_after_commands(mut self) -> Self {
        self.folds_after_commands = true;
        self
    }

    /// Has [`start`](Self::start) create the tables of the store and the journal, if they are missing.
    pub fn provision(mut self) -> Self {
        self.provisions = true;
        self
    }

    /// How to run jobs.
    pub fn jobs(mut self, options: JobOptions) -> Self {
        self.job_options = options;
        self
    }

    /// How much memory to spend on saving reads. The default is 8 MB.
    pub fn cache_bytes(mut self, bytes: usize) -> Self {
        self.cache_bytes = bytes;
        self
    }

    /// Replaces the system clock, for tests.
    pub fn clock(mut self, clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Arc::new(clock);
        self
    }

    /// Makes a test repeatable. Engines that share a store must never share a seed, since each
    /// would take the other's writes for its own.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = Some(seed);
        self
    }

    /// Checks the definitions, against each other and against the store, and registers new views.
    /// The store's tables must exist, unless this is to [make them](Self::provision).
    pub async fn start(self) -> Result<Engine> {
        let (provisions, engine) = (self.provisions, self.build()?);
        if provisions {
            engine.store.provision().await?;
            if let Some(journal) = &engine.journal {
                journal.provision().await?;
            }
        }
        // A fold's rows guard their own definition, so a worker with no views starts without a request.
        if engine.start != Start::Worker
            || !engine.app.views.is_empty()
            || !engine.store.limits().single_writes_are_cheaper
        {
            Box::pin(engine.register(engine.start)).await?;
        }
        Ok(engine)
    }

    /// An engine that has not looked at its store.
    pub(crate) fn build(mut self) -> Result<Engine> {
        self.app.check()?;
        self.job_options.check()?;
        let app = Arc::new(self.app);
        self.bindings.sort();
        self.bindings.dedup();
        if let Some(pair) = self.bindings.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(Error::misuse(format_args!(
                "`{}` is bound to two tables; keep one --source for it",
                pair[0].0
            )));
        }
        let mut router = Router {
            names: app.names().map(Text::from).collect(),
            app: app.clone(),
            tables: Vec::new(),
            bindings: self.bindings,
            events_table: self.events_table,
            passes_unread: self.start == Start::Replay,
            keeps_payloads: self.on_poison == OnPoison::Park,
        };
        for name in app.tables() {
            let table = Table::new(&app, name, router.real_name(name))?;
            if let Some(twin) = router.tables.iter().find(|other| other.real_name == table.real_name) {
                return Err(Error::misuse(format_args!(
                    "`{}` and `{name}` are one table; use one name for it",
                    twin.name
                )));
            }
            router.tables.push(table);
        }
        let seed = self
            .seed
            .map_or_else(getrandom::u64, Ok)
            .map_err(|error| Error::misuse(format_args!("no randomness: {error}")))?;
        Ok(Engine {
            generations: Mutex::new(vec![0; app.views.len()]),
            watermarks: Mutex::new(vec![None; app.views.len()]),
            app,
            router: Arc::new(router),
            store: self.store,
            estimates_cost: self.start == Start::Replay,
            journal: self.journal,
            sources: self.sources,
            on_poison: self.on_poison,
            job_options: self.job_options,
            is_in_transaction: false,
            folds_after_commands: self.folds_after_commands,
            command_counts: Arc::default(),
            news: Mutex::default(),
            start: self.start,
            clock: self.clock,
            random: Mutex::new(fastrand::Rng::with_seed(seed)),
            cache: Mutex::new(Cache::new(self.cache_bytes)),
            heat: Mutex::new(Heat::new()),
            no_views_until: Mutex::default(),
        })
    }
}
