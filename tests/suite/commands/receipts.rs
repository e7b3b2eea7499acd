//! A command or a fact that is sent again is applied once, and gets its first result. The receipt that
//! ensures this is hidden from projections.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use rowfold::command::Executed;
use rowfold::journal::{DynamoDbJournal, Journal};
use rowfold::{App, ErrorKind, Layout, Trace};

use super::setup::{engine_on, in_memory, on_every_journal};
use super::talker::{Talked, Talker, say};
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::words::{Words, sentences, talk};
use crate::support::{assert_has, inputs, record};

#[tokio::test]
async fn a_repeated_command_gives_its_first_result_on_dynamodb_and_other_journals() {
    on_every_journal(async |engine, journal| {
        let talker = Talker::new();
        let request = say("a", "1 b:2 3").id("first").expect_version(0);
        let results = join_all((0..6).map(|_| engine.execute(&talker, request.clone()))).await;
        let at_once: Vec<_> = results.into_iter().map(Result::unwrap).collect();
        assert_eq!(at_once.iter().filter(|executed| !executed.is_duplicate).count(), 1);
        let nothing = engine.execute(&talker, say("a", "").id("nothing")).await.unwrap();
        assert_eq!((nothing.version, nothing.events.len()), (2, 0));

        // A rebased command expects no version, so after a lost reply only its receipt keeps it from being
        // appended twice. That must hold although the caller gave it no id.
        journal.lost_replies.store(1, Relaxed);
        let rebased = engine.execute(&talker, say("a", "4").rebase()).await.unwrap();
        assert_eq!((&*rebased.state, rebased.is_duplicate), ("134", false));

        let later = engine.execute(&talker, request.clone()).await.unwrap();
        for Executed { state, version, events, .. } in at_once.iter().chain([&later]) {
            let places: Vec<_> = events.iter().map(|event| (event.stream.id(), event.version)).collect();
            assert_eq!((&**state, *version, places), ("13", 2, vec![("a", 1), ("b", 1), ("a", 2)]));
            assert_eq!(*events, later.events);
        }
        assert_eq!(engine.execute(&talker, say("a", "").id("nothing")).await.unwrap().version, 2);
        assert_has(
            engine.execute(&talker, say("a", "other").id("first")).await.unwrap_err(),
            "used for another command",
        );
        assert_eq!(sentences(engine).await, ["134", "2"]);
        assert_eq!(journal.streams(None).await.unwrap().items.len(), 2);
    })
    .await;
}

#[test]
fn no_projection_sees_a_receipt_in_the_table_of_events_on_dynamodb() {
    let dynamo = Dynamo::start();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let journal = Arc::new(DynamoDbJournal::new(dynamo.client(), "events", &Layout::default()));
    runtime.block_on(async {
        engine_on(App::new(), journal).await.0.execute(&Talker::new(), say("a", "1")).await.unwrap();
        let feed: Vec<_> =
            dynamo.scan("events").iter().map(|item| record("events", "INSERT", 1, item)).collect();
        let app = App::new()
            .fold(Words::BY_STREAM)
            .sql("CREATE VIEW n AS SELECT count(*) AS n FROM other")
            .unwrap();
        let counts = in_memory(app).await.0.apply_batch(inputs(&feed)).await.into_result().unwrap();
        assert_eq!((counts.applied, counts.ignored), (1, 1));
    });
    let project =
        Project::views("CREATE VIEW n AS SELECT count(*) AS n FROM events").on(&dynamo, &["events"]);
    dynamo.put("events", &rowfold::Item::new().with("pk", "rowfold-receipt:of the user's").with("sk", -1));
    project.ok("backfill n");
    project.ok("verify --settle 0");
    assert_eq!(project.rows("n"), [rowfold::Item::new().with("n", 2)]);
}

#[tokio::test]
async fn a_fact_is_recorded_once_and_cannot_be_changed_on_dynamodb_and_other_journals() {
    on_every_journal(async |engine, journal| {
        let record = async |word: &str| {
            engine
                .record_fact("talk", "webhook-7", &Talked::Said { word: word.into() }, Trace::default())
                .await
        };
        journal.lost_replies.store(1, Relaxed);
        assert!(!record("paid").await.unwrap().is_duplicate);
        assert!(record("paid").await.unwrap().is_duplicate);
        assert_eq!(record("unpaid").await.unwrap_err().kind(), ErrorKind::Refused);
        assert_eq!(journal.last_version(&talk("webhook-7")).await.unwrap(), Some(1));
        assert_eq!(sentences(engine).await, ["paid"]);
    })
    .await;
}
