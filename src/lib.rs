//! Turns a change feed into read-model rows, exactly once.
//!
//! Define projections in an [`App`]: a [`Fold`] of events, or a [`View`] of a table, in Rust or in
//! [SQL](App::sql). Run it as a Lambda function with `lambda::run`, as a command line with `cli::run`,
//! or in your own program with an [`Engine`] on any [`store`]. [`jobs`] delivers the effects of rows,
//! and [`command`] is the way in for events.
//!
//! | Feature | Adds |
//! |---|---|
//! | `cli` (default) | The command line, with all that follows but `lambda`, `http`, `schemars`, `opentelemetry` and `conformance` |
//! | `lambda` (default) | The Lambda function, with `dynamodb` |
//! | `http` (default) | An axum router for commands |
//! | `schemars` (default) | OpenAPI for commands, and shapes of events, from Rust types |
//! | `sql` | Views in SQL |
//! | `sqlite`, `dynamodb`, `postgres` | Each a store and a journal |
//! | `sqs`, `eventbridge` | Each a sink for jobs, with `dynamodb` |
//! | `secrets-manager` | A Postgres password from AWS Secrets Manager, with `postgres` and `dynamodb` |
//! | `opentelemetry` | The counters of commands, as instruments |
//! | `conformance` | The suites that a store or a journal of your own must pass |
// Shared code has parts that only some features use. The default build is where dead code shows.
#![cfg_attr(not(all(feature = "cli", feature = "lambda")), allow(dead_code, unused_imports))]

mod admin;
mod app;
#[cfg(feature = "dynamodb")]
mod aws;
#[cfg(feature = "cli")]
pub mod cli;
pub mod command;
mod commit;
#[cfg(any(feature = "cli", feature = "lambda"))]
mod config;
mod dead_letter;
mod engine;
mod error;
mod feed;
pub mod history;
#[cfg(feature = "cli")]
mod inspect;
pub mod jobs;
pub mod journal;
#[cfg(feature = "lambda")]
pub mod lambda;
#[cfg(feature = "postgres")]
pub mod lanes;
mod ledger;
#[cfg(any(feature = "cli", feature = "lambda"))]
mod mapping;
mod operator;
mod outbox;
mod plan;
#[cfg(feature = "postgres")]
mod postgres;
mod projection;
mod read;
mod records;
mod registry;
mod replace;
pub mod source;
mod spool;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod stage;
pub mod store;
pub mod time;
mod value;

pub use app::App;
/// The attribute for implementing [`Store`](store::Store), [`Journal`](journal::Journal) or `Script`.
#[doc(no_inline)]
pub use async_trait::async_trait;
pub use commit::{Counts, LateChange, Outcome, Report, RowReport, Verdict};
pub use engine::{Engine, EngineBuilder};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use feed::{Change, ChangeKind, Input, Unreadable};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[cfg(feature = "postgres")]
pub use projection::Script;
pub(crate) use projection::{Column, Exposure};
pub use projection::{
    DataEncoding, Effect, Effects, Event, Fold, FoldSpec, KeyedBy, Layout, RowChange, RowLayout, Schedule,
    Shapes, Start, Step, StreamId, Trace, Trial, View, ViewSpec,
};
pub use stage::OnPoison;
/// The driver, whose transactions a [`Script`] and [`Lanes::append_in`](lanes::Lanes::append_in) take.
#[cfg(feature = "postgres")]
pub use tokio_postgres;
pub(crate) use value::ColumnKind;
pub use value::{Item, Key, Number, Text, Value};

/// Makes the manual's Rust into doctests.
#[cfg(doctest)]
#[doc = include_str!("../docs/deploying/postgres.md")]
#[doc = include_str!("../docs/event-sourcing/commands.md")]
#[doc = include_str!("../docs/event-sourcing/folds.md")]
#[doc = include_str!("../docs/event-sourcing/jobs.md")]
#[doc = include_str!("../docs/event-sourcing/library.md")]
#[doc = include_str!("../docs/event-sourcing/postgres.md")]
#[doc = include_str!("../docs/internals/back-ends.md")]
#[doc = include_str!("../docs/operating/erasing.md")]
struct Manual;
