use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use rusqlite::{CachedStatement, Connection, OptionalExtension, TransactionBehavior, params};

use super::{
    Action, Address, Commit, Expect, Limits, Page, Range, Record, Space, Store, Token, Write, plain,
};
use crate::sqlite::Database;
use crate::value::json::without_nul;
use crate::{Column, Error, Exposure, Result};

const PAGE: usize = 1000;
/// A page also ends at about this size, so that large records cannot fill memory.
const PAGE_BYTES: usize = 4 << 20;

type Records = Vec<(Address, Arc<Record>)>;

/// Records lie in the order they were made, apart from their keys. An item's changes come close
/// together in a feed, so a batch then touches a few pages, and not one for each item.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS rowfold_rows (
        pk TEXT NOT NULL, sk TEXT NOT NULL, token INTEGER NOT NULL DEFAULT 0, owner TEXT NOT NULL,
        columns TEXT, meta BLOB NOT NULL DEFAULT x'', id INTEGER PRIMARY KEY, UNIQUE (pk, sk)
    );
    CREATE INDEX IF NOT EXISTS rowfold_rows_by_owner ON rowfold_rows (owner);
    CREATE TABLE IF NOT EXISTS rowfold_state (
        pk TEXT NOT NULL, sk TEXT NOT NULL, token INTEGER NOT NULL DEFAULT 0, owner TEXT NOT NULL,
        columns TEXT, meta BLOB NOT NULL DEFAULT x'', id INTEGER PRIMARY KEY, UNIQUE (pk, sk)
    )";

/// A statement for the table of a space.
macro_rules! sql {
    ($space:expr, $before:literal, $after:literal) => {
        match $space {
            Space::Rows => concat!($before, " rowfold_rows ", $after),
            Space::State => concat!($before, " rowfold_state ", $after),
        }
    };
}

/// A store in one SQLite file: `sqlite:PATH`. Each projection is a SQL view of its name.
pub struct SqliteStore {
    database: Database,
    holds_commits: AtomicBool,
}

impl SqliteStore {
    /// Opens the file, or creates it. The tables are made by [`provision`](Store::provision).
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(path.as_ref(), true)
    }

    pub(crate) fn open_with(path: &Path, create: bool) -> Result<Self> {
        Ok(Self { database: Database::open(path, create)?, holds_commits: false.into() })
    }

    /// From now on, commits become durable and visible to others only at [`flush`](Self::flush).
    /// That suits only a writer that acknowledges nothing, and can start over after a crash.
    #[cfg(feature = "cli")]
    pub(crate) fn hold_commits(&self) -> Result<()> {
        self.holds_commits.store(true, Relaxed);
        self.database.with(|connection| connection.execute_batch("PRAGMA temp_store = MEMORY"))
    }

    #[cfg(feature = "cli")]
    pub(crate) fn flush(&self) -> Result<()> {
        self.database.with(|connection| {
            if connection.is_autocommit() { Ok(()) } else { connection.execute_batch("COMMIT") }
        })
    }

    /// A page of records, with the id of the last if the page is full. A bare parameter after `LIMIT` would have
    /// SQLite compile the statement again for each call, so callers add 0 to it.
    fn select(
        &self,
        space: Space,
        sql: &str,
        arguments: impl rusqlite::Params,
    ) -> Result<(Records, Option<i64>)> {
        self.database.with(|connection| {
            let mut statement = connection.prepare_cached(sql)?;
            let (mut rows, mut records, mut bytes) = (statement.query(arguments)?, Records::new(), 0);
            while let Some(row) = rows.next()? {
                let address = Address::new(space, row.get_ref(4)?.as_str()?, row.get_ref(5)?.as_str()?);
                let record = decode(row)?;
                bytes += record.size(&address);
                records.push((address, record));
                if records.len() == PAGE || bytes >= PAGE_BYTES {
                    return Ok((records, Some(row.get(6)?)));
                }
            }
            Ok((records, None))
        })
    }
}

fn decode(row: &rusqlite::Row<'_>) -> rusqlite::Result<Arc<Record>> {
    let (columns, meta) =
        (row.get_ref(2)?.as_bytes_or_null(), row.get_ref(3)?.as_bytes().unwrap_or_default());
    let (columns, meta) = columns.map(|columns| plain::decode(columns, meta)).unwrap_or_default();
    let token = Token(row.get::<_, i64>(0)?.cast_unsigned());
    Ok(Arc::new(Record { token, owner: row.get_ref(1)?.as_str()?.into(), columns, meta }))
}

