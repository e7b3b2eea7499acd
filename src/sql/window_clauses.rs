//! Windows, `QUALIFY` and `DISTINCT ON`: the clauses that run after `GROUP BY`, or after `WHERE` if there is none.

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::arrange::{by_name, place};
use super::bind::Binder;
use super::clauses::Limit;
use super::env::Env;
use super::location::start_of;
use super::query::{Column, Query, SelectList};
use super::window::Window;
use crate::Result;
use crate::plan::Expr;

pub(super) struct WindowClauses {
    pub windows: Vec<Window>,
    qualify: Option<(Expr, Location)>,
    distinct_on: Option<(Vec<Expr>, Location)>,
}

impl WindowClauses {
    /// All but the windows, which the binder has in the end.
    pub fn bind(select: &ast::Select, binder: &mut Binder<'_>) -> Result<Self> {
        let (mut later, at) =
            (Self { windows: Vec::new(), qualify: None, distinct_on: None }, binder.env.at());
        binder.prefers_columns = true;
        if let Some(condition) = &select.qualify {
            later.qualify = Some((binder.condition(condition, None)?, start_of(condition, at)));
            let reason = "QUALIFY filters by a window's result, and this query has none; use WHERE";
            binder.env.words.refuse_any([(binder.windows.is_empty(), "QUALIFY", reason)])?;
        }
        if let Some(ast::Distinct::On(parts)) = &select.distinct {
            let mut bound = Vec::new();
            for part in parts {
                // As in ORDER BY, a bare name is a column's before it is an attribute's.
                let named = by_name(part, &binder.list).map(|index| binder.list.columns[index].expr.clone());
                let part = named.map_or_else(|| binder.bind(part), Ok)?;
                let column =
                    if let Expr::Literal(position) = &part { place(position, &binder.list) } else { None };
                bound.push(column.map_or(part, |index| binder.list.columns[index].expr.clone()));
            }
            later.distinct_on = Some((bound, binder.env.words.place("DISTINCT")));
        }
        binder.prefers_columns = false;
        Ok(later)
    }

    pub fn is_empty(&self) -> bool {
        self.windows.is_empty() && self.distinct_on.is_none()
    }

    fn exprs_mut(&mut self) -> Vec<(&mut Expr, Location)> {
        let mut all = Vec::from_iter(self.qualify.iter_mut().map(|(condition, at)| (condition, *at)));
        for window in &mut self.windows {
            let at = window.at;
            all.extend(window.inputs_mut().map(|expr| (expr, at)));
        }
        if let Some((parts, at)) = &mut self.distinct_on {
            all.extend(parts.iter_mut().map(|part| (part, *at)));
        }
        all
    }

    /// Adds its expressions to the select list for a while, so that they get their subqueries and groups as the
    /// columns do.
    pub fn lend_to(&mut self, list: &mut SelectList) {
        list.columns.extend(self.exprs_mut().into_iter().map(|(expr, at)| Column {
            name: None,
            expr: expr.clone(),
            at,
        }));
    }

    /// Takes its expressions back, as they now are.
    pub fn apply_to(mut self, mut query: Query, env: Env<'_>) -> Result<Query> {
        for (expr, _) in self.exprs_mut().into_iter().rev() {
            *expr = query.list.columns.pop().map_or(Expr::NULL, |column| column.expr);
        }
        // Only the last window can leave out the rows past a rank, since the others' results depend on them.
        let condition = self.qualify.as_ref().map(|(condition, _)| condition.relations());
        self.windows.sort_by_key(|window| {
            (window.has_a_rank(), condition.is_some_and(|named| named.overlaps(window.relation)))
        });
        self.windows.into_iter().try_for_each(|window| query.add_window(window, env))?;
        query.input = query
            .input
            .filtered(self.qualify.into_iter().flat_map(|(condition, _)| condition.conjuncts()).collect());
        let Some((parts, at)) = self.distinct_on else { return Ok(query) };
        query.limited(parts, Limit { offset: 0, count: Some(1), with_ties: false, at }, env)
    }
}
