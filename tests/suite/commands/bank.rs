//! The example, as its built program: HTTP, the journal, a projection and an effect.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::http::{Answer, call, send};
use crate::support::program::{Project, Running, eventually};
use crate::support::proxy::{proxy, refusal};
use crate::support::runtime::Function;

const ACCOUNTS: [&str; 5] = ["a", "b", "c", "d", "e"];
const HEADERS: [&str; 2] = ["Authorization: Bearer secret", "Content-Type: application/json"];

fn open(project: &Project) -> (Running, SocketAddr) {
    let [out, log] = ["statements", "log"].map(|name| File::create(project.path(name)).unwrap());
    let bank =
        Running(project.cli("--port 0").env("BANK_TOKEN", "secret").stdout(out).stderr(log).spawn().unwrap());
    let address = || {
        let log = std::fs::read_to_string(project.path("log")).unwrap();
        assert!(!log.contains("error:"), "{log}");
        log.split_once("listening on http://")?.1.split_once('\n')?.0.parse::<SocketAddr>().ok()
    };
    eventually(|| address().is_some());
    (bank, address().unwrap())
}

fn post(address: SocketAddr, path: &str, header: &str, body: &Json) -> Answer {
    call(address, &format!("POST /accounts/{path}"), &[HEADERS[0], HEADERS[1], header], &body.to_string())
}

/// Transfers, each sent until it is answered. Gives the key and the amounts of those that were accepted.
fn client(address: SocketAddr, seed: u64) -> Vec<(String, [(&'static str, i64); 2])> {
    let (mut dice, mut accepted) = (fastrand::Rng::with_seed(seed), Vec::new());
    for nth in 0..8 {
        let (from, amount, key) = (dice.usize(..5), dice.i64(1..=70), format!("{seed}-{nth}"));
        let (from, to) = (ACCOUNTS[from], ACCOUNTS[(from + dice.usize(1..5)) % 5]);
        let (path, header, body) = (
            format!("{from}/transfer"),
            format!("Idempotency-Key: {key}"),
            json!({ "amount": amount, "to": to }),
        );
        // A reply is lost after the command has ended, or the client hangs up in the middle of it.
        let mut is_accepted = dice.bool() && post(address, &path, &header, &body).status == 200;
        let hangs_up = dice.bool();
        if hangs_up {
            let _socket = send(
                address,
                &format!("POST /accounts/{path}"),
                &[HEADERS[0], HEADERS[1], &header],
                &body.to_string(),
            );
            std::thread::sleep(Duration::from_millis(dice.u64(..60)));
        }
        loop {
            match post(address, &path, &header, &body) {
                Answer { status: 409 | 503, .. } => continue,
                Answer { status: 200, .. } => is_accepted = true,
                answer => assert!(answer.status == 422 && !is_accepted, "{}", answer.text),
            }
            break;
        }
        // The copy that was hung up on may outlive a refusal, and find the money there after all.
        if is_accepted || hangs_up {
            accepted
                .push((if is_accepted { key } else { format!("{key}?") }, [(from, -amount), (to, amount)]));
        }
    }
    accepted
}

fn sixteen_clients_keep_the_books(project: &Project) {
    let (_bank, address) = open(project);
    let get = |path: &str| call(address, &format!("GET /accounts/{path}"), &HEADERS, "").json();
    for account in ACCOUNTS {
        let deposit = || {
            post(
                address,
                &format!("{account}/deposit"),
                "Idempotency-Key: opening",
                &json!({ "amount": 100 }),
            )
        };
        eventually(|| deposit().status == 200);
    }
    let clients: Vec<_> = (0..16).map(|seed| std::thread::spawn(move || client(address, seed))).collect();
    let sent: BTreeMap<_, _> = clients.into_iter().flat_map(|client| client.join().unwrap()).collect();

    let (mut moves, mut total, mut events, mut rows) =
        (BTreeMap::<String, BTreeSet<_>>::new(), 0, 0, Vec::new());
    for account in ACCOUNTS {
        let (mut balance, page) = (0, get(&format!("{account}/events?limit=1000")));
        for (event, version) in page["events"].as_array().unwrap().iter().zip(1..) {
            let amount =
                event["data"]["amount"].as_i64().unwrap() * if event["type"] == "Withdrawn" { -1 } else { 1 };
            balance += amount;
            assert!(balance >= 0 && event["version"] == version, "{event}");
            assert!(
                moves
                    .entry(event["command_id"].as_str().unwrap().into())
                    .or_default()
                    .insert((account, amount)),
                "twice: {event}"
            );
        }
        let count = page["events"].as_array().unwrap().len();
        assert_eq!(get(account), json!({ "state": { "balance": balance }, "version": count }));
        rows.push(crate::support::balance(account, balance as u64, count as u64));
        (total, events) = (total + balance, events + count);
    }
    assert_eq!(total, 500);
    moves.remove("opening");
    assert!(moves.len() > 40, "only {} transfers went through", moves.len());
    for (key, amounts) in &sent {
        let found = moves.remove(key.trim_end_matches('?'));
        assert!(
            found == Some((*amounts).into()) || (key.ends_with('?') && found.is_none()),
            "{key}: {found:?}"
        );
    }
    assert_eq!(moves, BTreeMap::new(), "transfers that were refused");

    eventually(|| project.rows("balance") == rows);
    assert_has(project.ok("verify --settle 0").stdout, "5 rows");
    let statements = || {
        std::fs::read_to_string(project.path("statements")).unwrap().lines().collect::<BTreeSet<_>>().len()
    };
    eventually(|| statements() == events);
}

#[test]
fn money_is_neither_made_nor_lost_on_dynamodb() {
    let (dynamo, dice) = (Dynamo::start(), Mutex::new(fastrand::Rng::with_seed(9)));
    let lossy = dynamo.through(proxy(dynamo.address, move |request| {
        let reply = request.forward();
        if request.is_write() && dice.lock().unwrap().u8(..8) == 0 {
            refusal(500, "InternalServerError")
        } else {
            reply
        }
    }));
    // With no retries in the SDK, each lost reply reaches rowfold.
    let project = Project::bank().on(&lossy, &[]).with("AWS_MAX_ATTEMPTS", "1");
    sixteen_clients_keep_the_books(&project.with("ROWFOLD_EVENTS", &dynamo.url("events")));
}

#[test]
fn money_is_neither_made_nor_lost_on_postgres() {
    let cluster = Cluster::private();
    sixteen_clients_keep_the_books(
        &Project::bank().with("ROWFOLD_STORE", &cluster.url()).with("ROWFOLD_EVENTS", &cluster.url()),
    );
}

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
fn the_same_router_runs_on_lambda() {
    let project = on_sqlite().with("BANK_TOKEN", "secret");
    project.ok("init");
    let (function, path) = (Function::start(&project, "examples/bank"), "/accounts/a/deposit");
    let event = json!({
        "version": "2.0", "routeKey": "$default", "rawPath": path, "rawQueryString": "", "isBase64Encoded": false,
        "headers": { "authorization": "Bearer secret", "content-type": "application/json" },
        "requestContext": { "http": { "method": "POST", "path": path }, "stage": "$default", "timeEpoch": 0 },
        "body": r#"{"amount": 5}"#,
    });
    let reply = function.invoke(&event).unwrap();
    assert_eq!((&reply["statusCode"], &reply["headers"]["etag"]), (&json!(200), &json!("\"1\"")), "{reply}");
    assert_eq!(project.rows("balance"), [crate::support::balance("a", 5, 1)]);
}
