//! Reads a view's options, and refuses every clause that would otherwise be silently ignored.

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Location;

use super::bind::{self, interval};
use super::location::{known_or, refuse, start_of};
use super::words::Words;
use crate::operator::MOST_PARTIALS;
use crate::projection::{EVENTBRIDGE, SQS, kind_problem};
use crate::{Result, Text};

#[derive(Default)]
pub(super) struct Options {
    pub is_unstored: bool,
    pub keep_expired: bool,
    pub queried_by: Vec<Text>,
    pub publish: Option<Text>,
    /// In microseconds.
    pub lateness: Option<i64>,
    pub retention: Option<i64>,
    pub is_half_open: bool,
    pub min_readings: u64,
    /// How many partial rows a group has at most.
    pub spread: Option<u8>,
    /// The columns that make up `pk`, and where they were named.
    pub partition: Option<(Vec<Text>, Location)>,
}

pub(super) fn single_name(name: &ast::ObjectName, start: Location) -> Result<&str> {
    match &name.0[..] {
        [ast::ObjectNamePart::Identifier(name)] => Ok(&name.value),
        _ => Err(refuse(known_or(name.span().start, start), "a name that holds a dot needs double quotes")),
    }
}

/// A view's name and options.
pub(super) fn of_view(view: &ast::CreateView, words: Words<'_>) -> Result<(Text, Options)> {
    let is_exotic = view.secure || view.temporary || view.with_no_schema_binding || view.copy_grants;
    let has_extras = view.to.is_some() || view.params.is_some() || !view.cluster_by.is_empty();
    words.refuse_any([
        (view.or_alter, "ALTER", "write CREATE OR REPLACE VIEW"),
        (
            view.columns.iter().any(|column| column.data_type.is_some() || column.options.is_some()),
            "(",
            "a view's columns take names only",
        ),
        (
            is_exotic || has_extras,
            "SECURE TEMPORARY TEMP TO COPY CLUSTER ALGORITHM DEFINER",
            "this form of CREATE VIEW is not supported",
        ),
    ])?;
    Ok((single_name(&view.name, words.start())?.into(), options(&view.options, words.start())?))
}

const CLAUSES: &str =
    "a view's SELECT takes only FROM, WHERE, GROUP BY, HAVING, WINDOW, QUALIFY, ORDER BY and LIMIT";

/// `LIMIT` and `OFFSET`, or `FETCH`.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub offset: u64,
    pub count: Option<u64>,
    pub with_ties: bool,
    pub at: Location,
}

fn limit(query: &ast::Query, words: Words<'_>) -> Result<Option<Limit>> {
    let (count, offset) = match &query.limit_clause {
        Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
            (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
        }
        Some(_) => {
            return Err(refuse(
                words.place("LIMIT"),
                "write it as LIMIT 10 OFFSET 20; for a limit in each group, use QUALIFY",
            ));
        }
        None => (None, None),
    };
    let fetch = query.fetch.as_ref();
    words.refuse_any([(
        fetch.is_some_and(|fetch| fetch.percent || count.is_some()),
        "FETCH",
        "FETCH takes a number of rows, and no LIMIT beside it",
    )])?;
    let count = count.or(fetch.and_then(|fetch| fetch.quantity.as_ref()));
    let at = count
        .or(offset)
        .map_or(words.place("FETCH"), |first| start_of(first, words.place("LIMIT OFFSET FETCH")));
    let number = |written| {
        bind::count(written)
            .ok_or_else(|| refuse(start_of(written, at), "LIMIT and OFFSET take whole numbers, written out"))
    };
    let (count, offset) =
        (count.map(number).transpose()?.or(fetch.map(|_| 1)), offset.map_or(Ok(0), number)?);
    let with_ties = fetch.is_some_and(|fetch| fetch.with_ties);
    words.refuse_any([(
        with_ties && offset > 0,
        "FETCH",
        "WITH TIES takes no OFFSET; use rank() and QUALIFY",
    )])?;
    Ok((count.is_some() || offset > 0).then_some(Limit { offset, count, with_ties, at }))
}

/// A query's `ORDER BY` and its limit.
pub(super) fn of_query<'a>(
    query: &'a ast::Query,
    words: Words<'_>,
) -> Result<(&'a [ast::OrderByExpr], Option<Limit>)> {
    let is_exotic = [
        query.for_clause.is_some() || query.settings.is_some(),
        query.format_clause.is_some() || !query.locks.is_empty() || !query.pipe_operators.is_empty(),
    ];
    words.refuse_any([(is_exotic.contains(&true), "FOR SETTINGS FORMAT |>", CLAUSES)])?;
    match &query.order_by {
        Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(parts), interpolate: None }) => {
            Ok((parts, limit(query, words)?))
        }
        Some(_) => Err(refuse(words.place("ORDER"), "ORDER BY takes a list of columns")),
        None => Ok((&[], limit(query, words)?)),
    }
}

pub(super) fn check_select(select: &ast::Select, words: Words<'_>) -> Result<()> {
    let is_exotic = [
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
        (select.projection.is_empty(), "SELECT", "the view selects nothing"),
        (
            is_exotic.contains(&true),
            "TOP INTO EXCLUDE PREWHERE CONNECT LATERAL CLUSTER DISTRIBUTE SORT",
            CLAUSES,
        ),
    ])
}

fn options(given: &ast::CreateTableOptions, start: Location) -> Result<Options> {
    const KNOWN: &str = "the options are partition = 'column, ...', queried_by = 'column, ...', expired = 'keep', \
                         lateness = '1 hour', retention = '7 days', window = 'half-open', min_readings = 3, \
                         stored = 'false', spread = 16, and publish = 'sqs:QUEUE' or 'eventbridge:BUS'";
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
            ("stored", _) => {
                let is_stored = value.to_string().trim_matches('\'').to_ascii_lowercase().parse::<bool>();
                options.is_unstored = !is_stored.map_err(|_| refuse(at, KNOWN))?;
                if options.is_unstored && list.len() > 1 {
                    return Err(refuse(at, "a view that is not stored takes no other option"));
                }
            }
            ("spread", _) => {
                let count = value
                    .to_string()
                    .trim_matches('\'')
                    .parse()
                    .ok()
                    .filter(|count| (2..=MOST_PARTIALS).contains(count));
                let range = format_args!("spread takes a whole number from 2 to {MOST_PARTIALS}");
                options.spread = Some(count.ok_or_else(|| refuse(at, range))?);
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
