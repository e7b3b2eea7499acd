//! What the Postgres store and journal share: connections, transactions and the sorting of errors.

mod connector;
mod errors;
mod notify;
mod secret;
mod session;
mod settings;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use connector::Connector;
use deadpool::managed::{Object, Pool, PoolError};
pub(crate) use errors::{field, only, sort};
pub(crate) use notify::Topic;
pub(crate) use session::{Argument, Session, arguments};
use session::{Call, Lender};
#[cfg(feature = "cli")]
pub(crate) use settings::Credentials;
use settings::Settings;

use tokio_postgres::{Client, IsolationLevel, Row, Transaction};

use crate::value::stable_hash;
use crate::{Error, Result};

const POOL_WAIT: Duration = Duration::from_secs(30);

/// A pool of connections to one schema of a Postgres database. Clones share it.
///
/// The URL is libpq's, with `sslmode`, `sslrootcert`, `sslcert` and `sslkey`. It also takes `schema`
/// (`rowfold` by default), `pool_size` (16), `notify` (`on`), and `password_file` or `password_secret`, a secret in AWS Secrets
/// Manager. Those two are read for each new connection.
#[derive(Clone)]
pub struct Postgres {
    pool: Pool<Connector>,
    /// Set if statements run in somebody's transaction, and not on the pool.
    lender: Option<Lender>,
}

/// Never shows the password.
impl std::fmt::Display for Postgres {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}?schema={}", self.settings().database, self.schema())
    }
}

impl Postgres {
    /// Reads the URL. Connections are made as they are needed.
    pub fn new(url: &str) -> Result<Self> {
        let settings = Settings::parse(url)?;
        let size = settings.pool_size;
        let pool = Pool::builder(Connector(settings.into())).max_size(size).build().map_err(Error::misuse)?;
        Ok(Self { pool, lender: None })
    }

    /// A connection of its own, outside the pool, for your own SQL and transactions.
    pub async fn connect(&self) -> Result<Client> {
        self.settings().connect(None).await
    }

    /// For tests: removes every row, event and cursor in the schema. Start new engines after it.
    ///
    /// It fails if row-level security would hide any row from it.
    pub async fn reset(&self) -> Result<()> {
        let tables = ["rowfold_records", "rowfold_events", "rowfold_streams", "rowfold_receipts"]
            .map(String::from)
            .to_vec();
        let mut session = self.begin().await?;
        // With this off, a policy that would filter a statement makes it fail.
        session.run("SET LOCAL row_security = off").await?;
        let existing = "SELECT format('DELETE FROM %I.%I', $1, name) FROM unnest($2) AS name WHERE to_regclass(format('%I.%I', $1, name)) IS NOT NULL";
        let deleted = session.run_generated(existing, arguments![self.schema().to_owned(), tables]).await;
        deleted.map_err(|error| error.context("nothing was reset"))?;
        session.commit().await
    }

    fn settings(&self) -> &Settings {
        &self.pool.manager().0
    }

    /// What a deploy must know of how it logs in.
    #[cfg(feature = "cli")]
    pub(crate) fn credentials(&self) -> &Credentials {
        &self.settings().credentials
    }

    pub(crate) fn schema(&self) -> &str {
        &self.settings().schema
    }

    /// Whether one transaction can span both.
    pub(crate) fn shares_database_with(&self, other: &Self) -> bool {
        self.settings().database == other.settings().database
    }

    /// The number of an advisory lock that belongs to this schema.
    pub(crate) fn lock_for(&self, purpose: &str) -> i64 {
        stable_hash(format!("rowfold {purpose} {}", self.schema()).as_bytes()).cast_signed()
    }

    async fn session(&self) -> Result<Session> {
        if let Some(lender) = &self.lender {
            return Ok(Session::lent(self.schema(), lender.clone().lock_owned().await));
        }
        Ok(Session::own(self.schema(), self.borrow().await?))
    }

