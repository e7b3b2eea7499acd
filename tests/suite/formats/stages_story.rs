//! An app that makes the kinds of record that came with release 0.2, in two halves: what a release stored, and what
//! follows. The stores in tests/stores were made by these definitions, so they must stay as they are.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::{Backfill, Backfilled, Vacuum};
use rowfold::store::Store;
use rowfold::time::Timestamp;
use rowfold::{Engine, Error, ErrorKind, Event, FoldSpec, Input, Item, Schedule, Start};
use serde_json::json;

use crate::jobs::setup::{Mail, Postbox};
use crate::support::probe::probe;
use crate::support::tables::Things;
use crate::support::words::{Said, said};
use crate::support::{inputs, item, items, record};

const VIEWS: &str = "
    CREATE VIEW revenue AS SELECT c.tier, sum(o.x) AS x FROM shop o JOIN shop c ON c.id = o.customer GROUP BY c.tier;
    CREATE VIEW tiers AS SELECT count(*) AS n FROM revenue;
    CREATE VIEW units AS SELECT sku, count(*) AS n FROM shop, UNNEST(shop.skus) AS sku GROUP BY sku;
    CREATE VIEW span AS SELECT left(min(note), 1) AS least, left(max(note), 1) AS most FROM shop;
    CREATE VIEW best AS SELECT id FROM shop WHERE x > 0 QUALIFY row_number() OVER (ORDER BY x DESC) <= 2;
    CREATE VIEW running AS SELECT id, sum(x) OVER (ORDER BY id) AS x FROM shop WHERE x > 0;
    CREATE VIEW middle AS SELECT median(x) AS x FROM shop;
    CREATE VIEW total WITH (spread = 4) AS SELECT sum(x) AS x FROM shop;
    CREATE VIEW recent AS SELECT id FROM shop WHERE at > now() - INTERVAL '3 days';";
const OLD_VIEW: &str = "CREATE VIEW large AS SELECT id FROM shop WHERE x > 100";
const NEW_VIEW: &str = "CREATE OR REPLACE VIEW large AS SELECT id, x FROM shop WHERE x > 35";

const DAY: Duration = Duration::from_secs(86_400);

fn day(number: u32) -> Timestamp {
    Timestamp::constant(1_800_000_000, 0) + DAY * number
}

fn customer(tier: &str) -> Item {
    item(json!({ "id": "c", "tier": tier }))
}

/// Its note is so long that the extremes spill from their row.
fn order(number: u32) -> Item {
    item(json!({
        "id": format!("o{number}"), "customer": "c", "x": number * 10, "skus": ["any", format!("s{}", number % 2)],
        "note": number.to_string().repeat(600), "at": day(number).to_string(),
    }))
}

fn changes(name: &str, sequence: u32, made: Timestamp, things: &[Item]) -> Vec<Input> {
    let change = |thing| {
        let mut change = record("shop", name, sequence, thing);
        change["dynamodb"]["ApproximateCreationDateTime"] = made.as_second().into();
        change
    };
    inputs(&Vec::from_iter(things.iter().map(change)))
}

fn promotion() -> Vec<Input> {
    changes("MODIFY", 3, day(2), &[customer("gold")])
}

fn joined(version: u64, word: &str, at: Timestamp) -> Event {
    let mut event = said("a", version, word);
    event.at = Some(at);
    event
}

async fn engine(store: &Arc<dyn Store>, today: u32, view: &str, table: &[Item], postbox: &Postbox) -> Engine {
    let spec = FoldSpec::new("reminders").events("talk", ["Said"]).start(Start::Now);
    let app = postbox.app().sql(VIEWS).unwrap().sql(view).unwrap().on_events(
        spec,
        |event: &Event<Said>, effects| {
            effects.schedule(&Mail(event.data.word.clone()), Schedule::new().delay(DAY * 3));
            Ok(())
        },
    );
    let builder = Engine::builder(app, store.clone()).sources(Arc::new(Things(table.into())));
    builder.clock(move || day(today)).provision().start().await.unwrap()
}

