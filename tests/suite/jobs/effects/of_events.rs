//! Effects that are declared on an event type, effects with a schedule, and taps on events and windows.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::jobs::JobOptions;
use rowfold::journal::{Journal, MemoryJournal};
use rowfold::store::Space;
use rowfold::{App, BoxError, Effect, Effects, Engine, Event, FoldSpec, Item, Schedule};
use serde_json::json;

use super::setup::DelayedStocks;
use crate::jobs::setup::{Mail, Postbox, all_jobs};
use crate::jobs::workers::setup::{Clock, HOUR};
use crate::support::stores::on_every_store;
use crate::support::words::{Said, said, talk};
use crate::support::{assert_has, inputs, item, record};

fn spec() -> FoldSpec {
    FoldSpec::new("mails").events("talk", ["Said"])
}

fn mail(event: &Event<Said>, effects: &mut Effects) -> Result<(), BoxError> {
    let (mail, schedule) = (Mail(event.data.word.clone()), Schedule::new());
    match &*event.data.word {
        "later" => effects.schedule(&mail, schedule.delay(HOUR)),
        "tomorrow" => effects.schedule(&mail, schedule.run_at(Clock::default().now() + 24 * HOUR)),
        "urgent" => effects.schedule(&mail, schedule.priority(5)),
        "too urgent" => effects.schedule(&mail, schedule.priority(5000)),
        _ => effects.emit(&mail),
    }
    Ok(())
}

#[tokio::test]
async fn an_event_has_its_effects_once_and_in_order_with_no_row() {
    on_every_store(async |store| {
        let (postbox, journal) = (Postbox::default(), Arc::new(MemoryJournal::default()));
        let events = [said("a", 1, "x"), Event::new(talk("a"), 2, "Coughed", Item::new()), said("a", 3, "y")];
        journal.append(&events).await.unwrap();
        let engine = Engine::builder(postbox.app().on_events(spec(), mail), store.clone());
        let engine = engine.journal(journal).start().await.unwrap();
        for batch in [&events[2..], &events[..]] {
            engine.apply_batch(batch.to_vec()).await.into_result().unwrap();
        }
        assert!(engine.verify("mails", Duration::ZERO).await.unwrap().is_clean());
        assert_eq!(engine.repair("mails").await.unwrap().unchecked, 0);
        assert_eq!(postbox.texts(), ["x", "y"]);
        assert_eq!(store.list(Space::Rows, "mails", None).await.unwrap().items, []);
    })
    .await;
}

#[tokio::test]
async fn scheduled_effects_wait_for_their_time_and_hold_no_others_up() {
    on_every_store(async |store| {
        let (postbox, clock) = (Postbox::default(), Clock::default());
        let start = async |options| {
            clock
                .builder(postbox.app().on_events(spec(), mail), store.clone())
                .jobs(options)
                .start()
                .await
                .unwrap()
        };
        let engine = start(JobOptions::default()).await;
        let words = |words: &[&str], first| {
            Vec::from_iter(words.iter().zip(first..).map(|(word, version)| said("a", version, word)))
        };
        for _ in 0..2 {
            engine.apply_batch(words(&["tomorrow", "later", "x"], 1)).await.into_result().unwrap();
        }
        for (hours, expected) in [(0, "x"), (1, "later"), (22, ""), (1, "tomorrow")] {
            clock.pass(hours * 3600);
            engine.work_until_idle().await;
            assert_eq!(postbox.texts().concat(), expected);
        }

        let engine = start(JobOptions::default().leave_to_workers().concurrency(1)).await;
        engine.apply_batch(words(&["y", "urgent"], 4)).await.into_result().unwrap();
        assert_has(engine.apply(said("a", 6, "too urgent")).await.into_result().unwrap_err(), "not 5000");
        engine.work_until_idle().await;
        assert_eq!(postbox.texts(), ["urgent", "y"]);
    })
    .await;
}

#[tokio::test]
async fn forget_removes_an_effect_that_is_scheduled() {
    on_every_store(async |store| {
        let journal = Arc::new(MemoryJournal::default());
        let app = App::new()
            .on_events(spec(), mail)
            .erase(|event| event.data = Item::new().with("word", "").into());
        let engine = Engine::builder(app, store).journal(journal.clone()).start().await.unwrap();
        let events = [said("a", 1, "later"), said("b", 1, "later")];
        journal.append(&events).await.unwrap();
        engine.apply_batch(events).await.into_result().unwrap();
        engine.forget(&talk("a")).await.unwrap();
        let causes =
            Vec::from_iter(all_jobs(&engine).await.into_iter().map(|(_, job)| job.trace.cause_id.unwrap()));
        assert_eq!(causes, ["talk#b@1"]);
    })
    .await;
}

