//! A notice wakes idle workers and lanes, and polling does where none comes.

use std::sync::Arc;
use std::time::Duration;

use rowfold::jobs::JobOptions;
use rowfold::journal::PostgresJournal;
use rowfold::store::PostgresStore;
use rowfold::{App, Effect, Engine, Postgres};

use super::setup::{PATIENCE, builder, following};
use crate::commands::state_stored::Listener;
use crate::commands::talker::{Posted, Talker, say};
use crate::jobs::effects::history::Greeter;
use crate::jobs::setup::Postbox;
use crate::jobs::workers::setup::{HOUR, mail};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::words::{Words, said, sentences};

async fn until(mut is_so: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !is_so().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap();
}

/// Each round starts once the last has ended, so that all but the first find the worker idle.
#[tokio::test]
async fn an_append_wakes_a_lane_and_its_effect_or_an_enqueue_wakes_a_worker() {
    let (cluster, postbox) = (Cluster::private(), Postbox::default());
    let (listener, stored) = (Listener::default(), Talker::with(|spec| spec.state_stored(Posted::KIND)));
    let app = postbox.app().handler(listener.clone()).fold(Greeter(|spec| spec.emits()));
    let jobs = JobOptions::default().poll(HOUR).leave_to_workers();
    let engine = builder(&cluster, app).await.jobs(jobs).lane_poll(HOUR).start().await.unwrap();
    let (lanes, mut client) = (engine.lanes().unwrap(), cluster.client().await);
    let rounds = async {
        for round in 0..10_u64 {
            let (event, mut transaction) = ([said(round, 1, "x")], client.transaction().await.unwrap());
            if round == 5 {
                cluster.sql("SELECT pg_terminate_backend(pid)::text FROM pg_stat_activity WHERE query LIKE 'LISTEN%'").await;
            }
            match round % 5 {
                0 => drop(lanes.append(&event).await.unwrap()),
                1 => drop(lanes.append_in(&mut transaction, &event).await.unwrap()),
                2 => drop(engine.enqueue(mail("x")).await.unwrap()),
                3 => drop(engine.execute_in(&mut transaction, &stored, say("s", "x")).await.unwrap()),
                _ => drop(engine.enqueue_in(&transaction, mail("x")).await.unwrap()),
            }
            transaction.commit().await.unwrap();
            until(async || postbox.take().len() + listener.0.lock().unwrap().drain(..).len() > 0).await;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let stop = tokio::sync::Notify::new();
    let rounds = async {
        rounds.await;
        stop.notify_one();
    };
    let (worked, ()) =
        following(&engine, futures_util::future::join(engine.work(stop.notified()), rounds)).await;
    assert_eq!(worked.done, 10);
}

#[tokio::test]
async fn a_lane_polls_for_what_comes_with_no_notice() {
    let (cluster, app) = (Cluster::start(), || App::new().fold(Words::BY_STREAM));
    let follower = builder(&cluster, app()).await.start().await.unwrap();
    assert_has(Postgres::new(&format!("{}&notify=no", cluster.url())).err().unwrap(), "`on` or `off`");
    let silent = Postgres::new(&format!("{}&notify=off", cluster.url())).unwrap();
    let writer = Engine::builder(app(), Arc::new(PostgresStore::new(silent.clone())));
    let writer = writer.journal(Arc::new(PostgresJournal::new(silent, &app()))).start().await.unwrap();
    let appends = async {
        for version in 1..=3 {
            let place = writer.lanes().unwrap().append(&[said("a", version, "x")]).await.unwrap();
            writer.lanes().unwrap().wait_for("words", place, PATIENCE).await.unwrap();
        }
    };
    following(&follower, appends).await;
    assert_eq!(sentences(&writer).await, ["xxx"]);
}
