//! A backfill beside commits that have yet to land, and beside another backfill.

use std::time::Duration;

use rowfold::Item;
use rowfold::history::{Backfill, Backfilled, State};
use rowfold::store::{Action, Write};
use tokio::task::JoinHandle;

use super::cast::{Cast, let_them_run};
use super::{is_entry, is_member};

const SUMS: &str = "CREATE VIEW sums AS SELECT sum(x) AS x FROM t GROUP BY g";
const SUMS_AND_A_READER: &str =
    "CREATE VIEW sums AS SELECT sum(x) AS x FROM t GROUP BY g; CREATE VIEW v AS SELECT x FROM sums";
const ROLLING: &str = "CREATE VIEW v AS SELECT id, sum(x) OVER (ORDER BY to_timestamp(at, 'seconds')
    RANGE BETWEEN INTERVAL '1 day' PRECEDING AND CURRENT ROW) AS x FROM t";

fn reading(at: i64) -> Item {
    Item::new().with("id", at.to_string()).with("at", at).with("x", 1)
}

fn totals(count: i64) -> Vec<String> {
    (1..=count).map(|total| total.to_string()).collect()
}

fn is_a_visible_row(write: &Write) -> bool {
    matches!(&write.action, Action::Put(row) if !row.columns.is_empty())
}

fn is_progress(write: &Write) -> bool {
    write.address.pk.starts_with("backfill#")
}

fn clears_a_flag(write: &Write) -> bool {
    matches!(&write.action, Action::Put(flag) if flag.meta.get("is_cleared") == Some(&true.into()))
}

async fn start_backfill(cast: &Cast) -> JoinHandle<Backfilled> {
    let engine = cast.engine().await;
    let backfill = tokio::spawn(async move { engine.backfill("v", &Backfill::default()).await.unwrap() });
    let_them_run().await;
    backfill
}

async fn backfill(cast: &Cast) -> Backfilled {
    start_backfill(cast).await.await.unwrap()
}

async fn state(cast: &Cast) -> State {
    cast.engine().await.status().await.unwrap().iter().find(|status| status.name == "v").unwrap().state
}

#[tokio::test(start_paused = true)]
async fn a_dead_workers_late_commit_flags_the_reader_that_it_lacked() {
    let mut cast = Cast::new(SUMS_AND_A_READER);
    cast.put([reading(1)]);
    assert_eq!(backfill(&cast).await, Backfilled::Complete);
    let second = cast.put([reading(2)]);
    cast.sql = SUMS;
    cast.store.pause(is_entry);
    let old_worker = cast.start(second.clone()).await;
    cast.sql = SUMS_AND_A_READER;
    assert_eq!(backfill(&cast).await, Backfilled::Complete);
    cast.store.hold(is_a_visible_row);
    cast.store.resume();
    let_them_run().await;
    old_worker.abort();

    let retry = cast.start(second).await;
    assert_eq!(state(&cast).await, State::Live, "a backfill could clear the flag before the row has landed");
    cast.store.land().await;
    retry.await.unwrap();
    assert_eq!((cast.column().await, state(&cast).await), (vec!["1".into()], State::Incomplete));
    assert_eq!(backfill(&cast).await, Backfilled::Complete);
    assert_eq!(cast.column().await, ["2"]);
}

#[tokio::test(start_paused = true)]
async fn a_scan_that_outlasts_its_backfill_postpones_no_row() {
    let mut cast = Cast::new(ROLLING);
    cast.put((1..=3).map(reading));
    cast.store.pause(is_member);
    let late = start_backfill(&cast).await;
    // The removal is still on its way, so the late scan's item counts.
    cast.delete([3]);
    assert_eq!(backfill(&cast).await, Backfilled::Complete);
    cast.store.resume();
    cast.store.hold(is_progress);
    let_them_run().await;
    late.abort();
    assert_eq!((cast.column().await, state(&cast).await), (totals(3), State::Live));
}

#[tokio::test(start_paused = true)]
async fn a_backfill_does_not_end_while_another_has_postponed_more_rows() {
    for step in [is_a_visible_row, clears_a_flag] {
        let mut cast = Cast::new(ROLLING);
        cast.put([reading(1), reading(2)]);
        cast.store.pause(step);
        let first = start_backfill(&cast).await;
        cast.store.lose(is_progress).await;
        cast.put([reading(3)]);
        cast.store.hold(is_progress);
        start_backfill(&cast).await.abort();
        cast.store.land().await;
        cast.store.resume();
        assert_eq!(first.await.unwrap(), Backfilled::Overtaken);
        assert_eq!(backfill(&cast).await, Backfilled::Complete);
        assert_eq!(cast.column().await, totals(3));
    }
}

#[tokio::test(start_paused = true)]
async fn a_backfill_derives_the_rows_beyond_the_first_frame() {
    let mut cast =
        Cast::new("CREATE VIEW v AS SELECT id, sum(x) OVER (ORDER BY at ROWS 1 PRECEDING) AS x FROM t");
    cast.put((1..=5).map(reading));
    assert_eq!(backfill(&cast).await, Backfilled::Complete);
    assert_eq!(cast.column().await, ["1", "2", "2", "2", "2"]);
}

#[tokio::test(start_paused = true)]
async fn a_backfill_in_short_slices_gets_through_a_long_partition() {
    let mut cast = Cast::new(ROLLING);
    cast.put((1..=2500).map(reading));
    let (options, mut slices) = (Backfill::default(), 0);
    while tokio::time::timeout(Duration::from_secs(4), cast.engine().await.backfill("v", &options))
        .await
        .is_err()
    {
        slices += 1;
        assert!(slices < 20, "the backfill does not end");
    }
    assert_eq!((cast.column().await, state(&cast).await), (totals(2500), State::Live));
}

#[tokio::test(start_paused = true)]
async fn a_repair_ends_a_backfill_that_was_killed_with_rows_postponed() {
    let mut cast = Cast::new(ROLLING);
    cast.put((1..=3).map(reading));
    cast.store.hold(is_progress);
    start_backfill(&cast).await.abort();
    cast.store.land().await;
    assert_eq!((cast.column().await, state(&cast).await), (totals(0), State::Incomplete));
    assert_eq!(cast.engine().await.repair("v").await.unwrap().unchecked, 0);
    assert_eq!((cast.column().await, state(&cast).await), (totals(3), State::Live));
}

#[tokio::test(start_paused = true)]
async fn a_view_that_an_older_release_has_called_live_with_rows_postponed_is_flagged_again() {
    let mut cast = Cast::new(ROLLING);
    cast.put((1..=3).map(reading));
    cast.store.hold(is_progress);
    start_backfill(&cast).await.abort();
    cast.store.land().await;
    cast.store.lose(|write| write.address.sk.ends_with("#incomplete")).await;
    assert_eq!(state(&cast).await, State::Incomplete);
    assert_eq!(backfill(&cast).await, Backfilled::Complete);
    assert_eq!(cast.column().await, totals(3));
}
