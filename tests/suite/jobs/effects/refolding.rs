//! Refolding an event never emits its effects again, and never swallows those of an event that is new.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rowfold::history::{Backfill, Backfilled};
use rowfold::journal::{Journal, MemoryJournal};
use rowfold::store::{Action, Expect, MemoryStore, Record, Space, Store, Write};
use rowfold::{Engine, Item};
use serde_json::json;

use super::setup::{MAILING_WORDS, MailingWords, apply, mailing_engine};
use crate::jobs::setup::{Postbox, all_jobs};
use crate::support::item;
use crate::support::probe::probe;
use crate::support::stores::on_every_store;
use crate::support::words::{said, sentences};

#[tokio::test]
async fn old_effects_never_repeat_and_an_event_during_a_rebuild_emits_once_on_dynamodb_and_other_stores() {
    on_every_store(async |store| {
        let postbox = Postbox::default();
        let journal = Arc::new(MemoryJournal::default());
        let live =
            Arc::new(mailing_engine(&postbox, store.clone()).journal(journal.clone()).start().await.unwrap());
        let events = [said("x", 1, "a"), said("x", 2, "b"), said("y", 1, "c")];
        journal.append(&events).await.unwrap();
        apply(&live, &events).await;
        assert_eq!(postbox.take().len(), 3);

        let rows = store.list(Space::Rows, "words", None).await.unwrap().items;
        let damage_rows = async |action: fn(&Record) -> Action| {
            for (address, row) in &rows {
                let write = Write { address: address.clone(), expect: Expect::Anything, action: action(row) };
                let _ = store.commit(&[write]).await.unwrap();
            }
        };
        damage_rows(|row| {
            Action::Put(Record { columns: item(json!({ "text": "?" })), ..row.clone() }.into())
        })
        .await;
        // The event arrives when the rebuild has read the journal, and is about to write.
        let is_first = Arc::new(AtomicBool::new(true));
        let captured = (live.clone(), journal.clone());
        let interrupted = probe(store.clone(), store.limits(), move |store, writes| {
            let is_first = is_first.clone();
            let (live, journal) = captured.clone();
            async move {
                if writes[0].address.space == Space::Rows && is_first.swap(false, Relaxed) {
                    journal.append(&[said("x", 3, "late")]).await?;
                    apply(&live, &[said("x", 3, "late")]).await;
                }
                store.commit(&writes).await
            }
        });
        let operator = mailing_engine(&postbox, interrupted)
            .journal(journal.clone())
            .cache_bytes(0)
            .start()
            .await
            .unwrap();
        assert!(operator.rebuild("words", None).await.unwrap().drifted > 0);
        assert_eq!(postbox.texts(), ["late"]);

        // Deleting the rows deletes their checkpoints too. Still no redelivery, repair or backfill may emit
        // again.
        damage_rows(|_| Action::Delete).await;
        apply(&operator, &events).await;
        damage_rows(|_| Action::Delete).await;
        assert_eq!(operator.repair("words").await.unwrap().unchecked, 0);
        damage_rows(|_| Action::Delete).await;
        assert_eq!(operator.backfill("words", &Backfill::default()).await.unwrap(), Backfilled::Complete);
        assert_eq!(sentences(&operator).await, ["ablate", "c"]);
        assert_eq!((postbox.texts(), all_jobs(&operator).await), (vec![], vec![]));
    })
    .await;
}

#[tokio::test]
async fn a_lost_checkpoint_swallows_no_effect_and_a_new_key_repeats_none() {
    let postbox = Postbox::default();
    let journal = Arc::new(MemoryJournal::default());
    let store = Arc::new(MemoryStore::new());
    let engine = mailing_engine(&postbox, store.clone())
        .journal(journal.clone())
        .cache_bytes(0)
        .start()
        .await
        .unwrap();
    let events = [said("x", 1, "a"), said("x", 2, "b"), said("x", 3, "c")];
    journal.append(&events[..2]).await.unwrap();
    apply(&engine, &events[..1]).await;
    let (address, row) = store.list(Space::Rows, "words", None).await.unwrap().items.remove(0);
    let by_hand = Record { meta: Item::new(), ..(*row).clone() };
    let write = Write { address, expect: Expect::Anything, action: Action::Put(by_hand.into()) };
    let _ = store.commit(&[write]).await.unwrap();
    assert!(!engine.apply(events[1].clone()).await.is_complete());
    assert_eq!(engine.repair("words").await.unwrap().unchecked, 0);
    assert_eq!(postbox.texts(), ["a", "b"]);

    let rekeyed =
        Engine::builder(postbox.app().fold(MailingWords { key_prefix: "new-", ..MAILING_WORDS }), store);
    journal.append(&events[2..]).await.unwrap();
    apply(&rekeyed.journal(journal).start().await.unwrap(), &events[2..]).await;
    assert_eq!(postbox.take().iter().map(|job| job.sequence).collect::<Vec<_>>(), [Some(3)]);
}
