//! Calls of aggregates, with their `DISTINCT`, `ORDER BY` and `FILTER`. Several are written in terms of others.

use sqlparser::ast;

use super::binder::Binder;
use super::call_syntax::Call;
use super::literal::{call as of, direction};
use crate::operator::{AggregateFunction as A, Fraction};
use crate::plan::{AggregateCall, Expr, Function as F, Relations, Type, lint};
use crate::sql::location::{brief, refuse};
use crate::value::Direction;
use crate::{Result, Value};

/// What the name of an aggregate stands for.
#[derive(Clone, Copy)]
pub(super) enum AggregateName {
    Plain(A),
    /// A minimum or a maximum, by a second argument.
    By(A),
    /// The same by a time or a number, which may also follow `ORDER BY`.
    ByTime(A),
    AnyValue,
    ApproximateCount,
    CountIf,
    /// Whether all values must be true, or any.
    Boolean {
        needs_all: bool,
    },
    Deviation(A),
    Median,
    Percentile {
        is_continuous: bool,
    },
    ApproximatePercentile,
    Mode,
    List,
    Joined,
}

impl AggregateName {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "count" => Self::Plain(A::Count),
            "sum" => Self::Plain(A::Sum),
            "avg" => Self::Plain(A::Average),
            "min" => Self::Plain(A::Min),
            "max" => Self::Plain(A::Max),
            "var_samp" | "variance" => Self::Plain(A::SampleVariance),
            "var_pop" => Self::Plain(A::PopulationVariance),
            "stddev_samp" | "stddev" => Self::Deviation(A::SampleVariance),
            "stddev_pop" => Self::Deviation(A::PopulationVariance),
            "arg_min" | "min_by" => Self::By(A::Min),
            "arg_max" | "max_by" => Self::By(A::Max),
            "first" => Self::ByTime(A::Min),
            "last" => Self::ByTime(A::Max),
            "any_value" => Self::AnyValue,
            "approx_count_distinct" => Self::ApproximateCount,
            "count_if" | "countif" => Self::CountIf,
            "bool_and" | "every" => Self::Boolean { needs_all: true },
            "bool_or" => Self::Boolean { needs_all: false },
            "median" => Self::Median,
            "percentile_cont" | "quantile_cont" => Self::Percentile { is_continuous: true },
            "percentile_disc" | "quantile_disc" | "quantile" => Self::Percentile { is_continuous: false },
            "approx_percentile" | "approx_quantile" => Self::ApproximatePercentile,
            "mode" => Self::Mode,
            "array_agg" | "list" => Self::List,
            "string_agg" | "listagg" | "group_concat" => Self::Joined,
            _ => return None,
        })
    }
}

/// Whether nothing but `ASC` follows the expression.
fn is_ascending(order: &ast::OrderByExpr) -> bool {
    let text = order.to_string();
    text.strip_suffix(" ASC").unwrap_or(&text) == order.expr.to_string()
}

/// Times do not sort as text, so they are given a form that does.
fn in_order(value: Expr) -> Expr {
    if value.ty().is_time() { value.sortable() } else { value }
}

fn as_it_was(result: Expr) -> Expr {
    if result.ty().is_time() { of(F::PlainTime, [result]) } else { result }
}

