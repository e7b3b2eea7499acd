//! A minimum, whose row keeps the best values and is refilled from members.

use std::time::Duration;

use rowfold::Item;
use rowfold::history::{Backfill, Backfilled, State};
use rowfold::store::Action;
use tokio::time::Instant;

use super::cast::{Cast, let_them_run};
use super::{is_entry, is_member};

const LEAST: &str = "CREATE VIEW v AS SELECT left(min(x), 1) AS x FROM t";

/// One for each letter. They are so long that most of them spill from the row, and become members.
fn values(letters: &str) -> Vec<Item> {
    letters.chars().map(String::from).map(|id| Item::new().with("x", id.repeat(400)).with("id", id)).collect()
}

async fn with_values(letters: &str) -> Cast {
    let mut cast = Cast::new(LEAST);
    let records = cast.put(values(letters));
    cast.deliver(records).await;
    cast
}

/// The row is refilled while these values have yet to land. Gives their worker.
async fn refill_without(cast: &mut Cast, letters: &str) -> tokio::task::JoinHandle<()> {
    let (late, deletes) = (cast.put(values(letters)), cast.delete(["a", "b"]));
    cast.store.hold(is_member);
    let late = cast.start(late).await;
    cast.deliver(deletes).await;
    assert_eq!(cast.column().await, ["e"]);
    late
}

#[tokio::test(start_paused = true)]
async fn a_value_that_a_refill_missed_is_taken_once_it_has_landed() {
    let mut cast = with_values("abefg").await;
    let late = refill_without(&mut cast, "c").await;
    cast.store.land().await;
    late.await.unwrap();
    assert_eq!(cast.column().await, ["c"]);
}

#[tokio::test(start_paused = true)]
async fn a_value_that_a_correction_spills_is_waited_for_after_its_worker_has_died() {
    let mut cast = with_values("abefg").await;
    let late = refill_without(&mut cast, "cd").await;
    cast.store.land().await;
    cast.store.hold(|write| is_member(write) && matches!(write.action, Action::Put(_)));
    let_them_run().await;
    late.abort();
    let held = cast.store.held();
    let spilled = "ef".chars().find(|id| held[0].address.sk.contains(&id.to_string().repeat(100))).unwrap();
    let deletes = cast.delete('c'..spilled);
    let other = cast.start(deletes).await;
    cast.store.land().await;
    other.await.unwrap();
    assert_eq!(cast.column().await, [spilled.to_string()]);
}

#[tokio::test(start_paused = true)]
async fn a_refill_does_not_bring_back_a_value_whose_removal_had_yet_to_land() {
    let mut cast = with_values("abefg").await;
    let (late, other) = (cast.delete(["e"]), cast.delete(["a", "b"]));
    cast.store.hold(is_member);
    let late = cast.start(late).await;
    cast.store.pause(is_member);
    let other = cast.start(other).await;
    cast.store.land().await;
    late.await.unwrap();
    cast.store.resume();
    other.await.unwrap();
    assert_eq!(cast.column().await, ["f"]);
}

#[tokio::test(start_paused = true)]
async fn a_long_value_displaces_more_short_ones_than_a_commit_holds() {
    let mut cast =
        Cast::new("CREATE VIEW v AS SELECT length(last(a, at) || last(b, at) || last(c, at)) AS x FROM t");
    let item = |at: u64, value: &str| {
        Item::new()
            .with("id", at.to_string())
            .with("at", at)
            .with("a", value)
            .with("b", value)
            .with("c", value)
    };
    for records in [cast.put((0..60).map(|at| item(at, "s"))), cast.put([item(60, &"l".repeat(1400))])] {
        cast.deliver(records).await;
    }
    assert_eq!(cast.column().await, ["4200"]);
}

#[tokio::test(start_paused = true)]
async fn a_refill_that_writes_no_member_is_checked_too() {
    let mut cast = with_values("abz").await;
    let delete = cast.delete(["b"]);
    cast.deliver(delete).await;
    let (late, edit) =
        (cast.put(values("c")), cast.put([Item::new().with("id", "a").with("x", "m".repeat(400))]));
    cast.store.hold(is_member);
    let late = cast.start(late).await;
    cast.store.pause(is_entry);
    let edit = cast.start(edit).await;
    cast.store.land().await;
    late.await.unwrap();
    cast.store.resume();
    edit.await.unwrap();
    assert_eq!(cast.column().await, ["c"]);
}

#[tokio::test(start_paused = true)]
async fn a_lost_member_holds_up_no_shard_whose_deadline_is_shorter_than_the_wait_for_it() {
    let mut cast = with_values("abc").await;
    assert_eq!(cast.engine().await.backfill("v", &Backfill::default()).await, Ok(Backfilled::Complete));
    cast.store.lose(|write| is_member(write) && write.address.sk.contains("ccc")).await;
    let (deletes, engine, mut deliveries) = (cast.delete(["a", "b"]), cast.engine().await, 0);
    while !engine
        .apply_batch_until(deletes.clone(), Instant::now() + Duration::from_secs(4))
        .await
        .is_complete()
    {
        deliveries += 1;
        assert!(deliveries < 6, "the wait does not end");
    }
    assert_eq!(engine.status().await.unwrap()[0].state, State::NeedsRepair);
}

#[tokio::test(start_paused = true)]
async fn values_that_a_refill_missed_are_taken_at_both_ends() {
    let mut cast = Cast::new("CREATE VIEW v AS SELECT left(min(x), 1) || left(max(x), 1) AS x FROM t");
    let records = cast.put(values("abmyz"));
    cast.deliver(records).await;
    let (late, deletes) = (cast.put(values("cx")), cast.delete(["a", "b", "y", "z"]));
    cast.store.hold(is_member);
    let late = cast.start(late).await;
    let deletes = cast.start(deletes).await;
    cast.store.land().await;
    late.await.unwrap();
    deletes.await.unwrap();
    assert_eq!(cast.column().await, ["cx"]);
}

#[tokio::test(start_paused = true)]
async fn the_other_end_takes_a_value_that_its_refill_missed_once_that_has_landed() {
    let mut cast = Cast::new("CREATE VIEW v AS SELECT left(min(x), 1) || left(max(x), 1) AS x FROM t");
    let records = cast.put(values("abklmyz"));
    cast.deliver(records).await;
    let (late, deletes) = (cast.put(values("x")), cast.delete(["y", "z"]));
    cast.store.hold(is_member);
    let late = cast.start(late).await;
    cast.deliver(deletes).await;
    assert_eq!(cast.column().await, ["am"]);
    cast.store.land().await;
    late.await.unwrap();
    assert_eq!(cast.column().await, ["ax"]);
}
