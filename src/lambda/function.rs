//! One invocation: a payload in, and the partial-batch response out.

use std::collections::BTreeSet;

use aws_lambda_events::streams::{DynamoDbBatchItemFailure, DynamoDbEventResponse};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep_until, timeout, timeout_at};

use super::metrics::Metrics;
use super::queue::Message;
use super::tasks::{Task, Tasks};
use crate::feed::{Decoder, Piece};
use crate::history::{Audit, Vacuum};
use crate::outbox::WhichJobs;
use crate::{Engine, Error, ErrorKind, Report, Result};

/// A function sees a table a little at a time, so a few items that do not fit a view prove nothing.
const ITEMS_BEFORE_WARNING: u64 = 1000;

/// Answers the events of a DynamoDB or Kinesis stream mapping, or of an EventBridge pipe.
pub struct Function {
    engine: Engine,
    decoder: Decoder,
    metrics: Option<Metrics>,
    tasks: OnceCell<Tasks>,
    vacuum: Option<Vacuum>,
}

/// A sweep starts every minute, and two vacuums would take twice the capacity for the same pages.
const LONGEST_VACUUM: std::time::Duration = std::time::Duration::from_secs(50);

/// An event that is no batch of records.
#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Request {
    Sweep,
    Backfill,
    Verify,
    Repair,
}

impl Request {
    fn of(event: &str) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Event {
            rowfold: Request,
        }
        (event.len() < 100).then(|| serde_json::from_str::<Event>(event).ok())?.map(|event| event.rowfold)
    }
}

/// What a [`Function`] answers. Return it from your function as it is.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Response {
    /// The records to deliver again, in the order of the batch.
    #[serde(flatten)]
    pub failures: DynamoDbEventResponse,
    /// A tumbling window's state, handed back untouched: a response without it fails the batch.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<Box<RawValue>>,
}

impl Function {
    /// A function that writes no metrics.
    pub fn new(engine: Engine) -> Self {
        Self {
            decoder: Decoder { identify: true, ..engine.router.decoder() },
            engine,
            metrics: None,
            tasks: OnceCell::new(),
            vacuum: None,
        }
    }

    /// Has the sweep run this vacuum once a day.
    #[must_use]
    pub(super) fn with_vacuum(mut self, vacuum: Vacuum) -> Self {
        self.vacuum = Some(vacuum);
        self
    }

    /// Prints CloudWatch metrics for each batch on standard output, under this function's name.
    #[must_use]
    pub fn with_metrics(mut self, function_name: &str) -> Self {
        self.metrics = Some(Metrics::new(function_name, self.engine.records.store.consumed()));
        self
    }

    /// The engine that it runs.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// Applies an event, given as JSON, and returns by the deadline. After an error the whole batch
    /// must be delivered again.
    ///
    /// The event `{"rowfold": "sweep"}` runs the jobs that are due, and the pending work that dead workers
    /// left. With `backfill`, `verify` or `repair` in place of `sweep`, it sends the function tasks through the
    /// queue that `ROWFOLD_TASK_QUEUE` names.
    pub async fn handle(&self, event: &str, deadline: Instant) -> Result<Response> {
        let nothing_failed = || Response { failures: Default::default(), state: None };
        if let Some(request) = Request::of(event) {
            return Box::pin(self.answer(request, deadline)).await.map(|()| nothing_failed());
        }
        if let Some(messages) = Message::all_of(event) {
            return Box::pin(self.run_tasks(messages, deadline)).await.map(|()| nothing_failed());
        }
        let (mut pieces, mut identifiers, mut routing) = (Vec::new(), Vec::new(), self.engine.router.start());
        self.decoder
            .decode(event, &mut pieces)
            .inspect_err(|error| tracing::error!(%error, "the event cannot be read"))?;
        let is_from_pipe = event.trim_start().starts_with('[');
        for piece in pieces {
            if let Piece::Record { id, .. } = &piece {
                identifiers.push(if is_from_pipe { id.event_id.clone() } else { id.sequence.clone() });
            }
            routing.push(piece.into_input()?);
        }
        let report = self.engine.pipeline().apply(routing.finish(), Some(deadline)).await;
        report.log();
        for view in &self.engine.app.views {
            view.survey.take_warnings(ITEMS_BEFORE_WARNING).iter().for_each(|warning| {
                tracing::warn!(view = crate::projection::view_of(&view.name), "{warning}")
            });
        }
        if let Some(metrics) = &self.metrics {
            metrics.print(&report, self.engine.records.store.consumed(), self.engine.records.env.now());
        }
        Ok(Response { failures: failures(&report, &identifiers)?, state: window_state(event) })
    }

