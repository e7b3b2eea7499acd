//! Gives stages of their own to the aggregates that would need all of a group's values on its row.
//!
//! The input is grouped several times over: once for the plain aggregates, once for the percentiles of each
//! argument, and once by each argument whose different values are needed. The last stage groups the union of those
//! rows, each of which feeds only its own aggregates.

use super::env::Env;
use crate::Result;
use crate::operator::AggregateFunction as A;
use crate::plan::{AggregateCall, Expr, Function as F, Node, Rows, Select, Type, built_in};

/// One side of the union.
struct Side {
    node: Node,
    keys: Vec<Expr>,
    /// For each aggregate that it feeds: its number, its value, and how often that occurs.
    feeds: Vec<(usize, Expr, Expr)>,
}

fn is_separate(call: &AggregateCall) -> bool {
    call.is_distinct || matches!(call.function, A::Percentile(_) | A::Mode)
}

/// Gives the node, with a column for each key and then for each aggregate.
pub(super) fn grouped(
    input: Node,
    rows: Rows,
    key: Vec<Expr>,
    aggregates: Vec<AggregateCall>,
    env: Env<'_>,
) -> Result<(Node, Vec<Expr>)> {
    let keys = key.iter().enumerate().map(|(index, part)| Expr::Key { index, ty: part.ty() });
    let results =
        aggregates.iter().enumerate().map(|(index, call)| Expr::Aggregate { index, ty: call.result_type() });
    let columns =
        Vec::from_iter(keys.chain(results).enumerate().map(|(index, expr)| (built_in::unnamed(index), expr)));
    let relation = env.new_relation()?;
    let outputs =
        columns.iter().map(|(name, expr)| Expr::column(relation, name.clone(), expr.ty())).collect();
    let select = Select { rows, key, aggregates, columns, all_of: None }.into();
    Ok((Node::Select { relation, input: input.into(), select }, outputs))
}

pub(super) const GROUPS: Rows = Rows::Groups { having: None, permanent: None };

/// The side that works out these aggregates itself.
fn results(
    input: Node,
    rows: Rows,
    key: &[Expr],
    calls: Vec<(usize, AggregateCall)>,
    env: Env<'_>,
) -> Result<Side> {
    let (numbers, calls): (Vec<_>, Vec<_>) = calls.into_iter().unzip();
    let (node, mut keys) = grouped(input, rows, key.into(), calls, env)?;
    let feeds =
        numbers.into_iter().zip(keys.split_off(key.len())).map(|(number, value)| (number, value, Expr::NULL));
    Ok(Side { node, feeds: feeds.collect(), keys })
}

/// The side for some aggregates of one argument, which are either all percentiles or none.
fn side_of(input: &Node, key: &[Expr], calls: Vec<(usize, AggregateCall)>, env: Env<'_>) -> Result<Side> {
    let AggregateCall { function, mut argument, filter, is_distinct, .. } = calls[0].1.clone();
    let (mut node, mut keys) = (
        input.clone().filtered(Vec::from_iter([Expr::not_null(
            filter.into_iter().fold(argument.clone(), Expr::only_if),
        )])),
        key.to_vec(),
    );
    let is_percentile = matches!(function, A::Percentile(_));
    let mut count = Expr::NULL;
    if is_distinct || !is_percentile {
        (node, keys) =
            grouped(node, GROUPS, [key, &[argument]].concat(), vec![AggregateCall::count(Expr::TRUE)], env)?;
        (count, argument) = (keys.remove(key.len() + 1), keys.remove(key.len()));
    }
    if !is_percentile {
        let feed = |(number, call): &(usize, AggregateCall)| {
            (
                *number,
                argument.clone(),
                if call.is_distinct { Expr::Literal(1.into()) } else { count.clone() },
            )
        };
        return Ok(Side { node, keys, feeds: calls.iter().map(feed).collect() });
    }
    let of_the_values = |(number, call)| {
        (number, AggregateCall { argument: argument.clone(), filter: None, is_distinct: false, ..call })
    };
    results(node, Rows::Percentiles, &keys, calls.into_iter().map(of_the_values).collect(), env)
}

/// What the last stage does with the values that the sides feed an aggregate.
fn last_call(call: &AggregateCall, value: Expr, count: Expr) -> AggregateCall {
    let (function, order) = match call.function {
        A::Mode => (A::Min, Some(Expr::call(F::Negate, [count]))),
        function if function.is_count() => (A::SumOfCounts, None),
        function if call.is_distinct && !matches!(function, A::Percentile(_)) => (function, None),
        // There is one value.
        _ => (A::Min, Some(Expr::TRUE)),
    };
    AggregateCall { order, label: call.label.clone(), ..AggregateCall::new(function, value) }
}

/// Has a SELECT group by these columns of an earlier stage, which has grouped by its keys already.
pub(super) fn regroup(select: &mut Select, columns: impl IntoIterator<Item = Expr>) {
    for (part, column) in select.key.iter_mut().zip(columns) {
        let is_a_bucket = part.bucketing().is_some();
        match part {
            // The start of a bucket is in that bucket, and so the rows still make series.
            Expr::Call(_, arguments) if is_a_bucket => arguments[0] = column,
            _ => *part = column,
        }
    }
}

pub(super) fn separate(input: Node, mut select: Select, env: Env<'_>) -> Result<(Node, Select)> {
    let (mut others, plain): (Vec<_>, Vec<_>) =
        select.aggregates.iter().cloned().enumerate().partition(|(_, call)| is_separate(call));
    if others.is_empty() {
        return Ok((input, select));
    }
    // This side is there even with no aggregates, for the groups whose values are all NULL.
    let mut sides = vec![results(input.clone(), GROUPS, &select.key, plain, env)?];
    let kind = |call: &AggregateCall| {
        (
            call.argument.clone(),
            call.filter.clone(),
            matches!(call.function, A::Percentile(_)).then_some(call.is_distinct),
        )
    };
    while let Some(first) = others.first().map(|(_, call)| kind(call)) {
        sides.push(side_of(
            &input,
            &select.key,
            others.extract_if(.., |(_, call)| kind(call) == first).collect(),
            env,
        )?);
    }

    let (relation, keys, calls) = (env.new_relation()?, select.key.len(), select.aggregates.len());
    let column = |index, ty| Expr::column(relation, built_in::unnamed(index), ty);
    let as_input = |Side { node, keys: mut columns, feeds }| {
        columns.resize(keys + 2 * calls, Expr::NULL);
        for (number, value, count) in feeds {
            (columns[keys + number], columns[keys + calls + number]) = (value, count);
        }
        (node, columns)
    };
    let names = (0..keys + 2 * calls).map(built_in::unnamed).collect();
    let union = Node::Union { relation, names, inputs: sides.into_iter().map(as_input).collect() };
    env.check_size(&union)?;
    let own = Vec::from_iter(select.key.iter().enumerate().map(|(index, part)| column(index, part.ty())));
    regroup(&mut select, own);
    let counts = Vec::from_iter(select.aggregates.iter().map(|call| call.function.is_count()));
    for (number, call) in select.aggregates.iter_mut().enumerate() {
        *call = last_call(
            call,
            column(keys + number, call.result_type()),
            column(keys + calls + number, Type::Number),
        );
    }
    for expr in select.outputs_mut() {
        expr.rewrite(&mut |result| {
            matches!(result, Expr::Aggregate { index, .. } if counts[*index])
                .then(|| Expr::call(F::Coalesce, [result.clone(), Expr::Literal(0.into())]))
        });
    }
    Ok((union, select))
}
