//! One connection for a while: the pool's own, or one that is lent with its open transaction.

use std::sync::Arc;

use deadpool::managed::Object;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::{Connector, field, sort};
use crate::{Error, Result};

/// A value for a statement. Each says its type, so that nothing has to be prepared, which takes a
/// round trip and does not get along with every pooler.
pub(crate) struct Argument(Box<dyn ToSql + Send + Sync>, Type);

macro_rules! argument_types {
    ($($rust:ty: $postgres:ident),+ $(,)?) => {$(
        impl From<$rust> for Argument {
            fn from(value: $rust) -> Self {
                Self(Box::new(value), Type::$postgres)
            }
        }
    )+};
}

argument_types! {
    i64: INT8, Vec<u8>: BYTEA, String: TEXT, Option<String>: TEXT,
    Vec<bool>: BOOL_ARRAY, Vec<i64>: INT8_ARRAY, Vec<String>: TEXT_ARRAY, Vec<Option<String>>: TEXT_ARRAY,
    Vec<Option<Vec<u8>>>: BYTEA_ARRAY, Vec<Option<jiff::Timestamp>>: TIMESTAMPTZ_ARRAY,
}

macro_rules! arguments {
    ($($value:expr),* $(,)?) => { vec![$($crate::postgres::Argument::from($value)),*] };
}
pub(crate) use arguments;

/// Stores and journals own their connections, so a borrowed transaction is reached by messages.
/// The lock keeps one user's savepoint from holding another's statements.
pub(super) type Lender = Arc<Mutex<UnboundedSender<Call>>>;

pub(super) struct Call {
    sql: String,
    /// With none, the text may hold several statements.
    arguments: Option<Vec<Argument>>,
    reply: oneshot::Sender<Result<Vec<Row>>>,
}

impl Call {
    pub async fn answer(self, client: &Client) {
        // Whoever asked may have stopped waiting.
        let _ = self.reply.send(execute(client, &self.sql, self.arguments).await);
    }
}

async fn execute(client: &Client, sql: &str, arguments: Option<Vec<Argument>>) -> Result<Vec<Row>> {
    let Some(arguments) = arguments else {
        return client.batch_execute(sql).await.map(|()| Vec::new()).map_err(sort);
    };
    let typed: Vec<_> = arguments
        .iter()
        .map(|Argument(value, kind)| (&**value as &(dyn ToSql + Sync), kind.clone()))
        .collect();
    client.query_typed(sql, &typed).await.map_err(sort)
}

#[expect(clippy::large_enum_variant, reason = "there is one for each statement under way")]
enum Link {
    Own(Object<Connector>),
    Lent(OwnedMutexGuard<UnboundedSender<Call>>),
}

/// If it is dropped in a transaction, that is rolled back.
pub(crate) struct Session {
    link: Option<Link>,
    quoted_schema: String,
    is_open: bool,
}

const UNDO_SAVEPOINT: &str = "ROLLBACK TO SAVEPOINT rowfold; RELEASE SAVEPOINT rowfold";

impl Session {
    pub(super) fn own(schema: &str, client: Object<Connector>) -> Self {
        Self::new(schema, Link::Own(client))
    }

    pub(super) fn lent(schema: &str, sender: OwnedMutexGuard<UnboundedSender<Call>>) -> Self {
        Self::new(schema, Link::Lent(sender))
    }

    fn new(schema: &str, link: Link) -> Self {
        Self {
            link: Some(link),
            quoted_schema: format!("\"{}\"", schema.replace('"', "\"\"")),
            is_open: false,
        }
    }

    async fn send(&mut self, sql: String, arguments: Option<Vec<Argument>>) -> Result<Vec<Row>> {
        let ended = || Error::unavailable("the transaction has ended");
        match self.link.as_ref().ok_or_else(ended)? {
            Link::Own(client) => execute(client, &sql, arguments).await,
            Link::Lent(sender) => {
                let (reply, answer) = oneshot::channel();
                sender.send(Call { sql, arguments, reply }).map_err(|_| ended())?;
                answer.await.map_err(|_| ended())?
            }
        }
    }

    pub async fn query(&mut self, sql: &str, arguments: Vec<Argument>) -> Result<Vec<Row>> {
        self.send(sql.replace("{s}", &self.quoted_schema), Some(arguments)).await
    }

    pub async fn run(&mut self, statements: &str) -> Result<()> {
        self.send(statements.replace("{s}", &self.quoted_schema), None).await.map(drop)
    }

    /// Runs the statements that a query gives. DDL takes no arguments, so the server quotes them.
    pub async fn run_generated(&mut self, generator: &str, arguments: Vec<Argument>) -> Result<()> {
        for row in self.query(generator, arguments).await? {
            self.send(field(&row, 0)?, None).await?;
        }
        Ok(())
    }

    async fn control(&mut self, own: &str, lent: &str) -> Result<()> {
        self.run(if matches!(self.link, Some(Link::Own(_))) { own } else { lent }).await
    }

    pub(super) async fn begin(mut self) -> Result<Self> {
        self.is_open = true;
        self.control("BEGIN ISOLATION LEVEL READ COMMITTED", "SAVEPOINT rowfold").await.map(|()| self)
    }

    pub async fn commit(mut self) -> Result<()> {
        self.control("COMMIT", "RELEASE SAVEPOINT rowfold").await.map(|()| self.is_open = false)
    }

    pub async fn roll_back(mut self) -> Result<()> {
        self.control("ROLLBACK", UNDO_SAVEPOINT).await.map(|()| self.is_open = false)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        match self.link.take().filter(|_| self.is_open) {
            // It must not go back to the pool like this.
            Some(Link::Own(client)) => drop(Object::take(client)),
            Some(Link::Lent(sender)) => drop(sender.send(Call {
                sql: UNDO_SAVEPOINT.into(),
                arguments: None,
                reply: oneshot::channel().0,
            })),
            None => {}
        }
    }
}
