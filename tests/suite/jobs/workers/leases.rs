//! A worker renews the lease of a running job. Once it has lost the lease, it can write nothing more for that
//! job.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::jobs::{Attempt, Handler, JobOptions, JobState};
use rowfold::store::MemoryStore;
use rowfold::time::Timestamp;
use rowfold::{App, BoxError, Engine};
use tokio::time::sleep;

use super::setup::{Clock, mail};
use crate::jobs::setup::{Mail, all_jobs};
use crate::support::assert_has;
use crate::support::stores::on_every_store;

/// Takes a minute over each job, and records the most jobs that ever ran at once.
#[derive(Clone, Default)]
struct Slow {
    running: Arc<AtomicUsize>,
    most: Arc<AtomicUsize>,
}

impl Handler for Slow {
    type Effect = Mail;

    async fn handle(&self, _: Mail, _: &Attempt<'_>) -> Result<(), BoxError> {
        self.most.fetch_max(self.running.fetch_add(1, Relaxed) + 1, Relaxed);
        sleep(Duration::from_secs(60)).await;
        self.running.fetch_sub(1, Relaxed);
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn leases_are_renewed_concurrency_is_bounded_and_a_stop_lets_jobs_finish() {
    let slow = Slow::default();
    let store = Arc::new(MemoryStore::new());
    let started = tokio::time::Instant::now();
    let builder =
        Engine::builder(App::new().handler(slow.clone()), store).jobs(JobOptions::default().concurrency(3));
    let engine = builder.clock(move || Timestamp::UNIX_EPOCH + started.elapsed()).start().await.unwrap();
    for n in 0..10 {
        engine.enqueue(mail(n)).await.unwrap();
    }
    let worked = engine.work(sleep(Duration::from_secs(70))).await;
    assert_eq!((worked.done, worked.lost, slow.most.load(Relaxed), slow.running.load(Relaxed)), (6, 0, 3, 0));
    let left: Vec<_> =
        all_jobs(&engine).await.into_iter().map(|(state, job)| (state, job.attempts)).collect();
    assert_eq!(left, [(JobState::Waiting, 0); 4]);
}

/// Saves a checkpoint, and then stalls past its lease. The first attempt tries to save another.
struct Stalling(Clock, Arc<Mutex<Vec<String>>>);

impl Handler for Stalling {
    type Effect = Mail;

    async fn handle(&self, _: Mail, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        let attempts = attempt.job().attempts;
        let log = |line| self.1.lock().unwrap().push(line);
        log(format!("resumes from {:?}", attempt.resume::<u32>()?));
        log(format!("{:?}", attempt.checkpoint(&"x".repeat(500_000)).await.unwrap_err().kind()));
        attempt.checkpoint(&attempts).await?;
        self.0.pass(30);
        if attempts == 1 {
            log(format!("{:?}", attempt.checkpoint(&99).await.unwrap_err().kind()));
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_worker_whose_lease_ran_out_can_neither_checkpoint_nor_complete_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let clock = Clock::default();
        let lines = Arc::<Mutex<Vec<String>>>::default();
        let engine = clock
            .builder(App::new().handler(Stalling(clock.clone(), lines.clone())), store)
            .start()
            .await
            .unwrap();
        engine.enqueue(mail("a").max_attempts(2).unwrap()).await.unwrap();
        let worked = engine.work_until_idle().await;
        assert_eq!((worked.done, worked.lost, worked.dead), (0, 2, 1));
        assert_eq!(
            *lines.lock().unwrap(),
            ["resumes from None", "TooLarge", "LeaseLost", "resumes from Some(1)", "TooLarge"]
        );
        assert_has(all_jobs(&engine).await[0].1.error.as_ref().unwrap(), "did not finish within its lease");
    })
    .await;
}
