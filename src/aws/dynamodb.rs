//! DynamoDB's values and tables, as its store, its journal and its source tables all use them.

use std::collections::HashMap;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, KeyType, KeysAndAttributes,
    ReturnConsumedCapacity, ScalarAttributeType, StreamSpecification, StreamViewType, TableDescription,
    TableStatus,
};

use super::errors::read_error;
use crate::{Error, Item, Result, Value};

pub(crate) type Attributes = HashMap<String, AttributeValue>;

/// How many keys one BatchGetItem takes.
pub(crate) const BATCH_GET: usize = 100;

pub(crate) fn to_attribute(value: &Value) -> AttributeValue {
    match value {
        Value::Null => AttributeValue::Null(true),
        Value::Bool(flag) => AttributeValue::Bool(*flag),
        Value::Number(number) => AttributeValue::N(number.to_string()),
        Value::String(text) => AttributeValue::S(text.to_string()),
        Value::Binary(bytes) => AttributeValue::B(Blob::new(bytes.clone())),
        Value::List(values) => AttributeValue::L(values.iter().map(to_attribute).collect()),
        Value::Map(item) => AttributeValue::M(to_attributes(item)),
        Value::Set(members) => match members.first() {
            Some(Value::Number(_)) => AttributeValue::Ns(members.iter().map(Value::to_string).collect()),
            Some(Value::Binary(_)) => {
                AttributeValue::Bs(members.iter().filter_map(Value::as_bytes).map(Blob::new).collect())
            }
            _ => AttributeValue::Ss(members.iter().filter_map(Value::as_str).map(String::from).collect()),
        },
    }
}

pub(crate) fn to_attributes(item: &Item) -> Attributes {
    item.iter().map(|(name, value)| (name.to_owned(), to_attribute(value))).collect()
}

/// DynamoDB and its Streams service have the same values, as two unrelated types.
macro_rules! value_reader {
    ($attribute:ty) => {
        pub(crate) fn from_attribute(attribute: $attribute) -> $crate::Result<$crate::Value> {
            use $crate::Value;
            type A = $attribute;
            let number = |text: String| text.parse().map(Value::Number);
            Ok(match attribute {
                A::Null(_) => Value::Null,
                A::Bool(flag) => flag.into(),
                A::N(text) => number(text)?,
                A::S(text) => text.into(),
                A::B(bytes) => Value::Binary(bytes.into_inner()),
                A::L(values) => {
                    Value::List(values.into_iter().map(from_attribute).collect::<$crate::Result<_>>()?)
                }
                A::M(attributes) => from_attributes(attributes)?.into(),
                A::Ss(texts) => Value::set(texts.into_iter().map(Value::from).collect()),
                A::Ns(texts) => Value::set(texts.into_iter().map(number).collect::<$crate::Result<_>>()?),
                A::Bs(blobs) => {
                    Value::set(blobs.into_iter().map(|blob| Value::Binary(blob.into_inner())).collect())
                }
                _ => {
                    return Err($crate::Error::input(
                        "an attribute has a type that this rowfold does not know",
                    ))
                }
            })
        }

        /// Sorted by name, since a hash map's order would differ from run to run.
        pub(crate) fn from_attributes(
            attributes: std::collections::HashMap<String, $attribute>,
        ) -> $crate::Result<$crate::Item> {
            let attributes =
                attributes.into_iter().map(|(name, value)| Ok((name.into(), from_attribute(value)?)));
            let mut attributes: Vec<($crate::Text, $crate::Value)> =
                attributes.collect::<$crate::Result<_>>()?;
            attributes.sort_unstable_by(|a, b| a.0.cmp(&b.0));
            Ok($crate::Item::from_distinct(attributes))
        }
    };
}

#[cfg(feature = "cli")]
pub(crate) use value_reader;

value_reader!(AttributeValue);

/// Where a Scan or Query stopped, as text that can be saved.
pub(crate) fn to_cursor(last_key: Option<Attributes>) -> Result<Option<String>> {
    last_key.map(|key| Ok(from_attributes(key)?.to_typed_json())).transpose()
}

pub(crate) fn from_cursor(cursor: Option<&str>) -> Result<Option<Attributes>> {
    cursor.map(|cursor| Ok(to_attributes(&Item::from_typed_json(cursor)?))).transpose()
}

/// The same client with no retries of its own. The engine retries, and it can only slow down for throttling
/// that it gets to see.
pub(crate) fn without_retries(client: &Client) -> Client {
    Client::from_conf(client.config().to_builder().retry_config(RetryConfig::disabled()).build())
}

/// What one BatchGetItem gave.
pub(crate) struct BatchRead {
    /// Those that exist, in no order.
    pub items: Vec<Attributes>,
    /// The keys that were not read, for want of capacity or of room in the reply. Never all of them.
    pub unread: Vec<Attributes>,
    pub units: f64,
}

