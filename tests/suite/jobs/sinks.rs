//! Messages reach SQS and EventBridge in order and within their limits, despite failures that no emulator
//! makes. tests/deploy has the other sink tests.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::jobs::{JobOptions, JobState, NewJob};
use rowfold::store::MemoryStore;
use rowfold::{App, Effect, Engine, Item, Number};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use super::setup::all_jobs;
use crate::support::proxy::{Reply, Request, proxy, refusal};
use crate::support::{assert_has, inputs, record};

macro_rules! client {
    ($sdk:ident, $address:expr) => {{
        use $sdk::config::{BehaviorVersion, Credentials, Region};
        let config = ($sdk::Config::builder().behavior_version(BehaviorVersion::latest()))
            .endpoint_url(format!("http://{}", $address))
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("test", "test", None, None, "test"));
        $sdk::Client::from_conf(config.build())
    }};
}

/// A fake SQS and EventBridge. It fails each entry once with a transient error, and then takes it. An entry
/// with the word `refuse` always fails.
#[derive(Default)]
struct Service {
    tried: HashSet<String>,
    taken: Vec<Json>,
    most_entries: usize,
}

impl Service {
    fn answer(&mut self, Request { action, body, .. }: &Request) -> Reply {
        let entries = body["Entries"].as_array().cloned().unwrap_or_default();
        let text =
            |entry: &Json| entry["MessageBody"].as_str().or(entry["Detail"].as_str()).unwrap().to_owned();
        assert!(entries.iter().map(|entry| text(entry).len()).sum::<usize>() <= 1 << 20);
        self.most_entries = self.most_entries.max(entries.len());
        let mut code = |entry: &Json| match text(entry) {
            text if text.contains("refuse") => Some("Refused"),
            text if self.tried.insert(text.clone()) => Some("InternalFailure"),
            text => {
                assert!(!text.contains('\u{ffff}') || action == "PutEvents");
                self.taken.push(serde_json::from_str(&text).unwrap());
                None
            }
        };
        let reply = match &**action {
            "GetQueueUrl" => json!({ "QueueUrl": "http://127.0.0.1:1/out" }),
            "DescribeEventBus" if body["Name"] == "out" => json!({ "Name": "out" }),
            "DescribeEventBus" => return refusal(400, "ResourceNotFoundException"),
            "PutEvents" => {
                json!({ "Entries": entries.iter().map(|entry| json!({ "ErrorCode": code(entry) })).collect::<Vec<_>>() })
            }
            _ => {
                let result = |entry: &Json| {
                    let code = code(entry);
                    json!({ "Id": entry["Id"], "Code": code, "SenderFault": code == Some("Refused") })
                };
                let (sent, failed): (Vec<_>, Vec<_>) =
                    entries.iter().map(result).partition(|result| result["Code"].is_null());
                json!({ "Successful": sent, "Failed": failed })
            }
        };
        (200, reply.to_string())
    }
}

async fn publisher(target: &str) -> (Engine, Arc<Mutex<Service>>) {
    let service = Arc::<Mutex<Service>>::default();
    let shared = service.clone();
    let address = proxy(([127, 0, 0, 1], 1).into(), move |request| shared.lock().unwrap().answer(&request));
    let app = App::new()
        .sql(&format!("CREATE VIEW copy WITH (publish = '{target}') AS SELECT id, x FROM things"))
        .unwrap();
    let app = app.sqs(client!(aws_sdk_sqs, address)).eventbridge(client!(aws_sdk_eventbridge, address));
    let options = JobOptions::default().backoff(Duration::ZERO, Duration::ZERO).leave_to_workers();
    (Engine::builder(app, Arc::new(MemoryStore::new())).jobs(options).start().await.unwrap(), service)
}

async fn set(engine: &Engine, sequence: u64, items: impl IntoIterator<Item = (u64, rowfold::Value)>) {
    let change = |(id, x)| record("things", "MODIFY", sequence, &Item::new().with("id", id).with("x", x));
    let changes: Vec<_> = items.into_iter().map(change).collect();
    engine.apply_batch(inputs(&changes)).await.into_result().unwrap();
}

#[tokio::test]
async fn a_failed_entry_is_sent_again_before_the_next_message_of_its_row() {
    for target in ["sqs:out", "sqs:out.fifo", "eventbridge:out"] {
        let (engine, service) = publisher(target).await;
        for round in 1..=3 {
            set(&engine, round, (0..25).map(|id| (id, format!("{round}\u{ffff}").into()))).await;
        }
        set(&engine, 1, [(99, "refuse".into())]).await;
        let worked = engine.work_until_idle().await;
        assert_eq!((worked.done, worked.failed, worked.dead), (75, 76, 1), "{target}");
        let [(JobState::Dead, dead)] = &all_jobs(&engine).await[..] else { panic!("{target}") };
        assert_has(dead.error.as_ref().unwrap(), "Refused");
        let service = service.lock().unwrap();
        assert_eq!(service.most_entries, 10);
        for id in 0..25 {
            let sent = service.taken.iter().filter(|message| message["new"]["id"] == id);
            let sent: Vec<_> = sent.map(|message| message["new"]["x"].as_str().unwrap()).collect();
            assert_eq!(sent, ["1\u{ffff}", "2\u{ffff}", "3\u{ffff}"], "{target}");
        }
    }
}

#[tokio::test]
async fn requests_keep_to_the_size_limit_and_a_message_beyond_it_goes_dead() {
    for target in ["sqs:out", "eventbridge:out"] {
        let (engine, service) = publisher(target).await;
        // A control character takes six bytes in JSON.
        set(&engine, 1, (0..7).map(|id| (id, if id == 0 { "\x01" } else { "x" }.repeat(300_000).into())))
            .await;
        assert_eq!(engine.work_until_idle().await.done, 6);
        assert_eq!(service.lock().unwrap().most_entries, 3);
        let [(JobState::Dead, dead)] = &all_jobs(&engine).await[..] else { panic!("{target}") };
        assert_has(dead.error.as_ref().unwrap(), "and the limit is");

        set(&engine, 2, [(1, "y".repeat(300_000).into())]).await;
        assert_eq!(engine.work_until_idle().await.done, 1);
        let last = service.lock().unwrap().taken.pop().unwrap();
        assert_eq!((last.get("old"), &last["old_omitted"]), (None, &json!(true)));
    }
}

#[derive(Serialize, Deserialize)]
struct Paid {
    amount: Number,
}

impl Effect for Paid {
    const KIND: &str = "eventbridge:out";
}

#[tokio::test]
async fn eventbridge_gets_nothing_that_it_would_drop_or_refuse() {
    let (engine, service) = publisher("eventbridge:missing").await;
    set(&engine, 1, [(1, 1.into())]).await;
    let paid = NewJob::new(&Paid { amount: "1e20".parse().unwrap() }).unwrap();
    engine.enqueue(paid.id("mine").unwrap()).await.unwrap();
    engine.work_until_idle().await;
    assert_has(
        all_jobs(&engine).await[0].1.error.as_ref().unwrap(),
        "bus `missing`: ResourceNotFoundException",
    );
    assert_eq!(
        service.lock().unwrap().taken,
        [json!({ "id": "mine", "data": { "amount": "100000000000000000000" } })]
    );
}
