//! A DynamoDB stream, read through its own API.

use aws_sdk_dynamodbstreams::Client;
use aws_sdk_dynamodbstreams::error::ProvideErrorMetadata;
use aws_sdk_dynamodbstreams::types::{
    AttributeValue, OperationType, Record, ShardIteratorType, StreamStatus,
};

use super::{Change, ChangeKind, Input, Order, Pointer, Position, StreamName, Unreadable, split_arn};
use crate::{Error, Result, aws};

aws::value_reader!(AttributeValue);

/// An open shard may answer with empty pages before its records. After this many, they are not coming.
const MAX_EMPTY_PAGES: usize = 200;

#[derive(Clone)]
pub(crate) struct Stream {
    client: Client,
    pub arn: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Shard {
    pub id: String,
    pub parent: Option<String>,
}

#[derive(Clone, Copy)]
pub(crate) enum Start<'a> {
    Oldest,
    /// After all that the shard has now.
    Latest,
    At(&'a str),
    After(&'a str),
}

pub(crate) enum Read {
    /// Each record with its sequence number. With no next iterator, the shard has ended.
    Records { records: Vec<(String, Input)>, next: Option<String> },
    /// The iterator is too old. Ask for another.
    Expired,
    /// The records are gone.
    Trimmed,
}

impl Stream {
    pub fn new(config: &aws_config::SdkConfig, arn: &str) -> Self {
        Self { client: Client::new(config), arn: arn.into() }
    }

    /// Every shard, and whether the stream has been turned off.
    pub async fn shards(&self) -> Result<(Vec<Shard>, bool)> {
        let (mut shards, mut after) = (Vec::new(), None);
        loop {
            let reply = self
                .client
                .describe_stream()
                .stream_arn(&self.arn)
                .set_exclusive_start_shard_id(after)
                .send()
                .await;
            let page = reply.map_err(|failure| aws::error(&self.arn, &failure))?.stream_description;
            let page =
                page.ok_or_else(|| Error::unavailable(format_args!("{}: no description", self.arn)))?;
            let listed = page.shards.into_iter().flatten();
            shards.extend(
                listed.filter_map(|shard| Some(Shard { id: shard.shard_id?, parent: shard.parent_shard_id })),
            );
            after = page.last_evaluated_shard_id;
            if after.is_none() {
                return Ok((shards, page.stream_status == Some(StreamStatus::Disabled)));
            }
        }
    }

    /// `None` if that part of the shard has been trimmed away.
    pub async fn iterator(&self, shard: &str, start: Start<'_>) -> Result<Option<String>> {
        let (kind, sequence) = match start {
            Start::Oldest => (ShardIteratorType::TrimHorizon, None),
            Start::Latest => (ShardIteratorType::Latest, None),
            Start::At(sequence) => (ShardIteratorType::AtSequenceNumber, Some(sequence.into())),
            Start::After(sequence) => (ShardIteratorType::AfterSequenceNumber, Some(sequence.into())),
        };
        let call = self.client.get_shard_iterator().stream_arn(&self.arn).shard_id(shard);
        match call.shard_iterator_type(kind).set_sequence_number(sequence).send().await {
            Ok(reply) => Ok(reply.shard_iterator),
            Err(failure) if is_gone(failure.code()) => Ok(None),
            Err(failure) => Err(aws::error(&self.arn, &failure)),
        }
    }

    pub async fn read(&self, iterator: &str) -> Result<Read> {
        match self.client.get_records().shard_iterator(iterator).send().await {
            Ok(reply) => {
                let records =
                    reply.records.into_iter().flatten().map(|record| self.convert(record)).collect();
                Ok(Read::Records { records, next: reply.next_shard_iterator })
            }
            Err(failure) if failure.code() == Some("ExpiredIteratorException") => Ok(Read::Expired),
            Err(failure) if is_gone(failure.code()) => Ok(Read::Trimmed),
            Err(failure) => Err(aws::error(&self.arn, &failure)),
        }
    }

    fn convert(&self, record: Record) -> (String, Input) {
        let (table, label) = split_arn(&self.arn);
        let body = record
            .dynamodb
            .unwrap_or_else(|| aws_sdk_dynamodbstreams::types::StreamRecord::builder().build());
        let sequence = body.sequence_number.unwrap_or_default();
        let is_by_ttl =
            record.user_identity.is_some_and(|who| who.principal_id() == Some("dynamodb.amazonaws.com"));
        let change = || {
            let (kind, image) = match record.event_name {
                Some(OperationType::Insert) => (ChangeKind::Insert, body.new_image),
                Some(OperationType::Modify) => (ChangeKind::Modify, body.new_image),
                Some(OperationType::Remove) if is_by_ttl => (ChangeKind::Expire, body.old_image),
                Some(OperationType::Remove) => (ChangeKind::Remove, None),
                _ => return Err(Error::input("eventName must be INSERT, MODIFY or REMOVE")),
            };
            let at = body.approximate_creation_date_time.map(|time| time.secs().saturating_mul(1_000_000));
            Ok(Change {
                table: table.map(Into::into),
                kind,
                keys: from_attributes(body.keys.ok_or_else(|| Error::input("the record has no Keys"))?)?,
                image: image.filter(|image| !image.is_empty()).map(from_attributes).transpose()?,
                position: Position::in_stream(StreamName::new(table, label), &sequence, at)?,
            })
        };
        let input = change().map(Input::Change).unwrap_or_else(|error| {
            let json =
                serde_json::json!({ "eventSourceARN": self.arn, "SequenceNumber": sequence }).to_string();
            Input::Unreadable(Unreadable {
                error,
                table: table.map(Into::into),
                sequence: Some(sequence.as_str().into()),
                json,
            })
        });
        (sequence, input)
    }
}

fn is_gone(code: Option<&str>) -> bool {
    matches!(code, Some("TrimmedDataAccessException" | "ResourceNotFoundException"))
}

/// The records that a failure message points to.
pub(crate) async fn reread(pointer: &Pointer, now: jiff::Timestamp) -> Result<Vec<Input>> {
    let expired = |why: &str| {
        Error::input(format_args!(
            "this failure message holds no records, and those it points to have expired from the stream ({why}); \
             run `rowfold repair` to catch up from the table"
        ))
    };
    let in_message = |error: Error| error.context("the failure message");
    let last =
        Position::in_stream(StreamName::default(), &pointer.end_sequence_number, None).map_err(in_message)?;
    let arrival = pointer
        .approximate_arrival_of_first_record
        .as_ref()
        .and_then(|time| time.parse::<jiff::Timestamp>().ok());
    // A stream keeps 24 hours and trims lazily. Past two days there is no point in asking.
    if let Some(arrival) = arrival.filter(|arrival| now.duration_since(*arrival).as_hours() > 48) {
        return Err(expired(&format!("they arrived at {arrival}, and it keeps 24 hours")));
    }
    let stream = Stream::new(&aws::config().await?, &pointer.stream_arn);
    let mut iterator = stream.iterator(&pointer.shard_id, Start::At(&pointer.start_sequence_number)).await?;
    let (mut inputs, mut empty_pages) = (Vec::new(), 0);
    while let Some(current) = iterator.filter(|_| empty_pages < MAX_EMPTY_PAGES) {
        let Read::Records { records, next } = stream.read(&current).await? else { break };
        empty_pages = if records.is_empty() { empty_pages + 1 } else { 0 };
        for (sequence, input) in records {
            let position = Position::in_stream(StreamName::default(), &sequence, None)?;
            if inputs.is_empty()
                && position
                    != Position::in_stream(StreamName::default(), &pointer.start_sequence_number, None)?
            {
                return Err(expired("its first record is gone"));
            }
            inputs.push(input);
            if position.against(&last) != Order::Older {
                return Ok(inputs);
            }
        }
        iterator = next;
    }
    Err(expired("it keeps 24 hours"))
}
