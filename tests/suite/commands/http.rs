//! The router maps versions, command ids and errors to their HTTP forms. These tests reach it over a real
//! socket.

use std::net::SocketAddr;
use std::sync::Arc;

use rowfold::command::http::{Access, Permission, Routes};
use rowfold::{App, Item};
use serde_json::json;

use super::setup::{FaultyJournal, in_memory};
use super::talker::Talker;
use crate::support::dynamo::serve;
use crate::support::http::{Answer, call};

const JSON: &str = "Content-Type: application/json; charset=utf-8";

/// Serves a [`Talker`]. Only the user `ada` is let in, and she may send any command but `Measure`.
async fn server() -> (SocketAddr, Arc<FaultyJournal>) {
    let (engine, journal) = in_memory(App::new()).await;
    let authorize = |Access { request, command, .. }| async move {
        match request.headers.get("user") {
            None => Permission::Unauthenticated,
            Some(user) if user != "ada" || command.as_deref() == Some("Measure") => Permission::Forbidden,
            Some(_) => Permission::Granted(Item::new().with("user", "ada")),
        }
    };
    let routes = Routes::new(engine.into(), Talker::new(), authorize).body_limit(100);
    let router = axum::Router::new().nest("/talks", routes.into_router());
    (serve(|listener| async { axum::serve(listener, router).await.unwrap() }), journal)
}

fn say(address: SocketAddr, words: &str, headers: &[&str]) -> Answer {
    call(
        address,
        "POST /talks/a%2Fb/say",
        &[&["User: ada", JSON], headers].concat(),
        &json!({ "words": words }).to_string(),
    )
}

#[tokio::test]
async fn versions_are_etags_and_idempotency_keys_are_command_ids() {
    let (address, journal) = server().await;
    let get = |path: &str| call(address, &format!("GET /talks/a%2Fb{path}"), &["User: ada"], "");
    assert_eq!(
        (get("").json(), get("").header("ETag")),
        (json!({ "state": "", "version": 0 }), Some("\"0\""))
    );
    let headers = ["If-Match: \"0\"", "Idempotency-Key: \"k\"", "X-Correlation-Id: trip"];
    let first = say(address, "1 2 3", &headers);
    let again = say(address, "1 2 3", &headers);
    assert_eq!(
        (first.status, first.header("ETag"), first.header("Idempotent-Replayed")),
        (200, Some("\"3\""), None)
    );
    assert_eq!((again.json(), again.header("Idempotent-Replayed")), (first.json(), Some("true")));
    assert_eq!(
        (&first.json()["state"], &first.json()["events"][2]["correlation_id"]),
        (&json!("123"), &json!("trip"))
    );
    let stored =
        rowfold::journal::Journal::read(&*journal, &"talk#a/b".parse().unwrap(), 1..=1, 1).await.unwrap();
    assert_eq!(stored[0].onward_trace().tags, Item::new().with("user", "ada"));

    let start = get("/events?limit=2").json();
    let rest = get("/events?limit=2&after=2").json();
    assert_eq!((&start["next"], &rest["next"]), (&json!(2), &json!(null)));
    assert_eq!(json!([start["events"][0], start["events"][1], rest["events"][0]]), first.json()["events"]);
    assert_eq!(get("/events?after=18446744073709551615").json(), json!({ "events": [], "next": null }));
}

#[tokio::test]
async fn every_error_is_a_problem_document_with_its_status_and_appends_nothing() {
    let (address, journal) = server().await;
    let ada = |line, body| call(address, line, &["User: ada", JSON], body);
    assert_eq!(say(address, "1", &["Idempotency-Key: k"]).status, 200);
    assert_eq!(ada("POST /talks/over/say", r#"{"words": "."}"#).status, 200);
    let mut answers = vec![
        (401, call(address, "GET /talks/a", &[], "")),
        (401, call(address, "GET /talks/a/events", &[], "")),
        (401, call(address, "POST /talks/a/unknown", &[], "")),
        (403, call(address, "GET /talks/a", &["User: eve"], "")),
        (403, ada("POST /talks/a/MEASURE", "")),
        (404, ada("POST /talks/a/unknown", "")),
        (404, ada("GET /talks/a/say", "")),
        (404, ada("GET /talks/a/b/c", "")),
        (405, ada("DELETE /talks/a", "")),
        (400, ada("GET /talks/%ff", "")),
        (400, ada("GET /talks/a/events?limit=0", "")),
        (400, ada("GET /talks/a/events?after=-1", "")),
        (400, ada("POST /talks/a/say", "{")),
        (400, say(address, "2", &["If-Match: W/\"1\""])),
        (400, say(address, "2", &["If-Match: \"1\"", "If-Match: \"2\""])),
        (400, say(address, "2", &["Idempotency-Key: "])),
        (412, say(address, "2", &["If-Match: \"0\""])),
        (412, say(address, "2", &["If-None-Match: *"])),
        (413, say(address, &"2".repeat(100), &[])),
        (415, call(address, "POST /talks/a/say", &["User: ada", "Content-Type: text/plain"], "{}")),
        (422, ada("POST /talks/a/say", r#"{"words": 2}"#)),
        (422, ada("POST /talks/over/say", r#"{"words": "2"}"#)),
        (422, say(address, "2", &["Idempotency-Key: k"])),
        (500, say(address, "2 panic", &[])),
    ];
    journal.rivals("a/b", 11);
    answers.push((409, say(address, "2", &[])));
    for (index, (status, answer)) in answers.iter().enumerate() {
        assert_eq!(
            (answer.status, answer.header("Content-Type")),
            (*status, Some("application/problem+json")),
            "{index}: {}",
            answer.text
        );
        assert!(answer.json()["status"] == *status && !answer.text.contains("panic"));
    }
    assert_eq!(ada("GET /talks/a%2Fb", "").json()["state"], "1xxxxxxxxxxx");
}

#[tokio::test]
async fn a_repeat_is_recognised_by_its_body_and_only_a_request_with_a_key_is_told_to_retry() {
    let (address, journal) = server().await;
    let roll =
        || call(address, "POST /talks/a/roll", &["User: ada", JSON, "Idempotency-Key: k"], "{}").json();
    let first = roll();
    assert_eq!((&first["version"], &roll()), (&json!(1), &first));
    assert_eq!(
        call(address, "POST /talks/a/say", &["User: ada", JSON, "Idempotency-Key: j"], r#"{"words":"1"}"#)
            .status,
        200
    );
    let other_spelling = r#"{"words": "1", "unknown": true}"#;
    assert_eq!(
        call(address, "POST /talks/a/say", &["User: ada", JSON, "Idempotency-Key: j"], other_spelling).json()
            ["version"],
        2
    );
    journal.is_down.store(true, std::sync::atomic::Ordering::Relaxed);
    let keyed = say(address, "1", &["Idempotency-Key: k"]);
    let bare = say(address, "1", &[]);
    assert_eq!((keyed.status, keyed.header("Retry-After")), (503, Some("1")));
    assert_eq!((bare.status, bare.header("Retry-After")), (500, None));
}

#[tokio::test]
async fn readers_are_not_told_who_has_asked() {
    let (address, _) = server().await;
    assert_eq!(say(address, "1", &[]).json()["events"][0]["meta"], json!({}));
    assert!(!call(address, "GET /talks/a%2Fb/events", &["User: ada"], "").text.contains("ada\""));
}
