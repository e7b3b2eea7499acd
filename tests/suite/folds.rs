//! What a fold promises, through the library.

use std::sync::Arc;

use rowfold::journal::{Journal, MemoryJournal};
use rowfold::store::{Address, MemoryStore, Space, Store};
use rowfold::{
    App, BoxError, DataEncoding, Engine, ErrorKind, Event, Fold, FoldSpec, Item, Key, Layout, Outcome,
    Report, Shapes, Step, StreamId, Value,
};
use serde_json::json;

use crate::support::probe::{Said, Words, said, sentences, talk};
use crate::support::{assert_has, inputs, item, record};

pub async fn start(app: App, history: &[Event]) -> (Engine, Arc<MemoryStore>, Arc<MemoryJournal>) {
    let (store, journal) = (Arc::new(MemoryStore::new()), Arc::new(MemoryJournal::default()));
    let engine = Engine::builder(app, store.clone()).journal(journal.clone()).start().await.unwrap();
    journal.append(history).await.unwrap();
    (engine, store, journal)
}

fn by_stream() -> App {
    App::new().fold(Words::BY_STREAM)
}

fn outcomes(report: &Report) -> Vec<Outcome> {
    let mut verdicts: Vec<_> = report.verdicts().filter(|verdict| verdict.input.is_some()).collect();
    verdicts.sort_by_key(|verdict| verdict.input);
    verdicts.iter().map(|verdict| verdict.outcome.clone()).collect()
}

#[tokio::test]
async fn each_event_is_told_what_became_of_it() {
    let (engine, ..) = start(by_stream(), &[]).await;
    let unknown = Event::new(talk("a"), 3, "Invented", Value::Null);
    let report = engine
        .apply_batch([
            said("a", 4, "y"),
            said("a", 1, "x"),
            said("a", 2, "reject"),
            unknown,
            said("a", 1, "x"),
        ])
        .await;
    let expected = [
        Outcome::Applied,
        Outcome::Applied,
        Outcome::Rejected("not that word".into()),
        Outcome::Ignored,
        Outcome::Duplicate,
    ];
    assert_eq!(outcomes(&report), expected);
    assert_eq!(sentences(&engine).await, ["xy"]);
}

#[tokio::test]
async fn an_error_or_a_panic_stops_its_own_stream_alone() {
    let (engine, ..) = start(by_stream(), &[]).await;
    let batch = [
        said("a", 1, "x"),
        said("a", 2, "fail"),
        said("b", 1, "panic"),
        said("c", 1, "z"),
        said("a", 3, "y"),
    ];
    let report = engine.apply_batch(batch).await;
    let mut failures: Vec<_> =
        report.failures().map(|(verdict, error)| format!("{verdict}: {error}")).collect();
    failures.sort();
    assert_eq!(
        failures,
        [
            "words: talk#a version 2: it failed",
            "words: talk#a version 3: waits for version 2: it failed",
            "words: talk#b version 1: `evolve` panicked: it panicked",
        ]
    );
    assert_eq!(sentences(&engine).await, ["x", "z"]);
}

#[tokio::test]
async fn versions_1_3_2_across_two_workers_fold_as_1_2_3() {
    let history = [said("a", 1, "x"), said("a", 2, "y"), said("a", 3, "z")];
    let (first, store, journal) = start(by_stream(), &history).await;
    let second = Engine::builder(by_stream(), store).journal(journal).start().await.unwrap();
    let early = first.apply_batch([history[0].clone(), history[2].clone()]).await;
    assert_eq!((early.counts().applied, early.counts().gap_reads), (3, 1));
    assert_eq!(outcomes(&second.apply(history[1].clone()).await), [Outcome::Duplicate]);
    assert_eq!(sentences(&second).await, ["xyz"]);
}

#[tokio::test]
async fn a_long_gap_is_read_in_pages_and_a_hole_is_named() {
    let history: Vec<_> = (1..=2500).map(|version| said("a", version, "x")).collect();
    let (engine, ..) = start(by_stream(), &history).await;
    assert_eq!(engine.apply(history[2499].clone()).await.into_result().unwrap().gap_reads, 3);
    let error = engine.apply(said("a", 2504, "y")).await.into_result().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Hole);
    assert_has(error, "versions 2501 to 2503 of `talk#a`");
    assert_eq!(sentences(&engine).await, ["x".repeat(2500)]);
}

#[tokio::test]
async fn catch_up_reads_to_the_end_of_the_journal() {
    let (engine, ..) =
        start(by_stream(), &[said("a", 1, "x"), said("a", 2, "reject"), said("a", 3, "y")]).await;
    let report = engine.catch_up(&talk("a")).await.unwrap();
    let verdicts: Vec<_> = report
        .verdicts()
        .map(|verdict| (verdict.version.unwrap(), *verdict.outcome == Outcome::Applied))
        .collect();
    assert_eq!(verdicts, [(1, true), (2, false), (3, true)]);
    assert_eq!(engine.catch_up(&talk("a")).await.unwrap().verdicts().count(), 0);
}

