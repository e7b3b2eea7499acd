//! A projection's SQL view, and the indexes on the fields that it is queried by.

use super::PostgresStore;
use crate::postgres::{Argument, arguments, escape, field, only};
use crate::value::json::without_nul;
use crate::value::stable_hash;
use crate::{Column, ColumnKind, Error, Exposure, Result};

/// Postgres cuts longer names short without a word.
const MAX_NAME: usize = 63;

/// Our views carry a comment, which tells them from the user's own, and says what they were made from.
const FIND: &str = "
    SELECT coalesce(obj_description(c.oid, 'pg_class'), '') FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
    WHERE nspname = $1 AND relname = $2";

const HAS_ONLY_NUMBERS: &str = "
    SELECT coalesce(bool_and(kind = 'number'), false) FROM (
        SELECT jsonb_typeof(columns -> $2) AS kind FROM {s}.rowfold_records
        WHERE is_row AND owner = $1 AND jsonb_typeof(columns -> $2) <> 'null' ORDER BY pk, sk LIMIT 1000
    ) AS first";

/// Whether others depend on a view, which cannot be dropped then, and its columns' names and types.
const USE: &str = "
    SELECT EXISTS (
            SELECT FROM pg_depend WHERE deptype = 'n' AND refobjid IN (view.oid, reltype)
                AND objid NOT IN (SELECT oid FROM pg_rewrite WHERE ev_class = view.oid)
        ), ARRAY(SELECT attname::text FROM pg_attribute WHERE attrelid = view.oid AND attnum > 0 ORDER BY attnum),
        ARRAY(SELECT atttypid::regtype::text FROM pg_attribute WHERE attrelid = view.oid AND attnum > 0 ORDER BY attnum)
    FROM pg_class AS view WHERE oid = format('%I.%I', $1, $2)::regclass";

/// The statements that give a new view the grants of the one that it replaces.
const GRANTS: &str = "
    SELECT format(
        'GRANT %s ON %I.%I TO %s %s', privilege_type, $1, $2,
        CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END
    ) FROM pg_class, aclexplode(relacl) WHERE oid = to_regclass(format('%I.%I', $1, $2))";

const DROP_VIEW: &str = "SELECT format('DROP VIEW IF EXISTS %I.%I', $1, $2)";

const DROP_INDEXES: &str = "
    SELECT format('DROP INDEX %I.%I', $1, indexname) FROM pg_indexes WHERE schemaname = $1 AND starts_with(indexname, $2)";

const CREATE_VIEW: &str = "
    SELECT format(
        'CREATE OR REPLACE VIEW %1$I.%2$I AS SELECT %3$s FROM %1$I.rowfold_records WHERE is_row AND owner = %2$L AND columns IS NOT NULL;
         COMMENT ON VIEW %1$I.%2$I IS %4$L',
        $1, $2, string_agg(format(form || ' AS %1$I', name), ', ' ORDER BY n), $3
    ) FROM unnest($4, $5) WITH ORDINALITY AS listed (name, form, n)";

const CREATE_INDEXES: &str = "
    SELECT format('CREATE INDEX IF NOT EXISTS %I ON %I.rowfold_records %s WHERE is_row AND owner = %L', title, $1, format(form, name), $2)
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
        // Postgres has no year 0.
        ColumnKind::Time => {
            "CASE WHEN columns ->> %1$L >= '0001' COLLATE \"C\" THEN (columns ->> %1$L)::timestamptz END"
        }
        ColumnKind::Text | ColumnKind::Unknown | ColumnKind::Ordered => "columns ->> %1$L",
    }
}

/// The reverse of [`column_form`], from the name of a type.
fn kind_of(sql_type: &str) -> ColumnKind {
    match sql_type {
        "numeric" => ColumnKind::Number,
        "boolean" => ColumnKind::Boolean,
        "jsonb" => ColumnKind::Nested,
        "timestamp with time zone" => ColumnKind::Time,
        _ => ColumnKind::Text,
    }
}

/// The hash is of the `Debug` form. Renaming a field there has every view and index made anew.
fn comment_of(exposure: &Exposure) -> String {
    format!("rowfold {:016x}", stable_hash(format!("{exposure:?}").as_bytes()))
}

fn names_of(exposure: &Exposure) -> Vec<String> {
    exposure.columns.iter().flatten().map(|column| without_nul(&column.name)).collect()
}

