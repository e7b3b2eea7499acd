//! Records and items convert to and from the types of `aws_lambda_events` and `serde_dynamo`.

use rowfold::{Input, Item};

use super::setup::{GROUPS, thing};
use crate::support::{engine_for, inputs, record};

#[tokio::test]
async fn the_types_of_other_aws_crates_are_accepted() {
    let mut json = record("t", "INSERT", 1, &thing(1, "A"));
    json["awsRegion"] = "us-east-1".into();
    json["dynamodb"]["SizeBytes"] = 1.into();
    let theirs: aws_lambda_events::dynamodb::EventRecord = serde_json::from_value(json.clone()).unwrap();
    assert_eq!(Item::try_from(&theirs.change.new_image).unwrap(), thing(1, "A"));
    assert_eq!(serde_dynamo::Item::try_from(&thing(1, "A")).unwrap(), theirs.change.new_image);
    let engine = engine_for(GROUPS).await;
    engine.apply(Input::try_from(&theirs).unwrap()).await.into_result().unwrap();
    assert_eq!(engine.apply_batch(inputs(&[json])).await.counts().duplicate, 1);
}
