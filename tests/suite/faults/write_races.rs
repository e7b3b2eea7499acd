//! A writer that loses a race reloads and tries again. If it never wins, it reports contention and not
//! poison.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rowfold::store::{Commit, Limits, MemoryStore, SqliteStore, Store};
use rowfold::{App, ErrorKind};
use tokio::sync::Notify;

use super::setup::start_parking;
use crate::support::assert_has;
use crate::support::dynamo::Dynamo;
use crate::support::probe::probe;
use crate::support::words::{Words, said, sentences};

/// Pauses one writer between its read and its commit while another overtakes it. The paused writer must meet
/// a conflict, reload, and find its event already applied.
pub async fn assert_a_stale_writer_refolds(store: Arc<dyn Store>) {
    store.provision().await.unwrap();
    let has_read = Arc::new(Notify::new());
    let may_write = Arc::new(Notify::new());
    let commits = AtomicUsize::new(0);
    let gates = (has_read.clone(), may_write.clone());
    let fast = start_parking(App::new().fold(Words::BY_STREAM), store.clone()).await;
    fast.apply(said("a", 1, "x")).await.into_result().unwrap();
    let paused = probe(store.clone(), store.limits(), move |store, writes| {
        let is_first = commits.fetch_add(1, SeqCst) == 0;
        let (has_read, may_write) = gates.clone();
        async move {
            if is_first {
                has_read.notify_one();
                may_write.notified().await;
            }
            store.commit(&writes).await
        }
    });
    let slow = start_parking(App::new().fold(Words::BY_STREAM), paused).await;
    let overtake = async {
        has_read.notified().await;
        fast.apply_batch([said("a", 2, "y"), said("a", 3, "z")]).await.into_result().unwrap();
        may_write.notify_one();
    };
    let (report, ()) = tokio::join!(slow.apply(said("a", 2, "y")), overtake);
    let counts = report.counts();
    assert_eq!((counts.conflicts, counts.duplicate), (1, 1));
    assert_eq!(sentences(&fast).await, ["xyz"]);
}

#[tokio::test]
async fn a_stale_writer_refolds_in_memory_on_sqlite_and_on_dynamodb() {
    let folder = tempfile::tempdir().unwrap();
    assert_a_stale_writer_refolds(Arc::new(MemoryStore::new())).await;
    assert_a_stale_writer_refolds(Arc::new(SqliteStore::open(folder.path().join("rows.db")).unwrap())).await;
    assert_a_stale_writer_refolds(Dynamo::start().store().await).await;
}

#[tokio::test(start_paused = true)]
async fn a_race_that_is_always_lost_is_reported_as_contention_and_is_never_parked() {
    let losing = probe(Arc::new(MemoryStore::new()), Limits::DYNAMODB, |_, _| async {
        Ok(Commit::Conflict(Vec::new()))
    });
    let report =
        start_parking(App::new().fold(Words::BY_STREAM), losing).await.apply(said("a", 1, "x")).await;
    let error = report.into_result().unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Contended);
    assert_has(error, "`words#a`");
}
