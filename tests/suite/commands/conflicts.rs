//! A command conflicts only with writes to the streams that it loaded. It is then retried with backoff,
//! unless it expects a version.

use std::sync::Arc;
use std::time::Duration;

use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
use rowfold::command::Request;
use rowfold::journal::MemoryJournal;
use rowfold::{App, ErrorKind, Layout};

use super::setup::{engine_on, in_memory, on_every_journal};
use super::talker::{Ask, Talker, say, text_of};
use crate::support::assert_has;

#[tokio::test]
async fn only_streams_that_were_loaded_can_conflict_on_dynamodb_and_other_journals() {
    on_every_journal(async |engine, journal| {
        let talker = Talker::new();
        // Runs a request against `count` rival appends. Gives its result, and how often it was decided.
        let run = async |rival, count, request| {
            journal.rivals(rival, count);
            let state = engine.execute(&talker, request).await.map(|executed| executed.state);
            (state.map_err(|error| error.kind()), talker.count("decide"))
        };
        assert_eq!(run("a", 2, Request::new("a", Ask::Measure)).await, (Ok("xx2".into()), 3));
        assert_eq!(run("b", 2, Request::new("b", Ask::Measure).rebase()).await, (Ok("xx0".into()), 1));
        assert_eq!(run("c", 1, say("c", "1").expect_version(0)).await, (Err(ErrorKind::WrongVersion), 1));
        assert_eq!(run("c", 0, say("c", "1").expect_version(2)).await, (Err(ErrorKind::WrongVersion), 0));
        // A stream that is loaded but not written still conflicts.
        assert_eq!(
            run("c", 1, Request::new("d", Ask::Quote { from: "c".into() })).await,
            (Ok("xx".into()), 2)
        );
        assert_eq!(run("e", 1, say("e", "f:1")).await, (Ok("x".into()), 2));
        // A stream that is written but not loaded does not.
        assert_eq!(run("f", 3, say("g", "1 f:2 f:3").expect_version(0)).await, (Ok("1".into()), 1));
        assert_eq!(text_of(engine, "f").await, "1xxx23");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn up_to_ten_conflicts_are_retried_with_backoff_and_the_counters_show_it() {
    let (engine, journal) = in_memory(App::new()).await;
    let talker = Talker::new();
    let exporter = InMemoryMetricExporter::default();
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
    // Two commands each backed off ten times: at most 5, 10, 20, 40, 80, 160 and four times 250 ms. Jitter
    // halves that on average.
    assert!(
        (Duration::from_millis(300)..=Duration::from_millis(2630)).contains(&counts.backed_off),
        "{counts:?}"
    );
    assert!(rebased.retries == 40 && rebased.backed_off < Duration::from_millis(250) * 30, "{rebased:?}");

    provider.force_flush().unwrap();
    let exported = exporter.get_finished_metrics().unwrap();
    let mut points = Vec::new();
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
async fn an_expected_version_counts_events_in_a_layout_that_starts_at_zero() {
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
