//! A job that hangs, is damaged or keeps failing holds up only the later effects of its own row.

use std::sync::Arc;

use rowfold::jobs::{JobOptions, JobState};
use rowfold::store::{Action, Expect, MemoryStore, Record, Space, Store, Write};
use rowfold::{App, BoxError, Effects, Engine, Key, View, ViewSpec};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::setup::{MAILING_WORDS, Stock, Stocks, apply, mailing_engine};
use crate::jobs::setup::{Mail, Postbox, all_jobs};
use crate::support::words::said;
use crate::support::{inputs, item, record};

#[tokio::test]
async fn a_damaged_job_shows_as_dead_and_holds_up_only_its_row() {
    let postbox = Postbox::default();
    let store = Arc::new(MemoryStore::new());
    let engine = mailing_engine(&postbox, store.clone())
        .jobs(JobOptions::default().leave_to_workers())
        .start()
        .await
        .unwrap();
    apply(&engine, &[said("x", 1, "a")]).await;
    let (address, outbox_batch) = store.list(Space::State, "jobs", None).await.unwrap().items.remove(0);
    let damaged = Record { meta: outbox_batch.meta.clone().with("jobs", 7), ..(*outbox_batch).clone() };
    let write = Write { address, expect: Expect::Anything, action: Action::Put(damaged.into()) };
    let _ = store.commit(&[write]).await.unwrap();
    apply(&engine, &[said("x", 2, "b"), said("y", 1, "free")]).await;
    assert!(engine.work_until_idle().await.claim_errors > 0);
    let [(JobState::Dead, damaged), (JobState::Waiting, _)] = &all_jobs(&engine).await[..] else { panic!() };
    engine.discard_job(&damaged.id).await.unwrap();
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["free", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_hangs_does_not_hang_the_batch() {
    struct Hanging;

    impl rowfold::jobs::Handler for Hanging {
        type Effect = Mail;

        async fn handle(&self, _: Mail, _: &rowfold::jobs::Attempt<'_>) -> Result<(), BoxError> {
            std::future::pending().await
        }
    }
    let engine =
        Engine::builder(App::new().fold(MAILING_WORDS).handler(Hanging), Arc::new(MemoryStore::new()))
            .start()
            .await
            .unwrap();
    apply(&engine, &[said("x", 1, "a")]).await;
    assert_eq!(all_jobs(&engine).await[0].1.attempts, 1);
}

#[tokio::test]
async fn a_dead_effect_holds_up_only_its_row_until_it_is_discarded() {
    let postbox = Postbox::default();
    let no_wait = std::time::Duration::ZERO;
    let builder = mailing_engine(&postbox, Arc::new(MemoryStore::new()))
        .jobs(JobOptions::default().backoff(no_wait, no_wait));
    let engine = builder.start().await.unwrap();
    for event in [said("x", 1, "bounce+a"), said("x", 2, "b"), said("x", 3, "c"), said("y", 1, "free")] {
        apply(&engine, &[event]).await;
    }
    assert_eq!(engine.work_until_idle().await.dead, 1);
    assert_eq!(postbox.texts().into_iter().filter(|text| text != "bounce").collect::<Vec<_>>(), ["free"]);
    let [(JobState::Dead, dead), _, (JobState::Waiting, middle), _] = &all_jobs(&engine).await[..] else {
        panic!()
    };
    engine.discard_job(&middle.id).await.unwrap();
    assert_eq!(engine.work_until_idle().await.done, 0);
    engine.discard_job(&dead.id).await.unwrap();
    engine.work_until_idle().await;
    assert_eq!((postbox.texts(), all_jobs(&engine).await), (vec!["a".into(), "c".into()], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_kills_its_worker_is_the_one_that_goes_dead() {
    /// An effect with one attempt, a view that emits a hundred of them, and a handler that hangs on this
    /// number.
    #[derive(Serialize, Deserialize)]
    struct Once(u32);

    impl rowfold::Effect for Once {
        const KIND: &str = "once";
        const MAX_ATTEMPTS: u32 = 1;
    }

    impl View for Once {
        type Item = Stock;
        type Contribution = ();
        type Row = Stock;

        fn spec(&self) -> ViewSpec {
            Stocks.spec()
        }

        fn contribute(&self, _: Stock) -> Result<Option<(Key, ())>, BoxError> {
            Ok(Some((Key::single(), ())))
        }

        fn add(&self, _: &mut Stock, (): &()) {}

        fn retract(&self, _: &mut Stock, (): &()) {}

        fn emit(&self, _: Option<&Stock>, _: Option<&Stock>, effects: &mut Effects) {
            (1..=100).for_each(|nth| effects.emit(&Self(nth)));
        }
    }

    impl rowfold::jobs::Handler for Once {
        type Effect = Self;

        async fn handle(&self, Self(nth): Self, _: &rowfold::jobs::Attempt<'_>) -> Result<(), BoxError> {
            if nth == self.0 { std::future::pending().await } else { Ok(()) }
        }
    }
    let app = App::new().view(Once(0)).handler(Once(3));
    let started = tokio::time::Instant::now();
    let builder = Engine::builder(app, Arc::new(MemoryStore::new()))
        .clock(move || jiff::Timestamp::UNIX_EPOCH + started.elapsed());
    let engine = builder.start().await.unwrap();
    let change = record("shelves", "INSERT", 1, &item(json!({ "id": "a", "count": 1 })));
    // The timeout drops the batch while the third job runs, as a crash would.
    let second = std::time::Duration::from_secs(1);
    assert!(tokio::time::timeout(second, engine.apply_batch(inputs(&[change]))).await.is_err());
    tokio::time::sleep(60 * second).await;
    engine.work_until_idle().await;
    let (state, first) = all_jobs(&engine).await.remove(0);
    assert_eq!((state, first.sequence), (JobState::Dead, Some(3)));
}