impl Binder<'_> {
    pub(super) fn aggregate(&mut self, name: AggregateName, call: &Call<'_>) -> Result<Expr> {
        use AggregateName as N;
        match (self.scalar_clause, &call.written.over) {
            (_, Some(_)) => self.check_place_of_window(call)?,
            (Some(clause), None) => {
                return Err(refuse(call.at, format_args!("an aggregate cannot stand in {clause}")));
            }
            (None, None) => {}
        }
        if call.null_treatment().is_some() {
            return call.refuse("IGNORE NULLS is for first_value and last_value");
        }
        match name {
            N::Plain(function) => self.plain(function, call),
            N::Deviation(function) => Ok(of(F::Sqrt, [self.plain(function, call)?])),
            N::By(function) | N::ByTime(function) => {
                self.extreme_by(function, matches!(name, N::ByTime(_)), call)
            }
            N::AnyValue => {
                let argument = self.only_argument(call)?;
                self.result(
                    AggregateCall { order: Some(Expr::TRUE), ..AggregateCall::new(A::Min, argument) },
                    call,
                )
            }
            N::ApproximateCount => {
                let argument = self.only_argument(call)?;
                self.result(AggregateCall::new(A::CountDistinct, argument), call)
            }
            N::CountIf => {
                let condition = self.only_condition(call)?;
                self.result(AggregateCall::count(Expr::TRUE.only_if(condition)), call)
            }
            N::Boolean { needs_all } => {
                // A sum of those that would decide it is NULL with no values, and needs no side state.
                let condition = self.only_condition(call)?;
                let [is_true, is_false] =
                    [u64::from(!needs_all), needs_all.into()].map(|count| Expr::Literal(count.into()));
                let decides =
                    of(F::Case, [condition.clone(), is_true, of(F::Not, [condition]), is_false, Expr::NULL]);
                let count = self.result(AggregateCall::new(A::Sum, decides), call)?;
                Ok(of(if needs_all { F::Equal } else { F::Greater }, [count, Expr::Literal(0.into())]))
            }
            N::Median | N::Percentile { .. } | N::ApproximatePercentile => self.percentiles(name, call),
            N::Mode => {
                let argument = match (&call.arguments[..], call.order()) {
                    ([], [by]) if is_ascending(by) => self.argument(&by.expr, call)?,
                    _ => self.only_argument(call)?,
                };
                self.result(AggregateCall::new(A::Mode, in_order(argument)), call).map(as_it_was)
            }
            N::List | N::Joined => self.list_of_values(matches!(name, N::Joined), call),
        }
    }

    /// An argument of an aggregate over a window may be a plain aggregate.
    pub(super) fn argument(&mut self, written: &ast::Expr, call: &Call<'_>) -> Result<Expr> {
        if call.written.over.is_some() {
            self.inside_a_window(written)
        } else {
            self.scalar(written, "another aggregate")
        }
    }

    fn only_argument(&mut self, call: &Call<'_>) -> Result<Expr> {
        match (&call.arguments[..], call.order()) {
            ([argument], []) => self.argument(argument, call),
            ([], []) if call.list.args.len() == 1 && !call.is_distinct() => Ok(Expr::Literal(1.into())),
            _ => call.refuse("it takes one argument"),
        }
    }

    fn only_condition(&mut self, call: &Call<'_>) -> Result<Expr> {
        let condition = self.only_argument(call)?;
        self.mistake(call.at, lint::as_condition(&condition));
        Ok(condition)
    }

    fn plain(&mut self, function: A, call: &Call<'_>) -> Result<Expr> {
        let argument = self.only_argument(call)?;
        if !function.is_extreme() && function != A::Count {
            self.mistake(call.at, lint::as_number(&call.name, &argument));
        }
        // Times do not sort as text, so they are ordered by their instants.
        let order = match function.is_extreme() {
            true if argument.is_time() => Some(argument.clone().instant()),
            true if argument.ty().is_time() => Some(argument.clone().sortable()),
            _ => None,
        };
        let is_order_implicit = order.as_ref().is_some_and(Expr::is_implicit);
        self.result(
            AggregateCall { order, is_order_implicit, ..AggregateCall::new(function, argument) },
            call,
        )
    }

    fn extreme_by(&mut self, function: A, is_by_time: bool, call: &Call<'_>) -> Result<Expr> {
        let (argument, order) = match (&call.arguments[..], call.order()) {
            ([argument, order], []) => (argument, *order),
            ([argument], [by]) if is_by_time && is_ascending(by) => (argument, &by.expr),
            _ => {
                return call.refuse(format_args!(
                    "it takes a value and what orders it, as in {}(price, sold_at)",
                    call.name
                ));
            }
        };
        let (argument, order) = (self.argument(argument, call)?, self.argument(order, call)?);
        let order =
            Some(if is_by_time || order.is_time() { of(F::Chronology, [order]) } else { in_order(order) });
        self.result(AggregateCall { order, ..AggregateCall::new(function, argument) }, call)
    }

    /// A list of fractions gives a list.
    fn percentiles(&mut self, name: AggregateName, call: &Call<'_>) -> Result<Expr> {
        let (argument, fractions, is_descending) =
            match (name, &call.arguments[..], &call.written.within_group[..]) {
                (AggregateName::Median, ..) => {
                    (self.only_argument(call)?, Expr::Literal(Value::from_json("0.5")?), false)
                }
                (_, [argument, fractions], []) if call.order().is_empty() => {
                    (self.argument(argument, call)?, self.bind(fractions)?, false)
                }
                (_, [fractions], [by]) => (
                    self.argument(&by.expr, call)?,
                    self.bind(fractions)?,
                    direction(by, call.at)?.is_descending,
                ),
                _ => return call.refuse(
                    "write it as percentile_cont(0.9) WITHIN GROUP (ORDER BY x), or as quantile_cont(x, 0.9)",
                ),
            };
        let is_continuous = match name {
            AggregateName::Percentile { is_continuous } => is_continuous,
            AggregateName::Median => !argument.ty().is_time() && argument.ty() != Type::Text,
            _ => false,
        };
        if is_continuous || matches!(name, AggregateName::ApproximatePercentile) {
            self.mistake(call.at, lint::as_number(&call.name, &argument));
        }
        let mut percentile = |written: &Expr| {
            let number = if let Expr::Literal(value) = written { value.as_number() } else { None };
            let Some(fraction) =
                number.and_then(|number| Fraction::new(number, is_continuous, is_descending))
            else {
                return call.refuse("a fraction is a number from 0 to 1, written out with up to nine places");
            };
            match name {
                AggregateName::ApproximatePercentile if is_descending => {
                    call.refuse("it takes no DESC; subtract the fraction from 1")
                }
                AggregateName::ApproximatePercentile => {
                    let tally = AggregateCall::new(A::Tally, of(F::Approximate, [argument.clone()]));
                    Ok(of(F::PercentileOf, [self.result(tally, call)?, written.clone()]))
                }
                _ => self
                    .result(AggregateCall::new(A::Percentile(fraction), in_order(argument.clone())), call)
                    .map(as_it_was),
            }
        };
        let Expr::Call(F::ListValue, all) = &fractions else { return percentile(&fractions) };
        let results = all.iter().map(percentile).collect::<Result<Vec<_>>>()?;
        let has_values = results.first().cloned().unwrap_or(Expr::NULL).not_null();
        Ok(of(F::ListValue, results).only_if(has_values))
    }

    /// `array_agg`, or `string_agg`. Over a window, the values are in its order unless the call has its own.
    fn list_of_values(&mut self, is_joined: bool, call: &Call<'_>) -> Result<Expr> {
        let (argument, separator) = match (&call.arguments[..], is_joined) {
            ([argument], _) => (self.argument(argument, call)?, Expr::Literal(",".into())),
            ([argument, separator], true) => {
                (self.argument(argument, call)?, self.scalar(separator, "a separator")?)
            }
            _ => {
                return call.refuse(if is_joined {
                    "it takes a value and a separator"
                } else {
                    "it takes one argument"
                });
            }
        };
        if !separator.relations().is_empty() {
            return call.refuse("the separator must be written out");
        }
        let mut parts = Vec::<(Expr, Direction)>::new();
        for part in call.order() {
            parts.push((self.argument(&part.expr, call)?, direction(part, call.at)?));
        }
        if parts.is_empty() && argument.ty().is_time() && call.written.over.is_none() {
            parts.push((argument.clone(), Direction::default()));
        }
        let order = (!parts.is_empty()).then(|| Expr::order_key(parts));
        if !is_joined {
            return self.result(AggregateCall { order, ..AggregateCall::new(A::List, argument) }, call);
        }
        let filter = Some(argument.clone().not_null());
        let texts = AggregateCall { order, filter, ..AggregateCall::new(A::List, of(F::ToText, [argument])) };
        Ok(of(F::ArrayToString, [self.result(texts, call)?, separator]))
    }

    /// Adds the call's `DISTINCT`, `FILTER` and `OVER`, and gives what stands for the result.
    pub(super) fn result(&mut self, mut aggregate: AggregateCall, call: &Call<'_>) -> Result<Expr> {
        let named = [&aggregate.argument]
            .into_iter()
            .chain(&aggregate.order)
            .map(Expr::relations)
            .collect::<Relations>();
        if self.env.reaches_outer && !named.is_empty() && named.is_within(self.outer_relations) {
            return call.refuse("it takes only columns of the outer query; work it out there");
        }
        let filter = match (&call.written.filter, &call.written.over) {
            (Some(filter), Some(_)) => Some(self.inside_a_window(filter)?),
            (Some(filter), None) => Some(self.scalar(filter, "FILTER")?),
            (None, _) => None,
        };
        aggregate.filter = Expr::all(filter.into_iter().chain(aggregate.filter).collect());
        aggregate.label = brief(call.written);
        match aggregate.function {
            function if !call.is_distinct() || function.is_extreme() || function == A::CountDistinct => {}
            A::Count => aggregate.function = A::CountDistinct,
            A::List => aggregate.function = A::DistinctList,
            _ => aggregate.is_distinct = true,
        }
        match &call.written.over {
            Some(over) => self.over(aggregate, over, call),
            None => Ok(self.refer_to(aggregate)),
        }
    }

    /// An aggregate that is written twice is computed once.
    fn refer_to(&mut self, aggregate: AggregateCall) -> Expr {
        let ty = aggregate.result_type();
        let index =
            self.aggregates.iter().position(|known| known.means_the_same(&aggregate)).unwrap_or_else(|| {
                self.aggregates.push(aggregate);
                self.aggregates.len() - 1
            });
        Expr::Aggregate { index, ty }
    }
}
