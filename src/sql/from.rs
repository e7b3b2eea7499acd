//! Binds `FROM`: tables, views, subqueries and lists, and the joins between them.

use sqlparser::ast::{self, JoinConstraint, JoinOperator as Op, Spanned, TableFactor};
use sqlparser::tokenizer::Location;

use super::bind::Binder;
use super::clauses::single_name;
use super::env::{Definition, Env, With};
use super::location::{known_or, refuse, spelled, start_of, start_of_query};
use super::query::{Column, Query, SelectList};
use super::scope::{Scope, Source, most_alike};
use super::select::where_conditions;
use super::words::Words;
use crate::plan::{
    self, Expr, Finding, Function as F, Join, JoinKind, Node, Relations, Scan, Type, Unnest, built_in,
};
use crate::{Result, Text};

/// How alike two names must be, from 0 to 1, for one to be taken for a slip.
const NEARLY_THE_SAME: f64 = 0.85;

/// Rows, and what their columns are called.
type Input = (Node, Scope);

/// A join as it is written.
#[derive(Clone, Copy)]
struct Joining<'a> {
    kind: JoinKind,
    /// A right join is a left one, with the sides swapped.
    is_swapped: bool,
    constraint: &'a JoinConstraint,
    at: Location,
}

/// The lists that a factor unnests.
pub(super) struct Lists<'a> {
    pub exprs: Vec<ast::Expr>,
    alias: Option<&'a ast::TableAlias>,
    has_ordinality: bool,
}

