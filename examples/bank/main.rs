//! The whole loop: a command over HTTP, the journal, a projection and an effect. See README.md.

mod domain;

use std::net::Ipv4Addr;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Parser;
use rowfold::command::http::{Access, Permission, Routes};
use rowfold::history::Backfill;
use rowfold::{BoxError, Engine, Item};
use sha2::{Digest, Sha256};

/// Serves the bank on loopback. It reads ROWFOLD_STORE, ROWFOLD_EVENTS and BANK_TOKEN.
#[derive(Parser)]
#[command(after_help = "Any rowfold command works too, such as `bank verify` or `bank rows balance`.")]
struct Options {
    /// With 0, any free one
    #[arg(long, default_value_t = 8080)]
    port: u16,
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|word| !word.as_encoded_bytes().starts_with(b"-")) {
        return rowfold::cli::run(domain::app());
    }
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_ansi(false).init();
    serve(Options::parse().port).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn required(variable: &str, what: &str) -> Result<String, BoxError> {
    Ok(std::env::var(variable)
        .ok()
        .filter(|value| !value.trim().is_empty())
        .ok_or(format!("set {variable} to {what}"))?)
}

#[tokio::main]
async fn serve(port: u16) -> Result<(), BoxError> {
    // Digests are compared, so that the time it takes tells nothing about the token.
    let token = Sha256::digest(required("BANK_TOKEN", "the bearer token that clients must send")?.trim());
    let authorize = move |Access { request, .. }| async move {
        let given =
            request.headers.get("authorization").and_then(|value| value.to_str().ok()?.split_once(' '));
        match given.is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer") && Sha256::digest(given) == token
        }) {
            true => Permission::Granted(Item::new()),
            false => Permission::Unauthenticated,
        }
    };
    required("ROWFOLD_EVENTS", "the journal, such as sqlite:bank.db")?;
    let is_lambda = std::env::var_os("AWS_LAMBDA_RUNTIME_API").is_some();
    let builder = Engine::from_env(domain::app()).await?.fold_after_commands();
    let engine = Arc::new(if is_lambda { builder } else { builder.provision() }.start().await?);
    let router = axum::Router::new()
        .nest("/accounts", Routes::new(engine.clone(), domain::Account, authorize).openapi().into_router());
    if is_lambda {
        return lambda_http::run(router).await;
    }

    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    eprintln!("listening on http://{}", listener.local_addr()?);
    let stop = || async { drop(tokio::signal::ctrl_c().await) };
    let serve = axum::serve(listener, router).with_graceful_shutdown(stop()).into_future();
    tokio::select! {
        (served, _) = async { tokio::join!(serve, engine.work(stop())) } => Ok(served?),
        followed = keep_up(&engine) => Ok(followed?),
    }
}

/// Folds what a crash has left between the journal and the rows.
async fn keep_up(engine: &Engine) -> rowfold::Result<()> {
    if let Ok(lanes) = engine.lanes() {
        return lanes.follow().await;
    }
    // This reads the whole journal. Deployed on DynamoDB, the table's stream would do it.
    loop {
        if let Err(error) = engine.backfill("balance", &Backfill::default()).await {
            tracing::warn!(%error, "could not catch up");
        }
        tokio::time::sleep(Duration::from_secs(30)).await;
    }
}
