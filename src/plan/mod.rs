//! From a bound query, or a Rust view, to what the engine runs. No I/O.
//!
//! - The **logical plan** ([`Node`]) says what a query means, as a tree of scans, filters, lists, joins,
//!   unions, groups and windows over typed expressions ([`Expr`]).
//! - A **stage** is as much of a plan as one commit can keep up to date: a function from an item to its
//!   contributions, and one operator. `lower` cuts a plan into stages, and the module `stage` runs them.
//! - A stage reads a table, or else it is **derived**: its items come from the rows of other stages, by one
//!   or more [branches](Branch). A view's last stage has its rows, and the others are **hidden**.
//! - The **definition** is a stage's canonical text. Stores keep its digest and refuse a view that has
//!   another.
//! - A [`ViewDef`] is one stage, for SQL and Rust alike. It does not say what kind of view it is. Other
//!   modules ask its operator what it needs, such as side state or derived rows.
//! - An [`Outline`] puts a SQL stage back into its author's terms, for the commands that explain it.

mod aggregate;
mod branch;
mod carried;
mod clock;
mod compile;
mod definition;
mod each;
mod eval;
mod evidence;
mod expr;
mod function;
mod identity;
mod join_order;
pub(crate) mod lint;
mod logical;
mod lower;
mod mapper;
mod optimize;
mod outline;
mod readable;
mod relation;
mod rust;
mod scalar;
mod schema;
mod select;
mod shape;
mod sql_text;
mod stage;
mod survey;
mod timing;
mod typing;
mod view;

pub(crate) use aggregate::AggregateCall;
pub(crate) use branch::{Branch, DerivedItem, Given, Lookup, Pairing, Rejection};
pub(crate) use clock::{Clock, Passed};
pub(crate) use compile::compile;
pub(crate) use each::Elements;
pub(crate) use expr::{Expr, PathStep, RECORD_TIME};
pub(crate) use function::{Function, Type};
pub(crate) use identity::equated;
pub(crate) use lint::Finding;
pub(crate) use logical::{
    EventTime, GROUPING_SETS, Join, JoinKind, Node, Plan, Scan, Source, StoredView, Timed, Unnest,
    ViewOptions, Windows, built_in,
};
pub(crate) use lower::SLOTS_IN_A_PAGE;
pub(crate) use outline::{Outline, Way, outlines};
pub(crate) use relation::{Relation, Relations};
pub(crate) use rust::{rust_view, rust_view_over};
pub(crate) use schema::{KeyNames, KeyTest, Series};
pub(crate) use select::{Rows, Select, WindowSpec};
pub(crate) use shape::{Declaration, Field, FieldType, Shape, Top};
pub(crate) use sql_text::{IsTable, Recompile, SqlText, Statement};
pub(crate) use view::Version;
pub(crate) use view::{Prepare, ViewDef};
