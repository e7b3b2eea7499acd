//! What folds and views emit, and when they must not.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rowfold::history::{Backfill, Backfilled};
use rowfold::jobs::{JobOptions, JobState};
use rowfold::journal::{Journal, MemoryJournal, PostgresJournal};
use rowfold::store::{Action, Expect, Limits, MemoryStore, PostgresStore, Space, Store, Write};
use rowfold::{
    App, BoxError, Effects, Engine, EngineBuilder, ErrorKind, Event, Fold, FoldSpec, Item, Key, Step,
    StreamId, Trial, View, ViewSpec,
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Mail, Postbox, jobs, on_every_store};
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::probe::{Said, Sentence, Words, probe, said, talk};
use crate::support::program::Project;
use crate::support::{assert_has, inputs, item, record};

/// [`Words`], which also mails each word. `a+b` is two mails.
pub struct Gossip {
    says_so: bool,
    key_prefix: &'static str,
}

pub const GOSSIP: Gossip = Gossip { says_so: true, key_prefix: "" };

impl Fold for Gossip {
    type Event = Said;
    type Row = Sentence;
    type KeyedBy = StreamId;

    fn spec(&self) -> FoldSpec {
        if self.says_so { Words::BY_STREAM.spec().emits() } else { Words::BY_STREAM.spec() }
    }

    fn key(&self, stream: &StreamId) -> Option<Key> {
        Some(Key::new(format!("{}{}", self.key_prefix, stream.id())))
    }

    fn initial(&self, first: &Event<Said>) -> Sentence {
        Words::BY_STREAM.initial(first)
    }

    fn evolve(&self, row: Sentence, event: &Event<Said>) -> Result<Step<Sentence>, BoxError> {
        let step = Words::BY_STREAM.evolve(row, event)?;
        Ok(event.data.word.split('+').fold(step, |step, word| step.emit(&Mail(word.into()))))
    }
}

fn gossip(postbox: &Postbox, store: Arc<dyn Store>) -> EngineBuilder {
    let erase = |event: &mut Event| event.data = Item::new().with("word", "_").into();
    Engine::builder(postbox.app().fold(GOSSIP).erase(erase), store)
}

async fn apply(engine: &Engine, events: &[Event]) {
    engine.apply_batch(events.to_vec()).await.into_result().unwrap();
}

