//! Functions that SQL has no names for. The planner uses them for the keys of joins, and for lists.

use super::arguments::Refusal;
use crate::plan::function::Function as F;
use crate::value::{Direction, codec, decode_parts, encode_parts, hex_hash, order_key, stable_hash};
use crate::{Text, Value};

/// A longer join key is replaced by its hash, so that a row's `pk` is never cut short and always ends in it.
const LONGEST_JOIN_KEY: usize = 200;
/// The rows that wait for the clock are spread over this many partitions. Stores hold those, so it must never change.
pub(crate) const SHARDS: u64 = 8;
/// How many rows one item may fan out to.
pub(crate) const MOST_FAN_OUT: usize = 10_000;

pub(in crate::plan) fn too_many_rows() -> Refusal {
    format!("it fans out to more than the limit of {MOST_FAN_OUT} rows")
}

/// `None` for any other function.
pub(super) fn apply(function: F, values: &[&Value]) -> Option<Result<Value, Refusal>> {
    Some(match (function, values) {
        (F::List, _) => Ok(Value::List(values.iter().copied().cloned().collect())),
        // A stage that reads the clock has a column in its place.
        (F::Now, _) => Ok(Value::Null),
        (F::OrderKey, _) => {
            order_key(values.as_chunks().0.iter().map(|[value, how]| (*value, Direction::of(how))))
                .map(Value::from)
        }
        (F::Shard, _) => Ok((stable_hash(join_key(values).as_bytes()) % SHARDS).into()),
        // The engine puts the number of the partial row in its place.
        (F::Partial, _) => Ok(0.into()),
        (F::JoinKey, _) => Ok(join_key(values).into()),
        (F::Descend, [top, way @ ..]) => Ok(way.iter().copied().try_fold(*top, descend).cloned().into()),
        (F::Positions, [count]) => match count.as_u64().unwrap_or(0) {
            count if count > MOST_FAN_OUT as u64 => Err(too_many_rows()),
            count => Ok(Value::List((0..count).map(Value::from).collect())),
        },
        (F::KeyParts, [Value::Map(keys)]) => {
            let [pk, sk] = ["pk", "sk"].map(|name| keys.text(name).unwrap_or_default());
            Ok(Value::List(decode_parts(pk, sk)))
        }
        (F::HasKey, [Value::Map(keys), declared @ ..]) => {
            match keys.iter().find(|(name, _)| declared.iter().all(|known| known.as_str() != Some(name))) {
                Some((name, _)) => Err(format!("the table's key has `{name}`, and its PRIMARY KEY does not")),
                None => Ok(true.into()),
            }
        }
        _ => return None,
    })
}

fn descend<'a>(value: &'a Value, step: &Value) -> Option<&'a Value> {
    match value {
        Value::Map(item) => item.get(step.as_str()?),
        Value::List(values) => values.get(usize::try_from(step.as_u64()?).ok()?),
        _ => None,
    }
}

/// Text that is the same for equal values, and differs for others. Here NULL equals NULL.
fn join_key(values: &[&Value]) -> Text {
    match encode_parts("", values.iter().copied()) {
        Ok(text) if text.len() <= LONGEST_JOIN_KEY => text.strip_prefix('#').unwrap_or_default().into(),
        _ => {
            let mut bytes = Vec::new();
            values.iter().for_each(|value| codec::put_value(&mut bytes, value));
            Text::from("%%") + &hex_hash(&bytes)
        }
    }
}
