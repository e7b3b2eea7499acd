//! One view `v` of a table `t`, and workers that each have a process of their own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use rowfold::source::{SourceItem, SourceTables};
use rowfold::store::{Page, Segment};
use rowfold::{App, Engine, Input, Item, Result};
use serde_json::json;
use tokio::task::JoinHandle;

use super::store::Directed;

pub struct Cast {
    /// What workers are started with.
    pub sql: &'static str,
    pub store: Arc<Directed>,
    table: Arc<Table>,
    sequences: std::ops::RangeFrom<u64>,
}

/// Long enough for every worker to get as far as it can.
pub async fn let_them_run() {
    tokio::time::sleep(Duration::from_secs(2)).await;
}

impl Cast {
    pub fn new(sql: &'static str) -> Self {
        Self { sql, store: Arc::default(), table: Arc::default(), sequences: 1.. }
    }

    pub async fn engine(&self) -> Engine {
        let builder = Engine::builder(App::new().sql(self.sql).unwrap(), self.store.clone());
        builder.sources(self.table.clone()).start().await.unwrap()
    }

    /// Puts these items into the table, and gives the records of that.
    pub fn put(&mut self, items: impl IntoIterator<Item = Item>) -> Vec<Input> {
        items.into_iter().flat_map(|item| self.change(id_of(&item), Some(item))).collect()
    }

    pub fn delete(&mut self, ids: impl IntoIterator<Item: ToString>) -> Vec<Input> {
        ids.into_iter().flat_map(|id| self.change(id.to_string(), None)).collect()
    }

    fn change(&mut self, id: String, item: Option<Item>) -> Vec<Input> {
        let sequence = self.sequences.next().unwrap().to_string();
        let mut record = json!({ "eventName": "REMOVE", "dynamodb": { "Keys": { "id": { "S": id } }, "SequenceNumber": sequence } });
        if let Some(item) = &item {
            record["eventName"] = "MODIFY".into();
            record["dynamodb"]["NewImage"] = serde_json::from_str(&item.to_typed_json()).unwrap();
        }
        self.table.0.lock().unwrap().insert(id, item);
        Input::from_json(&record.to_string()).unwrap()
    }

    /// Starts a worker on these records, and lets it get as far as it can.
    pub async fn start(&self, records: Vec<Input>) -> JoinHandle<()> {
        let engine = self.engine().await;
        let worker = tokio::spawn(async move {
            engine.apply_batch(records).await.into_result().unwrap();
        });
        let_them_run().await;
        worker
    }

    pub async fn deliver(&self, records: Vec<Input>) {
        self.start(records).await.await.unwrap();
    }

    /// The column `x` of each row.
    pub async fn column(&self) -> Vec<String> {
        let rows = self.engine().await.rows("v").await.unwrap();
        rows.iter().map(|row| row.get("x").unwrap().to_string().replace('"', "")).collect()
    }
}

fn id_of(item: &Item) -> String {
    item.get("id").unwrap().as_str().unwrap().into()
}

#[derive(Default)]
struct Table(Mutex<BTreeMap<String, Option<Item>>>);

#[async_trait]
impl SourceTables for Table {
    async fn key_names(&self, _: &str) -> Result<Vec<String>> {
        Ok(vec!["id".into()])
    }

    async fn get(&self, _: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        Ok(keys.iter().map(|keys| self.0.lock().unwrap().get(&id_of(keys)).cloned().flatten()).collect())
    }

    async fn scan(&self, _: &str, segment: Segment, _: Option<&str>, _: usize) -> Result<Page<SourceItem>> {
        let table = self.0.lock().unwrap();
        let items = table.values().flatten().filter(|item| segment.holds(id_of(item).as_bytes()));
        Ok(Page {
            items: items.filter_map(|item| SourceItem::new(item.clone(), &["id"])).collect(),
            next: None,
        })
    }
}
