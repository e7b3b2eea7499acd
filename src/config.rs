//! The settings that the command line and the Lambda function share, and what they open.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use tokio::sync::OnceCell;

use crate::history::Vacuum;
use crate::journal::{DynamoDbJournal, Journal, MemoryJournal};
use crate::source::DynamoDbTables;
use crate::stage::EVENTS;
use crate::store::{DynamoDbStore, MemoryStore, Store, state_table};
use crate::{App, Engine, EngineBuilder, Error, OnPoison, Result, aws};

/// Where a store or a journal is.
pub(crate) enum Url {
    Memory,
    #[cfg(feature = "sqlite")]
    Sqlite(std::path::PathBuf),
    DynamoDb(String),
    #[cfg(feature = "postgres")]
    Postgres(crate::Postgres),
}

impl FromStr for Url {
    type Err = Error;

    /// No message repeats the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once(':').unwrap_or_default();
        let rest = rest.strip_prefix("//").unwrap_or(rest);
        let is_table = |name: &str| {
            (3..=249).contains(&name.len())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        };
        match &*scheme.to_ascii_lowercase() {
            "memory" if rest.is_empty() => Ok(Self::Memory),
            #[cfg(feature = "sqlite")]
            "sqlite" if !rest.is_empty() => Ok(Self::Sqlite(rest.into())),
            #[cfg(not(feature = "sqlite"))]
            "sqlite" => Err(Error::misuse("this build has no SQLite; use dynamodb://TABLE")),
            "dynamodb" if is_table(rest) => Ok(Self::DynamoDb(rest.into())),
            "dynamodb" => Err(Error::misuse("a table's name is 3 to 249 letters, digits, `_`, `-` or `.`")),
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => crate::Postgres::new(text).map(Self::Postgres),
            #[cfg(not(feature = "postgres"))]
            "postgres" | "postgresql" => {
                Err(Error::misuse("this build has no Postgres; build it with the feature `postgres`"))
            }
            _ => Err(Error::misuse("expected memory:, sqlite:PATH, dynamodb://TABLE or postgres://...")),
        }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("memory:"),
            #[cfg(feature = "sqlite")]
            Self::Sqlite(path) => write!(f, "sqlite:{}", path.display()),
            Self::DynamoDb(table) => write!(f, "dynamodb://{table}"),
            #[cfg(feature = "postgres")]
            Self::Postgres(postgres) => postgres.fmt(f),
        }
    }
}

impl Url {
    /// Whether it is a service, as opposed to something in this process.
    pub fn is_remote(&self) -> bool {
        #[cfg(feature = "postgres")]
        if let Self::Postgres(_) = self {
            return true;
        }
        self.table().is_some()
    }

    pub fn table(&self) -> Option<&str> {
        if let Self::DynamoDb(table) = self { Some(table) } else { None }
    }
}

/// The settings as they were typed. An empty one counts as not given, as templates pass them so.
pub(crate) struct Settings<'a> {
    pub store: &'a str,
    pub events: &'a str,
    /// Comma-separated.
    pub sources: &'a str,
    pub on_poison: &'a str,
}

pub(crate) struct Config {
    pub store: Url,
    pub events: Option<Url>,
    /// Each name that views use, with its real table.
    pub sources: Vec<(String, String)>,
    pub on_poison: OnPoison,
    aws: OnceCell<(aws_config::SdkConfig, Client)>,
}

/// Empty if it is not set.
pub(crate) fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_default().trim().into()
}

/// A length of time, such as `7 days`.
pub(crate) fn age(text: &str) -> Result<Duration> {
    let micros = crate::time::interval(text)
        .map_err(|_| Error::misuse("an age is like '7 days' or '36h', in weeks or less"))?;
    Ok(Duration::from_micros(micros.unsigned_abs()))
}

/// The vacuum that the sweep is to run, if any.
pub(crate) fn vacuum_from_env() -> Result<Option<Vacuum>> {
    const NAME: &str = "ROWFOLD_VACUUM_OLDER_THAN";
    /// It leaves most of a small table's capacity to the feed.
    const MAX_UNITS: f64 = 200.0;
    let checked = |text: String| {
        let options = Vacuum::default().entries(age(&text)?).max_units(MAX_UNITS);
        options.check().map(|()| options)
    };
    Some(variable(NAME))
        .filter(|text| !text.is_empty())
        .map(checked)
        .transpose()
        .map_err(|error| error.context(NAME))
}

