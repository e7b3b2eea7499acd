//! `dev`: runs the views over sample data in memory, again whenever the SQL is saved, and serves the page.

mod live;
mod report;

use std::sync::Arc;
use std::time::Duration;

use live::LiveTable;

use super::args::Dev;
use super::data::{Data, MOST_SAMPLES, Part};
use super::output::{counted, load, tell};
use super::page::{self, Mode, Problem, Shown, Site, Warning};
use super::price::{Price, by_projection};
use super::scratch::Scratch;
use super::session::Session;
use super::signal::until_stopped;
use super::{Exit, warnings};
use crate::feed::sample::Sample;
use crate::store::{MemoryStore, Store};
use crate::{App, Engine, Error, Input, Result};

/// Editors save in many ways, some by replacing the file. Reading it again sees all of them.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
const BETWEEN_CLOCK_MOVES: Duration = Duration::from_secs(60);

struct Watcher<'a> {
    session: &'a Session,
    options: Dev,
    data: Data,
    tables: Vec<LiveTable>,
    /// That of the last SQL that worked.
    scratch: Option<Scratch>,
    site: Arc<Site>,
}

pub(super) async fn run(session: &Session, options: Dev) -> Result<Exit> {
    let file = session.views_file();
    file.metadata().map_err(|error| {
        Error::misuse(format_args!(
            "{}: {error}; `rowfold init --starter` writes one to start from",
            file.display()
        ))
    })?;
    let mut data = Data::read(&options.paths).await?;
    (data.table, data.keys) = (options.table.clone(), options.key.clone());
    let nothing: Arc<dyn Store> = Arc::new(MemoryStore::new());
    let shown = Shown::new(Engine::builder(App::new(), nothing).build()?.into());
    let site = Site::new(Mode::Dev, "memory:".into(), file, shown);
    let server = page::Server::bind(site.clone(), options.page.port).await?;
    let mut watcher = Watcher { session, data, tables: Vec::new(), scratch: None, site, options };
    let work = async {
        let seen = std::fs::read(session.views_file()).ok();
        // The page has rows to show by the time that its address is printed.
        watcher.recompute().await;
        server.announce(session)?;
        watcher.report().await?;
        tokio::try_join!(server.serve(), watcher.watch(seen))
    };
    until_stopped(work).await.map(|_| Exit::Done)
}

impl Watcher<'_> {
    /// `seen` is the views file as it was before it was last compiled.
    async fn watch(&mut self, mut seen: Option<Vec<u8>>) -> Result<()> {
        let (mut clock_moved, mut last_look) = (tokio::time::Instant::now(), seen.clone());
        loop {
            tokio::time::sleep(BETWEEN_LOOKS).await;
            // An editor may leave no file, or half of one, for a moment. So it must look the same twice.
            let now = std::fs::read(self.session.views_file()).ok();
            if std::mem::replace(&mut last_look, now.clone()) == now && now != seen {
                seen = now;
                self.recompute().await;
                self.report().await?;
            }
            if let Err(error) = self.follow().await {
                tell("warning", error);
            }
            if let Some(scratch) =
                self.scratch.as_ref().filter(|_| clock_moved.elapsed() >= BETWEEN_CLOCK_MOVES)
            {
                clock_moved = tokio::time::Instant::now();
                if scratch.engine.advance_clock(scratch.engine.records.env.now()).await?.is_some() {
                    self.site.update(|_| {});
                }
            }
        }
    }

    /// Starts from an empty store, so that nothing of the last definitions is left. After an error the page keeps
    /// their rows.
    async fn recompute(&mut self) {
        let outcome = self.build().await;
        let text = load(&self.session.views_file()).unwrap_or_default();
        let problem = |error: &Error| Problem::new(error, &self.session.views_file(), &text);
        self.site.update(|shown| shown.problem = outcome.as_ref().err().map(problem));
    }

    async fn build(&mut self) -> Result<()> {
        let scratch =
            Scratch::start(self.session.with_views(App::new())?, &self.session.config.sources, None).await?;
        let engine = &scratch.engine;
        let mut warnings = Vec::from_iter(
            warnings::findings(engine).map(|(view, finding)| Warning::of(view, finding.message)),
        );
        self.sample_new_tables(engine).await?;
        let inputs = self.data.inputs(&scratch)?;
        let passed_over = scratch.run(&inputs).await?.into_iter();
        let (units, records) = (by_projection(engine, &scratch.store.take_bill()), inputs.len() as u64);
        warnings.extend(warnings::of_the_items(engine).map(|(view, message)| Warning::of(view, message)));
        warnings.extend(passed_over.chain(self.caveats()).map(|message| Warning { view: None, message }));
        let prices = units.into_iter().map(|(view, units)| (view, Price { units, records })).collect();
        self.site.update(|shown| {
            *shown = Shown::new(engine.clone());
            (shown.warnings, shown.prices) = (warnings, prices);
        });
        self.scratch = Some(scratch);
        Ok(())
    }

    /// With no files, the data is a sample of each table that the views read.
    async fn sample_new_tables(&mut self, engine: &Engine) -> Result<()> {
        for table in engine.router.tables.iter().filter(|_| self.options.paths.is_empty()) {
            if self.tables.iter().all(|known| known.real_name != table.real_name) {
                let opened =
                    LiveTable::open(&self.session.config, &table.real_name, self.options.sample as usize)
                        .await;
                let (live, part) = opened
                    .map_err(|error| error.context("no file was named, so `dev` samples the live tables"))?;
                self.tables.push(live);
                self.data.parts.push(part);
            }
        }
        Ok(())
    }

    /// How the data falls short of the real thing.
    fn caveats(&self) -> Vec<String> {
        let without_stream = self.tables.iter().filter(|table| !table.has_a_stream());
        let mut all =
            Vec::from_iter(without_stream.map(|table| {
                format!("`{}` has no stream, so its changes are not followed", table.real_name)
            }));
        let is_sampled = |part: &&Part| {
            part.key.is_some()
                && part.samples.iter().filter(|(sample, _)| matches!(sample, Sample::Item(_))).count()
                    >= self.options.sample as usize
        };
        all.extend(self.data.parts.iter().filter(is_sampled).map(|part| {
            format!(
                "this is a sample of {} of `{}`, so totals and joins are partial; --sample takes more",
                counted(self.options.sample.into(), "item"),
                part.name
            )
        }));
        all.extend(self.data.caveat());
        all
    }

    /// Applies the live tables' new changes, and keeps them for the next save.
    async fn follow(&mut self) -> Result<()> {
        for (index, table) in self.tables.iter_mut().enumerate() {
            let mut changes: Vec<Input> = Vec::new();
            if self.data.len() >= MOST_SAMPLES {
                let was_told = std::mem::replace(&mut self.data.is_cut_short, true);
                let Some(message) = self.data.caveat().filter(|_| !was_told) else { return Ok(()) };
                self.site
                    .update(|shown| shown.warnings.push(Warning { view: None, message: message.clone() }));
                return Err(Error::input(message));
            }
            let outcome = table.read(&mut changes).await;
            self.data.parts[index]
                .samples
                .extend(changes.iter().map(|change| (Sample::Record(change.clone()), 0)));
            if let Some(scratch) = self.scratch.as_ref().filter(|_| !changes.is_empty()) {
                // What fails is parked, and the page lists it.
                let _ = scratch.engine.apply_batch(changes).await;
                self.site.update(|_| {});
            }
            outcome?;
        }
        Ok(())
    }

    async fn report(&self) -> Result<()> {
        report::print(self.session, &self.site.shown(), self.data.len() as u64).await?;
        self.session.out.finish()
    }
}
