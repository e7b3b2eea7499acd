//! The logical plan: what a query means, with every name resolved, and nothing of how it was written.

use std::sync::Arc;

use super::aggregate::AggregateCall;
use super::expr::Expr;
use super::function::{Function, Type};
use super::lint::Finding;
use super::relation::{Relation, Relations};
use super::select::Select;
use crate::Text;
use crate::operator::Cut;
use crate::projection::Ranking;

/// Columns that the planner gives to relations. No attribute or column of a user's may start like these.
pub(crate) mod built_in {
    pub const PREFIX: &str = crate::projection::INTERNAL_PREFIX;
    /// Of a table's item or a view's row: a map of its keys, and one of all its attributes.
    pub const KEYS: &str = "_rowfold keys";
    pub const ATTRIBUTES: &str = "_rowfold attributes";
    /// Of a list: the element's position, from 1. The elements themselves are named by their lists' numbers.
    pub const POSITION: &str = "_rowfold position";
    /// Of a join: true if the row has that side, and otherwise NULL.
    pub const HAS_LEFT: &str = "_rowfold left";
    pub const HAS_RIGHT: &str = "_rowfold right";
    /// Of a join: see [`Join::value`](super::Join::value).
    pub const VALUE: &str = "_rowfold value";
    /// In a stage that reads the clock: its time.
    pub const NOW: &str = "_rowfold now";
    /// Of a union: the number of the input, and what tells the row from others of that input.
    pub const BRANCH: &str = "_rowfold branch";
    pub const IDENTITY: &str = "_rowfold identity";

    /// Of a SELECT: a column that has no name of its own.
    pub fn unnamed(index: usize) -> crate::Text {
        format!("_rowfold {index}").into()
    }
}

/// The alias of the list that the planner makes of `ROLLUP`, `CUBE` and `GROUPING SETS`.
pub(crate) const GROUPING_SETS: &str = "the grouping sets";

/// One view's plan.
pub(crate) struct Plan {
    pub name: Text,
    pub input: Node,
    pub select: Select,
    pub ranking: Option<Ranking>,
    pub options: ViewOptions,
    pub findings: Vec<Finding>,
}

/// A bag of rows. An expression may have columns of the [relations](Self::relations) of its node's input.
#[derive(Clone)]
pub(crate) enum Node {
    Scan(Scan),
    Filter {
        input: Box<Node>,
        condition: Expr,
    },
    Unnest {
        input: Box<Node>,
        unnest: Unnest,
    },
    Join(Box<Join>),
    /// `UNION ALL`. Each input has an expression for each of the names.
    Union {
        relation: Relation,
        names: Vec<Text>,
        inputs: Vec<(Node, Vec<Expr>)>,
    },
    Windows(Box<Windows>),
    Timed(Box<Timed>),
    /// Groups. A plain SELECT needs no node: its columns are only expressions.
    Select {
        relation: Relation,
        input: Box<Node>,
        select: Box<Select>,
    },
}

#[derive(Clone)]
pub(crate) struct Scan {
    pub relation: Relation,
    /// What the query calls it.
    pub alias: Text,
    pub source: Source,
    /// The columns that tell its rows apart, if that is known.
    pub unique: Option<Vec<(Text, Type)>>,
}

#[derive(Clone)]
pub(crate) enum Source {
    Table(Text),
    View(Arc<StoredView>),
}

/// What a query that reads a view must know of it.
pub(crate) struct StoredView {
    pub name: Text,
    /// The first table that feeds it.
    pub table: Text,
    /// A hash of its definition.
    pub digest: String,
    /// Its columns, and whether a row may have others too.
    pub columns: Vec<(Text, Type)>,
    pub is_open: bool,
    pub unique: Option<Vec<(Text, Type)>>,
}

/// A row for each element. Several lists go side by side, and the shorter ones end in NULLs.
#[derive(Clone)]
pub(crate) struct Unnest {
    pub relation: Relation,
    pub alias: Text,
    pub lists: Vec<Expr>,
    /// For a LEFT JOIN: its condition. If no element meets that, there is one row with NULLs.
    pub outer: Option<Expr>,
}

/// Each row of its input, with one more column for each call. Those are named by their places.
#[derive(Clone)]
pub(crate) struct Windows {
    pub relation: Relation,
    pub input: Node,
    pub partition_by: Vec<Expr>,
    /// An order key.
    pub order: Expr,
    pub calls: Vec<AggregateCall>,
    /// The optimizer makes this of a condition on a rank.
    pub cut: Option<Cut>,
    /// Its line and column.
    pub place: Text,
}

/// Each row of its input, with the column [`VALUE`](built_in::VALUE): how one of its values compares with the clock.
#[derive(Clone)]
pub(crate) struct Timed {
    pub relation: Relation,
    pub input: Node,
    pub value: Expr,
    pub comparison: Function,
    /// An expression of `now()` alone.
    pub bound: Expr,
}

