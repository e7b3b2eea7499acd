//! Puts an engine together.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::facade::Engine;
use crate::commit::Committer;
use crate::journal::Journal;
use crate::outbox::{JobOptions, Outbox};
use crate::projection::FoldDef;
use crate::records::{Clock, Effort, Environment, Records, Upstream};
use crate::registry::{Catalog, Registry, Role};
use crate::replace::{self, FencedStore};
use crate::source::SourceTables;
use crate::stage::{OnPoison, Router};
use crate::store::Store;
use crate::{App, Error, Result, Text};

const DEFAULT_CACHE_BYTES: usize = 8 << 20;
const DEFAULT_LANE_POLL: Duration = Duration::from_millis(250);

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
    effort: Effort,
    has_detailed_reports: bool,
    lane_poll: Duration,
    clock: Clock,
    seed: Option<u64>,
    pub(crate) events_table: Option<Text>,
    pub(crate) role: Role,
}

#[expect(clippy::disallowed_methods, reason = "this is the clock that gets injected")]
fn system_clock() -> Timestamp {
    Timestamp::now()
}

impl Engine {
    /// Starts setting up an engine.
    pub fn builder(app: App, store: Arc<dyn Store>) -> EngineBuilder {
        EngineBuilder::new(app, store)
    }
}

impl EngineBuilder {
    fn new(app: App, store: Arc<dyn Store>) -> Self {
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
            effort: Effort::default(),
            has_detailed_reports: false,
            lane_poll: DEFAULT_LANE_POLL,
            clock: Arc::new(system_clock),
            seed: None,
            events_table: None,
            role: Role::Worker,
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

    /// For how long one request waits out throttling before it fails. The default is 10 seconds. A batch with
    /// a [deadline](Engine::apply_batch_until) waits until that.
    pub fn wait_out_throttling(mut self, longest: Duration) -> Self {
        self.effort.patience = longest;
        self
    }

    /// How often a request is made again after a passing fault other than throttling. The default is 5.
    pub fn retries(mut self, retries: u32) -> Self {
        self.effort.retries = retries;
        self
    }

    /// How often in a row a batch tries again after losing a race, before its inputs fail. The default is 40.
    pub fn conflict_retries(mut self, retries: u32) -> Self {
        self.effort.conflict_retries = retries;
        self
    }

    /// The most commits that one batch sends at once. The default is what the store takes: 64 on DynamoDB.
    pub fn concurrency(mut self, commits: usize) -> Self {
        self.effort.concurrency = commits;
        self
    }

    /// Has reports give the folds' [rows](crate::Report::rows), and hand back the events that
    /// [nothing took](crate::Report::untaken). That takes a copy of each.
    pub fn detailed_reports(mut self) -> Self {
        self.has_detailed_reports = true;
        self
    }

    /// How often an idle lane looks for events although no append has woken it. The default is 250 ms.
    #[cfg(feature = "postgres")]
    pub fn lane_poll(mut self, poll: Duration) -> Self {
        self.lane_poll = poll;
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
    pub async fn start(mut self) -> Result<Engine> {
        self.app.check()?;
        self.check_settings()?;
        if self.provisions {
            self.store.provision().await?;
            if let Some(journal) = &self.journal {
                journal.provision().await?;
            }
        }
        let catalog = if self.app.has_sql() { Some(Box::pin(self.fit_to_the_store()).await?) } else { None };
        let (role, engine) = (self.role, self.build()?);
        // A fold's rows guard their own definition. So where requests are billed, a worker with no views
        // starts without any.
        let is_billed = engine.records.limits().single_writes_are_cheaper;
        let needs_registry =
            !engine.app.views.is_empty() || engine.app.folds.iter().any(FoldDef::needs_registry);
        if role != Role::Worker || needs_registry || !is_billed {
            Box::pin(engine.registrar().register(role, catalog)).await?;
        }
        if role != Role::Inspector {
            Box::pin(engine.pipeline().pending_work().refresh_permanent_rows()).await?;
        }
        // A replay may only borrow the journal, and must leave no cursor there.
        #[cfg(feature = "postgres")]
        if let (Role::Worker | Role::Admin, Ok(lanes)) = (role, engine.lanes()) {
            Box::pin(lanes.mark_starts()).await?;
        }
        Ok(engine)
    }

    /// What SQL means depends on the store. A name that it knows as a table's is one, even if an earlier view
    /// has it too, and a view may be there with another definition.
    async fn fit_to_the_store(&mut self) -> Result<Catalog> {
        let env = Environment::new(self.clock.clone(), 0, self.effort);
        let records = Records { store: self.store.clone(), env: env.into() };
        let catalog = Catalog::stored(&records).await?;
        let is_table = |name: &str| {
            catalog.feeds.contains_key(name)
                || catalog.live().any(|(_, view)| view.table.as_deref() == Some(name))
                || self.bindings.iter().any(|(bound, _)| bound == name)
        };
        self.app.take_for_tables(is_table)?;
        replace::add_versions(&mut self.app, (&records, &catalog), self.role, (&is_table, &self.bindings))
            .await?;
        Ok(catalog)
    }

    fn check_settings(&self) -> Result<()> {
        if self.effort.concurrency == 0 || self.lane_poll.is_zero() {
            return Err(Error::misuse(
                "the concurrency, and the pause between a lane's polls, are above zero",
            ));
        }
        #[cfg(feature = "dynamodb")]
        if let Some(store) =
            (&*self.store as &dyn std::any::Any).downcast_ref::<crate::store::DynamoDbStore>()
            && store.row_layout() != self.app.row_layout.as_ref()
        {
            return Err(Error::misuse(
                "the store lacks the app's row layout; make it with `DynamoDbStore::for_app`",
            ));
        }
        self.job_options.check()
    }

    /// An engine that has not looked at its store.
    pub(crate) fn build(mut self) -> Result<Engine> {
        self.app.take_for_tables(|name| self.bindings.iter().any(|(bound, _)| bound == name))?;
        self.app.check_ambiguous_sources()?;
        self.app.check()?;
        self.check_settings()?;
        let (app, is_replay) = (Arc::new(self.app), self.role == Role::Replay);
        let mut router = Router::new(app.clone(), self.bindings)?;
        (router.events_table, router.on_poison, router.passes_unread) =
            (self.events_table, self.on_poison, is_replay);
        router.has_detailed_reports = self.has_detailed_reports;
        let seed = self.seed.map_or_else(getrandom::u64, Ok);
        let seed = seed.map_err(|error| Error::misuse(format_args!("no randomness: {error}")))?;
        let records =
            Records { store: self.store, env: Arc::new(Environment::new(self.clock, seed, self.effort)) };
        let (registry, fenced) = (
            Registry::new(records.clone(), app.clone(), self.role),
            FencedStore::new(&records, &app).map(Arc::new),
        );
        let records = Records { store: fenced.clone().map_or(records.store, |fenced| fenced), ..records };
        // A replay's commits may not be durable yet, so it delivers no job.
        let delivers_at_once = self.job_options.delivers_at_once && !is_replay;
        Ok(Engine {
            router: Arc::new(router),
            upstream: Upstream { journal: self.journal, tables: self.sources, env: records.env.clone() },
            registry,
            committer: Committer::new(records.clone(), self.cache_bytes),
            outbox: Outbox::new(records.clone(), app.clone(), delivers_at_once),
            app,
            records,
            fenced,
            job_options: self.job_options,
            lane_poll: self.lane_poll,
            folds_after_commands: self.folds_after_commands,
            command_counters: Arc::default(),
        })
    }
}
