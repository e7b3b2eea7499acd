//! No effect is delivered for an event that failed, was rolled back or was forgotten.

use std::sync::Arc;

use rowfold::jobs::JobOptions;
use rowfold::journal::{Journal, MemoryJournal, PostgresJournal};
use rowfold::store::{MemoryStore, PostgresStore, Store};
use rowfold::{Engine, ErrorKind, Trial};

use super::setup::{MAILING_WORDS, MailingWords, apply, mailing_engine};
use crate::jobs::setup::{Postbox, all_jobs};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::words::{Said, said, talk};

#[test]
fn a_fold_that_emits_without_declaring_it_fails_with_advice() {
    let undeclared = Trial::new(MailingWords { declares_effects: false, ..MAILING_WORDS })
        .apply("talk#x", Said { word: "a".into() });
    assert_has(undeclared.err().unwrap(), "add `.emits()`");
}

#[tokio::test]
async fn effects_that_are_too_large_to_store_fail_their_event() {
    let engine = mailing_engine(&Postbox::default(), Arc::new(MemoryStore::new())).start().await.unwrap();
    let error = engine.apply(said("x", 1, &"+".repeat(10_000))).await.into_result().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_eq!((engine.rows("words").await.unwrap(), all_jobs(&engine).await), (vec![], vec![]));
}

#[tokio::test]
async fn forgetting_a_stream_removes_its_undelivered_effects() {
    let postbox = Postbox::default();
    let journal = Arc::new(MemoryJournal::default());
    let builder = mailing_engine(&postbox, Arc::new(MemoryStore::new())).journal(journal.clone());
    let engine = builder.jobs(JobOptions::default().leave_to_workers()).start().await.unwrap();
    let events = [said("x", 1, "secret"), said("y", 1, "public")];
    journal.append(&events).await.unwrap();
    apply(&engine, &events).await;
    engine.forget(&talk("x")).await.unwrap();
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["public"]);
}

#[tokio::test]
async fn an_inline_fold_delivers_nothing_before_its_transaction_commits() {
    let cluster = Cluster::start();
    let postbox = Postbox::default();
    let app = postbox.app().fold(MAILING_WORDS).inline("words");
    let store = PostgresStore::new(cluster.postgres());
    let journal = PostgresJournal::open(cluster.postgres(), &app).await.unwrap();
    store.provision().await.unwrap();
    let engine = Engine::builder(app, Arc::new(store)).journal(Arc::new(journal)).start().await.unwrap();
    let lanes = engine.lanes().unwrap();
    let mut client = cluster.client().await;
    for (word, commits) in [("undone", false), ("kept", true)] {
        let mut transaction = client.transaction().await.unwrap();
        lanes.append_in(&mut transaction, &[said("x", 1, word)]).await.unwrap();
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    assert!(postbox.take().is_empty());
    lanes.append(&[said("y", 1, "at once")]).await.unwrap();
    assert_eq!(postbox.texts(), ["at once"]);
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["kept"]);
}
