//! An event with an old schema version is upcast before it is folded, and one with an unknown version is
//! refused.

use rowfold::{Event, Item, Shapes, Value};

use super::setup::by_stream;
use crate::support::assert_has;
use crate::support::words::{said, sentences, start_with_journal};

#[tokio::test]
async fn old_events_are_upcast_one_version_at_a_time_and_newer_ones_are_refused() {
    let suffix = |ending: &'static str| {
        move |data: Value| {
            let word = data.into_item().ok_or("no map")?.remove("word").ok_or("no word")?;
            if word.as_str() == Some("bad2") {
                Err("too bad".into())
            } else {
                Ok(Item::new().with("word", format!("{}{ending}", word.as_str().unwrap())).into())
            }
        }
    };
    let shapes =
        Shapes::new().event("Said", 3, "word").upcast("Said", 1, suffix("2")).upcast("Said", 2, suffix("3"));
    let at = |schema_version, mut event: Event| {
        event.schema_version = schema_version;
        event
    };
    let history = [said("a", 1, "x"), at(2, said("a", 2, "y")), at(3, said("a", 3, "z"))];
    let (engine, ..) = start_with_journal(by_stream().shapes(shapes), &history).await;
    // The first two come from the journal.
    engine.apply(history[2].clone()).await.into_result().unwrap();
    assert_eq!(sentences(&engine).await, ["x23y3z"]);
    assert_has(
        engine.apply(said("b", 1, "bad")).await.into_result().unwrap_err(),
        "lifting `Said` from schema version 2: too bad",
    );
    assert_has(
        engine.apply(at(4, said("c", 1, "x"))).await.into_result().unwrap_err(),
        "has schema version 4, and this code knows 3",
    );
}
