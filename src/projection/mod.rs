//! What users define: folds, views, and the [`App`] that holds them. No I/O.

mod annex;
mod app;
mod effect;
mod event;
mod exposure;
mod fold;
mod fold_def;
mod layout;
#[cfg(feature = "postgres")]
mod script;
mod shapes;
mod share;
mod template;
mod trial;
mod view;
mod view_def;

pub(crate) use annex::{Closed, READINGS, Rank, Ranking, Rolling, Series, Spot, Timing, time_key};
pub use app::App;
pub(crate) use effect::{DEFAULT_ATTEMPTS, EVENTBRIDGE, Emitted, SQS, TAGS, attempts_flaw, kind_flaw};
pub use effect::{Effect, Effects, RowChange, Trace};
pub use event::{Event, StreamId};
pub(crate) use exposure::Hints;
pub use exposure::{Column, Exposure};
pub(crate) use fold::Source;
pub use fold::{Fold, FoldSpec, KeyedBy, Step};
pub(crate) use fold_def::FoldDef;
pub use layout::{DataEncoding, Layout};
pub(crate) use layout::{RECEIPT_PREFIX, is_receipt, receipt_sort_key};
#[cfg(feature = "postgres")]
pub use script::Script;
#[cfg(feature = "postgres")]
pub(crate) use shapes::Declared;
pub use shapes::Shapes;
pub(crate) use share::Share;
pub use trial::Trial;
pub use view::{View, ViewSpec};
pub(crate) use view_def::{Contribution, KeyTest, Prepare, RECORD_TIME, Tally, ViewDef, ViewLogic};

use crate::{Error, Result};

/// The start of every bookkeeping attribute's name.
pub(crate) const RESERVED_PREFIX: &str = "_rowfold";

/// Whether a column of this name would collide with a row's key or its bookkeeping.
pub(crate) fn is_reserved(column: &str) -> bool {
    column == "pk" || column == "sk" || column.starts_with(RESERVED_PREFIX)
}

/// Runs the user's code, so that a panic fails one input and not the process.
pub(crate) fn guarded<T>(what: &str, code: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(code))
        .unwrap_or_else(|panic| Err(panicked(what, &*panic)))
}

pub(crate) fn panicked(what: &str, panic: &dyn std::any::Any) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
    Error::poison(format_args!("`{what}` panicked: {}", text.unwrap_or("no message")))
}

/// The columns of a row that a Rust projection made.
fn columns_of(row: &impl serde::Serialize) -> Result<crate::Item> {
    let columns = crate::value::to_item(row).map_err(|error| error.context("the row cannot be stored"))?;
    if let Some((name, _)) = columns.iter().find(|(name, _)| is_reserved(name)) {
        return Err(Error::poison(format_args!(
            "the row has a field `{name}`, which is reserved; rename it"
        )));
    }
    if columns.is_empty() {
        return Err(Error::poison("the row has no fields, so readers would take it for a removed one"));
    }
    Ok(columns)
}

fn declared_columns<Row: serde::de::DeserializeOwned>() -> Option<Vec<crate::Text>> {
    crate::value::names_of::<Row>().fields.map(|fields| fields.iter().copied().map(Into::into).collect())
}
