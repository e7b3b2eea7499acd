//! The command line, for any [`App`].

mod args;
mod audit;
mod backfill;
mod chart;
mod check;
mod data;
mod deploy;
mod dev;
mod exit;
mod explain;
mod follow;
mod held;
mod jobs;
mod lanes;
mod manage;
mod output;
mod page;
mod price;
mod printer;
mod publishing;
mod removals;
mod replay;
mod rows;
mod scratch;
mod session;
mod setup;
mod signal;
mod test;
mod types;
mod warnings;
mod why;

use std::process::ExitCode;

use args::{Arguments, Command, Jobs, Parked};
use clap::Parser;
use exit::Exit;
use session::Session;
use tracing_subscriber::prelude::*;

use crate::{App, ErrorKind, Result, config};

/// Runs the command in the program's arguments. An app with no projections runs `views.sql`.
///
/// ```no_run
/// fn main() -> std::process::ExitCode {
///     rowfold::cli::run(rowfold::App::new())
/// }
/// ```
pub fn run(app: App) -> ExitCode {
    let arguments = Arguments::parse();
    let logs = tracing_subscriber::fmt::layer()
        .without_time()
        .with_target(false)
        .with_ansi(false)
        .with_writer(std::io::stderr);
    // The user may have set up logging already.
    let _ =
        tracing_subscriber::registry().with(logs).with(config::log_filter(tracing::Level::WARN)).try_init();
    let exit = config::runtime()
        .and_then(|runtime| runtime.block_on(dispatch(app, arguments)))
        .unwrap_or_else(|error| {
            output::tell("error", &error);
            if matches!(error.kind(), ErrorKind::Misuse | ErrorKind::Input) {
                Exit::Refused
            } else {
                Exit::Failed
            }
        });
    ExitCode::from(exit as u8)
}

async fn dispatch(app: App, Arguments { command, options }: Arguments) -> Result<Exit> {
    let session = &Session::new(options)?;
    let exit = match command {
        Command::Replay(replay) => replay::run(session, app, replay).await,
        Command::Rows(rows) => rows::run(session, app, rows).await,
        Command::Dev(dev) => Box::pin(dev::run(session, dev)).await,
        Command::Test { paths, update } => Box::pin(test::run(session, paths, update)).await,
        Command::Types(types) => types::run(session, app, types),
        Command::Why(why) => why::run(session, app, why).await,
        Command::Explain { name } => explain::run(session, app, name.as_deref()),
        Command::Ui(page) => page::run(session, app, page.port).await,
        Command::Init { example: true, .. } => setup::write(session, &setup::EXAMPLE),
        Command::Init { starter: true, .. } => setup::write(session, &setup::STARTER),
        Command::Init { .. } => manage::init(session, app).await,
        Command::Completions { shell } => Ok(setup::completions(session, shell)),
        Command::Check { function } => check::run(session, app, function).await,
        Command::Deploy(deploy) => Ok(Box::pin(deploy::run(session, app, deploy)).await),
        Command::Package(package) => Ok(deploy::package(session, app, package).await),
        Command::Destroy { stack, delete_rows } => Ok(deploy::destroy(session, &stack, delete_rows).await),
        Command::Status => manage::status(session, app).await,
        Command::Follow(follow) => follow::run(session, app, follow).await,
        Command::Parked { action: None } => held::list(session, app).await,
        Command::Parked { action: Some(Parked::Discard { key, projection, version }) } => {
            held::discard(session, app, &key, projection, version).await
        }
        Command::Redrive { name } => held::redrive(session, app, name).await,
        Command::Jobs { action } => {
            jobs::run(session, app, action.unwrap_or(Jobs::List { dead: false })).await
        }
        Command::Backfill(backfill) => backfill::run(session, app, backfill).await,
        Command::Verify(verify) | Command::Repair { verify, dry_run: true } => {
            audit::verify(session, app, verify).await
        }
        Command::Repair { verify, dry_run: false } => audit::repair(session, app, verify).await,
        Command::Rebuild { name, stream } => audit::rebuild(session, app, &name, stream).await,
        Command::Rerun { name, from, batch_size } => {
            lanes::rerun(session, app, &name, from.unwrap_or(0), batch_size).await
        }
        Command::Watermark { name, to } => manage::watermark(session, app, &name, to).await,
        Command::AcceptRestore => lanes::accept_restore(session, &app).await,
        Command::Forget { stream: Some(stream), .. } => lanes::forget(session, app, &stream).await,
        Command::Forget { item, table, .. } => removals::forget_items(session, app, &item, table).await,
        Command::Vacuum(vacuum) => removals::vacuum(session, app, vacuum).await,
        Command::Drop { name } => manage::drop(session, app, &name).await,
    };
    session.out.finish().and(exit)
}
