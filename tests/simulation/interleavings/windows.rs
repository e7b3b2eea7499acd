//! A rolling sum, whose rows are derived from members.

use std::time::Duration;

use rowfold::Item;
use rowfold::store::{Action, Write};
use tokio::time::Instant;

use super::cast::{Cast, let_them_run};
use super::is_member;

const ROLLING: &str = "CREATE VIEW v AS SELECT id, sum(x) OVER (ORDER BY to_timestamp(at, 'seconds')
    RANGE BETWEEN INTERVAL '1 day' PRECEDING AND CURRENT ROW) AS x FROM t";

fn reading(at: i64, x: i64) -> Item {
    Item::new().with("id", at.to_string()).with("at", at).with("x", x)
}

fn is_the_row_at_9(write: &Write) -> bool {
    matches!(&write.action, Action::Put(row) if row.columns.get("id") == Some(&"9".into()))
}

async fn with_readings(readings: impl IntoIterator<Item = Item>) -> Cast {
    let mut cast = Cast::new(ROLLING);
    let records = cast.put(readings);
    cast.deliver(records).await;
    cast
}

#[tokio::test(start_paused = true)]
async fn a_row_worked_out_before_a_member_landed_is_refused_afterwards() {
    let mut cast = with_readings([reading(1, 1)]).await;
    let (late, other) = (cast.put([reading(2, 10)]), cast.put([reading(9, 100)]));
    cast.store.hold(is_member);
    let late = cast.start(late).await;
    cast.store.pause(is_the_row_at_9);
    let other = cast.start(other).await;
    cast.store.land().await;
    late.await.unwrap();
    cast.store.resume();
    other.await.unwrap();
    assert_eq!(cast.column().await, ["1", "11", "111"]);
}

#[tokio::test(start_paused = true)]
async fn a_row_that_looks_right_may_be_about_to_be_replaced() {
    let mut cast = with_readings([reading(1, 1), reading(9, 100)]).await;
    let (first, second) = (cast.put([reading(2, 10)]), cast.put([reading(3, -10)]));
    cast.store.hold(is_the_row_at_9);
    let workers = [cast.start(first).await, cast.start(second).await];
    cast.store.land().await;
    futures_util::future::try_join_all(workers).await.unwrap();
    assert_eq!(cast.column().await, ["1", "11", "1", "101"]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_finds_its_own_commit_waits_for_the_rest_of_it() {
    let mut cast = with_readings([reading(1, 1)]).await;
    let records = cast.put([reading(2, 10)]);
    cast.store.hold_and_lose_the_reply(is_member);
    let worker = cast.start(records).await;
    cast.store.land().await;
    worker.await.unwrap();
    assert_eq!(cast.column().await, ["1", "11"]);
}

#[tokio::test(start_paused = true)]
async fn long_work_goes_on_from_its_saved_place() {
    let mut cast = with_readings((1..=2500).map(|at| reading(at, 1))).await;
    let records = cast.put([reading(0, 1)]);
    // A second is not enough even to read every row.
    let deliver = async || {
        let engine = cast.engine().await;
        engine.apply_batch_until(records.clone(), Instant::now() + Duration::from_secs(1)).await.is_complete()
    };
    let mut deliveries = 1;
    while !deliver().await {
        deliveries += 1;
        assert!(deliveries < 10, "the work does not end");
    }
    assert_eq!(cast.column().await, Vec::from_iter((1..=2501).map(|sum| sum.to_string())));
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_misses_a_member_which_repair_restores_is_put_right() {
    let mut cast = with_readings([reading(1, 1)]).await;
    cast.store.lose(is_member).await;
    cast.store.hold(is_member);
    let engine = cast.engine().await;
    let repair = tokio::spawn(async move { engine.repair("v").await.unwrap() });
    let_them_run().await;
    let records = cast.put([reading(9, 100)]);
    let worker = cast.start(records).await;
    cast.store.land().await;
    worker.await.unwrap();
    assert_eq!(repair.await.unwrap().unchecked, 0);
    assert_eq!(cast.column().await, ["1", "101"]);
}
