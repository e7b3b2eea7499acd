//! A snapshot saves replaying the events before it. It is not used once the journal or the aggregate has
//! changed under it.

use std::sync::Arc;

use rowfold::journal::{Journal, MemoryJournal};
use rowfold::store::{MemoryStore, Space, Store};
use rowfold::{App, Engine, Event, Item};

use super::talker::{Talker, say};
use crate::support::words::{said, talk};

#[tokio::test]
async fn a_snapshot_is_used_only_while_it_matches_the_journal_and_the_aggregate() {
    let store = Arc::new(MemoryStore::new());
    let talker = Talker::with(|spec| spec.snapshot_every(10));
    let start = async |word| {
        let journal = Arc::new(MemoryJournal::default());
        journal.append(&(1..=25).map(|version| said("a", version, word)).collect::<Vec<_>>()).await.unwrap();
        let app = App::new().erase(|event: &mut Event| event.data = Item::new().with("word", "_").into());
        Engine::builder(app, store.clone()).journal(journal).start().await.unwrap()
    };
    // Gives the state, and how many events were replayed to load it.
    let load = async |engine: &Engine, talker: &Talker| {
        talker.calls();
        (engine.load(talker, "a").await.unwrap().state, talker.count("evolve"))
    };
    let engine = start("x").await;
    assert_eq!(load(&engine, &talker).await, ("x".repeat(25), 25));
    engine.execute(&talker, say("a", "y z")).await.unwrap();
    assert_eq!(load(&engine, &talker).await, ("x".repeat(25) + "yz", 2));
    // The snapshot must not be used with another journal, as after a restore, or with another revision.
    let engine = start("o").await;
    assert_eq!(load(&engine, &talker).await, ("o".repeat(25), 25));
    assert_eq!(load(&engine, &Talker::with(|spec| spec.snapshot_every(10).revision(2))).await.1, 25);

    engine.forget(&talk("a")).await.unwrap();
    assert_eq!(load(&engine, &talker).await.0, "_".repeat(25));
    assert!(store.list(Space::State, "snapshots", None).await.unwrap().items.is_empty());
}
