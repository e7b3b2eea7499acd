//! A command in the caller's Postgres transaction commits or rolls back with it. It neither sleeps nor
//! deadlocks while that transaction holds locks.

use std::sync::Arc;
use std::time::Duration;

use rowfold::journal::PostgresJournal;
use rowfold::store::{MemoryStore, PostgresStore};
use rowfold::{App, Effect, Engine};

use super::talker::{Posted, Talker, say, text_of};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::script::Idle;
use crate::support::words::{Words, sentences};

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
async fn commands_commit_and_roll_back_with_the_callers_transaction() {
    let cluster = Cluster::start();
    let talker = Talker::with(|spec| spec.snapshot_every(1));
    let engine = on_postgres(&cluster).await;
    let mut client = cluster.client().await;
    let stored = Talker::with(|spec| spec.state_stored(Posted::KIND));
    for commits in [false, true] {
        let mut transaction = client.transaction().await.unwrap();
        let first = engine.execute_in(&mut transaction, &talker, say("a", "1").id("one")).await.unwrap();
        engine.wait_for("words", &first, Duration::ZERO).await.unwrap_err();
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
        if commits {
            let stored = cluster.sql("SELECT position FROM rowfold_events WHERE version = 1").await;
            assert_eq!(stored, [first.place.unwrap().position().to_string()]);
        }
    }
    let last = engine.execute(&talker, say("a", "4")).await.unwrap();
    engine.wait_for("words", &last, Duration::from_secs(120)).await.unwrap();
    assert_eq!(
        (sentences(&engine).await, engine.job_counts().await.unwrap().waiting),
        (vec!["124".into()], 1)
    );
    assert_eq!(text_of(&engine, "b").await, "");
}

#[tokio::test]
async fn a_conflict_in_the_callers_transaction_is_retried_with_no_sleep() {
    let cluster = Cluster::private();
    let talker = Talker::new();
    let engine = on_postgres(&cluster).await;
    let mut ours = cluster.client().await;
    let mut theirs = cluster.client().await;
    let mut ours = ours.transaction().await.unwrap();
    let mut theirs = theirs.transaction().await.unwrap();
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
async fn a_transaction_does_not_deadlock_with_a_repeat_that_holds_the_only_pooled_connection() {
    let cluster = Cluster::private();
    let talker = Talker::new();
    let app = App::new().script(Idle).inline("idle");
    let postgres = rowfold::Postgres::new(&format!("{}&pool_size=1", cluster.url())).unwrap();
    let journal = Arc::new(PostgresJournal::open(postgres, &app).await.unwrap());
    let engine = Engine::builder(app, Arc::new(MemoryStore::new())).journal(journal).start().await.unwrap();
    let mut client = cluster.client().await;
    let request = say("a", "2").id("two");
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
