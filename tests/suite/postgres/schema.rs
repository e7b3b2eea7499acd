//! Creating the schema is safe for many processes at once, and a reset empties all of it or nothing.

use std::sync::Arc;

use futures_util::future::try_join_all;
use rowfold::journal::{Journal, PostgresJournal};
use rowfold::store::{PostgresStore, Store};
use rowfold::{App, Engine, Postgres};

use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::words::said;

#[tokio::test]
async fn eight_processes_can_provision_at_once() {
    let cluster = Cluster::start();
    let provision = async |_| {
        let store = PostgresStore::new(cluster.postgres());
        let app = App::new().sql("CREATE VIEW v AS SELECT count(*) AS n FROM t")?;
        let journal = PostgresJournal::new(cluster.postgres(), &app);
        tokio::try_join!(store.provision(), journal.provision())?;
        Engine::builder(app, Arc::new(store)).start().await.map(drop)
    };
    try_join_all((0..8).map(provision)).await.unwrap();
    assert_eq!(cluster.sql("SELECT n + 1 FROM v; SELECT count(*) FROM rowfold_eras").await, ["1", "1"]);
}

#[tokio::test]
async fn a_reset_fails_where_row_level_security_hides_rows() {
    let cluster = Cluster::private();
    cluster.sql("CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE postgres TO app").await;
    let postgres = Postgres::new(&cluster.url().replace("test@", "app@")).unwrap();
    let journal = PostgresJournal::open(postgres.clone(), &App::new()).await.unwrap();
    journal.append(&[said("a", 1, "x")]).await.unwrap();
    cluster.sql("ALTER TABLE rowfold_events ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY").await;
    assert_has(postgres.reset().await.unwrap_err(), "row-level security");
    let counts = "SELECT count(*) FROM rowfold_events; SELECT count(*) FROM rowfold_streams";
    assert_eq!(cluster.sql(counts).await, ["1", "1"]);
    cluster.sql("ALTER TABLE rowfold_events DISABLE ROW LEVEL SECURITY").await;
    postgres.reset().await.unwrap();
    assert_eq!(cluster.sql(counts).await, ["0", "0"]);
}
