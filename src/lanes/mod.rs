//! Feeding projections from a Postgres journal: inline with each append, or after it by a cursor.

mod append;
mod cursor;
mod follow;
mod status;

use std::any::Any;
use std::sync::Arc;

pub use follow::Followed;
pub use status::LaneStatus;

use crate::journal::PostgresJournal;
use crate::postgres::Postgres;
use crate::store::PostgresStore;
use crate::{Engine, Error, Result, Script};

/// An engine whose journal is in Postgres. [`Engine::lanes`] gives it.
#[derive(Clone, Copy)]
pub struct Lanes<'a> {
    engine: &'a Engine,
    pub(crate) journal: &'a PostgresJournal,
    /// The engine's store, if one transaction can span it and the journal.
    store: Option<&'a PostgresStore>,
}

/// One projection's way through the journal.
#[derive(Clone, Copy)]
enum Lane<'a> {
    Fold(usize, &'a str),
    Script(&'a dyn Script),
}

impl<'a> Lane<'a> {
    fn name(self) -> &'a str {
        match self {
            Self::Fold(_, name) => name,
            Self::Script(script) => script.name(),
        }
    }

    /// A fold's cursor always starts at the start, and the fold itself passes over history.
    fn starts_now(self) -> bool {
        matches!(self, Self::Script(script) if script.starts_now())
    }
}

impl Engine {
    /// The calls that need a Postgres journal.
    pub fn lanes(&self) -> Result<Lanes<'_>> {
        let journal = (self.upstream.journal()? as &dyn Any).downcast_ref::<PostgresJournal>();
        let journal = journal
            .ok_or_else(|| Error::misuse("this needs a Postgres journal; give --events postgres://..."))?;
        let store = PostgresStore::of(self.own_store());
        Ok(Lanes {
            engine: self,
            journal,
            store: store.filter(|store| store.postgres.shares_database_with(&journal.postgres)),
        })
    }
}

impl<'a> Lanes<'a> {
    fn inline(self) -> Vec<Lane<'a>> {
        self.all().filter(|lane| self.is_inline(*lane)).collect()
    }

    /// The lanes that follow the journal by a cursor.
    fn followed(self) -> Vec<Lane<'a>> {
        self.all().filter(|lane| !self.is_inline(*lane)).collect()
    }

    fn is_inline(self, lane: Lane<'_>) -> bool {
        self.engine.app.inline.iter().any(|name| name == lane.name())
    }

    fn all(self) -> impl Iterator<Item = Lane<'a>> {
        let app = &self.engine.app;
        let folds = app.folds.iter().enumerate().map(|(index, fold)| Lane::Fold(index, &fold.name));
        folds.chain(app.scripts.iter().map(|script| Lane::Script(&**script)))
    }

    /// `None` for an inline projection, which has no cursor.
    fn lane(self, name: &str) -> Result<Option<Lane<'a>>> {
        let unknown = || Error::misuse(format_args!("the app has no fold or script `{name}`"));
        let lane = self.all().find(|lane| lane.name() == name).ok_or_else(unknown)?;
        Ok(Some(lane).filter(|lane| !self.is_inline(*lane)))
    }

    /// The engine, with its journal in a transaction, and its store too if that can be.
    pub(crate) fn engine_in(self, lent: &Postgres) -> Engine {
        let store = self.store.map(|store| Arc::new(PostgresStore::new(store.postgres.beside(lent))) as _);
        self.engine.in_transaction(
            store.unwrap_or_else(|| self.engine.records.store.clone()),
            Some(Arc::new(self.journal.beside(lent))),
        )
    }
}

/// Runs the user's SQL, so that a panic fails the events and not the process.
async fn guarded(script: &dyn Script, call: impl Future<Output = Result<(), crate::BoxError>>) -> Result<()> {
    use futures_util::FutureExt;
    let error = match std::panic::AssertUnwindSafe(call).catch_unwind().await {
        Ok(Ok(())) => return Ok(()),
        Err(_) => Error::poison("it panicked"),
        Ok(Err(error)) => {
            match error.downcast::<tokio_postgres::Error>().map(|error| crate::postgres::sort(*error)) {
                Ok(error) if error.is_transient() => error,
                Ok(error) => Error::poison(error),
                Err(error) => Error::poison(error),
            }
        }
    };
    Err(error.context(script.name()))
}
