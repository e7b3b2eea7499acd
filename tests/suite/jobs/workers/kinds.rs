//! A worker takes only the jobs that it is asked to, and gives a stuck one back when it stops.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use rowfold::jobs::{Attempt, Handler, JobState, NewJob, WorkOptions};
use rowfold::{BoxError, Effect, Engine, Event, FoldSpec};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::setup::mail;
use crate::jobs::setup::{Mail, Postbox, all_jobs};
use crate::support::assert_has;
use crate::support::stores::on_every_store;
use crate::support::words::{Said, said};

#[derive(Serialize, Deserialize)]
struct Parcel;

impl Effect for Parcel {
    const KIND: &str = "parcel";
}

/// Says that it has started, and never ends unless an earlier attempt got that far.
struct Courier(Arc<Notify>);

impl Handler for Courier {
    type Effect = Parcel;

    async fn handle(&self, _: Parcel, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        if attempt.resume::<bool>()?.is_none() {
            attempt.checkpoint(&true).await?;
            self.0.notify_one();
            pending::<()>().await;
        }
        Ok(())
    }
}

#[tokio::test]
async fn other_kinds_are_left_untouched_and_keep_their_place_in_a_row() {
    on_every_store(async |store| {
        let postbox = Postbox::default();
        let react = |event: &Event<Said>, effects: &mut rowfold::Effects| {
            if event.data.word == "parcel" {
                effects.emit(&Parcel)
            } else {
                effects.emit(&Mail(event.data.word.clone()))
            }
            Ok(())
        };
        let app = rowfold::App::new().on_events(FoldSpec::new("post").events("talk", ["Said"]), react);
        let producer = Engine::builder(app, store.clone()).start().await.unwrap();
        producer
            .apply_batch([said("a", 1, "before"), said("a", 2, "parcel"), said("a", 3, "after")])
            .await
            .into_result()
            .unwrap();
        // More than one search takes from a partition, and all ahead of the mail.
        for _ in 0..if store.commits_appear_whole() { 1500 } else { 20 } {
            producer.enqueue(NewJob::new(&Parcel).unwrap().priority(1).unwrap()).await.unwrap();
        }
        let both = Engine::builder(postbox.app().handler(Courier(Arc::default())), store.clone())
            .start()
            .await
            .unwrap();
        let only_mail = Engine::builder(postbox.app(), store).start().await.unwrap();
        let until_idle = WorkOptions::default().until_idle();
        let workers = [
            (&both, until_idle.clone().kind("mail"), "before one"),
            (&only_mail, until_idle.clone().only_handled(), "one"),
        ];
        for (engine, options, expected) in workers {
            producer.enqueue(mail("one")).await.unwrap();
            assert_eq!(engine.work_with(&options, pending()).await.unwrap().failed, 0);
            let mut texts = postbox.texts();
            texts.sort();
            assert_eq!(texts.join(" "), expected);
        }
        let left = all_jobs(&producer).await;
        assert!(left.len() > 20 && left.iter().all(|(_, job)| job.attempts == 0), "{left:?}");
        assert_has(
            only_mail.work_with(&until_idle.kind("mial"), pending()).await.unwrap_err(),
            "no handler for `mial`",
        );
    })
    .await;
}

#[tokio::test]
async fn a_job_that_outlasts_the_grace_period_is_given_back_with_its_attempt_and_its_checkpoint() {
    on_every_store(async |store| {
        let started = Arc::new(Notify::new());
        let engine = Engine::builder(rowfold::App::new().handler(Courier(started.clone())), store)
            .start()
            .await
            .unwrap();
        engine.enqueue(NewJob::new(&Parcel).unwrap().max_attempts(1).unwrap()).await.unwrap();
        let options = WorkOptions::default().grace(Duration::from_millis(50));
        let worked = engine.work_with(&options, started.notified()).await.unwrap();
        assert_eq!((worked.given_back, worked.done, worked.lost), (1, 0, 0));
        let (state, job) = all_jobs(&engine).await.remove(0);
        assert_eq!((state, job.attempts), (JobState::Waiting, 0));
        assert_eq!(engine.work_until_idle().await.done, 1);
    })
    .await;
}
