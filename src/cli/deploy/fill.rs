//! After the stack is deployed: the projections get what their sources held before.

use std::time::Duration;

use aws_sdk_lambda::types::InvocationType;
use indexmap::IndexSet;
use tokio::time::Instant;

use super::problem::{Problems, Result, command_line, program};
use super::streams::Stream;
use crate::cli::backfill;
use crate::cli::check::replaces;
use crate::cli::output::{counted, progress, tell, tell_more};
use crate::cli::session::Session;
use crate::history::{Backfill, Backfilled};
use crate::projection::next_of;
use crate::{Engine, aws};

/// From when a task is due until it has got past its first page.
const TIME_TO_TRY: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_secs(1);
/// The stack's own schedule asks only once a minute, which would leave long pauses between the steps.
const ASK_AGAIN: Duration = Duration::from_secs(5);

/// The function's backfill of the views.
pub(super) struct InTheFunction<'a> {
    pub session: &'a Session,
    pub engine: &'a Engine,
    pub function: &'a str,
    pub streams: &'a [Stream],
    /// For how long the queue holds each task.
    pub delay: Duration,
    /// For how long nothing may happen before that counts as a failure.
    pub patience: Duration,
}

impl InTheFunction<'_> {
    /// Gives whether it could. If not, the stack's schedule will.
    pub async fn ask(&self) -> Result<bool> {
        let lambda = aws_sdk_lambda::Client::new(&self.session.config.aws().await?.0);
        let invoke = lambda.invoke().function_name(self.function).invocation_type(InvocationType::Event);
        let sent = invoke.payload(br#"{"rowfold": "backfill"}"#.to_vec().into()).send().await;
        let warn =
            |failure: &_| tell("warning", aws::error("the backfill must wait for its schedule", failure));
        Ok(sent.inspect_err(warn).is_ok())
    }

    pub async fn wait(&self, mut may_ask: bool) -> Result<()> {
        let mut unfilled = self.engine.unfilled().await?;
        let real_names =
            Vec::from_iter(unfilled.scanned.keys().map(|table| self.engine.router.real_name(table)));
        let items = self
            .streams
            .iter()
            .filter(|stream| real_names.contains(&&*stream.table))
            .map(Stream::items)
            .sum();
        let (bar, mut scanned) = (progress(Some(items).filter(|items| *items > 0)), 0);
        let (mut asked, mut moved) = (Instant::now(), Instant::now());
        let started = Instant::now();
        while !unfilled.views.is_empty() {
            scanned = unfilled.scanned.values().sum::<u64>().max(scanned);
            bar.set_position(scanned);
            bar.set_message(counted(scanned, "item"));
            if asked.max(moved).elapsed() >= ASK_AGAIN {
                // Until the function has tried again, a halt may be one that this deploy has mended.
                if moved.elapsed() >= self.delay + TIME_TO_TRY {
                    self.check_for_poison(&unfilled.views).await?;
                }
                may_ask = may_ask && self.ask().await?;
                asked = Instant::now();
            }
            if moved.elapsed() > self.patience {
                return Err(Problems::with_cure(
                    format_args!(
                        "the stack is deployed, but its backfill has not moved for {} s. The function goes on trying, and its log says why:",
                        self.patience.as_secs()
                    ),
                    [format!("aws logs tail /aws/lambda/{}", self.function)],
                ));
            }
            tokio::time::sleep(POLL).await;
            let now = self.engine.unfilled().await?;
            // Invocations of the earlier deployment may flag a view again, but only until their time is up.
            if started.elapsed() > self.patience
                && now.flags.iter().any(|flag| !unfilled.flags.contains(flag))
            {
                return Err(Problems::with_cure(
                    "the stack is deployed, but its backfill has to start over. Another deployment that lacks a view may be using the store. This says why:",
                    [command(self.session, &["status"])],
                ));
            }
            if now != unfilled {
                (unfilled, moved) = (now, Instant::now());
            }
        }
        Ok(())
    }

    async fn check_for_poison(&self, unfilled: &IndexSet<String>) -> Result<()> {
        // What halts a definition that is being replaced does not hold up the new one.
        let listed = |view: &String| if replaces(self.engine, view) { next_of(view) } else { view.clone() };
        let is_unfilled = |name: &String| unfilled.iter().any(|view| listed(view) == *name);
        let statuses = self.engine.status().await?;
        match statuses.iter().find(|status| status.halted > 0 && is_unfilled(&status.name)) {
            None => Ok(()),
            Some(status) => Err(Problems::with_cure(
                format_args!(
                    "the stack is deployed, but an item that always fails holds up `{}`. Mend it, or deploy with --on-poison park. This names it:",
                    status.name
                ),
                [command(self.session, &["parked"])],
            )),
        }
    }
}

/// A command of this program's, with the settings of the deploy.
fn command(session: &Session, words: &[&str]) -> String {
    let options = &session.options;
    let views = options.views.as_ref().map(|path| path.to_string_lossy().into_owned());
    let sources = options.source.iter().map(|binding| ("--source", Some(binding)));
    let flags = [
        ("--store", options.store.as_ref()),
        ("--views", views.as_ref()),
        ("--events", options.events.as_ref()),
    ];
    let flags = flags.into_iter().chain(sources).filter_map(|(flag, value)| Some([flag, value?.as_str()]));
    command_line([program().as_str()].into_iter().chain(words.iter().copied()).chain(flags.flatten()))
}

/// Offers to backfill these projections from this machine, where they need it.
pub(super) async fn offer(session: &Session, engine: &Engine, names: Vec<&str>) -> Result<()> {
    let (unfilled, mut agreed) = (engine.unfilled().await?, Vec::new());
    for name in names.into_iter().filter(|name| unfilled.includes(name)) {
        if session
            .confirm(&format!("`{name}` lacks what its source held before. Read all of that to backfill it?"))
            .is_ok()
        {
            agreed.push(name);
        } else {
            tell("note", format_args!("`{name}` is incomplete until you run:"));
            tell_more(command(session, &["backfill", name]));
        }
    }
    if agreed.is_empty() {
        return Ok(());
    }
    let (_, endings) = backfill::fill(session, engine, &agreed, Backfill::default()).await?;
    let outcome = |(name, ending): (String, _)| match (ending, backfill::describe(&name, ending)) {
        (Backfilled::Complete, (_, sentence)) => {
            tell("note", sentence);
            Ok(())
        }
        (_, (_, sentence)) => Err(Problems::new(sentence)),
    };
    Problems::gather(endings.into_iter().map(outcome)).map(drop)
}
