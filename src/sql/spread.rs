//! `WITH (spread = N)`: a hidden stage keeps up to N partial rows for each group, and the view's own merges them.
//!
//! Workers then commit their items to different rows, and meet only on the merge, which is one small commit for
//! each batch. The engine picks an item's partial row, so the plan has only a place for its number.

use sqlparser::tokenizer::Location;

use super::env::Env;
use super::location::refuse;
use super::separate::{GROUPS, grouped, regroup};
use crate::Result;
use crate::operator::AggregateFunction as A;
use crate::plan::{AggregateCall, Expr, Function as F, Node, Select};

/// Refuses an aggregate whose result cannot be made from those of its parts.
pub(super) fn check(calls: &[AggregateCall], at: Location) -> Result<()> {
    let merges = |call: &&AggregateCall| {
        !call.is_distinct && matches!(call.function, A::Count | A::Sum | A::Average | A::Min | A::Max)
    };
    calls.iter().find(|call| !merges(call)).map_or(Ok(()), |AggregateCall { label, .. }| {
        Err(refuse(at, format_args!(
            "spread merges count, sum, avg, min, max, first and last, and not `{label}`; give that a view of its own"
        )))
    })
}

/// What a partial row keeps for one aggregate.
fn parts(call: &AggregateCall) -> Vec<AggregateCall> {
    let of = |function| AggregateCall { function, ..call.clone() };
    match (call.function, &call.order) {
        (A::Average, _) => vec![of(A::Sum), of(A::Count)],
        (_, Some(order)) => {
            let filter =
                Expr::all(call.filter.iter().cloned().chain([call.argument.clone().not_null()]).collect());
            vec![call.clone(), AggregateCall { argument: order.clone(), order: None, filter, ..call.clone() }]
        }
        (_, None) => vec![call.clone()],
    }
}

/// Adds the aggregates that merge these [`parts`], and gives the expression for the result.
fn merge(call: &AggregateCall, parts: &[Expr], merged: &mut Vec<AggregateCall>) -> Expr {
    let mut add = |function, argument: &Expr, order: Option<&Expr>| {
        let (order, label) = (order.cloned(), call.label.clone());
        merged.push(AggregateCall { order, label, ..AggregateCall::new(function, argument.clone()) });
        Expr::Aggregate { index: merged.len() - 1, ty: call.result_type() }
    };
    match call.function {
        A::Count => Expr::call(F::Coalesce, [add(A::SumOfCounts, &parts[0], None), Expr::Literal(0.into())]),
        A::Average => {
            Expr::call(F::Divide, [add(A::Sum, &parts[0], None), add(A::SumOfCounts, &parts[1], None)])
        }
        function => add(function, &parts[0], parts.get(1)),
    }
}

pub(super) fn spread((input, mut select): (Node, Select), count: u8, env: Env<'_>) -> Result<(Node, Select)> {
    let calls = std::mem::take(&mut select.aggregates);
    let key = select
        .key
        .iter()
        .cloned()
        .chain([Expr::Call(F::Partial, vec![Expr::Literal(u32::from(count).into())])]);
    let (partials, columns) =
        grouped(input, GROUPS, key.collect(), calls.iter().flat_map(parts).collect(), env)?;
    let (keys, mut rest) = columns.split_at(select.key.len() + 1);
    regroup(&mut select, keys.iter().cloned());
    let mut results = Vec::new();
    for call in &calls {
        let (own, later) = rest.split_at(parts(call).len());
        results.push(merge(call, own, &mut select.aggregates));
        rest = later;
    }
    for expr in select.outputs_mut() {
        expr.rewrite(&mut |inner| {
            if let Expr::Aggregate { index, .. } = inner { results.get(*index).cloned() } else { None }
        });
    }
    Ok((partials, select))
}
