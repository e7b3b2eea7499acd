//! Finds the records in a JSON document, whatever AWS has wrapped them in.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::value::RawValue;

use super::record::{Object, text};
use super::{Input, Unreadable};
use crate::value::typed_json::{ItemReader, cause};
use crate::{Error, Item, Layout, Result, Text, Value};

/// A queue's message can hold a topic's, which holds a failure, which holds an event and its records.
const MAX_WRAPPERS: usize = 10;

/// Where Lambda, a failure destination, SQS, SNS, Firehose, an event bus and Lambda's JSON log put what they
/// carry.
const WRAPPING_MEMBERS: [&str; 10] =
    ["Records", "payload", "Messages", "Sns", "Message", "Body", "body", "records", "detail", "message"];

/// A Kinesis record is at most 10 MB, and anything from a stream is far smaller.
const MAX_RECORD_BYTES: usize = 10 << 20;

#[derive(Clone, Default)]
pub(crate) struct Decoder {
    /// The attributes that anybody reads, or `None` for all.
    pub attributes: Option<Vec<Text>>,
    /// While this gives true, all attributes are read even so.
    pub needs_all_attributes: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
    /// If set, a bare item in this layout is taken as an event.
    pub events: Option<Layout>,
    /// Whether each record's identifier is wanted, for a partial-batch response.
    pub identify: bool,
}

#[expect(clippy::large_enum_variant, reason = "nearly every piece is a record")]
pub(crate) enum Piece {
    Record { input: Input, id: Identifier },
    Pointer(Box<Pointer>),
}

/// Lambda names a failed record by its sequence number, and Pipes by its event id.
#[derive(Clone, Default)]
pub(crate) struct Identifier {
    pub sequence: Option<Text>,
    pub event_id: Option<Text>,
}

/// What a failure message says in place of its records: where in the stream they are.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Pointer {
    pub stream_arn: String,
    pub shard_id: String,
    pub start_sequence_number: String,
    pub end_sequence_number: String,
    pub approximate_arrival_of_first_record: Option<String>,
}

impl Input {
    /// Reads a Lambda event, an array of records or one record, from any of DynamoDB's feeds.
    pub fn from_json(json: &str) -> Result<Vec<Self>> {
        let mut pieces = Vec::new();
        Decoder::default().decode(json, &mut pieces)?;
        pieces.into_iter().map(Piece::into_input).collect()
    }
}

impl Piece {
    fn forget_identifier(&mut self) {
        if let Self::Record { id, .. } = self {
            *id = Identifier::default();
        }
    }

    pub fn into_input(self) -> Result<Input> {
        match self {
            Self::Record { input, .. } => Ok(input),
            Self::Pointer(_) => {
                Err(Error::input("this failure message holds no records; `rowfold replay` rereads them"))
            }
        }
    }
}

fn syntax(error: serde_json::Error) -> Error {
    Error::input(format_args!("not valid JSON: {}", cause(&error)))
}

impl Decoder {
    /// An error means that the text is no feed. A bad record in a good feed is [`Input::Unreadable`].
    pub fn decode(&self, json: &str, out: &mut Vec<Piece>) -> Result<()> {
        let before = out.len();
        self.unwrap(json.trim_start_matches('\u{feff}'), 0, false, out).inspect_err(|_| out.truncate(before))
    }

    /// Decodes one member of a list of records, where even something that is no record fails alone.
    pub fn decode_listed(&self, json: &str, out: &mut Vec<Piece>) -> Result<()> {
        self.unwrap(json, 1, true, out)
    }

