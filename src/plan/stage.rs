//! Cuts a logical plan into stages.

use super::aggregate::AggregateCall;
use super::eval::Scope;
use super::expr::Expr;
use super::logical::{Node, Plan, Projection, ViewOptions, WindowSpec};
use super::scalar::Refusal;
use crate::projection::Ranking;
use crate::{Error, Item, Result, Text};

/// A scan, a filter, at most one aggregate or window, a projection, and perhaps a sort.
pub(super) struct Stage {
    pub name: Text,
    pub table: Text,
    pub filter: Option<Expr>,
    /// The parts of a row's key that come from the item's attributes.
    pub key: Vec<Expr>,
    pub rows: Rows,
    pub aggregates: Vec<AggregateCall>,
    pub projection: Projection,
    pub ranking: Option<Ranking>,
    pub options: ViewOptions,
}

/// What the stage has a row for.
pub(super) enum Rows {
    Items,
    Groups { having: Option<Expr> },
    Windows(WindowSpec),
}

fn take_filter(node: Node) -> (Node, Option<Expr>) {
    match node {
        Node::Filter { input, condition } => (*input, Some(condition)),
        other => (other, None),
    }
}

impl Stage {
    /// Takes the plan apart from its root down.
    pub fn of(Plan { name, root, mut options, .. }: Plan) -> Result<Self> {
        let too_deep = || Error::misuse("the query needs more than one stage, which is not supported");
        let (node, ranking) = match root {
            Node::Sort { input, ranking } => (*input, Some(ranking)),
            other => (other, None),
        };
        let Node::Project { input, projection } = node else { return Err(too_deep()) };
        let ((scan, filter), key, rows, aggregates) = match take_filter(*input) {
            (Node::Aggregate { input, keys, aggregates }, having) => {
                (take_filter(*input), keys, Rows::Groups { having }, aggregates)
            }
            (Node::Window { input, partition_by, window, aggregates }, None) => {
                (take_filter(*input), partition_by, Rows::Windows(window), aggregates)
            }
            filtered => (filtered, std::mem::take(&mut options.key_prefix), Rows::Items, Vec::new()),
        };
        let Node::Scan { table } = scan else { return Err(too_deep()) };
        Ok(Self { name, table, filter, key, rows, aggregates, projection, ranking, options })
    }

    /// Adds the selected columns to a row.
    pub fn project(&self, scope: Scope<'_>, row: &mut Item) -> Result<(), Refusal> {
        for (name, expr) in &self.projection.columns {
            let value = expr.eval(scope).map_err(|reason| format!("`{name}`: {reason}"))?;
            row.insert(name.clone(), value.into_owned());
        }
        Ok(())
    }

    /// A column's expression in terms of the item, if it is only a key or a carried value.
    pub fn of_the_item<'a>(&'a self, column: &'a Expr) -> &'a Expr {
        let keys = if let Rows::Windows(window) = &self.rows { &window.carried } else { &self.key };
        if let Expr::Key { index, .. } = column { keys.get(*index).unwrap_or(column) } else { column }
    }

    /// The name of the first column that shows this expression of the item.
    pub fn column_showing(&self, wanted: &Expr) -> Option<&Text> {
        self.projection
            .columns
            .iter()
            .find(|(_, column)| self.of_the_item(column) == wanted)
            .map(|(name, _)| name)
    }

    pub fn expressions(&self) -> Vec<&Expr> {
        let mut roots: Vec<_> = self.filter.iter().chain(&self.key).collect();
        roots.extend(self.projection.columns.iter().map(|(_, expr)| expr));
        roots.extend(self.aggregates.iter().flat_map(AggregateCall::expressions));
        if let Rows::Windows(window) = &self.rows {
            roots.extend(window.carried.iter().chain([&window.time]));
        }
        if let Rows::Groups { having } = &self.rows {
            roots.extend(having);
        }
        roots
    }

    /// Whether release 0.1 may have compared its times as text.
    pub fn has_implicit_calls(&self) -> bool {
        let mut found = false;
        self.expressions().into_iter().for_each(|root| root.walk(&mut |expr| found |= expr.is_implicit()));
        found
    }

    /// The top-level attributes that its expressions name.
    pub fn attributes(&self) -> Vec<Text> {
        let mut names = Vec::new();
        for root in self.expressions() {
            root.walk(&mut |expr| {
                if let Expr::Path(name, _) = expr {
                    names.push(name.clone());
                }
            });
        }
        names
    }
}