#[tokio::test]
async fn fifty_thousand_streams_share_one_small_row() {
    let (engine, store, _) = start(App::new().fold(Words::<Event<Said>>(|_| Some(Key::single()))), &[]).await;
    for thousand in 0..50 {
        let batch = (0..1000).map(|n| said(thousand * 1000 + n, 1, if n == 0 { "x" } else { "" }));
        assert_eq!(engine.apply_batch(batch).await.counts().applied, 1000);
    }
    assert_eq!(engine.apply(said(0, 1, "x")).await.counts().duplicate, 1);
    assert_eq!(sentences(&engine).await, ["x".repeat(50)]);
    let row = store.get(&[Address::new(Space::Rows, "words", "#")]).await.unwrap().remove(0).unwrap();
    assert!(row.meta.to_string().len() < 200, "{}", row.meta);
}

#[tokio::test]
async fn a_new_row_for_each_event_rereads_no_history() {
    let history: Vec<_> = (1..=30).map(|version| said("a", version, "x")).collect();
    let (engine, ..) = start(
        App::new().fold(Words::<Event<Said>>(|event| (event.version != 7).then(|| Key::new(event.version)))),
        &history,
    )
    .await;
    for event in history {
        assert_eq!(engine.apply(event).await.into_result().unwrap().gap_reads, 0);
    }
    assert_eq!(sentences(&engine).await, ["x"; 29]);
}

#[tokio::test]
async fn a_second_stream_at_a_streams_own_row_is_an_error() {
    let (engine, ..) = start(App::new().fold(Words::<StreamId>(|_| Some(Key::single()))), &[]).await;
    for batch in [vec![said("a", 1, "x"), said("b", 1, "y")], vec![said("b", 1, "y")]] {
        assert_has(
            engine.apply_batch(batch).await.into_result().unwrap_err(),
            "belongs to the stream `talk#a`",
        );
    }
    assert_eq!(sentences(&engine).await, ["x"]);
}

#[tokio::test]
async fn a_row_counts_its_writes_and_a_removed_one_stays_removed() {
    let (engine, store, _) = start(by_stream(), &[]).await;
    let meta = async || {
        store.get(&[Address::new(Space::Rows, "words#a", "#")]).await.unwrap().remove(0).unwrap().meta.clone()
    };
    engine.apply(said("a", 1, "x")).await.into_result().unwrap();
    let first = meta().await;
    engine.apply(said("a", 2, "y")).await.into_result().unwrap();
    assert_eq!(
        (meta().await.get("writes"), meta().await.get("created")),
        (Some(&2.into()), Some(first.get("created").unwrap()))
    );
    engine.apply(said("a", 3, "remove")).await.into_result().unwrap();
    assert_eq!(outcomes(&engine.apply(said("a", 1, "x")).await), [Outcome::Duplicate]);
    assert!(sentences(&engine).await.is_empty());
}

#[tokio::test]
async fn a_row_past_400_kb_fails_alone_by_its_key() {
    let ((engine, ..), long) = (start(by_stream(), &[]).await, "x".repeat(250_000));
    let report = engine.apply_batch([said("a", 1, &long), said("a", 2, &long), said("b", 1, "y")]).await;
    let (verdict, error) = report.failures().next().unwrap();
    assert_eq!((verdict.input, error.kind(), report.counts().failed), (Some(1), ErrorKind::TooLarge, 1));
    assert_has(error, "`words#a`");
    assert_eq!(sentences(&engine).await, [&long, "y"]);
}

#[tokio::test]
async fn edits_of_events_are_counted_and_other_items_ignored() {
    let (engine, ..) = start(by_stream(), &[]).await;
    let event = Layout::default().write(&said("a", 1, "x"));
    let other = item(json!({ "pk": "snapshot#a", "sk": 1 }));
    let records = [
        record("t", "INSERT", 1, &event),
        record("t", "MODIFY", 2, &event),
        record("t", "REMOVE", 3, &event),
        record("t", "INSERT", 4, &other),
    ];
    let counts = engine.apply_batch(inputs(&records)).await.counts();
    assert_eq!((counts.applied, counts.edited_events, counts.ignored), (1, 2, 3));
}

