mod commit;
mod get;
mod item;

use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::{ConsumedCapacity, ReturnConsumedCapacity};

use self::item::{Form, OWNER, text};
use super::{Address, Commit, Limits, Page, Range, Record, Space, Store, Units, Write};
use crate::aws::{self, Attributes};
use crate::{App, Error, Result, RowLayout};

/// A store in two DynamoDB tables: `dynamodb://T` keeps rows in `T` and the rest in `T-state`.
pub struct DynamoDbStore {
    client: Client,
    /// For making the tables, which the engine does not retry.
    retrying_client: Client,
    rows: String,
    state: String,
    row_layout: Option<RowLayout>,
    consumed: Mutex<Units>,
}

/// The table that holds the state of the store whose rows are in `rows`.
pub(crate) fn state_table(rows: &str) -> String {
    format!("{rows}-state")
}

impl DynamoDbStore {
    /// A store in `table` and `table-state`. Give the client timeouts: the SDK sets none.
    pub fn new(client: Client, table: &str) -> Self {
        Self {
            client: aws::without_retries(&client),
            retrying_client: client,
            rows: table.into(),
            state: state_table(table),
            row_layout: None,
            consumed: Mutex::default(),
        }
    }

    /// Like [`new`](Self::new), for an app that may have a [row layout](App::row_layout). `table` is then yours, and
    /// [`provision`](Store::provision) makes only `table-state`.
    pub fn for_app(client: Client, table: &str, app: &App) -> Self {
        Self { row_layout: app.row_layout.clone(), ..Self::new(client, table) }
    }

    pub(crate) fn row_layout(&self) -> Option<&RowLayout> {
        self.row_layout.as_ref()
    }

    fn form(&self, space: Space) -> Form<'_> {
        Form { space, layout: self.row_layout().filter(|_| space == Space::Rows) }
    }

    fn table(&self, space: Space) -> &str {
        match space {
            Space::Rows => &self.rows,
            Space::State => &self.state,
        }
    }

    fn count(&self, read: f64, write: f64) {
        let mut consumed = self.consumed.lock().unwrap_or_else(PoisonError::into_inner);
        consumed.read += read;
        consumed.write += write;
    }

    fn found(
        &self,
        space: Space,
        items: Option<Vec<Attributes>>,
        used: Option<ConsumedCapacity>,
    ) -> Result<Vec<(Address, Arc<Record>)>> {
        self.count(used.and_then(|used| used.capacity_units).unwrap_or(0.0), 0.0);
        items.into_iter().flatten().map(|item| self.form(space).decode(item)).collect()
    }

    fn both_tables(&self) -> String {
        format!("{}` or `{}", self.rows, self.state)
    }
}

#[async_trait]
impl Store for DynamoDbStore {
    fn limits(&self) -> Limits {
        Limits::DYNAMODB
    }

    async fn provision(&self) -> Result<()> {
        let ensure = |table| aws::ensure_table(&self.retrying_client, table, ("pk", "sk", false), false);
        if let Some(RowLayout { partition_key, sort_key, has_number_sort_key, .. }) = &self.row_layout {
            if aws::describe(&self.retrying_client, &self.rows).await?.is_none() {
                return Err(Error::misuse(format_args!(
                    "there is no table `{}`; a row layout is for a table of yours, so create that first",
                    self.rows
                )));
            }
            // It exists, so this only compares its keys.
            let keys = (&**partition_key, &**sort_key, *has_number_sort_key);
            aws::ensure_table(&self.retrying_client, &self.rows, keys, false).await?;
            return ensure(&self.state).await;
        }
        tokio::try_join!(ensure(&self.rows), ensure(&self.state)).map(drop)
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        let (mut records, mut unread) = (vec![None; addresses.len()], Vec::from_iter(0..addresses.len()));
        while !unread.is_empty() {
            let asked: Vec<_> = unread.iter().map(|index| addresses[*index].clone()).collect();
            for (index, record) in self.read_some(&asked).await? {
                records[unread[index]] = Some(record);
            }
            unread.retain(|index| records[*index].is_none());
        }
        Ok(records.into_iter().flatten().collect())
    }

    async fn get_some(&self, addresses: &[Address]) -> Result<Vec<(usize, Option<Arc<Record>>)>> {
        self.read_some(addresses).await
    }

    async fn get_committed(&self, addresses: &[Address]) -> Result<Option<Vec<Option<Arc<Record>>>>> {
        self.read_committed(addresses).await
    }

    async fn range(&self, range: &Range) -> Result<Vec<(Address, Arc<Record>)>> {
        let table = self.table(range.space);
        let start = range
            .after
            .as_ref()
            .map(|sk| self.form(range.space).key(&Address::new(range.space, range.pk.clone(), sk.clone())));
        let mut query = (self.client.query().table_name(table).consistent_read(true))
            .key_condition_expression("#pk = :pk")
            .expression_attribute_names("#pk", self.form(range.space).key_names().0)
            .expression_attribute_values(":pk", text(&range.pk))
            .scan_index_forward(!range.descending)
            .limit(i32::try_from(range.limit).unwrap_or(i32::MAX))
            .return_consumed_capacity(ReturnConsumedCapacity::Total)
            .set_exclusive_start_key(start);
        loop {
            let reply = query.clone().send().await.map_err(|failure| aws::read_error(table, &failure))?;
            let records = self.found(range.space, reply.items, reply.consumed_capacity)?;
            if !records.is_empty() || reply.last_evaluated_key.is_none() {
                return Ok(records);
            }
            query = query.set_exclusive_start_key(reply.last_evaluated_key);
        }
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        self.list_some(space, owner, cursor, usize::MAX).await
    }

    async fn list_some(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        let table = self.table(space);
        let scan = (self.client.scan().table_name(table).consistent_read(true))
            .filter_expression(self.form(space).listing_filter())
            .expression_attribute_names("#owner", OWNER)
            .expression_attribute_values(":owner", text(owner))
            .set_limit(i32::try_from(limit).ok())
            .return_consumed_capacity(ReturnConsumedCapacity::Total)
            .set_exclusive_start_key(aws::from_cursor(cursor)?);
        let reply = scan.send().await.map_err(|failure| aws::read_error(table, &failure))?;
        let mut items = self.found(space, reply.items, reply.consumed_capacity)?;
        items.retain(|(_, record)| record.owner == owner);
        Ok(Page { items, next: aws::to_cursor(reply.last_evaluated_key)? })
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        self.write(writes).await
    }

    fn consumed(&self) -> Units {
        *self.consumed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