/// Keeps the last statement at hand, since looking one up costs about as much as running it.
struct Statements<'a> {
    connection: &'a Connection,
    prepared: Vec<(&'static str, CachedStatement<'a>)>,
}

impl<'a> Statements<'a> {
    fn new(connection: &'a Connection) -> Self {
        Self { connection, prepared: Vec::new() }
    }

    fn prepare(&mut self, sql: &'static str) -> rusqlite::Result<&mut CachedStatement<'a>> {
        let index = self.prepared.iter().position(|(known, _)| *known == sql).unwrap_or(self.prepared.len());
        if index == self.prepared.len() {
            self.prepared.push((sql, self.connection.prepare_cached(sql)?));
        }
        Ok(&mut self.prepared[index].1)
    }

    fn get(&mut self, Address { space, pk, sk }: &Address) -> rusqlite::Result<Option<Arc<Record>>> {
        let sql = sql!(space, "SELECT token, owner, columns, meta FROM", "WHERE pk = ?1 AND sk = ?2");
        self.prepare(sql)?.query_row([&**pk, sk], decode).optional()
    }

    /// Gives false, and writes nothing, if the condition fails.
    fn write(
        &mut self,
        Write { address, expect, action }: &Write,
        meta: &mut Vec<u8>,
    ) -> rusqlite::Result<bool> {
        let (space, pk, sk) = (address.space, &*address.pk, &*address.sk);
        let Action::Put(record) = action else {
            let holds = *expect == Expect::Anything || expect.holds(self.get(address)?.as_deref());
            if holds && matches!(action, Action::Delete) {
                self.prepare(sql!(space, "DELETE FROM", "WHERE pk = ?1 AND sk = ?2"))?.execute([pk, sk])?;
            }
            return Ok(holds);
        };
        let (columns, token, owner) =
            (plain::encode(record, meta), record.token.0.cast_signed(), &*record.owner);
        let changed = match expect {
            Expect::Token(old) => {
                let sql = sql!(
                    space,
                    "UPDATE",
                    "SET token = ?3, owner = ?4, columns = ?5, meta = ?6 WHERE pk = ?1 AND sk = ?2 AND token = ?7"
                );
                self.prepare(sql)?.execute(params![
                    pk,
                    sk,
                    token,
                    owner,
                    columns,
                    &*meta,
                    old.0.cast_signed()
                ])?
            }
            Expect::Absent | Expect::Anything => {
                let sql = match expect {
                    Expect::Absent => {
                        sql!(space, "INSERT OR IGNORE INTO", "VALUES (?1, ?2, ?3, ?4, ?5, ?6, NULL)")
                    }
                    _ => sql!(
                        space,
                        "INSERT INTO",
                        "VALUES (?1, ?2, ?3, ?4, ?5, ?6, NULL) ON CONFLICT DO UPDATE SET token = ?3, owner = ?4, columns = ?5, meta = ?6"
                    ),
                };
                self.prepare(sql)?.execute(params![pk, sk, token, owner, columns, &*meta])?
            }
        };
        Ok(changed == 1)
    }
}

/// After a conflict, the caller must roll back.
fn write_all(connection: &Connection, writes: &[Write]) -> rusqlite::Result<Commit> {
    let (mut statements, mut conflicts, mut meta) = (Statements::new(connection), Vec::new(), Vec::new());
    for (index, write) in writes.iter().enumerate() {
        if !statements.write(write, &mut meta)? {
            conflicts.push((index, statements.get(&write.address)?.into()));
        }
    }
    Ok(if conflicts.is_empty() { Commit::Done } else { Commit::Conflict(conflicts) })
}

fn quote(text: &str, mark: char) -> String {
    format!("{mark}{}{mark}", text.replace(mark, &format!("{mark}{mark}")))
}

fn view_sql(Exposure { name: projection, columns, .. }: &Exposure) -> String {
    let column = |Column { name, .. }: &Column| match name
        .chars()
        .any(|c| c == '"' || c == '\\' || c.is_control())
    {
        false => format!(
            "json_extract(columns, {}) AS {}",
            quote(&format!("$.\"{name}\""), '\''),
            quote(name, '"')
        ),
        // No JSON path can spell such a name.
        true => {
            let bytes: String = without_nul(name).bytes().map(|byte| format!("{byte:02x}")).collect();
            let alias = quote(&name.replace('\0', ""), '"');
            format!("(SELECT value FROM json_each(columns) WHERE key = CAST(x'{bytes}' AS TEXT)) AS {alias}")
        }
    };
    let list = columns
        .as_ref()
        .map_or("columns AS item".into(), |names| names.iter().map(column).collect::<Vec<_>>().join(", "));
    let (name, owner) = (quote(projection, '"'), quote(projection, '\''));
    format!(
        "CREATE VIEW {name} AS SELECT {list} FROM rowfold_rows WHERE owner = {owner} AND columns IS NOT NULL"
    )
}

/// Replaces or drops a projection's view. Gives false if the name is something of the user's own.
fn set_view(connection: &mut Connection, name: &str, wanted: Option<&str>) -> rusqlite::Result<bool> {
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let find = "SELECT coalesce(sql, '') FROM sqlite_schema WHERE name = ?1 COLLATE NOCASE";
    let existing: Option<String> = transaction.query_row(find, [name], |row| row.get(0)).optional()?;
    if existing.as_deref() == wanted {
        return Ok(true);
    }
    if let Some(existing) = existing {
        if !existing.contains(&format!("FROM rowfold_rows WHERE owner = {}", quote(name, '\''))) {
            return Ok(false);
        }
        transaction.execute(&format!("DROP VIEW {}", quote(name, '"')), [])?;
    }
    wanted.map(|sql| transaction.execute(sql, [])).transpose()?;
    transaction.commit().map(|()| true)
}

#[async_trait]
impl Store for SqliteStore {
    fn limits(&self) -> Limits {
        Limits::BULK
    }

