//! Lookups, declared modes, events that an aggregate does not know, and a command's span.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::task::Poll;

use rowfold::command::{Aggregate, AggregateSpec, Request};
use rowfold::{App, Engine, ErrorKind};
use tracing::instrument::WithSubscriber;

use super::setup::{in_memory, on_every_journal};
use super::talker::{Talker, say};
use super::till::{Order, Rung, Till};
use crate::support::assert_has;
use crate::support::stores::on_every_store;

fn sell(product: &str) -> Request<Order> {
    Request::new("a", Order::Sell { product: product.into() })
}

#[tokio::test]
async fn each_decision_has_a_lookup_of_its_own_and_a_command_its_declared_mode() {
    on_every_journal(async |engine, journal| {
        let till = Till::new();
        journal.rivals("a", 1);
        let sold = engine.execute(&till, sell("tea").id("one")).await.unwrap();
        assert_eq!((sold.state, sold.version), (2, 2), "the rival's event is passed over, and counts");
        engine.execute(&till, sell("tea").id("one")).await.unwrap();
        assert_eq!(till.lookups.load(Relaxed), 2, "a repeat looks nothing up");

        journal.rivals("a", 2);
        let tipped = engine.execute(&till, Request::new("a", Order::Tip)).await.unwrap();
        assert_eq!((tipped.state, tipped.version), (2 + 3, 5));

        let correct = Request::new("a", Order::Correct { total: 9 });
        let failures = [
            (sell("offline"), ErrorKind::Unavailable, "the catalogue is down"),
            (sell("cursed"), ErrorKind::Poison, "look_up"),
            (sell("unknown"), ErrorKind::Refused, "no such product"),
            (correct.clone(), ErrorKind::Input, "pin one"),
            (correct.clone().rebase(), ErrorKind::Input, "pin one"),
            (Request::new("a", Order::Tip).expect_version(4), ErrorKind::WrongVersion, "at version 5"),
            (Request::new("a", Order::Close), ErrorKind::Misuse, "only a state-stored"),
        ];
        for (request, kind, cause) in failures {
            let error = engine.execute(&till, request).await.unwrap_err();
            assert_eq!(error.kind(), kind, "{error}");
            assert_has(error, cause);
        }
        assert_eq!(engine.execute(&till, correct.expect_version(5)).await.unwrap().state, 9);
        assert_has(engine.load(&Till::with(AggregateSpec::new("talk")), "a").await.unwrap_err(), "`Said`");
    })
    .await;
}

#[tokio::test]
async fn a_state_stored_aggregate_looks_up_again_after_a_conflict_unless_its_command_is_rebased() {
    on_every_store(async |store| {
        let engine = Engine::builder(App::new(), store).start().await.unwrap();
        let till = Till::with(AggregateSpec::new("till").state_stored("unread"));
        let tip = || Request::new("a", Order::Tip);
        // The rival's price is 100. The others are 1 and 2 for the sale, and 3 for the tip.
        let rival = Till::with(till.spec());
        for (request, total) in [(sell("tea"), 100 + 2), (tip(), 102 + 100 + 3)] {
            let (lookups, mut overtaken) = (till.lookups.load(Relaxed), pin!(engine.execute(&till, request)));
            let is_looking_up = poll_fn(|context| {
                assert!(overtaken.as_mut().poll(context).is_pending());
                if till.lookups.load(Relaxed) > lookups { Poll::Ready(()) } else { Poll::Pending }
            });
            is_looking_up.await;
            rival.lookups.store(99, Relaxed);
            engine.execute(&rival, tip()).await.unwrap();
            overtaken.await.unwrap();
            assert_eq!(engine.load(&till, "a").await.unwrap().state, total);
        }
        let correct = Request::new("a", Order::Correct { total: 9 });
        assert_has(engine.execute(&till, correct.clone()).await.unwrap_err(), "pin one");
        assert_eq!(engine.execute(&till, correct.expect_version(4)).await.unwrap().state, 9);
    })
    .await;
}

#[tokio::test]
async fn nothing_is_emitted_to_a_known_aggregate_that_it_could_not_load() {
    let (till, interrupt) =
        (Till::with(AggregateSpec::new("till")), Order::Interrupt { kind: "talk".into() });
    let (engine, _) = in_memory(App::new().aggregate(&Talker::new())).await;
    let error = engine.execute(&till, Request::new("1", interrupt.clone())).await.unwrap_err();
    assert_has(error, "the aggregate `talk`");
    assert_has(engine.execute(&Till::new(), sell("tea")).await.unwrap_err(), "the aggregate `talk`");
    let fact = engine.record_fact("talk", "a", &Rung::Added(1), Default::default()).await;
    assert_has(fact.unwrap_err(), "the aggregate `talk`");
    assert_eq!(engine.load(&Talker::new(), "a").await.unwrap().version, 0);

    let tolerant = Talker::with(AggregateSpec::skip_unknown_events);
    let (engine, _) = in_memory(App::new().aggregate(&tolerant)).await;
    engine.execute(&till, Request::new("1", interrupt)).await.unwrap();
    let said = engine.execute(&tolerant, say("a", "x")).await.unwrap();
    assert_eq!((&*said.state, said.version), ("x", 2));
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn what_a_command_logs_is_within_its_span() {
    let ((engine, journal), log) = (in_memory(App::new()).await, Log::default());
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_ansi(false).with_writer(move || writer.clone()).finish();
    // With only one subscriber, tracing would go by the thread of whichever test reaches a span first.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    journal.rivals("a", 1);
    engine.execute(&Till::new(), sell("tea").id("one")).with_subscriber(subscriber).await.unwrap();
    let span = r#"command{aggregate="talk" command="Sell" stream=talk#a id="one" correlation_id="one"}"#;
    assert_has(String::from_utf8_lossy(&log.0.lock().unwrap()), span);
}