#[tokio::test]
async fn events_are_read_in_any_layout() {
    let own = Layout::default()
        .partition_key("pk", "TALK#{id}")
        .only_kind("talk")
        .string_sort_key("sk", "E{version:4}")
        .first_version(0)
        .type_attribute("t");
    let json_text = json!({ "pk": "TALK#a", "sk": "E0000", "t": "Said", "body": r#"{"word":"x"}"# });
    let effect = json!({
        "pk": "$app#v1#talk#a", "sk": "$app#v1#talk.event_1#0000000001", "__edd_e__": "talk.event",
        "streamId": "a", "version": 1, "eventType": "Said", "data": { "word": "x" }, "timestamp": "2026-01-01T00:00:00Z",
    });
    let layouts = [
        (own.clone().data("body", DataEncoding::JsonText), item(json_text.clone())),
        (
            own.data("body", DataEncoding::JsonBytes),
            item(json_text).with("body", Value::Binary(br#"{"word":"x"}"#.into())),
        ),
        (Layout::effect_dynamodb("app", 1), item(effect)),
    ];
    for (layout, event) in layouts {
        let engine =
            Engine::builder(by_stream().layout(layout), Arc::new(MemoryStore::new())).start().await.unwrap();
        let neighbour = Item::new().with("pk", event.get("pk").unwrap().clone()).with("sk", "PROFILE");
        engine
            .apply_batch(inputs(&[record("t", "INSERT", 1, &event), record("t", "INSERT", 2, &neighbour)]))
            .await
            .into_result()
            .unwrap();
        assert_eq!(sentences(&engine).await, ["x"], "{event}");
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
struct Clashing {
    pk: String,
}

impl Fold for Clashing {
    type Event = Said;
    type Row = Self;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        FoldSpec::new("clashing").events("talk", ["Said"])
    }

    fn key(&self, _: &StreamId) -> Option<Key> {
        None
    }

    fn initial(&self, _: &Event<Said>) -> Self {
        Self { pk: self.pk.clone() }
    }

    fn evolve(&self, row: Self, _: &Event<Said>) -> Result<Step<Self>, BoxError> {
        Ok(Step::Keep(row))
    }
}

#[tokio::test]
async fn definitions_that_cannot_work_are_refused_with_the_cure() {
    let twice = by_stream().sql("CREATE VIEW Words AS SELECT count(*) FROM t").unwrap();
    for (app, cure) in [
        (twice, "rename one of them"),
        (App::new().fold(Clashing { pk: String::new() }), "`pk` is a reserved attribute; rename"),
    ] {
        let error = Engine::builder(app, Arc::new(MemoryStore::new())).start().await.err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Misuse);
        assert_has(error, cure);
    }
}

#[tokio::test]
async fn an_event_before_the_layouts_first_version_fails_aloud() {
    let (engine, ..) = start(by_stream(), &[]).await;
    let report = engine
        .apply_batch(inputs(&[record("t", "INSERT", 1, &Layout::default().write(&said("a", 0, "x")))]))
        .await;
    assert_has(report.into_result().unwrap_err(), "first version");
}

#[tokio::test]
async fn a_second_stream_cannot_take_over_a_row_between_two_commits() {
    // The notes of these rejections do not fit one commit.
    let mut limits = rowfold::store::Limits::DYNAMODB;
    limits.commit_writes = 2;
    let store =
        crate::support::probe::probe(Arc::new(MemoryStore::new()), limits, |store, writes| async move {
            store.commit(&writes).await
        });
    let engine = Engine::builder(App::new().fold(Words::<StreamId>(|_| Some(Key::single()))), store)
        .start()
        .await
        .unwrap();
    let report =
        engine.apply_batch([said("a", 1, "reject"), said("a", 2, "reject"), said("b", 1, "y")]).await;
    assert_has(
        report.into_result().unwrap_err(),
        "talk#b version 1: the row `words` belongs to the stream `talk#a`",
    );
}

#[tokio::test]
async fn old_events_are_lifted_one_version_at_a_time_and_newer_ones_refused() {
    let suffix = |mark: &'static str| {
        move |data: Value| {
            let word = data.into_item().ok_or("no map")?.remove("word").ok_or("no word")?;
            if word.as_str() == Some("bad2") {
                Err("too bad".into())
            } else {
                Ok(Item::new().with("word", format!("{}{mark}", word.as_str().unwrap())).into())
            }
        }
    };
    let shapes =
        Shapes::new().event("Said", 3, "word").upcast("Said", 1, suffix("2")).upcast("Said", 2, suffix("3"));
    let at = |schema_version, mut event: Event| {
        event.schema_version = schema_version;
        event
    };
    let history = [said("a", 1, "x"), at(2, said("a", 2, "y")), at(3, said("a", 3, "z"))];
    let (engine, ..) = start(by_stream().shapes(shapes), &history).await;
    // The first two come from the journal.
    engine.apply(history[2].clone()).await.into_result().unwrap();
    assert_eq!(sentences(&engine).await, ["x23y3z"]);
    assert_has(
        engine.apply(said("b", 1, "bad")).await.into_result().unwrap_err(),
        "lifting `Said` from schema version 2: too bad",
    );
    assert_has(
        engine.apply(at(4, said("c", 1, "x"))).await.into_result().unwrap_err(),
        "has schema version 4, and this code knows 3",
    );
}

#[test]
fn a_trial_takes_a_whole_event_and_a_layout_names_its_sort_key() {
    let (mut trial, event) = (rowfold::Trial::new(Words::BY_STREAM), said("a", 7, "reject"));
    assert!(matches!(trial.apply_stored(&event), Ok(Some(rowfold::Step::Reject(_)))));
    assert_eq!(rowfold::Layout::default().number_sort_key("n").write(&event).get("n"), Some(&7.into()));
}