    fn commits_appear_whole(&self) -> bool {
        true
    }

    async fn provision(&self) -> Result<()> {
        self.database.provision(SCHEMA)
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        self.database.with(|connection| {
            let snapshot = connection.savepoint()?;
            let mut statements = Statements::new(&snapshot);
            addresses.iter().map(|address| statements.get(address)).collect()
        })
    }

    async fn range(
        &self,
        Range { space, pk, after, descending, limit }: &Range,
    ) -> Result<Vec<(Address, Arc<Record>)>> {
        let limit = i64::try_from(*limit).unwrap_or(i64::MAX);
        // A blob sorts above all text.
        let sql = match descending {
            true => sql!(
                space,
                "SELECT token, owner, columns, meta, pk, sk, id FROM",
                "WHERE pk = ?1 AND sk < coalesce(?2, x'') ORDER BY sk DESC LIMIT ?3 + 0"
            ),
            false => sql!(
                space,
                "SELECT token, owner, columns, meta, pk, sk, id FROM",
                "WHERE pk = ?1 AND sk > coalesce(?2, '') ORDER BY sk LIMIT ?3 + 0"
            ),
        };
        self.select(*space, sql, params![&**pk, after.as_deref(), limit]).map(|(records, _)| records)
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        let after: i64 = cursor.map_or(Ok(0), str::parse).map_err(Error::misuse)?;
        let sql = sql!(
            space,
            "SELECT token, owner, columns, meta, pk, sk, id FROM",
            "WHERE owner = ?1 AND id > ?2 ORDER BY id LIMIT ?3 + 0"
        );
        let (items, last_id) = self.select(space, sql, params![owner, after, PAGE])?;
        Ok(Page { next: last_id.map(|id| id.to_string()), items })
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        self.database.with(|connection| {
            if !self.holds_commits.load(Relaxed) {
                let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
                let outcome = write_all(&transaction, writes)?;
                return if outcome == Commit::Done {
                    transaction.commit().map(|()| outcome)
                } else {
                    Ok(outcome)
                };
            }
            if connection.is_autocommit() {
                connection.execute_batch("BEGIN IMMEDIATE")?;
            }
            let savepoint = connection.savepoint()?;
            let outcome = write_all(&savepoint, writes)?;
            if outcome == Commit::Done { savepoint.commit().map(|()| outcome) } else { Ok(outcome) }
        })
    }

    async fn expose(&self, exposure: &Exposure) -> Result<()> {
        let projection = &exposure.name;
        match self.database.with(|connection| set_view(connection, projection, Some(&view_sql(exposure))))? {
            true => Ok(()),
            false => Err(Error::misuse(format_args!(
                "the SQLite file already has a table or view named `{projection}`; rename the projection"
            ))),
        }
    }

    async fn scrub(&self) -> Result<()> {
        let is_blocked = self.database.with(|connection| {
            connection.execute_batch("VACUUM")?;
            connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))
        })?;
        if is_blocked {
            Err(Error::unavailable("a reader keeps SQLite's log from being emptied"))
        } else {
            Ok(())
        }
    }

    async fn withdraw(&self, projection: &str) -> Result<()> {
        self.database.with(|connection| set_view(connection, projection, None)).map(drop)
    }
}