    async fn answer(&self, request: Request, deadline: Instant) -> Result<()> {
        let tasks = self.tasks.get_or_try_init(Tasks::from_env);
        let sent = match request {
            Request::Sweep => return self.sweep(deadline).await,
            Request::Backfill => tasks.await?.send_backfills(&self.engine).await,
            Request::Verify => tasks.await?.send_audits(&self.engine, |name| Task::Verify { name }).await,
            Request::Repair => tasks.await?.send_audits(&self.engine, |name| Task::Repair { name }).await,
        };
        // It is no error of the invocation, which Lambda would try again beside the next request.
        if let Err(error) = sent {
            self.report_task(request != Request::Backfill, Err(error));
        }
        Ok(())
    }

    /// A task that fails is not tried again, since it would hold up its group. The next request repeats it.
    async fn run_tasks(&self, messages: Vec<Message>, deadline: Instant) -> Result<()> {
        let tasks = self.tasks.get_or_try_init(Tasks::from_env).await?;
        for message in messages {
            tasks.queue.check_origin(&message)?;
            let task = serde_json::from_str::<Task>(&message.body);
            let is_audit = task.as_ref().is_ok_and(Task::is_audit);
            let outcome = match task {
                Err(error) => Err(Error::input(format_args!("a message on the queue is no task: {error}"))),
                Ok(_) if message.is_redelivered() => {
                    Err(Error::unavailable("an invocation has died of a task"))
                }
                Ok(task) => tasks.run(task, &self.engine, deadline).await,
            };
            self.report_task(is_audit, outcome);
        }
        Ok(())
    }

    fn report_task(&self, is_audit: bool, outcome: Result<Option<Audit>>) {
        if let Err(error) = &outcome {
            tracing::error!(%error, "{} has failed", if is_audit { "an audit" } else { "a backfill" });
        }
        if let Some(metrics) = &self.metrics {
            let records = &self.engine.records;
            metrics.print_task(is_audit, &outcome, records.store.consumed(), records.env.now());
        }
    }

    /// One that is cut off goes on in the next sweep.
    async fn vacuum(&self) {
        if let Some(options) = &self.vacuum
            && let Err(error) = self.engine.vacuum_if_due(options).await
        {
            tracing::error!(%error, "a vacuum has failed");
        }
    }

    /// Starts jobs for two thirds of its time, and keeps the last tenth for counting what is left.
    async fn sweep(&self, deadline: Instant) -> Result<()> {
        let left = deadline.saturating_duration_since(Instant::now());
        let work = self.engine.sweep_jobs(sleep_until(deadline - left / 3));

        let pending = self.engine.pipeline().pending_work().sweep(Some(deadline - left / 3));
        let vacuum = timeout((left - left / 3).min(LONGEST_VACUUM), self.vacuum());
        let (worked, pending, _) =
            tokio::join!(timeout_at(deadline - left / 10, work), Box::pin(pending), vacuum);
        if let Err(error) = pending {
            tracing::warn!(%error, "pending work is left for the next sweep");
        }
        let worked =
            worked.inspect_err(|_| tracing::warn!("the sweep ran out of time with jobs running")).ok();
        let counts = timeout_at(deadline, self.engine.job_queue().count(WhichJobs::ExceptDelayed)).await;
        let counts = counts
            .map_err(|_| Error::new(ErrorKind::Deadline, "there are too many jobs to count in time"))??;
        if let Some(metrics) = &self.metrics {
            metrics.print_sweep(worked, counts, self.engine.records.env.now());
        }
        Ok(())
    }
}

fn failures(report: &Report, identifiers: &[Option<crate::Text>]) -> Result<DynamoDbEventResponse> {
    let failed: BTreeSet<_> = report.failures().filter_map(|(verdict, _)| verdict.input).collect();
    let name = |input: &usize| identifiers.get(*input)?.as_ref().filter(|identifier| !identifier.is_empty());
    let named: Option<Vec<_>> = failed.iter().map(name).collect();
    // A failure that cannot be named would be taken for a success.
    let Some(named) = named.filter(|named| report.is_complete() || !named.is_empty()) else {
        return Err(report
            .clone()
            .into_result()
            .err()
            .unwrap_or_else(|| Error::unavailable("a record failed")));
    };
    let mut response = DynamoDbEventResponse::default();
    for identifier in named {
        let mut failure = DynamoDbBatchItemFailure::default();
        failure.item_identifier = Some(identifier.to_string());
        response.batch_item_failures.push(failure);
    }
    Ok(response)
}

fn window_state(event: &str) -> Option<Box<RawValue>> {
    #[derive(Deserialize)]
    struct Windowed {
        #[serde(rename = "window")]
        _window: serde::de::IgnoredAny,
        state: Option<Box<RawValue>>,
    }
    // Most events have no window, and need no second reading.
    memchr::memmem::find(event.as_bytes(), b"\"window\"")?;
    serde_json::from_str::<Windowed>(event).ok()?.state.or_else(|| RawValue::from_string("{}".into()).ok())
}
