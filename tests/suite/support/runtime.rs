//! Lambda's Runtime API, and a stream mapping that redelivers as AWS does.

use std::fs::File;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use axum::extract::Path;
use axum::routing::{get, post};
use serde_json::{Value as Json, json};

use super::dynamo::serve;
use super::program::{Project, Running};

pub struct Function {
    events: tokio::sync::mpsc::UnboundedSender<(String, Duration)>,
    replies: mpsc::Receiver<Result<Json, Json>>,
    log: std::path::PathBuf,
    _process: Running,
}

#[expect(clippy::disallowed_methods, reason = "a deadline is a time of day")]
pub fn now() -> jiff::Timestamp {
    jiff::Timestamp::now()
}

impl Function {
    pub fn start(project: &Project, binary: &str) -> Self {
        let (events, queue) = tokio::sync::mpsc::unbounded_channel::<(String, Duration)>();
        let (answer, replies) = mpsc::channel();
        let queue = Arc::new(tokio::sync::Mutex::new(queue));
        let next = move || async move {
            let Some((event, timeout)) = queue.lock().await.recv().await else {
                return std::future::pending().await;
            };
            let deadline = (now() + timeout).as_millisecond().to_string();
            ([("lambda-runtime-aws-request-id", "1".into()), ("lambda-runtime-deadline-ms", deadline)], event)
        };
        let reply = move |Path((_, outcome)): Path<(String, String)>, body: String| async move {
            let body = serde_json::from_str(&body).unwrap();
            answer.send(if outcome == "response" { Ok(body) } else { Err(body) }).unwrap();
            axum::http::StatusCode::ACCEPTED
        };
        let router = (axum::Router::new().route("/2018-06-01/runtime/invocation/next", get(next)))
            .route("/2018-06-01/runtime/invocation/{id}/{outcome}", post(reply));
        let address = serve(|listener| async { axum::serve(listener, router).await.unwrap() });

        let log = project.path(&format!("function-{}.log", address.port()));
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let mut command = project.command(binary);
        command
            .env("AWS_LAMBDA_RUNTIME_API", address.to_string())
            .env("AWS_LAMBDA_FUNCTION_NAME", "test-function");
        command.env("AWS_LAMBDA_FUNCTION_VERSION", "1").env("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "128");
        let process = Running(command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap());
        Self { events, replies, log, _process: process }
    }

    pub fn invoke_within(&self, event: &Json, timeout: Duration) -> Result<Json, Json> {
        self.events.send((event.to_string(), timeout)).unwrap();
        self.replies
            .recv_timeout(Duration::from_secs(120))
            .unwrap_or_else(|_| panic!("no reply:\n{}", self.log()))
    }

    pub fn invoke(&self, event: &Json) -> Result<Json, Json> {
        self.invoke_within(event, Duration::from_secs(100))
    }

    /// The identifiers that it reports as failed.
    pub fn failures(&self, records: &[Json]) -> Vec<String> {
        identifiers(&self.invoke(&json!({ "Records": records })).unwrap())
    }

    /// Delivers a shard's records. Everything from the lowest failure on comes again, in batches of
    /// other sizes. Gives the records that are left after this many tries in a row made no progress.
    pub fn deliver<'a>(&self, mut shard: &'a [Json], tries: usize) -> &'a [Json] {
        let mut sizes = [100, 7, 33].into_iter().cycle();
        let mut stalls = 0;
        while !shard.is_empty() && stalls < tries {
            let batch = &shard[..shard.len().min(sizes.next().unwrap())];
            let failed = self.invoke(&json!({ "Records": batch })).map(|reply| identifiers(&reply));
            let place = |id: &String| {
                batch.iter().position(|record| record["dynamodb"]["SequenceNumber"] == **id).unwrap()
            };
            let done = failed.map_or(0, |failed| failed.iter().map(place).min().unwrap_or(batch.len()));
            shard = &shard[done..];
            stalls = if done == 0 { stalls + 1 } else { 0 };
        }
        shard
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap()
    }

    pub fn metrics(&self) -> Vec<Json> {
        let lines =
            self.log().lines().filter_map(|line| serde_json::from_str::<Json>(line).ok()).collect::<Vec<_>>();
        lines.into_iter().filter(|line| line.get("_aws").is_some()).collect()
    }
}

pub fn identifiers(reply: &Json) -> Vec<String> {
    reply["batchItemFailures"]
        .as_array()
        .unwrap()
        .iter()
        .map(|failure| failure["itemIdentifier"].as_str().unwrap().into())
        .collect()
}
