//! A fake DynamoDB stream whose shards a test can split, trim and remove. It also gives empty pages and
//! expires iterators, as the real one does.

use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::proxy::{Reply, Request, proxy, refusal};
use crate::support::{deposit, record};

/// Each shard's sequence numbers are the versions of one account's events, so with no journal to
/// read from, a record out of order fails.
pub struct Shard {
    pub id: &'static str,
    pub parent: Option<&'static str>,
    pub account: &'static str,
    pub versions: std::ops::Range<u64>,
    pub is_closed: bool,
}

#[derive(Default)]
pub struct FakeStream {
    pub shards: Vec<Shard>,
    /// How many more reads give an empty page.
    pub empty_pages: usize,
    reads: usize,
}

impl FakeStream {
    fn answer(&mut self, request: &Request) -> Option<Reply> {
        let text = |name: &str| request.body[name].as_str().unwrap_or_default();
        let reply = match &*request.action {
            // One shard to a page, and children before their parents.
            "DescribeStream" => {
                let end = self
                    .shards
                    .iter()
                    .position(|shard| shard.id == text("ExclusiveStartShardId"))
                    .unwrap_or(self.shards.len());
                let shard = &self.shards[end - 1];
                let listed = json!({ "ShardId": shard.id, "ParentShardId": shard.parent });
                json!({ "StreamDescription": { "Shards": [listed], "LastEvaluatedShardId": (end > 1).then_some(shard.id) } })
            }
            "GetShardIterator" => {
                let oldest = self.shard(text("ShardId")).versions.start;
                let next = text("SequenceNumber").parse().map_or(oldest, |after: u64| after + 1);
                if next < oldest {
                    return Some(refusal(400, "TrimmedDataAccessException"));
                }
                json!({ "ShardIterator": format!("{} {next}", text("ShardId")) })
            }
            "GetRecords" => {
                self.reads += 1;
                let (id, next) = text("ShardIterator").split_once(' ').unwrap();
                if self.empty_pages > 0 {
                    self.empty_pages -= 1;
                    return Some((
                        200,
                        json!({ "Records": [], "NextShardIterator": text("ShardIterator") }).to_string(),
                    ));
                }
                let shard = self.shard(id);
                let next = next.parse().unwrap();
                let end = shard.versions.end.min(next + if self.reads.is_multiple_of(3) { 0 } else { 2 });
                if self.reads.is_multiple_of(7) {
                    return Some(refusal(400, "ExpiredIteratorException"));
                }
                let records: Vec<Json> = (next..end)
                    .map(|version| record("events", "INSERT", version, &deposit(shard.account, version, 1)))
                    .collect();
                let has_ended = shard.is_closed && end == shard.versions.end;
                json!({ "Records": records, "NextShardIterator": (!has_ended).then(|| format!("{id} {end}")) })
            }
            _ => return None,
        };
        Some((200, reply.to_string()))
    }

    fn shard(&self, id: &str) -> &Shard {
        self.shards.iter().find(|shard| shard.id == id).unwrap()
    }
}

/// Points the project at a table `events` whose stream has these shards. Its rows go to SQLite.
pub fn on_fake_stream(project: Project, shards: Vec<Shard>) -> (Project, Arc<Mutex<FakeStream>>) {
    let dynamo = Dynamo::start();
    let fake = Arc::new(Mutex::new(FakeStream { shards, ..FakeStream::default() }));
    dynamo.create("events", &[("pk", "S"), ("sk", "N")]);
    let shared = fake.clone();
    let address = proxy(dynamo.address, move |request| {
        let reply = shared.lock().unwrap().answer(&request);
        reply.unwrap_or_else(|| request.forward())
    });
    (project.on(&dynamo.through(address), &[]).with("ROWFOLD_STORE", "sqlite:rows.db"), fake)
}
