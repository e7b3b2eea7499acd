//! Commits that are held up while a view is replaced.

use std::time::Duration;

use rowfold::Item;
use rowfold::history::{Backfill, Backfilled, State};
use rowfold::store::{Action, Write};
use tokio::time::Instant;

use super::cast::{Cast, let_them_run};

const OLD: &str = "CREATE VIEW v AS SELECT g, sum(x) AS x FROM t GROUP BY g";
const NEW: &str = "CREATE OR REPLACE VIEW v AS SELECT g, sum(x * 10) AS x FROM t GROUP BY g";

fn thing(id: &str, x: i64) -> Item {
    Item::new().with("id", id).with("g", id).with("x", x)
}

fn is_shadow(write: &Write) -> bool {
    write.address.pk.starts_with('~')
}

fn is_row(write: &Write) -> bool {
    write.address.pk.starts_with("v#")
}

async fn backfill(cast: &Cast) {
    let ending = cast.engine().await.backfill("v", &Backfill::default()).await;
    assert_eq!(ending, Ok(Backfilled::Complete));
}

/// The new definition has all of the table, and only the switch is left.
async fn built() -> Cast {
    let mut cast = Cast::new(OLD);
    let records = cast.put([thing("a", 1)]);
    cast.deliver(records).await;
    cast.sql = NEW;
    let engine = cast.engine().await;
    cast.store
        .pause(|write| write.address.pk.starts_with("fence#") && matches!(write.action, Action::Put(_)));
    let run = tokio::spawn(async move { engine.backfill("v", &Backfill::default()).await });
    let_them_run().await;
    run.abort();
    cast.store.resume();
    assert_eq!(cast.column().await, ["1"]);
    cast
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_sent_after_the_switch_meets_the_fence() {
    let mut cast = built().await;
    let (records, engine) = (cast.put([thing("b", 2)]), cast.engine().await);
    cast.store.pause(is_shadow);
    let stalled = tokio::spawn({
        let records = records.clone();
        async move { engine.apply_batch(records).await.is_complete() }
    });
    let_them_run().await;
    backfill(&cast).await;
    cast.store.resume();
    if !stalled.await.unwrap() {
        cast.deliver(records).await;
    }
    assert_eq!(cast.column().await, ["10", "20"]);
}

/// The worker gives up on a commit of which these writes have yet to land.
async fn with_a_commit_under_way(held: fn(&Write) -> bool) -> Cast {
    let mut cast = built().await;
    let (records, engine) = (cast.put([thing("b", 2)]), cast.engine().await);
    cast.store.hold(held);
    let deadline = Instant::now() + Duration::from_secs(2);
    assert!(!engine.apply_batch_until(records, deadline).await.is_complete());
    cast
}

#[tokio::test(start_paused = true)]
async fn the_switch_waits_for_a_row_that_an_intent_names() {
    let cast = with_a_commit_under_way(|write| is_shadow(write) || is_row(write)).await;
    let land = async {
        let_them_run().await;
        let_them_run().await;
        cast.store.land().await;
    };
    tokio::join!(backfill(&cast), land);
    assert_eq!(cast.column().await, ["10", "20"]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_lands_only_after_the_switch_flags_the_view() {
    let cast =
        with_a_commit_under_way(|write| is_shadow(write) || is_row(write) || write.address.pk == "intents")
            .await;
    backfill(&cast).await;
    cast.store.land().await;
    let engine = cast.engine().await;
    engine.backfill_all(&[], &Backfill::default()).await.unwrap();
    assert_eq!(engine.status().await.unwrap()[0].state, State::NeedsRepair);
    assert_eq!(engine.repair("v").await.unwrap().unchecked, 0);
    assert_eq!(cast.column().await, ["10", "20"]);
}

#[tokio::test(start_paused = true)]
async fn a_refresh_from_before_the_switch_takes_no_missing_shadow_for_a_missing_row() {
    let mut cast = Cast::new("CREATE VIEW v AS SELECT p.x FROM t c JOIN t p ON p.id = c.parent");
    let records = cast.put([Item::new().with("id", "p").with("x", 1)]);
    cast.deliver(records).await;
    cast.sql = "CREATE OR REPLACE VIEW v AS SELECT p.x * 10 AS x FROM t c JOIN t p ON p.id = c.parent";
    let (backfiller, worker) = (cast.engine().await, cast.engine().await);
    cast.store
        .pause(|write| write.address.pk.starts_with("fence#") && matches!(write.action, Action::Delete));
    let switch = tokio::spawn(async move { backfiller.backfill("v", &Backfill::default()).await });
    tokio::time::sleep(Duration::from_secs(60)).await;

    // The child's commit is mirrored, and its worker looks for the parent only once the shadows are gone.
    let records = cast.put([Item::new().with("id", "c").with("parent", "p")]);
    cast.store.hold(super::is_entry);
    let stalled = tokio::spawn({
        let records = records.clone();
        async move { worker.apply_batch(records).await.is_complete() }
    });
    let_them_run().await;
    cast.store.resume();
    assert_eq!(switch.await.unwrap(), Ok(Backfilled::Complete));
    cast.store.land().await;
    if !stalled.await.unwrap() {
        cast.deliver(records).await;
    }
    assert_eq!(cast.column().await, ["10"]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_remembers_the_old_row_does_not_take_the_new_one_for_it() {
    let mut cast = built().await;
    let (warm, in_group) = (cast.engine().await, |id: &str, x: i64| thing(id, x).with("g", "a"));
    warm.apply_batch(cast.put([in_group("b", 2)])).await.into_result().unwrap();
    backfill(&cast).await;
    // With the first it meets the fence, which makes it forget what that batch has read.
    for later in [thing("d", 4), in_group("c", 3)] {
        warm.apply_batch(cast.put([later])).await.into_result().unwrap();
    }
    assert_eq!(cast.column().await, ["60", "40"]);
}

#[tokio::test(start_paused = true)]
async fn a_replacement_that_has_missed_a_change_is_not_switched_in() {
    let mut cast = Cast::new(OLD);
    let old = cast.engine().await;
    old.apply_batch(cast.put([thing("a", 1)])).await.into_result().unwrap();
    cast.sql = NEW;
    let engine = cast.engine().await;
    cast.store.pause(|write| write.address.pk == "marks");
    let run = tokio::spawn(async move { engine.backfill("v", &Backfill::default()).await });
    let_them_run().await;
    old.apply_batch(cast.put([thing("b", 2)])).await.into_result().unwrap();
    cast.store.resume();
    assert_eq!(run.await.unwrap(), Ok(Backfilled::Overtaken));
    assert_eq!(cast.column().await, ["1", "2"]);
}
