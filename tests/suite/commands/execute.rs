//! The steps of a command, its modes, and its id.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use rowfold::command::{Executed, Request};
use rowfold::journal::{DynamoDbJournal, Journal, MemoryJournal};
use rowfold::{App, ErrorKind, Layout, Trace};

use super::{Ask, Talked, Talker, engine_on, in_memory, on_every_journal, say, text_of};
use crate::support::dynamo::Dynamo;
use crate::support::probe::{Words, sentences, talk};
use crate::support::program::Project;
use crate::support::{assert_has, inputs, record};

#[tokio::test]
async fn the_steps_come_in_order_and_a_repeat_stops_at_its_receipt() {
    let ((engine, _), talker) = (in_memory(App::new()).await, Talker::new());
    engine.execute(&talker, say("a", "one")).await.unwrap();
    talker.calls();
    for (words, id, refusal) in [(".", "stop", "the talk is over"), ("!", "shout", "shouted down")] {
        let first = engine.execute(&talker, say(id, words).id(id)).await.unwrap();
        assert_eq!(talker.calls(), ["preprocess", "invariants", "decide", "evolve"]);
        let again = engine.execute(&talker, say(id, words).id(id)).await.unwrap();
        assert_eq!(talker.calls(), ["evolve", "preprocess"]);
        assert_eq!((again.state, again.events, again.is_duplicate), (first.state, first.events, true));
        let error = engine.execute(&talker, say(id, "more")).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Refused);
        assert_has(error, refusal);
        talker.calls();
    }
    for (request, kind) in [
        (say("a", "two panic"), ErrorKind::Poison),
        (say("", "two"), ErrorKind::Input),
        (say("a", "two :nowhere"), ErrorKind::Input),
        (say("a", "two").id(""), ErrorKind::Input),
        (say("a", "two").rebase().expect_version(1), ErrorKind::Misuse),
    ] {
        assert_eq!(engine.execute(&talker, request).await.unwrap_err().kind(), kind);
    }
    assert_eq!(text_of(&engine, "a").await, "one");
}

