//! Reading a stream by type, time and direction, its earlier states, and waiting for its projection.

use std::sync::Arc;
use std::time::Duration;

use rowfold::command::EventQuery;
use rowfold::journal::{Journal, MemoryJournal};
use rowfold::time::Timestamp;
use rowfold::{App, Engine, ErrorKind, Event, Item, Key, Layout};

use super::setup::{engine_on, on_every_journal};
use super::talker::{Talker, say};
use crate::support::assert_has;
use crate::support::stores::on_every_store;
use crate::support::words::{Said, Words, said, sentences, talk};

/// The versions on each page.
async fn pages(engine: &Engine, mut query: EventQuery) -> Vec<Vec<u64>> {
    let mut pages = Vec::new();
    loop {
        let page = engine.events(&talk("a"), &query).await.unwrap();
        pages.push(page.events.iter().map(|event| event.version).collect());
        let Some(next) = page.next else { return pages };
        query = query.after(next);
    }
}

#[tokio::test]
async fn a_stream_is_read_by_type_time_and_direction_and_at_any_version() {
    on_every_journal(async |engine, journal| {
        let second = |second: u64| Timestamp::from_second(second as i64).unwrap();
        let events = Vec::from_iter((1..=7).map(|version| {
            let mut event = said("a", version, &version.to_string());
            (event.at, event.meta) = ((version != 4).then(|| second(version)), Item::new().with("by", "ada"));
            event.event_type = if version % 3 == 0 { "Coughed" } else { "Said" }.into();
            event
        }));
        journal.append(&events).await.unwrap();
        let all = EventQuery::default;
        assert_eq!(engine.events(&talk("a"), &all()).await.unwrap().events, events);
        assert_eq!(pages(engine, all().limit(3)).await, [vec![1, 2, 3], vec![4, 5, 6], vec![7]]);
        assert_eq!(pages(engine, all().backwards().limit(4)).await, [vec![7, 6, 5, 4], vec![3, 2, 1]]);
        assert_eq!(pages(engine, all().event_type("Coughed").backwards().after(6)).await, [[3]]);
        let during = all().event_type("Said").during(second(2)..second(7)).limit(1);
        assert_eq!(pages(engine, during).await, [vec![2], vec![5], vec![]]);
        assert_has(engine.events(&talk("a"), &all().limit(0)).await.unwrap_err(), "limit is 1 to");
        assert_has(
            engine.events(&talk("a"), &all().during(second(2)..second(1))).await.unwrap_err(),
            "ends before",
        );

        let talker = Talker::with(|spec| spec.skip_unknown_events().snapshot_every(2));
        assert_eq!(engine.load(&talker, "a").await.unwrap().state, "12457");
        for (version, text) in [(0, ""), (3, "12"), (4, "124"), (7, "12457")] {
            assert_eq!(engine.load_at(&talker, "a", version).await.unwrap().state, text);
        }
        assert_has(engine.load_at(&talker, "a", 8).await.unwrap_err(), "only at version 7");
    })
    .await;
}

#[tokio::test]
async fn one_read_looks_at_only_a_part_of_a_long_stream() {
    let layout = Layout::default().first_version(0);
    let (engine, journal) =
        engine_on(App::new().layout(layout.clone()), Arc::new(MemoryJournal::new(&layout))).await;
    let kind = |version| if version == 0 { "Coughed" } else { "Said" };
    let events =
        Vec::from_iter((0..10_500).map(|version| Event::new(talk("a"), version, kind(version), Item::new())));
    journal.append(&events).await.unwrap();
    assert_eq!(
        pages(&engine, EventQuery::default().event_type("Coughed").backwards()).await,
        [vec![], vec![0]]
    );
}

#[tokio::test]
async fn a_caller_waits_until_a_fold_has_all_of_a_commands_events() {
    for is_shared in [false, true] {
        on_every_store(async |store| {
            let shared = Words(|event: &Event<Said>| Some(Key::new(event.stream.id())));
            let app = if is_shared { App::new().fold(shared) } else { App::new().fold(Words::BY_STREAM) };
            let engine = Engine::builder(app, store)
                .journal(Arc::new(MemoryJournal::default()))
                .start()
                .await
                .unwrap();
            let executed = engine.execute(&Talker::new(), say("a", "1 b:2 3")).await.unwrap();
            let wait =
                async |millis| engine.wait_for("words", &executed, Duration::from_millis(millis)).await;
            engine.apply_batch(executed.events[..2].to_vec()).await.into_result().unwrap();
            assert_eq!(wait(50).await.unwrap_err().kind(), ErrorKind::Deadline);
            let read = async { wait(120_000).await.map(|()| sentences(&engine)).unwrap().await };
            let (rows, _) = tokio::join!(read, engine.apply(executed.events[2].clone()));
            assert_eq!(rows, ["13", "2"]);
            assert_has(
                engine.wait_for("wrods", &executed, Duration::ZERO).await.unwrap_err(),
                "no fold or script `wrods`",
            );
        })
        .await;
    }
}
