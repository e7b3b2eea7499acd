//! Every effect is delivered, and the effects of one row arrive in the order in which they were emitted.

use std::sync::{Arc, Mutex};

use rowfold::jobs::JobOptions;
use rowfold::store::{Action, Expect, Limits, MemoryStore, Space, Store, Write};

use super::setup::{apply, mailing_engine};
use crate::jobs::setup::{Postbox, all_jobs};
use crate::support::probe::probe;
use crate::support::stores::on_every_store;
use crate::support::words::said;

#[tokio::test]
async fn hundreds_of_effects_in_one_batch_are_each_delivered_in_order_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let postbox = Postbox::default();
        let many = (0..300).map(|n| n.to_string()).collect::<Vec<_>>();
        let engine = mailing_engine(&postbox, store)
            .jobs(JobOptions::default().leave_to_workers())
            .start()
            .await
            .unwrap();
        let mut events: Vec<_> = (0..120).map(|stream| said(stream, 1, "hello")).collect();
        events.push(said("long", 1, &many[..150].join("+")));
        events.extend(many[150..].iter().zip(2..).map(|(word, version)| said("long", version, word)));
        apply(&engine, &events).await;
        apply(&engine, &events).await;
        assert_eq!(engine.job_counts().await.unwrap().waiting, 420);
        assert_eq!(engine.work_until_idle().await.done, 420);
        let (hellos, numbers): (Vec<_>, Vec<_>) =
            postbox.texts().into_iter().partition(|text| text == "hello");
        assert_eq!((hellos.len(), numbers), (120, many));
        assert!(all_jobs(&engine).await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn an_effect_is_delivered_right_after_its_write_and_its_sequence_outlives_the_row() {
    let postbox = Postbox::default();
    let engine = mailing_engine(&postbox, Arc::new(MemoryStore::new())).start().await.unwrap();
    for (word, version) in ["a", "remove", "reject", "b"].into_iter().zip(1..) {
        let mut event = said("x", version, word);
        event.correlation_id = Some("request".into());
        apply(&engine, &[event]).await;
        let [job] = &postbox.take()[..] else { panic!("`{word}` was not delivered once") };
        assert_eq!((job.data.as_str(), job.sequence), (Some(word), Some(version)));
        assert_eq!(job.id, format!("{}-{version}", job.row.as_ref().unwrap()));
        assert_eq!(job.trace.correlation_id.as_deref(), Some("request"));
        assert_eq!(job.trace.cause_id.as_deref(), Some(&*format!("talk#x@{version}")));
    }
}

#[tokio::test(start_paused = true)]
async fn an_earlier_effect_that_becomes_visible_during_a_claim_is_still_delivered_first() {
    let postbox = Postbox::default();
    let store = Arc::new(MemoryStore::new());
    let writer = mailing_engine(&postbox, store.clone())
        .jobs(JobOptions::default().leave_to_workers())
        .start()
        .await
        .unwrap();
    apply(&writer, &[said("x", 1, "a")]).await;
    // Hide the first outbox batch until the worker commits its claim of the second.
    let (address, outbox_batch) = store.list(Space::State, "jobs", None).await.unwrap().items.remove(0);
    let write = |action| [Write { address: address.clone(), expect: Expect::Anything, action }];
    let _ = store.commit(&write(Action::Delete)).await.unwrap();
    apply(&writer, &[said("x", 2, "b")]).await;
    let late = Mutex::new(Some(write(Action::Put(outbox_batch))));
    let torn = probe(store, Limits::DYNAMODB, move |store, writes| {
        let late = late.lock().unwrap().take();
        async move {
            let revealed = store.commit(late.as_ref().map_or(&[], |late| late)).await;
            revealed.and(store.commit(&writes).await)
        }
    });
    let worker =
        mailing_engine(&postbox, torn).jobs(JobOptions::default().concurrency(1)).start().await.unwrap();
    worker.work_until_idle().await;
    assert_eq!(postbox.texts(), ["a", "b"]);
}
