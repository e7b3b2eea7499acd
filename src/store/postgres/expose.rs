//! A projection's SQL view, and the indexes on the fields that it is queried by.

use super::PostgresStore;
use crate::postgres::{arguments, field};
use crate::value::json::without_nul;
use crate::value::stable_hash;
use crate::{Column, ColumnKind, Error, Exposure, Result};

/// Postgres cuts longer names short without a word.
const MAX_NAME: usize = 63;

/// Our views carry a comment, which tells them from the user's own, and says what they were made from.
const FIND: &str = "
    SELECT coalesce(obj_description(c.oid, 'pg_class'), '') FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE nspname = $1 AND relname = $2";

const DROP: &str = "
    SELECT format('DROP VIEW IF EXISTS %I.%I', $1, $2) UNION ALL
    SELECT format('DROP INDEX %I.%I', $1, indexname) FROM pg_indexes WHERE schemaname = $1 AND starts_with(indexname, $3)";

const CREATE_VIEW: &str = "
    SELECT format(
        'CREATE VIEW %1$I.%2$I AS SELECT %3$s FROM %1$I.rowfold_records WHERE is_row AND owner = %2$L AND columns IS NOT NULL;
         COMMENT ON VIEW %1$I.%2$I IS %4$L',
        $1, $2, string_agg(format(form || ' AS %1$I', name), ', ' ORDER BY n), $3
    ) FROM unnest($4, $5) WITH ORDINALITY AS listed (name, form, n)";

const CREATE_INDEXES: &str = "
    SELECT format('CREATE INDEX %I ON %I.rowfold_records %s WHERE is_row AND owner = %L', title, $1, format(form, name), $2)
    FROM unnest($3, $4, $5) AS listed (title, name, form)";

fn index_prefix(projection: &str) -> String {
    format!("rowfold_{:016x}_", stable_hash(projection.as_bytes()))
}

pub(super) fn index_name(projection: &str, field: &str) -> String {
    format!("{}{:016x}", index_prefix(projection), stable_hash(field.as_bytes()))
}

fn column_form(kind: ColumnKind) -> &'static str {
    match kind {
        ColumnKind::Number => {
            "CASE jsonb_typeof(columns -> %1$L) WHEN 'number' THEN (columns -> %1$L)::numeric END"
        }
        ColumnKind::Boolean => {
            "CASE jsonb_typeof(columns -> %1$L) WHEN 'boolean' THEN (columns -> %1$L)::boolean END"
        }
        ColumnKind::Nested => "nullif(columns -> %1$L, 'null')",
        ColumnKind::Text | ColumnKind::Unknown => "columns ->> %1$L",
    }
}

impl PostgresStore {
    /// Replaces or drops a projection's view and indexes.
    pub(super) async fn set_view(&self, name: &str, wanted: Option<&Exposure>) -> Result<()> {
        // The hash is of the `Debug` form. Renaming a field there has every view and index made anew.
        let comment =
            wanted.map(|wanted| format!("rowfold {:016x}", stable_hash(format!("{wanted:?}").as_bytes())));
        let place = || arguments![self.postgres.schema().to_owned(), name.to_owned()];
        let with = |more| place().into_iter().chain::<Vec<_>>(more).collect();
        let mut session = self.postgres.begin().await?;
        session
            .query("SELECT pg_advisory_xact_lock($1)", arguments![self.postgres.lock_for("provision")])
            .await?;
        let existing =
            session.query(FIND, place()).await?.first().map(|row| field::<String>(row, 0)).transpose()?;
        let is_foreign = existing.as_ref().is_some_and(|comment| !comment.starts_with("rowfold "));
        if existing == comment || (is_foreign && wanted.is_none()) {
            return session.commit().await;
        }
        if is_foreign {
            return Err(Error::misuse(format_args!(
                "the schema already has a table or view named `{name}`; rename the projection"
            )));
        }
        session.run_generated(DROP, with(arguments![index_prefix(name)])).await?;
        let Some(Exposure { columns, queried_by, .. }) = wanted else { return session.commit().await };

        if let Some(long) = columns.iter().flatten().find(|column| column.name.len() > MAX_NAME) {
            return Err(Error::misuse(format_args!(
                "`{name}`: Postgres takes {MAX_NAME} bytes for a column's name; shorten `{}`",
                long.name
            )));
        }
        let listed = |Column { name, kind, .. }: &Column| (without_nul(name), column_form(*kind).to_owned());
        let (names, forms): (Vec<_>, Vec<_>) = match columns {
            Some(columns) => columns.iter().map(listed).collect(),
            None => (vec!["item".into()], vec!["columns".into()]),
        };
        session.run_generated(CREATE_VIEW, with(arguments![comment, names, forms])).await?;

        let index = |Column { name: field, kind, .. }: &Column| {
            let form = if *kind == ColumnKind::Nested {
                "USING gin ((columns -> %L))"
            } else {
                "((nullif(columns -> %L, 'null')))"
            };
            (index_name(name, field), without_nul(field), form.to_owned())
        };
        let (titles, fields, forms): (Vec<_>, Vec<_>, Vec<_>) = queried_by.iter().map(index).collect();
        session.run_generated(CREATE_INDEXES, with(arguments![titles, fields, forms])).await?;
        session.commit().await
    }
}
