//! `jobs`: list, retry, discard and work.

use std::time::Duration;

use super::Exit;
use super::args::Jobs;
use super::output::{counted, span, tell};
use super::session::{Session, Tables};
use super::signal::stop_signal;
use crate::jobs::{JobCounts, JobOptions, JobState, JobStatus, WorkOptions, Worked};
use crate::registry::Role;
use crate::{App, Engine, Item, Result, Value};

pub(super) async fn run(session: &Session, app: App, action: Jobs) -> Result<Exit> {
    match action {
        Jobs::List { dead } => list(session, &session.bare_engine(app).await?, dead).await?,
        Jobs::Retry { id, .. } => {
            let count = session.bare_engine(app).await?.retry_jobs(id.as_deref()).await?;
            session.say(
                Item::new().with("retried", count),
                format_args!("{} will run again", counted(count, "job")),
            );
        }
        Jobs::Discard { id } => {
            let engine = session.bare_engine(app).await?;
            session.confirm(&format!("Discard the job `{id}`, so that it is never delivered?"))?;
            engine.discard_job(&id).await?;
            session.say(Item::new().with("discarded", &id), format_args!("Discarded `{id}`"));
        }
        Jobs::Work { until_idle, concurrency, lease, kinds, only_handled, grace } => {
            let options = JobOptions::default().concurrency(concurrency).lease(Duration::from_secs(lease));
            let mut which = kinds.iter().fold(WorkOptions::default(), |which, kind| which.kind(kind));
            which = grace.map(Duration::from_secs).into_iter().fold(which, WorkOptions::grace);
            which = if only_handled { which.only_handled() } else { which };
            return work(session, app, (options, which), until_idle).await;
        }
    }
    Ok(Exit::Done)
}

async fn list(session: &Session, engine: &Engine, only_dead: bool) -> Result<()> {
    let (mut all, is_json) = (Vec::new(), session.options.json);
    engine
        .each_job(|status| all.extend((!only_dead || status.state == JobState::Dead).then_some(status)))
        .await?;
    let count = all.len() as u64;
    let lines = all.into_iter().map(|JobStatus { job, state, priority, due }| {
        let line = Item::new().with("id", job.id).with("kind", job.kind).with("state", state.to_string());
        let line =
            line.with("projection", job.projection).with("priority", priority).with("due", due.to_string());
        let line = line
            .with("attempts", job.attempts)
            .with("max_attempts", job.max_attempts)
            .with("error", job.error);
        if is_json {
            line.with("row", job.row).with("sequence", job.sequence).with("data", job.data)
        } else {
            line
        }
    });
    if is_json {
        session.out.line(Item::new().with("jobs", lines.map(Value::from).collect::<Vec<_>>()));
    } else {
        let noun = if only_dead { "dead job" } else { "job" };
        session.out.line(format_args!("{} has {}", session.config.store, counted(count, noun)));
        session.out.listing(lines);
    }
    Ok(())
}

async fn work(
    session: &Session,
    app: App,
    (options, which): (JobOptions, WorkOptions),
    until_idle: bool,
) -> Result<Exit> {
    options.check()?;
    if session.options.no_publish {
        return Err(crate::Error::misuse(
            "`jobs work` is what sends the messages in the store; leave out --no-publish",
        ));
    }
    // A handler may apply events or issue commands, so it gets the app's journal and views.
    let app = if app.is_empty() { app } else { session.with_views(app)? };
    let mut engine = session.engine(app, Role::Inspector, Tables::Unread).await?;
    engine.job_options = options;
    let stop = async {
        match stop_signal().await {
            Ok(()) => tell("note", "finishing the jobs that have started"),
            Err(_) => std::future::pending().await,
        }
    };
    let worked = engine.work_with(&if until_idle { which.until_idle() } else { which }, stop).await?;
    let Worked { done, failed, dead, lost, claim_errors, given_back } = worked;
    let problems = [
        (failed, "failed attempt"),
        (dead, "dead job"),
        (lost, "lost lease"),
        (claim_errors, "claim error"),
        (given_back, "interrupted job"),
    ];
    let problems = problems
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, noun)| format!(", {}", counted(*count, noun)));
    session.say(
        Item::from_serde(&worked)?,
        format_args!("{} done{}", counted(done, "job"), problems.collect::<String>()),
    );
    Ok(Exit::failed_if(until_idle && failed + lost + claim_errors > 0))
}

pub(super) fn counts_item(JobCounts { waiting, running, dead, overdue }: JobCounts) -> Item {
    Item::new()
        .with("waiting", waiting)
        .with("running", running)
        .with("dead", dead)
        .with("overdue_seconds", overdue.as_secs())
}

/// `None` if there are no jobs.
pub(super) fn counts_line(JobCounts { waiting, running, dead, overdue }: JobCounts) -> Option<String> {
    let overdue = if overdue.as_secs() > 0 {
        format!(" (the oldest due for {})", span(overdue))
    } else {
        String::new()
    };
    (waiting + running + dead > 0)
        .then(|| format!("Jobs: {waiting} waiting{overdue}, {running} running, {dead} dead"))
}
