//! Draining empty jobs from Postgres, beside bare `SKIP LOCKED` loops.

use std::sync::Arc;

use rowfold::jobs::{Attempt, Handler, NewJob};
use rowfold::store::{PostgresStore, Store};
use rowfold::{App, BoxError, Effect, Engine};

use crate::support::cluster::Cluster;
use crate::{seconds, setting};

#[derive(serde::Serialize, serde::Deserialize)]
struct Nothing;

impl Effect for Nothing {
    const KIND: &str = "nothing";
}

impl Handler for Nothing {
    type Effect = Self;

    async fn handle(&self, _: Self, _: &Attempt<'_>) -> Result<(), BoxError> {
        Ok(())
    }
}

/// One statement takes jobs and deletes them, with no lease.
async fn bare(cluster: &Cluster, count: usize, connections: usize, at_once: usize) -> f64 {
    let fill = format!(
        "DROP TABLE IF EXISTS public.bare; CREATE TABLE public.bare (id bigserial PRIMARY KEY, data jsonb);
         INSERT INTO public.bare (data) SELECT 'null' FROM generate_series(1, {count})"
    );
    cluster.sql(&fill).await;
    let take = format!(
        "DELETE FROM public.bare WHERE id = ANY (ARRAY(SELECT id FROM public.bare ORDER BY id LIMIT {at_once} FOR UPDATE SKIP LOCKED)) RETURNING data"
    );
    let drain = async |_| {
        let client = cluster.client().await;
        let take = client.prepare(&take).await.unwrap();
        while client.execute(&take, &[]).await.unwrap() > 0 {}
    };
    seconds(futures_util::future::join_all((0..connections).map(drain))).await
}

pub async fn run() {
    let (cluster, count) = (Cluster::private(), setting("RECORDS", 20_000));
    let store = PostgresStore::new(cluster.postgres());
    store.provision().await.unwrap();
    let engine = Engine::builder(App::new().handler(Nothing), Arc::new(store)).start().await.unwrap();
    let mut client = cluster.client().await;
    let transaction = client.transaction().await.unwrap();
    for _ in 0..count {
        engine.enqueue_in(&transaction, NewJob::new(&Nothing).unwrap()).await.unwrap();
    }
    transaction.commit().await.unwrap();
    println!("{count} jobs, in seconds");
    let ours = seconds(async { assert_eq!(engine.work_until_idle().await.done, count as u64) }).await;
    println!("{:<44}{ours:>6.2}", "rowfold, one worker");
    for (connections, at_once) in [(1, 1), (8, 1), (1, 32)] {
        let name = format!("SKIP LOCKED, {at_once} at a time on {connections} connections");
        println!("{name:<44}{:>6.2}", bare(&cluster, count, connections, at_once).await);
    }
}
