//! The steps of a deploy that change something.

use std::sync::Arc;
use std::time::Duration;

use super::fill::{self, InTheFunction};
use super::prepare::Deployment;
use super::problem::{Problems, Result};
use crate::app::Target;
use crate::cli::check::Checked;
use crate::cli::manage;
use crate::cli::output::tell;
use crate::cli::session::warn_unless_live;
use crate::mapping::{Mappings, NO_MAPPING};
use crate::registry::Flag;
use crate::{App, Engine, Item, Value};

/// Room for a mapping to settle and for a task to fail once, beyond the queue's delay and one invocation.
const SLACK_SECONDS: u64 = 180;

pub(super) fn confirm(deployment: &Deployment) -> Result<()> {
    let answers = deployment.streams.iter().filter(|stream| stream.to_turn_on.is_some()).map(|stream| {
        let question = format!("Table `{}` has no stream. Turn it on?", stream.table);
        deployment.session.confirm(&question).map_err(|_| stream.is_off())
    });
    Problems::gather(answers).map(drop)
}

pub(super) async fn run(mut deployment: Deployment, waits: bool) -> Result<()> {
    update_stack(&mut deployment).await?;
    let (backfills, delay) = (deployment.backfills(), deployment.number("BackfillDelaySeconds"));
    let patience = Duration::from_secs(delay + deployment.number("Timeout") + SLACK_SECONDS);
    let Deployment { session, checked: Checked { engine, feeds, .. }, reaches_store, stack, streams, .. } =
        deployment;
    // The engine that checked may be on a stand-in for a store that did not exist.
    let engine = &if reaches_store { manage::register(&session, app_of(engine)?).await? } else { engine };
    let waits = waits && reaches_store;
    // A backfill behind a mapping that loses changes would call a view live when it is not.
    let problems =
        Mappings::of(&session.config, &stack.name).await?.problems(&session.config, &feeds).await?;
    let fail = |problem| Err::<(), _>(Problems::new(format_args!("the stack is deployed, but {problem}")));
    Problems::gather(problems.into_iter().map(fail))?;

    let is_left_to_the_function =
        |name: &&str| backfills && matches!(engine.app.target(name), Ok(Target::View(_)));
    let (in_the_function, here): (Vec<_>, Vec<_>) = engine.app.names().partition(is_left_to_the_function);
    fill::offer(&session, engine, if reaches_store { here } else { Vec::new() }).await?;
    if backfills && !reaches_store {
        tell(
            "note",
            "the function backfills new views by itself. `status` shows how far, from inside the VPC",
        );
    }
    let unfilled = Vec::from_iter(engine.unfilled().await?.views);
    if backfills && !unfilled.is_empty() {
        let backfill = InTheFunction {
            session: &session,
            engine,
            function: &stack.name,
            streams: &streams,
            delay: Duration::from_secs(delay),
            patience,
        };
        let may_ask = backfill.ask().await?;
        tell(
            "note",
            format_args!(
                "the function will backfill `{}`, starting in {delay} s. It goes on without this program, and `status` shows how far it is",
                unfilled.join("`, `")
            ),
        );
        if waits {
            backfill.wait(may_ask).await?;
        }
    }
    for name in in_the_function.into_iter().filter(|_| waits) {
        warn_unless_live(engine, name).await?;
    }

    let (tables, store) =
        (Vec::from_iter(streams.iter().map(|stream| &*stream.table)), &session.config.store);
    let result = Item::new().with("stack", &stack.name).with("store", store.to_string());
    session.say(
        result.with("tables", Vec::from_iter(tables.iter().copied().map(Value::from))),
        format_args!("`{}` reads {} and fills {store}", stack.name, tables.join(", ")),
    );
    Ok(session.out.finish()?)
}

async fn update_stack(deployment: &mut Deployment) -> Result<()> {
    let (config, dynamodb) = deployment.session.config.aws().await?;
    let (name, region) = (&deployment.stack.name, config.region().map_or("", AsRef::as_ref));
    tell("note", format_args!("deploying `{name}` to {region}"));
    deployment.code.upload(config, &deployment.place).await?;
    // This comes first, since a later deploy would find the mapping in place and know of no gap.
    for generation in deployment.stages_with_a_gap().await? {
        deployment.checked.engine.registry.raise(generation, Flag::Incomplete, NO_MAPPING).await?;
    }
    for stream in &mut deployment.streams {
        stream.turn_on(dynamodb).await?;
    }
    let parameters = deployment.parameters();
    let template = deployment.template.with_mappings(&deployment.streams, &parameters)?;
    deployment.stack.apply(&template, &parameters, !deployment.previous.is_empty()).await
}

fn app_of(engine: Engine) -> Result<App> {
    let app = engine.app.clone();
    drop(engine);
    Arc::into_inner(app).ok_or_else(|| Problems::new("the stack is deployed, but `init` is still to run"))
}
