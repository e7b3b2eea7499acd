//! Binds what says how a view's rows are arranged: by rank, by partition, and in time.

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::bind::Binder;
use super::clauses::Options;
use super::location::{refuse, start_of};
use super::select_list::{Column, SelectList};
use crate::plan::{EventTime, Expr};
use crate::projection::{Rank, Ranking};
use crate::time::SignedDuration;
use crate::{Result, Text};

pub(super) fn ranking(
    order: &[ast::OrderByExpr],
    list: &SelectList,
    options: &Options,
    binder: &mut Binder<'_>,
) -> Result<Option<Ranking>> {
    let mut by = Vec::new();
    for part in order {
        let (at, expr) = (start_of(&part.expr, binder.at), binder.bind(&part.expr)?);
        let column = match (&part.expr, &expr) {
            (ast::Expr::Identifier(name), _) => list.named(&name.value),
            (_, Expr::Literal(position)) => list.at_position(position),
            _ => None,
        };
        let column = column.or_else(|| list.columns.iter().find(|column| column.expr == expr));
        let column =
            column.ok_or_else(|| refuse(at, "ORDER BY takes the view's own columns; select this one"))?;
        if binder.window.is_some() || by.len() == Ranking::MOST_COLUMNS {
            let most = Ranking::MOST_COLUMNS;
            return Err(refuse(
                at,
                format_args!("ORDER BY takes up to {most} columns, of a view with no windows"),
            ));
        }
        by.push(rank(column, part, at)?);
    }
    Ok((!by.is_empty()).then(|| Ranking { by, is_within_partition: options.partition.is_some() }))
}

/// This reads the words after the expression, so that whatever else the parser accepts there is refused.
fn rank(column: &Column, part: &ast::OrderByExpr, at: Location) -> Result<Rank> {
    let words = part.to_string().split_off(part.expr.to_string().len());
    if !words.split_whitespace().all(|word| ["ASC", "DESC", "NULLS", "FIRST", "LAST"].contains(&word)) {
        return Err(refuse(at, "ORDER BY takes ASC or DESC, and NULLS FIRST or LAST"));
    }
    Ok(Rank {
        column: column.name.to_string(),
        // The times of one kind of bucket all have the same number of digits.
        is_time: column.expr.ty().is_time() && column.expr.bucketing().is_none(),
        is_descending: words.contains("DESC"),
        nulls_first: words.contains("FIRST"),
    })
}

/// The expressions that the option `partition` names. `group_keys` is for a view with groups.
pub(super) fn partition(
    names: &[Text],
    list: &SelectList,
    group_keys: Option<&[Expr]>,
    at: Location,
) -> Result<Vec<Expr>> {
    let may_be_unselected = list.wildcard.is_some() || group_keys.is_some();
    let mut parts = Vec::new();
    for name in names {
        let selected = list.named(name).map(|column| column.expr.clone());
        let part = selected.or_else(|| may_be_unselected.then(|| Expr::Path(name.clone(), Vec::new())));
        let fits = |part: &Expr| !parts.contains(part) && group_keys.is_none_or(|keys| keys.contains(part));
        let Some(part) = part.filter(fits) else {
            let cure = if group_keys.is_some() { "in GROUP BY too" } else { "select it" };
            return Err(refuse(at, format_args!("partition: list `{name}` once, and {cure}")));
        };
        parts.push(part);
    }
    Ok(parts)
}

/// For a view that declares lateness or retention: the time of its window, or else of its last bucket.
pub(super) fn event_time(
    key: &[Expr],
    options: &Options,
    binder: &Binder<'_>,
    at: Location,
) -> Result<Option<EventTime>> {
    if options.lateness.is_none() && options.retention.is_none() {
        return Ok(None);
    }
    let last_bucket = key.iter().rev().find_map(|part| Some((part, part.bucketing()?)));
    let (times, width) = match (&binder.window, last_bucket) {
        (Some(window), _) => {
            let reach = binder.aggregates.iter().filter_map(|aggregate| aggregate.width).max().unwrap_or(0);
            (EventTime { time: window.time.clone(), anchor: window.time.clone(), reach }, reach)
        }
        (None, Some((bucket, (time, buckets)))) => (
            EventTime { time: time.clone().instant(), anchor: bucket.clone().instant(), reach: 0 },
            buckets?.widest(),
        ),
        (None, None) => {
            return Err(refuse(at, "lateness and retention need a window, or a bucket in GROUP BY"));
        }
    };
    let least = width + options.lateness.unwrap_or(0);
    if options.retention.is_some_and(|retention| retention < least) {
        let least = SignedDuration::from_micros(least);
        return Err(refuse(
            at,
            format_args!("retention must cover the width and the lateness, which make {least:#}"),
        ));
    }
    Ok(Some(times))
}
