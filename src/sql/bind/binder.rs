//! What is known while the expressions of one statement are bound.

use sqlparser::ast::NamedWindowDefinition;
use sqlparser::tokenizer::Location;

use crate::plan::{AggregateCall, Expr, Finding};

pub(in crate::sql) struct Binder<'a> {
    /// The name that may stand before an attribute's: the table's alias, or else its name.
    pub qualifier: &'a str,
    /// The distinct aggregates so far. An expression refers to one by its place here.
    pub aggregates: Vec<AggregateCall>,
    /// Set once a window has been bound.
    pub window: Option<WindowOrder>,
    pub findings: Vec<Finding>,
    /// Where the last expression started, for nodes that have no place of their own.
    pub at: Location,
    pub(super) named_windows: &'a [NamedWindowDefinition],
    /// The clause that is being bound, if aggregates do not belong in it.
    pub(super) scalar_clause: Option<&'static str>,
    pub(super) depth: usize,
}

/// How all the windows of a view divide and order its items.
#[derive(PartialEq)]
pub(in crate::sql) struct WindowOrder {
    pub partition_by: Vec<Expr>,
    pub time: Expr,
}

impl<'a> Binder<'a> {
    pub fn new(qualifier: &'a str, named_windows: &'a [NamedWindowDefinition], at: Location) -> Self {
        Self {
            qualifier,
            aggregates: Vec::new(),
            window: None,
            findings: Vec::new(),
            at,
            named_windows,
            scalar_clause: None,
            depth: 0,
        }
    }
}
