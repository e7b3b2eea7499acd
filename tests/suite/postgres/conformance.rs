//! The Postgres store and journal keep the promises that every store and journal must.

use std::sync::Arc;

use rowfold::journal::{self, PostgresJournal};
use rowfold::store::{self, PostgresStore};
use rowfold::{App, Layout};

use crate::faults::write_races::assert_a_stale_writer_refolds;
use crate::support::cluster::Cluster;

#[tokio::test]
async fn the_store_and_the_journal_conform_and_a_stale_writer_refolds() {
    let cluster = Cluster::start();
    store::conformance::run(&PostgresStore::new(cluster.postgres())).await;
    journal::conformance::run(&PostgresJournal::new(cluster.postgres(), &App::new()), 1).await;
    cluster.postgres().reset().await.unwrap();
    let from_zero = App::new().layout(Layout::default().first_version(0));
    journal::conformance::run(&PostgresJournal::new(cluster.postgres(), &from_zero), 0).await;
    assert_a_stale_writer_refolds(Arc::new(PostgresStore::new(cluster.postgres()))).await;
}
