//! Lambda's on-failure message holds no records, only their place in the stream. `replay` fetches exactly
//! those.

use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::runtime::now;
use crate::support::{item, items};

#[test]
fn a_failure_message_is_replayed_by_rereading_the_stream() {
    let dynamo = Dynamo::start();
    dynamo.create("things", &[("id", "N")]);
    (1..=4).for_each(|id| dynamo.put("things", &item(json!({ "id": id }))));
    let arn =
        dynamo.call("DescribeTable", json!({ "TableName": "things" }))["Table"]["LatestStreamArn"].take();
    let shard = dynamo.call("DescribeStream", json!({ "StreamArn": arn }))["StreamDescription"]["Shards"][0]
        ["ShardId"]
        .take();
    let iterator = dynamo.call(
        "GetShardIterator",
        json!({ "StreamArn": arn, "ShardId": shard, "ShardIteratorType": "TRIM_HORIZON" }),
    );
    let records = dynamo.call("GetRecords", iterator);
    let [start, end] = [1, 2].map(|index| &records["Records"][index]["dynamodb"]["SequenceNumber"]);
    let failure = json!({ "DDBStreamBatchInfo": {
        "streamArn": arn, "shardId": shard, "startSequenceNumber": start, "endSequenceNumber": end,
        "approximateArrivalOfFirstRecord": now().to_string(),
    } });
    let project = Project::views("CREATE VIEW copy AS SELECT * FROM things").on(&dynamo, &[]);
    project.write(
        "queue.json",
        json!({ "Messages": [{ "Body": json!({ "Message": failure.to_string() }).to_string() }] })
            .to_string(),
    );
    project.ok("replay queue.json");
    assert_eq!(project.rows("copy"), items(json!([{ "id": 2 }, { "id": 3 }])));
}
