//! Data to try views on: a feed, or items in any of the forms in which people get them out of a table.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::ControlFlow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::files::text;
use super::frames::{Frame, Frames};
use super::{Decoder, Input, Piece};
use crate::value::typed_json::cause;
use crate::{Error, Item, Result, Value};

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a box would only add to what a record takes")]
pub(crate) enum Sample {
    Record(Input),
    /// Nothing says which table it is of, or which of its attributes are the key.
    Item(Item),
}

/// What Scan, Query and GetItem answer, and what an export has on each line.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
#[expect(dead_code, reason = "an object with any other member is an item")]
struct Reply<'a> {
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
    item: Option<&'a RawValue>,
    count: Option<IgnoredAny>,
    scanned_count: Option<IgnoredAny>,
    consumed_capacity: Option<IgnoredAny>,
    last_evaluated_key: Option<IgnoredAny>,
    next_token: Option<IgnoredAny>,
    #[serde(alias = "$metadata")]
    response_metadata: Option<IgnoredAny>,
}

/// Whether every attribute has the tag of a type, as in DynamoDB's JSON.
fn is_tagged(json: &str) -> bool {
    const TAGS: [&str; 10] = ["S", "N", "B", "BOOL", "NULL", "L", "M", "SS", "NS", "BS"];
    let has_a_tag = |value: &BTreeMap<String, IgnoredAny>| {
        value.len() == 1 && value.keys().all(|tag| TAGS.contains(&&**tag))
    };
    serde_json::from_str::<BTreeMap<String, _>>(json)
        .is_ok_and(|attributes| attributes.values().all(has_a_tag))
}

/// One item, in DynamoDB's JSON or in plain JSON.
pub(crate) fn item(json: &str) -> Result<Item> {
    let item = match is_tagged(json) {
        true => Item::from_typed_json(json)?,
        false => {
            Value::from_json(json)?.into_item().ok_or_else(|| Error::input("an item is a JSON object"))?
        }
    };
    item.check_storable().map_err(Error::input).map(|()| item)
}

/// Hands over each sample with its line, until `take` breaks.
pub(crate) fn read(bytes: impl Read, mut take: impl FnMut(Sample, u64) -> ControlFlow<()>) -> Result<()> {
    let mut frames =
        Frames::new(text(bytes).map_err(|error| Error::input(format_args!("cannot be read: {error}")))?);
    frames.enters_records = false;
    loop {
        let next = frames
            .value()
            .and_then(|frame| frame.map(|Frame { json, .. }| Ok((samples(json)?, json.len()))).transpose());
        let line = frames.line;
        let Some((samples, length)) = next.map_err(|error| error.context(format_args!("line {line}")))?
        else {
            return Ok(());
        };
        frames.skip(length);
        if samples.into_iter().try_for_each(|sample| take(sample, line)).is_break() {
            return Ok(());
        }
    }
}

fn samples(json: &[u8]) -> Result<Vec<Sample>> {
    let json = str::from_utf8(json)
        .map_err(|_| Error::input("the text is not UTF-8 or UTF-16, or the file is not JSON"))?;
    let members: BTreeMap<String, &RawValue> = serde_json::from_str(json).map_err(|error| {
        let problem = match error.is_data() {
            true => "expected an item or a record, as a JSON object",
            false => "the value that starts here is not valid JSON",
        };
        Error::input(format_args!("{problem}: {}", cause(&error)))
    })?;
    if let Ok(Reply { items, item: only, .. }) = serde_json::from_str(json)
        && (items.is_some() || only.is_some())
    {
        return items
            .into_iter()
            .flatten()
            .chain(only)
            .map(|json| item(json.get()).map(Sample::Item))
            .collect();
    }
    // An item may well have a `body` or an `eventID`, which would pass for a part of a bad record.
    let mut pieces = Vec::new();
    let decoded = Decoder::default().decode(json, &mut pieces);
    let is_a_change = |piece: &Piece| !matches!(piece, Piece::Record { input: Input::Unreadable(_), .. });
    let is_a_record =
        members.get("dynamodb").is_some_and(|body| body.get().starts_with('{')) && !is_tagged(json);
    if is_a_record || members.keys().eq(["Records"]) || pieces.iter().any(is_a_change) {
        return decoded.and(pieces.into_iter().map(|piece| piece.into_input().map(Sample::Record)).collect());
    }
    Ok(vec![Sample::Item(item(json)?)])
}
