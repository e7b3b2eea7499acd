//! An audit must not take half of a commit for damage.

use std::time::Duration;

use rowfold::history::{Audit, Cause};
use rowfold::store::Space;
use rowfold::{Input, Item};
use tokio::time::{Instant, sleep, sleep_until};

use super::cast::{Cast, let_them_run};
use super::is_entry;

fn item(id: &str, x: u64) -> Item {
    Item::new().with("id", id).with("x", x)
}

/// Verifies while these records' row has landed, and their ledger entry has not.
async fn verify_during(cast: &Cast, records: Vec<Input>) -> Audit {
    cast.store.hold(is_entry);
    let (worker, engine) = (cast.start(records).await, cast.engine().await);
    let verify = tokio::spawn(async move { engine.verify("v", Duration::ZERO).await.unwrap() });
    let_them_run().await;
    cast.store.land().await;
    worker.await.unwrap();
    verify.await.unwrap()
}

#[track_caller]
fn assert_only_lag(audit: &Audit) {
    assert!(audit.findings.iter().all(|finding| finding.cause == Cause::Lag), "{audit:?}");
}

async fn with_one_item() -> Cast {
    let mut cast = Cast::new("CREATE VIEW v AS SELECT sum(x) AS x FROM t");
    let records = cast.put([item("a", 5)]);
    cast.deliver(records).await;
    cast
}

#[tokio::test(start_paused = true)]
async fn a_row_that_is_ahead_of_its_entry_is_not_damaged() {
    let mut cast = with_one_item().await;
    let records = cast.put([item("a", 7)]);
    let audit = verify_during(&cast, records).await;
    assert!(audit.is_clean(), "{audit:?}");
}

#[tokio::test(start_paused = true)]
async fn a_row_with_an_item_that_neither_ledger_nor_table_names_only_lags() {
    let mut cast = with_one_item().await;
    let records = cast.put([item("b", 7)]);
    cast.delete(["b"]);
    assert_only_lag(&verify_during(&cast, records).await);
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_one_unknown_item_does_not_count_for_the_next() {
    let mut cast = with_one_item().await;
    let [first, second] = ["b", "c"].map(|id| cast.put([item(id, 7)]));
    cast.delete(["b", "c"]);
    let engine = cast.engine().await;
    let land_late = async {
        for records in [first, second] {
            cast.store.hold(is_entry);
            let (worker, started) = (cast.start(records).await, Instant::now());
            sleep_until(started + Duration::from_secs(6)).await;
            cast.store.land().await;
            worker.await.unwrap();
        }
    };
    let verify = async {
        sleep(Duration::from_secs(2)).await;
        engine.verify("v", Duration::ZERO).await.unwrap()
    };
    assert_only_lag(&tokio::join!(verify, land_late).0);
}

#[tokio::test(start_paused = true)]
async fn a_ranking_copy_that_lands_late_and_is_removed_again_was_not_missing() {
    let mut cast = Cast::new("CREATE VIEW v AS SELECT id, x FROM t ORDER BY x DESC");
    let insert = cast.put([item("a", 5)]);
    cast.store.hold(|write| write.address.pk == "v:top");
    let (worker, engine) = (cast.start(insert).await, cast.engine().await);
    let verify = tokio::spawn(async move { engine.verify("v", Duration::ZERO).await.unwrap() });
    let_them_run().await;
    let removal = cast.delete(["a"]);
    cast.store.pause(is_entry);
    let remover = cast.start(removal).await;
    cast.store.land().await;
    cast.store.resume();
    worker.await.unwrap();
    remover.await.unwrap();
    assert_only_lag(&verify.await.unwrap());
}

#[tokio::test(start_paused = true)]
async fn a_damaged_row_that_agrees_with_half_a_commit_is_still_repaired() {
    let mut cast = with_one_item().await;
    cast.store.lose(|write| write.address.space == Space::Rows).await;
    // The row is made anew with just this item's 5, while the ledger shows just the other's.
    let records = cast.put([item("b", 5)]);
    cast.store.hold(is_entry);
    let (worker, engine) = (cast.start(records).await, cast.engine().await);
    let repair = tokio::spawn(async move { engine.repair("v").await.unwrap() });
    let_them_run().await;
    cast.store.land().await;
    worker.await.unwrap();
    assert_eq!(repair.await.unwrap().unchecked, 0);
    assert_eq!(cast.column().await, ["10"]);
}
