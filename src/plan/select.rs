//! What a SELECT makes of the rows that its `FROM` and `WHERE` give.

use super::aggregate::AggregateCall;
use super::expr::Expr;
use super::function::Function;
use crate::operator::{Cut, Layout};
use crate::projection::is_internal;
use crate::{Text, Value};

#[derive(Clone)]
pub(crate) struct Select {
    pub rows: Rows,
    /// What a row's key starts with: the keys of the groups, or the columns of the partition.
    pub key: Vec<Expr>,
    pub aggregates: Vec<AggregateCall>,
    /// Above groups or windows, these are in terms of their keys and results.
    pub columns: Vec<(Text, Expr)>,
    /// A map whose attributes are all columns too, as with `SELECT *`.
    pub all_of: Option<Expr>,
}

/// What there is a row for.
#[derive(Clone)]
pub(crate) enum Rows {
    Items,
    Groups {
        having: Option<Expr>,
        /// The key of the group that has a row even when it has no items, as SQL's `count(*)` does.
        permanent: Option<Vec<Value>>,
    },
    Windows(WindowSpec),
    /// Groups whose aggregates are all percentiles of one argument, which is never NULL.
    Percentiles,
}

/// What all the windows of a view share, besides their partition.
#[derive(Clone)]
pub(crate) struct WindowSpec {
    pub layout: Layout,
    /// In the rolling layout a time in epoch microseconds, and otherwise an order key.
    pub order: Expr,
    pub cut: Option<Cut>,
    /// The parts of the columns that come from the item alone.
    pub carried: Vec<Expr>,
    /// Whether an item that is exactly one width back is left out.
    pub is_half_open: bool,
    /// With fewer items in its window, an aggregate is NULL.
    pub min_inputs: u64,
}

impl Select {
    /// The [pairs](AggregateCall::opposite_pairs) of a group's aggregates that share their side state.
    pub fn shared_extremes(&self) -> Vec<(usize, usize)> {
        let is_group = matches!(self.rows, Rows::Groups { .. });
        AggregateCall::opposite_pairs(if is_group { &self.aggregates } else { &[] })
    }

    pub fn of_items(key: Vec<Expr>, columns: Vec<(Text, Expr)>) -> Self {
        Self { rows: Rows::Items, key, aggregates: Vec::new(), columns, all_of: None }
    }

    /// The expressions that are worked out for each item.
    pub fn inputs_mut(&mut self) -> Vec<&mut Expr> {
        let mut all: Vec<_> = self.key.iter_mut().collect();
        all.extend(self.aggregates.iter_mut().flat_map(AggregateCall::expressions_mut));
        match &mut self.rows {
            Rows::Items => all.extend(self.columns.iter_mut().map(|(_, expr)| expr).chain(&mut self.all_of)),
            Rows::Groups { .. } | Rows::Percentiles => {}
            Rows::Windows(window) => all.extend(window.carried.iter_mut().chain([&mut window.order])),
        }
        all
    }

    /// Its columns and `HAVING`.
    pub fn outputs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let having = if let Rows::Groups { having, .. } = &mut self.rows { having.as_mut() } else { None };
        self.columns.iter_mut().map(|(_, expr)| expr).chain(having)
    }

    /// How many partial rows each group has, if it is a stage of those.
    pub(super) fn spread(&self) -> Option<u8> {
        let Expr::Call(Function::Partial, arguments) = self.key.last()? else { return None };
        let [Expr::Literal(count)] = &arguments[..] else { return None };
        count.as_u64()?.try_into().ok().filter(|_| matches!(self.rows, Rows::Groups { .. }))
    }

    pub(super) fn expressions(&self) -> Vec<&Expr> {
        let mut all: Vec<_> = self.key.iter().collect();
        all.extend(self.columns.iter().map(|(_, expr)| expr).chain(&self.all_of));
        all.extend(self.aggregates.iter().flat_map(AggregateCall::expressions));
        match &self.rows {
            Rows::Items | Rows::Percentiles => {}
            Rows::Groups { having, .. } => all.extend(having),
            Rows::Windows(window) => all.extend(window.carried.iter().chain([&window.order])),
        }
        all
    }

    /// The others are only there to order the rows by, or for the planner's own use.
    pub(super) fn shown_columns(&self) -> impl Iterator<Item = &(Text, Expr)> + Clone {
        self.columns.iter().filter(|(name, _)| !is_internal(name))
    }

    /// What the column of this name is.
    pub(super) fn definition_of(&self, name: &str) -> Expr {
        self.columns.iter().find(|(known, _)| known == name).map_or(Expr::NULL, |(_, expr)| expr.clone())
    }

    /// A column's expression in terms of the item, if it is only a key or a carried value.
    pub(super) fn of_the_item<'a>(&'a self, column: &'a Expr) -> &'a Expr {
        let keys = if let Rows::Windows(window) = &self.rows { &window.carried } else { &self.key };
        if let Expr::Key { index, .. } = column { keys.get(*index).unwrap_or(column) } else { column }
    }

    /// The name of the first column that shows this expression of the item.
    pub fn column_showing(&self, wanted: &Expr) -> Option<&Text> {
        self.columns.iter().find(|(_, column)| self.of_the_item(column) == wanted).map(|(name, _)| name)
    }
}
