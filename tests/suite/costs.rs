//! A batch makes exactly the number of DynamoDB requests that is expected of it, since requests are what
//! users pay for.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use rowfold::store::Store;
use rowfold::{App, Engine, Event};
use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::proxy::proxy;
use crate::support::words::{Words, said};
use crate::support::{inputs, item, record};

/// Counts reads by request, and writes by the table that they reach.
struct Meter(Arc<Mutex<BTreeMap<String, usize>>>);

impl Meter {
    async fn store() -> (Self, Arc<dyn Store>) {
        let dynamo = Dynamo::start();
        let counts = Arc::new(Mutex::new(BTreeMap::new()));
        let shared = counts.clone();
        let address = proxy(dynamo.address, move |request| {
            let reply = request.forward();
            let written = |action: &Json| format!("write {}", action["TableName"].as_str().unwrap());
            let names = match request.body["TransactItems"].as_array() {
                _ if !request.is_write() => vec![request.action.clone()],
                _ if reply.0 != 200 => vec!["refused write".into()],
                Some(actions) => actions
                    .iter()
                    .flat_map(|action| action.as_object().unwrap().values().map(written))
                    .collect(),
                None => vec![written(&request.body)],
            };
            names.into_iter().for_each(|name| *shared.lock().unwrap().entry(name).or_default() += 1);
            reply
        });
        let meter = Self(counts);
        let store = dynamo.through(address).store().await;
        meter.take();
        (meter, store)
    }

    fn take(&self) -> Json {
        json!(std::mem::take(&mut *self.0.lock().unwrap()))
    }
}

#[tokio::test]
async fn a_fold_with_its_checkpoint_on_the_row_pays_one_write_for_each_row() {
    let (meter, store) = Meter::store().await;
    let start =
        async || Engine::builder(App::new().fold(Words::BY_STREAM), store.clone()).start().await.unwrap();
    let events = |versions: [u64; 2]| -> Vec<Event> {
        versions.iter().flat_map(|version| (0..200).map(|id| said(id, *version, "x"))).collect()
    };
    let apply = async |engine: &Engine, versions| {
        engine.apply_batch(events(versions)).await.into_result().unwrap();
        meter.take()
    };
    let warm = start().await;
    assert_eq!(apply(&warm, [1, 2]).await, json!({ "write rows": 200 }), "new rows");
    assert_eq!(apply(&warm, [3, 4]).await, json!({ "write rows": 200 }), "rows that this process wrote last");
    assert_eq!(apply(&warm, [3, 4]).await, json!({ "BatchGetItem": 2 }), "a redelivery");
    assert_eq!(
        apply(&start().await, [5, 6]).await,
        json!({ "BatchGetItem": 2, "write rows": 200 }),
        "a cold process"
    );
    assert_eq!(apply(&warm, [1, 2]).await, json!({ "BatchGetItem": 2 }), "a redelivery from the start");
}

#[tokio::test]
async fn views_share_one_ledger_write_and_unchanged_rows_are_not_written() {
    let (meter, store) = Meter::store().await;
    let sql: String =
        (0..5).map(|n| format!("CREATE VIEW v{n} AS SELECT g, sum(x) AS x FROM t GROUP BY g;")).collect();
    let engine = Engine::builder(App::new().sql(&sql).unwrap(), store).start().await.unwrap();
    let apply = async |round: u64, x: u64| {
        let change = |n: u64| {
            record(
                "t",
                "MODIFY",
                round * 100 + n,
                &item(json!({ "id": n % 20, "g": "a", "x": x, "unread": round })),
            )
        };
        meter.take();
        engine.apply_batch(inputs(&(0..60).map(change).collect::<Vec<_>>())).await.into_result().unwrap();
        meter.take()
    };
    apply(1, 1).await;
    // The one read is the registry's.
    assert_eq!(apply(2, 2).await, json!({ "BatchGetItem": 1, "write rows": 5, "write rows-state": 20 }));
    assert_eq!(apply(3, 2).await, json!({ "BatchGetItem": 1, "write rows-state": 20 }));
    assert_eq!(apply(3, 2).await, json!({ "BatchGetItem": 2 }));
}
