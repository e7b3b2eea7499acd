//! Commits: one plain write where that is enough, since a transaction costs double.

use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::operation::delete_item::DeleteItemError;
use aws_sdk_dynamodb::operation::put_item::PutItemError;
use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::types::{
    CancellationReason, ConditionCheck, Delete, Put, ReturnConsumedCapacity,
    ReturnValuesOnConditionCheckFailure, TransactWriteItem,
};

use super::DynamoDbStore;
use crate::aws::{self, Attributes};
use crate::store::{Action, Commit, Found, WRITE_UNIT_BYTES, Write};
use crate::{Error, Result};

/// Sets what every kind of write has in common. The SDK's builders share no trait.
macro_rules! conditional {
    ($builder:expr, $store:expr, $write:expr) => {{
        let condition = $store.form($write.address.space).condition($write.expect);
        ($builder.table_name($store.table($write.address.space)))
            .set_condition_expression(condition.expression)
            .set_expression_attribute_names(condition.names)
            .set_expression_attribute_values(condition.values)
            .return_values_on_condition_check_failure(ReturnValuesOnConditionCheckFailure::AllOld)
    }};
}

macro_rules! single {
    ($builder:expr, $failure:ident, $store:expr, $write:expr) => {
        match conditional!($builder, $store, $write)
            .return_consumed_capacity(ReturnConsumedCapacity::Total)
            .send()
            .await
        {
            Ok(reply) => Ok($store.done(reply.consumed_capacity.and_then(|used| used.capacity_units))),
            Err(failure) => match failure.as_service_error() {
                Some($failure::ConditionalCheckFailedException(failed)) => {
                    $store.conflict(&[$write], [(0, failed.item())])
                }
                Some($failure::TransactionConflictException(_)) => $store.conflict(&[$write], [(0, None)]),
                _ => Err(aws::table_error($store.table($write.address.space), &failure)),
            },
        }
    };
}

impl DynamoDbStore {
    pub(super) async fn write(&self, writes: &[Write]) -> Result<Commit> {
        match writes {
            [] => Ok(Commit::Done),
            [write @ Write { address, action: Action::Put(record), .. }] => {
                single!(
                    self.client.put_item().set_item(Some(self.form(address.space).encode(address, record))),
                    PutItemError,
                    self,
                    write
                )
            }
            [write @ Write { address, action: Action::Delete, .. }] => {
                single!(
                    self.client.delete_item().set_key(Some(self.form(address.space).key(address))),
                    DeleteItemError,
                    self,
                    write
                )
            }
            _ => self.transact(writes).await,
        }
    }

    async fn transact(&self, writes: &[Write]) -> Result<Commit> {
        let items = writes.iter().map(|write| self.transact_item(write)).collect::<Result<_>>()?;
        let call = self.client.transact_write_items().set_transact_items(Some(items));
        match call.return_consumed_capacity(ReturnConsumedCapacity::Total).send().await {
            Ok(reply) => {
                Ok(self.done(reply.consumed_capacity().iter().map(|used| used.capacity_units).sum()))
            }
            Err(failure) => match failure.as_service_error() {
                Some(TransactWriteItemsError::TransactionCanceledException(cancelled)) => {
                    self.cancelled(writes, cancelled.cancellation_reasons())
                }
                _ if failure.code() == Some("ResourceNotFoundException") => {
                    Err(aws::table_error(&self.both_tables(), &failure))
                }
                _ => Err(aws::table_error(&self.rows, &failure)),
            },
        }
    }

    fn transact_item(&self, write: &Write) -> Result<TransactWriteItem> {
        let (item, at, form) = (TransactWriteItem::builder(), &write.address, self.form(write.address.space));
        let item = match &write.action {
            Action::Put(record) => {
                conditional!(Put::builder().set_item(Some(form.encode(at, record))), self, write)
                    .build()
                    .map(|put| item.put(put))
            }
            Action::Delete => conditional!(Delete::builder().set_key(Some(form.key(at))), self, write)
                .build()
                .map(|delete| item.delete(delete)),
            Action::Check => {
                let check = conditional!(ConditionCheck::builder().set_key(Some(form.key(at))), self, write);
                check.build().map(|check| item.condition_check(check))
            }
        };
        Ok(item.map_err(Error::misuse)?.build())
    }

    /// The SDK retries no cancelled transaction, even one that was only throttled.
    fn cancelled(&self, writes: &[Write], reasons: &[CancellationReason]) -> Result<Commit> {
        let is_race = |reason: &CancellationReason| {
            matches!(reason.code(), Some("ConditionalCheckFailed" | "TransactionConflict"))
        };
        if reasons.iter().any(is_race) {
            let races = reasons.iter().enumerate().take(writes.len()).filter(|(_, reason)| is_race(reason));
            return self.conflict(
                &writes.iter().collect::<Vec<_>>(),
                races.map(|(index, reason)| (index, reason.item())),
            );
        }
        let cause =
            reasons.iter().zip(writes).find(|(reason, _)| reason.code().is_some_and(|code| code != "None"));
        let Some((reason, write)) = cause else {
            return Err(Error::unavailable("DynamoDB cancelled a transaction"));
        };
        let (code, message) = (reason.code().unwrap_or_default(), reason.message().unwrap_or("no message"));
        Err(aws::refusal(format_args!("writing `{}`", write.address), code, message))
    }

    fn done(&self, units: Option<f64>) -> Commit {
        self.count(0.0, units.unwrap_or(0.0));
        Commit::Done
    }

    fn conflict<'a>(
        &self,
        writes: &[&Write],
        found: impl IntoIterator<Item = (usize, Option<&'a Attributes>)>,
    ) -> Result<Commit> {
        // A failed write is billed too, but its reply does not say how much.
        let units = writes.iter().map(|write| {
            write.record().map_or(1, |record| record.size(&write.address).div_ceil(WRITE_UNIT_BYTES))
        });
        self.count(0.0, (units.sum::<usize>() * writes.len().min(2)) as f64);
        let found = found.into_iter().map(|(index, item)| {
            let record = item
                .filter(|item| !item.is_empty())
                .map(|item| self.form(writes[index].address.space).decode(item.clone()));
            Ok((index, Found::from(record.transpose()?.map(|(_, record)| record))))
        });
        found.collect::<Result<_>>().map(Commit::Conflict)
    }
}
