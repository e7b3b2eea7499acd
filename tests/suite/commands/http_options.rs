//! The router's declared modes, waits, filters and description of itself.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rowfold::command::http::{Permission, Routes};
use rowfold::journal::{Journal, MemoryJournal, PostgresJournal};
use rowfold::store::MemoryStore;
use rowfold::{App, Engine, FoldSpec, Item};
use serde_json::{Value as Json, json};

use super::till::Till;
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::dynamo::serve;
use crate::support::http::{Answer, call};

/// Nothing feeds the projection `added`.
async fn server() -> SocketAddr {
    server_on(Arc::new(MemoryJournal::default())).await
}

async fn server_on(journal: Arc<dyn Journal>) -> SocketAddr {
    let app = App::new().tap_events(FoldSpec::new("added").events("talk", ["Added"]), |_| async { Ok(()) });
    let builder = Engine::builder(app, Arc::new(MemoryStore::new())).journal(journal).provision();
    let authorize = |_| async { Permission::Granted(Item::new().with("user", "ada")) };
    let routes = Routes::new(builder.start().await.unwrap().into(), Till::new(), authorize);
    let router = axum::Router::new()
        .nest("/tills", routes.patience(Duration::from_millis(20)).show_tags().openapi().into_router());
    serve(|listener| async { axum::serve(listener, router).await.unwrap() })
}

fn post(address: SocketAddr, path: &str, header: &str, body: Json) -> Answer {
    call(
        address,
        &format!("POST /tills/a/{path}"),
        &["Content-Type: application/json", header],
        &body.to_string(),
    )
}

#[tokio::test]
async fn commands_follow_their_modes_and_say_when_a_projection_is_behind() {
    let address = server().await;
    let answers = [
        ("correct", "Accept: */*", json!({ "total": 5 }), 428),
        ("tip?wait_for=adedd", "Accept: */*", json!({}), 400),
        ("correct?wait_for=added", "If-None-Match: *", json!({ "total": 5 }), 200),
        ("tip?wait_for=added", "Accept: */*", json!({}), 202),
        ("sell", "Idempotency-Key: k", json!({ "product": "offline" }), 503),
    ];
    for (path, header, body, status) in answers {
        let answer = post(address, path, header, body);
        assert_eq!(answer.status, status, "{path}: {}", answer.text);
        assert!(!answer.text.contains("catalogue"));
    }
    let get = |path: &str| call(address, &format!("GET /tills/a{path}"), &[], "");
    assert_eq!(get("").json(), json!({ "state": 7, "version": 2 }));
    assert_eq!(get("?version=1").json(), json!({ "state": 5, "version": 1 }));

    let types = |query: &str| {
        let page = get(&format!("/events?{query}")).json();
        Vec::from_iter(page["events"].as_array().unwrap().iter().map(|event| event["type"].as_str().unwrap()))
            .join(" ")
    };
    assert_eq!(
        [types("order=desc"), types("type=Set,Other"), types("order=desc&after=2")],
        ["Added Set", "Set", "Set"]
    );
    assert_eq!([types("from=2020-01-01T00:00:00Z"), types("before=2020-01-01T00:00:00Z")], ["Set Added", ""]);
    assert_eq!(get("/events").json()["events"][0]["meta"], json!({ "tags": { "user": "ada" } }));
    for (path, cause) in
        [("?version=3", "only at version 2"), ("/events?from=noon", "`from`"), ("/events?order=up", "order")]
    {
        assert_eq!(get(path).status, 400);
        assert_has(get(path).text, cause);
    }
}

// The pool's connections run on this runtime, which the blocking calls would otherwise hold up.
#[tokio::test(flavor = "multi_thread")]
async fn an_answer_has_its_position_in_a_postgres_journal() {
    let cluster = Cluster::start();
    let address = server_on(Arc::new(PostgresJournal::new(cluster.postgres(), &App::new()))).await;
    let positions =
        [(); 2].map(|()| post(address, "tip", "Accept: */*", json!({})).json()["position"].to_string());
    assert_eq!(cluster.sql("SELECT position FROM rowfold_events ORDER BY version").await, positions);
}

#[tokio::test]
async fn the_description_has_each_command_and_what_its_answer_holds() {
    let address = server().await;
    let description = call(address, "GET /tills/openapi.json", &[], "").json();
    assert_eq!(
        (&description["openapi"], &description["servers"]),
        (&json!("3.1.0"), &json!([{ "url": "/tills" }]))
    );
    let keys = |object: &Json| Vec::from_iter(object.as_object().unwrap().keys().cloned());
    let paths = ["", "/Close", "/Correct", "/Interrupt", "/Sell", "/Tip", "/events"]
        .map(|path| format!("/{{id}}{path}"));
    assert_eq!(keys(&description["paths"]), paths);

    let schema = |of: &Json| of["content"]["application/json"]["schema"].clone();
    let sell = &description["paths"]["/{id}/Sell"]["post"];
    let body = json!({ "type": "object", "properties": { "product": { "type": "string" } }, "required": ["product"] });
    assert_eq!(schema(&sell["requestBody"]), body);
    let answer = post(address, "Sell", "Accept: */*", json!({ "product": "tea" })).json();
    assert_eq!(json!(keys(&answer)), schema(&sell["responses"]["200"])["required"]);
    assert_eq!(
        keys(&answer["events"][0]),
        keys(&description["components"]["schemas"]["rowfold.Event"]["properties"])
    );
}
