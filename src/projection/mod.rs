//! What users define in Rust. No I/O.
//!
//! A **projection** makes rows. A [`Fold`] makes them from the [`Event`]s of streams, and a [`View`] from the
//! items of a table. An [`Effect`] is something that either asks to have done once its row is committed. A
//! [`Layout`] says how events are stored as items, and [`Shapes`] how their older forms are read.

mod columns;
mod effect;
mod event;
mod exposure;
mod fold;
mod fold_def;
#[cfg(feature = "schemars")]
mod json_schema;
mod layout;
mod ranking;
mod reaction;
mod row_layout;
mod schedule;
#[cfg(feature = "postgres")]
mod script;
mod shapes;
mod stage_name;
mod start;
mod template;
mod trial;
mod user_code;
mod view;

pub(crate) use columns::{
    INTERNAL_PREFIX, RESERVED_PREFIX, columns_of, declared_columns, is_internal, is_reserved, reserved_field,
};
pub(crate) use effect::{EVENTBRIDGE, Emitted, SQS, TAGS, attempts_problem, kind_problem};
pub use effect::{Effect, Effects, RowChange, Trace};
pub use event::{Event, StreamId};
pub(crate) use exposure::Hints;
pub use exposure::{Column, Exposure};
pub(crate) use fold::Source;
pub use fold::{Fold, FoldSpec, KeyedBy, Step};
pub(crate) use fold_def::FoldDef;
#[cfg(all(feature = "schemars", feature = "http"))]
pub(crate) use json_schema::data_of_variant;
pub use layout::{DataEncoding, Layout};
pub(crate) use layout::{RECEIPT_PREFIX, is_receipt, receipt_sort_key};
pub(crate) use ranking::{Rank, Ranking};
pub(crate) use reaction::Reaction;
pub use row_layout::RowLayout;
pub(crate) use schedule::HIGHEST_PRIORITY;
pub use schedule::Schedule;
#[cfg(feature = "postgres")]
pub use script::Script;
#[cfg(feature = "postgres")]
pub(crate) use shapes::Declared;
pub use shapes::Shapes;
pub use start::Start;
pub use trial::Trial;
pub(crate) use user_code::{guarded, panicked};
pub use view::{View, ViewSpec};

pub(crate) use stage_name::{hidden_stage, is_hidden, next_of, replaced_by, view_of};
