//! Snapshots, state-stored aggregates, traces, and the caller's own transaction.

use std::sync::Arc;
use std::time::Duration;

use rowfold::command::{Aggregate, AggregateSpec, Decision, Request};
use rowfold::jobs::{Attempt, Handler};
use rowfold::journal::{Journal, MemoryJournal, PostgresJournal};
use rowfold::store::{MemoryStore, PostgresStore, Space, Store};
use rowfold::{App, BoxError, Effect, Engine, ErrorKind, Event, Item, Trace};
use serde::{Deserialize, Serialize};

use super::{Talked, Talker, in_memory, say, text_of};
use crate::formats::Idle;
use crate::jobs::{Mail, effects::GOSSIP, on_every_store};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::probe::{Words, said, sentences, talk};

#[tokio::test]
async fn a_snapshot_saves_the_events_before_it_while_it_fits() {
    let (store, talker) = (Arc::new(MemoryStore::new()), Talker::with(|spec| spec.snapshot_every(10)));
    let start = async |word| {
        let journal = Arc::new(MemoryJournal::default());
        journal.append(&(1..=25).map(|version| said("a", version, word)).collect::<Vec<_>>()).await.unwrap();
        let app = App::new().erase(|event: &mut Event| event.data = Item::new().with("word", "_").into());
        Engine::builder(app, store.clone()).journal(journal).start().await.unwrap()
    };
    let load = async |engine: &Engine, talker: &Talker| {
        talker.calls();
        (engine.load(talker, "a").await.unwrap().state, talker.count("evolve"))
    };
    let engine = start("x").await;
    assert_eq!(load(&engine, &talker).await, ("x".repeat(25), 25));
    engine.execute(&talker, say("a", "y z")).await.unwrap();
    assert_eq!(load(&engine, &talker).await, ("x".repeat(25) + "yz", 2));
    // Another journal, as after a restore, and then another shape.
    let engine = start("o").await;
    assert_eq!(load(&engine, &talker).await, ("o".repeat(25), 25));
    assert_eq!(load(&engine, &Talker::with(|spec| spec.snapshot_every(10).revision(2))).await.1, 25);

    engine.forget(&talk("a")).await.unwrap();
    assert_eq!(load(&engine, &talker).await.0, "_".repeat(25));
    assert!(store.list(Space::State, "snapshots", None).await.unwrap().items.is_empty());
}

#[derive(Serialize, Deserialize)]
struct Posted {
    stream: String,
    version: u64,
    event: Talked,
}

impl Effect for Posted {
    const KIND: &str = "posted";
}

#[derive(Clone, Default)]
struct Listener(Arc<std::sync::Mutex<Vec<String>>>);

impl Handler for Listener {
    type Effect = Posted;

    async fn handle(
        &self,
        Posted { stream, version, event: Talked::Said { word } }: Posted,
        _: &Attempt<'_>,
    ) -> Result<(), BoxError> {
        self.0.lock().unwrap().push(format!("{stream} {version} {word}"));
        Ok(())
    }
}

#[tokio::test]
async fn a_state_stored_aggregate_commits_with_its_outbox_on_dynamodb_and_the_rest() {
    on_every_store(async |store| {
        let (listener, talker) = (Listener::default(), Talker::with(|spec| spec.state_stored(Posted::KIND)));
        let engine = Engine::builder(App::new().handler(listener.clone()), store).start().await.unwrap();
        let first = engine.execute(&talker, say("a", "1 b:2").id("first")).await.unwrap();
        for result in
            futures_util::future::join_all((0..4).map(|_| engine.execute(&talker, say("a", "x")))).await
        {
            result.unwrap();
        }
        let again = engine.execute(&talker, say("a", "1 b:2").id("first")).await.unwrap();
        assert_eq!((again.state, again.events), (first.state, first.events));
        assert_eq!(
            engine.execute(&talker, say("a", "y").expect_version(4)).await.unwrap_err().kind(),
            ErrorKind::WrongVersion
        );
        assert_eq!(engine.load(&talker, "a").await.unwrap().state, "1xxxx");
        engine.work_until_idle().await;
        let mut heard = listener.0.lock().unwrap().clone();
        heard.sort_by_key(|line| line.starts_with("talk#b"));
        assert_eq!(
            heard,
            ["talk#a 1 1", "talk#a 2 x", "talk#a 3 x", "talk#a 4 x", "talk#a 5 x", "talk#b 1 2"]
        );
    })
    .await;
}

