//! Faults at chosen moments. The simulation makes them at random ones.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::history::{Backfill, State};
use rowfold::jobs::Job;
use rowfold::store::{
    Action, Address, Commit, Expect, Limits, MemoryStore, Record, Space, SqliteStore, Store, Write,
};
use rowfold::{App, Engine, Error, ErrorKind, Item, OnPoison};
use serde_json::{Value as Json, json};
use tokio::sync::Notify;

use crate::support::dynamo::Dynamo;
use crate::support::probe::{Emptied, Things, Words, probe, said, sentences};
use crate::support::proxy::{Reply, Request, cancellation, proxy, refusal};
use crate::support::{assert_has, inputs, item, items, record};

const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n, sum(x) AS x FROM t";
const HEADS: &str = "CREATE VIEW heads AS SELECT count(*) AS n FROM t;";
const NEW_YEAR: i64 = 1_767_225_600;

async fn start(app: App, store: Arc<dyn Store>) -> Engine {
    Engine::builder(app, store).on_poison(OnPoison::Park).start().await.unwrap()
}

fn things(ids: std::ops::Range<u64>) -> Vec<Json> {
    ids.map(|id| record("t", "INSERT", id + 1, &item(json!({ "id": id, "x": id })))).collect()
}

/// A Kinesis record that sets the `x` of one item, at this epoch second.
fn kinesis(x: &str, second: i64) -> [Json; 1] {
    let (keys, image) = (json!({ "id": { "N": "1" } }), json!({ "id": { "N": "1" }, "x": { "N": x } }));
    let body = json!({ "Keys": keys, "NewImage": image, "ApproximateCreationDateTime": second * 1000 });
    [json!({ "eventID": x, "eventName": "MODIFY", "tableName": "t", "dynamodb": body })]
}

/// Two records of one time, which set `x` to 1 and then to 2.
fn tie() -> [[Json; 1]; 2] {
    ["1", "2"].map(|x| kinesis(x, NEW_YEAR))
}

/// An engine whose table is as the [`tie`] leaves it.
fn after_the_tie(sql: &str, store: Arc<MemoryStore>) -> rowfold::EngineBuilder {
    let table = Things(items(json!([{ "id": 1, "x": 2 }])));
    Engine::builder(App::new().sql(sql).unwrap(), store).sources(Arc::new(table))
}

#[tokio::test]
async fn a_doubt_ends_although_a_view_stays_behind() {
    let store = Arc::new(MemoryStore::new());
    let apply = async |sql: &str, x, later: i64| {
        let builder = after_the_tie(sql, store.clone());
        let builder = builder.clock(move || jiff::Timestamp::from_second(NEW_YEAR + later).unwrap());
        let engine = builder.start().await.unwrap();
        engine.apply_batch(inputs(&kinesis(x, NEW_YEAR + later))).await.into_result().unwrap();
        engine.rows("total").await.unwrap()
    };
    apply(&format!("{HEADS}{TOTAL}"), "2", 0).await;
    apply(TOTAL, "1", 0).await;
    // The table never changes, so `x` shows whether it was reread.
    assert_eq!(apply(TOTAL, "3", 200).await, items(json!([{ "n": 1, "x": 2 }])));
    assert_eq!(apply(TOTAL, "4", 400).await, items(json!([{ "n": 1, "x": 4 }])));
}

#[tokio::test]
async fn a_tie_that_a_worker_with_fewer_views_took_is_still_in_doubt_for_the_others() {
    let store = Arc::new(MemoryStore::new());
    let start = async |sql: &str| after_the_tie(sql, store.clone()).start().await.unwrap();
    let (both, rolled_back) = (start(&format!("{HEADS}{TOTAL}")).await, start(HEADS).await);
    let [older, newer] = tie();
    for (engine, records) in [(&both, &newer), (&rolled_back, &older), (&both, &older)] {
        engine.apply_batch(inputs(records)).await.into_result().unwrap();
    }
    assert_eq!(both.rows("total").await.unwrap(), items(json!([{ "n": 1, "x": 2 }])));
}

#[tokio::test]
async fn the_repeat_of_a_settled_tie_is_not_trusted_to_fill_a_new_view() {
    let store = Arc::new(MemoryStore::new());
    let start = async |sql: &str| after_the_tie(sql, store.clone()).start().await.unwrap();
    let ([older, newer], first) = (tie(), start(HEADS).await);
    for records in [&newer, &older] {
        first.apply_batch(inputs(records)).await.into_result().unwrap();
    }
    let both = start(&format!("{HEADS}{TOTAL}")).await;
    both.apply_batch(inputs(&older)).await.into_result().unwrap();
    assert_eq!(both.rows("total").await.unwrap(), items(json!([{ "n": 1, "x": 2 }])));
}

