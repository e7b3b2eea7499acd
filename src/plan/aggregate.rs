//! A call of an aggregate function, in a group or over a window.

use std::borrow::Cow;
use std::fmt;

use super::eval::{Scope, passes};
use super::expr::Expr;
use super::function::Type;
use super::scalar::Refusal;
use crate::operator::{AggregateFunction, Frame, FrameUnit};
use crate::value::Map;
use crate::value::codec;
use crate::{Number, Value};

#[derive(Clone, Debug)]
pub(crate) struct AggregateCall {
    pub function: AggregateFunction,
    pub argument: Expr,
    /// What picks a minimum or a maximum, if not the argument itself. For a list, an order key.
    pub order: Option<Expr>,
    /// Whether the order only makes the argument sort as a time. Release 0.1 had none there, so definitions leave it out.
    pub is_order_implicit: bool,
    pub filter: Option<Expr>,
    /// Whether each value counts once. Only a group's plan has this, and gives such an aggregate stages of its own.
    pub is_distinct: bool,
    /// Present if it is over a window.
    pub frame: Option<Frame>,
    /// As the user wrote it, for messages.
    pub label: String,
}

impl AggregateCall {
    pub fn new(function: AggregateFunction, argument: Expr) -> Self {
        Self {
            function,
            argument,
            order: None,
            is_order_implicit: false,
            filter: None,
            is_distinct: false,
            frame: None,
            label: function.name().into(),
        }
    }

    /// How many items have a value here that is not NULL.
    pub fn count(argument: Expr) -> Self {
        Self::new(AggregateFunction::Count, argument)
    }

    /// How far back its frame reaches, if that is a range which ends at the row's peers.
    pub fn width(&self) -> Option<Number> {
        match self.frame.as_ref()? {
            Frame { unit: FrameUnit::Range, start: Some(start), end: Some(end) } if *end == Number::ZERO => {
                Some(-start)
            }
            _ => None,
        }
    }

    pub fn result_type(&self) -> Type {
        use AggregateFunction::{DistinctList, List, Mode, Percentile, Tally};
        match self.function {
            List | DistinctList => Type::List,
            Tally => Type::Unknown,
            Percentile(fraction) if fraction.is_continuous => Type::Number,
            Percentile(_) | Mode => self.argument.ty().picked(),
            function if function.picks_an_input() => self.argument.ty().picked(),
            _ => Type::Number,
        }
    }

    /// Whether two calls mean the same, however they were written.
    pub fn means_the_same(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }

    /// Pairs each minimum with a maximum of the same input, where there is one. Gives the places of each pair, the
    /// earlier first. Stored rows are laid out by these pairs, so the rule must never change.
    pub fn opposite_pairs(calls: &[Self]) -> Vec<(usize, usize)> {
        let (mut unpaired, mut pairs) = (Map::default(), Vec::new());
        for (index, call) in calls.iter().enumerate() {
            let function = match call.function {
                AggregateFunction::Min => AggregateFunction::Max,
                AggregateFunction::Max => AggregateFunction::Min,
                _ => continue,
            };
            // Calls that read alike may still differ in their implicit parts.
            let opposite = unpaired.remove(&Self { function, ..call.clone() }.to_string());
            match opposite.filter(|opposite: &usize| calls[*opposite].expressions().eq(call.expressions())) {
                Some(opposite) => pairs.push((opposite, index)),
                None => drop(unpaired.insert(call.to_string(), index)),
            }
        }
        pairs
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.filter.iter().chain(&self.order).chain([&self.argument])
    }

    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.filter.iter_mut().chain(&mut self.order).chain([&mut self.argument])
    }

    /// Appends what an item feeds this aggregate.
    pub(super) fn put_input(&self, scope: Scope<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let mut put = || {
            let is_counted = passes(self.filter.as_ref(), scope)?;
            let value = if is_counted { self.argument.eval(scope)? } else { Cow::default() };
            if !is_counted || (value.is_null() && !self.function.takes_null()) {
                codec::put_value(out, &Value::Null);
                return Ok(());
            }
            let order = self.order.as_ref().map(|order| order.eval(scope)).transpose()?;
            self.function.put_input(&value, order.as_deref(), out)
        };
        put().map_err(|reason| format!("{}: {reason}", self.label))
    }
}

/// Its form in a definition. Stores hold those, so it must never change.
impl fmt::Display for AggregateCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({} {}", self.function.name(), self.argument)?;
        self.order
            .iter()
            .filter(|_| !self.is_order_implicit)
            .try_for_each(|order| write!(f, " (by {order})"))?;
        self.filter.iter().try_for_each(|filter| write!(f, " (filter {filter})"))?;
        if let AggregateFunction::Percentile(fraction) = self.function {
            write!(f, " (at {fraction})")?;
        }
        if self.is_distinct {
            f.write_str(" distinct")?;
        }
        match (self.width(), &self.frame) {
            (Some(width), _) => write!(f, " (over {width})")?,
            (None, Some(Frame { unit, start, end })) => {
                let [start, end] = [start, end].map(|offset| Value::from(offset.clone()));
                write!(f, " ({} {start} {end})", if *unit == FrameUnit::Rows { "rows" } else { "range" })?;
            }
            (None, None) => {}
        }
        f.write_str(")")
    }
}
