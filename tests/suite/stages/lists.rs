//! One item makes many rows: each way to write `UNNEST`, long lists, and a Rust view.

use std::sync::Arc;

use rowfold::store::MemoryStore;
use rowfold::{App, BoxError, Engine, Key, View, ViewSpec};
use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, engine_for, inputs, item, items, lines, record};

#[tokio::test]
async fn lists_sets_and_maps_unnest_in_every_spelling() {
    let mut change = record(
        "shop",
        "INSERT",
        1,
        &item(json!({
            "id": 1, "lines": [{ "sku": "a", "parts": [1, 2] }, { "sku": "a", "parts": [] }], "stock": { "x": 3, "y": 4 },
        })),
    );
    change["dynamodb"]["NewImage"]["tags"] = json!({ "SS": ["red", "blue"] });
    for (query, expected) in [
        ("SELECT line.sku AS x FROM shop, UNNEST(lines) AS t(line)", json!(["a", "a"])),
        ("SELECT line.sku AS x FROM shop o CROSS JOIN UNNEST(o.lines) AS line", json!(["a", "a"])),
        ("SELECT line.sku AS x FROM shop o, o.lines AS line", json!(["a", "a"])),
        ("SELECT n AS x FROM shop, UNNEST(lines) WITH ORDINALITY AS t(line, n)", json!([1, 2])),
        ("SELECT part AS x FROM shop o, o.lines AS line, line.parts AS part", json!([1, 2])),
        (
            "SELECT part AS x FROM shop o, o.lines AS line LEFT JOIN UNNEST(line.parts) AS part ON true",
            json!([1, 2, null]),
        ),
        ("SELECT UNNEST(tags) AS x FROM shop", json!(["blue", "red"])),
        ("SELECT e.key || e.value::TEXT AS x FROM shop, UNNEST(stock) AS e", json!(["x3", "y4"])),
        ("SELECT UNNEST(lines).sku AS x FROM shop", json!(["a", "a"])),
        ("SELECT (SELECT count(*) FROM o.lines l WHERE l.sku = 'a') AS x FROM shop o", json!([2])),
        ("SELECT (SELECT avg(e.value) FROM UNNEST(stock) e) AS x FROM shop", json!([3.5])),
        ("SELECT (SELECT arg_max(e.key, e.value) FROM UNNEST(stock) e) AS x FROM shop", json!(["y"])),
        ("SELECT UNNEST(tags) AS x FROM (SELECT tags FROM shop) s WHERE x = 'red'", json!(["red"])),
        ("SELECT x FROM shop, UNNEST(missing) AS x", json!([])),
    ] {
        let engine = engine_for(&format!("CREATE VIEW v AS {query}")).await;
        assert_eq!(
            engine.apply_batch(inputs(&[change.clone()])).await.into_result().unwrap().rejected,
            0,
            "{query}"
        );
        let rows = expected.as_array().unwrap().iter().map(|x| item(json!({ "x": x })));
        assert_eq!(engine.rows("v").await.unwrap(), Vec::from_iter(rows), "{query}");
    }
}

fn with_list(sequence: u64, list: std::ops::Range<u32>) -> Json {
    record("things", "MODIFY", sequence, &item(json!({ "id": "big", "list": Vec::from_iter(list) })))
}

#[test]
fn an_item_with_five_thousand_elements_is_added_edited_and_removed_on_dynamodb() {
    let sql = "CREATE VIEW v AS SELECT count(*) AS n, sum(x) AS x FROM things, UNNEST(list) AS x;
               CREATE VIEW w AS SELECT x FROM things, UNNEST(list) AS x";
    let project = Project::views(sql).on(&Dynamo::start(), &[]);
    let removal = record("things", "REMOVE", 3, &item(json!({ "id": "big" })));
    for (change, list) in [(with_list(1, 0..5000), 0..5000), (with_list(2, 7..90), 7..90), (removal, 0..0)] {
        project.write("feed.jsonl", lines(&[change]));
        let consumed = &project.ok("replay feed.jsonl --json").json()["consumed"];
        assert!(consumed["read_units"].as_f64().unwrap() < 4.0 * 5000.0, "{consumed}");
        let sum = list.clone().reduce(|a, b| a + b);
        assert_eq!(project.rows("v"), items(json!([{ "n": list.len(), "x": sum }])));
        assert_eq!(project.rows("w"), Vec::from_iter(list.map(|x| item(json!({ "x": x })))));
    }
}

#[test]
fn an_item_past_the_limit_is_rejected_by_name_until_it_shrinks() {
    // Unnested three times over, the list would make 125 billion rows.
    let project = Project::views(
        "CREATE VIEW v AS SELECT count(*) AS n FROM things t, t.list AS a, t.list AS b, t.list AS c WHERE a + b + c < 2",
    );
    project.write("feed.jsonl", lines(&[with_list(1, 0..5000)]));
    project.ok("replay feed.jsonl");
    let [rejected] = &project.parked()[..] else { panic!("{:?}", project.parked()) };
    assert_has(&rejected["key"], "big");
    assert_has(&rejected["error"], "the limit of 10000 rows");
    assert_eq!(
        (project.status("v")["rejected"].clone(), project.rows("v")),
        (json!(1), items(json!([{ "n": 0 }])))
    );

    project.write("feed.jsonl", lines(&[with_list(2, 0..3)]));
    project.ok("replay feed.jsonl");
    assert_eq!((project.parked(), project.rows("v")), (vec![], items(json!([{ "n": 4 }]))));
}

#[derive(Deserialize)]
struct Product {
    tags: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
struct Tagged {
    tag: String,
    products: u64,
}

struct Tags;

impl View for Tags {
    type Item = String;
    type Contribution = String;
    type Row = Tagged;

    fn spec(&self) -> ViewSpec {
        ViewSpec::new("tags", "products")
    }

    fn contribute(&self, tag: String) -> Result<Option<(Key, String)>, BoxError> {
        Ok(Some((Key::new(tag.clone()), tag)))
    }

    fn add(&self, row: &mut Tagged, tag: &String) {
        *row = Tagged { tag: tag.clone(), products: row.products + 1 };
    }

    fn retract(&self, row: &mut Tagged, _: &String) {
        row.products -= 1;
    }
}

#[tokio::test]
async fn a_rust_view_makes_several_contributions() {
    let app = App::new().view_over(Tags, |product: Product| Ok(product.tags));
    let engine = Engine::builder(app, Arc::new(MemoryStore::new())).start().await.unwrap();
    for (sequence, id, tags) in [
        (1, 1, json!(["a", "b"])),
        (2, 2, json!(["b", "b", "c"])),
        (3, 1, json!(["c"])),
        (1, 1, json!(["a", "b"])),
    ] {
        let change = record("products", "MODIFY", sequence, &item(json!({ "id": id, "tags": tags })));
        engine.apply_batch(inputs(&[change])).await.into_result().unwrap();
    }
    assert_eq!(
        engine.rows("tags").await.unwrap(),
        items(json!([{ "tag": "b", "products": 2 }, { "tag": "c", "products": 2 }]))
    );

    let tags = Vec::from_iter((0..2000).map(|n| format!("{n:0100}")));
    let change = record("products", "MODIFY", 4, &item(json!({ "id": 3, "tags": tags })));
    assert_eq!(engine.apply_batch(inputs(&[change])).await.into_result().unwrap().rejected, 1);
}
