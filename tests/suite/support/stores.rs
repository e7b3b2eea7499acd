//! Runs one test on each kind of store.

use std::sync::Arc;

use rowfold::store::{MemoryStore, PostgresStore, SqliteStore, Store};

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
