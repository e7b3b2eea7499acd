//! From a key as a person types it to the values that rows are keyed by.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::plan::{Field, FieldType, Shape};
use crate::read::{KeyPrefix, RowReader, Selection};
use crate::time;
use crate::{Error, Number, Result, Value};

/// Each reading of a key takes a request to try.
const MOST_READINGS: usize = 32;

/// As in `customer, day`.
pub(crate) fn key_names(shape: &Shape) -> String {
    Vec::from_iter(shape.key.iter().map(|part| &*part.name)).join(", ")
}

/// The rows that a key means, in the order of their rank if the view has one for just those. No key means all.
pub(crate) async fn select(
    reader: RowReader<'_>,
    (name, shape): (&str, Option<&Shape>),
    texts: &[String],
) -> Result<Selection> {
    let ranking = reader.definition(name).await?.ranking;
    if texts.is_empty() {
        let is_one_partition = shape.is_some_and(|shape| shape.partition == 0);
        return Ok(match ranking {
            Some(ranking) if !ranking.is_within_partition || is_one_partition => Selection::Top(Vec::new()),
            _ if is_one_partition => Selection::of_prefix(Vec::new(), 0),
            _ => Selection::All,
        });
    }
    let prefix = resolve_key(reader, (name, shape), texts).await?;
    let is_ranked =
        ranking.is_some_and(|ranking| ranking.is_within_partition) && prefix.values.len() == prefix.partition;
    Ok(if is_ranked { Selection::Top(prefix.values) } else { Selection::Key(prefix) })
}

/// Where the SQL does not show a part's type, `42` may be a number or a string. With no SQL, it is not even known
/// which parts make up `pk`. This gives the first reading that has a row, or else the first of all.
pub(crate) async fn resolve_key(
    reader: RowReader<'_>,
    (name, shape): (&str, Option<&Shape>),
    texts: &[String],
) -> Result<KeyPrefix> {
    let of_series = if shape.is_none() { reader.definition(name).await?.series } else { None };
    let of_series = of_series.map(|series| Shape::of_series(name, series));
    let mut readings = readings(shape.or(of_series.as_ref()), texts)?;
    if readings.len() > 1 {
        for reading in &readings {
            if !reader.pages(name, Selection::Key(reading.clone())).await?.take(1).await?.is_empty() {
                return Ok(reading.clone());
            }
        }
    }
    Ok(readings.swap_remove(0))
}

/// At least one.
fn readings(shape: Option<&Shape>, texts: &[String]) -> Result<Vec<KeyPrefix>> {
    let parts = shape.map_or(&[][..], |shape| &shape.key);
    // After a part that has several values, nothing tells which value is whose.
    let known = parts.iter().position(|part| part.ty == FieldType::Several).unwrap_or(parts.len());
    let is_counted = shape.is_some() && known == parts.len();
    if let Some(shape @ Shape { name, partition, .. }) = shape {
        let names = key_names(shape);
        if parts.is_empty() && !texts.is_empty() {
            return Err(Error::misuse(format_args!("`{name}` has just one row, and takes no key")));
        } else if is_counted && texts.len() > parts.len() {
            return Err(Error::misuse(format_args!("too many values: the key of `{name}` is {names}")));
        } else if texts.len() < *partition {
            let needed = Vec::from_iter(parts.iter().take(*partition).map(|part| &*part.name)).join(", ");
            return Err(Error::misuse(format_args!(
                "the key of `{name}` is {names}; give a value at least for {needed}"
            )));
        }
    }
    let mut all = vec![Vec::new()];
    for (index, text) in texts.iter().enumerate() {
        let values = meanings(parts[..known].get(index), text)?;
        let longer = all
            .iter()
            .flat_map(|start| values.iter().map(|last| [start, std::slice::from_ref(last)].concat()));
        all = longer.take(MOST_READINGS).collect();
    }
    let splits = shape.map_or(Vec::from_iter((0..=texts.len()).rev()), |shape| vec![shape.partition]);
    // A full join adds a part to the keys that have a NULL, to say which side they are of.
    let is_whole =
        |values: &[Value]| is_counted && values.len() == parts.len() && !values.contains(&Value::Null);
    let split = |values: &Vec<Value>| {
        Vec::from_iter(splits.iter().map(|partition| KeyPrefix {
            values: values.clone(),
            partition: *partition,
            is_whole: is_whole(values),
        }))
    };
    Ok(all.iter().flat_map(split).take(MOST_READINGS).collect())
}

/// What the part's type makes of the text comes first. Nothing holds items to their declared types, so the text
/// is also read as JSON, and as it stands. In quotes it is only a string.
fn meanings(part: Option<&Field>, text: &str) -> Result<Vec<Value>> {
    let json = Value::from_json(text).ok().filter(|value| !matches!(value, Value::List(_) | Value::Map(_)));
    let quoted = json.as_ref().and_then(Value::as_str);
    let typed = match part.filter(|_| json != Some(Value::Null)) {
        Some(part @ Field { name, ty: FieldType::Time | FieldType::Microseconds, .. })
            if json.as_ref().and_then(Value::as_number).is_none() || part.ty == FieldType::Time =>
        {
            let time = time_part(part, quoted.unwrap_or(text));
            return time
                .map(|time| vec![time])
                .map_err(|error| Error::misuse(format_args!("`{text}` is no value of `{name}`: {error}")));
        }
        _ if quoted.is_some() => return Ok(Vec::from_iter(json)),
        Some(Field { ty: FieldType::String, .. }) => Some(text.into()),
        Some(Field { ty: FieldType::Number | FieldType::Integer, .. }) => {
            text.trim().parse::<Number>().ok().map(Value::from)
        }
        Some(Field { ty: FieldType::Boolean, .. }) => {
            text.to_lowercase().parse::<bool>().ok().map(Value::from)
        }
        Some(Field { ty: FieldType::Binary, .. }) => BASE64_STANDARD.decode(text).ok().map(Value::Binary),
        _ => None,
    };
    let mut all = Vec::new();
    for value in typed.into_iter().chain(json).chain([text.into()]) {
        all.extend((!all.contains(&value)).then_some(value));
    }
    Ok(all)
}

/// Any time stands for the bucket that holds it.
fn time_part(Field { ty, buckets, .. }: &Field, text: &str) -> Result<Value> {
    let time = time::parse_loosely(text.trim(), buckets.as_ref())?;
    Ok(match (ty, buckets) {
        (FieldType::Microseconds, _) => time::micros(time).into(),
        (_, Some(buckets)) => buckets.key(time)?.into(),
        (_, None) => time.to_string().into(),
    })
}
