//! A fold keyed by event may feed one row from many streams, or many rows from one stream, at a cost that
//! does not grow with history.

use rowfold::store::{Address, Space, Store};
use rowfold::{App, Event, Key};

use crate::support::words::{Said, Words, said, sentences, start_with_journal};

#[tokio::test]
async fn fifty_thousand_streams_share_one_small_row() {
    let (engine, store, _) =
        start_with_journal(App::new().fold(Words::<Event<Said>>(|_| Some(Key::single()))), &[]).await;
    for thousand in 0..50 {
        let batch = (0..1000).map(|n| said(thousand * 1000 + n, 1, if n == 0 { "x" } else { "" }));
        assert_eq!(engine.apply_batch(batch).await.counts().applied, 1000);
    }
    assert_eq!(engine.apply(said(0, 1, "x")).await.counts().duplicate, 1);
    assert_eq!(sentences(&engine).await, ["x".repeat(50)]);
    let row = store.get(&[Address::new(Space::Rows, "words", "#")]).await.unwrap().remove(0).unwrap();
    assert!(row.meta.to_string().len() < 200, "{}", row.meta);
}

#[tokio::test]
async fn a_new_row_for_each_event_rereads_no_history() {
    let history: Vec<_> = (1..=30).map(|version| said("a", version, "x")).collect();
    let row_per_event = Words::<Event<Said>>(|event| (event.version != 7).then(|| Key::new(event.version)));
    let (engine, ..) = start_with_journal(App::new().fold(row_per_event), &history).await;
    for event in history {
        assert_eq!(engine.apply(event).await.into_result().unwrap().gap_reads, 0);
    }
    assert_eq!(sentences(&engine).await, ["x"; 29]);
}