#[tokio::test]
async fn a_repeat_gives_the_first_result_on_dynamodb_and_the_rest() {
    on_every_journal(async |engine, journal| {
        let (talker, request) = (Talker::new(), say("a", "1 b:2 3").id("first").expect_version(0));
        let at_once: Vec<_> = join_all((0..6).map(|_| engine.execute(&talker, request.clone())))
            .await
            .into_iter()
            .map(Result::unwrap)
            .collect();
        assert_eq!(at_once.iter().filter(|executed| !executed.is_duplicate).count(), 1);
        let nothing = engine.execute(&talker, say("a", "").id("nothing")).await.unwrap();
        assert_eq!((nothing.version, nothing.events.len()), (2, 0));

        // A rebase asserts nothing, so only its receipt keeps it from landing twice. It has no id of ours.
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

#[tokio::test]
async fn only_what_was_loaded_is_asserted_on_dynamodb_and_the_rest() {
    on_every_journal(async |engine, journal| {
        let talker = Talker::new();
        let run = async |rival, count, request| {
            journal.rivals(rival, count);
            let state = engine.execute(&talker, request).await.map(|executed| executed.state);
            (state.map_err(|error| error.kind()), talker.count("decide"))
        };
        assert_eq!(run("a", 2, Request::new("a", Ask::Measure)).await, (Ok("xx2".into()), 3));
        assert_eq!(run("b", 2, Request::new("b", Ask::Measure).rebase()).await, (Ok("xx0".into()), 1));
        assert_eq!(run("c", 1, say("c", "1").expect_version(0)).await, (Err(ErrorKind::WrongVersion), 1));
        assert_eq!(run("c", 0, say("c", "1").expect_version(2)).await, (Err(ErrorKind::WrongVersion), 0));
        // Loaded, and not written.
        assert_eq!(
            run("c", 1, Request::new("d", Ask::Quote { from: "c".into() })).await,
            (Ok("xx".into()), 2)
        );
        assert_eq!(run("e", 1, say("e", "f:1")).await, (Ok("x".into()), 2));
        // Written, and not loaded.
        assert_eq!(run("f", 3, say("g", "1 f:2 f:3").expect_version(0)).await, (Ok("1".into()), 1));
        assert_eq!(text_of(engine, "f").await, "1xxx23");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn ten_conflicts_are_retried_with_backoff_and_all_is_counted() {
    let ((engine, journal), talker, exporter) =
        (in_memory(App::new()).await, Talker::new(), InMemoryMetricExporter::default());
    let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
    engine.observe_commands(&provider.meter("test"));
    journal.rivals("a", 10);
    engine.execute(&talker, say("a", "1").id("1")).await.unwrap();
    engine.execute(&talker, say("a", "1").id("1")).await.unwrap();
    journal.rivals("a", 11);
    assert_eq!(engine.execute(&talker, say("a", "2")).await.unwrap_err().kind(), ErrorKind::Contended);
    assert_eq!(talker.count("decide"), 22);
    journal.rivals("a", 40);
    engine.execute(&talker, Request::new("a", Ask::Measure).rebase()).await.unwrap();

    let [rebased, counts] = &engine.command_counts()[..] else { panic!() };
    assert_eq!((counts.command, counts.retries, counts.exhausted, counts.duplicates), ("Say", 20, 1, 1));
    // Twice at most 5, 10, 20, 40, 80, 160 and four times 250 ms, and half of that on average.
    assert!(
        (Duration::from_millis(300)..=Duration::from_millis(2630)).contains(&counts.backed_off),
        "{counts:?}"
    );
    assert!(rebased.retries == 40 && rebased.backed_off < Duration::from_millis(250) * 30, "{rebased:?}");

    provider.force_flush().unwrap();
    let (exported, mut points) = (exporter.get_finished_metrics().unwrap(), Vec::new());
    for metric in exported[0].scope_metrics().flat_map(|scope| scope.metrics()) {
        let AggregatedMetrics::F64(MetricData::Sum(sum)) = metric.data() else { panic!("{metric:?}") };
        for point in sum.data_points() {
            let labels: Vec<_> =
                point.attributes().map(|label| format!("{}={}", label.key, label.value)).collect();
            points.push(format!("{} {} {}", metric.name(), labels.join(" "), point.value()));
        }
    }
    assert_eq!(points.len(), 8);
    assert_has(points.join("\n"), "rowfold.command.retries aggregate=talk command=Say 20");
}

#[tokio::test]
async fn a_command_past_the_transaction_limit_is_refused_whole_on_dynamodb() {
    let dynamo = Dynamo::start();
    let journal = DynamoDbJournal::new(dynamo.client(), &dynamo.table("events"), &Layout::default());
    let ((engine, journal), talker) = (engine_on(App::new(), Arc::new(journal)).await, Talker::new());
    let error = engine.execute(&talker, say("a", &"1 b:1 ".repeat(50))).await.unwrap_err();
    assert_eq!((error.kind(), journal.streams(None).await.unwrap().items), (ErrorKind::TooLarge, vec![]));
    assert_eq!(engine.execute(&talker, say("a", &"1 ".repeat(99))).await.unwrap().version, 99);
}

#[test]
fn no_projection_sees_a_receipt_in_the_table_of_events_on_dynamodb() {
    let (dynamo, runtime) = (Dynamo::start(), tokio::runtime::Runtime::new().unwrap());
    let journal =
        Arc::new(DynamoDbJournal::new(dynamo.client(), &dynamo.table("events"), &Layout::default()));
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
async fn a_version_counts_events_in_a_layout_that_starts_at_zero() {
    let layout = Layout::default().first_version(0);
    let (engine, _) =
        engine_on(App::new().layout(layout.clone()), Arc::new(MemoryJournal::new(&layout))).await;
    let talker = Talker::with(|spec| spec.snapshot_every(1));
    for (pinned, id) in [(0, "1"), (1, "2"), (2, "3"), (0, "1")] {
        let executed =
            engine.execute(&talker, say("a", "a b:b").id(id).expect_version(pinned)).await.unwrap();
        assert_eq!(
            (executed.version, executed.events[0].version, executed.events[1].version),
            (pinned + 1, pinned, pinned)
        );
    }
}

#[tokio::test]
async fn a_fact_is_a_stream_of_one_on_dynamodb_and_the_rest() {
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
