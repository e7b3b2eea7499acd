//! An app with a fold and a script, and the means to run it on a cluster.

use std::sync::Arc;

use rowfold::journal::PostgresJournal;
use rowfold::store::{PostgresStore, Store};
use rowfold::tokio_postgres::Transaction;
use rowfold::{App, BoxError, Engine, Event, Script};

use crate::support::cluster::Cluster;
use crate::support::words::Words;

/// A script that adds a row to the table `log` for each event, so that a repeat or a gap shows.
struct Log(String);

#[async_trait::async_trait]
impl Script for Log {
    fn name(&self) -> &str {
        "log"
    }

    async fn apply(&self, transaction: &Transaction<'_>, events: &[Event]) -> Result<(), BoxError> {
        let insert = format!(
            "INSERT INTO {}.log (stream, version, word) VALUES ($1, $2, $3::text::jsonb ->> 'word')",
            self.0
        );
        for event in events {
            transaction
                .execute(
                    &insert,
                    &[&event.stream.id(), &event.version.cast_signed(), &event.data.to_string()],
                )
                .await?;
        }
        Ok(())
    }

    async fn forget(&self, transaction: &Transaction<'_>, erased: &[Event]) -> Result<(), BoxError> {
        transaction
            .execute(
                &format!("UPDATE {}.log SET word = '_' WHERE stream = $1", self.0),
                &[&erased[0].stream.id()],
            )
            .await?;
        Ok(())
    }
}

pub fn words_and_log(cluster: &Cluster) -> App {
    App::new().fold(Words::BY_STREAM).script(Log(cluster.quoted_schema()))
}

pub async fn builder(cluster: &Cluster, app: App) -> rowfold::EngineBuilder {
    let store = PostgresStore::new(cluster.postgres());
    let journal = PostgresJournal::open(cluster.postgres(), &app).await.unwrap();
    store.provision().await.unwrap();
    cluster.sql("CREATE TABLE IF NOT EXISTS log (n serial, stream text, version bigint, word text CHECK (word <> 'unloggable'))").await;
    Engine::builder(app, Arc::new(store)).journal(Arc::new(journal))
}

pub async fn start(cluster: &Cluster, app: App) -> Engine {
    builder(cluster, app).await.start().await.unwrap()
}

/// The words that the script has logged, joined in the order of logging.
pub async fn logged(cluster: &Cluster) -> String {
    cluster.sql("SELECT word FROM log ORDER BY n").await.concat()
}

/// Runs `work` while the engine follows its journal.
pub async fn following<T>(engine: &Engine, work: impl Future<Output = T>) -> T {
    let lanes = engine.lanes().unwrap();
    tokio::select! {
        result = Box::pin(lanes.follow()) => panic!("it stopped following: {result:?}"),
        done = Box::pin(work) => done,
    }
}

/// How long to wait for something that must happen, on however slow a machine.
pub const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);