    fn images(&self, double_base64: bool) -> ItemReader<'_> {
        let needs_all = self.needs_all_attributes.as_ref().is_some_and(|needs_all| needs_all());
        ItemReader {
            only: self.attributes.as_deref().filter(|_| !needs_all),
            double_base64,
            ..ItemReader::default()
        }
    }

    fn unwrap(&self, json: &str, depth: usize, is_listed: bool, out: &mut Vec<Piece>) -> Result<()> {
        if depth > MAX_WRAPPERS {
            return Err(Error::input(format_args!("records are wrapped more than {MAX_WRAPPERS} deep")));
        }
        if json.trim_start().starts_with('[') && !is_listed {
            let members: Vec<&RawValue> = serde_json::from_str(json).map_err(syntax)?;
            return members.iter().try_for_each(|member| self.unwrap(member.get(), depth + 1, true, out));
        }
        let object = match Object::parse(json, Some(self.images(false))) {
            Ok(object) if object.body.is_some() && json.len() <= MAX_RECORD_BYTES => {
                out.push(self.record(object, json));
                return Ok(());
            }
            Ok(object) => object,
            Err(error) => {
                serde_json::from_str::<&RawValue>(json).map_err(syntax)?;
                let object = Object::parse(json, None).ok();
                if object.is_none() && !is_listed {
                    return Err(Error::input("expected a JSON object or array"));
                }
                out.push(self.unreadable(&object.unwrap_or_default(), json, Error::input(cause(&error))));
                return Ok(());
            }
        };
        match self.wrapper(&object, json, depth, out) {
            Some(result) => result,
            None if is_listed || object.event_id.is_some() => {
                let error = match object.body {
                    Some(_) => {
                        Error::input(format_args!("the record is larger than {MAX_RECORD_BYTES} bytes"))
                    }
                    None => Error::input("the record has no `dynamodb` member"),
                };
                out.push(self.unreadable(&object, json, error));
                Ok(())
            }
            None => Err(Error::input(what_it_is(&object))),
        }
    }

    /// `None` if the object is nothing that holds records.
    fn wrapper(
        &self,
        object: &Object<'_>,
        json: &str,
        depth: usize,
        out: &mut Vec<Piece>,
    ) -> Option<Result<()>> {
        let any = |names: &[&str]| names.iter().find_map(|name| object.member(name));
        if let Some(event) = self.bare_event(json, object) {
            out.push(Piece::Record { input: event, id: Identifier::default() });
            return Some(Ok(()));
        }
        let inner = object.member("kinesis").and_then(|kinesis| Object::parse(kinesis.get(), None).ok());
        let kinesis = inner.as_ref().unwrap_or(object);
        // Firehose calls it `recordId`.
        if let Some(sequence) =
            ["sequenceNumber", "SequenceNumber", "recordId"].iter().find_map(|name| kinesis.member(name))
            && let Some(data) = text(kinesis.member("data").or(kinesis.member("Data")))
        {
            let id = Identifier {
                sequence: text(Some(sequence)).map(Into::into),
                event_id: text(object.event_id).map(Into::into),
            };
            out.push(self.kinesis(&data, json, id));
            return Some(Ok(()));
        }
        if let Some(inner) = any(&WRAPPING_MEMBERS) {
            // A message's body is JSON inside a string.
            let inner = text(Some(inner)).unwrap_or(inner.get().into());
            let before = out.len();
            let result = inner
                .trim_start()
                .starts_with(['{', '['])
                .then(|| self.unwrap(&inner, depth + 1, false, out));
            if object.member("Records").is_none() {
                // Whoever delivered the message does not know the records in it by name.
                out[before..].iter_mut().for_each(Piece::forget_identifier);
            }
            return result;
        }
        let pointer = serde_json::from_str(object.member("DDBStreamBatchInfo")?.get());
        let pointer =
            pointer.map_err(|error| Error::input(format_args!("DDBStreamBatchInfo: {}", cause(&error))));
        Some(pointer.map(|pointer| out.push(Piece::Pointer(pointer))))
    }

    /// An event item on its own, in plain JSON or in DynamoDB's.
    fn bare_event(&self, json: &str, object: &Object<'_>) -> Option<Input> {
        let layout = self.events.as_ref()?;
        let item = match object.member(layout.partition_attribute())?.get().starts_with('{') {
            true => Item::from_typed_json(json).map(Value::Map),
            false => Value::from_json(json),
        };
        match item {
            Ok(Value::Map(item)) => layout.read(&item.clone(), item).map(Input::Event),
            Ok(_) => None,
            Err(error) => {
                Some(Input::Unreadable(Unreadable { error, table: None, sequence: None, json: json.into() }))
            }
        }
    }

    fn kinesis(&self, data: &str, json: &str, id: Identifier) -> Piece {
        let payload = BASE64_STANDARD.decode(data).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let change = payload.ok_or_else(|| Error::input("the Kinesis data is not JSON in base64")).and_then(
            |payload| {
                let images = self.images(true);
                Object::parse(&payload, Some(images))
                    .map_err(|error| Error::input(cause(&error)))?
                    .take_change(images)
            },
        );
        let unreadable = |error| {
            Input::Unreadable(Unreadable {
                error,
                table: None,
                sequence: id.sequence.clone(),
                json: json.into(),
            })
        };
        Piece::Record { input: change.map_or_else(unreadable, Input::Change), id }
    }

    fn record(&self, mut object: Object<'_>, json: &str) -> Piece {
        let images = self.images(object.is_from_kinesis());
        // That a bare record came through Kinesis shows only once it has been read.
        let change = match images.double_base64 {
            true => Object::parse(json, Some(images))
                .map_err(|e| Error::input(cause(&e)))
                .and_then(|mut o| o.take_change(images)),
            false => object.take_change(images),
        };
        match change {
            Ok(change) => Piece::Record { input: change.into(), id: self.identifier(&object) },
            Err(error) => self.unreadable(&object, json, error),
        }
    }

    fn identifier(&self, object: &Object<'_>) -> Identifier {
        if !self.identify {
            return Identifier::default();
        }
        Identifier {
            sequence: object.sequence().map(Into::into),
            event_id: text(object.event_id).map(Into::into),
        }
    }

    fn unreadable(&self, object: &Object<'_>, json: &str, error: Error) -> Piece {
        let record = Unreadable {
            error,
            table: object.table(),
            sequence: object.sequence().map(Into::into),
            json: json.into(),
        };
        Piece::Record { input: Input::Unreadable(record), id: self.identifier(object) }
    }
}

/// Names a document that holds no records, for those that people mistake for a feed.
fn what_it_is(object: &Object<'_>) -> &'static str {
    let has = |name| object.member(name).is_some();
    if has("Metadata") && has("Keys") {
        "this is an incremental export, which has no sequence numbers; backfill from a full export instead"
    } else if has("Item") || has("manifestFilesS3Key") || has("dataFileS3Key") {
        "this is part of a table export, not a feed; load it with `rowfold backfill NAME --from PATH`"
    } else if has("Items") {
        "this is the output of a Scan or Query, not a feed; `rowfold backfill NAME` scans the table itself"
    } else if has("batchItemFailures") {
        "this is a function's response, which holds no records; replay the event that it answered"
    } else if has("KinesisBatchInfo") {
        "this failure message points into a Kinesis stream and holds no records; use an S3 failure destination"
    } else {
        "this is no stream record: expected a `Records` list, a `dynamodb` member, or an event that a fold reads; to try views on plain items, use `rowfold dev`"
    }
}
