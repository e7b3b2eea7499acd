//! From a bound query, or a Rust view, to what the engine runs. No I/O.
//!
//! - The **logical plan** ([`Node`]) says what a query means, as a tree of scans, filters, aggregates,
//!   windows, projections and sorts over typed expressions ([`Expr`]).
//! - A **stage** is as much of a plan as one ledger slot and one commit can keep up to date: a function from
//!   an item to its contribution, and one operator. Today every plan is one stage. The module `stage` runs
//!   them.
//! - The **definition** is a stage's canonical text. Stores keep its digest and refuse a view that has
//!   another.
//! - A [`ViewDef`] is the result, for SQL and Rust alike. It does not say what kind of view it is. Other
//!   modules ask its operator what it needs, such as side state or derived rows.

mod aggregate;
mod compile;
mod definition;
mod eval;
mod expr;
mod function;
pub(crate) mod lint;
mod logical;
mod mapper;
mod rust;
mod scalar;
mod schema;
mod stage;
mod survey;
mod timing;
mod view;

pub(crate) use aggregate::AggregateCall;
pub(crate) use compile::compile;
pub(crate) use expr::{Expr, PathStep, RECORD_TIME};
pub(crate) use function::Function;
pub(crate) use lint::Finding;
pub(crate) use logical::{EventTime, Node, Plan, Projection, ViewOptions, WindowSpec};
pub(crate) use rust::rust_view;
pub(crate) use schema::{KeyNames, KeyTest, Series};
pub(crate) use view::{Prepare, ViewDef};