/// Reads up to [`BATCH_GET`] distinct keys consistently.
pub(crate) async fn batch_get(client: &Client, table: &str, keys: Vec<Attributes>) -> Result<BatchRead> {
    let asked = keys.len();
    let request = KeysAndAttributes::builder().set_keys(Some(keys)).consistent_read(true).build();
    let call = client.batch_get_item().request_items(table, request.map_err(Error::misuse)?);
    let call = call.return_consumed_capacity(ReturnConsumedCapacity::Total);
    let reply = call.send().await.map_err(|failure| read_error(table, &failure))?;
    let units = reply.consumed_capacity().iter().filter_map(|used| used.capacity_units).sum();
    let unread: Vec<_> =
        reply.unprocessed_keys.into_iter().flatten().flat_map(|(_, left)| left.keys).collect();
    if unread.len() == asked {
        return Err(Error::throttled(format_args!("table `{table}`: reads are throttled")));
    }
    Ok(BatchRead {
        items: reply.responses.into_iter().flatten().flat_map(|(_, found)| found).collect(),
        unread,
        units,
    })
}

pub(crate) async fn describe(client: &Client, table: &str) -> Result<Option<TableDescription>> {
    match client.describe_table().table_name(table).send().await {
        Ok(reply) => Ok(reply.table),
        Err(failure) if failure.code() == Some("ResourceNotFoundException") => Ok(None),
        Err(failure) => Err(read_error(table, &failure)),
    }
}

#[cfg(feature = "cli")]
pub(crate) async fn has_ttl(client: &Client, table: &str) -> Result<bool> {
    use aws_sdk_dynamodb::types::TimeToLiveStatus::{Enabled, Enabling};
    let reply = client
        .describe_time_to_live()
        .table_name(table)
        .send()
        .await
        .map_err(|failure| read_error(table, &failure))?;
    Ok(matches!(
        reply.time_to_live_description.and_then(|ttl| ttl.time_to_live_status),
        Some(Enabled | Enabling)
    ))
}

/// A global table tests a condition in one region only, and with strong consistency refuses transactions.
pub(crate) fn refuse_global(client: &Client, table: &TableDescription) -> Result<()> {
    let own = client.config().region().map(AsRef::as_ref);
    let regions = table.replicas().iter().map(|replica| replica.region_name());
    let others = Vec::from_iter(regions.filter(|region| *region != own).map(Option::unwrap_or_default));
    // The first version of global tables does not list its replicas here.
    if !others.is_empty() || table.global_table_version() == Some("2017.11.29") {
        return Err(Error::misuse(format_args!(
            "table `{}` is a global table, whose conditional writes do not hold across regions. Remove its replicas{}, or give --store and --events tables in one region",
            table.table_name().unwrap_or_default(),
            if others.is_empty() { String::new() } else { format!(" in {}", others.join(", ")) }
        )));
    }
    Ok(())
}

/// Creates a table unless it exists, waits for it, and checks its keys.
pub(crate) async fn ensure_table(
    client: &Client,
    table: &str,
    keys: (&str, &str, bool),
    stream: bool,
) -> Result<()> {
    let (partition, sort, sort_is_number) = keys;
    let sort_type = if sort_is_number { ScalarAttributeType::N } else { ScalarAttributeType::S };
    let (mut schema, mut types) = (Vec::new(), Vec::new());
    for (name, role, scalar) in
        [(partition, KeyType::Hash, ScalarAttributeType::S), (sort, KeyType::Range, sort_type.clone())]
    {
        schema.push(
            KeySchemaElement::builder().attribute_name(name).key_type(role).build().map_err(Error::misuse)?,
        );
        types.push(
            AttributeDefinition::builder()
                .attribute_name(name)
                .attribute_type(scalar)
                .build()
                .map_err(Error::misuse)?,
        );
    }
    let images =
        StreamSpecification::builder().stream_enabled(true).stream_view_type(StreamViewType::NewImage);
    let create = (client.create_table().table_name(table).billing_mode(BillingMode::PayPerRequest))
        .set_key_schema(Some(schema.clone()))
        .set_attribute_definitions(Some(types.clone()))
        .set_stream_specification(stream.then(|| images.build()).transpose().map_err(Error::misuse)?);
    for attempt in 0..300 {
        match describe(client, table).await? {
            Some(found) if found.table_status == Some(TableStatus::Creating) => {}
            Some(found)
                if found.key_schema() == schema
                    && types.iter().all(|t| found.attribute_definitions().contains(t)) =>
            {
                return refuse_global(client, &found);
            }
            Some(_) => {
                return Err(Error::misuse(format_args!(
                    "table `{table}` has other keys than `{partition}` (S) and `{sort}` ({sort_type}); name another table"
                )));
            }
            None => match create.clone().send().await {
                Err(failure) if failure.code() != Some("ResourceInUseException") => {
                    return Err(read_error(table, &failure));
                }
                _ => {}
            },
        }
        tokio::time::sleep(Duration::from_millis(50 * attempt.min(10))).await;
    }
    Err(Error::unavailable(format_args!("table `{table}` is still being created")))
}
