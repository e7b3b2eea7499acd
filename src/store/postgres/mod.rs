mod commit;
mod expose;
mod query;

use std::sync::Arc;

use async_trait::async_trait;
pub use query::{Nulls, Query};
use tokio_postgres::Row;

use super::{Address, Commit, Limits, Page, Range, Record, Space, Store, Token, Write, plain};
use crate::postgres::{Argument, Postgres, arguments, escape, field, unescape};
use crate::value::{Map, shorten};
use crate::{Error, Exposure, Result};

const PAGE: usize = 1000;
/// An index entry holds about 2700 bytes, and a sort key may take 1024 of them.
const MAX_INDEXED_PK: usize = 1024;

/// Pages are left room, so that most updates touch no index.
const TABLES: &str = r#"
    CREATE TABLE {s}.rowfold_records (
        is_row boolean NOT NULL, pk text COLLATE "C" NOT NULL, sk text COLLATE "C" NOT NULL, long_pk text,
        token bigint NOT NULL DEFAULT 0, owner text NOT NULL, columns jsonb, meta bytea NOT NULL DEFAULT '',
        PRIMARY KEY (is_row, pk, sk)
    ) WITH (fillfactor = 80);
    CREATE INDEX ON {s}.rowfold_records (owner, pk, sk) WHERE is_row"#;

const SELECT: &str =
    "SELECT is_row, pk, sk, long_pk, token, owner, columns::text, meta FROM {s}.rowfold_records";

/// A store in one schema of a Postgres database. Each projection is a SQL view of its name there.
#[derive(Clone)]
pub struct PostgresStore {
    pub(crate) postgres: Postgres,
}

impl PostgresStore {
    /// The store, if it is a Postgres one.
    pub(crate) fn of(store: &dyn Store) -> Option<&Self> {
        (store as &dyn std::any::Any).downcast_ref()
    }

    pub(crate) fn required(store: &dyn Store) -> Result<&Self> {
        Self::of(store).ok_or_else(|| Error::misuse("this needs a Postgres store"))
    }

    /// The tables are made by [`provision`](Store::provision).
    pub fn new(postgres: Postgres) -> Self {
        Self { postgres }
    }
}

fn indexed_pk(pk: &str) -> String {
    shorten(escape(pk).into(), MAX_INDEXED_PK).into()
}

/// Three arrays, to be joined with the table by `unnest`.
fn keys<'a>(addresses: impl Iterator<Item = &'a Address>) -> Vec<Argument> {
    let key =
        |address: &Address| (address.space == Space::Rows, indexed_pk(&address.pk), escape(&address.sk));
    let (is_row, pk, sk): (Vec<_>, Vec<_>, Vec<_>) = addresses.map(key).collect();
    arguments![is_row, pk, sk]
}

fn decode(row: &Row) -> Result<(Address, Arc<Record>)> {
    let space = if field(row, 0)? { Space::Rows } else { Space::State };
    let address = Address::new(
        space,
        unescape(field::<Option<_>>(row, 3)?.unwrap_or(field(row, 1)?)),
        unescape(field(row, 2)?),
    );
    let (columns, meta) = plain::decode(field::<Option<&str>>(row, 6)?.map(str::as_bytes), field(row, 7)?);
    let token = Token(field::<i64>(row, 4)?.cast_unsigned());
    Ok((address, Arc::new(Record { token, owner: unescape(field(row, 5)?).into(), columns, meta })))
}

#[async_trait]
impl Store for PostgresStore {
    fn limits(&self) -> Limits {
        Limits::BULK
    }

    fn commits_appear_whole(&self) -> bool {
        true
    }

    async fn provision(&self) -> Result<()> {
        self.postgres.provision("rowfold_records", TABLES).await?.commit().await
    }

    async fn get(&self, addresses: &[Address]) -> Result<Vec<Option<Arc<Record>>>> {
        if addresses.is_empty() {
            return Ok(Vec::new());
        }
        // `OFFSET 0` keeps it to one probe of the index for each key, whatever the statistics say.
        let sql = format!(
            "SELECT found.* FROM unnest($1, $2, $3) AS wanted (r, p, s), LATERAL ({SELECT} WHERE (is_row, pk, sk) = (r, p, s) OFFSET 0) AS found"
        );
        let found: Map<_, _> = self
            .postgres
            .query(&sql, keys(addresses.iter()))
            .await?
            .iter()
            .map(decode)
            .collect::<Result<_>>()?;
        Ok(addresses.iter().map(|address| found.get(address).cloned()).collect())
    }

    async fn range(
        &self,
        Range { space, pk, after, descending, limit }: &Range,
    ) -> Result<Vec<(Address, Arc<Record>)>> {
        let (beyond, order) = if *descending { ("<", "DESC") } else { (">", "ASC") };
        let sql = format!(
            "{SELECT} WHERE is_row = {} AND pk = $1 AND ($2 IS NULL OR sk {beyond} $2) ORDER BY sk {order} LIMIT $3",
            *space == Space::Rows
        );
        let limit = i64::try_from(*limit).unwrap_or(i64::MAX);
        self.postgres
            .query(&sql, arguments![indexed_pk(pk), after.as_deref().map(escape), limit])
            .await?
            .iter()
            .map(decode)
            .collect()
    }

    async fn list(
        &self,
        space: Space,
        owner: &str,
        cursor: Option<&str>,
    ) -> Result<Page<(Address, Arc<Record>)>> {
        let (pk, sk): (String, String) =
            cursor.map_or(Ok(Default::default()), serde_json::from_str).map_err(Error::misuse)?;
        let sql = format!(
            "{SELECT} WHERE is_row = {} AND owner = $1 AND (pk, sk) > ($2, $3) ORDER BY pk, sk LIMIT {PAGE}",
            space == Space::Rows
        );
        let rows = self.postgres.query(&sql, arguments![escape(owner), pk, sk]).await?;
        let cursor_after =
            |last| Ok(serde_json::json!([field::<&str>(last, 1)?, field::<&str>(last, 2)?]).to_string());
        let next = rows.last().filter(|_| rows.len() == PAGE).map(cursor_after).transpose()?;
        Ok(Page { items: rows.iter().map(decode).collect::<Result<_>>()?, next })
    }

    async fn commit(&self, writes: &[Write]) -> Result<Commit> {
        self.write(writes).await
    }

    async fn expose(&self, projection: &Exposure) -> Result<()> {
        self.set_view(&projection.name, Some(projection), false).await
    }

    async fn can_expose(&self, projection: &Exposure) -> Result<()> {
        self.set_view(&projection.name, Some(projection), true).await
    }

    async fn withdraw(&self, projection: &str) -> Result<()> {
        self.set_view(projection, None, false).await
    }
}
