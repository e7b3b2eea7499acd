//! Each form equals DuckDB's answer, and its rows are where `check` says.

use serde_json::json;

use crate::stages::shop;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, engine_for, inputs, item, items, lines, record};

#[test]
fn every_form_equals_duckdb() {
    let sql = include_str!("../../corpus/analytics.sql");
    let names = sql
        .split("CREATE VIEW ")
        .skip(1)
        .filter_map(|statement| statement.split_once(" AS").map(|(name, _)| name));
    let (project, views) =
        (Project::views(sql), Vec::from_iter(names.filter(|name| !name.contains("stored"))));
    project.write("feed.jsonl", shop::SMALL.feed().join("\n"));
    assert_eq!(project.ok("replay feed.jsonl --batch-size 200 --json").json()["rejected"], 0);
    shop::SMALL.assert_rows(&project, &views);
}

#[test]
fn the_top_of_each_partition_is_one_request() {
    let sql = "CREATE VIEW newest AS SELECT g, id FROM t QUALIFY row_number() OVER (PARTITION BY g ORDER BY x DESC) = 1;
        CREATE VIEW top AS SELECT * FROM t ORDER BY x + 1 DESC LIMIT 2";
    let dynamo = Dynamo::start();
    let project = Project::views(sql).on(&dynamo, &[]);
    let things = items(
        json!([{ "id": 1, "g": "a", "x": 5 }, { "id": 2, "g": "a", "x": 7 }, { "id": 3, "g": "b", "x": 6 }]),
    );
    project.write(
        "feed.jsonl",
        lines(&Vec::from_iter(things.iter().map(|thing| record("t", "INSERT", 1, thing)))),
    );
    project.ok("replay feed.jsonl");
    let views = project.ok("check --json").json()["projections"].take();
    let call = |action, request: &serde_json::Value| {
        dynamo.call(action, serde_json::from_str(&request.to_string().replace("<g>", "a")).unwrap())
    };
    assert_eq!(call("GetItem", &views[0]["get_item"])["Item"]["id"], json!({ "N": "2" }));
    let top = call("Query", &views[1]["top"]);
    assert_eq!([0, 1, 2].map(|place| top["Items"][place]["id"]["N"].as_str()), [Some("2"), Some("3"), None]);
    assert_eq!(project.rows("top"), things[1..]);
}

#[tokio::test]
async fn an_approximate_percentile_is_within_one_percent_after_deletes() {
    let engine =
        engine_for("CREATE VIEW v AS SELECT approx_percentile(x, [0, 0.1, 0.5, 0.99, 1]) AS x FROM t").await;
    let mut random = fastrand::Rng::with_seed(1);
    let mut values = Vec::from_iter((0..3000).map(|_| (random.f64() * 20.0).exp().floor() / 1000.0 - 5.0));
    let change =
        |name, sequence, id: usize| record("t", name, sequence, &item(json!({ "id": id, "x": values[id] })));
    let (inserts, deletes) =
        ((0..3000).map(|id| change("INSERT", 1, id)), (1000..3000).map(|id| change("REMOVE", 2, id)));
    for batch in [Vec::from_iter(inserts), Vec::from_iter(deletes)] {
        engine.apply_batch(inputs(&batch)).await.into_result().unwrap();
    }
    values.truncate(1000);
    values.sort_by(f64::total_cmp);
    let found: Vec<f64> =
        serde_json::from_str(&engine.rows("v").await.unwrap()[0].get("x").unwrap().to_string()).unwrap();
    assert_eq!(found.len(), 5);
    for (found, exact) in found.into_iter().zip([0, 99, 499, 989, 999].map(|rank| values[rank])) {
        assert!((found - exact).abs() <= exact.abs() / 100.0, "{found} for {exact}");
    }
}

#[test]
fn check_warns_of_costs_that_grow_and_of_likely_slips() {
    for (column, expected) in [
        ("sum(x) OVER (ORDER BY id)", "may rewrite every later row"),
        ("x / sum(x) OVER (PARTITION BY g)", "may rewrite every row of it"),
        ("median(x) OVER (ORDER BY id)", "even an append reads the whole partition"),
        ("array_agg(x)", "must fit in 400 KB"),
        ("x + 1 AS z, lag(x) OVER (ORDER BY z)", "`z` is the item's attribute"),
        ("substr(a, 1, 10) - substr(b, 1, 10)", ""),
        ("lag(x) OVER (ORDER BY id)", ""),
        ("median(x)", ""),
    ] {
        let warnings =
            Project::views(&format!("CREATE VIEW v AS SELECT {column} AS y FROM t")).ok("check").stderr;
        assert_eq!(warnings.contains("warning"), !expected.is_empty(), "{column}: {warnings}");
        assert_has(warnings, expected);
    }
}
