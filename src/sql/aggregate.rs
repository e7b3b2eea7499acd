//! Aggregates that can take a value back out.

use std::collections::BTreeMap;
use std::fmt;

use super::expr::{Expr, Refusal, Scope};
use super::extreme::Extreme;
use crate::projection::{Closed, Spot};
use crate::value::codec::{self, Reader};
use crate::value::{shorten, sortable};
use crate::{ColumnKind, Item, Number, Result, Text, Value};

/// A longer key would be cut short when it is stored, and lose its place in the order.
const LONGEST_ORDER: usize = 800;
const LONGEST_TIE_BREAK: usize = 150;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Count,
    Sum,
    Average,
    Distinct,
    Min,
    Max,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "first" | "arg_min" | "min_by" => Some(Self::Min),
            "last" | "arg_max" | "max_by" => Some(Self::Max),
            _ => [Self::Count, Self::Sum, Self::Average, Self::Min, Self::Max]
                .into_iter()
                .find(|kind| kind.name() == name),
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Average => "avg",
            Self::Distinct => "count-distinct",
            Self::Min => "min",
            Self::Max => "max",
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Aggregate {
    pub kind: Kind,
    pub argument: Expr,
    /// What picks a minimum or a maximum, if not the argument itself.
    pub order: Option<Expr>,
    pub filter: Option<Expr>,
    /// How far back its window reaches, in microseconds, if it has one.
    pub width: Option<i64>,
    /// As the user wrote it, for messages.
    pub label: String,
}

impl Aggregate {
    pub fn is_same(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
    }

    pub fn column_kind(&self) -> ColumnKind {
        if matches!(self.kind, Kind::Min | Kind::Max) { self.argument.kind(&[]) } else { ColumnKind::Number }
    }

    /// Appends what an item feeds this aggregate: NULL for nothing.
    pub fn put_input(&self, scope: Scope<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        let mut put = || {
            let is_counted = self.filter.as_ref().map_or(Ok(true), |filter| filter.holds(scope))?;
            let value = if is_counted { self.argument.eval(scope)? } else { Default::default() };
            match (self.kind, &*value) {
                (_, Value::Null) => codec::put_value(out, &Value::Null),
                (Kind::Count, _) => codec::put_value(out, &Value::Bool(true)),
                (Kind::Distinct, value) => {
                    let key = sortable(value).map_err(|_| format!("cannot count {}", value.type_name()))?;
                    codec::put_value(out, &shorten(key, LONGEST_ORDER + LONGEST_TIE_BREAK + 50).into());
                }
                (Kind::Min | Kind::Max, value) => codec::put_value(out, &self.ordered(value, scope)?),
                (_, Value::Number(number)) => {
                    number.check_storable().map_err(|error| error.to_string())?;
                    codec::put_value(out, &value);
                }
                (_, other) => return Err(format!("needs a number, found {}", other.type_name())),
            }
            Ok(())
        };
        put().map_err(|reason| format!("{}: {reason}", self.label))
    }

    /// A list of the value, and after it what orders it if that is something else.
    fn ordered(&self, value: &Value, scope: Scope<'_>) -> Result<Value, Refusal> {
        let order = self.order.as_ref().map(|order| order.eval(scope)).transpose()?;
        let by = order.as_deref().unwrap_or(value);
        value.check_storable(2).map_err(|error| error.to_string())?;
        match sortable(by) {
            _ if by.is_null() => Ok(Value::Null),
            Ok(key) if key.len() <= LONGEST_ORDER => {
                Ok([Some(value), order.as_deref()].into_iter().flatten().cloned().collect::<Vec<_>>().into())
            }
            Ok(_) => Err(format!("cannot order text of more than {LONGEST_ORDER} bytes")),
            Err(_) => Err(format!("cannot order {}", by.type_name())),
        }
    }

    pub fn result(&self, sum: &Sum) -> Value {
        match self.kind {
            Kind::Sum => (sum.count > 0).then(|| sum.sum.clone()).into(),
            Kind::Average => sum.sum.checked_div(&sum.count.into()).into(),
            _ => sum.count.into(),
        }
    }
}

/// The key that orders an input of a minimum or a maximum, and its value. Ties go by the value.
pub(super) fn order_of(input: &Value) -> Option<(Text, &Value)> {
    let Value::List(parts) = input else { return None };
    let (value, mut key) = (parts.first()?, sortable(parts.last()?).ok()?);
    if parts.len() > 1 {
        let tie_break = sortable(value).unwrap_or_default();
        key = key + "#" + &tie_break[..tie_break.floor_char_boundary(LONGEST_TIE_BREAK)];
    }
    Some((key, value))
}

