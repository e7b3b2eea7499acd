//! What every command starts from: its settings, and an engine with no more rights than it needs.

use std::fmt::Display;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::args::Options;
use super::output::{Out, ask, escape, tell};
use super::publishing::Publishing;
use crate::config::{Config, Settings, Url};
use crate::history::State;
use crate::inspect::Running;
use crate::journal::PostgresJournal;
use crate::plan::{Outline, ViewDef, outlines};
use crate::projection::{next_of, replaced_by};
use crate::registry::Role;
use crate::store::Store;
use crate::{App, Engine, EngineBuilder, Error, Item, Result, StreamId};

/// For how long one request waits out throttling. A new table can take minutes to grow.
const PATIENCE: Duration = Duration::from_secs(5 * 60);

pub(super) struct Session {
    pub options: Options,
    pub config: Config,
    pub out: Out,
    publishing: Arc<Publishing>,
}

/// Whether a command reads the views' tables in DynamoDB.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tables {
    Unread,
    /// Only if the settings show that they are in use, so that local work never calls AWS.
    IfNamed,
    Needed,
}

impl Session {
    pub fn new(options: Options) -> Result<Self> {
        let Options { store, events, source, on_poison, .. } = &options;
        let store = store.as_deref().unwrap_or("sqlite:rowfold.db");
        let [events, on_poison] = [events, on_poison].map(|setting| setting.as_deref().unwrap_or_default());
        let config = Config::new(&Settings { store, events, sources: &source.join(","), on_poison })?;
        let is_in_doubt = !config.store.is_remote() && !options.yes;
        let publishing = Publishing::new(config.store.to_string(), !options.no_publish, is_in_doubt).into();
        Ok(Self { options, config, out: Out::new(), publishing })
    }

    pub fn with_views(&self, app: App) -> Result<App> {
        let mut app = app.with_views_file(self.options.views.as_ref().filter(|path| !path.is_empty()))?;
        app.take_for_tables(|name| self.config.sources.iter().any(|(bound, _)| bound == name))?;
        if app.is_empty() {
            return Err(Error::misuse("the views file has no CREATE VIEW in it, or none that is stored"));
        }
        app.check().map(|()| app)
    }

    pub fn views_file(&self) -> PathBuf {
        self.options.views.as_ref().filter(|path| !path.is_empty()).map_or("views.sql".into(), PathBuf::from)
    }

    /// The app's SQL views as they are written, whatever any store has.
    pub fn sql_views(&self, app: App) -> Result<Vec<Arc<Outline>>> {
        let app = self.with_views(app)?;
        app.check_ambiguous_sources()?;
        let mut views = outlines(app.views);
        views.retain(|view| !view.stage.is_hidden());
        if views.is_empty() {
            return Err(Error::misuse(
                "this is for views in SQL, and the app has none; name a file with --views",
            ));
        }
        Ok(views)
    }

    /// One view as the store runs it, with all that it reads.
    pub async fn running(&self, engine: &Engine, name: &str) -> Result<Running> {
        Running::load(&engine.records, |view| view == name, || stages_in(&self.views_file())).await
    }

    /// An engine that has checked its definitions. Unless it is only to inspect, the store is created.
    pub async fn engine(&self, app: App, role: Role, tables: Tables) -> Result<Engine> {
        self.engine_on(self.store_for(&app, role).await?, app, role, tables).await
    }

    pub async fn store_for(&self, app: &App, role: Role) -> Result<Arc<dyn Store>> {
        self.config.check_for_loops(app)?;
        if role != Role::Inspector {
            self.warn_of_a_forgotten_store();
        }
        let store = self.config.open_store(app, role != Role::Inspector).await?;
        if role != Role::Inspector {
            store.provision().await?;
        }
        Ok(store)
    }

    /// Folds would take the whole journal again, and emit every effect a second time.
    fn warn_of_a_forgotten_store(&self) {
        if let (None, Url::Sqlite(path)) = (&self.options.store, &self.config.store)
            && self.config.events.as_ref().is_some_and(Url::is_remote)
            && !path.exists()
        {
            let store = &self.config.store;
            tell(
                "warning",
                format_args!("no --store is given, so this makes {store}, in which every fold starts over"),
            );
        }
    }

    pub async fn engine_on(
        &self,
        store: Arc<dyn Store>,
        app: App,
        role: Role,
        tables: Tables,
    ) -> Result<Engine> {
        let journal = self.config.open_journal(&app, false).await?;
        if role != Role::Inspector
            && self.config.postgres_journal().is_some()
            && let Some(journal) = &journal
        {
            journal.provision().await?;
        }
        let reads_tables = !app.views.is_empty()
            && (tables == Tables::Needed || (tables == Tables::IfNamed && self.names_tables()));
        let mut builder = self.builder(app, store)?;
        builder.role = role;
        if let Some(journal) = journal {
            builder = builder.journal(journal);
        }
        if reads_tables {
            builder = builder.sources(Arc::new(self.config.source_tables().await?));
        }
        builder.start().await
    }

