//! A worker stalls between its reads and its commit, while others deal with the same item and it is forgotten.

use rowfold::command::Request;
use rowfold::store::Write;
use rowfold::{Input, Item};
use tokio::task::JoinHandle;

use super::cast::{Cast, let_them_run};
use super::is_entry;
use crate::stored_state::{Diary, Order};

const SUM: &str = "CREATE VIEW v AS SELECT coalesce(sum(x), 0) AS x FROM t";
const COPIES: &str = "CREATE VIEW v AS SELECT id, x FROM t";

fn item() -> Item {
    Item::new().with("id", "ann").with("x", 5)
}

async fn forget(cast: &Cast) {
    cast.engine().await.forget_items("t", &[item()]).await.unwrap();
}

/// Another worker has taken the insert too, and then the item's removal.
async fn with_a_stalled_insert() -> (Cast, JoinHandle<()>, Vec<Input>) {
    let mut cast = Cast::new(COPIES);
    let (insert, removal) = (cast.put([item()]), cast.delete(["ann"]));
    cast.store.pause(is_entry);
    let stalled = cast.start(insert.clone()).await;
    cast.deliver([insert.clone(), removal].concat()).await;
    (cast, stalled, insert)
}

#[tokio::test(start_paused = true)]
async fn a_worker_that_brings_a_forgotten_item_back_takes_it_out_again() {
    let (cast, stalled, _) = with_a_stalled_insert().await;
    forget(&cast).await;
    cast.store.resume();
    stalled.await.unwrap();
    assert_eq!(cast.column().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_redelivery_takes_out_what_a_dead_worker_has_brought_back() {
    let (cast, stalled, insert) = with_a_stalled_insert().await;
    forget(&cast).await;
    cast.store.hold(is_entry);
    cast.store.resume();
    let_them_run().await;
    stalled.abort();
    cast.store.land().await;
    assert_eq!(cast.column().await, ["5"]);
    cast.deliver(insert).await;
    assert_eq!(cast.column().await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_on_its_way_fails_before_the_entry_is_forgotten() {
    let (cast, _stalled, _) = with_a_stalled_insert().await;
    let late_commit = async {
        let_them_run().await;
        cast.store.resume();
    };
    tokio::join!(forget(&cast), late_commit);
    let_them_run().await;
    assert_eq!(cast.engine().await.forget_items("t", &[item()]).await.unwrap().known, 0);
}

/// The two commits write different records, so only a test of the other record makes them meet.
async fn race_for_a_forgotten_item(pauses_the_insert: bool) {
    let mut cast = Cast::new(SUM);
    forget(&cast).await;
    let insert = cast.put([item()]);
    let writes_the_entry =
        |write: &Write| is_entry(write) && matches!(write.action, rowfold::store::Action::Put(_));
    cast.store.pause(writes_the_entry);
    let inserter = cast.start(insert).await;
    let (removal, remover) = (cast.delete(["ann"]), cast.engine().await);
    if pauses_the_insert {
        cast.deliver(removal).await;
        cast.store.resume();
    } else {
        // The insert lands within a round trip, and so between the removal's reads and its commit.
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        cast.store.resume();
        remover.apply_batch(removal).await.into_result().unwrap();
    }
    inserter.await.unwrap();
    assert_eq!(cast.column().await, ["0"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_item_under_a_forgotten_key_is_not_kept_past_its_removal() {
    race_for_a_forgotten_item(true).await;
    race_for_a_forgotten_item(false).await;
}

#[tokio::test(start_paused = true)]
async fn a_receipt_that_lands_late_is_forgotten_with_its_state() {
    let cast = Cast::new(SUM);
    let (engine, request) = (cast.engine().await, Request::new("a", Order::Write("secret".into())).id("one"));
    cast.store.hold(|write| write.address.pk.starts_with("receipt#"));
    let forget = async {
        let_them_run().await;
        engine.forget(&"diary#a".parse().unwrap()).await.unwrap();
    };
    let land = async {
        tokio::time::sleep(std::time::Duration::from_secs(6)).await;
        cast.store.land().await;
    };
    tokio::join!(engine.execute(&Diary, request.clone()), forget, land).0.unwrap();
    assert_eq!(engine.execute(&Diary, request).await.unwrap().state, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_rebase_commits_no_decision_from_before_a_forget() {
    let cast = Cast::new(SUM);
    let engine = cast.engine().await;
    engine.execute(&Diary, Request::new("a", Order::Write("secret".into()))).await.unwrap();
    cast.store.pause(|write| write.address.pk.starts_with("receipt#"));
    let forget = async {
        let_them_run().await;
        engine.forget(&"diary#a".parse().unwrap()).await.unwrap();
        engine.execute(&Diary, Request::new("a", Order::Write("new".into()))).await.unwrap();
        cast.store.resume();
    };
    let (copied, ()) = tokio::join!(engine.execute(&Diary, Request::new("a", Order::Copy).rebase()), forget);
    assert_eq!(copied.unwrap().events[0].data.to_string(), r#"["new"]"#);
}
