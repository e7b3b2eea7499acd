//! A failed job is retried with backoff until its attempts run out, and then kept with its error.

use std::time::Duration;

use rowfold::jobs::{JobOptions, JobState};

use super::setup::{Clock, HOUR, mail};
use crate::jobs::setup::{Postbox, all_jobs};
use crate::support::stores::on_every_store;

#[tokio::test]
async fn failing_jobs_back_off_and_go_dead_with_their_error_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let postbox = Postbox::default();
        let clock = Clock::default();
        let options = JobOptions::default().backoff(Duration::from_secs(10), HOUR);
        let engine = clock.builder(postbox.app(), store).jobs(options).start().await.unwrap();
        for text in ["bounce", "burn"] {
            engine.enqueue(mail(text).id(text).unwrap().max_attempts(3).unwrap()).await.unwrap();
        }
        // The waits are 5 to 10 s, and then 10 to 20 s.
        for (seconds, failed, dead) in [(0, 2, 0), (4, 0, 0), (6, 2, 0), (9, 0, 0), (11, 2, 2), (9999, 0, 0)]
        {
            clock.pass(seconds);
            let worked = engine.work_until_idle().await;
            assert_eq!(
                (worked.failed, worked.dead, worked.done),
                (failed, dead, 0),
                "after {seconds} s more"
            );
        }
        let mut dead: Vec<_> =
            all_jobs(&engine).await.into_iter().map(|(state, job)| (job.error.unwrap(), state)).collect();
        dead.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(
            dead,
            ["`handle` panicked: it burned", "no such address"].map(|error| (error.into(), JobState::Dead))
        );
        engine.discard_job("burn").await.unwrap();
        assert_eq!((engine.retry_jobs(None).await.unwrap(), engine.work_until_idle().await.failed), (1, 1));
    })
    .await;
}