impl Env<'_> {
    /// `None` if there is no `FROM`.
    pub(super) fn from(self, all: &[ast::TableWithJoins]) -> Result<Option<Input>> {
        let mut input = None;
        for ast::TableWithJoins { relation, joins } in all {
            let comma = Joining {
                kind: JoinKind::Inner,
                is_swapped: false,
                constraint: &JoinConstraint::None,
                at: self.place_of(relation),
            };
            let joins = joins
                .iter()
                .map(|join| Ok((self.joining(join)?, &join.relation)))
                .collect::<Result<Vec<_>>>()?;
            // A comma binds less tightly than JOIN. That only shows in a join that keeps its right side.
            let stands_apart =
                joins.iter().any(|(joining, _)| joining.is_swapped || joining.kind == JoinKind::Full);
            let before = input.take_if(|_| stands_apart);
            let mut joined = match input {
                Some(left) => self.join_factor(left, comma, relation)?,
                None => self.factor(relation)?,
            };
            for (joining, factor) in joins {
                joined = self.join_factor(joined, joining, factor)?;
            }
            input = Some(match before {
                Some(left) => self.join(left, comma, joined)?,
                None => joined,
            });
        }
        Ok(input)
    }

    fn place_of(self, factor: &TableFactor) -> Location {
        let fallback = self.words.after("FROM").start();
        match factor {
            TableFactor::Table { name, .. } | TableFactor::Function { name, .. } => {
                known_or(name.span().start, fallback)
            }
            TableFactor::Derived { subquery, .. } => start_of_query(&subquery.body, fallback),
            TableFactor::UNNEST { array_exprs, .. } => array_exprs
                .first()
                .map_or(fallback, |list| self.words.last_before(start_of(list, fallback), "UNNEST")),
            TableFactor::NestedJoin { table_with_joins, .. } => self.place_of(&table_with_joins.relation),
            _ => fallback,
        }
    }

    fn joining(self, join: &ast::Join) -> Result<Joining<'_>> {
        let at = self.place_of(&join.relation);
        let (kind, is_swapped, constraint) = match &join.join_operator {
            Op::Join(on) | Op::Inner(on) | Op::CrossJoin(on) => (JoinKind::Inner, false, on),
            Op::Left(on) | Op::LeftOuter(on) => (JoinKind::Left, false, on),
            Op::Right(on) | Op::RightOuter(on) => (JoinKind::Left, true, on),
            Op::FullOuter(on) => (JoinKind::Full, false, on),
            _ => {
                let at = self.words.last_before(at, "SEMI ANTI ASOF APPLY ARRAY STRAIGHT_JOIN");
                return Err(refuse(
                    at,
                    "this kind of join is not supported; use JOIN, LEFT, RIGHT or FULL JOIN, or [NOT] EXISTS",
                ));
            }
        };
        match (constraint, &join.join_operator) {
            (JoinConstraint::Natural, _) => Err(refuse(
                self.words.last_before(at, "NATURAL"),
                "NATURAL JOIN is not supported; name the columns with USING",
            )),
            (JoinConstraint::UsingAlias(..), _) => Err(refuse(at, "USING takes no alias")),
            (JoinConstraint::None, Op::CrossJoin(_))
            | (JoinConstraint::On(_) | JoinConstraint::Using(_), _) => {
                Ok(Joining { kind, is_swapped, constraint, at })
            }
            (JoinConstraint::None, _) => {
                Err(refuse(at, "this join needs ON or USING; to pair all rows, write CROSS JOIN"))
            }
        }
    }

    fn join_factor(self, left: Input, joining: Joining<'_>, factor: &TableFactor) -> Result<Input> {
        match self.lists(factor, &left.1)? {
            Some(lists) => self.unnest(left, joining, &lists),
            None => self.join(left, joining, self.factor(factor)?),
        }
    }

    fn join(
        self,
        (left, mut scope): Input,
        joining: Joining<'_>,
        (right, mut other): Input,
    ) -> Result<Input> {
        let (Joining { kind, is_swapped, constraint, at }, relation) = (joining, self.new_relation()?);
        let (mut conditions, mut using) = (Vec::new(), Vec::new());
        if let JoinConstraint::Using(names) = constraint {
            for name in names {
                let (at, name) = (known_or(name.span().start, at), Text::from(single_name(name, at)?));
                conditions
                    .push(Expr::compare(F::Equal, vec![scope.column(&name, at)?, other.column(&name, at)?]));
                using.push(name);
            }
        }
        let mut subqueries = Vec::new();
        let both = side_by_side(scope.clone(), other.clone(), at)?;
        if let JoinConstraint::On(condition) = constraint {
            let mut binder = Binder::new(self, &both, &[]);
            conditions = where_conditions(binder.condition(condition, Some("ON"))?);
            subqueries = binder.subqueries;
        }
        if let Some(subquery) = subqueries.first().filter(|_| kind != JoinKind::Inner) {
            return Err(refuse(
                subquery.at,
                "a subquery or now() cannot stand in the ON of an outer join; move it into a subquery in FROM",
            ));
        }

        let has = |side| Expr::column(relation, side, Type::Boolean);
        if kind == JoinKind::Full {
            scope.only_if(&has(built_in::HAS_LEFT));
        }
        if kind != JoinKind::Inner {
            if is_swapped { &mut scope } else { &mut other }.only_if(&has(built_in::HAS_RIGHT));
        }
        let mut merged = Vec::new();
        for name in using {
            let sides = [scope.column(&name, at)?, other.column(&name, at)?];
            merged.push((
                name,
                if kind == JoinKind::Full {
                    Expr::call(F::Coalesce, sides)
                } else {
                    sides[usize::from(is_swapped)].clone()
                },
            ));
        }
        let mut scope = side_by_side(scope, other, at)?;
        scope.merged.retain(|(earlier, _)| merged.iter().all(|(name, _)| name != earlier));
        scope.merged.splice(..0, merged);

        let (left, right) = if is_swapped { (right, left) } else { (left, right) };
        let later = if kind == JoinKind::Inner { std::mem::take(&mut conditions) } else { Vec::new() };
        let join = Join { relation, left, right, kind, conditions, value: None, place: Some(spelled(at)) };
        Ok((self.join_subqueries(join.into(), &mut subqueries, later, Relations::NONE)?, scope))
    }

    /// `None` for a factor that is no list.
    pub(super) fn lists<'f>(self, factor: &'f TableFactor, left: &Scope) -> Result<Option<Lists<'f>>> {
        let lists = |exprs, alias: &'f Option<_>, has_ordinality: &bool| {
            Ok(Some(Lists { exprs, alias: alias.as_ref(), has_ordinality: *has_ordinality }))
        };
        match factor {
            TableFactor::UNNEST { with_offset: true, .. } => Err(refuse(
                self.words.from(self.place_of(factor)).place("OFFSET"),
                "WITH OFFSET is not supported; use WITH ORDINALITY, which counts from 1",
            )),
            TableFactor::UNNEST { array_exprs, alias, with_ordinality, .. } => {
                lists(array_exprs.clone(), alias, with_ordinality)
            }
            TableFactor::Function { name, args, alias, with_ordinality, .. }
                if name.to_string().eq_ignore_ascii_case("unnest") =>
            {
                let plain = |argument: &ast::FunctionArg| match argument {
                    ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(list)) => Ok(list.clone()),
                    _ => Err(refuse(self.place_of(factor), "UNNEST takes plain arguments only")),
                };
                lists(args.iter().map(plain).collect::<Result<_>>()?, alias, with_ordinality)
            }
            TableFactor::Table { name, alias, with_ordinality, args: None, sample: None, .. } => {
                match name.0.iter().map(|part| part.as_ident().cloned()).collect::<Option<Vec<_>>>() {
                    Some(path) if path.len() > 1 && left.source(&path[0].value).is_some() => {
                        lists(vec![ast::Expr::CompoundIdentifier(path)], alias, with_ordinality)
                    }
                    _ => Ok(None),
                }
            }
            _ => Ok(None),
        }
    }

    fn unnest(self, (input, scope): Input, joining: Joining<'_>, lists: &Lists<'_>) -> Result<Input> {
        let (Joining { kind, is_swapped, constraint, at }, relation) = (joining, self.new_relation()?);
        if is_swapped
            || kind == JoinKind::Full
            || matches!(constraint, JoinConstraint::Using(_))
            || lists.exprs.is_empty()
        {
            return Err(refuse(
                at,
                "UNNEST takes a list, and follows a comma, CROSS JOIN, JOIN ... ON or LEFT JOIN ... ON",
            ));
        }
        let mut binder = Binder::new(self, &scope, &[]);
        let exprs = lists.exprs.iter().map(|list| binder.scalar(list, "UNNEST")).collect::<Result<_>>()?;
        let (source, mut subqueries) = (columns_of_lists(lists, relation, at)?, binder.subqueries);
        let mut unnest = Unnest { relation, alias: source.alias.clone(), lists: exprs, outer: None };
        let scope = side_by_side(scope.clone(), Scope { sources: vec![source], merged: Vec::new() }, at)?;
        let mut condition = None;
        if let JoinConstraint::On(written) = constraint {
            let mut binder = Binder::new(self, &scope, &[]);
            condition = Some(binder.condition(written, Some("ON"))?);
            subqueries.extend(binder.subqueries);
        }
        if let Some(subquery) = subqueries.first() {
            return Err(refuse(
                subquery.at,
                "a subquery or now() cannot stand in UNNEST or its ON; use a join, or WHERE",
            ));
        }
        unnest.outer = condition.take_if(|_| kind == JoinKind::Left);
        Ok((Node::Unnest { input: input.into(), unnest }.filtered(Vec::from_iter(condition)), scope))
    }

    fn factor(self, factor: &TableFactor) -> Result<Input> {
        let at = self.place_of(factor);
        let (mut query, alias, name) = match factor {
            TableFactor::Table { name, alias, .. } => {
                if factor.to_string()
                    != alias.as_ref().map_or(name.to_string(), |alias| format!("{name} {alias}"))
                {
                    return Err(refuse(at, "FROM takes only a table's name and an alias"));
                }
                let name = single_name(name, at)?;
                (self.named(name, alias.as_ref().map_or(name, |alias| &alias.name.value), at)?, alias, name)
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                (self.query(subquery, false)?, alias, "")
            }
            TableFactor::Derived { lateral: true, .. } => {
                let reason = "a LATERAL subquery is not supported; use UNNEST, a join, or a subquery in the select list";
                return Err(refuse(self.words.last_before(at, "LATERAL"), reason));
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                let input = self.from(std::slice::from_ref(table_with_joins))?;
                return input.ok_or_else(|| refuse(at, "these brackets hold no table"));
            }
            TableFactor::UNNEST { .. } => {
                return Err(refuse(
                    at,
                    "UNNEST follows the table that has the list, as in FROM orders o, UNNEST(o.lines)",
                ));
            }
            _ => return Err(refuse(at, "FROM takes tables, views, subqueries and UNNEST")),
        };
        if let Some(alias) = alias {
            query.list.rename(alias.columns.iter().map(|column| &*column.name.value), at)?;
        }
        let Query { input, list, .. } = query.into_plain(self)?;
        let table = input.relation_of_a_table();
        let named = |(index, column): (usize, &Column)| {
            (column.name.clone().unwrap_or_else(|| built_in::unnamed(index)), column.expr.clone())
        };
        let (alias, columns) = (
            alias.as_ref().map_or(name, |alias| &alias.name.value).into(),
            list.columns.iter().enumerate().map(named).collect(),
        );
        Ok((
            input,
            Scope {
                sources: vec![Source { alias, columns, open: list.only_open()?, table, element: None }],
                merged: Vec::new(),
            },
        ))
    }

    /// A query of a `WITH`, an earlier view, or else a table.
    fn named(self, name: &str, alias: &str, at: Location) -> Result<Query> {
        // As in Postgres, the case of a name without quotes does not matter. A table's does, as in DynamoDB.
        let is_called = |own: &ast::Ident| {
            own.value == name || (own.quote_style.is_none() && own.value.eq_ignore_ascii_case(name))
        };
        for with in std::iter::successors(self.with, |with| with.around) {
            if let Some(index) = with.queries.iter().position(|query| is_called(&query.alias.name)) {
                let (found, before) =
                    (&with.queries[index], With { queries: &with.queries[..index], around: with.around });
                let mut query = Env { with: Some(&before), ..self }.query(&found.query, false)?;
                query.list.rename(
                    found.alias.columns.iter().map(|column| &*column.name.value),
                    found.alias.name.span.start,
                )?;
                return Ok(query);
            }
        }
        let untyped = |names: &[Text]| Vec::from_iter(names.iter().map(|name| (name.clone(), Type::Unknown)));
        let table = plan::Source::Table(name.into());
        let (source, columns, is_open, unique) = match self.earlier.find(name) {
            None => {
                self.check_spelling(name, at)?;
                (table, Vec::new(), true, None)
            }
            Some((Definition::Table(declared), _)) => {
                let names = Vec::from_iter(declared.columns.iter().map(|column| Text::from(&column.name)));
                (table, untyped(&names), false, declared.key.as_deref().map(untyped))
            }
            Some((Definition::Unstored(view, tokens), earlier)) => {
                let env = Env { depth: self.depth, ..Env::new(self.shared, earlier, Words(tokens)) };
                let mut query = env.view_as_input(view)?;
                query.input.call(alias);
                return Ok(query);
            }
            Some((Definition::Stored(view), _)) => {
                self.shared.stored_views.borrow_mut().push(name.into());
                (plan::Source::View(view.clone()), view.columns.clone(), view.is_open, view.unique.clone())
            }
            Some((Definition::Broken(error), _)) => {
                self.shared.stored_views.borrow_mut().push(name.into());
                return Err(error.clone());
            }
        };
        let relation = self.new_relation()?;
        let column = |(name, ty): (Text, Type)| Column {
            expr: Expr::column(relation, name.clone(), ty),
            name: Some(name),
            at,
        };
        let list = SelectList {
            columns: columns.into_iter().map(column).collect(),
            open: Vec::from_iter(is_open.then_some((relation, at))),
            hidden: 0,
        };
        Ok(Query::plain(Node::Scan(Scan { relation, alias: alias.into(), source, unique }), list))
    }

    /// Any name may be a table's, but one that nearly is a declared table's or a `WITH` query's is likely a slip.
    fn check_spelling(self, name: &str, at: Location) -> Result<()> {
        let slip = |known| {
            refuse(
                at,
                format_args!(
                    "`{name}` is not declared; did you mean `{known}`? If it is another table, declare it with CREATE TABLE"
                ),
            )
        };
        let queries = std::iter::successors(self.with, |with| with.around).flat_map(|with| with.queries);
        let query = most_alike(name, queries.map(|query| &*query.alias.name.value), NEARLY_THE_SAME);
        self.shared.findings.borrow_mut().extend(query.map(|known| Finding::warning(slip(known))));
        most_alike(name, self.earlier.tables(), NEARLY_THE_SAME).map_or(Ok(()), |known| Err(slip(known)))
    }

    /// The query of a view that is not stored.
    pub(super) fn view_as_input(self, view: &ast::CreateView) -> Result<Query> {
        let mut query = self.query(&view.query, false)?;
        query.list.rename(view.columns.iter().map(|column| &*column.name.value), self.at())?;
        query.into_plain(self)
    }
}

