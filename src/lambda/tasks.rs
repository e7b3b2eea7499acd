//! Backfills and audits in the function. A schedule sends a request, the function answers it by putting tasks on a
//! FIFO queue, and a mapping of that queue hands each task back to the function.
//!
//! A task never sends another, since Lambda stops a function that invokes itself 16 times in a row. A backfill
//! saves its place, works until its time is up, and is taken on by the next request's task. A message that is
//! lost, late or repeated does no harm. Tasks go by the function's settings as they are when the task runs.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::queue::Queue;
use crate::admin::{Steps, Unfilled};
use crate::config::Config;
use crate::config::variable;
use crate::history::{Audit, Backfill};
use crate::mapping::{self, Mappings};
use crate::store::Segment;
use crate::{Engine, Error, ErrorKind, Result};

const MOST_SEGMENTS: u32 = 100;
/// The longest that a change may be on its way before a verify counts it as drift.
const SETTLE: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
#[serde(tag = "rowfold", rename_all = "lowercase")]
pub(super) enum Task {
    /// `flags` are those that were raised when the mappings were found sound, and the queue's delay has passed
    /// since. A view that was flagged later may depend on a new filter that has not taken effect.
    Scan {
        segment: u32,
        flags: Vec<u64>,
    },
    Finish {
        flags: Vec<u64>,
    },
    Verify {
        name: String,
    },
    Repair {
        name: String,
    },
}

pub(super) struct Tasks {
    config: Config,
    pub queue: Queue,
    function: String,
    backfills: bool,
    segments: u32,
    max_units: f64,
}

impl Task {
    pub fn is_audit(&self) -> bool {
        matches!(self, Self::Verify { .. } | Self::Repair { .. })
    }

    /// The queue hands out one task of a group at a time, so no two invocations do the same work.
    fn group(&self) -> String {
        match self {
            Self::Scan { segment, .. } => format!("scan-{segment}"),
            Self::Finish { .. } => "finish".into(),
            // Each scans a table at full speed.
            Self::Verify { .. } | Self::Repair { .. } => "audit".into(),
        }
    }
}

fn number(name: &str, default: u32, most: u32) -> Result<u32> {
    let text = variable(name);
    let number = if text.is_empty() { Some(default) } else { text.parse().ok() };
    number
        .filter(|number| (1..=most).contains(number))
        .ok_or_else(|| Error::misuse(format_args!("{name} takes a whole number from 1 to {most}")))
}

impl Tasks {
    pub async fn from_env() -> Result<Self> {
        let (config, url) = (Config::from_env()?, variable("ROWFOLD_TASK_QUEUE"));
        if url.is_empty() {
            return Err(Error::misuse(
                "this event needs a queue for tasks, and ROWFOLD_TASK_QUEUE names none",
            ));
        }
        Ok(Self {
            queue: Queue::new(&config.aws().await?.0, url),
            config,
            function: variable("AWS_LAMBDA_FUNCTION_NAME"),
            backfills: variable("ROWFOLD_AUTO_BACKFILL") != "false",
            segments: number("ROWFOLD_BACKFILL_SEGMENTS", 4, MOST_SEGMENTS)?,
            max_units: number("ROWFOLD_BACKFILL_MAX_UNITS", 2000, u32::MAX)?.into(),
        })
    }

    /// Folds are left out: one that has effects would emit them for all of history.
    pub async fn send_backfills(&self, engine: &Engine) -> Result<()> {
        if !self.backfills || engine.app.views.is_empty() {
            return Ok(());
        }
        Mappings::of(&self.config, &self.function).await?.flag_gaps(engine).await?;
        let Unfilled { flags, is_replacing, .. } = engine.unfilled().await?;
        if flags.is_empty() && !is_replacing {
            return Ok(());
        }
        self.check_mappings(engine).await?;
        let segments = if flags.is_empty() { 0 } else { self.segments };
        let scans = (0..segments).map(|segment| Task::Scan { segment, flags: flags.clone() });
        self.send(engine, scans.chain([Task::Finish { flags: flags.clone() }]).collect()).await
    }

    pub async fn send_audits(&self, engine: &Engine, task: fn(String) -> Task) -> Result<()> {
        self.send(engine, engine.app.names().map(|name| task(name.into())).collect()).await
    }

    async fn send(&self, engine: &Engine, tasks: Vec<Task>) -> Result<()> {
        for task in tasks {
            let body = serde_json::to_string(&task).map_err(Error::misuse)?;
            self.queue.send(body, task.group(), engine.records.stamp().token).await?;
        }
        Ok(())
    }

