//! Stands in for the empty buckets of a series. No I/O.

use crate::plan::Series;
use crate::time::{self, Timestamp};
use crate::{Error, Item, Number, Result, Text, Value};

pub(super) const MOST_FILLED: usize = 1_000_000;

/// What stands in for a bucket that has no items. Its counts are always 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fill {
    /// No row.
    #[default]
    Omit,
    /// NULL.
    Null,
    /// 0.
    Zero,
    /// The last value before it in the stretch.
    Last,
    /// The line between the values on its two sides.
    Linear,
}

/// A bucket's start, and its row.
pub(super) type Bucket = (Timestamp, Item);

/// A time in epoch microseconds, and a value that is not NULL.
type Point<'a> = (i64, &'a Value);

/// Fills the gaps of one group.
pub(super) struct Filler<'a> {
    pub series: &'a Series,
    pub columns: &'a [Text],
    pub key: &'a [Value],
    pub fill: Fill,
    pub stored: &'a [Bucket],
}

impl Filler<'_> {
    pub fn rows(&self, from: Option<Timestamp>, to: Option<Timestamp>, most: usize) -> Result<Vec<Item>> {
        let first = from.or(self.stored.first().map(|(at, _)| *at)).filter(|_| self.fill != Fill::Omit);
        let Some(mut at) = first else { return Ok(self.stored.iter().map(|(_, row)| row.clone()).collect()) };
        let (mut rows, mut next) = (Vec::new(), 0);
        let known: Vec<_> = self.columns.iter().map(|column| self.known_values(column)).collect();
        while to.map_or(next < self.stored.len(), |to| at < to) {
            if rows.len() >= most {
                return Err(Error::misuse(format_args!(
                    "that would fill more than {MOST_FILLED} buckets; narrow the stretch"
                )));
            }
            match self.stored.get(next).filter(|(start, _)| *start <= at) {
                Some((_, row)) => {
                    rows.push(row.clone());
                    next += 1;
                }
                None => rows.push(self.stand_in(at, &known)?),
            }
            at = self.series.buckets.after(at)?;
        }
        Ok(rows)
    }

    fn known_values(&self, column: &str) -> Vec<Point<'_>> {
        let values = self.stored.iter().filter_map(|(at, row)| Some((time::micros(*at), row.get(column)?)));
        values.filter(|(_, value)| !value.is_null()).collect()
    }

    /// `known` has the values of each column.
    fn stand_in(&self, at: Timestamp, known: &[Vec<Point<'_>>]) -> Result<Item> {
        let columns = self.columns.iter().zip(known);
        let mut row: Item =
            columns.map(|(name, known)| (name.clone(), self.value(name, time::micros(at), known))).collect();
        for (name, value) in self.series.keys.iter().zip(self.key) {
            row.insert(name, value.clone());
        }
        Ok(row.with(&self.series.time, self.series.buckets.key(at)?))
    }

    fn value(&self, column: &str, at: i64, known: &[Point<'_>]) -> Option<Value> {
        let (before, after) = known.split_at(known.partition_point(|(time, _)| *time <= at));
        match self.fill {
            _ if self.series.counts.iter().any(|count| count == column) => Some(0.into()),
            Fill::Zero => Some(0.into()),
            Fill::Last => before.last().map(|(_, value)| (*value).clone()),
            Fill::Linear => interpolate(*before.last()?, *after.first()?, at).map(Value::from),
            Fill::Omit | Fill::Null => None,
        }
    }
}

/// The value at a time on the line between two points. `None` unless both are numbers.
fn interpolate((start, first): Point<'_>, (end, last): Point<'_>, at: i64) -> Option<Number> {
    let (first, last) = (first.as_number()?, last.as_number()?);
    let rise = (&(last - first) * &Number::from(at - start)).checked_div(&(end - start).into())?;
    Some(first + &rise)
}
