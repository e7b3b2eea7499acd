//! Tests against real parts: the built binaries, SQLite, Postgres, and DynamoDB over HTTP.
//!
//! Each folder is an area. Each file in it checks one behaviour, which its first lines state, and its
//! `setup.rs` has what those files share. `support/` has what several areas share.
//!
//! DynamoDB is an emulator inside this process, unless `ROWFOLD_TEST_ENDPOINT` names another on
//! loopback. Tests with `dynamodb` in their names are those that are worth running on another.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "tests report by panicking")]

mod analytics;
mod audits;
mod backfill;
mod command_line;
mod commands;
mod conformance;
mod costs;
mod developing;
mod docs;
mod faults;
mod feeds;
mod flights;
mod folds;
mod follow;
mod formats;
mod jobs;
mod lambda;
mod poison;
mod postgres;
mod removals;
mod retention;
mod sql_oracle;
mod stages;
mod support;
mod time;
mod views;