async fn apply(engine: &Engine, inputs: Vec<Input>) {
    engine.apply_batch(inputs).await.into_result().unwrap();
}

/// The first half, which a release runs. It leaves a replacement, a scheduled effect and a join's work unfinished.
pub async fn begin(store: Arc<dyn Store>) {
    let (postbox, mut table) = (Postbox::default(), vec![customer("free")]);
    let first = engine(&store, 0, OLD_VIEW, &[], &postbox).await;
    let [forgotten, vacuumed] = [order(8), order(9)];
    table.extend((1..=5).map(order));
    apply(
        &first,
        changes("INSERT", 1, day(0), &[&table[..], &[forgotten.clone(), vacuumed.clone()]].concat()),
    )
    .await;
    apply(&first, changes("REMOVE", 2, day(0), &[forgotten.clone(), vacuumed])).await;
    apply(&first, vec![joined(1, "old", day(0) - DAY).into(), joined(2, "new", day(0)).into()]).await;

    let second = engine(&store, 2, OLD_VIEW, &table, &postbox).await;
    second.finish_pending_work().await.unwrap();
    second.forget_items("shop", &[forgotten]).await.unwrap();
    assert_eq!(second.vacuum(&Vacuum::default().entries(DAY)).await.unwrap().entries, 1);

    let crashing: Arc<dyn Store> = probe(store.clone(), store.limits(), |store, writes| async move {
        match writes.iter().any(|write| write.address.pk == "revenue#gold") {
            true => Err(Error::new(ErrorKind::Misuse, "it crashed")),
            false => store.commit(&writes).await,
        }
    });
    table[0] = customer("gold");
    assert!(
        !engine(&crashing, 2, NEW_VIEW, &table, &postbox).await.apply_batch(promotion()).await.is_complete()
    );
    assert_eq!(postbox.texts(), [""; 0]);
}

/// The second half, which later code runs. It finishes that work, and checks every row and delivery.
pub async fn carry_on(store: Arc<dyn Store>) {
    let (postbox, table) = (Postbox::default(), [customer("gold"), order(2), order(3), order(4), order(6)]);
    let engine = engine(&store, 6, NEW_VIEW, &table, &postbox).await;
    apply(&engine, promotion()).await;
    apply(&engine, changes("REMOVE", 4, day(6), &[order(1), order(5)])).await;
    apply(&engine, changes("INSERT", 4, day(6), &[order(6)])).await;
    // Late repeats, of the forgotten item and the vacuumed one too.
    apply(&engine, changes("INSERT", 1, day(0), &[order(1), order(8), order(9)])).await;
    apply(&engine, vec![joined(2, "new", day(0)).into()]).await;
    engine.finish_pending_work().await.unwrap();
    assert_eq!(engine.backfill("large", &Backfill::default()).await.unwrap(), Backfilled::Complete);

    let sums = [("o2", 20), ("o3", 50), ("o4", 90), ("o6", 150)].map(|(id, x)| json!({ "id": id, "x": x }));
    for (name, rows) in [
        ("revenue", json!([{ "tier": "gold", "x": 150 }])),
        ("tiers", json!([{ "n": 1 }])),
        ("units", json!([{ "sku": "any", "n": 4 }, { "sku": "s0", "n": 3 }, { "sku": "s1", "n": 1 }])),
        ("span", json!([{ "least": "2", "most": "6" }])),
        ("best", json!([{ "id": "o4" }, { "id": "o6" }])),
        ("running", json!(sums)),
        ("middle", json!([{ "x": 35 }])),
        ("total", json!([{ "x": 150 }])),
        ("recent", json!([{ "id": "o4" }, { "id": "o6" }])),
        ("large", json!([{ "id": "o4", "x": 40 }, { "id": "o6", "x": 60 }])),
    ] {
        assert_eq!(engine.rows(name).await.unwrap(), items(rows), "{name}");
        let audit = engine.verify(name, Duration::ZERO).await.unwrap();
        assert!(audit.is_clean(), "{name}: {audit:?}");
    }
    engine.work_until_idle().await;
    assert_eq!(postbox.texts(), ["new"]);
}
