//! The logical plan: what a query means, with every name resolved, and nothing of how it was written.

use super::aggregate::AggregateCall;
use super::expr::Expr;
use super::lint::Finding;
use crate::Text;
use crate::projection::Ranking;

/// One view's plan.
pub(crate) struct Plan {
    pub name: Text,
    pub root: Node,
    pub options: ViewOptions,
    pub findings: Vec<Finding>,
}

/// A relation. Expressions refer to the node's input: to an item's attributes, or above an `Aggregate` or a
/// `Window` to its keys and results.
pub(crate) enum Node {
    Scan {
        table: Text,
    },
    /// `WHERE`, or above an `Aggregate`, `HAVING`.
    Filter {
        input: Box<Node>,
        condition: Expr,
    },
    /// The keys are in the order of the row's key.
    Aggregate {
        input: Box<Node>,
        keys: Vec<Expr>,
        aggregates: Vec<AggregateCall>,
    },
    Window {
        input: Box<Node>,
        partition_by: Vec<Expr>,
        window: WindowSpec,
        aggregates: Vec<AggregateCall>,
    },
    Project {
        input: Box<Node>,
        projection: Projection,
    },
    Sort {
        input: Box<Node>,
        ranking: Ranking,
    },
}

pub(crate) struct Projection {
    pub columns: Vec<(Text, Expr)>,
    /// Whether every attribute of the item is a column too, as with `SELECT *`.
    pub has_all_attributes: bool,
}

/// What all the windows of a view share, besides their partition.
pub(crate) struct WindowSpec {
    /// In epoch microseconds.
    pub time: Expr,
    /// The parts of the columns that come from the item alone.
    pub carried: Vec<Expr>,
    /// Whether an item that is exactly one width back is left out.
    pub is_half_open: bool,
    /// With fewer items in its window, an aggregate is NULL.
    pub min_inputs: u64,
}

/// How a view's rows are stored and kept. Durations are in microseconds.
#[derive(Default)]
pub(crate) struct ViewOptions {
    /// For a view with a row for each item: what the row's key starts with, before the item's own key.
    pub key_prefix: Vec<Expr>,
    /// How many parts of the row's key make up `pk`.
    pub partition_parts: usize,
    pub lateness: Option<i64>,
    pub retention: Option<i64>,
    /// Present if there is a lateness or a retention.
    pub event_time: Option<EventTime>,
    pub keep_expired: bool,
    pub publish: Option<Text>,
    pub queried_by: Vec<Text>,
}

/// The times by which an item is late and expires, in epoch microseconds.
pub(crate) struct EventTime {
    pub time: Expr,
    /// The start of its bucket, or in a window its own time.
    pub anchor: Expr,
    /// For how long after the anchor other rows still depend on the item.
    pub reach: i64,
}
