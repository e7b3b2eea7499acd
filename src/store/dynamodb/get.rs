//! Reads of records by their addresses.

use std::sync::Arc;

use aws_sdk_dynamodb::error::ProvideErrorMetadata;
use aws_sdk_dynamodb::operation::transact_get_items::TransactGetItemsError;
use aws_sdk_dynamodb::types::{CancellationReason, Get, ReturnConsumedCapacity, TransactGetItem};
use futures_util::{StreamExt, stream};

use super::DynamoDbStore;
use crate::aws::{self, BATCH_GET};
use crate::store::{Address, Record, Space};
use crate::value::Map;
use crate::{Error, Result};

/// How many BatchGetItem calls run at once.
const READS_AT_ONCE: usize = 16;

type Answer = (usize, Option<Arc<Record>>);

impl DynamoDbStore {
    /// It fails only if nothing could be read. What has been paid for is never thrown away.
    pub(super) async fn read_some(&self, addresses: &[Address]) -> Result<Vec<Answer>> {
        let mut reads = Vec::new();
        for space in [Space::Rows, Space::State] {
            let indexes =
                Vec::from_iter((0..addresses.len()).filter(|index| addresses[*index].space == space));
            reads.extend(
                indexes.chunks(BATCH_GET).map(|chunk| self.read_chunk(space, addresses, chunk.into())),
            );
        }
        let (mut results, mut answers, mut failure) =
            (stream::iter(reads).buffer_unordered(READS_AT_ONCE), Vec::new(), None);
        while let Some(result) = results.next().await {
            match result {
                Ok(more) => answers.extend(more),
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| answers.is_empty()).map_or(Ok(answers), Err)
    }

    async fn read_chunk(
        &self,
        space: Space,
        addresses: &[Address],
        indexes: Vec<usize>,
    ) -> Result<Vec<Answer>> {
        let keys = indexes.iter().map(|index| self.form(space).key(&addresses[*index])).collect();
        let read = aws::batch_get(&self.client, self.table(space), keys).await?;
        self.count(read.units, 0.0);
        let mut found: Map<_, _> = self.found(space, Some(read.items), None)?.into_iter().collect();
        let was_read = |index: &usize| {
            read.unread.is_empty() || !read.unread.contains(&self.form(space).key(&addresses[*index]))
        };
        Ok(indexes
            .into_iter()
            .filter(was_read)
            .map(|index| (index, found.remove(&addresses[index])))
            .collect())
    }

    /// DynamoDB cancels a TransactGetItems that meets a transaction under way.
    pub(super) async fn read_committed(
        &self,
        addresses: &[Address],
    ) -> Result<Option<Vec<Option<Arc<Record>>>>> {
        let get = |address: &Address| {
            let get = Get::builder()
                .table_name(self.table(address.space))
                .set_key(Some(self.form(address.space).key(address)))
                .build();
            Ok(TransactGetItem::builder().get(get.map_err(Error::misuse)?).build())
        };
        let call = self
            .client
            .transact_get_items()
            .set_transact_items(Some(addresses.iter().map(get).collect::<Result<_>>()?));
        let reply = match call.return_consumed_capacity(ReturnConsumedCapacity::Total).send().await {
            Ok(reply) => reply,
            Err(failure) => {
                return match failure.as_service_error() {
                    Some(TransactGetItemsError::TransactionCanceledException(cancelled)) => {
                        self.read_was_cancelled(cancelled.cancellation_reasons()).map(|()| None)
                    }
                    _ if failure.code() == Some("ResourceNotFoundException") => {
                        Err(aws::table_error(&self.both_tables(), &failure))
                    }
                    _ => Err(aws::table_error(&self.state, &failure)),
                };
            }
        };
        self.count(reply.consumed_capacity().iter().filter_map(|used| used.capacity_units).sum(), 0.0);
        let items = reply
            .responses
            .into_iter()
            .flatten()
            .map(|response| response.item.filter(|item| !item.is_empty()));
        let records = addresses
            .iter()
            .zip(items)
            .map(|(address, item)| item.map(|item| Ok(self.form(address.space).decode(item)?.1)).transpose());
        records.collect::<Result<_>>().map(Some)
    }

    /// Fails unless a transaction was the only cause.
    fn read_was_cancelled(&self, reasons: &[CancellationReason]) -> Result<()> {
        let mut causes = reasons
            .iter()
            .filter_map(|reason| Some((reason.code()?, reason.message().unwrap_or("no message"))));
        match causes.find(|(code, _)| !matches!(*code, "None" | "TransactionConflict")) {
            Some((code, message)) => {
                Err(aws::refusal(format_args!("table `{}`", self.both_tables()), code, message))
            }
            None => Ok(()),
        }
    }
}
