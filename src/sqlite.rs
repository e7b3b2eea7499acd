//! What the SQLite store and journal share: a connection, and the sorting of its errors.

use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OpenFlags};

use crate::{Error, ErrorKind, Result};

/// One connection. Calls block the task that makes them: they are local and short.
pub(crate) struct Database {
    connection: Mutex<Connection>,
    name: String,
}

impl Database {
    /// An empty path gives a private database on disk, which goes away when it is closed.
    pub fn open(path: &Path, create: bool) -> Result<Self> {
        let name = format!("sqlite:{}", path.display());
        if !create && !path.exists() {
            return Err(Error::misuse(format_args!(
                "there is no {name}; check the path, or run `init` or `replay` first"
            )));
        }
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_CREATE
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(path, flags).map_err(|error| sort(&name, &error))?;
        let database = Self { connection: Mutex::new(connection), name };
        database.with(|connection| {
            // SQLite's own waiting looks too seldom to get in between the commits of a busy writer.
            connection.busy_handler(Some(|tries| {
                std::thread::sleep(Duration::from_micros(500));
                tries < 20_000
            }))?;
            connection.execute_batch("PRAGMA cache_size = -32768; PRAGMA wal_autocheckpoint = 8000")
        })?;
        Ok(database)
    }

    /// Creates tables. Safe to run from two processes at once.
    pub fn provision(&self, schema: &str) -> Result<()> {
        // Changing the journal mode does not wait for a busy database as statements do.
        for _ in 0..100 {
            match self.with(|connection| connection.execute_batch("PRAGMA journal_mode = WAL")) {
                Err(error) if error.is_transient() => std::thread::sleep(Duration::from_millis(20)),
                _ => break,
            }
        }
        self.with(|connection| {
            let transaction =
                connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            transaction.execute_batch(schema)?;
            transaction.commit()
        })
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut connection = self.connection.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut connection).map_err(|error| sort(&self.name, &error))
    }
}

fn sort(name: &str, error: &rusqlite::Error) -> Error {
    let message = error.to_string();
    match error.sqlite_error_code() {
        Some(
            ErrorCode::DatabaseBusy
            | ErrorCode::DatabaseLocked
            | ErrorCode::FileLockingProtocolFailed
            | ErrorCode::DiskFull
            | ErrorCode::SystemIoFailure
            | ErrorCode::OutOfMemory,
        ) => Error::unavailable(format_args!("{name}: {message}")),
        _ if message.contains("no such table") => {
            Error::misuse(format_args!("{name} has no rowfold tables; check the path, or run `init`"))
        }
        _ => Error::new(ErrorKind::Misuse, format_args!("{name}: {message}")),
    }
}
