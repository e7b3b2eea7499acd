//! Sorts the driver's errors into ours, and reads the fields of a reply.

use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use crate::{Error, ErrorKind, Result};

pub(crate) fn only(rows: &[Row]) -> Result<&Row> {
    rows.first().ok_or_else(|| Error::damaged("a table of rowfold's in Postgres has lost its one row"))
}

pub(crate) fn field<'a, T: tokio_postgres::types::FromSql<'a>>(row: &'a Row, index: usize) -> Result<T> {
    row.try_get(index).map_err(|error| {
        Error::misuse(format_args!("a table of rowfold's in Postgres has been altered: {error}"))
    })
}

/// A server's `DETAIL` is left out, since it quotes rows.
pub(crate) fn sort(error: tokio_postgres::Error) -> Error {
    let Some(server) = error.as_db_error() else {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let causes = causes.map(ToString::to_string).collect::<Vec<_>>().join(": ");
        let is_setup = ["certificate", "not support TLS", "password", "configuration", "serializing"]
            .iter()
            .any(|word| causes.contains(word));
        return Error::new(
            if is_setup { ErrorKind::Misuse } else { ErrorKind::Unavailable },
            format_args!("Postgres: {causes}"),
        );
    };
    let kind = match server.code() {
        &SqlState::UNDEFINED_TABLE | &SqlState::INVALID_SCHEMA_NAME => {
            return Error::misuse(format_args!(
                "Postgres: {}; check the URL and its schema, or run `init`",
                server.message()
            ));
        }
        &SqlState::PROGRAM_LIMIT_EXCEEDED => ErrorKind::TooLarge,
        &SqlState::LOCK_NOT_AVAILABLE | &SqlState::READ_ONLY_SQL_TRANSACTION => ErrorKind::Unavailable,
        state if ["08", "40", "53", "57", "58"].iter().any(|class| state.code().starts_with(class)) => {
            ErrorKind::Unavailable
        }
        _ => ErrorKind::Misuse,
    };
    Error::new(kind, format_args!("Postgres: {}", server.message()))
}