#[tokio::test]
async fn the_repeat_of_a_kinesis_expiry_is_kept_and_not_looked_for_in_the_table() {
    let [mut expiry] = kinesis("1", NEW_YEAR);
    expiry["dynamodb"]["OldImage"] = expiry["dynamodb"].as_object_mut().unwrap().remove("NewImage").unwrap();
    expiry["eventName"] = "REMOVE".into();
    expiry["userIdentity"] = json!({ "type": "Service", "principalId": "dynamodb.amazonaws.com" });
    let (store, mut sql) = (Arc::new(MemoryStore::new()), String::new());
    for name in ["first", "second"] {
        sql += &format!("CREATE VIEW {name} WITH (expired = 'keep') AS SELECT sum(x) AS x FROM t;");
        let builder = Engine::builder(App::new().sql(&sql).unwrap(), store.clone());
        let engine = builder.sources(Arc::new(Things(Vec::new()))).start().await.unwrap();
        engine.apply_batch(inputs(&[expiry.clone()])).await.into_result().unwrap();
        assert_eq!(engine.rows(name).await.unwrap(), items(json!([{ "x": 1 }])), "{name}");
    }
}

async fn by_hand(store: &MemoryStore, address: Address, action: Action) {
    let write = Write { address, expect: Expect::Anything, action };
    assert_eq!(store.commit(&[write]).await.unwrap(), Commit::Done);
}

async fn damage_the_only_entry(store: &MemoryStore) {
    let (address, entry) = store.list(Space::State, "items:t", None).await.unwrap().items.remove(0);
    let damaged = Record { meta: entry.meta.clone().with("entry", "?"), ..Record::clone(&entry) };
    by_hand(store, address, Action::Put(damaged.into())).await;
}

#[tokio::test]
async fn an_old_scan_does_not_undo_the_repair_of_a_damaged_entry() {
    let (store, gone) = (Arc::new(MemoryStore::new()), item(json!({ "id": 1, "x": 1 })));
    let builder = |sql: &str| Engine::builder(App::new().sql(sql).unwrap(), store.clone()).cache_bytes(0);
    let engine = builder(HEADS).sources(Arc::new(Things(Vec::new()))).start().await.unwrap();
    engine.apply_batch(inputs(&[record("t", "REMOVE", 2, &gone)])).await.into_result().unwrap();
    damage_the_only_entry(&store).await;
    assert_eq!(engine.repair("heads").await.unwrap().unchecked, 0);

    let builder = builder(&format!("{HEADS}{TOTAL}")).sources(Arc::new(Emptied(Things(vec![gone]))));
    let engine = builder.start().await.unwrap();
    let _ = engine.backfill("total", &Backfill::default()).await.unwrap();
    assert_eq!(engine.rows("total").await.unwrap(), items(json!([{ "n": 0, "x": null }])));
}

#[tokio::test]
async fn an_old_repeat_does_not_undo_the_repair_of_a_damaged_entry() {
    let states = items(json!([{ "id": 1, "x": 1 }, { "id": 1, "x": 0 }]));
    // The item leaves the view, or the table.
    for (last, table) in [("MODIFY", &states[1..]), ("REMOVE", &[])] {
        let (app, store) =
            (App::new().sql(&format!("{TOTAL} WHERE x > 0")).unwrap(), Arc::new(MemoryStore::new()));
        let builder = Engine::builder(app, store.clone()).cache_bytes(0);
        let engine = builder.sources(Arc::new(Things(table.into()))).start().await.unwrap();
        let changes = [record("t", "INSERT", 1, &states[0]), record("t", last, 2, &states[1])];
        engine.apply_batch(inputs(&changes)).await.into_result().unwrap();
        damage_the_only_entry(&store).await;

        assert_eq!(engine.repair("total").await.unwrap().unchecked, 0);
        assert!(engine.verify("total", Duration::ZERO).await.unwrap().is_clean());
        engine.apply_batch(inputs(&changes[..1])).await.into_result().unwrap();
        assert_eq!(engine.rows("total").await.unwrap(), items(json!([{ "n": 0, "x": null }])), "{last}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_tie_that_is_cut_off_between_views_is_still_in_doubt_when_it_comes_again() {
    let sql: String = (0..4).map(|n| format!("CREATE VIEW v{n} AS SELECT sum(x) AS x FROM t;")).collect();
    let [older, newer] = tie();
    let mut limits = Limits::DYNAMODB;
    limits.commit_writes = 3;
    for has_source in [true, false] {
        let (store, allowed) = (Arc::new(MemoryStore::new()), Arc::new(AtomicUsize::new(usize::MAX)));
        let left = allowed.clone();
        let store = probe(store, limits, move |store, writes| {
            let is_allowed = left.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)).is_ok();
            async move {
                match is_allowed {
                    true => store.commit(&writes).await,
                    false => Err(Error::new(ErrorKind::Unavailable, "no reply")),
                }
            }
        });
        let mut builder = Engine::builder(App::new().sql(&sql).unwrap(), store);
        if has_source {
            // The table has moved on again, so that the reread changes every row.
            builder = builder.sources(Arc::new(Things(items(json!([{ "id": 1, "x": 3 }])))));
        }
        let engine = builder.start().await.unwrap();
        engine.apply_batch(inputs(&newer)).await.into_result().unwrap();
        allowed.store(1, SeqCst);
        assert!(!engine.apply_batch(inputs(&older)).await.is_complete());
        allowed.store(usize::MAX, SeqCst);
        engine.apply_batch(inputs(&older)).await.into_result().unwrap();

        for view in engine.status().await.unwrap() {
            match has_source {
                true => assert_eq!(engine.rows(&view.name).await.unwrap(), items(json!([{ "x": 3 }]))),
                false => assert_eq!(view.state, State::NeedsRepair, "{}", view.name),
            }
        }
    }
}

