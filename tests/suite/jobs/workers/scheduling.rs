//! Jobs run by priority and then by time, never before they are due, and once for each id.

use std::sync::Arc;

use rowfold::Engine;
use rowfold::jobs::JobOptions;
use rowfold::store::MemoryStore;
use rowfold::time::Timestamp;

use super::setup::{Clock, HOUR, mail};
use crate::jobs::setup::Postbox;
use crate::support::stores::on_every_store;

#[tokio::test]
async fn jobs_run_by_priority_and_time_and_once_for_an_id_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let postbox = Postbox::default();
        let clock = Clock::default();
        let engine = clock
            .builder(postbox.app(), store)
            .jobs(JobOptions::default().concurrency(1))
            .start()
            .await
            .unwrap();
        let own = || mail("own").id("it's \0 mine#");
        let all = [
            mail("low").priority(-1000),
            mail("later").priority(1000).unwrap().delay(HOUR),
            mail("never").run_at(Timestamp::MAX),
            own(),
            own(),
            mail("old").run_at(clock.now() - HOUR),
            mail("high").priority(1000),
        ];
        for job in all {
            engine.enqueue(job.unwrap()).await.unwrap();
        }
        engine.work_until_idle().await;
        assert_eq!(postbox.texts(), ["high", "old", "own", "low"]);
        engine.enqueue(own().unwrap()).await.unwrap();
        clock.pass(3599);
        assert_eq!(engine.work_until_idle().await.done, 0);
        clock.pass(1);
        engine.work_until_idle().await;
        assert_eq!((postbox.texts(), engine.job_counts().await.unwrap().waiting), (vec!["later".into()], 1));
    })
    .await;
}

#[tokio::test]
async fn priority_holds_across_more_jobs_than_one_search_takes() {
    let postbox = Postbox::default();
    let mut random = fastrand::Rng::with_seed(8);
    let builder = Engine::builder(postbox.app(), Arc::new(MemoryStore::new()));
    let engine = builder.jobs(JobOptions::default().concurrency(1)).start().await.unwrap();
    let mut priorities: Vec<_> = (0..3000).map(|_| random.i32(-1000..=1000)).collect();
    for priority in &priorities {
        engine.enqueue(mail(priority).priority(*priority).unwrap()).await.unwrap();
    }
    engine.work_until_idle().await;
    priorities.sort_by(|a, b| b.cmp(a));
    assert_eq!(postbox.texts(), priorities.iter().map(i32::to_string).collect::<Vec<_>>());
}
