//! A fold's commit is half visible, while a caller waits for it or its stream is forgotten.

use std::sync::Arc;
use std::time::Duration;

use rowfold::command::{Aggregate, AggregateSpec, Decision, Request};
use rowfold::jobs::{Attempt, Handler, JobCounts};
use rowfold::journal::MemoryJournal;
use rowfold::store::{Action, Space};
use rowfold::{App, BoxError, Effect, Engine, Event, Fold, FoldSpec, Key, Schedule, Step};
use serde::{Deserialize, Serialize};

use super::cast::let_them_run;
use super::store::Directed;

#[derive(Serialize, Deserialize)]
enum Joining {
    Joined { name: String },
}

struct User;

impl Aggregate for User {
    type State = ();
    type Command = String;
    type Event = Joining;

    fn spec(&self) -> AggregateSpec {
        AggregateSpec::new("user")
    }

    fn initial(&self) {}

    fn evolve(&self, (): (), _: &Event<Joining>) {}

    fn decide(&self, (): &(), name: &String, decision: &mut Decision<'_, Self>) -> Result<(), BoxError> {
        decision.emit(&Joining::Joined { name: name.clone() });
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Count {
    n: u64,
}

/// Counts all users in one row, and schedules a greeting for each.
struct Users;

impl Fold for Users {
    type Event = Greeting;
    type Row = Count;
    type KeyedBy = Event<Greeting>;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("users").events("user", ["Joined"]).emits()
    }

    fn key(&self, _: &Event<Greeting>) -> Option<Key> {
        Some(Key::single())
    }

    fn initial(&self, _: &Event<Greeting>) -> Count {
        Count::default()
    }

    fn evolve(&self, Count { n }: Count, event: &Event<Greeting>) -> Result<Step<Count>, BoxError> {
        Ok(Step::Keep(Count { n: n + 1 }).schedule(&event.data, Schedule::new().priority(1)))
    }
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    name: String,
}

impl Effect for Greeting {
    const KIND: &str = "greeting";
}

struct Bounces;

impl Handler for Bounces {
    type Effect = Greeting;

    async fn handle(&self, _: Greeting, _: &Attempt<'_>) -> Result<(), BoxError> {
        Err("it bounced".into())
    }
}

async fn start(store: &Arc<Directed>, app: App) -> Engine {
    let app = app.fold(Users).erase(|event| event.data = rowfold::Item::new().with("name", "").into());
    Engine::builder(app, store.clone()).journal(Arc::new(MemoryJournal::default())).start().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_caller_waits_for_the_row_that_lands_after_its_checkpoint() {
    let store = Arc::default();
    let engine = start(&store, App::new()).await;
    let executed = engine.execute(&User, Request::new("a", "Ada".into())).await.unwrap();
    store.hold(|write| write.address.space == Space::Rows);
    let read = async {
        engine.wait_for("users", &executed, Duration::from_secs(60)).await.unwrap();
        engine.rows("users").await.unwrap()
    };
    let land = async {
        let_them_run().await;
        store.land().await;
    };
    let (rows, report, ()) = tokio::join!(read, engine.apply_batch(executed.events.clone()), land);
    assert_eq!((rows.len(), report.is_complete()), (1, true));
}

#[tokio::test(start_paused = true)]
async fn a_scheduled_effect_is_forgotten_while_its_failure_is_being_stored() {
    let store = Arc::default();
    let engine = start(&store, App::new()).await;
    let executed = engine.execute(&User, Request::new("a", "Ada".into())).await.unwrap();
    engine.apply_batch(executed.events.clone()).await.into_result().unwrap();
    let worker = start(&store, App::new().handler(Bounces)).await;
    // The write that stores the failure is the first to end a lease.
    store.hold(|write| {
        matches!(&write.action, Action::Put(job) if job.owner == "jobs" && job.meta.get("leased_until").is_none())
    });
    let worker = tokio::spawn(async move { worker.work_until_idle().await });
    let_them_run().await;
    worker.abort();
    let land = async {
        // The forget is past its own wait, and has begun to look for jobs.
        tokio::time::sleep(Duration::from_secs(12)).await;
        store.land().await;
    };
    tokio::join!(engine.forget(&executed.events[0].stream), land).0.unwrap();
    assert_eq!(engine.job_counts().await.unwrap(), JobCounts::default());
}
