//! Turns a change feed into read-model rows, exactly once.

#[cfg(feature = "dynamodb")]
mod aws;
#[cfg(feature = "cli")]
pub mod cli;
#[cfg(any(feature = "cli", feature = "lambda"))]
mod config;
mod engine;
mod error;
mod feed;
pub mod history;
pub mod journal;
#[cfg(feature = "lambda")]
pub mod lambda;
mod projection;
pub mod source;
mod spool;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
pub mod store;
mod value;

pub use engine::{Counts, Engine, EngineBuilder, OnPoison, Outcome, Report, Verdict};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use feed::{Change, ChangeKind, Input, Unreadable};
pub use projection::{
    App, DataEncoding, Event, Fold, FoldSpec, KeyedBy, Layout, Step, StreamId, Trial, View, ViewSpec,
};
pub use value::{Item, Key, Number, Text, Value};
