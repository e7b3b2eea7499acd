//! The stream filter and the read requests that `check` prints can be used as they are.

use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{item, lines, record};

#[test]
fn the_requests_that_check_prints_find_the_rows_in_dynamodb() {
    let dynamo = Dynamo::start();
    dynamo.create("shop", &[("pk", "S"), ("sk", "S")]);
    let sql = "CREATE VIEW daily WITH (partition = 'shop') AS
               SELECT day, shop, count(*) AS n FROM shop WHERE sk LIKE 'ORDER#%' AND state = 'paid' GROUP BY day, shop";
    let project = Project::views(sql).on(&dynamo, &["shop"]);
    let check = project.ok("check --json").json();
    assert_eq!(
        check["tables"][0]["filter"],
        json!({ "Filters": [{ "Pattern": r#"{"dynamodb":{"Keys":{"sk":{"S":[{"prefix":"ORDER#"}]}}}}"# }] })
    );
    let order = |day| {
        item(json!({ "pk": "a", "sk": format!("ORDER#{day}"), "state": "paid", "shop": "north", "day": day }))
    };
    project.write("feed", lines(&["02", "01"].map(|day| record("shop", "INSERT", 1, &order(day)))));
    project.ok("replay feed");
    let filled = |name: &str| {
        serde_json::from_str(
            &check["projections"][0][name].to_string().replace("<shop>", "north").replace("<day>", "02"),
        )
        .unwrap()
    };
    assert_eq!(dynamo.call("GetItem", filled("get_item"))["Item"]["n"], json!({ "N": "1" }));
    let found = dynamo.call("Query", filled("query"));
    assert_eq!([0, 1].map(|index| &found["Items"][index]["day"]["S"]), ["01", "02"]);
}