/// There are more of each than the queue has partitions, so that some share one.
#[tokio::test]
async fn scheduled_effects_that_back_off_or_die_hold_no_others_up_and_can_be_retried() {
    on_every_store(async |store| {
        let (postbox, clock) = (Postbox::default(), Clock::default());
        let schedule = |event: &Event<Said>, effects: &mut Effects| {
            effects.schedule(&Mail(event.data.word.clone()), Schedule::new().priority(1));
            Ok(())
        };
        let engine = clock.builder(postbox.app().on_events(spec(), schedule), store);
        let engine =
            engine.jobs(JobOptions::default().leave_to_workers().backoff(HOUR, HOUR)).start().await.unwrap();
        let mut versions = 1..;
        let mut send = async |word| {
            let events = Vec::from_iter(versions.by_ref().take(17).map(|version| said("a", version, word)));
            engine.apply_batch(events).await.into_result().unwrap();
            engine.work_until_idle().await;
            clock.pass(1);
            assert_eq!(postbox.texts(), [word; 17]);
        };
        send("bounce").await;
        send("x").await;
        for _ in 1..Mail::MAX_ATTEMPTS {
            clock.pass(3600);
            engine.work_until_idle().await;
            assert_eq!(postbox.texts(), ["bounce"; 17]);
        }
        send("y").await;
        assert_eq!(engine.job_counts().await.unwrap().dead, 17);
        assert_eq!(engine.retry_jobs(None).await.unwrap(), 17);
        engine.work_until_idle().await;
        assert_eq!(postbox.texts(), ["bounce"; 17]);
    })
    .await;
}

#[tokio::test]
async fn a_view_schedules_one_effect_for_each_change() {
    on_every_store(async |store| {
        let (postbox, clock) = (Postbox::default(), Clock::default());
        let engine = clock.builder(postbox.app().view(DelayedStocks), store).start().await.unwrap();
        let change = |sequence, count| {
            record("shelves", "MODIFY", sequence, &item(json!({ "id": 1, "count": count })))
        };
        for record in [change(1, 5), change(1, 5), change(2, 7)] {
            engine.apply_batch(inputs(&[record])).await.into_result().unwrap();
            clock.pass(600);
        }
        for (seconds, expected) in [(0, ""), (1800, "5"), (1200, "7"), (3600, "")] {
            clock.pass(seconds);
            engine.work_until_idle().await;
            assert_eq!(postbox.texts().concat(), expected);
        }
    })
    .await;
}

#[tokio::test]
async fn taps_see_each_event_once_and_the_rows_of_windows() {
    const ROLLING: &str = "CREATE VIEW v AS SELECT id, sum(x) OVER (ORDER BY to_timestamp(id, 'seconds')
        RANGE BETWEEN INTERVAL '1 day' PRECEDING AND CURRENT ROW) AS x FROM t";
    on_every_store(async |store| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let (of_events, of_rows) = (seen.clone(), seen.clone());
        let app = App::new().sql(ROLLING).unwrap().tap_events(spec(), move |events| {
            of_events
                .lock()
                .unwrap()
                .extend(events.iter().map(|event| format!("{} {}", event.version, event.data)));
            async { Err("a tap's failure fails nothing".into()) }
        });
        let app = app.tap(move |changes| {
            let total =
                |row: &Option<Item>| row.as_ref().map_or("-".into(), |row| row.get("x").unwrap().to_string());
            of_rows
                .lock()
                .unwrap()
                .extend(changes.iter().map(|row| format!("{} to {}", total(&row.old), total(&row.new))));
            async { Ok(()) }
        });
        let engine = Engine::builder(app, store).start().await.unwrap();
        let take = || std::mem::take(&mut *seen.lock().unwrap());
        for _ in 0..2 {
            engine.apply_batch([said("a", 2, "y"), said("a", 1, "x")]).await.into_result().unwrap();
        }
        assert_eq!(take(), [r#"1 {"word":"x"}"#, r#"2 {"word":"y"}"#]);
        engine.apply_batch([said("b", 7, "z"), said("b", 9, "!")]).await.into_result().unwrap();
        assert_eq!(take(), [r#"7 {"word":"z"}"#, r#"9 {"word":"!"}"#], "a hole stops no tap");
        for (sequence, (name, id, x)) in
            [("INSERT", 2, 10), ("INSERT", 1, 1), ("REMOVE", 1, 1)].into_iter().enumerate()
        {
            let change = record("t", name, sequence, &item(json!({ "id": id, "x": x })));
            engine.apply_batch(inputs(&[change])).await.into_result().unwrap();
        }
        assert_eq!(take(), ["- to 10", "- to 1", "10 to 11", "1 to -", "11 to 10"]);
    })
    .await;
}