#[tokio::test]
async fn hundreds_of_effects_in_one_batch_are_each_delivered_in_order_on_dynamodb_and_the_rest() {
    on_every_store(async |store| {
        let (postbox, many) = (Postbox::default(), (0..300).map(|n| n.to_string()).collect::<Vec<_>>());
        let engine =
            gossip(&postbox, store).jobs(JobOptions::default().leave_to_workers()).start().await.unwrap();
        let mut events: Vec<_> = (0..120).map(|stream| said(stream, 1, "hello")).collect();
        events.push(said("long", 1, &many[..150].join("+")));
        events.extend(many[150..].iter().zip(2..).map(|(word, version)| said("long", version, word)));
        apply(&engine, &events).await;
        apply(&engine, &events).await;
        assert_eq!(engine.job_counts().await.unwrap().waiting, 420);
        assert_eq!(engine.work_until_idle().await.done, 420);
        let (hellos, numbers): (Vec<_>, Vec<_>) =
            postbox.texts().into_iter().partition(|text| text == "hello");
        assert_eq!((hellos.len(), numbers), (120, many));
        assert!(jobs(&engine).await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn delivery_follows_the_write_and_the_sequence_outlives_the_row() {
    let postbox = Postbox::default();
    let engine = gossip(&postbox, Arc::new(MemoryStore::new())).start().await.unwrap();
    for (word, version) in ["a", "remove", "reject", "b"].into_iter().zip(1..) {
        let mut event = said("x", version, word);
        event.correlation_id = Some("request".into());
        apply(&engine, &[event]).await;
        let [job] = &postbox.take()[..] else { panic!("`{word}` was not delivered once") };
        assert_eq!((job.data.as_str(), job.sequence), (Some(word), Some(version)));
        assert_eq!(job.id, format!("{}-{version}", job.row.as_ref().unwrap()));
        assert_eq!(job.trace.correlation_id.as_deref(), Some("request"));
        assert_eq!(job.trace.cause_id.as_deref(), Some(&*format!("talk#x@{version}")));
    }
}

/// Item 4 of the known failures.
#[tokio::test]
async fn no_old_effect_comes_again_and_an_event_in_mid_rebuild_emits_once_on_dynamodb_and_the_rest() {
    on_every_store(async |store| {
        let (postbox, journal) = (Postbox::default(), Arc::new(MemoryJournal::default()));
        let live = Arc::new(gossip(&postbox, store.clone()).journal(journal.clone()).start().await.unwrap());
        let events = [said("x", 1, "a"), said("x", 2, "b"), said("y", 1, "c")];
        journal.append(&events).await.unwrap();
        apply(&live, &events).await;
        assert_eq!(postbox.take().len(), 3);

        let rows = store.list(Space::Rows, "words", None).await.unwrap().items;
        let harm = async |action: fn(&rowfold::store::Record) -> Action| {
            for (address, row) in &rows {
                let write = Write { address: address.clone(), expect: Expect::Anything, action: action(row) };
                let _ = store.commit(&[write]).await.unwrap();
            }
        };
        harm(|row| {
            Action::Put(
                rowfold::store::Record { columns: item(json!({ "text": "?" })), ..row.clone() }.into(),
            )
        })
        .await;
        // The event arrives when the rebuild has read the journal, and is about to write.
        let (is_first, late) = (Arc::new(AtomicBool::new(true)), (live.clone(), journal.clone()));
        let interrupted = probe(store.clone(), store.limits(), move |store, writes| {
            let (is_first, (live, journal)) = (is_first.clone(), late.clone());
            async move {
                if writes[0].address.space == Space::Rows && is_first.swap(false, Relaxed) {
                    journal.append(&[said("x", 3, "late")]).await?;
                    apply(&live, &[said("x", 3, "late")]).await;
                }
                store.commit(&writes).await
            }
        });
        let operator =
            gossip(&postbox, interrupted).journal(journal.clone()).cache_bytes(0).start().await.unwrap();
        assert!(operator.rebuild("words", None).await.unwrap().drifted > 0);
        assert_eq!(postbox.texts(), ["late"]);

        // Losing the rows loses their checkpoints too.
        harm(|_| Action::Delete).await;
        apply(&operator, &events).await;
        harm(|_| Action::Delete).await;
        assert_eq!(operator.repair("words").await.unwrap().unchecked, 0);
        harm(|_| Action::Delete).await;
        assert_eq!(operator.backfill("words", &Backfill::default()).await.unwrap(), Backfilled::Complete);
        assert_eq!(crate::support::probe::sentences(&operator).await, ["ablate", "c"]);
        assert_eq!((postbox.texts(), jobs(&operator).await), (vec![], vec![]));
    })
    .await;
}

#[tokio::test]
async fn a_lost_checkpoint_swallows_no_effect_and_a_new_key_repeats_none() {
    let (postbox, journal, store) =
        (Postbox::default(), Arc::new(MemoryJournal::default()), Arc::new(MemoryStore::new()));
    let engine =
        gossip(&postbox, store.clone()).journal(journal.clone()).cache_bytes(0).start().await.unwrap();
    let events = [said("x", 1, "a"), said("x", 2, "b"), said("x", 3, "c")];
    journal.append(&events[..2]).await.unwrap();
    apply(&engine, &events[..1]).await;
    let (address, row) = store.list(Space::Rows, "words", None).await.unwrap().items.remove(0);
    let by_hand = rowfold::store::Record { meta: Item::new(), ..(*row).clone() };
    let _ = store
        .commit(&[Write { address, expect: Expect::Anything, action: Action::Put(by_hand.into()) }])
        .await
        .unwrap();
    assert!(!engine.apply(events[1].clone()).await.is_complete());
    assert_eq!(engine.repair("words").await.unwrap().unchecked, 0);
    assert_eq!(postbox.texts(), ["a", "b"]);

    let rekeyed = Engine::builder(postbox.app().fold(Gossip { key_prefix: "new-", ..GOSSIP }), store);
    journal.append(&events[2..]).await.unwrap();
    apply(&rekeyed.journal(journal).start().await.unwrap(), &events[2..]).await;
    assert_eq!(postbox.take().iter().map(|job| job.sequence).collect::<Vec<_>>(), [Some(3)]);
}

#[tokio::test]
async fn a_damaged_job_shows_as_dead_and_holds_up_only_its_row() {
    let (postbox, store) = (Postbox::default(), Arc::new(MemoryStore::new()));
    let engine =
        gossip(&postbox, store.clone()).jobs(JobOptions::default().leave_to_workers()).start().await.unwrap();
    apply(&engine, &[said("x", 1, "a")]).await;
    let (address, parcel) = store.list(Space::State, "jobs", None).await.unwrap().items.remove(0);
    let damaged = rowfold::store::Record { meta: parcel.meta.clone().with("jobs", 7), ..(*parcel).clone() };
    let _ = store
        .commit(&[Write { address, expect: Expect::Anything, action: Action::Put(damaged.into()) }])
        .await
        .unwrap();
    apply(&engine, &[said("x", 2, "b"), said("y", 1, "free")]).await;
    assert!(engine.work_until_idle().await.claim_errors > 0);
    let [(JobState::Dead, damaged), (JobState::Waiting, _)] = &jobs(&engine).await[..] else { panic!() };
    engine.discard_job(&damaged.id).await.unwrap();
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["free", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_hangs_does_not_hang_the_batch() {
    struct Hanging;

    impl rowfold::jobs::Handler for Hanging {
        type Effect = Mail;

        async fn handle(&self, _: Mail, _: &rowfold::jobs::Attempt<'_>) -> Result<(), BoxError> {
            std::future::pending().await
        }
    }
    let engine = Engine::builder(App::new().fold(GOSSIP).handler(Hanging), Arc::new(MemoryStore::new()))
        .start()
        .await
        .unwrap();
    apply(&engine, &[said("x", 1, "a")]).await;
    assert_eq!(jobs(&engine).await[0].1.attempts, 1);
}

#[tokio::test(start_paused = true)]
async fn an_earlier_effect_that_shows_only_after_the_claims_read_still_goes_first() {
    let (postbox, store) = (Postbox::default(), Arc::new(MemoryStore::new()));
    let writer =
        gossip(&postbox, store.clone()).jobs(JobOptions::default().leave_to_workers()).start().await.unwrap();
    apply(&writer, &[said("x", 1, "a")]).await;
    let (address, parcel) = store.list(Space::State, "jobs", None).await.unwrap().items.remove(0);
    let write = |action| [Write { address: address.clone(), expect: Expect::Anything, action }];
    let _ = store.commit(&write(Action::Delete)).await.unwrap();
    apply(&writer, &[said("x", 2, "b")]).await;
    let late = Mutex::new(Some(write(Action::Put(parcel))));
    let torn = probe(store, Limits::DYNAMODB, move |store, writes| {
        let late = late.lock().unwrap().take();
        async move { store.commit(late.as_ref().map_or(&[], |late| late)).await.and(store.commit(&writes).await) }
    });
    gossip(&postbox, torn)
        .jobs(JobOptions::default().concurrency(1))
        .start()
        .await
        .unwrap()
        .work_until_idle()
        .await;
    assert_eq!(postbox.texts(), ["a", "b"]);
}

#[tokio::test]
async fn a_dead_effect_holds_up_its_row_alone_until_it_is_discarded() {
    let (postbox, now) = (Postbox::default(), std::time::Duration::ZERO);
    let builder =
        gossip(&postbox, Arc::new(MemoryStore::new())).jobs(JobOptions::default().backoff(now, now));
    let engine = builder.start().await.unwrap();
    for event in [said("x", 1, "bounce+a"), said("x", 2, "b"), said("x", 3, "c"), said("y", 1, "free")] {
        apply(&engine, &[event]).await;
    }
    assert_eq!(engine.work_until_idle().await.dead, 1);
    assert_eq!(postbox.texts().into_iter().filter(|text| text != "bounce").collect::<Vec<_>>(), ["free"]);
    let [(JobState::Dead, dead), _, (JobState::Waiting, middle), _] = &jobs(&engine).await[..] else {
        panic!()
    };
    engine.discard_job(&middle.id).await.unwrap();
    assert_eq!(engine.work_until_idle().await.done, 0);
    engine.discard_job(&dead.id).await.unwrap();
    engine.work_until_idle().await;
    assert_eq!((postbox.texts(), jobs(&engine).await), (vec!["a".into(), "c".into()], vec![]));
}

#[tokio::test]
async fn an_effect_that_cannot_be_stored_fails_its_event() {
    let unsaid = Trial::new(Gossip { says_so: false, ..GOSSIP }).apply("talk#x", Said { word: "a".into() });
    assert_has(unsaid.err().unwrap(), "add `.emits()`");
    let engine = gossip(&Postbox::default(), Arc::new(MemoryStore::new())).start().await.unwrap();
    let error = engine.apply(said("x", 1, &"+".repeat(10_000))).await.into_result().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::TooLarge);
    assert_eq!((engine.rows("words").await.unwrap(), jobs(&engine).await), (vec![], vec![]));
}

#[tokio::test]
async fn forgetting_a_stream_removes_its_undelivered_effects() {
    let (postbox, journal) = (Postbox::default(), Arc::new(MemoryJournal::default()));
    let builder = gossip(&postbox, Arc::new(MemoryStore::new())).journal(journal.clone());
    let engine = builder.jobs(JobOptions::default().leave_to_workers()).start().await.unwrap();
    let events = [said("x", 1, "secret"), said("y", 1, "public")];
    journal.append(&events).await.unwrap();
    apply(&engine, &events).await;
    engine.forget(&talk("x")).await.unwrap();
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["public"]);
}

#[tokio::test]
async fn an_inline_fold_tells_nobody_before_its_transaction_commits() {
    let (cluster, postbox) = (Cluster::start(), Postbox::default());
    let (app, store) = (postbox.app().fold(GOSSIP).inline("words"), PostgresStore::new(cluster.postgres()));
    let journal = PostgresJournal::open(cluster.postgres(), &app).await.unwrap();
    store.provision().await.unwrap();
    let engine = Engine::builder(app, Arc::new(store)).journal(Arc::new(journal)).start().await.unwrap();
    let (lanes, mut client) = (engine.lanes().unwrap(), cluster.client().await);
    for (word, commits) in [("undone", false), ("kept", true)] {
        let mut transaction = client.transaction().await.unwrap();
        lanes.append_in(&mut transaction, &[said("x", 1, word)]).await.unwrap();
        if commits { transaction.commit().await } else { transaction.rollback().await }.unwrap();
    }
    assert!(postbox.take().is_empty());
    lanes.append(&[said("y", 1, "at once")]).await.unwrap();
    assert_eq!(postbox.texts(), ["at once"]);
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["kept"]);
}

#[derive(Default, Serialize, Deserialize)]
struct Stock {
    count: i64,
}

struct Stocks;

impl View for Stocks {
    type Item = Stock;
    type Contribution = i64;
    type Row = Stock;

    fn spec(&self) -> ViewSpec {
        ViewSpec::new("stock", "shelves")
    }

    fn contribute(&self, shelf: Stock) -> Result<Option<(Key, i64)>, BoxError> {
        Ok(Some((Key::single(), shelf.count)))
    }

    fn add(&self, row: &mut Stock, count: &i64) {
        row.count += count;
    }

    fn retract(&self, row: &mut Stock, count: &i64) {
        row.count -= count;
    }

    fn emit(&self, old: Option<&Stock>, new: Option<&Stock>, effects: &mut Effects) {
        effects.emit(&Mail(format!("{:?} to {:?}", old.map(|row| row.count), new.map(|row| row.count))));
    }
}

#[tokio::test]
async fn a_rust_view_emits_for_each_change_and_failing_taps_fail_nothing() {
    let (postbox, tapped) = (Postbox::default(), Arc::new(Mutex::new(Vec::new())));
    let seen = tapped.clone();
    let app = (postbox.app().view(Stocks).tap(|_| async { Err("it failed".into()) }))
        .tap(|_| async { panic!("it panicked") })
        .tap(move |changes| {
            seen.lock().unwrap().extend(changes.into_iter().map(|change| (change.projection, change.new)));
            async { Ok(()) }
        });
    let store = probe(Arc::new(MemoryStore::new()), Limits::DYNAMODB, |store, writes| async move {
        store.commit(&writes).await
    });
    let engine = Engine::builder(app, store).start().await.unwrap();
    for (name, sequence, count) in
        [("INSERT", 1, 5), ("INSERT", 1, 5), ("MODIFY", 2, 5), ("MODIFY", 3, 2), ("REMOVE", 4, 2)]
    {
        let change = record("shelves", name, sequence, &item(json!({ "id": "a", "count": count })));
        engine.apply_batch(inputs(&[change])).await.into_result().unwrap();
    }
    assert_eq!(postbox.texts(), ["None to Some(5)", "Some(5) to Some(2)", "Some(2) to None"]);
    let rows = [Some(5), Some(2), None]
        .map(|count| ("stock".into(), count.map(|count| Item::new().with("count", count))));
    assert_eq!(*tapped.lock().unwrap(), rows);
}

#[test]
fn a_published_view_announces_what_backfill_and_repair_change_on_dynamodb() {
    const VIEW: &str =
        "CREATE VIEW totals WITH (publish = 'sqs:out') AS SELECT g, sum(x) AS x FROM things GROUP BY g";
    let dynamo = Dynamo::start();
    dynamo.create("things", &[("id", "N")]);
    dynamo.put("things", &item(json!({ "id": 1, "g": "a", "x": 7 })));
    // There is no SQS, so the messages stay to be looked at.
    let project =
        Project::views(VIEW).on(&dynamo, &["things"]).with("AWS_ENDPOINT_URL_SQS", "http://127.0.0.1:1");
    project.ok("backfill totals");
    dynamo.put("rows", &dynamo.get("rows", "totals#a").unwrap().with("x", 500));
    project.ok("repair totals");
    project.ok("repair totals");
    let listed = project.ok("jobs list --json").json();
    let changes: Vec<_> = listed["jobs"].as_array().unwrap().iter().map(|job| job["data"].clone()).collect();
    let change = |old| json!({ "view": "totals", "old": old, "new": { "g": "a", "x": 7 } });
    assert_eq!(changes, [change(json!(null)), change(json!({ "g": "a", "x": 500 }))]);

    project.write("views.sql", VIEW.replace("WITH (publish = 'sqs:out')", ""));
    assert_has(project.run("repair totals").exits(2).stderr, "totals");
    for (target, cause) in
        [("sqs:", "goes by its name"), ("sqs:https://x/y", "goes by its name"), ("sns:x", "publish = ")]
    {
        assert_has(App::new().sql(&VIEW.replace("sqs:out", target)).err().unwrap(), cause);
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_that_kills_its_worker_is_the_one_that_goes_dead() {
    #[derive(Serialize, Deserialize)]
    struct Once(u32);

    impl rowfold::Effect for Once {
        const KIND: &str = "once";
        const MAX_ATTEMPTS: u32 = 1;
    }

    impl View for Once {
        type Item = Stock;
        type Contribution = ();
        type Row = Stock;

        fn spec(&self) -> ViewSpec {
            Stocks.spec()
        }

        fn contribute(&self, _: Stock) -> Result<Option<(Key, ())>, BoxError> {
            Ok(Some((Key::single(), ())))
        }

        fn add(&self, _: &mut Stock, (): &()) {}

        fn retract(&self, _: &mut Stock, (): &()) {}

        fn emit(&self, _: Option<&Stock>, _: Option<&Stock>, effects: &mut Effects) {
            (1..=100).for_each(|nth| effects.emit(&Self(nth)));
        }
    }

    impl rowfold::jobs::Handler for Once {
        type Effect = Self;

        async fn handle(&self, Self(nth): Self, _: &rowfold::jobs::Attempt<'_>) -> Result<(), BoxError> {
            if nth == self.0 { std::future::pending().await } else { Ok(()) }
        }
    }
    let (app, born) = (App::new().view(Once(0)).handler(Once(3)), tokio::time::Instant::now());
    let builder = Engine::builder(app, Arc::new(MemoryStore::new()))
        .clock(move || jiff::Timestamp::UNIX_EPOCH + born.elapsed());
    let (engine, change) = (
        builder.start().await.unwrap(),
        record("shelves", "INSERT", 1, &item(json!({ "id": "a", "count": 1 }))),
    );
    let second = std::time::Duration::from_secs(1);
    assert!(tokio::time::timeout(second, engine.apply_batch(inputs(&[change]))).await.is_err());
    tokio::time::sleep(60 * second).await;
    engine.work_until_idle().await;
    let (state, first) = jobs(&engine).await.remove(0);
    assert_eq!((state, first.sequence), (JobState::Dead, Some(3)));
}
