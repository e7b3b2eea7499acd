//! Events are read from items in whatever layout the app declares. Other items, and edits of stored events,
//! are not folded.

use std::sync::Arc;

use rowfold::store::MemoryStore;
use rowfold::{DataEncoding, Engine, Item, Layout, Value};
use serde_json::json;

use super::setup::by_stream;
use crate::support::words::{said, sentences, start_with_journal};
use crate::support::{assert_has, inputs, item, record};

#[tokio::test]
async fn edits_of_stored_events_are_counted_and_other_items_are_ignored() {
    let (engine, ..) = start_with_journal(by_stream(), &[]).await;
    let event = Layout::default().write(&said("a", 1, "x"));
    let other = item(json!({ "pk": "snapshot#a", "sk": 1 }));
    let records = [
        record("t", "INSERT", 1, &event),
        record("t", "MODIFY", 2, &event),
        record("t", "REMOVE", 3, &event),
        record("t", "INSERT", 4, &other),
    ];
    let counts = engine.apply_batch(inputs(&records)).await.counts();
    assert_eq!((counts.applied, counts.edited_events, counts.ignored), (1, 2, 3));
}

#[tokio::test]
async fn events_are_read_in_any_layout() {
    let own = Layout::default()
        .partition_key("pk", "TALK#{id}")
        .only_kind("talk")
        .string_sort_key("sk", "E{version:4}")
        .first_version(0)
        .type_attribute("t");
    let json_text = json!({ "pk": "TALK#a", "sk": "E0000", "t": "Said", "body": r#"{"word":"x"}"# });
    let effect = json!({
        "pk": "$app#v1#talk#a", "sk": "$app#v1#talk.event_1#0000000001", "__edd_e__": "talk.event",
        "streamId": "a", "version": 1, "eventType": "Said", "data": { "word": "x" }, "timestamp": "2026-01-01T00:00:00Z",
    });
    let layouts = [
        (own.clone().data("body", DataEncoding::JsonText), item(json_text.clone())),
        (
            own.data("body", DataEncoding::JsonBytes),
            item(json_text).with("body", Value::Binary(br#"{"word":"x"}"#.into())),
        ),
        (Layout::effect_dynamodb("app", 1), item(effect)),
    ];
    for (layout, event) in layouts {
        let engine =
            Engine::builder(by_stream().layout(layout), Arc::new(MemoryStore::new())).start().await.unwrap();
        let neighbour = Item::new().with("pk", event.get("pk").unwrap().clone()).with("sk", "PROFILE");
        engine
            .apply_batch(inputs(&[record("t", "INSERT", 1, &event), record("t", "INSERT", 2, &neighbour)]))
            .await
            .into_result()
            .unwrap();
        assert_eq!(sentences(&engine).await, ["x"], "{event}");
    }
}

#[tokio::test]
async fn an_event_before_the_layouts_first_version_is_an_error() {
    let (engine, ..) = start_with_journal(by_stream(), &[]).await;
    let version_zero = Layout::default().write(&said("a", 0, "x"));
    let report = engine.apply_batch(inputs(&[record("t", "INSERT", 1, &version_zero)])).await;
    assert_has(report.into_result().unwrap_err(), "first version");
}

#[test]
fn a_layout_writes_the_version_to_the_sort_key_that_it_names() {
    let event = said("a", 7, "reject");
    assert_eq!(rowfold::Layout::default().number_sort_key("n").write(&event).get("n"), Some(&7.into()));
}
