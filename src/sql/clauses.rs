//! Takes a `CREATE VIEW` apart, refusing every clause that would otherwise be silently ignored.

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Location;

use super::bind::interval;
use super::location::{known_or, refuse, start_of};
use super::words::Words;
use crate::projection::{EVENTBRIDGE, SQS, kind_problem};
use crate::{Result, Text};

pub(super) struct Clauses<'a> {
    pub name: &'a str,
    pub table: &'a str,
    /// The table's alias, or else its name.
    pub qualifier: &'a str,
    pub select: &'a ast::Select,
    pub order_by: &'a [ast::OrderByExpr],
    pub options: Options,
}

#[derive(Default)]
pub(super) struct Options {
    pub keep_expired: bool,
    pub queried_by: Vec<Text>,
    pub publish: Option<Text>,
    /// In microseconds.
    pub lateness: Option<i64>,
    pub retention: Option<i64>,
    pub is_half_open: bool,
    pub min_readings: u64,
    /// The columns that make up `pk`, and where they were named.
    pub partition: Option<(Vec<Text>, Location)>,
}

fn single_name(name: &ast::ObjectName, start: Location) -> Result<&str> {
    match &name.0[..] {
        [ast::ObjectNamePart::Identifier(name)] => Ok(&name.value),
        _ => Err(refuse(known_or(name.span().start, start), "a name that holds a dot needs double quotes")),
    }
}

impl<'a> Clauses<'a> {
    pub fn new(view: &'a ast::CreateView, words: Words<'_>, start: Location) -> Result<Self> {
        let is_exotic = view.secure || view.temporary || view.with_no_schema_binding || view.copy_grants;
        let has_extras = view.to.is_some() || view.params.is_some() || !view.cluster_by.is_empty();
        words.refuse_any([
            (
                view.or_replace || view.or_alter,
                "REPLACE ALTER",
                "a view cannot be replaced in place; add the new one under a new name",
            ),
            (!view.columns.is_empty(), "(", "name the columns with AS in the SELECT list"),
            (
                is_exotic || has_extras,
                "SECURE TEMPORARY TEMP TO COPY CLUSTER ALGORITHM DEFINER",
                "this form of CREATE VIEW is not supported",
            ),
        ])?;
        let (select, order_by) = select(&view.query, words.after("AS"), start)?;
        let (table, alias) = table(select, words.after("AS"), start)?;
        let (name, options) = (single_name(&view.name, start)?, options(&view.options, start)?);
        Ok(Self { name, table, qualifier: alias.unwrap_or(table), select, order_by, options })
    }
}

fn select<'a>(
    query: &'a ast::Query,
    words: Words<'_>,
    start: Location,
) -> Result<(&'a ast::Select, &'a [ast::OrderByExpr])> {
    let (select, mut order_by) = match &*query.body {
        ast::SetExpr::Select(select) => (&**select, &[][..]),
        ast::SetExpr::Query(inner) => select(inner, words, start)?,
        _ => {
            return Err(refuse(
                words.place("UNION EXCEPT INTERSECT VALUES"),
                "a view is one SELECT; UNION, EXCEPT, INTERSECT and VALUES are not supported",
            ));
        }
    };
    let at = known_or(select.select_token.0.span.start, start);
    match &query.order_by {
        Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(parts), interpolate: None }) => {
            order_by = parts
        }
        Some(_) => return Err(refuse(words.place("ORDER"), "ORDER BY takes a list of columns")),
        None => {}
    }
    if let Some(limit) = &query.limit_clause {
        let count =
            if let ast::LimitClause::LimitOffset { limit, .. } = limit { limit.as_ref() } else { None };
        return Err(refuse(
            count.map_or(words.place("LIMIT OFFSET"), |count| start_of(count, at)),
            "LIMIT is not supported; use `rows --limit`",
        ));
    }
    let is_exotic = [
        query.fetch.is_some() || query.for_clause.is_some() || query.settings.is_some(),
        query.format_clause.is_some() || !query.locks.is_empty() || !query.pipe_operators.is_empty(),
        select.top.is_some()
            || select.into.is_some()
            || select.exclude.is_some()
            || select.prewhere.is_some(),
        select.select_modifiers.is_some()
            || select.value_table_mode.is_some()
            || !select.connect_by.is_empty(),
        !select.lateral_views.is_empty() || !select.cluster_by.is_empty(),
        !select.distribute_by.is_empty() || !select.sort_by.is_empty(),
    ];
    words.refuse_any([
        (query.with.is_some(), "WITH", "WITH queries are not supported"),
        (
            select.distinct.as_ref().is_some_and(|d| *d != ast::Distinct::All),
            "DISTINCT",
            "DISTINCT is not supported; use GROUP BY",
        ),
        (select.qualify.is_some(), "QUALIFY", "QUALIFY is not supported"),
        (select.projection.is_empty(), "SELECT", "the view selects nothing"),
        (
            is_exotic.contains(&true),
            "FETCH FOR SETTINGS FORMAT TOP INTO EXCLUDE PREWHERE CONNECT LATERAL CLUSTER DISTRIBUTE SORT |>",
            "a view's SELECT takes only FROM, WHERE, GROUP BY, HAVING, WINDOW and ORDER BY",
        ),
    ])?;
    Ok((select, order_by))
}

