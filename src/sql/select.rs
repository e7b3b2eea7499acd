//! Binds a query: its `WITH`, and one SELECT clause by clause.

use sqlparser::ast;

use super::arrange;
use super::bind::Binder;
use super::clauses;
use super::env::{Env, With};
use super::groups::{GroupBy, Groups};
use super::location::{refuse, start_of, start_of_query};
use super::query::{Query, SelectList};
use super::subquery::Subquery;
use super::window_clauses::WindowClauses;
use crate::Result;
use crate::plan::{Expr, Finding, Function as F, Node, Relations, Unnest};

impl Env<'_> {
    /// `is_ordered` is for a view's own query. The order of any other only matters where it picks the rows.
    pub(super) fn query(self, query: &ast::Query, is_ordered: bool) -> Result<Query> {
        self.ordered_query(query, is_ordered.then_some(&[]))
    }

    /// `outer` is the `ORDER BY` that follows the query's closing bracket.
    fn ordered_query(self, query: &ast::Query, outer: Option<&[ast::OrderByExpr]>) -> Result<Query> {
        let mut env =
            Self { words: self.words.from(start_of_query(&query.body, self.at())), ..self }.nested()?;
        let (own, limit) = clauses::of_query(query, env.words)?;
        let with = query.with.as_ref().map(|with| self.with(with)).transpose()?;
        env.with = with.as_ref().or(env.with);
        let is_distinct_on = matches!(&*query.body, ast::SetExpr::Select(select) if matches!(select.distinct, Some(ast::Distinct::On(_))));
        if limit.is_none() && !is_distinct_on {
            return env.body(&query.body, outer.map(|outer| if outer.is_empty() { own } else { outer }));
        }
        let mut bound = env.body(&query.body, Some(own))?;
        if let Some(limit) = limit {
            bound = bound.limited(Vec::new(), limit, env)?;
        }
        if !matches!(outer, Some([])) {
            bound.forget_order();
            bound.order = arrange::order_of_names(outer.unwrap_or_default(), &bound.list, env.at())?;
        }
        Ok(bound)
    }

    pub(super) fn body(self, body: &ast::SetExpr, order: Option<&[ast::OrderByExpr]>) -> Result<Query> {
        let env = Self { words: self.words.from(start_of_query(body, self.at())), ..self };
        match body {
            ast::SetExpr::Select(select) => env.select(select, order.unwrap_or_default()),
            ast::SetExpr::Query(inner) => env.ordered_query(inner, order),
            ast::SetExpr::SetOperation { .. } => {
                let mut query = Self { reaches_outer: false, ..env }.set_operation(body)?;
                query.order = arrange::order_of_names(order.unwrap_or_default(), &query.list, env.at())?;
                Ok(query)
            }
            _ => Err(refuse(
                env.words.place("VALUES TABLE INSERT UPDATE DELETE MERGE"),
                "a query is a SELECT from tables or views",
            )),
        }
    }

    fn select(self, select: &ast::Select, order: &[ast::OrderByExpr]) -> Result<Query> {
        clauses::check_select(select, self.words)?;
        let (input, scope) = Self { reaches_outer: false, ..self }.from(&select.from)?.unzip();
        let scope = scope.unwrap_or_default();
        let mut binder = Binder::new(self, &scope, &select.named_window);
        binder.select_list(&select.projection)?;
        let filter =
            select.selection.as_ref().map(|filter| binder.condition(filter, Some("WHERE"))).transpose()?;
        let mut groups = binder.group_by(&select.group_by)?;
        if let Some(having) = &select.having {
            binder.windowless_clause = Some("HAVING");
            let (groups, mut condition) = (groups.get_or_insert_default(), binder.condition(having, None)?);
            binder.windowless_clause = None;
            resolve_aliases(&mut condition, &groups.keys, &binder.list);
            self.words.refuse_any([(
                binder.has_a_window(&condition),
                "HAVING",
                "a window cannot stand in HAVING; use QUALIFY",
            )])?;
            groups.having = Some((condition, start_of(having, self.at())));
        }
        let mut later = WindowClauses::bind(select, &mut binder)?;
        let order = arrange::order(order, &mut binder)?;
        if let Some(groups) = &groups {
            resolve_aliases_in_windows(&mut binder, &groups.keys)?;
        } else {
            self.warn_of_aliases_in_windows(&binder);
        }
        let Binder { mut list, aggregates, windows, mut subqueries, unnest, .. } = binder;
        self.words.refuse_any([(
            unnest.is_some() && !windows.is_empty(),
            "UNNEST",
            "UNNEST cannot stand in a select list beside windows; move it into FROM",
        )])?;
        later.windows = windows;
        if !aggregates.is_empty() {
            groups.get_or_insert_default();
        }
        let input = input.map_or_else(|| self.single_row(&mut subqueries), Ok)?;
        later.lend_to(&mut list);
        let query = Query { groups, aggregates, order, ..Query::plain(input, list) };
        if query.groups.is_none() && query.list.exprs().any(Expr::has_grouping) {
            return Err(refuse(self.words.place("GROUPING"), "GROUPING needs GROUP BY"));
        }
        let mut query = self.filter_and_join(query, filter, &mut subqueries, unnest)?;
        if query.groups.is_some() {
            query = self.join_subqueries_to_groups(query, subqueries, !later.is_empty())?;
        }
        let query = later.apply_to(query, self)?;
        if matches!(select.distinct, Some(ast::Distinct::Distinct)) {
            query.distinct(self)
        } else {
            Ok(query)
        }
    }

    /// With no groups, a name in `OVER` is an attribute's, and items that lack it would all tie with no error.
    fn warn_of_aliases_in_windows(self, binder: &Binder<'_>) {
        for window in &binder.windows {
            let mut warn = |expr: &Expr| {
                let Expr::Column(column) = expr else { return };
                let Some(alias) = binder.list.named(&column.name) else { return };
                if binder.scope.is_open() && !alias.expr.reads(&column.name) {
                    let reason = format_args!(
                        "in OVER, `{}` is the item's attribute and not the column of that name; for the column, write its expression",
                        column.name
                    );
                    self.shared.findings.borrow_mut().push(Finding::warning(refuse(window.at, reason)));
                }
            };
            window.partition_by.iter().chain([&window.order]).for_each(|part| part.walk(&mut warn));
        }
    }

    /// Gives a query's input its `WHERE`, the subqueries that come before any grouping, and the select list's `UNNEST`.
    fn filter_and_join(
        self,
        mut query: Query,
        filter: Option<Expr>,
        subqueries: &mut Vec<Subquery>,
        unnest: Option<Unnest>,
    ) -> Result<Query> {
        let mut conditions = filter.map(where_conditions).unwrap_or_default();
        let is_of_an_element =
            |test: &mut Expr| unnest.iter().any(|list| test.relations().overlaps(list.relation));
        let of_elements: Vec<_> = conditions.extract_if(.., is_of_an_element).collect();
        let own = subqueries.iter().fold(query.input.relations(), |all, subquery| all | subquery.relation);
        query
            .correlation
            .extend(conditions.extract_if(.., |condition| !condition.relations().is_within(own)));
        let mut needed: Relations = query.inputs_mut().map(|expr| expr.relations()).collect();
        needed = needed
            | unnest
                .iter()
                .flat_map(|unnest| &unnest.lists)
                .chain(&of_elements)
                .map(Expr::relations)
                .collect::<Relations>();
        if query.groups.is_none() {
            needed = needed | query.list.exprs().map(Expr::relations).collect::<Relations>();
        }
        query.input = self.join_subqueries(query.input, subqueries, conditions, needed)?;
        if let Some(unnest) = unnest {
            self.words.refuse_any([(
                !unnest
                    .lists
                    .iter()
                    .chain(&of_elements)
                    .all(|expr| expr.relations().is_within(own | unnest.relation)),
                "UNNEST",
                "UNNEST takes a list of its own query",
            )])?;
            query.input = Node::Unnest { input: query.input.into(), unnest }.filtered(of_elements);
        }
        Ok(query)
    }

    /// What a SELECT with no `FROM` reads. A view belongs to a table, so this is the one group of none of the
    /// rows that its first subquery reads.
    fn single_row(self, subqueries: &mut [Subquery]) -> Result<Node> {
        let scan = subqueries.iter_mut().find_map(|subquery| subquery.query_mut()?.input.first_scan());
        let scan = scan.ok_or_else(|| refuse(self.at(), "the view needs FROM and a table"))?;
        let nothing = Node::Scan(scan.clone()).filtered(vec![Expr::Literal(false.into())]);
        Groups::new(nothing, GroupBy::default(), Vec::new(), self)?.into_relation([], self)
    }

    /// Filters a node, and joins those of the subqueries to it that the conditions or `needed` name.
    pub(super) fn join_subqueries(
        self,
        node: Node,
        subqueries: &mut Vec<Subquery>,
        conditions: Vec<Expr>,
        needed: Relations,
    ) -> Result<Node> {
        let (plain, others): (Vec<_>, Vec<_>) =
            conditions.into_iter().partition(|condition| condition.relations().is_within(node.relations()));
        let mut needed = needed | others.iter().map(Expr::relations).collect::<Relations>();
        // One that stands in the operand of another comes before that.
        for subquery in subqueries.iter_mut().rev() {
            if needed.overlaps(subquery.relation) {
                needed = needed | subquery.relations();
            }
        }
        let mut node = node.filtered(plain);
        for subquery in subqueries.extract_if(.., |subquery| needed.overlaps(subquery.relation)) {
            node = subquery.join_to(node, self)?;
            self.check_size(&node)?;
        }
        Ok(node.filtered(others))
    }

    /// For subqueries in `HAVING`, or in the columns of groups. The groups become the query's input, as they also
    /// must for windows over them.
    fn join_subqueries_to_groups(
        self,
        mut query: Query,
        mut subqueries: Vec<Subquery>,
        has_windows: bool,
    ) -> Result<Query> {
        let named: Relations = query.outputs_mut().map(|expr| expr.relations()).collect();
        if !has_windows && !subqueries.iter().any(|subquery| named.overlaps(subquery.relation)) {
            return Ok(query);
        }
        let (inside, mut list) = (query.input.relations(), query.list.clone());
        if query.inputs_mut().any(|expr| !expr.relations().is_within(inside)) {
            return Err(refuse(
                self.at(),
                "a subquery that names its outer query's columns cannot have a window or another subquery beside its aggregates; use a join",
            ));
        }
        list.check_closed("groups")?;
        let written: GroupBy = query.groups.unwrap_or_default();
        let (keys, groups) =
            (written.keys.clone(), Groups::new(query.input, written, query.aggregates, self)?);
        let mut having = groups.having()?;
        for column in &mut list.columns {
            column.expr = groups.restate(&column.expr, column.at)?;
        }
        let mut lifted = keys.iter().map(|key| groups.restate(key, self.at())).collect::<Result<Vec<_>>>()?;
        let mut operands = Vec::new();
        for subquery in &mut subqueries {
            let at = subquery.at;
            if let Some(operand) = subquery.operand_mut() {
                // One that this fails for is not needed here, or is refused when it is joined.
                *operand = groups.restate(operand, at).unwrap_or_else(|_| operand.clone());
                operands.push(operand);
            }
        }
        let columns = list.columns.iter_mut().map(|column| &mut column.expr);
        let node =
            groups.into_relation(columns.chain(&mut having).chain(&mut lifted).chain(operands), self)?;
        for query in subqueries.iter_mut().filter_map(Subquery::query_mut) {
            query.rewrite(&mut |expr| {
                Some(lifted[keys.iter().position(|key| key == expr && !key.relations().is_empty())?].clone())
            });
        }
        let mut conditions = having.map(where_conditions).unwrap_or_default();
        let own = subqueries.iter().fold(node.relations(), |all, subquery| all | subquery.relation);
        let correlation =
            conditions.extract_if(.., |condition| !condition.relations().is_within(own)).collect::<Vec<_>>();
        let needed = list.exprs().chain(&correlation).map(Expr::relations).collect();
        let input = self.join_subqueries(node, &mut subqueries, conditions, needed)?;
        Ok(Query { correlation, order: query.order, ..Query::plain(input, list) })
    }
}

