//! Appending to a Postgres journal and catching up with it, beside plain multi-row INSERTs.

use std::sync::Arc;

use rowfold::journal::{Journal, PostgresJournal};
use rowfold::store::{PostgresStore, Store};
use rowfold::tokio_postgres::types::ToSql;
use rowfold::{App, Engine, Event};

use crate::support::cluster::Cluster;
use crate::support::words::{Words, said};
use crate::{seconds, setting};

const BATCH: usize = 1000;
const EVENTS_TO_A_STREAM: usize = 10;

/// Each batch has one event for each of a thousand streams, which is the most rows that it can change.
fn batches(count: usize) -> impl Iterator<Item = Vec<Event>> {
    (0..count / BATCH).map(|batch| {
        let (first, version) = (batch / EVENTS_TO_A_STREAM * BATCH, (batch % EVENTS_TO_A_STREAM) as u64 + 1);
        (first..first + BATCH).map(|stream| said(stream, version, "word")).collect()
    })
}

async fn insert(cluster: &Cluster, count: usize) {
    let client = cluster.client().await;
    let table = "CREATE TABLE plain (position bigserial PRIMARY KEY, stream text, version bigint, type text, data jsonb, UNIQUE (stream, version))";
    client.batch_execute(table).await.unwrap();
    let rows: Vec<_> = (0..BATCH)
        .map(|row| {
            format!("(${}, ${}, ${}, ${}::text::jsonb)", 4 * row + 1, 4 * row + 2, 4 * row + 3, 4 * row + 4)
        })
        .collect();
    let statement = client
        .prepare(&format!("INSERT INTO plain (stream, version, type, data) VALUES {}", rows.join(", ")))
        .await
        .unwrap();
    for batch in batches(count) {
        let fields = |event: &Event| {
            (
                event.stream.to_string(),
                event.version.cast_signed(),
                event.event_type.to_string(),
                event.data.to_string(),
            )
        };
        let fields: Vec<_> = batch.iter().map(fields).collect();
        let values: Vec<_> =
            fields.iter().flat_map(|(a, b, c, d)| -> [&(dyn ToSql + Sync); 4] { [a, b, c, d] }).collect();
        client.execute(&statement, &values).await.unwrap();
    }
}

pub async fn run() {
    println!("{:>10} {:>10} {:>10} {:>12}", "events", "INSERT s", "append s", "catch-up s");
    let most = setting("RECORDS", 500_000);
    for count in [most / 10, most] {
        let (cluster, app) = (Cluster::private(), App::new().fold(Words::BY_STREAM));
        let (store, journal) = (
            PostgresStore::new(cluster.postgres()),
            PostgresJournal::open(cluster.postgres(), &app).await.unwrap(),
        );
        store.provision().await.unwrap();
        let engine =
            Engine::builder(app, Arc::new(store)).journal(Arc::new(journal.clone())).start().await.unwrap();
        let plain = seconds(insert(&cluster, count)).await;
        let append = seconds(async {
            for batch in batches(count) {
                journal.append(&batch).await.unwrap();
            }
        });
        let append = append.await;
        let catch_up = seconds(async {
            assert_eq!(engine.lanes().unwrap().catch_up().await.unwrap().events, count as u64)
        })
        .await;
        println!("{count:>10} {plain:>10.2} {append:>10.2} {catch_up:>12.2}");
    }
}
