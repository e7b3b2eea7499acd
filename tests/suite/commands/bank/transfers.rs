//! Money is neither made nor lost when many clients transfer at once, hang up and retry.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::json;

use super::setup::{HEADERS, open, post};
use crate::support::assert_has;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::http::{Answer, call, send};
use crate::support::program::{Project, eventually};
use crate::support::proxy::{proxy, refusal};

const ACCOUNTS: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Makes eight transfers, and sends each until it is answered. Gives the key and the amounts of those that
/// were accepted. A key ends in `?` if the client cannot know whether it was.
fn client(address: SocketAddr, seed: u64) -> Vec<(String, [(&'static str, i64); 2])> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut accepted = Vec::new();
    for nth in 0..8 {
        let from_index = random.usize(..5);
        let amount = random.i64(1..=70);
        let key = format!("{seed}-{nth}");
        let from = ACCOUNTS[from_index];
        let to = ACCOUNTS[(from_index + random.usize(1..5)) % 5];
        let path = format!("{from}/transfer");
        let header = format!("Idempotency-Key: {key}");
        let body = json!({ "amount": amount, "to": to });
        // A reply is lost after the command has ended, or the client hangs up in the middle of it.
        let mut is_accepted = random.bool() && post(address, &path, &header, &body).status == 200;
        let hangs_up = random.bool();
        if hangs_up {
            let _socket = send(
                address,
                &format!("POST /accounts/{path}"),
                &[HEADERS[0], HEADERS[1], &header],
                &body.to_string(),
            );
            std::thread::sleep(Duration::from_millis(random.u64(..60)));
        }
        loop {
            match post(address, &path, &header, &body) {
                Answer { status: 409 | 503, .. } => continue,
                Answer { status: 200, .. } => is_accepted = true,
                answer => assert!(answer.status == 422 && !is_accepted, "{}", answer.text),
            }
            break;
        }
        // The request that was hung up on may still be running after its repeat is refused, and succeed
        // later.
        if is_accepted || hangs_up {
            let key = if is_accepted { key } else { format!("{key}?") };
            accepted.push((key, [(from, -amount), (to, amount)]));
        }
    }
    accepted
}

fn assert_sixteen_clients_balance_the_books(project: &Project) {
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

    let mut moves = BTreeMap::<String, BTreeSet<_>>::new();
    let mut total = 0;
    let mut events = 0;
    let mut rows = Vec::new();
    for account in ACCOUNTS {
        let mut balance = 0;
        let page = get(&format!("{account}/events?limit=1000"));
        for (event, version) in page["events"].as_array().unwrap().iter().zip(1..) {
            let amount =
                event["data"]["amount"].as_i64().unwrap() * if event["type"] == "Withdrawn" { -1 } else { 1 };
            balance += amount;
            assert!(balance >= 0 && event["version"] == version, "{event}");
            let command_id = event["command_id"].as_str().unwrap().into();
            assert!(moves.entry(command_id).or_default().insert((account, amount)), "twice: {event}");
        }
        let count = page["events"].as_array().unwrap().len();
        assert_eq!(get(account), json!({ "state": { "balance": balance }, "version": count }));
        rows.push(crate::support::balance(account, balance as u64, count as u64));
        total += balance;
        events += count;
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
    let dynamo = Dynamo::start();
    let random = Mutex::new(fastrand::Rng::with_seed(9));
    let lossy = dynamo.through(proxy(dynamo.address, move |request| {
        let reply = request.forward();
        if request.is_write() && random.lock().unwrap().u8(..8) == 0 {
            refusal(500, "InternalServerError")
        } else {
            reply
        }
    }));
    // With no retries in the SDK, each lost reply reaches rowfold.
    let project = Project::bank().on(&lossy, &[]).with("AWS_MAX_ATTEMPTS", "1");
    assert_sixteen_clients_balance_the_books(&project.with("ROWFOLD_EVENTS", "dynamodb://events"));
}

#[test]
fn money_is_neither_made_nor_lost_on_postgres() {
    let cluster = Cluster::private();
    assert_sixteen_clients_balance_the_books(
        &Project::bank().with("ROWFOLD_STORE", &cluster.url()).with("ROWFOLD_EVENTS", &cluster.url()),
    );
}
