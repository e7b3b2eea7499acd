//! A server in front of DynamoDB that commits a transaction item by item, as the real one does.

use std::collections::HashSet;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};

use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::eventually;
use crate::support::proxy::{Reply, Request, cancellation, post, proxy, refusal};

#[derive(Default)]
pub struct ItemByItem {
    state: Mutex<State>,
    released: Condvar,
}

#[derive(Default)]
struct State {
    /// The items that a transaction has yet to write.
    locked: HashSet<String>,
    /// The next transactional write whose `pk` starts with this waits until it is released.
    to_hold: Option<&'static str>,
    is_holding: bool,
    /// How many requests have been refused for a locked item.
    refusals: usize,
}

/// An action's kind, and its request.
fn actions(request: &Request) -> Vec<(String, Json)> {
    let listed = request.body["TransactItems"].as_array().unwrap();
    listed.iter().flat_map(|action| action.as_object().unwrap().clone()).collect()
}

fn key(action: &Json) -> Json {
    let item = action.get("Key").unwrap_or(&action["Item"]);
    json!({ "pk": item["pk"], "sk": item["sk"] })
}

fn name(action: &Json) -> String {
    format!("{} {}", action["TableName"], key(action))
}

impl ItemByItem {
    pub fn start(dynamo: &Dynamo) -> (Arc<Self>, Dynamo) {
        let (server, behind) = (Arc::new(Self::default()), dynamo.clone());
        let shared = server.clone();
        (server, dynamo.through(proxy(dynamo.address, move |request| shared.answer(&request, &behind))))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Starts something, and returns once a write of it is held and the rest of that transaction has landed.
    pub fn hold<T>(&self, pk_start: &'static str, start: impl FnOnce() -> T) -> T {
        self.state().to_hold = Some(pk_start);
        let started = start();
        eventually(|| self.state().is_holding);
        started
    }

    pub fn has_refused(&self) -> bool {
        self.state().refusals > 0
    }

    pub fn release(&self) {
        self.state().is_holding = false;
        self.released.notify_all();
        eventually(|| self.state().locked.is_empty());
    }

    fn answer(&self, request: &Request, behind: &Dynamo) -> Reply {
        let is_transaction = request.action.starts_with("Transact");
        if !is_transaction && !request.is_write() {
            return request.forward();
        }
        let mut state = self.state();
        let wanted =
            if is_transaction { actions(request) } else { vec![(String::new(), request.body.clone())] };
        let busy: Vec<_> = wanted.iter().map(|(_, action)| state.locked.contains(&name(action))).collect();
        if busy.contains(&true) {
            state.refusals += 1;
            let reasons =
                busy.into_iter().map(|is_busy| if is_busy { "TransactionConflict" } else { "None" });
            return if is_transaction {
                cancellation(reasons)
            } else {
                refusal(400, "TransactionConflictException")
            };
        }
        if request.action != "TransactWriteItems" {
            return request.forward();
        }
        let checks: Vec<_> = wanted.iter().map(|(_, action)| check_of(action)).collect();
        let reply = post(
            behind.address,
            "DynamoDB_20120810.TransactWriteItems",
            &json!({ "TransactItems": checks }).to_string(),
        );
        if reply.0 == 200 {
            state.locked.extend(wanted.iter().map(|(_, action)| name(action)));
            let is_late = |(_, action): &(_, Json)| {
                state.to_hold.is_some_and(|start| key(action)["pk"]["S"].as_str().unwrap().starts_with(start))
            };
            let (late, others): (Vec<_>, Vec<_>) = wanted.into_iter().partition(is_late);
            state.to_hold.take_if(|_| !late.is_empty());
            drop(state);
            others.iter().for_each(|action| self.land(action, behind));
            if !late.is_empty() {
                self.state().is_holding = true;
                drop(self.released.wait_while(self.state(), |state| state.is_holding));
                late.iter().for_each(|action| self.land(action, behind));
            }
        }
        reply
    }

    fn land(&self, (kind, action): &(String, Json), behind: &Dynamo) {
        match &**kind {
            "Put" => drop(
                behind.call("PutItem", json!({ "TableName": action["TableName"], "Item": action["Item"] })),
            ),
            "Delete" => drop(
                behind.call("DeleteItem", json!({ "TableName": action["TableName"], "Key": action["Key"] })),
            ),
            _ => {}
        }
        self.state().locked.remove(&name(action));
    }
}

/// The action's condition alone.
fn check_of(action: &Json) -> Json {
    let mut check = action.as_object().unwrap().clone();
    check.remove("Item");
    check.insert("Key".into(), key(action));
    check.entry("ConditionExpression").or_insert("attribute_exists(pk) OR attribute_not_exists(pk)".into());
    json!({ "ConditionCheck": check })
}
