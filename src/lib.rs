//! Turns a change feed into read-model rows, exactly once.

mod error;
mod value;
mod projection;
#[cfg(feature = "sql")]
mod sql;
#[cfg(feature = "dynamodb")]
mod aws;
#[cfg(feature = "sqlite")]
mod sqlite;
pub mod store;
pub mod journal;
pub mod source;
mod feed;
mod engine;

pub use engine::{Counts, Engine, EngineBuilder, OnPoison, Outcome, Report, Verdict};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use feed::{Change, ChangeKind, Input, Unreadable};
pub use projection::{App, DataEncoding, Event, Fold, FoldSpec, KeyedBy, Layout, Step, StreamId, Trial, View, ViewSpec};
pub use value::{Item, Key, Number, Text, Value};