    /// Behind a mapping that drops changes, a backfill or a repair would call a view live when it is not.
    async fn check_mappings(&self, engine: &Engine) -> Result<()> {
        let mappings = Mappings::of(&self.config, &self.function).await?;
        if mappings.are_changing() {
            return Err(Error::unavailable("a stream mapping is being changed"));
        }
        let feeds =
            mapping::feeds(&self.config, engine, |error| tracing::warn!(%error, "a table's keys")).await;
        match &*mappings.problems(&self.config, &feeds).await? {
            [] => Ok(()),
            problems => Err(Error::misuse(problems.join("; "))),
        }
    }

    /// Gives the audit, if it made one.
    pub async fn run(&self, task: Task, engine: &Engine, deadline: Instant) -> Result<Option<Audit>> {
        match task {
            Task::Scan { segment, flags } if segment < self.segments => {
                self.backfill(engine, (Steps::Scan, segment), flags, deadline).await.map(|()| None)
            }
            Task::Scan { .. } => Ok(None),
            Task::Finish { flags } => {
                self.backfill(engine, (Steps::Finish, 0), flags, deadline).await.map(|()| None)
            }
            Task::Verify { name } => {
                let settle = SETTLE.min(deadline.saturating_duration_since(Instant::now()) / 4);
                audit(engine, &name, Box::pin(engine.verify(&name, settle)), deadline).await
            }
            Task::Repair { name } => {
                self.check_mappings(engine).await?;
                audit(engine, &name, Box::pin(engine.repair(&name)), deadline).await
            }
        }
    }

    async fn backfill(
        &self,
        engine: &Engine,
        (steps, index): (Steps, u32),
        flags: Vec<u64>,
        deadline: Instant,
    ) -> Result<()> {
        let before = engine.unfilled().await?;
        if !self.backfills || (before.flags.is_empty() && !before.is_replacing) {
            return Ok(());
        }
        let is_overtaken = before.flags.iter().any(|flag| !flags.contains(flag));
        let mut max_units = self.max_units;
        match steps {
            Steps::Scan => max_units = (max_units / f64::from(self.segments)).max(1.0),
            Steps::Finish | Steps::All => self.check_mappings(engine).await?,
        }
        let mut options =
            Backfill::default().segment(Segment { index, total: self.segments }).max_units(max_units);
        (options.steps, options.only_flags) = (steps, Some(flags));
        // The end of the time is kept for seeing whether anything has moved.
        let cutoff = deadline - deadline.saturating_duration_since(Instant::now()) / 20;
        match timeout_at(cutoff, engine.backfill_all(&[], &options)).await {
            Ok(endings) => {
                endings?.iter().for_each(|(view, ending)| tracing::info!(view, ?ending, "backfill"))
            }
            Err(_) if engine.unfilled().await? != before => {}
            Err(_) => {
                let cure = "raise the function's timeout or the limit on units, or run `rowfold backfill`";
                return Err(Error::new(
                    ErrorKind::Deadline,
                    format_args!("a backfill has not moved in a whole invocation; {cure}"),
                ));
            }
        }
        if is_overtaken {
            let cause = "if this goes on, a deployment that lacks the view still takes changes";
            return Err(Error::unavailable(format_args!(
                "a view has been flagged again, and its backfill starts over; {cause}"
            )));
        }
        Ok(())
    }
}

/// A projection that waits for a backfill is left out. Its rows are known to differ. A repair would clear a
/// view's flag without the queue's delay, and emit a fold's effects for all of history.
async fn audit(
    engine: &Engine,
    name: &str,
    audit: impl Future<Output = Result<Audit>>,
    deadline: Instant,
) -> Result<Option<Audit>> {
    // The app may have changed while the task waited.
    let unfilled = engine.unfilled().await?;
    if engine.app.target(name).is_err() || unfilled.includes(name) || unfilled.is_replacing {
        return Ok(None);
    }
    let cure = "raise the function's timeout or memory, or audit it from the command line";
    let too_long =
        Error::new(ErrorKind::Deadline, format_args!("`{name}` cannot be audited in one invocation; {cure}"));
    let audit = timeout_at(deadline, audit).await.map_err(|_| too_long)??;
    let Audit { checked, drifted, behind, unchecked, .. } = audit;
    tracing::info!(projection = name, checked, drifted, behind, unchecked, "audit");
    Ok(Some(audit))
}
