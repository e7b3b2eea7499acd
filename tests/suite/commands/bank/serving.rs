//! The bank checks its token and its commands, and serves the same routes on a socket and on Lambda.

use serde_json::json;

use super::setup::{HEADERS, open, post};
use crate::support::http::call;
use crate::support::program::Project;
use crate::support::runtime::Function;
use crate::support::{assert_has, balance};

fn on_sqlite() -> Project {
    Project::bank().with("ROWFOLD_STORE", "sqlite:bank.db").with("ROWFOLD_EVENTS", "sqlite:bank.db")
}

#[test]
fn the_bank_is_closed_without_its_token_and_refuses_bad_commands() {
    let project = on_sqlite();
    assert_has(project.run("--port 0").exits(2).stderr, "set BANK_TOKEN");
    let (_bank, address) = open(&project);
    assert!(address.ip().is_loopback());
    assert_eq!(call(address, "GET /accounts/a", &["Authorization: Bearer secre"], "").status, 401);
    let answers = [
        ("a/deposit", json!({ "amount": 0.1 }), 200),
        ("a/deposit", json!({ "amount": 0.2 }), 200),
        ("a/deposit", json!({ "amount": -1 }), 422),
        ("a/deposit", json!({ "amount": 1e30 }), 422),
        ("a/deposit", json!({}), 422),
        ("a/withdraw", json!({ "amount": 1 }), 422),
        ("a/transfer", json!({ "amount": 0.1, "to": "a" }), 422),
    ];
    for (path, body, status) in answers {
        assert_eq!(post(address, path, "Accept: */*", &body).status, status, "{body}");
    }
    assert_eq!(post(address, "a/withdraw", "If-Match: \"1\"", &json!({ "amount": 0.1 })).status, 412);
    assert_eq!(
        call(address, "GET /accounts/a", &HEADERS, "").text,
        r#"{"state":{"balance":0.3},"version":2}"#
    );
}

#[test]
fn the_bank_waits_for_its_projection_and_describes_itself() {
    let project = on_sqlite();
    let (_bank, address) = open(&project);
    assert_eq!(
        post(address, "a/deposit?wait_for=balance", "Accept: */*", &json!({ "amount": 5 })).status,
        200
    );
    assert_eq!(project.rows("balance"), [balance("a", 5, 1)]);
    let description = call(address, "GET /accounts/openapi.json", &[], "").json();
    let body = &description["paths"]["/{id}/Transfer"]["post"]["requestBody"]["content"]["application/json"]
        ["schema"];
    assert_eq!(body["properties"], json!({ "amount": { "type": "number" }, "to": { "type": "string" } }));
    assert_eq!(description["components"]["schemas"]["State"]["required"], json!(["balance"]));
}

#[test]
fn the_same_router_runs_on_lambda() {
    let project = on_sqlite().with("BANK_TOKEN", "secret");
    project.ok("init");
    let function = Function::start(&project, "examples/bank");
    let path = "/accounts/a/deposit";
    let event = json!({
        "version": "2.0", "routeKey": "$default", "rawPath": path, "rawQueryString": "", "isBase64Encoded": false,
        "headers": { "authorization": "Bearer secret", "content-type": "application/json" },
        "requestContext": { "http": { "method": "POST", "path": path }, "stage": "$default", "timeEpoch": 0 },
        "body": r#"{"amount": 5}"#,
    });
    let reply = function.invoke(&event).unwrap();
    assert_eq!((&reply["statusCode"], &reply["headers"]["etag"]), (&json!(200), &json!("\"1\"")), "{reply}");
    assert_eq!(project.rows("balance"), [balance("a", 5, 1)]);
}