fn table<'a>(
    select: &'a ast::Select,
    words: Words<'_>,
    start: Location,
) -> Result<(&'a str, Option<&'a str>)> {
    let start = known_or(select.select_token.0.span.start, start);
    let place = |factor: &ast::TableFactor| match factor {
        ast::TableFactor::Table { name, .. } => known_or(name.span().start, start),
        _ => words.after("FROM").place("UNNEST ("),
    };
    let mut factors = select
        .from
        .iter()
        .flat_map(|from| [&from.relation].into_iter().chain(from.joins.iter().map(|j| &j.relation)));
    let first = factors.next().ok_or_else(|| refuse(start, "the view needs FROM and a table"))?;
    if let Some(second) = factors.next() {
        return Err(refuse(place(second), "JOIN is not supported: a view reads one table"));
    }
    let ast::TableFactor::Table { name, alias, .. } = first else {
        return Err(refuse(place(first), "FROM takes a table's name; subqueries are not supported"));
    };
    let is_plain =
        first.to_string() == alias.as_ref().map_or(name.to_string(), |alias| format!("{name} {alias}"));
    if !is_plain || alias.as_ref().is_some_and(|alias| !alias.columns.is_empty()) {
        return Err(refuse(place(first), "FROM takes only a table's name and an alias"));
    }
    Ok((single_name(name, start)?, alias.as_ref().map(|alias| &*alias.name.value)))
}

fn options(given: &ast::CreateTableOptions, start: Location) -> Result<Options> {
    const KNOWN: &str = "the options are partition = 'column, ...', queried_by = 'column, ...', expired = 'keep', \
                         lateness = '1 hour', retention = '7 days', window = 'half-open', min_readings = 3 and \
                         publish = 'sqs:QUEUE' or 'eventbridge:BUS'";
    let mut options = Options::default();
    let list = match given {
        ast::CreateTableOptions::None => return Ok(options),
        ast::CreateTableOptions::With(list) => list,
        _ => return Err(refuse(start, KNOWN)),
    };
    let mut seen = Vec::new();
    for option in list {
        let ast::SqlOption::KeyValue { key, value } = option else { return Err(refuse(start, KNOWN)) };
        let (name, at) = (key.to_string().to_ascii_lowercase(), known_or(key.span().start, start));
        let text = if let ast::Expr::Value(value) = value { value.value.clone().into_string() } else { None };
        match (&*name, text.as_deref()) {
            _ if seen.contains(&name) => {
                return Err(refuse(at, format_args!("the option `{name}` is given twice")));
            }
            ("expired", Some(choice)) if choice.eq_ignore_ascii_case("keep") => options.keep_expired = true,
            ("expired", Some(choice)) if choice.eq_ignore_ascii_case("retract") => {}
            ("partition", Some(names)) => options.partition = Some((list_of(names), at)),
            ("lateness", _) => options.lateness = Some(interval(value, at)?),
            ("retention", _) => options.retention = Some(interval(value, at)?),
            ("window", Some(ends @ ("half-open" | "closed"))) => options.is_half_open = ends == "half-open",
            ("min_readings", _) => {
                options.min_readings =
                    value.to_string().trim_matches('\'').parse().map_err(|_| refuse(at, KNOWN))?
            }
            ("publish", Some(kind)) if [SQS, EVENTBRIDGE].iter().any(|sink| kind.starts_with(sink)) => {
                kind_problem(kind).map_or(Ok(()), |problem| Err(refuse(at, problem)))?;
                options.publish = Some(kind.into());
            }
            ("queried_by", Some(names)) => options.queried_by = list_of(names),
            _ => return Err(refuse(at, KNOWN)),
        }
        seen.push(name);
    }
    Ok(options)
}

fn list_of(names: &str) -> Vec<Text> {
    names.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Text::from).collect()
}