impl<'a> Env<'a> {
    fn with(self, with: &'a ast::With) -> Result<With<'a>> {
        if with.recursive {
            let at = self.words.from(with.with_token.0.span.start).place("RECURSIVE");
            return Err(refuse(
                at,
                "WITH RECURSIVE is not supported; join the table to itself once for each level",
            ));
        }
        let mut names = std::collections::HashSet::new();
        match with.cte_tables.iter().map(|query| &query.alias.name).find(|name| !names.insert(&name.value)) {
            Some(name) => {
                Err(refuse(name.span.start, format_args!("WITH names two queries `{}`", name.value)))
            }
            None => Ok(With { queries: &with.cte_tables, around: self.with }),
        }
    }
}

/// The conditions that a row must meet. Here false and unknown are the same, which spares `IN` a join.
pub(super) fn where_conditions(condition: Expr) -> Vec<Expr> {
    let simplify = |condition| match condition {
        Expr::Call(F::InSubquery, mut arguments) => arguments.swap_remove(0),
        other => other,
    };
    condition.conjuncts().into_iter().map(simplify).collect()
}

fn resolve_aliases_in_windows(binder: &mut Binder<'_>, keys: &[Expr]) -> Result<()> {
    let results: Relations =
        binder.windows.iter().map(|window| window.relation).map(Relations::from).collect();
    for window in &mut binder.windows {
        let at = window.at;
        for input in window.inputs_mut() {
            resolve_aliases(input, keys, &binder.list);
            if input.relations().overlaps(results) {
                return Err(refuse(at, "a window cannot stand in another window; work it out in a subquery"));
            }
        }
    }
    Ok(())
}

/// After `GROUP BY`, a name that is no key of the groups may be a column's.
fn resolve_aliases(expr: &mut Expr, keys: &[Expr], list: &SelectList) {
    expr.rewrite(&mut |expr| match expr {
        _ if keys.contains(expr) => Some(expr.clone()),
        Expr::Column(column) if column.steps.is_empty() => {
            list.named(&column.name).map(|alias| alias.expr.clone())
        }
        _ => None,
    });
}