/// The canonical form.
impl fmt::Display for Aggregate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "({} {}", self.kind.name(), self.argument)?;
        self.order.iter().try_for_each(|order| write!(f, " (by {order})"))?;
        self.filter.iter().try_for_each(|filter| write!(f, " (filter {filter})"))?;
        self.width.iter().try_for_each(|width| write!(f, " (over {width})"))?;
        f.write_str(")")
    }
}

/// How many inputs there are, and the sum of those that are numbers.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub count: u64,
    pub sum: Number,
}

impl Sum {
    pub fn add(&mut self, input: &Value) {
        self.count = self.count.saturating_add(u64::from(!input.is_null()));
        if let Value::Number(number) = input {
            self.sum += number;
        }
    }

    pub fn retract(&mut self, input: &Value) {
        self.count = self.count.saturating_sub(u64::from(!input.is_null()));
        if let Value::Number(number) = input {
            self.sum -= number;
        }
    }
}

/// What a row remembers of one aggregate's inputs.
pub(super) enum Total {
    Sum(Sum),
    /// How many values there are, and how the count of each is to change. Those counts are in the annex.
    Distinct(u64, BTreeMap<Text, i64>),
    Extreme(Extreme),
}

impl Total {
    /// With no reader, it has no inputs yet.
    pub fn read(kind: Kind, reader: Option<&mut Reader<'_>>) -> Result<Self> {
        Ok(match (kind, reader) {
            (Kind::Min | Kind::Max, reader) => Self::Extreme(Extreme::read(kind == Kind::Max, reader)?),
            (Kind::Distinct, reader) => Self::Distinct(reader.map_or(Ok(0), Reader::count)?, BTreeMap::new()),
            (_, None) => Self::Sum(Sum::default()),
            (_, Some(reader)) => Self::Sum(Sum {
                count: reader.count()?,
                sum: reader.value()?.as_number().cloned().unwrap_or_default(),
            }),
        })
    }

    pub fn add(&mut self, input: &Value, id: u64) {
        match self {
            Self::Sum(sum) => sum.add(input),
            Self::Distinct(_, changes) => {
                input.as_str().into_iter().for_each(|key| *changes.entry(key.into()).or_default() += 1)
            }
            Self::Extreme(extreme) => extreme.add(input, id),
        }
    }

    pub fn can_retract(&self, input: &Value, id: u64) -> bool {
        match self {
            _ if input.is_null() => true,
            Self::Sum(Sum { count, .. }) | Self::Distinct(count, _) => *count > 0,
            Self::Extreme(extreme) => extreme.can_retract(input, id),
        }
    }

    pub fn retract(&mut self, input: &Value, id: u64) {
        match self {
            Self::Sum(sum) => sum.retract(input),
            Self::Distinct(_, changes) => {
                input.as_str().into_iter().for_each(|key| *changes.entry(key.into()).or_default() -= 1)
            }
            Self::Extreme(extreme) => extreme.retract(input, id),
        }
    }

    /// Appends its state, notes its annex's changes, and gives its result.
    pub fn close(
        self,
        aggregate: &Aggregate,
        shelf: u32,
        counts: &dyn Fn(&Spot) -> u64,
        state: &mut Vec<u8>,
        closed: &mut Closed,
    ) -> Result<Value> {
        match self {
            Self::Sum(sum) => {
                sum.sum.check_storable().map_err(|error| error.context(&aggregate.label))?;
                codec::put_count(state, sum.count);
                codec::put_value(state, &sum.sum.clone().into());
                Ok(aggregate.result(&sum))
            }
            Self::Distinct(mut distinct, changes) => {
                for (key, change) in changes.into_iter().filter(|(_, change)| *change != 0) {
                    let spot = Spot::Counter(shelf, key);
                    let (before, after) = (counts(&spot), counts(&spot).saturating_add_signed(change));
                    distinct =
                        distinct.saturating_add(u64::from(after > 0)).saturating_sub(u64::from(before > 0));
                    closed.annex.push((spot, (after > 0).then(|| Item::new().with("count", after))));
                }
                codec::put_count(state, distinct);
                Ok(distinct.into())
            }
            Self::Extreme(extreme) => Ok(extreme.close(shelf, state, closed)),
        }
    }
}
