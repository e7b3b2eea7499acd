//! Checkpoints of removed rows, outbox sequences and receipts go only when asked, and only once they are old.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::{Vacuum, Vacuumed};
use rowfold::journal::{Journal, MemoryJournal};
use rowfold::store::{MemoryStore, Space};
use rowfold::{App, Effect, Engine};
use serde_json::json;

use crate::commands::talker::{Posted, Talker, say};
use crate::jobs::effects::setup::Stocks;
use crate::jobs::setup::Postbox;
use crate::jobs::workers::setup::{Clock, HOUR, mail};
use crate::support::stores::on_every_store;
use crate::support::words::{Words, said, sentences};
use crate::support::{inputs, item, record};

async fn vacuum_after(
    hours: i64,
    clock: &Clock,
    engine: &Engine,
    kind: fn(Vacuum, Duration) -> Vacuum,
) -> Vacuumed {
    clock.pass(hours * 3600);
    let age = 2 * HOUR;
    engine.vacuum(&kind(Vacuum::default(), age)).await.unwrap()
}

#[tokio::test]
async fn a_removed_rows_checkpoint_goes_once_its_stream_has_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let (clock, journal) = (Clock::default(), Arc::new(MemoryJournal::default()));
        let builder = clock.builder(App::new().fold(Words::BY_STREAM), store.clone());
        let engine = builder.journal(journal.clone()).start().await.unwrap();
        let story = |id| [said(id, 1, "x"), said(id, 2, "remove")];
        journal.append(&story("journalled")).await.unwrap();
        let events =
            ["journalled", "gone", "revived"].into_iter().flat_map(story).chain([said("live", 1, "y")]);
        engine.apply_batch(events).await.into_result().unwrap();
        assert_eq!(
            vacuum_after(9, &clock, &engine, Vacuum::checkpoints).await.checkpoints,
            0,
            "it only dates them"
        );
        engine
            .apply_batch([said("revived", 3, "z"), said("revived", 4, "remove")])
            .await
            .into_result()
            .unwrap();
        assert_eq!(vacuum_after(1, &clock, &engine, Vacuum::checkpoints).await.checkpoints, 0);
        assert_eq!(vacuum_after(1, &clock, &engine, Vacuum::checkpoints).await.checkpoints, 1);
        let mut left = Vec::from_iter(
            store
                .list(Space::Rows, "words", None)
                .await
                .unwrap()
                .items
                .into_iter()
                .map(|(address, _)| address.pk),
        );
        left.sort();
        assert_eq!(left, ["words#journalled", "words#live", "words#revived"]);
        assert_eq!(sentences(&engine).await, ["y"]);
    })
    .await;
}

#[tokio::test]
async fn a_sequence_stays_while_its_row_or_its_jobs_do() {
    let (clock, store, postbox) = (Clock::default(), Arc::new(MemoryStore::new()), Postbox::default());
    let worker = clock.builder(postbox.app().view(Stocks), store.clone()).start().await.unwrap();
    let unhandled = clock.builder(App::new().view(Stocks), store).start().await.unwrap();
    let change = |name, sequence| {
        inputs(&[record("shelves", name, sequence, &item(json!({ "id": "a", "count": 5 })))])
    };
    let removed_in_time = async || {
        vacuum_after(3, &clock, &worker, Vacuum::sequences).await.sequences
            + vacuum_after(3, &clock, &worker, Vacuum::sequences).await.sequences
    };
    worker.apply_batch(change("INSERT", 1)).await.into_result().unwrap();
    assert_eq!(removed_in_time().await, 0);
    unhandled.apply_batch(change("REMOVE", 2)).await.into_result().unwrap();
    assert_eq!(removed_in_time().await, 0);
    worker.work_until_idle().await;
    assert_eq!(removed_in_time().await, 1);
    worker.apply_batch(change("INSERT", 3)).await.into_result().unwrap();
    assert_eq!(Vec::from_iter(postbox.take().iter().map(|job| job.sequence.unwrap())), [1, 2, 1]);
}

#[tokio::test]
async fn an_id_counts_as_new_once_its_receipt_has_gone() {
    let (clock, postbox) = (Clock::default(), Postbox::default());
    let engine = clock.builder(postbox.app(), Arc::new(MemoryStore::new())).start().await.unwrap();
    let talker = Talker::with(|spec| spec.state_stored(Posted::KIND));
    let mut versions = Vec::new();
    for (hours, removed) in [(0, 0), (1, 0), (1, 2)] {
        assert_eq!(vacuum_after(hours, &clock, &engine, Vacuum::receipts).await.receipts, removed);
        engine.enqueue(mail(versions.len()).id("one").unwrap()).await.unwrap();
        versions.push(engine.execute(&talker, say("a", "x").id("one")).await.unwrap().version);
        engine.work_until_idle().await;
    }
    assert_eq!((postbox.texts(), versions), (vec!["0".to_owned(), "2".into()], vec![1, 1, 2]));
}
