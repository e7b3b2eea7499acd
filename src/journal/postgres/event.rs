//! Events as rows. What a row cannot hold exactly, such as bytes or NUL, is repeated in `exact`.

use tokio_postgres::Row;

use crate::journal::Place;
use crate::postgres::{Argument, arguments, escape, field, unescape};
use crate::value::codec::{self, Reader};
use crate::value::json::{flatten, survives};
use crate::{Error, Event, Item, Result, Text, Value};

pub(super) const SELECT: &str = "
    SELECT turn, position, stream, version, type, schema_version, data::text, meta::text, at, id, command_id, cause_id,
           correlation_id, is_erased, exact, appended_at FROM {s}.rowfold_events";

/// The arguments of [`to_arrays`], as a table.
pub(super) const UNNEST: &str = "
    unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) WITH ORDINALITY
    AS new (stream, version, type, schema_version, data, meta, at, id, command_id, cause_id, correlation_id, is_erased, exact, n)";

pub(super) const TO_TABLE: &str = "stream, version, type, schema_version, data::jsonb, meta::jsonb, at, id, command_id, cause_id, correlation_id, is_erased, exact";

fn to_microseconds(at: jiff::Timestamp) -> jiff::Timestamp {
    jiff::Timestamp::from_microsecond(at.as_microsecond()).unwrap_or(at)
}

fn json(value: &Value) -> String {
    if survives(value) { value.to_string() } else { flatten(value).to_string() }
}

pub(super) fn to_arrays(events: &[Event]) -> Vec<Argument> {
    fn each<T>(events: &[Event], value: impl Fn(&Event) -> T) -> Vec<T> {
        events.iter().map(value).collect()
    }
    // `unnest` fills a short array up with NULLs, and most of these columns have nothing else.
    fn optional<T>(events: &[Event], value: impl Fn(&Event) -> Option<T>) -> Vec<Option<T>> {
        let mut values = each(events, value);
        values.truncate(values.iter().rposition(Option::is_some).map_or(0, |last| last + 1));
        values
    }
    let ids = |id: fn(&Event) -> &Option<Text>| optional(events, |event| id(event).as_deref().map(escape));
    let exact = |event: &Event| {
        let is_plain = survives(&event.data)
            && event.meta.iter().all(|(name, value)| !name.contains('\0') && survives(value));
        let mut bytes = (!is_plain || event.at != event.at.map(to_microseconds)).then(Vec::new)?;
        codec::put_item(&mut bytes, &event.to_item());
        Some(bytes)
    };
    arguments![
        each(events, |event| escape(&event.stream.to_text())),
        each(events, |event| event.version.cast_signed()),
        each(events, |event| escape(&event.event_type)),
        each(events, |event| i64::from(event.schema_version)),
        each(events, |event| json(&event.data)),
        optional(events, |event| (!event.meta.is_empty()).then(|| json(&event.meta.clone().into()))),
        optional(events, |event| event.at.map(to_microseconds)),
        ids(|event| &event.id),
        ids(|event| &event.command_id),
        ids(|event| &event.cause_id),
        ids(|event| &event.correlation_id),
        each(events, |event| event.is_erased),
        optional(events, exact),
    ]
}

pub(super) fn decode(row: &Row) -> Result<(Place, Event)> {
    let (stream, version) = (unescape(field(row, 2)?).parse()?, field::<i64>(row, 3)?.cast_unsigned());
    let mut event = Event::new(stream, version, unescape(field(row, 4)?), Value::Null);
    event.schema_version = field::<i64>(row, 5)?.try_into().unwrap_or(u32::MAX);
    let id = |index| field::<Option<&str>>(row, index).map(|id| id.map(|id| Text::from(unescape(id))));
    (event.id, event.command_id, event.cause_id, event.correlation_id) = (id(9)?, id(10)?, id(11)?, id(12)?);
    (event.at, event.is_erased, event.appended_at.0) = (field(row, 8)?, field(row, 13)?, field(row, 15)?);
    match (
        Value::from_json(field(row, 6)?),
        field::<Option<&str>>(row, 7)?.map_or(Ok(Item::new().into()), Value::from_json),
    ) {
        (Ok(data), Ok(Value::Map(meta))) => (event.data, event.meta) = (data, meta),
        (data, meta) => {
            let cause =
                data.and(meta).map_or_else(|error| error.to_string(), |_| "its meta is no object".into());
            event.defect = Some(Error::poison(format_args!("the stored event cannot be read: {cause}")));
        }
    }
    // Each part is believed for as long as it agrees with its column, so that a fix by hand counts.
    if let Some(exact) =
        field::<Option<&[u8]>>(row, 14)?.and_then(|bytes| Event::from_item(&Reader(bytes).item().ok()?))
    {
        event.at = if exact.at.map(to_microseconds) == event.at { exact.at } else { event.at };
        event.data = if flatten(&exact.data) == event.data { exact.data } else { event.data };
        event.meta = if flatten(&exact.meta.clone().into()) == event.meta.clone().into() {
            exact.meta
        } else {
            event.meta
        };
    }
    Ok((Place { turn: field(row, 0)?, position: field(row, 1)? }, event))
}