    pub(crate) async fn borrow(&self) -> Result<Object<Connector>> {
        match tokio::time::timeout(POOL_WAIT, self.pool.get()).await {
            Ok(Ok(client)) => Ok(client),
            Ok(Err(PoolError::Backend(error))) => Err(error),
            _ => Err(Error::unavailable(format_args!("{self}: no connection came free; raise pool_size"))),
        }
    }

    /// One statement, in which `{s}` stands for the schema.
    pub(crate) async fn query(&self, sql: &str, arguments: Vec<Argument>) -> Result<Vec<Row>> {
        self.session().await?.query(sql, arguments).await
    }

    /// A transaction, or a savepoint in a lent one.
    pub(crate) async fn begin(&self) -> Result<Session> {
        self.session().await?.begin().await
    }

    pub(crate) async fn has_table(&self, table: &str) -> Result<bool> {
        let look = "SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = $2";
        Ok(!self.query(look, arguments![self.schema().to_owned(), table.to_owned()]).await?.is_empty())
    }

    /// Creates tables unless the last of them exists. Two at once would collide, so they take turns.
    pub(crate) async fn provision(&self, last_table: &str, tables: &str) -> Result<Session> {
        let mut session = self.begin().await?;
        session.query("SELECT pg_advisory_xact_lock($1)", arguments![self.lock_for("provision")]).await?;
        let look = "SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1),
                           EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = $2)";
        let found = session.query(look, arguments![self.schema().to_owned(), last_table.to_owned()]).await?;
        // Even `IF NOT EXISTS` needs the right to create, which a role that only uses them may lack.
        for (column, statements) in [(0, "CREATE SCHEMA {s}"), (1, tables)] {
            if !field::<bool>(only(&found)?, column)? {
                session.run(statements).await?;
            }
        }
        Ok(session)
    }

    /// Runs `work` with a handle whose statements all go into this transaction.
    pub(crate) async fn lend<T, F: Future<Output = T>>(
        &self,
        transaction: &Transaction<'_>,
        work: impl FnOnce(Self) -> F,
    ) -> T {
        let (sender, mut calls) = tokio::sync::mpsc::unbounded_channel::<Call>();
        let mut work =
            std::pin::pin!(work(Self { pool: self.pool.clone(), lender: Some(Arc::new(sender.into())) }));
        loop {
            tokio::select! {
                biased;
                Some(call) = calls.recv() => call.answer(transaction.client()).await,
                result = &mut work => {
                    // A savepoint that was dropped at the very end has still to be rolled back.
                    while let Ok(call) = calls.try_recv() {
                        call.answer(transaction.client()).await;
                    }
                    return result;
                }
            }
        }
    }

    /// This schema, in the transaction that `lent` runs in.
    pub(crate) fn beside(&self, lent: &Self) -> Self {
        Self { pool: self.pool.clone(), lender: lent.lender.clone() }
    }
}

/// Whatever the server's default is: each statement must see what has committed before it.
pub(crate) async fn transaction(client: &mut Client) -> Result<Transaction<'_>> {
    client.build_transaction().isolation_level(IsolationLevel::ReadCommitted).start().await.map_err(sort)
}

/// If the user's SQL has failed and swallowed the error, `COMMIT` would roll back and report success.
pub(crate) async fn commit(transaction: Transaction<'_>) -> Result<()> {
    transaction.batch_execute("SELECT").await.map_err(sort)?;
    transaction.commit().await.map_err(sort)
}

/// Text cannot hold NUL. This keeps order, and changes nothing else but the character after NUL.
pub(crate) fn escape(text: &str) -> String {
    text.replace('\x01', "\x01\x02").replace('\0', "\x01\x01")
}

pub(crate) fn unescape(text: &str) -> String {
    if !text.contains('\x01') {
        return text.into();
    }
    let mut chars = text.chars();
    std::iter::from_fn(|| match chars.next()? {
        '\x01' if chars.next() == Some('\x01') => Some('\0'),
        other => Some(other),
    })
    .collect()
}