    fn builder(&self, mut app: App, store: Arc<dyn Store>) -> Result<EngineBuilder> {
        let publishing = self.publishing.clone();
        app.may_publish = Some(Box::new(move |target| publishing.allows([target])));
        Ok(self.config.builder(app, store)?.wait_out_throttling(PATIENCE))
    }

    /// Names the views' targets ahead of the work, so that no question comes in the middle of it.
    pub fn announce_targets(&self, engine: &Engine, is_picked: impl Fn(&str) -> bool) {
        let views = engine.app.views.iter().filter(|view| is_picked(&view.name));
        self.publishing.allows(views.filter_map(|view| view.publish.as_deref()));
    }

    pub fn names_tables(&self) -> bool {
        self.config.store.table().is_some() || !self.config.sources.is_empty()
    }

    /// An engine for looking at a store as it is. It needs no views file, and creates nothing.
    pub async fn bare_engine(&self, app: App) -> Result<Engine> {
        let journal =
            self.config.postgres_journal().map(|postgres| PostgresJournal::new(postgres.clone(), &app));
        let store = self.config.open_store(&app, false).await?;
        let builder = self.builder(app, store)?;
        let mut builder =
            journal.into_iter().fold(builder, |builder, journal| builder.journal(Arc::new(journal)));
        builder.role = Role::Inspector;
        let engine = builder.build()?;
        // A store that cannot be read is for the command itself to report.
        if self.config.store.table().is_some()
            && let Ok(catalog) = engine.registry.catalog().await
        {
            engine.registry.check_row_layout(&catalog)?;
        }
        Ok(engine)
    }

    /// Prints a command's result, for a program or for a person.
    pub fn say(&self, result: Item, sentence: impl Display) {
        self.out.line(if self.options.json { result.to_string() } else { escape(&sentence.to_string()) });
    }

    pub fn confirm(&self, question: &str) -> Result<()> {
        if self.options.yes {
            return Ok(());
        }
        if !std::io::stdin().is_terminal() {
            return Err(Error::misuse(format_args!("{question} Add --yes to confirm")));
        }
        ask(question).then_some(()).ok_or_else(|| Error::misuse("nothing was changed"))
    }
}

/// For a store that lacks its views' SQL. A file that is missing or broken has no stages to offer.
pub(super) fn stages_in(file: &Path) -> Vec<ViewDef> {
    App::new().sql_file(file).map(|app| app.views).unwrap_or_default()
}

/// A projection's state and the reason for it, or `None` if the store does not have it.
pub(super) async fn state_of(engine: &Engine, name: &str) -> Result<Option<(State, String)>> {
    let catalog = engine.registry.catalog().await?;
    if catalog.find_live(name).is_none() && !catalog.has_only_replacement(name) {
        return Ok(None);
    }
    engine
        .registry
        .health_of(&catalog, name)
        .await
        .map(|(state, reason)| Some((state, reason.unwrap_or_default())))
}

/// Says so if a projection's rows cannot be trusted, and gives whether they can.
pub(super) async fn warn_unless_live(engine: &Engine, name: &str) -> Result<bool> {
    if engine.app.target(&next_of(name)).is_ok() && state_of(engine, &next_of(name)).await?.is_some() {
        tell(
            "warning",
            format_args!(
                "`{name}` has a new definition, and its rows are not yet by that; run `rowfold backfill {name}`, \
                or wait for a deployed function to do so"
            ),
        );
        return Ok(false);
    }
    match state_of(engine, name).await? {
        Some((State::Incomplete, why)) => {
            let is_declared = engine.app.target(name).is_ok();
            let view = replaced_by(name).unwrap_or(name.into());
            let or_drop = if is_declared || engine.registry.catalog().await?.has_mixed_rows(&view) {
                String::new()
            } else {
                format!(", or if it is no longer wanted, `rowfold drop {name}`")
            };
            tell(
                "warning",
                format_args!("`{name}` is incomplete: {why}; run `rowfold backfill {view}`{or_drop}"),
            )
        }
        Some((State::NeedsRepair, why)) => {
            tell("warning", format_args!("`{name}` needs repair: {why}; run `rowfold repair {name}`"))
        }
        _ => return Ok(true),
    }
    Ok(false)
}

/// A stream as `<kind>#<id>`, or by its id alone if the fold reads one kind.
pub(super) fn stream_of(engine: &Engine, name: &str, text: &str) -> Result<StreamId> {
    let fold = engine.app.folds.iter().find(|fold| fold.name == name);
    let fold = fold.ok_or_else(|| {
        Error::misuse(format_args!("this program has no fold `{name}`, and only folds have streams"))
    })?;
    match (text.parse().ok().filter(|stream| fold.source(stream).is_some()), &fold.sources[..]) {
        (Some(stream), _) => Ok(stream),
        (None, [only]) => Ok(StreamId::new(only.kind.clone(), text)),
        (None, _) => {
            Err(Error::misuse(format_args!("`{name}` reads no stream `{text}`; write it as <kind>#<id>")))
        }
    }
}