#[tokio::test]
async fn a_warm_worker_announces_the_removal_of_a_row_that_was_deleted_by_hand() {
    const COPY: &str = "CREATE VIEW copy WITH (publish = 'sqs:out') AS SELECT id FROM t";
    // A repair that has begun leaves a record with no columns in its place.
    for is_stamped in [false, true] {
        let store = Arc::new(MemoryStore::new());
        let warm = start(App::new().sql(COPY).unwrap(), store.clone()).await;
        let other = start(App::new().sql(COPY).unwrap(), store.clone()).await;
        let apply = async |engine: &Engine, name, sequence| {
            let change = record("t", name, sequence, &item(json!({ "id": 1 })));
            engine.apply_batch(inputs(&[change])).await.into_result().unwrap();
        };
        apply(&warm, "INSERT", 1).await;
        apply(&warm, "REMOVE", 2).await;
        apply(&other, "INSERT", 3).await;
        let (address, row) = store.list(Space::Rows, "copy", None).await.unwrap().items.remove(0);
        let stamp =
            Record { columns: Item::new(), meta: Item::new().with("format", 1), ..Record::clone(&row) };
        let action = if is_stamped { Action::Put(stamp.into()) } else { Action::Delete };
        by_hand(&store, address, action).await;
        apply(&warm, "REMOVE", 4).await;

        let mut messages = Vec::new();
        warm.each_job(|status| messages.push(status.job)).await.unwrap();
        messages.sort_by_key(|job| job.sequence);
        let has_row = |job: Job| job.data.into_item().unwrap().remove("new").unwrap().into_item().is_some();
        assert_eq!(messages.into_iter().map(has_row).collect::<Vec<_>>(), [true, false, true, false]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_record_that_feeds_eight_rows_survives_a_failure_around_each_write() {
    let sql: String =
        (0..8).map(|n| format!("CREATE VIEW v{n} AS SELECT count(*) AS n, sum(x) AS x FROM t;")).collect();
    // Eight rows do not fit one commit, so a record can fail in its middle.
    let (mut limits, records, mut failures) = (Limits::DYNAMODB, things(0..3), 0);
    limits.commit_writes = 3;
    for (nth, is_committed) in (0..30).flat_map(|nth| [(nth, false), (nth, true)]) {
        let store = Arc::new(MemoryStore::new());
        let sound = start(
            App::new().sql(&sql).unwrap(),
            probe(store.clone(), limits, |store, writes| async move { store.commit(&writes).await }),
        )
        .await;
        let commits = AtomicUsize::new(0);
        let failing = probe(store, limits, move |store, writes| {
            let count = commits.fetch_add(1, SeqCst);
            async move {
                let reply = if count < nth || (count == nth && is_committed) {
                    Some(store.commit(&writes).await?)
                } else {
                    None
                };
                reply.filter(|_| count < nth).ok_or_else(|| Error::new(ErrorKind::Unavailable, "no reply"))
            }
        });
        failures += usize::from(
            !start(App::new().sql(&sql).unwrap(), failing)
                .await
                .apply_batch(inputs(&records))
                .await
                .is_complete(),
        );
        for batch in records.chunks(2) {
            sound.apply_batch(inputs(batch)).await.into_result().unwrap();
        }
        for n in 0..8 {
            assert_eq!(
                sound.rows(&format!("v{n}")).await.unwrap(),
                items(json!([{ "n": 3, "x": 3 }])),
                "commit {nth}"
            );
        }
    }
    assert!((16..60).contains(&failures), "the {failures} failures should cover every commit, and then some");
}

pub async fn a_stale_writer_refolds(store: Arc<dyn Store>) {
    store.provision().await.unwrap();
    let (has_read, may_write, commits) =
        (Arc::new(Notify::new()), Arc::new(Notify::new()), AtomicUsize::new(0));
    let gates = (has_read.clone(), may_write.clone());
    let fast = start(App::new().fold(Words::BY_STREAM), store.clone()).await;
    fast.apply(said("a", 1, "x")).await.into_result().unwrap();
    let paused = probe(store.clone(), store.limits(), move |store, writes| {
        let (is_first, (has_read, may_write)) = (commits.fetch_add(1, SeqCst) == 0, gates.clone());
        async move {
            if is_first {
                has_read.notify_one();
                may_write.notified().await;
            }
            store.commit(&writes).await
        }
    });
    let slow = start(App::new().fold(Words::BY_STREAM), paused).await;
    let overtake = async {
        has_read.notified().await;
        fast.apply_batch([said("a", 2, "y"), said("a", 3, "z")]).await.into_result().unwrap();
        may_write.notify_one();
    };
    let counts = tokio::join!(slow.apply(said("a", 2, "y")), overtake).0.counts();
    assert_eq!((counts.conflicts, counts.duplicate), (1, 1));
    assert_eq!(sentences(&fast).await, ["xyz"]);
}

#[tokio::test]
async fn a_stale_writer_refolds_in_memory_sqlite_and_dynamodb() {
    let folder = tempfile::tempdir().unwrap();
    a_stale_writer_refolds(Arc::new(MemoryStore::new())).await;
    a_stale_writer_refolds(Arc::new(SqliteStore::open(folder.path().join("rows.db")).unwrap())).await;
    a_stale_writer_refolds(Dynamo::start().store().await).await;
}

#[tokio::test(start_paused = true)]
async fn a_race_that_is_always_lost_ends_in_a_named_error_and_is_never_parked() {
    let losing = probe(Arc::new(MemoryStore::new()), Limits::DYNAMODB, |_, _| async {
        Ok(Commit::Conflict(Vec::new()))
    });
    let report = start(App::new().fold(Words::BY_STREAM), losing).await.apply(said("a", 1, "x")).await;
    let error = report.into_result().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Contended);
    assert_has(error, "`words#a`");
}

/// Applies 150 items through a proxy that spoils the first few requests that it can.
async fn through_dynamodb_fault(spoil: impl Fn(&mut Request) -> Option<Reply> + Send + Sync + 'static) {
    let (dynamo, left) = (Dynamo::start(), Arc::new(AtomicUsize::new(0)));
    let shared = left.clone();
    let address = proxy(dynamo.address, move |mut request| {
        let spoiled = (shared.load(SeqCst) > 0).then(|| spoil(&mut request)).flatten();
        shared.store(shared.load(SeqCst).saturating_sub(spoiled.is_some().into()), SeqCst);
        spoiled.unwrap_or_else(|| request.forward())
    });
    let store = dynamo.through(address).store().await;
    start(App::new().sql(TOTAL).unwrap(), store.clone())
        .await
        .apply_batch(inputs(&things(0..75)))
        .await
        .into_result()
        .unwrap();
    let cold = start(App::new().sql(TOTAL).unwrap(), store).await;
    left.store(3, SeqCst);
    assert_eq!(cold.apply_batch(inputs(&things(0..150))).await.into_result().unwrap().parked, 0);
    assert!(left.swap(0, SeqCst) < 3, "no fault was made");
    assert_eq!(cold.rows("total").await.unwrap(), items(json!([{ "n": 150, "x": 149 * 75 }])));
}

fn actions(request: &Request) -> Option<usize> {
    request.body["TransactItems"].as_array().map(Vec::len)
}

#[tokio::test]
async fn dynamodb_keys_left_unprocessed_are_asked_for_again() {
    through_dynamodb_fault(|request| {
        let (table, asked) = request.body.get_mut("RequestItems")?.as_object_mut()?.iter_mut().next()?;
        let keys = asked["Keys"].as_array_mut()?;
        let rest = keys.split_off(Some(keys.len() / 2).filter(|half| *half > 0)?);
        let unprocessed = json!({ table: { "Keys": rest, "ConsistentRead": true } });
        let mut reply: Json = serde_json::from_str(&request.forward().1).unwrap();
        reply["UnprocessedKeys"] = unprocessed;
        Some((200, reply.to_string()))
    })
    .await;
}

#[tokio::test]
async fn dynamodb_throttling_inside_a_cancelled_transaction_is_waited_out() {
    through_dynamodb_fault(|request| {
        Some(cancellation(["None", "ThrottlingError"].into_iter().cycle().take(actions(request)?)))
    })
    .await;
}

#[tokio::test]
async fn dynamodb_commits_whose_replies_are_lost_count_once() {
    through_dynamodb_fault(|request| {
        // With no token the emulator cannot tell the SDK's second try from a new request.
        request.body.as_object_mut()?.remove("ClientRequestToken")?;
        request.forward();
        Some(refusal(500, "InternalServerError"))
    })
    .await;
}

#[tokio::test]
async fn sixteen_workers_on_one_dynamodb_row_are_exact_despite_mixed_reasons() {
    let (dynamo, transactions) = (Dynamo::start(), Arc::new(Mutex::new((0, 0))));
    let counted = transactions.clone();
    let address = proxy(dynamo.address, move |request| {
        let Some(count) = actions(&request).filter(|count| *count > 10) else { return request.forward() };
        let mut counted = counted.lock().unwrap();
        counted.0 += 1;
        let mixed = || {
            cancellation(
                ["ConditionalCheckFailed", "TransactionConflict"]
                    .into_iter()
                    .chain(std::iter::repeat("None"))
                    .take(count),
            )
        };
        let reply = if counted.0 % 7 == 0 { mixed() } else { request.forward() };
        counted.1 += usize::from(reply.0 == 200);
        reply
    });
    let store = dynamo.through(address).store().await;
    let work = async |worker: u64| {
        let engine = start(App::new().sql(TOTAL).unwrap(), store.clone()).await;
        for batch in things(worker * 625..(worker + 1) * 625).chunks(90) {
            let counts = engine.apply_batch(inputs(batch)).await.into_result().unwrap();
            assert_eq!(
                (counts.applied, counts.duplicate),
                (batch.len() as u64, 0),
                "a conflict was read as a duplicate"
            );
        }
        engine
    };
    let engines = futures_util::future::join_all((0..16).map(work)).await;
    assert_eq!(engines[0].rows("total").await.unwrap(), items(json!([{ "n": 10_000, "x": 9999 * 5000 }])));
    assert_eq!(transactions.lock().unwrap().1, 16 * 7, "one transaction to a batch");
}

#[tokio::test]
async fn a_repair_does_not_trust_a_wrong_row_that_agrees_with_half_a_commit() {
    let (store, unseen) = (Arc::new(MemoryStore::new()), Arc::new(Mutex::new(Vec::new())));
    let app = || App::new().sql(HEADS).unwrap();
    start(app(), store.clone()).await.apply_batch(inputs(&things(0..2))).await.into_result().unwrap();
    let (address, _) = store.list(Space::Rows, "heads", None).await.unwrap().items.remove(0);
    by_hand(&store, address, Action::Delete).await;

    // Two more items show in the row at once, but in the ledger only by the repair's next commit.
    let held_back = unseen.clone();
    let tearing = probe(store.clone(), Limits::DYNAMODB, move |store, writes| {
        let (rows, entries): (Vec<_>, _) =
            writes.into_iter().partition(|write| write.address.space == Space::Rows);
        *held_back.lock().unwrap() = entries;
        async move { store.commit(&rows).await }
    });
    let worker = Arc::new(Mutex::new(Some(start(app(), tearing).await)));
    let racing = probe(store.clone(), Limits::DYNAMODB, move |store, writes| {
        let entries = std::mem::take(&mut *unseen.lock().unwrap());
        let worker = worker.lock().unwrap().take_if(|_| writes[0].address.space == Space::Rows);
        async move {
            assert_eq!(store.commit(&entries).await?, Commit::Done);
            let commit = store.commit(&writes).await;
            if let Some(worker) = worker {
                worker.apply_batch(inputs(&things(2..4))).await.into_result().unwrap();
            }
            commit
        }
    });
    let table = Arc::new(Things(items(json!([{ "id": 0 }, { "id": 1 }]))));
    let engine = Engine::builder(app(), racing).sources(table).start().await.unwrap();
    assert_eq!(engine.repair("heads").await.unwrap().unchecked, 0);
    assert_eq!(engine.rows("heads").await.unwrap(), items(json!([{ "n": 4 }])));
}
