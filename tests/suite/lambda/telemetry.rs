//! Each batch prints one line of CloudWatch metrics, and no log line shows an item's values.

use serde_json::json;

use super::setup::{TOTAL, thing};
use crate::support::dynamo::Dynamo;
use crate::support::projects::init_views;
use crate::support::runtime::{Function, now};
use crate::support::{assert_has, item, record};

#[test]
fn each_batch_prints_metrics_and_logs_hold_keys_but_no_values() {
    let project = init_views(TOTAL, &Dynamo::start()).with("ROWFOLD_LOG", "trace");
    let function = Function::start(&project, "rowfold-views");
    let mut late = thing(1);
    let mut unreadable = thing(3);
    late["dynamodb"]["ApproximateCreationDateTime"] = (now().as_second() - 90).into();
    unreadable["dynamodb"]["NewImage"]["x"] = json!({ "N": "s3cret" });
    function.failures(&[
        late.clone(),
        late,
        record("things", "INSERT", 2, &item(json!({ "id": 77, "x": "s3cret" }))),
        unreadable,
    ]);
    let [metrics] = &function.metrics()[..] else { panic!("{}", function.log()) };
    assert_eq!(
        ["Applied", "Duplicate", "Rejected", "Failed", "Parked"].map(|name| metrics[name].as_u64().unwrap()),
        [1, 1, 1, 1, 0]
    );
    assert!(
        metrics["Lag"].as_u64().unwrap() >= 90_000 && metrics["WriteUnits"].as_f64().unwrap() > 0.0,
        "{metrics}"
    );
    let directive = &metrics["_aws"]["CloudWatchMetrics"][0];
    assert_eq!(
        (&directive["Dimensions"], &metrics["FunctionName"]),
        (&json!([["FunctionName"]]), &json!("test-function"))
    );
    assert!(
        directive["Metrics"]
            .as_array()
            .unwrap()
            .iter()
            .all(|metric| metrics[metric["Name"].as_str().unwrap()].is_number())
    );
    assert_has(function.log(), "item#things#$77");
    assert!(!function.log().contains("s3cret"), "{}", function.log());
}
