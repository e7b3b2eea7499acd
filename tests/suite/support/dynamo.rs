//! DynamoDB over HTTP, on loopback.

use std::collections::HashMap;
use std::io::Write;
use std::net::SocketAddr;
use std::sync::Arc;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::{BehaviorVersion, Credentials, Region};
use rowfold::Item;
use rowfold::store::{DynamoDbStore, Store};
use serde_json::{Value as Json, json};

use super::proxy::{Request, post, proxy};
use super::typed;

#[derive(Clone)]
pub struct Dynamo {
    pub address: SocketAddr,
}

/// Runs a server on a thread of its own, so that a test may block while it waits for a program.
pub fn serve<F: Future<Output = ()>>(
    server: impl FnOnce(tokio::net::TcpListener) -> F + Send + 'static,
) -> SocketAddr {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async { server(tokio::net::TcpListener::from_std(listener).unwrap()).await });
    });
    address
}

/// Renames the tables in a request.
fn add_prefix(request: &mut Json, prefix: &str) {
    for (field, value) in request.as_object_mut().into_iter().flatten() {
        match (&**field, value) {
            ("TableName", Json::String(name)) => name.insert_str(0, prefix),
            ("StreamArn" | "ShardIterator", Json::String(arn)) => {
                *arn = arn.replacen(":table/", &format!(":table/{prefix}"), 1);
            }
            ("RequestItems", Json::Object(tables)) => {
                *tables = std::mem::take(tables)
                    .into_iter()
                    .map(|(name, part)| (format!("{prefix}{name}"), part))
                    .collect();
            }
            ("TransactItems", Json::Array(items)) => {
                let parts =
                    items.iter_mut().filter_map(Json::as_object_mut).flat_map(|item| item.values_mut());
                parts.for_each(|part| add_prefix(part, prefix));
            }
            _ => {}
        }
    }
}

impl Dynamo {
    /// An emulator of this test's own, unless `ROWFOLD_TEST_ENDPOINT` names a server.
    pub fn start() -> Self {
        // `scripts/test-dynamodb` runs again just the tests that are listed there.
        if let (Ok(list), Some(test)) = (std::env::var("ROWFOLD_TEST_LIST"), std::thread::current().name()) {
            let mut list = std::fs::File::options().create(true).append(true).open(list).unwrap();
            list.write_all(format!("{test}\n").as_bytes()).unwrap();
        }
        let Ok(endpoint) = std::env::var("ROWFOLD_TEST_ENDPOINT") else { return Self::embedded() };
        let address: SocketAddr = endpoint
            .trim_start_matches("http://")
            .trim_end_matches('/')
            .replace("localhost", "127.0.0.1")
            .parse()
            .unwrap();
        assert!(address.ip().is_loopback(), "tests talk to loopback only");
        // Tests share that server, so each one's tables get a prefix, which the test never sees.
        let prefix = format!("rowfold-test-{:08x}-", getrandom::u32().unwrap());
        let rename = move |mut request: Request| {
            add_prefix(&mut request.body, &prefix);
            let (status, reply) = request.forward();
            (status, reply.replace(&prefix, ""))
        };
        Self { address: proxy(address, rename) }
    }

    /// Always the emulator in this process. Its caller says what it needs that others lack.
    pub fn embedded() -> Self {
        Self {
            address: serve(|listener| {
                dynoxide::server::serve_on(listener, dynoxide::Database::memory().unwrap())
            }),
        }
    }

    /// The same tables, reached through a proxy.
    pub fn through(&self, address: SocketAddr) -> Self {
        Self { address }
    }

    pub fn client(&self) -> Client {
        let config = (aws_sdk_dynamodb::Config::builder().behavior_version(BehaviorVersion::latest()))
            .endpoint_url(format!("http://{}", self.address))
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("test", "test", None, None, "test"));
        Client::from_conf(config.build())
    }

    pub async fn store(&self) -> Arc<DynamoDbStore> {
        let store = DynamoDbStore::new(self.client(), "rows");
        store.provision().await.unwrap();
        store.into()
    }

    pub fn environment(&self) -> HashMap<String, String> {
        [
            ("AWS_ENDPOINT_URL".into(), format!("http://{}", self.address)),
            ("ROWFOLD_STORE".into(), "dynamodb://rows".into()),
        ]
        .into()
    }

    /// A request with no SDK, as a reader in any language would make it.
    pub fn call(&self, action: &str, body: Json) -> Json {
        let service = if ["DescribeStream", "GetShardIterator", "GetRecords"].contains(&action) {
            "DynamoDBStreams"
        } else {
            "DynamoDB"
        };
        let (status, reply) = post(self.address, &format!("{service}_20120810.{action}"), &body.to_string());
        assert_eq!(status, 200, "{action}: {reply}");
        serde_json::from_str(&reply).unwrap()
    }

    /// Each key is a name and a type. The table has a stream with both images.
    pub fn create(&self, name: &str, keys: &[(&str, &str)]) {
        let schema: Vec<_> = keys
            .iter()
            .zip(["HASH", "RANGE"])
            .map(|((name, _), role)| json!({ "AttributeName": name, "KeyType": role }))
            .collect();
        let types: Vec<_> =
            keys.iter().map(|(name, kind)| json!({ "AttributeName": name, "AttributeType": kind })).collect();
        let stream = json!({ "StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES" });
        self.call(
            "CreateTable",
            json!({
                "TableName": name, "KeySchema": schema, "AttributeDefinitions": types,
                "BillingMode": "PAY_PER_REQUEST", "StreamSpecification": stream,
            }),
        );
    }

    pub fn put(&self, name: &str, item: &Item) {
        self.call("PutItem", json!({ "TableName": name, "Item": typed(item) }));
    }

    pub fn delete(&self, name: &str, keys: &Item) {
        self.call("DeleteItem", json!({ "TableName": name, "Key": typed(keys) }));
    }

    pub fn get(&self, name: &str, pk: &str) -> Option<Item> {
        let key = typed(&Item::new().with("pk", pk).with("sk", "#"));
        let reply = self.call("GetItem", json!({ "TableName": name, "Key": key, "ConsistentRead": true }));
        reply.get("Item").map(|item| Item::from_typed_json(&item.to_string()).unwrap())
    }

    pub fn scan(&self, name: &str) -> Vec<Item> {
        let reply = self.call("Scan", json!({ "TableName": name, "ConsistentRead": true }));
        assert!(reply.get("LastEvaluatedKey").is_none(), "the table has outgrown one page");
        reply["Items"]
            .as_array()
            .unwrap()
            .iter()
            .map(|item| Item::from_typed_json(&item.to_string()).unwrap())
            .collect()
    }
}
