//! The aggregate functions: their names, their inputs and their states.

use super::distinct::{self, Distinct};
use super::extreme::{self, Best, Extreme};
use super::state::AggregateState;
use super::sum::{self, Sum, SumResult};
use crate::value::codec::{self, Reader};
use crate::{Result, Text, Value};

/// One aggregate of a view, as its operator sees it.
pub(crate) struct Aggregate {
    pub function: AggregateFunction,
    /// As the user wrote it, for messages.
    pub label: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AggregateFunction {
    Count,
    Sum,
    Average,
    CountDistinct,
    Min,
    Max,
}

impl AggregateFunction {
    /// Its name in definitions. Stores hold those, so it must never change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::Average => "avg",
            Self::CountDistinct => "count-distinct",
            Self::Min => "min",
            Self::Max => "max",
        }
    }

    /// Whether its result is one of its inputs. Otherwise it is a number.
    pub fn picks_an_input(self) -> bool {
        matches!(self, Self::Min | Self::Max)
    }

    /// Whether its result for no inputs is 0. Otherwise it is NULL.
    pub fn is_count(self) -> bool {
        matches!(self, Self::Count | Self::CountDistinct)
    }

    /// Appends the input for a value that is not NULL, or says why the value is unfit. `order` is what picks
    /// a minimum or a maximum, if not the value itself.
    pub fn put_input(self, value: &Value, order: Option<&Value>, out: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Self::Count => codec::put_value(out, &Value::Bool(true)),
            Self::Sum | Self::Average => codec::put_value(out, sum::input(value)?),
            Self::CountDistinct => codec::put_value(out, &distinct::input(value)?),
            Self::Min | Self::Max => codec::put_value(out, &extreme::input(value, order)?),
        }
        Ok(())
    }

    pub(in crate::operator) fn has_side_state(self) -> bool {
        matches!(self, Self::CountDistinct | Self::Min | Self::Max)
    }

    /// The key of the counter that an input changes, if it changes one.
    pub(in crate::operator) fn counter(self, input: Value) -> Option<Text> {
        match (self, input) {
            (Self::CountDistinct, Value::String(key)) => Some(key),
            _ => None,
        }
    }

    /// Reads a state that was flushed. With no reader, the state has no inputs yet.
    pub(in crate::operator) fn open(
        self,
        stored: Option<&mut Reader<'_>>,
    ) -> Result<Box<dyn AggregateState>> {
        Ok(match self {
            Self::Count => Box::new(Sum::open(SumResult::Count, stored)?),
            Self::Sum => Box::new(Sum::open(SumResult::Sum, stored)?),
            Self::Average => Box::new(Sum::open(SumResult::Average, stored)?),
            Self::CountDistinct => Box::new(Distinct::open(stored)?),
            Self::Min => Box::new(Extreme::open(Best::Lowest, stored)?),
            Self::Max => Box::new(Extreme::open(Best::Highest, stored)?),
        })
    }
}