/// Answers `ping` with a command of its own.
struct Echo;

impl Handler for Echo {
    type Effect = Mail;

    async fn handle(&self, Mail(word): Mail, attempt: &Attempt<'_>) -> Result<(), BoxError> {
        if word == "ping" {
            let request =
                say("echo", "pong").id(attempt.job().id.clone()).trace(attempt.job().onward_trace());
            attempt.engine().execute(&Talker::new(), request).await?;
        }
        Ok(())
    }
}

#[tokio::test]
async fn a_trace_flows_from_a_command_through_its_effect_to_the_next() {
    let ((engine, journal), mut trace) =
        (in_memory(App::new().fold(GOSSIP).handler(Echo)).await, Trace::default());
    (trace.cause_id, trace.tags) = (Some("click".into()), Item::new().with("tenant", "acme"));
    let ping = engine
        .execute(&Talker::new(), say("a", "ping").id("request").trace(trace.clone()))
        .await
        .unwrap()
        .events
        .remove(0);
    let [pong] = &journal.read(&talk("echo"), 1..=9, 9).await.unwrap()[..] else { panic!() };
    assert_eq!((ping.command_id.as_deref(), ping.cause_id.as_deref()), (Some("request"), Some("click")));
    assert!(pong.cause_id == pong.command_id && pong.cause_id.as_ref().unwrap().ends_with("-1"));
    for event in [&ping, pong] {
        assert_eq!(
            (event.correlation_id.as_deref(), event.onward_trace().tags),
            (Some("request"), trace.tags.clone())
        );
    }
}

async fn on_postgres(cluster: &Cluster) -> Engine {
    let app = App::new().fold(Words::BY_STREAM).inline("words");
    let journal = Arc::new(PostgresJournal::new(cluster.postgres(), &app));
    Engine::builder(app, Arc::new(PostgresStore::new(cluster.postgres())))
        .journal(journal)
        .provision()
        .start()
        .await
        .unwrap()
}

