//! An engine for trying views out. Its store is in memory, and it has no way to reach a queue or a bus.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::warnings::of_an_unread_table;
use crate::feed::{Position, StreamName};
use crate::registry::Role;
use crate::source::SourceItem;
use crate::store::{MemoryStore, MeteredStore};
use crate::time::{self, Timestamp};
use crate::{App, Change, ChangeKind, Engine, Error, Input, Item, OnPoison, Result, Text, Value};

const BATCH: usize = 1000;

pub(super) struct Scratch {
    pub engine: Arc<Engine>,
    pub store: Arc<MeteredStore>,
}

impl Scratch {
    /// `sources` bind tables to their real names. With `now`, the system's clock is not used.
    pub async fn start(app: App, sources: &[(String, String)], now: Option<Timestamp>) -> Result<Self> {
        let store = Arc::new(MeteredStore::new(Arc::new(MemoryStore::new())));
        let mut builder = Engine::builder(app, store.clone()).on_poison(OnPoison::Park);
        builder = sources.iter().fold(builder, |builder, (name, real_name)| builder.bind(name, real_name));
        builder = now.into_iter().fold(builder, |builder, now| builder.clock(move || now));
        builder.role = Role::Replay;
        Ok(Self { engine: builder.start().await?.into(), store })
    }

    /// Applies inputs at the present time, and gives a warning for each table of theirs that no view reads. The
    /// store's bill is then theirs alone.
    pub async fn run(&self, inputs: &[Input]) -> Result<Vec<String>> {
        let mut unread = BTreeMap::<_, u64>::new();
        self.engine.advance_clock(self.engine.records.env.now()).await?;
        self.store.take_bill();
        for batch in inputs.chunks(BATCH) {
            for (table, count) in self.engine.apply_batch(batch.iter().cloned()).await.unread_tables {
                *unread.entry(table).or_default() += count;
            }
            // Memory never keeps a task waiting, so the page would get no turn.
            tokio::task::yield_now().await;
        }
        Ok(unread.iter().map(|(table, count)| of_an_unread_table(table, *count)).collect())
    }

    /// Refuses a table that no view reads.
    pub fn check_table(&self, table: &str) -> Result<()> {
        let tables = Vec::from_iter(self.engine.app.tables().into_iter().map(Text::as_str));
        match tables.contains(&table) {
            true => Ok(()),
            false => Err(Error::input(format_args!(
                "no view reads `{table}`; the views read: {}",
                tables.join(", ")
            ))),
        }
    }

    /// The names in the table's `PRIMARY KEY`.
    pub fn declared_key(&self, table: &str) -> Option<Vec<Text>> {
        let mut stages = self.engine.app.views.iter().filter(|stage| stage.table == table);
        stages.find_map(|stage| stage.declaration.as_ref()?.key.clone())
    }

    /// The record that a stream would have. A higher `sequence` is a later change.
    pub fn change(
        &self,
        (table, key): (&str, &[Text]),
        (kind, item): (ChangeKind, Item),
        (sequence, made): (u64, Option<Timestamp>),
    ) -> Result<Change> {
        let is_a_key =
            |value: &Value| matches!(value, Value::String(_) | Value::Number(_) | Value::Binary(_));
        let found =
            SourceItem::new(item, key).filter(|found| found.keys.iter().all(|(_, value)| is_a_key(value)));
        let SourceItem { keys, item } = found.ok_or_else(|| {
            Error::input(format_args!(
                "an item of `{table}` needs a string or a number for each of: {}",
                key.join(", ")
            ))
        })?;
        Ok(Change {
            table: Some(self.engine.router.real_name(table).into()),
            kind,
            keys,
            image: (kind != ChangeKind::Remove).then_some(item),
            position: Position::in_stream(
                StreamName::default(),
                &sequence.to_string(),
                made.map(time::micros),
            )?,
        })
    }
}
