//! Runs one test on each kind of store, or of journal.

use std::sync::Arc;

use rowfold::journal::{DynamoDbJournal, Journal, MemoryJournal, PostgresJournal, SqliteJournal};
use rowfold::store::{MemoryStore, PostgresStore, SqliteStore, Store};
use rowfold::{App, Layout};

use super::cluster::Cluster;
use super::dynamo::Dynamo;

pub async fn on_every_store(test: impl AsyncFn(Arc<dyn Store>)) {
    let folder = tempfile::tempdir().unwrap();
    let cluster = Cluster::start();
    let stores: [Arc<dyn Store>; 4] = [
        Arc::new(MemoryStore::new()),
        Arc::new(SqliteStore::open(folder.path().join("jobs.db")).unwrap()),
        Dynamo::start().store().await,
        Arc::new(PostgresStore::new(cluster.postgres())),
    ];
    for store in stores {
        store.provision().await.unwrap();
        Box::pin(test(store)).await;
    }
}

pub async fn with_every_journal(test: impl AsyncFn(Arc<dyn Journal>)) {
    let folder = tempfile::tempdir().unwrap();
    let cluster = Cluster::start();
    let dynamo = Dynamo::start();
    let layout = Layout::default();
    let journals: [Arc<dyn Journal>; 4] = [
        Arc::new(MemoryJournal::default()),
        Arc::new(SqliteJournal::open(folder.path().join("events.db"), &layout).unwrap()),
        Arc::new(DynamoDbJournal::new(dynamo.client(), "events", &layout)),
        Arc::new(PostgresJournal::new(cluster.postgres(), &App::new())),
    ];
    for journal in journals {
        Box::pin(test(journal)).await;
    }
}