#[tokio::test]
async fn commands_share_the_callers_transaction() {
    let (cluster, talker) = (Cluster::start(), Talker::with(|spec| spec.snapshot_every(1)));
    let (engine, mut client) = (on_postgres(&cluster).await, cluster.client().await);
    let stored = Talker::with(|spec| spec.state_stored(Posted::KIND));
    for commits in [false, true] {
        let mut transaction = client.transaction().await.unwrap();
        engine.execute_in(&mut transaction, &talker, say("a", "1").id("one")).await.unwrap();
        assert!(
            engine.execute_in(&mut transaction, &talker, say("a", "1").id("one")).await.unwrap().is_duplicate
        );
        // The inline fold fails after the append.
        assert_has(
            engine.execute_in(&mut transaction, &talker, say("a", "b:1 fail")).await.unwrap_err(),
            "it failed",
        );
        assert_eq!(
            engine
                .execute_in(&mut transaction, &talker, say("a", "2").expect_version(1))
                .await
                .unwrap()
                .state,
            "12"
        );
        assert_eq!(engine.execute_in(&mut transaction, &stored, say("s", "3")).await.unwrap().version, 1);
        assert_eq!(
            (text_of(&engine, "a").await, engine.job_counts().await.unwrap().waiting),
            (String::new(), 0)
        );
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    engine.execute(&talker, say("a", "4")).await.unwrap();
    assert_eq!(
        (sentences(&engine).await, engine.job_counts().await.unwrap().waiting),
        (vec!["124".into()], 1)
    );
    assert_eq!(text_of(&engine, "b").await, "");
}

#[tokio::test]
async fn a_conflict_in_the_callers_transaction_is_retried_with_no_sleep() {
    let (cluster, talker) = (Cluster::private(), Talker::new());
    let (engine, mut ours, mut theirs) =
        (on_postgres(&cluster).await, cluster.client().await, cluster.client().await);
    let (mut ours, mut theirs) = (ours.transaction().await.unwrap(), theirs.transaction().await.unwrap());
    engine.execute_in(&mut theirs, &talker, say("a", "theirs")).await.unwrap();
    let release = async {
        until_somebody_waits(&cluster).await;
        theirs.commit().await.unwrap();
    };
    let (executed, ()) = tokio::join!(engine.execute_in(&mut ours, &talker, say("a", "ours")), release);
    assert_eq!(executed.unwrap().state, "theirsours");
    let counts = &engine.command_counts()[0];
    assert_eq!((counts.retries, counts.backed_off), (1, Duration::ZERO));
}

async fn until_somebody_waits(cluster: &Cluster) {
    while cluster.sql("SELECT count(*) FROM pg_locks WHERE NOT granted").await == ["0"] {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn a_transaction_is_not_held_up_by_a_repeat_that_waits_for_it_and_fills_the_pool() {
    let (cluster, talker, app) = (Cluster::private(), Talker::new(), App::new().script(Idle).inline("idle"));
    let postgres = rowfold::Postgres::new(&format!("{}&pool_size=1", cluster.url())).unwrap();
    let journal = Arc::new(PostgresJournal::open(postgres, &app).await.unwrap());
    let engine = Engine::builder(app, Arc::new(MemoryStore::new())).journal(journal).start().await.unwrap();
    let (mut client, request) = (cluster.client().await, say("a", "2").id("two"));
    let mut transaction = client.transaction().await.unwrap();
    engine.execute_in(&mut transaction, &talker, say("a", "1")).await.unwrap();
    let ours = async {
        until_somebody_waits(&cluster).await;
        engine.execute_in(&mut transaction, &talker, request.clone()).await.unwrap();
        transaction.commit().await.unwrap();
    };
    let (repeat, ()) = tokio::join!(engine.execute(&talker, request.clone()), ours);
    assert_eq!(repeat.map(|repeat| (repeat.state, repeat.is_duplicate)), Ok(("12".into(), true)));
    assert_eq!(cluster.sql("SELECT sum(deadlocks) FROM pg_stat_database").await, ["0"]);
}

#[derive(Clone, Serialize, Deserialize)]
struct Forgetful {
    #[serde(skip_serializing)]
    count: u32,
}

impl Aggregate for Forgetful {
    type State = Self;
    type Command = ();
    type Event = Talked;

    fn spec(&self) -> AggregateSpec {
        AggregateSpec::new("talk").state_stored(Posted::KIND)
    }

    fn initial(&self) -> Self {
        self.clone()
    }

    fn evolve(&self, Self { count }: Self, _: &Event<Talked>) -> Self {
        Self { count: count + 1 }
    }

    fn decide(&self, _: &Self, (): &(), decision: &mut Decision<'_, Self>) -> Result<(), BoxError> {
        decision.emit(&Talked::Said { word: "a".into() });
        Ok(())
    }
}

#[tokio::test]
async fn a_state_that_could_not_be_loaded_is_not_committed() {
    let ((engine, _), aggregate) = (in_memory(App::new()).await, Forgetful { count: 0 });
    assert_has(
        engine.execute(&aggregate, Request::new("a", ())).await.err().unwrap(),
        "could not be read back",
    );
    assert_eq!(engine.load(&aggregate, "a").await.unwrap().version, 0);
}
