//! An audit must not take half of a commit for damage.

use std::time::Duration;

use rowfold::history::Audit;
use rowfold::store::Space;
use rowfold::{Input, Item};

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
    let audit = verify_during(&cast, records).await;
    assert!(audit.findings.iter().all(|finding| finding.cause == rowfold::history::Cause::Lag), "{audit:?}");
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
