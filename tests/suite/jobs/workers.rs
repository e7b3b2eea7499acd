//! Direct jobs, and the workers that run them.

use std::collections::HashSet;
use std::sync::atomic::{AtomicI64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::jobs::{Attempt, Handler, JobOptions, JobState, NewJob};
use rowfold::store::{Limits, MemoryStore, PostgresStore, SqliteStore, Store};
use rowfold::time::Timestamp;
use rowfold::{App, BoxError, Engine, EngineBuilder, Error, ErrorKind};
use serde_json::json;
use tokio::time::sleep;

use super::{Mail, Postbox, jobs, on_every_store};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::probe::probe;
use crate::support::program::Project;
use crate::support::proxy::proxy;

const HOUR: Duration = Duration::from_secs(3600);

fn mail(text: impl ToString) -> NewJob {
    NewJob::new(&Mail(text.to_string())).unwrap()
}

/// A clock that moves only when it is told to.
#[derive(Clone, Default)]
struct Clock(Arc<AtomicI64>);

impl Clock {
    fn now(&self) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + self.0.load(Relaxed)).unwrap()
    }

    fn pass(&self, seconds: i64) {
        self.0.fetch_add(seconds, Relaxed);
    }

    fn builder(&self, app: App, store: Arc<dyn Store>) -> EngineBuilder {
        let clock = self.clone();
        Engine::builder(app, store).clock(move || clock.now())
    }
}

#[test]
fn a_job_is_checked_as_it_is_made() {
    let refusals = [
        (mail("").priority(1001), "a priority is -1000 to 1000"),
        (mail("").priority(i32::MIN), "a priority is"),
        (mail("").max_attempts(0), "1 to 10000 times"),
        (mail("").delay(Duration::MAX), "ten years"),
        (mail("").delay(HOUR).unwrap().run_at(Timestamp::MAX), "not both"),
        (mail("").run_at(Timestamp::MIN), "after 1970"),
        (mail("").id(""), "1 to 256 bytes"),
    ];
    refusals.into_iter().for_each(|(job, cause)| assert_has(job.unwrap_err(), cause));
}