fn optional<T: FromStr<Err = Error>>(text: &str, setting: &str) -> Result<Option<T>> {
    (!text.trim().is_empty()).then(|| text.parse().map_err(|error: Error| error.context(setting))).transpose()
}

impl Config {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let binding = |text: &str| match text.split_once('=').map(|(name, real)| (name.trim(), real.trim())) {
            Some((name, real)) if !name.is_empty() && !real.is_empty() => Ok((name.into(), real.into())),
            _ => Err(Error::misuse(format_args!("--source (ROWFOLD_SOURCES): write `{text}` as NAME=TABLE"))),
        };
        let store = optional(settings.store, "--store (ROWFOLD_STORE)")?;
        Ok(Self {
            store: store.ok_or_else(|| {
                Error::misuse("no store is set; set ROWFOLD_STORE to dynamodb://TABLE or postgres://...")
            })?,
            events: optional(settings.events, "--events (ROWFOLD_EVENTS)")?,
            sources: settings
                .sources
                .split(',')
                .filter(|text| !text.trim().is_empty())
                .map(binding)
                .collect::<Result<_>>()?,
            on_poison: optional(settings.on_poison, "--on-poison (ROWFOLD_ON_POISON)")?.unwrap_or_default(),
            aws: OnceCell::new(),
        })
    }

    pub fn from_env() -> Result<Self> {
        let [store, events, sources, on_poison] =
            ["STORE", "EVENTS", "SOURCES", "ON_POISON"].map(|name| variable(&format!("ROWFOLD_{name}")));
        Self::new(&Settings { store: &store, events: &events, sources: &sources, on_poison: &on_poison })
    }

    /// A builder for a program that runs unattended.
    pub async fn worker(&self, app: App, journal: Option<Arc<dyn Journal>>) -> Result<EngineBuilder> {
        let (reads_tables, store) =
            (!app.views.is_empty() && self.store.is_remote(), self.open_store(&app, true).await?);
        self.refuse_global_tables().await?;
        if self.store.table().is_none() {
            store.provision().await?;
        }
        let builder = journal.into_iter().fold(self.builder(app, store)?, EngineBuilder::journal);
        Ok(if reads_tables { builder.sources(Arc::new(self.source_tables().await?)) } else { builder })
    }

    /// A table that cannot be described passes. Whatever is wrong with it shows at its first use.
    pub async fn refuse_global_tables(&self) -> Result<()> {
        let of_store = self.store.table().into_iter().flat_map(|rows| [rows.to_owned(), state_table(rows)]);
        let tables: Vec<_> =
            of_store.chain(self.events.as_ref().and_then(Url::table).map(String::from)).collect();
        if tables.is_empty() {
            return Ok(());
        }
        let client = &aws::without_retries(&self.aws().await?.1);
        let found =
            futures_util::future::join_all(tables.iter().map(|table| aws::describe(client, table))).await;
        found.iter().flatten().flatten().try_for_each(|table| aws::refuse_global(client, table))
    }

    pub async fn aws(&self) -> Result<&(aws_config::SdkConfig, Client)> {
        let connect = || async { aws::config().await.map(|config| (config.clone(), Client::new(&config))) };
        self.aws.get_or_try_init(connect).await
    }

    pub async fn source_tables(&self) -> Result<DynamoDbTables> {
        Ok(DynamoDbTables::new(self.aws().await?.1.clone()))
    }

    /// The real name of the table that holds events, if it is known.
    pub fn events_table(&self) -> Option<&str> {
        let bound = self.sources.iter().find(|(name, _)| name == EVENTS).map(|(_, real)| &**real);
        bound.or(self.events.as_ref().and_then(Url::table))
    }

    #[cfg(feature = "cli")]
    pub fn postgres_journal(&self) -> Option<&crate::Postgres> {
        if let Some(Url::Postgres(postgres)) = &self.events { Some(postgres) } else { None }
    }

    /// `create` says whether a file that is missing may be made.
    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    pub async fn open_store(&self, app: &App, create: bool) -> Result<Arc<dyn Store>> {
        Ok(match &self.store {
            Url::Memory => Arc::new(MemoryStore::new()),
            #[cfg(feature = "sqlite")]
            Url::Sqlite(path) => Arc::new(crate::store::SqliteStore::open_with(path, create)?),
            #[cfg(feature = "postgres")]
            Url::Postgres(postgres) => Arc::new(crate::store::PostgresStore::new(postgres.clone())),
            Url::DynamoDb(table) => Arc::new(DynamoDbStore::for_app(self.aws().await?.1.clone(), table, app)),
        })
    }

    /// An app that has only views needs none, whatever the settings say.
    pub async fn open_journal(&self, app: &App, create: bool) -> Result<Option<Arc<dyn Journal>>> {
        if app.reads_events() || !app.handlers.is_empty() {
            self.journal(app, create).await
        } else {
            Ok(None)
        }
    }

    #[cfg_attr(not(feature = "sqlite"), expect(unused_variables))]
    async fn journal(&self, app: &App, create: bool) -> Result<Option<Arc<dyn Journal>>> {
        let (Some(url), layout) = (&self.events, &app.layout) else { return Ok(None) };
        Ok(Some(match url {
            #[cfg(feature = "postgres")]
            Url::Postgres(postgres) => Arc::new(crate::journal::PostgresJournal::new(postgres.clone(), app)),
            Url::Memory => Arc::new(MemoryJournal::new(layout)),
            #[cfg(feature = "sqlite")]
            Url::Sqlite(path) => Arc::new(crate::journal::SqliteJournal::open_with(path, layout, create)?),
            Url::DynamoDb(table) => {
                Arc::new(DynamoDbJournal::new(self.aws().await?.1.clone(), table, layout))
            }
        }))
    }

    /// A builder with every setting applied, but no journal and no source tables yet.
    pub fn builder(&self, app: App, store: Arc<dyn Store>) -> Result<EngineBuilder> {
        self.check_for_loops(&app)?;
        let builder = Engine::builder(app.with_default_sinks(&self.store.to_string())?, store)
            .on_poison(self.on_poison);
        let mut builder = self.sources.iter().fold(builder, |builder, (name, real)| builder.bind(name, real));
        builder.events_table = self.events_table().map(Into::into);
        Ok(builder)
    }

    pub fn check_for_loops(&self, app: &App) -> Result<()> {
        let Some(rows) = self.store.table() else { return Ok(()) };
        let real = |name: &str| {
            self.sources.iter().find(|(bound, _)| bound == name).map_or(name, |(_, real)| real).to_owned()
        };
        let mut sources = app.tables().into_iter().map(|name| real(name)).chain(
            [self.events_table(), self.events.as_ref().and_then(Url::table)]
                .into_iter()
                .flatten()
                .map(Into::into),
        );
        // A row layout keeps rows off the keys of events, and goes with no view.
        match sources
            .find(|source| (source == rows && app.row_layout.is_none()) || *source == state_table(rows))
        {
            Some(source) => Err(Error::misuse(format_args!(
                "the store is its own source: writing to `{source}` would feed the stream that is being read; give --store a table of its own"
            ))),
            None => Ok(()),
        }
    }
}

impl Engine {
    /// A builder with the store, the journal and the other settings that the `ROWFOLD_*` variables give.
    pub async fn from_env(app: App) -> Result<EngineBuilder> {
        let config = Config::from_env()?;
        let journal = config.journal(&app, true).await?;
        config.worker(app, journal).await
    }
}

/// The logs to keep: `ROWFOLD_LOG` names a level. Below `warn`, the SDK and the runtime log whole
/// items, so they never go there.
pub(crate) fn log_filter(default: tracing::Level) -> tracing_subscriber::filter::Targets {
    let level = std::env::var("ROWFOLD_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(default);
    let others = ["aws", "hyper", "h2", "rustls", "lambda_runtime", "sqlparser", "tokio_postgres"]
        .map(|name| (name, tracing::Level::ERROR));
    tracing_subscriber::filter::Targets::new().with_default(level).with_targets(others)
}

pub(crate) fn runtime() -> Result<tokio::runtime::Runtime> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.map_err(|error| Error::unavailable(format_args!("cannot start: {error}")))
}
