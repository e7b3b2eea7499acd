//! The aggregate functions: their names, their inputs and their states.

use super::answered::Answered;
use super::bag::{self, Bag, BagResult};
use super::distinct::{self, Distinct};
use super::extreme::{self, Best, Extreme};
use super::fraction::Fraction;
use super::state::AggregateState;
use super::sum::{self, Sum, SumResult};
use super::variance::{self, Variance};
use crate::value::codec::{self, Reader};
use crate::value::decode_parts;
use crate::{Error, Result, Text, Value};

/// One aggregate of a view, as its operator sees it.
pub(crate) struct Aggregate {
    pub function: AggregateFunction,
    /// As the user wrote it, for messages.
    pub label: String,
    /// For a minimum or a maximum: the opposite aggregate of the same input, whose state gives both results.
    pub answered_by: Option<usize>,
    /// Whether it is that opposite aggregate.
    pub answers: bool,
}

impl Aggregate {
    /// See [`AggregateFunction::open`].
    pub(in crate::operator) fn open(
        &self,
        stored: Option<&mut Reader<'_>>,
    ) -> Result<Box<dyn AggregateState>> {
        let ends = match self.function {
            _ if self.answered_by.is_some() => return Ok(Box::new(Answered)),
            AggregateFunction::Min if self.answers => [Best::Lowest, Best::Highest],
            AggregateFunction::Max if self.answers => [Best::Highest, Best::Lowest],
            function => return function.open(stored),
        };
        Ok(Box::new(Extreme::open(&ends, stored)?))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum AggregateFunction {
    Count,
    Sum,
    /// Merges the counts of another stage. It is never negative, so a larger retraction shows damage.
    SumOfCounts,
    Average,
    CountDistinct,
    Min,
    Max,
    SampleVariance,
    PopulationVariance,
    /// These keep all their values on the row, and the lists take NULL too.
    List,
    DistinctList,
    Tally,
    /// In a group, the planner gives these stages of their own, since a large one could not keep all its values.
    Percentile(Fraction),
    Mode,
    /// These are only for windows.
    FirstValue,
    LastValue,
    RowNumber,
    Rank,
    DenseRank,
}

impl AggregateFunction {
    /// Its name in definitions. Stores hold those, so it must never change.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Sum => "sum",
            Self::SumOfCounts => "sum-of-counts",
            Self::Average => "avg",
            Self::CountDistinct => "count-distinct",
            Self::Min => "min",
            Self::Max => "max",
            Self::SampleVariance => "var-samp",
            Self::PopulationVariance => "var-pop",
            Self::List => "list",
            Self::DistinctList => "distinct-list",
            Self::Tally => "tally",
            Self::Percentile(_) => "percentile",
            Self::Mode => "mode",
            Self::FirstValue => "first-value",
            Self::LastValue => "last-value",
            Self::RowNumber => "row-number",
            Self::Rank => "rank",
            Self::DenseRank => "dense-rank",
        }
    }

    pub fn is_extreme(self) -> bool {
        matches!(self, Self::Min | Self::Max)
    }

    /// Whether its result is one input, which no other has a part in.
    pub fn picks_an_input(self) -> bool {
        self.is_extreme() || matches!(self, Self::FirstValue | Self::LastValue)
    }

    pub fn is_variance(self) -> bool {
        matches!(self, Self::SampleVariance | Self::PopulationVariance)
    }

    pub fn is_rank(self) -> bool {
        matches!(self, Self::RowNumber | Self::Rank | Self::DenseRank)
    }

    /// Whether NULL is a value to it like any other.
    pub fn takes_null(self) -> bool {
        matches!(self, Self::List | Self::DistinctList | Self::FirstValue | Self::LastValue)
    }

    /// Whether its state is as large as the number of different values.
    pub fn keeps_every_value(self) -> bool {
        matches!(
            self,
            Self::CountDistinct | Self::List | Self::DistinctList | Self::Percentile(_) | Self::Mode
        )
    }

    /// Whether its result for no inputs is 0. Otherwise it is NULL.
    pub fn is_count(self) -> bool {
        matches!(self, Self::Count | Self::CountDistinct)
    }

    /// Appends the input for a value, or says why the value is unfit. `order` is what picks a minimum or a maximum,
    /// if not the value itself, and for a list an order key.
    pub fn put_input(self, value: &Value, order: Option<&Value>, out: &mut Vec<u8>) -> Result<(), String> {
        match self {
            Self::Count | Self::RowNumber | Self::Rank | Self::DenseRank => {
                codec::put_value(out, &Value::Bool(true))
            }
            Self::Sum | Self::SumOfCounts | Self::Average => codec::put_value(out, sum::input(value)?),
            Self::CountDistinct => codec::put_value(out, &distinct::input(value)?),
            Self::Min | Self::Max => codec::put_value(out, &extreme::input(value, order)?),
            Self::SampleVariance | Self::PopulationVariance => codec::put_value(out, variance::input(value)?),
            Self::List | Self::DistinctList | Self::FirstValue | Self::LastValue => {
                codec::put_value(out, &bag::input(value, order)?)
            }
            Self::Tally | Self::Percentile(_) | Self::Mode => {
                if matches!(self, Self::Percentile(fraction) if fraction.is_continuous) {
                    sum::input(value)?;
                }
                extreme::check_order(value)?;
                codec::put_value(out, &bag::input(value, None)?);
            }
        }
        Ok(())
    }

    /// The value that an input was made of, for people to read. A count's is 1.
    pub fn value_of_input(self, input: Value) -> Value {
        match (self, input) {
            (Self::CountDistinct, Value::String(key)) => decode_parts("", &key).pop().unwrap_or_default(),
            (Self::Count, Value::Null) => 0.into(),
            (_, Value::Bool(true)) => 1.into(),
            (_, Value::List(parts)) => parts.into_iter().next().unwrap_or_default(),
            (_, number) => number,
        }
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
            Self::SumOfCounts => Box::new(Sum::open(SumResult::SumOfCounts, stored)?),
            Self::Average => Box::new(Sum::open(SumResult::Average, stored)?),
            Self::CountDistinct => Box::new(Distinct::open(stored)?),
            Self::Min => Box::new(Extreme::open(&[Best::Lowest], stored)?),
            Self::Max => Box::new(Extreme::open(&[Best::Highest], stored)?),
            Self::SampleVariance => Box::new(Variance::open(true, stored)?),
            Self::PopulationVariance => Box::new(Variance::open(false, stored)?),
            Self::List => Box::new(Bag::open(BagResult::List, stored)?),
            Self::DistinctList => Box::new(Bag::open(BagResult::DistinctList, stored)?),
            Self::Tally => Box::new(Bag::open(BagResult::Tally, stored)?),
            Self::Percentile(fraction) => Box::new(Bag::open(BagResult::Percentile(fraction), stored)?),
            Self::Mode => Box::new(Bag::open(BagResult::Mode, stored)?),
            Self::FirstValue | Self::LastValue | Self::RowNumber | Self::Rank | Self::DenseRank => {
                return Err(Error::misuse(format_args!("`{}` needs a window", self.name())));
            }
        })
    }
}