#[tokio::test]
async fn jobs_run_by_priority_and_time_and_once_for_an_id_on_dynamodb_and_the_rest() {
    on_every_store(async |store| {
        let (postbox, clock) = (Postbox::default(), Clock::default());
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
    let (postbox, mut dice) = (Postbox::default(), fastrand::Rng::with_seed(8));
    let builder = Engine::builder(postbox.app(), Arc::new(MemoryStore::new()));
    let engine = builder.jobs(JobOptions::default().concurrency(1)).start().await.unwrap();
    let mut priorities: Vec<_> = (0..3000).map(|_| dice.i32(-1000..=1000)).collect();
    for priority in &priorities {
        engine.enqueue(mail(priority).priority(*priority).unwrap()).await.unwrap();
    }
    engine.work_until_idle().await;
    priorities.sort_by(|a, b| b.cmp(a));
    assert_eq!(postbox.texts(), priorities.iter().map(i32::to_string).collect::<Vec<_>>());
}

#[tokio::test]
async fn failures_back_off_and_go_dead_with_their_error_on_dynamodb_and_the_rest() {
    on_every_store(async |store| {
        let (postbox, clock) = (Postbox::default(), Clock::default());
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
            jobs(&engine).await.into_iter().map(|(state, job)| (job.error.unwrap(), state)).collect();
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

#[tokio::test(start_paused = true)]
async fn claim_errors_are_counted_and_end_nothing() {
    let (postbox, store, refusals) =
        (Postbox::default(), Arc::new(MemoryStore::new()), Arc::new(AtomicUsize::new(0)));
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

    let store = Arc::new(MemoryStore::new());
    Engine::builder(App::new(), store.clone()).start().await.unwrap().enqueue(mail("a")).await.unwrap();
    let denied =
        probe(store, Limits::DYNAMODB, |_, _| async { Err(Error::new(ErrorKind::Misuse, "access denied")) });
    assert!(
        Engine::builder(postbox.app(), denied).start().await.unwrap().work_until_idle().await.claim_errors
            > 50
    );
}

/// Takes a minute over each job, by the clock too.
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
    let (slow, store, born) = (Slow::default(), Arc::new(MemoryStore::new()), tokio::time::Instant::now());
    let builder =
        Engine::builder(App::new().handler(slow.clone()), store).jobs(JobOptions::default().concurrency(3));
    let engine = builder.clock(move || Timestamp::UNIX_EPOCH + born.elapsed()).start().await.unwrap();
    for n in 0..10 {
        engine.enqueue(mail(n)).await.unwrap();
    }
    let worked = engine.work(sleep(Duration::from_secs(70))).await;
    assert_eq!((worked.done, worked.lost, slow.most.load(Relaxed), slow.running.load(Relaxed)), (6, 0, 3, 0));
    let left: Vec<_> = jobs(&engine).await.into_iter().map(|(state, job)| (state, job.attempts)).collect();
    assert_eq!(left, [(JobState::Waiting, 0); 4]);
}

/// Saves a checkpoint, and then stalls past its lease. The first attempt tries to save another.
struct Stalling(Clock, Arc<Mutex<Vec<String>>>);

impl Handler for Stalling {
    type Effect = Mail;

    async fn handle(&self, _: Mail, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        let (attempts, note) = (attempt.job().attempts, |line| self.1.lock().unwrap().push(line));
        note(format!("resumes from {:?}", attempt.resume::<u32>()?));
        note(format!("{:?}", attempt.checkpoint(&"x".repeat(500_000)).await.unwrap_err().kind()));
        attempt.checkpoint(&attempts).await?;
        self.0.pass(30);
        if attempts == 1 {
            note(format!("{:?}", attempt.checkpoint(&99).await.unwrap_err().kind()));
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_worker_whose_lease_ran_out_can_neither_checkpoint_nor_complete_on_dynamodb_and_the_rest() {
    on_every_store(async |store| {
        let (clock, lines) = (Clock::default(), Arc::<Mutex<Vec<String>>>::default());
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
        assert_has(jobs(&engine).await[0].1.error.as_ref().unwrap(), "did not finish within its lease");
    })
    .await;
}

#[tokio::test]
async fn racing_workers_run_each_job_once_on_dynamodb_and_the_rest() {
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
async fn finding_jobs_on_dynamodb_takes_no_scan_and_no_one_partition() {
    let (dynamo, postbox, actions) =
        (Dynamo::start(), Postbox::default(), Arc::new(Mutex::new(HashSet::new())));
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

#[tokio::test]
async fn a_job_commits_or_rolls_back_with_the_users_transaction() {
    let (cluster, postbox) = (Cluster::start(), Postbox::default());
    let store = PostgresStore::new(cluster.postgres());
    store.provision().await.unwrap();
    let (engine, mut client) =
        (Engine::builder(postbox.app(), Arc::new(store)).start().await.unwrap(), cluster.client().await);
    for (text, commits) in [("undone", false), ("kept", true), ("repeat", true)] {
        let transaction = client.transaction().await.unwrap();
        engine.enqueue_in(&transaction, mail(text).id("one").unwrap()).await.unwrap();
        assert_eq!(engine.job_counts().await.unwrap().waiting, u64::from(text == "repeat"));
        transaction.batch_execute("SELECT").await.unwrap();
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["kept"]);
}

#[tokio::test]
async fn the_command_line_never_acknowledges_a_job_that_it_has_no_handler_for() {
    let project = Project::views("CREATE VIEW n AS SELECT count(*) AS n FROM things");
    project.ok("init");
    let store = Arc::new(SqliteStore::open(project.path("rowfold.db")).unwrap());
    let engine = Engine::builder(App::new(), store).start().await.unwrap();
    engine.enqueue(mail("a").id("one").unwrap().max_attempts(1).unwrap()).await.unwrap();
    assert_has(project.ok("status").stdout, "Jobs: 1 waiting");
    assert_has(
        project.run("jobs work --until-idle").exits(1).stdout,
        "0 jobs done, 1 failed attempt, 1 dead job",
    );
    assert_has(project.ok("jobs list --dead").stdout, "this program has no handler for `mail`");
    assert_eq!(
        project.ok("status --json").json()["jobs"],
        json!({ "waiting": 0, "running": 0, "dead": 1, "overdue_seconds": 0 })
    );
    assert_has(project.run("jobs retry two").exits(2).stderr, "no job `two`");
    assert_has(project.run("jobs work --concurrency 0").exits(2).stderr, "concurrency is 1 to");
    project.ok("jobs retry one");
    assert_eq!(project.ok("jobs list --json").json()["jobs"][0]["state"], "waiting");
    assert_has(project.run("jobs discard one").exits(2).stderr, "--yes");
    project.ok("jobs discard one --yes");
    assert_has(project.ok("jobs work --until-idle").stdout, "0 jobs done");
}