#[derive(Clone)]
pub(crate) struct Join {
    pub relation: Relation,
    pub left: Node,
    pub right: Node,
    pub kind: JoinKind,
    /// All of them must hold for two rows to match.
    pub conditions: Vec<Expr>,
    /// For a subquery, whose own columns are hidden above the join: its result.
    pub value: Option<Expr>,
    /// Its line and column, if the user should hear what it costs.
    pub place: Option<Text>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum JoinKind {
    Inner,
    Left,
    Full,
    /// Each left row once, with one of its matches if it has any.
    Any,
    /// The same, but a left row with several matches is rejected.
    Single,
}

impl Node {
    /// The relations whose columns an expression above it may have.
    pub fn relations(&self) -> Relations {
        match self {
            Self::Scan(Scan { relation, .. })
            | Self::Union { relation, .. }
            | Self::Select { relation, .. } => (*relation).into(),
            Self::Filter { input, .. } => input.relations(),
            Self::Unnest { input, unnest } => input.relations() | unnest.relation,
            Self::Windows(windows) => windows.input.relations() | windows.relation,
            Self::Timed(timed) => timed.input.relations() | timed.relation,
            Self::Join(join) if join.value.is_some() => join.left.relations() | join.relation,
            Self::Join(join) => join.left.relations() | join.right.relations() | join.relation,
        }
    }

    pub fn filtered(self, conjuncts: Vec<Expr>) -> Self {
        match Expr::all(conjuncts) {
            Some(condition) => Self::Filter { input: self.into(), condition },
            None => self,
        }
    }

    /// If it is only some rows of one table or view, gives that another alias.
    pub fn call(&mut self, alias: &str) {
        match self {
            Self::Scan(scan) => scan.alias = alias.into(),
            Self::Filter { input, .. } => input.call(alias),
            _ => {}
        }
    }

    pub fn under_filters(&self) -> &Self {
        if let Self::Filter { input, .. } = self { input.under_filters() } else { self }
    }

    /// Whether its rows are just some of a table's items.
    pub fn is_of_a_table(&self) -> bool {
        self.relation_of_a_table().is_some()
    }

    pub fn relation_of_a_table(&self) -> Option<Relation> {
        match self.under_filters() {
            Self::Scan(Scan { relation, source: Source::Table(_), .. }) => Some(*relation),
            _ => None,
        }
    }

    pub fn first_scan(&self) -> Option<&Scan> {
        match self {
            Self::Scan(scan) => Some(scan),
            Self::Filter { input, .. } | Self::Unnest { input, .. } | Self::Select { input, .. } => {
                input.first_scan()
            }
            Self::Join(join) => join.left.first_scan(),
            Self::Windows(windows) => windows.input.first_scan(),
            Self::Timed(timed) => timed.input.first_scan(),
            Self::Union { inputs, .. } => inputs.first()?.0.first_scan(),
        }
    }

    /// The first table that feeds it.
    pub(super) fn table(&self) -> Option<&Text> {
        Some(match &self.first_scan()?.source {
            Source::Table(table) => table,
            Source::View(view) => &view.table,
        })
    }

    /// How many relations it has, at any depth.
    pub fn size(&self) -> usize {
        match self {
            Self::Scan(_) => 1,
            Self::Filter { input, .. } => input.size(),
            Self::Unnest { input, .. } | Self::Select { input, .. } => 1 + input.size(),
            Self::Windows(windows) => 1 + windows.input.size(),
            Self::Timed(timed) => 1 + timed.input.size(),
            Self::Join(join) => 1 + join.left.size() + join.right.size(),
            Self::Union { inputs, .. } => 1 + inputs.iter().map(|(input, _)| input.size()).sum::<usize>(),
        }
    }
}

impl From<Join> for Node {
    fn from(join: Join) -> Self {
        Self::Join(join.into())
    }
}

impl Windows {
    /// The result of the call with this number.
    pub fn result(relation: Relation, number: usize, call: &AggregateCall) -> Expr {
        Expr::column(relation, built_in::unnamed(number), call.result_type())
    }
}

impl Unnest {
    /// The element of the list with this number.
    pub fn element(relation: Relation, list: usize) -> Expr {
        Expr::column(relation, built_in::unnamed(list), Type::Unknown)
    }

    pub fn position(relation: Relation) -> Expr {
        Expr::column(relation, built_in::POSITION, Type::Number)
    }

    /// The most rows that it makes of one, if the SQL shows that.
    pub(super) fn width(&self) -> Option<usize> {
        match &self.lists[..] {
            [Expr::Literal(crate::Value::List(elements))] => Some(elements.len()),
            _ => None,
        }
    }
}

/// How a view's rows are stored and kept. Durations are in microseconds.
#[derive(Clone, Default)]
pub(crate) struct ViewOptions {
    /// How many parts of the row's key make up `pk`. With `None`, that is up to the first part that varies.
    pub partition_parts: Option<usize>,
    pub lateness: Option<i64>,
    pub retention: Option<i64>,
    /// Present if there is a lateness or a retention.
    pub event_time: Option<EventTime>,
    pub keep_expired: bool,
    pub publish: Option<Text>,
    pub queried_by: Vec<Text>,
}

/// The times by which an item is late and expires, in epoch microseconds.
#[derive(Clone)]
pub(crate) struct EventTime {
    pub time: Expr,
    /// The start of its bucket, or in a window its own time.
    pub anchor: Expr,
    /// For how long after the anchor other rows still depend on the item.
    pub reach: i64,
}