/// The last arguments of [`CREATE_INDEXES`].
fn indexes_of(name: &str, queried_by: &[Column]) -> Vec<Argument> {
    let index = |Column { name: field, kind, .. }: &Column| {
        let form = if *kind == ColumnKind::Nested {
            "USING gin ((columns -> %L))"
        } else {
            "((nullif(columns -> %L, 'null')))"
        };
        (index_name(name, field), without_nul(field), form.to_owned())
    };
    let (titles, fields, forms): (Vec<_>, Vec<_>, Vec<_>) = queried_by.iter().map(index).collect();
    arguments![titles, fields, forms]
}

impl PostgresStore {
    /// SQL does not show the type of `max(total)`, and as text 99 would sort above 1082. So such a column is
    /// a number if the first rows have only numbers there.
    async fn typed_by_its_rows(&self, exposure: &Exposure) -> Result<Exposure> {
        let mut typed = exposure.clone();
        for column in typed.columns.iter_mut().flatten().filter(|column| column.kind == ColumnKind::Ordered) {
            let arguments = arguments![escape(&exposure.name), without_nul(&column.name)];
            let is_number =
                field::<bool>(only(&self.postgres.query(HAS_ONLY_NUMBERS, arguments).await?)?, 0)?;
            column.kind = if is_number { ColumnKind::Number } else { ColumnKind::Unknown };
        }
        Ok(typed)
    }

    /// Replaces or drops a projection's view and indexes. A trial changes nothing, and leaves the indexes out, since
    /// making one locks every record.
    pub(super) async fn set_view(&self, name: &str, wanted: Option<&Exposure>, is_trial: bool) -> Result<()> {
        let mut wanted = match wanted {
            Some(wanted) => Some(self.typed_by_its_rows(wanted).await?),
            None => None,
        };
        let (comment, schema) = (wanted.as_ref().map(comment_of), self.postgres.schema());
        let place = || arguments![schema.to_owned(), name.to_owned()];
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
        let (mut stays, mut comment) = (false, comment);
        if let Some(wanted) = wanted.as_mut().filter(|_| existing.is_some()) {
            let found = session.query(USE, place()).await?;
            let (names, types): (Vec<String>, Vec<String>) =
                (field(only(&found)?, 1)?, field(only(&found)?, 2)?);
            // While others depend on it, it can only gain columns at its end.
            stays = field::<bool>(only(&found)?, 0)? && names_of(wanted).starts_with(&names);
            if stays && keep_types(wanted, &types) {
                comment = existing;
            }
        }
        let grants = session.query(GRANTS, place()).await?;
        if !stays {
            session.run_generated(DROP_VIEW, place()).await?;
        }
        if !stays && !is_trial {
            session.run_generated(DROP_INDEXES, arguments![schema.to_owned(), index_prefix(name)]).await?;
        }
        let Some(wanted) = &wanted else { return session.commit().await };

        let with = |more| place().into_iter().chain::<Vec<_>>(more).collect();
        let (names, forms) = columns_of(wanted)?;
        session.run_generated(CREATE_VIEW, with(arguments![comment, names, forms])).await?;
        if is_trial {
            return session.roll_back().await;
        }
        for grant in grants {
            session.run(field(&grant, 0)?).await?;
        }
        session.run_generated(CREATE_INDEXES, with(indexes_of(name, &wanted.queried_by))).await?;
        session.commit().await
    }
}

/// Gives the first columns the types that they have, so that no worker fails to start for a change of types.
/// Says whether that differs from what was wanted.
fn keep_types(wanted: &mut Exposure, types: &[String]) -> bool {
    let mut differs = false;
    for (column, kind) in wanted.columns.iter_mut().flatten().zip(types.iter().map(|name| kind_of(name))) {
        differs |= column_form(std::mem::replace(&mut column.kind, kind)) != column_form(kind);
    }
    if differs {
        tracing::warn!(
            view = &*wanted.name,
            "other objects depend on this view, so its columns keep their types; drop those, and run `rowfold repair`"
        );
    }
    differs
}

/// The names of a view's columns, and the form of each.
fn columns_of(Exposure { name, columns, .. }: &Exposure) -> Result<(Vec<String>, Vec<String>)> {
    let Some(columns) = columns else { return Ok((vec!["item".into()], vec!["columns".into()])) };
    if let Some(long) = columns.iter().find(|column| column.name.len() > MAX_NAME) {
        return Err(Error::misuse(format_args!(
            "`{name}`: Postgres takes {MAX_NAME} bytes for a column's name; shorten `{}`",
            long.name
        )));
    }
    let listed = |Column { name, kind, .. }: &Column| (without_nul(name), column_form(*kind).to_owned());
    Ok(columns.iter().map(listed).collect())
}
