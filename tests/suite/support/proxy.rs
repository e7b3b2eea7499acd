//! A server in front of DynamoDB, for the faults that no emulator makes.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use serde_json::{Value as Json, json};

use super::dynamo::serve;

pub type Reply = (u16, String);

pub fn post(address: SocketAddr, target: &str, body: &str) -> Reply {
    let headers = [
        &*format!("X-Amz-Target: {target}"),
        "Content-Type: application/x-amz-json-1.0",
        "X-Amz-Date: 20260101T000000Z",
        "Authorization: AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/dynamodb/aws4_request, \
         SignedHeaders=host, Signature=0",
    ];
    let answer = super::http::call(address, "POST /", &headers, body);
    (answer.status, answer.text)
}

pub struct Request {
    pub action: String,
    pub body: Json,
    target: String,
    behind: SocketAddr,
}

impl Request {
    pub fn forward(&self) -> Reply {
        post(self.behind, &self.target, &self.body.to_string())
    }

    pub fn is_write(&self) -> bool {
        ["PutItem", "DeleteItem", "TransactWriteItems"].contains(&&*self.action)
    }
}

pub fn refusal(status: u16, code: &str) -> Reply {
    (status, json!({ "__type": format!("com.amazonaws.dynamodb.v20120810#{code}"), "message": "made up by a test" }).to_string())
}

pub fn cancellation(reasons: impl Iterator<Item = &'static str>) -> Reply {
    let reasons: Vec<_> = reasons.map(|code| json!({ "Code": code })).collect();
    (400, json!({ "__type": "com.amazonaws.dynamodb.v20120810#TransactionCanceledException", "CancellationReasons": reasons }).to_string())
}

/// `answer` may block.
pub fn proxy(behind: SocketAddr, answer: impl Fn(Request) -> Reply + Send + Sync + 'static) -> SocketAddr {
    let answer = Arc::new(answer);
    let handle = move |headers: HeaderMap, body: String| async move {
        let target = headers["x-amz-target"].to_str().unwrap().to_owned();
        let action = target.split_once('.').unwrap().1.to_owned();
        let request = Request { action, body: serde_json::from_str(&body).unwrap(), target, behind };
        let (status, reply) = tokio::task::spawn_blocking(move || answer(request)).await.unwrap();
        (StatusCode::from_u16(status).unwrap(), [("content-type", "application/x-amz-json-1.0")], reply)
    };
    let router = axum::Router::new().fallback(handle).layer(axum::extract::DefaultBodyLimit::disable());
    serve(|listener| async { axum::serve(listener, router).await.unwrap() })
}
