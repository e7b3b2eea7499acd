//! The time functions: how they are written, and what they give.
//!
//! A time is a string in RFC 3339 and UTC. Such strings do not sort by time where only some have a
//! fraction, so whatever compares times does it by `Instant`.

use sqlparser::ast;
use sqlparser::tokenizer::Location;

use super::expr::{Expr, Refusal};
use super::function::Function as F;
use super::lower::Lowering;
use super::refuse;
use crate::projection::RECORD_TIME;
use crate::time::{self, Buckets, SignedDuration, Timestamp};
use crate::{Error, Result, Value};

fn read(value: &Value) -> Result<Timestamp> {
    match value {
        Value::String(text) => time::parse(text),
        Value::Number(_) => Err(Error::input(
            "a number is no time until its unit is stated, as in to_timestamp(n, 'seconds')",
        )),
        other => Err(Error::input(format_args!("expected a time, found {}", other.type_name()))),
    }
}

/// The buckets of a call whose arguments after the time are these.
fn buckets(function: F, settings: &[&Value]) -> Result<Buckets> {
    match (function, settings) {
        (F::TimeBucket, [Value::Number(width), origin]) => {
            Buckets::fixed(SignedDuration::from_micros(width.to_i64().unwrap_or(0)), read(origin)?)
        }
        (F::DateTrunc, [Value::String(unit), Value::String(zone)]) => Buckets::calendar(unit, zone),
        _ => Err(Error::misuse("its unit, zone and origin must be written as text")),
    }
}

/// `None` for a function that is not about time. No argument is NULL.
pub(super) fn apply(function: F, values: &[&Value]) -> Option<Result<Value, Refusal>> {
    let text = |time: Timestamp| time.to_string().into();
    let result = match (function, values) {
        (F::ToTime, [time]) => read(time).map(text),
        (F::Chronology, [Value::Number(_)]) => Ok(values[0].clone()),
        (F::Instant | F::Chronology, [time]) => read(time).map(|time| time::micros(time).into()),
        (F::FromEpoch, [Value::Number(count), Value::String(unit)]) => {
            time::from_epoch(count, unit).map(text)
        }
        (F::FromEpoch, [other, _]) => {
            Err(Error::input(format_args!("to_timestamp needs a number, found {}", other.type_name())))
        }
        (F::TimeBucket | F::DateTrunc, [time, settings @ ..]) => {
            buckets(function, settings).and_then(|cut| cut.key(read(time)?)).map(Into::into)
        }
        _ => return None,
    };
    Some(result.map_err(|error| error.to_string()))
}

impl Expr {
    pub fn is_time(&self) -> bool {
        match self {
            Self::Call(F::ToTime | F::FromEpoch | F::TimeBucket | F::DateTrunc, _) => true,
            Self::Call(F::Try | F::Coalesce, arguments) => arguments.iter().all(Self::is_time),
            _ => false,
        }
    }

    /// In microseconds since 1970.
    pub fn instant(self) -> Self {
        Self::Call(F::Instant, vec![self])
    }

    /// If this puts a time in a bucket: that time, and the buckets.
    pub fn bucketing(&self) -> Option<(&Self, Result<Buckets>)> {
        let Self::Call(function @ (F::TimeBucket | F::DateTrunc), arguments) = self else { return None };
        let settings = arguments[1..].iter().map(|setting| match setting {
            Self::Call(F::ToTime, inner) => &inner[0],
            other => other,
        });
        let settings: Vec<_> = settings
            .map(|setting| if let Self::Literal(value) = setting { value } else { &Value::Null })
            .collect();
        Some((&arguments[0], buckets(*function, &settings)))
    }
}

/// In microseconds.
pub(super) fn interval(expr: &ast::Expr, at: Location) -> Result<i64> {
    let text = |expr: &ast::Expr| expr.to_string().trim_matches('\'').to_owned();
    let written = match expr {
        ast::Expr::Interval(ast::Interval { value, leading_field, last_field: None, .. }) => {
            format!("{} {}", text(value), leading_field.as_ref().map(ToString::to_string).unwrap_or_default())
        }
        other => text(other),
    };
    time::interval(&written).map_err(|error| refuse(at, error))
}

impl Lowering<'_> {
    /// `None` for a name that is not about time.
    pub fn time_function(
        &mut self,
        name: &str,
        arguments: &[&ast::Expr],
        at: Location,
    ) -> Result<Option<Expr>> {
        let mut setting = |index: usize, default: &str| {
            arguments.get(index).map_or(Ok(Expr::Literal(default.into())), |given| self.lower(given))
        };
        let (function, lowered) = match (name, arguments.len()) {
            ("time_bucket", 2 | 3) => (
                F::TimeBucket,
                vec![
                    setting(1, "")?,
                    Expr::Literal(interval(arguments[0], at)?.into()),
                    setting(2, "1970-01-01")?,
                ],
            ),
            ("date_trunc", 2 | 3) => {
                (F::DateTrunc, vec![setting(1, "")?, setting(0, "")?, setting(2, "UTC")?])
            }
            ("to_timestamp", 2) => (F::FromEpoch, vec![setting(0, "")?, setting(1, "")?]),
            ("epoch_ms", 1) => (F::FromEpoch, vec![setting(0, "")?, setting(1, "milliseconds")?]),
            ("record_time", 0) => (F::ToTime, vec![Expr::Path(RECORD_TIME.into(), Vec::new())]),
            ("to_timestamp", 1) => {
                return Err(refuse(at, "`to_timestamp`: state the unit, as in to_timestamp(n, 'seconds')"));
            }
            ("time_bucket" | "date_trunc" | "to_timestamp" | "epoch_ms" | "record_time", count) => {
                return Err(refuse(at, format_args!("`{name}`: it cannot take {count} arguments")));
            }
            _ => return Ok(None),
        };
        let unit = lowered
            .get(1)
            .filter(|_| function == F::FromEpoch)
            .map(|unit| if let Expr::Literal(Value::String(unit)) = unit { unit.as_str() } else { "" });
        let mut checked = unit.map(|unit| time::from_epoch(&0.into(), unit).map(drop));
        let call = Expr::Call(function, lowered);
        checked = checked.or(call.bucketing().map(|(_, buckets)| buckets.map(drop)));
        checked.transpose().map(|_| Some(call)).map_err(|error| refuse(at, format_args!("`{name}`: {error}")))
    }
}
