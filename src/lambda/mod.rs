//! The Lambda front end: [`run`] for a whole function, or [`Function`] inside one of your own.

mod convert;
mod function;
mod metrics;
mod queue;
mod tasks;

use std::process::ExitCode;
use std::time::Duration;

pub use function::{Function, Response};
use lambda_runtime::{Diagnostic, LambdaEvent};
use serde_json::value::RawValue;
use tracing::Instrument;
use tracing_subscriber::prelude::*;

use crate::config::{self, Config, variable};
use crate::registry::Flag;
use crate::{App, Engine, Error, Result, mapping};

/// How long before the deadline the response must be on its way.
const MARGIN: Duration = Duration::from_millis(250);

/// Serves a stream mapping, with the settings in the `ROWFOLD_*` environment variables.
///
/// An app with no projections runs the SQL file that `ROWFOLD_VIEWS` names. The mapping must have
/// `ReportBatchItemFailures`, or the records that are reported as failed are lost.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     rowfold::lambda::run(rowfold::App::new())
/// }
/// ```
pub fn run(app: App) -> ExitCode {
    let logs = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_writer(std::io::stderr);
    // The user may have set up logging already.
    let _ =
        tracing_subscriber::registry().with(logs).with(config::log_filter(tracing::Level::INFO)).try_init();
    match config::runtime().and_then(|runtime| runtime.block_on(serve(app))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!(%error, "the function cannot run");
            ExitCode::from(2)
        }
    }
}

async fn serve(app: App) -> Result<()> {
    if variable("AWS_LAMBDA_RUNTIME_API").is_empty() {
        return Err(Error::misuse(
            "this program is a Lambda function, and AWS_LAMBDA_RUNTIME_API is not set",
        ));
    }
    let function = &start(app).await?.with_metrics(&variable("AWS_LAMBDA_FUNCTION_NAME"));
    let invoke = |LambdaEvent { payload, context }: LambdaEvent<Box<RawValue>>| {
        let span = tracing::info_span!("batch", request = context.request_id);
        let now = function.engine().records.env.now().as_millisecond().cast_unsigned();
        let left = context.deadline.saturating_sub(now);
        let deadline = tokio::time::Instant::now() + Duration::from_millis(left).saturating_sub(MARGIN);
        let diagnose = |error: Error| Diagnostic {
            error_type: format!("{:?}", error.kind()),
            error_message: error.to_string(),
        };
        async move { function.handle(payload.get(), deadline).await.map_err(diagnose) }.instrument(span)
    };
    lambda_runtime::run(lambda_runtime::service_fn(invoke)).await.map_err(Error::unavailable)
}

async fn start(app: App) -> Result<Function> {
    let (config, vacuum) = (Config::from_env()?, config::vacuum_from_env()?);
    #[cfg(feature = "sql")]
    let app = app.with_views_file(Some(variable("ROWFOLD_VIEWS")).filter(|path| !path.is_empty()))?;
    refuse_views_without_sql(&variable("ROWFOLD_VIEWS"), cfg!(feature = "sql"))?;
    if app.is_empty() {
        return Err(Error::misuse("the app has no projections"));
    }
    let journal = config.open_journal(&app, false).await?;
    for view in &app.views {
        view.findings.iter().for_each(|finding| tracing::warn!(view = &*view.name, "{}", finding.message));
    }
    let engine = config.worker(app, journal).await?.start().await?;
    if mapping::starves_old_views(&config, &engine).await? {
        stop_old_views(&engine).await?;
    }
    Ok(vacuum.into_iter().fold(Function::new(engine), Function::with_vacuum))
}

/// With only some of their changes, their rows would be right by no definition. After a rollback, the flags have
/// them backfilled.
async fn stop_old_views(engine: &Engine) -> Result<()> {
    let reason = "it is being replaced, and the new mappings leave out changes that it needs";
    for state in engine.registry.views().split_off(engine.app.own_stages().count()) {
        if state.is_registered() {
            engine.registry.raise(state.generation, Flag::Incomplete, reason).await?;
        }
    }
    engine.registry.stop_old_stages();
    Ok(())
}

/// The records of those views' tables would otherwise be acknowledged, and reach no view.
fn refuse_views_without_sql(views_file: &str, has_sql: bool) -> Result<()> {
    if views_file.is_empty() || has_sql {
        return Ok(());
    }
    Err(Error::misuse("ROWFOLD_VIEWS is set, and this build has no SQL; build it with the feature `sql`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_build_without_sql_refuses_a_views_file() {
        assert!(
            refuse_views_without_sql("views.sql", false).unwrap_err().to_string().contains("feature `sql`")
        );
        assert_eq!(refuse_views_without_sql("", false), Ok(()));
        assert_eq!(refuse_views_without_sql("views.sql", true), Ok(()));
    }
}