fn side_by_side(mut left: Scope, right: Scope, at: Location) -> Result<Scope> {
    if let Some(twice) =
        right.sources.iter().find(|source| !source.alias.is_empty() && left.source(&source.alias).is_some())
    {
        return Err(refuse(
            at,
            format_args!("FROM has `{}` twice; give each an alias of its own", twice.alias),
        ));
    }
    left.sources.extend(right.sources);
    left.merged.extend(right.merged);
    Ok(left)
}

/// One list takes one name for its element, or two for a map's key and value. A last name is the ordinality's.
pub(super) fn columns_of_lists(lists: &Lists<'_>, relation: plan::Relation, at: Location) -> Result<Source> {
    let written = lists
        .exprs
        .first()
        .and_then(|list| if let ast::Expr::CompoundIdentifier(path) = list { path.last() } else { None });
    let alias: Text =
        lists.alias.map(|alias| &alias.name).or(written).map_or("unnest", |name| &name.value).into();
    let names: Vec<_> = lists
        .alias
        .iter()
        .flat_map(|alias| &alias.columns)
        .map(|column| Text::from(&column.name.value))
        .collect();
    let (element, ordinality) = (Unnest::element(relation, 0), usize::from(lists.has_ordinality));
    let mut exprs: Vec<_> = (0..lists.exprs.len()).map(|list| Unnest::element(relation, list)).collect();
    if exprs.len() == 1 && names.len() == 2 + ordinality {
        exprs = ["key", "value"]
            .map(|field| element.clone().descend(&[plan::PathStep::Field(field.into())]))
            .into();
    }
    if names.len() > exprs.len() + ordinality || (exprs.len() > 1 && names.len() < exprs.len()) {
        return Err(refuse(
            at,
            "UNNEST takes a name for each list, or two for a map, and then one for the ordinality",
        ));
    }
    let name = |index: usize, default: &str| names.get(index).cloned().unwrap_or(default.into());
    let position =
        lists.has_ordinality.then(|| (name(exprs.len(), "ordinality"), Unnest::position(relation)));
    let element = (exprs.len() == 1).then_some(element);
    let columns = exprs
        .into_iter()
        .enumerate()
        .map(|(index, expr)| (name(index, &alias), expr))
        .chain(position)
        .collect();
    Ok(Source { alias, columns, open: None, table: None, element })
}
