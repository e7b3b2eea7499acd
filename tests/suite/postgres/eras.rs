//! Changing an event's shape needs an upcaster and starts a new era of the journal. Code with the old shape
//! can then read, but not write.

use rowfold::journal::{Journal, PostgresJournal};
use rowfold::{App, ErrorKind, Event, Item, Shapes};

use super::setup::{logged, start, words_and_log};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::words::{sentences, talk};

fn letters() -> Shapes {
    Shapes::new().event("Said", 1, "letter: string")
}

fn words() -> Shapes {
    let rename = |data: rowfold::Value| {
        Ok(Item::new().with("word", data.into_item().and_then(|mut data| data.remove("letter"))).into())
    };
    Shapes::new().event("Said", 2, "word: string").upcast("Said", 1, rename)
}

fn event(version: u64, schema_version: u32, field: &str, text: &str) -> [Event; 1] {
    let mut event = Event::new(talk("a"), version, "Said", Item::new().with(field, text));
    event.schema_version = schema_version;
    [event]
}

#[tokio::test]
async fn a_changed_shape_with_an_upcaster_starts_an_era_and_makes_older_code_read_only() {
    let cluster = Cluster::start();
    let open = async |shapes| PostgresJournal::open(cluster.postgres(), &App::new().shapes(shapes)).await;
    let old = open(letters()).await.unwrap();
    // Neither a new event type nor different spacing counts as a changed shape.
    open(Shapes::new().event("Said", 1, "letter:string").event("Sung", 1, "")).await.unwrap();
    old.append(&event(1, 1, "letter", "x")).await.unwrap();

    for (shapes, advice) in [
        (Shapes::new().event("Said", 1, "word: string"), "declare it at schema version 2, with an upcaster"),
        (Shapes::new().event("Said", 2, "word: string"), "add an upcaster from schema version 1"),
    ] {
        assert_has(open(shapes).await.err().unwrap(), advice);
    }
    let (new, twin) = tokio::try_join!(open(words()), open(words())).unwrap();
    assert_eq!(new.append(&event(1, 2, "word", "y")).await.unwrap_err().kind(), ErrorKind::WrongVersion);
    assert_has(new.append(&event(2, 1, "word", "y")).await.unwrap_err(), "declared at schema version 2");
    twin.append(&event(2, 2, "word", "y")).await.unwrap();

    for old in [old, open(letters()).await.unwrap(), open(Shapes::new()).await.unwrap()] {
        assert_has(old.rewrite(&event(1, 1, "letter", "z")).await.unwrap_err(), "it can only read");
        assert_has(old.append(&event(3, 1, "letter", "z")).await.unwrap_err(), "it can only read");
        assert_eq!(old.read(&talk("a"), 1..=9, 9).await.unwrap().len(), 2);
    }
    assert_eq!(
        cluster.sql("SELECT tableoid::regclass FROM rowfold_events ORDER BY version").await,
        ["rowfold_era_1", "rowfold_era_2"]
    );
    let engine = start(&cluster, words_and_log(&cluster).shapes(words())).await;
    let _ = engine.lanes().unwrap().catch_up().await.unwrap();
    assert_eq!((sentences(&engine).await, logged(&cluster).await), (vec!["xy".into()], "xy".into()));
}
