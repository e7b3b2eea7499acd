use std::ops::RangeInclusive;
use std::path::Path;

use async_trait::async_trait;
use rusqlite::{OptionalExtension, TransactionBehavior, params};

use super::{Append, Head, Journal, receipt_is_taken, wrong_version};
use crate::sqlite::Database;
use crate::store::Page;
use crate::{Error, Event, Item, Layout, Result, StreamId, Value};

const PAGE: usize = 1000;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS rowfold_events (
        stream TEXT NOT NULL, version INTEGER NOT NULL, type TEXT NOT NULL, at TEXT, body TEXT NOT NULL,
        PRIMARY KEY (stream, version)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS rowfold_receipts (key TEXT PRIMARY KEY, body BLOB NOT NULL) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS rowfold_journal (format INTEGER NOT NULL);
    INSERT INTO rowfold_journal SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM rowfold_journal)";

/// A journal in one SQLite file: `sqlite:PATH`. It can share the file with a store.
pub struct SqliteJournal {
    database: Database,
    first_version: u64,
}

impl SqliteJournal {
    /// Opens the file, or creates it. Streams start at the layout's first version.
    pub fn open(path: impl AsRef<Path>, layout: &Layout) -> Result<Self> {
        Self::open_with(path.as_ref(), layout, true)
    }

    pub(crate) fn open_with(path: &Path, layout: &Layout, create: bool) -> Result<Self> {
        let database = Database::open(path, create)?;
        let format = database.with(|connection| match connection.table_exists(None, "rowfold_journal")? {
            true => connection.query_row("SELECT max(format) FROM rowfold_journal", [], |row| row.get(0)),
            false => Ok(None),
        });
        format?.map_or(Ok(()), super::check_format)?;
        Ok(Self { database, first_version: layout.first_version })
    }
}

/// The body is DynamoDB's JSON for `data`, `meta` and the details, which keeps every type exact.
fn decode(stream: &StreamId, row: &rusqlite::Row<'_>) -> rusqlite::Result<Event> {
    let mut event = Event::new(stream.clone(), row.get(0)?, row.get_ref(1)?.as_str()?, Value::Null);
    event.at = row.get::<_, Option<String>>(2)?.and_then(|at| at.parse().ok());
    match Item::from_typed_json(row.get_ref(3)?.as_str()?) {
        Err(error) => {
            event.defect = Some(Error::poison(format_args!("the stored event cannot be read: {error}")))
        }
        Ok(mut body) => {
            event.read_details(&body);
            event.data = body.remove("data").unwrap_or_default();
            if let Some(Value::Map(meta)) = body.remove("meta") {
                event.meta = meta;
            }
        }
    }
    Ok(event)
}

fn last_version(connection: &rusqlite::Connection, stream: &StreamId) -> rusqlite::Result<Option<u64>> {
    let sql = "SELECT max(version) FROM rowfold_events WHERE stream = ?1";
    connection.prepare_cached(sql)?.query_row([stream.to_string()], |row| row.get(0))
}

fn write_each(connection: &rusqlite::Connection, sql: &str, events: &[Event]) -> rusqlite::Result<()> {
    for event @ Event { stream, version, event_type, data, meta, at, .. } in events {
        let mut body = Item::new().with("data", data.clone()).with("meta", meta.clone());
        event.write_details(&mut body);
        let values = params![
            stream.to_string(),
            version,
            &**event_type,
            at.map(|at| at.to_string()),
            body.to_typed_json()
        ];
        connection.prepare_cached(sql)?.execute(values)?;
    }
    Ok(())
}

#[async_trait]
impl Journal for SqliteJournal {
    async fn provision(&self) -> Result<()> {
        self.database.provision(SCHEMA)
    }

    async fn read(
        &self,
        stream: &StreamId,
        versions: RangeInclusive<u64>,
        limit: usize,
    ) -> Result<Vec<Event>> {
        let sql = "SELECT version, type, at, body FROM rowfold_events
                   WHERE stream = ?1 AND version BETWEEN ?2 AND ?3 ORDER BY version LIMIT ?4";
        let [from, to, limit] =
            [*versions.start(), *versions.end(), limit as u64].map(|n| i64::try_from(n).unwrap_or(i64::MAX));
        self.database.with(|connection| {
            let arguments = params![stream.to_string(), from, to, limit];
            connection.prepare_cached(sql)?.query_map(arguments, |row| decode(stream, row))?.collect()
        })
    }

    async fn last_version(&self, stream: &StreamId) -> Result<Option<u64>> {
        self.database.with(|connection| last_version(connection, stream))
    }

    async fn receipt(&self, key: &str) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT body FROM rowfold_receipts WHERE key = ?1";
        self.database
            .with(|connection| connection.prepare_cached(sql)?.query_row([key], |row| row.get(0)).optional())
    }

    async fn commit(&self, append: &Append<'_>) -> Result<()> {
        let heads = append.heads(self.first_version)?;
        self.database.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for Head { stream, next, .. } in heads {
                if next != last_version(&transaction, stream)?.map_or(self.first_version, |last| last + 1) {
                    return Ok(Err(wrong_version(stream, next)));
                }
            }
            if let Some(receipt) = append.receipt
                && transaction.execute("INSERT OR IGNORE INTO rowfold_receipts VALUES (?1, ?2)", receipt)?
                    == 0
            {
                return Ok(Err(receipt_is_taken()));
            }
            write_each(
                &transaction,
                "INSERT INTO rowfold_events VALUES (?1, ?2, ?3, ?4, ?5)",
                append.events,
            )?;
            transaction.commit().map(Ok)
        })?
    }

    async fn rewrite(&self, events: &[Event]) -> Result<()> {
        self.database.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            write_each(
                &transaction,
                "UPDATE rowfold_events SET type = ?3, at = ?4, body = ?5 WHERE stream = ?1 AND version = ?2",
                events,
            )?;
            transaction.commit()
        })
    }

    async fn streams(&self, cursor: Option<&str>) -> Result<Page<StreamId>> {
        let sql = "SELECT DISTINCT stream FROM rowfold_events WHERE stream > ?1 ORDER BY stream LIMIT ?2";
        let names: Vec<String> = self.database.with(|connection| {
            connection
                .prepare_cached(sql)?
                .query_map(params![cursor.unwrap_or(""), PAGE], |row| row.get(0))?
                .collect()
        })?;
        let next = names.last().filter(|_| names.len() == PAGE).cloned();
        Ok(Page { items: names.iter().map(|name| name.parse()).collect::<Result<_>>()?, next })
    }
}
