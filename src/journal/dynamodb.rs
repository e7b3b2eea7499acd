use std::ops::RangeInclusive;

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{ConditionCheck, Put, TransactWriteItem};

use super::{Journal, first_of_each_stream, wrong_version};
use crate::aws::{self, from_attributes, to_attribute, to_attributes};
use crate::store::{Limits, Page};
use crate::{Error, Event, Item, Layout, Result, StreamId};

/// A journal in a DynamoDB table, one item to an event: `dynamodb://TABLE`.
pub struct DynamoDbJournal {
    client: Client,
    table: String,
    layout: Layout,
}

impl DynamoDbJournal {
    /// A journal in this table. Items that do not fit the layout are ignored.
    pub fn new(client: Client, table: &str, layout: &Layout) -> Self {
        Self { client, table: table.into(), layout: layout.clone() }
    }

    /// Each action of an append, with the event that is to blame if its condition fails.
    fn actions<'a>(&self, events: &'a [Event]) -> Result<Vec<(TransactWriteItem, &'a Event)>> {
        let ((partition, sort, _), mut actions, mut bytes) = (self.layout.key_schema(), Vec::new(), 0);
        for first in first_of_each_stream(events, self.layout.first_version)? {
            if first.version > self.layout.first_version {
                let (pk, sk) = self.layout.key_values(&first.stream, first.version - 1);
                let check = (ConditionCheck::builder().table_name(&self.table))
                    .set_key(Some(to_attributes(&Item::new().with(partition, pk).with(sort, sk))))
                    .condition_expression("attribute_exists(#pk)")
                    .expression_attribute_names("#pk", partition);
                actions.push((
                    TransactWriteItem::builder()
                        .condition_check(check.build().map_err(Error::misuse)?)
                        .build(),
                    first,
                ));
            }
        }
        for event in events {
            let item = self.layout.write(event);
            if self.layout.identify(&item) != Some((event.stream.clone(), event.version)) {
                let (stream, version) = (&event.stream, event.version);
                return Err(Error::misuse(format_args!(
                    "the layout's keys cannot hold version {version} of `{stream}`"
                )));
            }
            bytes += item.size();
            let put = (Put::builder().table_name(&self.table).set_item(Some(to_attributes(&item))))
                .condition_expression("attribute_not_exists(#pk)")
                .expression_attribute_names("#pk", partition);
            actions
                .push((TransactWriteItem::builder().put(put.build().map_err(Error::misuse)?).build(), event));
        }
        if actions.len() > Limits::DYNAMODB.commit_writes || bytes > Limits::DYNAMODB.commit_bytes {
            return Err(Error::too_large(
                "one append holds at most 4 MB, and 100 events less one for each stream that exists",
            ));
        }
        Ok(actions)
    }
}

#[async_trait]
impl Journal for DynamoDbJournal {
    async fn provision(&self) -> Result<()> {
        aws::ensure_table(&self.client, &self.table, self.layout.key_schema(), true).await
    }

    async fn read(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        if versions.is_empty() {
            return Ok(Vec::new());
        }
        let (partition, sort, _) = self.layout.key_schema();
        let ((pk, from), (_, to)) = (
            self.layout.key_values(stream, *versions.start()),
            self.layout.key_values(stream, *versions.end()),
        );
        let mut query = (self.client.query().table_name(&self.table).consistent_read(true))
            .key_condition_expression("#pk = :pk AND #sk BETWEEN :from AND :to")
            .expression_attribute_names("#pk", partition)
            .expression_attribute_names("#sk", sort)
            .expression_attribute_values(":pk", to_attribute(&pk))
            .expression_attribute_values(":from", to_attribute(&from))
            .expression_attribute_values(":to", to_attribute(&to))
            .limit(i32::try_from(limit).unwrap_or(i32::MAX));
        loop {
            let reply =
                query.clone().send().await.map_err(|failure| aws::read_error(&self.table, &failure))?;
            let mut events = Vec::new();
            for item in reply.items.into_iter().flatten() {
                let item = from_attributes(item)?;
                let keys = item.iter().filter(|(name, _)| [partition, sort].contains(name));
                events.extend(
                    self.layout.read(&keys.map(|(name, value)| (name, value.clone())).collect(), item),
                );
            }
            events.retain(|event| event.stream == *stream && versions.contains(&event.version));
            if !events.is_empty() || reply.last_evaluated_key.is_none() {
                return Ok(events);
            }
            query = query.set_exclusive_start_key(reply.last_evaluated_key);
        }
    }

    /// Always a transaction, even for one event: its request token makes the SDK's retry of a lost
    /// reply succeed, where a plain write would fail against itself.
    async fn append(&self, events: &[Event]) -> Result<()> {
        if events.is_empty() {
            return Ok(());
        }
        let (actions, blamed): (Vec<_>, Vec<_>) = self.actions(events)?.into_iter().unzip();
        let Err(failure) = self.client.transact_write_items().set_transact_items(Some(actions)).send().await
        else {
            return Ok(());
        };
        let Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) =
            failure.as_service_error()
        else {
            return Err(aws::table_error(&self.table, &failure));
        };
        let reasons = || cancelled.cancellation_reasons().iter().zip(&blamed);
        if let Some((_, event)) =
            reasons().find(|(reason, _)| reason.code() == Some("ConditionalCheckFailed"))
        {
            return Err(wrong_version(event));
        }
        let cause = reasons()
            .find_map(|(reason, _)| Some((reason.code().filter(|code| *code != "None")?, reason.message())));
        let (code, message) =
            cause.map_or(("Cancelled", ""), |(code, message)| (code, message.unwrap_or_default()));
        Err(Error::new(
            aws::kind_of(code, message),
            format_args!("table `{}`: {code}: {message}", self.table),
        ))
    }

    /// Each item is replaced whole, so attributes that the layout does not know go too.
    async fn rewrite(&self, events: &[Event]) -> Result<()> {
        for event in events {
            let put = (self
                .client
                .put_item()
                .table_name(&self.table)
                .set_item(Some(to_attributes(&self.layout.write(event)))))
            .condition_expression("attribute_exists(#pk)")
            .expression_attribute_names("#pk", self.layout.key_schema().0);
            match put.send().await {
                Err(failure)
                    if !failure
                        .as_service_error()
                        .is_some_and(|error| error.is_conditional_check_failed_exception()) =>
                {
                    return Err(aws::table_error(&self.table, &failure));
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>> {
        let (partition, sort, _) = self.layout.key_schema();
        let scan = (self.client.scan().table_name(&self.table).consistent_read(true))
            .projection_expression("#pk, #sk")
            .expression_attribute_names("#pk", partition)
            .expression_attribute_names("#sk", sort);
        // A stream's items come together, so only the last stream listed can carry over to the next page.
        let (last, start): (Option<String>, Option<String>) =
            cursor.map_or(Ok((None, None)), serde_json::from_str).map_err(Error::misuse)?;
        let reply = scan.set_exclusive_start_key(aws::from_cursor(start.as_deref())?).send().await;
        let reply = reply.map_err(|failure| aws::read_error(&self.table, &failure))?;
        let mut items = indexmap::IndexSet::new();
        for keys in reply.items.into_iter().flatten() {
            items.extend(self.layout.identify(&from_attributes(keys)?).map(|(stream, _)| stream));
        }
        let newest = items.last().map(ToString::to_string).or(last.clone());
        items.retain(|stream| Some(stream.to_string()) != last);
        let next =
            aws::to_cursor(reply.last_evaluated_key)?.map(|key| serde_json::json!([newest, key]).to_string());
        Ok(Page { items: items.into_iter().collect(), next })
    }
}
