//! How a view's rows are arranged: by rank, and in time.

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::aggregate::{Aggregate, Kind};
use super::clauses::Options;
use super::compile::Column;
use super::expr::Expr;
use super::lower::{Lowering, start_of};
use super::refuse;
use super::view::Clock;
use crate::Result;
use crate::projection::{Rank, Ranking, Series, Timing};

pub(super) fn ranking(
    order: &[ast::OrderByExpr],
    columns: &[Column],
    options: &Options,
    lowering: &mut Lowering<'_>,
) -> Result<Option<Ranking>> {
    let mut by = Vec::new();
    for part in order {
        let (at, expr) = (start_of(&part.expr, lowering.at), lowering.lower(&part.expr)?);
        let column = match (&part.expr, &expr) {
            (ast::Expr::Identifier(name), _) => columns.iter().find(|column| column.name == name.value),
            (_, Expr::Literal(position)) => {
                position.as_u64().and_then(|n| columns.get((n as usize).checked_sub(1)?))
            }
            _ => None,
        };
        let column = column.or_else(|| columns.iter().find(|column| column.expr == expr));
        let column =
            column.ok_or_else(|| refuse(at, "ORDER BY takes the view's own columns; select this one"))?;
        if lowering.frame.is_some() || by.len() == Ranking::MOST_COLUMNS {
            return Err(refuse(
                at,
                format_args!(
                    "ORDER BY takes up to {} columns, of a view with no windows",
                    Ranking::MOST_COLUMNS
                ),
            ));
        }
        let how = part.to_string().split_off(part.expr.to_string().len());
        if !how.split_whitespace().all(|word| ["ASC", "DESC", "NULLS", "FIRST", "LAST"].contains(&word)) {
            return Err(refuse(at, "ORDER BY takes ASC or DESC, and NULLS FIRST or LAST"));
        }
        by.push(Rank {
            column: column.name.to_string(),
            is_descending: how.contains("DESC"),
            nulls_first: how.contains("FIRST"),
        });
    }
    Ok((!by.is_empty()).then(|| Ranking { by, is_within_partition: options.partition.is_some() }))
}

/// For a view whose key ends in a bucket, and is all among its columns.
pub(super) fn series(
    key: &[Expr],
    partition: usize,
    columns: &[Column],
    aggregates: &[Aggregate],
) -> Option<Series> {
    let name = |part: &Expr| {
        columns.iter().find(|column| column.expr == *part).map(|column| column.name.to_string())
    };
    let (bucket, others) = key.split_last().filter(|_| partition < key.len())?;
    let is_count = |column: &&Column| matches!(column.expr, Expr::Aggregate(index) if matches!(aggregates[index].kind, Kind::Count | Kind::Distinct));
    Some(Series {
        buckets: bucket.bucketing()?.1.ok()?,
        time: name(bucket)?,
        keys: others.iter().map(name).collect::<Option<_>>()?,
        partition,
        counts: columns.iter().filter(is_count).map(|column| column.name.to_string()).collect(),
    })
}

/// For a view that declares lateness or retention.
pub(super) fn timing(
    key: &[Expr],
    options: &Options,
    lowering: &Lowering<'_>,
    at: Location,
) -> Result<Option<(Timing, Clock)>> {
    if options.lateness.is_none() && options.retention.is_none() {
        return Ok(None);
    }
    let bucketed =
        key.iter().rev().find_map(|part| part.bucketing().map(|(time, buckets)| (part, time, buckets)));
    let (clock, width) = match (&lowering.frame, bucketed) {
        (Some(frame), _) => {
            let reach = lowering.aggregates.iter().filter_map(|aggregate| aggregate.width).max().unwrap_or(0);
            (Clock { time: frame.time.clone(), anchor: frame.time.clone(), reach }, reach)
        }
        (_, Some((bucket, time, buckets))) => (
            Clock { time: time.clone().instant(), anchor: bucket.clone().instant(), reach: 0 },
            buckets?.widest(),
        ),
        _ => return Err(refuse(at, "lateness and retention need a window, or a bucket in GROUP BY")),
    };
    let timing = Timing { lateness: options.lateness.unwrap_or(0), retention: options.retention };
    if timing.retention.is_some_and(|retention| retention < width + timing.lateness) {
        let least = crate::time::SignedDuration::from_micros(width + timing.lateness);
        return Err(refuse(
            at,
            format_args!("retention must cover the width and the lateness, which make {least:#}"),
        ));
    }
    Ok(Some((timing, clock)))
}
