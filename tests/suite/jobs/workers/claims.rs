//! Workers find jobs without a scan, and only one of them claims each job. A failed claim does not stop a
//! worker.

use std::collections::HashSet;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rowfold::store::{Limits, MemoryStore};
use rowfold::{App, Engine, Error, ErrorKind};
use tokio::time::sleep;

use super::setup::{HOUR, mail};
use crate::jobs::setup::Postbox;
use crate::support::dynamo::Dynamo;
use crate::support::probe::probe;
use crate::support::proxy::proxy;
use crate::support::stores::on_every_store;

#[tokio::test(start_paused = true)]
async fn a_worker_counts_failed_claims_and_carries_on() {
    let postbox = Postbox::default();
    let store = Arc::new(MemoryStore::new());
    let refusals = Arc::new(AtomicUsize::new(0));
    Engine::builder(App::new(), store.clone()).start().await.unwrap().enqueue(mail("a")).await.unwrap();
    let faulty = probe(store, Limits::DYNAMODB, move |store, writes| {
        let is_refused = refusals.fetch_add(1, Relaxed) < 3;
        async move {
            if is_refused {
                Err(Error::new(ErrorKind::Misuse, "access denied"))
            } else {
                store.commit(&writes).await
            }
        }
    });
    let worked = Engine::builder(postbox.app(), faulty).start().await.unwrap().work(sleep(HOUR)).await;
    assert_eq!((worked.claim_errors, worked.done, postbox.texts()), (3, 1, vec!["a".into()]));
}

#[tokio::test(start_paused = true)]
async fn working_until_idle_ends_even_if_every_claim_fails() {
    let postbox = Postbox::default();
    let store = Arc::new(MemoryStore::new());
    Engine::builder(App::new(), store.clone()).start().await.unwrap().enqueue(mail("a")).await.unwrap();
    let denied =
        probe(store, Limits::DYNAMODB, |_, _| async { Err(Error::new(ErrorKind::Misuse, "access denied")) });
    let worked = Engine::builder(postbox.app(), denied).start().await.unwrap().work_until_idle().await;
    assert!(worked.claim_errors > 50);
}

#[tokio::test]
async fn racing_workers_run_each_job_once_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let postbox = Postbox::default();
        let start = async || Engine::builder(postbox.app(), store.clone()).start().await.unwrap();
        let engines = [start().await, start().await, start().await];
        for n in 0..100 {
            engines[0].enqueue(mail(n)).await.unwrap();
        }
        futures_util::future::join_all(engines.iter().map(Engine::work_until_idle)).await;
        let texts = postbox.texts();
        assert_eq!((texts.len(), texts.iter().collect::<HashSet<_>>().len()), (100, 100));
    })
    .await;
}

#[tokio::test]
async fn jobs_on_dynamodb_are_spread_over_partitions_and_found_without_a_scan() {
    let dynamo = Dynamo::start();
    let postbox = Postbox::default();
    let actions = Arc::new(Mutex::new(HashSet::new()));
    let seen = actions.clone();
    let watched = dynamo.through(proxy(dynamo.address, move |request| {
        seen.lock().unwrap().insert(request.action.clone());
        request.forward()
    }));
    let engine = Engine::builder(postbox.app(), watched.store().await).seed(1).start().await.unwrap();
    for n in 0..160 {
        engine.enqueue(mail(n)).await.unwrap();
    }
    let partitions: Vec<_> =
        dynamo.scan("rows-state").iter().map(|job| job.get("pk").unwrap().to_string()).collect();
    assert!(partitions.iter().all(|pk| partitions.iter().filter(|other| *other == pk).count() < 25));
    actions.lock().unwrap().clear();
    assert_eq!(engine.work_until_idle().await.done, 160);
    assert_eq!(*actions.lock().unwrap(), ["Query", "PutItem", "DeleteItem"].map(String::from).into());
}
