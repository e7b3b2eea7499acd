//! The time functions.
//!
//! A time is a string in RFC 3339 and UTC. Such strings do not sort by time where only some have a
//! fraction, so whatever compares times does it by `Instant`. `Chronology` is the same, but lets numbers
//! pass.

use super::arguments::Refusal;
use crate::plan::function::Function as F;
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
pub(in crate::plan) fn buckets(function: F, settings: &[&Value]) -> Result<Buckets> {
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
