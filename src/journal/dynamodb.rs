use std::ops::RangeInclusive;

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{ConditionCheck, Get, Put, TransactGetItem, TransactWriteItem};

use super::{Append, Head, Journal, receipt_is_taken, wrong_version};
use crate::aws::{self, from_attributes, to_attribute, to_attributes};
use crate::projection::{RECEIPT_PREFIX, receipt_sort_key};
use crate::store::{Limits, Page};
use crate::{Error, ErrorKind, Event, Item, Layout, Result, StreamId, Value};

const EXISTS: &str = "attribute_exists(#pk)";
const ABSENT: &str = "attribute_not_exists(#pk)";
const RECEIPT: &str = "_rowfold_receipt";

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

    fn keys(&self, (partition, sort): (Value, Value)) -> Item {
        let (partition_name, sort_name, _) = self.layout.key_schema();
        Item::new().with(partition_name, partition).with(sort_name, sort)
    }

    fn receipt_keys(&self, key: &str) -> Item {
        let sort = receipt_sort_key(self.layout.key_schema().2);
        self.keys((format!("{RECEIPT_PREFIX}{key}").into(), sort))
    }

    fn check(&self, stream: &StreamId, version: u64, condition: &str) -> Result<TransactWriteItem> {
        let check = (ConditionCheck::builder().table_name(&self.table))
            .set_key(Some(to_attributes(&self.keys(self.layout.key_values(stream, version)))))
            .condition_expression(condition)
            .expression_attribute_names("#pk", self.layout.key_schema().0);
        Ok(TransactWriteItem::builder().condition_check(check.build().map_err(Error::misuse)?).build())
    }

    /// Each action of an append, with the error for a failure of its condition.
    fn actions(&self, append: &Append<'_>) -> Result<Vec<(TransactWriteItem, Error)>> {
        let (mut actions, mut items) = (Vec::new(), Vec::new());
        for Head { stream, next, added } in append.heads(self.layout.first_version)? {
            if next > self.layout.first_version {
                actions.push((self.check(stream, next - 1, EXISTS)?, wrong_version(stream, next)));
            }
            if added == 0 {
                actions.push((self.check(stream, next, ABSENT)?, wrong_version(stream, next)));
            }
        }
        for event @ Event { stream, version, .. } in append.events {
            let item = self.layout.write(event);
            if self.layout.identify(&item) != Some((stream.clone(), *version)) {
                return Err(Error::misuse(format_args!(
                    "the layout's keys cannot hold version {version} of `{stream}`"
                )));
            }
            items.push((item, wrong_version(stream, *version)));
        }
        let receipt =
            |(key, body): (&str, &[u8])| self.receipt_keys(key).with(RECEIPT, Value::Binary(body.into()));
        items.extend(append.receipt.map(|it| (receipt(it), receipt_is_taken())));
        let (count, bytes) =
            (actions.len() + items.len(), items.iter().map(|(item, _)| item.size()).sum::<usize>());
        if count > Limits::DYNAMODB.commit_writes || bytes > Limits::DYNAMODB.commit_bytes {
            return Err(Error::too_large(format_args!(
                "the append takes {count} actions and {bytes} bytes, and DynamoDB's limits are 100 and 4 MB; nothing was appended"
            )));
        }
        for (item, error) in items {
            let put = (Put::builder().table_name(&self.table).set_item(Some(to_attributes(&item))))
                .condition_expression(ABSENT)
                .expression_attribute_names("#pk", self.layout.key_schema().0);
            actions
                .push((TransactWriteItem::builder().put(put.build().map_err(Error::misuse)?).build(), error));
        }
        Ok(actions)
    }

    async fn query(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
        is_backwards: bool,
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
            .scan_index_forward(!is_backwards)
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
        self.query(stream, versions, limit, false).await
    }

    async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>> {
        Ok(self.query(stream, 0..=u64::MAX, 1, true).await?.first().map(|last| last.version))
    }

    /// A plain read could miss the receipt of a transaction whose events have been seen. This one fails
    /// until that transaction has ended, and is tried again.
    async fn receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let get =
            Get::builder().table_name(&self.table).set_key(Some(to_attributes(&self.receipt_keys(key))));
        let get = TransactGetItem::builder().get(get.build().map_err(Error::misuse)?).build();
        let reply = self.client.transact_get_items().transact_items(get).send().await;
        let responses = reply.map_err(|failure| aws::read_error(&self.table, &failure))?.responses;
        let item = responses.into_iter().flatten().find_map(|response| response.item);
        let item = item.filter(|item| !item.is_empty()).map(from_attributes).transpose()?;
        Ok(item.map(|item| item.get(RECEIPT).and_then(Value::as_bytes).unwrap_or_default().into()))
    }

    /// Always a transaction, even for one event: its request token makes the SDK's retry of a lost
    /// reply succeed, where a plain write would fail against itself.
    async fn commit(&self, append: &Append<'_>) -> Result<()> {
        let (actions, blamed): (Vec<_>, Vec<_>) = self.actions(append)?.into_iter().unzip();
        if actions.is_empty() {
            return Ok(());
        }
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
        if let Some((_, error)) =
            reasons().find(|(reason, _)| reason.code() == Some("ConditionalCheckFailed"))
        {
            return Err(error.clone());
        }
        let cause = reasons()
            .find_map(|(reason, _)| Some((reason.code().filter(|code| *code != "None")?, reason.message())));
        let (code, message) =
            cause.map_or(("Cancelled", ""), |(code, message)| (code, message.unwrap_or_default()));
        Err(Error::new(
            if code == "TransactionConflict" { ErrorKind::Contended } else { aws::kind_of(code, message) },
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
            .condition_expression(EXISTS)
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
