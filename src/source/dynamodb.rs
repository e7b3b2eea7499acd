use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use tokio::sync::Mutex;

use super::{SourceItem, SourceTables};
use crate::aws::{self, BATCH_GET, from_attributes, to_attributes};
use crate::store::{Page, Segment};
use crate::value::Map;
use crate::{Error, Item, Result};

/// Source tables in DynamoDB.
pub struct DynamoDbTables {
    client: Client,
    key_names: Mutex<Map<String, Vec<String>>>,
}

impl DynamoDbTables {
    /// The tables that this client can reach.
    pub fn new(client: Client) -> Self {
        Self { client, key_names: Mutex::default() }
    }
}

#[async_trait]
impl SourceTables for DynamoDbTables {
    async fn key_names(&self, table: &str) -> Result<Vec<String>> {
        let mut known = self.key_names.lock().await;
        if let Some(names) = known.get(table) {
            return Ok(names.clone());
        }
        let description = aws::describe(&self.client, table).await?.ok_or_else(|| {
            Error::misuse(format_args!(
                "DynamoDB has no table `{table}` in this region; give its real name with --source"
            ))
        })?;
        let names = description.key_schema().iter().map(|key| key.attribute_name.clone()).collect();
        Ok(known.entry(table.into()).or_insert(names).clone())
    }

    async fn get(&self, table: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        let mut found = Vec::with_capacity(keys.len());
        for chunk in keys.chunks(BATCH_GET) {
            let (mut items, mut unread) =
                (Vec::new(), Vec::from_iter(chunk.iter().copied().map(to_attributes)));
            while !unread.is_empty() {
                let read = aws::batch_get(&self.client, table, unread).await?;
                items.extend(read.items);
                unread = read.unread;
            }
            let mut items: Vec<_> = items.into_iter().map(from_attributes).collect::<Result<_>>()?;
            for key in chunk {
                let has_key = |item: &Item| key.iter().all(|(name, value)| item.get(name) == Some(value));
                found.push(items.iter().position(has_key).map(|index| items.swap_remove(index)));
            }
        }
        Ok(found)
    }

    async fn scan(
        &self,
        table: &str,
        segment: Segment,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<SourceItem>> {
        let names = self.key_names(table).await?;
        let split = |n: u32| (segment.total > 1).then_some(n.cast_signed());
        let scan = (self.client.scan().table_name(table).consistent_read(true))
            .set_segment(split(segment.index))
            .set_total_segments(split(segment.total))
            .limit(i32::try_from(limit).unwrap_or(i32::MAX))
            .set_exclusive_start_key(aws::from_cursor(cursor)?);
        let reply = scan.send().await.map_err(|failure| aws::read_error(table, &failure))?;
        let items = reply.items.into_iter().flatten().map(|item| {
            SourceItem::new(from_attributes(item)?, &names)
                .ok_or_else(|| Error::input("a scanned item lacks its key"))
        });
        Ok(Page { items: items.collect::<Result<_>>()?, next: aws::to_cursor(reply.last_evaluated_key)? })
    }
}
