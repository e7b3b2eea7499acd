//! `why` leads from a row to its items, and from an item to its rows or to the condition that it fails.

use std::collections::{BTreeMap, BTreeSet};

use rowfold::Item;
use serde_json::{Value as Json, json};

use super::setup::{Served, inserts, replayed, run, starter};
use crate::stages::shop;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, item, lines, record};

/// The keys of all the source items in an answer, at any depth.
fn items_behind(behind: &Json) -> BTreeSet<String> {
    let sources =
        behind["inputs"].as_array().unwrap().iter().flat_map(|input| input["from"].as_array().unwrap());
    let keys = |source: &Json| match source.get("keys") {
        Some(keys) => BTreeSet::from([keys.to_string()]),
        None => items_behind(source),
    };
    sources.flat_map(keys).collect()
}

fn plain(typed: &Json) -> Json {
    serde_json::from_str(&Item::from_typed_json(&typed.to_string()).unwrap().to_string()).unwrap()
}

/// What the shop's table holds after its feed, by key, each item in this form.
fn shop_items(form: fn(&Json) -> Json) -> BTreeMap<String, Json> {
    let mut items = BTreeMap::new();
    for line in shop::SMALL.feed() {
        let record = &serde_json::from_str::<Json>(&line).unwrap()["dynamodb"];
        match record.get("NewImage") {
            Some(image) => items.insert(plain(&record["Keys"]).to_string(), form(image)),
            None => items.remove(&plain(&record["Keys"]).to_string()),
        };
    }
    items
}

#[test]
fn a_joined_total_lists_exactly_its_pairs_and_what_each_gives() {
    let (project, items) =
        (replayed(shop::project(&["revenue_by_tier"]), &shop::SMALL.feed().join("\n")), shop_items(plain));
    let of_type = |kind: &'static str| items.iter().filter(move |(_, item)| item["type"] == kind);
    for row in project.rows("revenue_by_tier") {
        let tier: Json = serde_json::from_str(&row.get("tier").unwrap().to_string()).unwrap();
        let mut expected = BTreeSet::new();
        for (customer_key, customer) in of_type("Customer").filter(|(_, customer)| customer["tier"] == tier) {
            let orders = of_type("Order")
                .filter(|(_, order)| order["customer"] == customer["id"] && order["status"] != "CANCELLED");
            expected.extend(
                orders.map(|(key, order)| [key.clone(), customer_key.clone(), order["total"].to_string()]),
            );
        }
        let why = project.ok(&format!("why revenue_by_tier --key {tier} --limit 1000 --json")).json();
        let pair = |input: &Json| {
            [&input["from"][0]["keys"], &input["from"][1]["keys"], &input["gives"]["sum(o.total)"]]
                .map(Json::to_string)
        };
        assert_eq!(BTreeSet::from_iter(why["inputs"].as_array().unwrap().iter().map(pair)), expected);
        assert!(!expected.is_empty() && why["count"] == expected.len());
    }
}

#[test]
fn in_every_kind_of_view_a_row_leads_to_items_that_lead_back_to_it() {
    let views = shop::views();
    let (project, items) =
        (replayed(shop::project(&views), &shop::SMALL.feed().join("\n")), shop_items(Json::clone));
    let page = Served::start(&project, "ui");
    for view in &views {
        let rows = page.rows(view);
        assert_eq!(rows.len(), project.rows(view).len(), "{view}");
        let row = &rows[rows.len() / 2];
        let why = page.get("why", &[("view", view), ("id", row["id"].as_str().unwrap())]);
        assert_eq!(why["row"], row["values"], "{view}");
        let behind = items_behind(&why);
        assert!(!behind.is_empty() && behind.iter().all(|key| items.contains_key(key)), "{view}: {why}");

        // The first input of a window's row is its own. The others only have a part in its values.
        let mut source = &why;
        while source.get("keys").is_none() {
            source = &source["inputs"][0]["from"][0];
        }
        for given in [&source["keys"], &items[&source["keys"].to_string()]] {
            let fate =
                run(&project, &format!("why {view} --json --item"), &[&given.to_string()]).exits(0).json();
            let reaches_it = fate["steps"]
                .as_array()
                .unwrap()
                .iter()
                .any(|step| step["stage"] == **view && step["row"] == row["values"]);
            assert!(
                fate["is_stored"] == true && (reaches_it || fate["is_cut_short"] == true),
                "{view}: {fate}"
            );
        }
    }
}

#[test]
fn a_windows_row_lists_its_own_item_and_then_those_in_its_frame() {
    let sql = "CREATE VIEW by_rows AS SELECT id, sum(x) OVER (ORDER BY at ROWS BETWEEN 1 PRECEDING AND 2 FOLLOWING) AS s FROM t;
        CREATE VIEW by_time AS SELECT id, sum(x) OVER (ORDER BY at::TIMESTAMP RANGE INTERVAL '2 days' PRECEDING) AS s FROM t";
    let things =
        (1..=9).map(|id| json!({ "id": id, "x": id, "at": format!("2026-01-0{id}T00:00:00Z") })).collect();
    let project = replayed(Project::views(sql), &inserts("t", things));
    let ids = |words: &str| {
        let why = project.ok(words).json();
        let inputs = why["inputs"][0]["from"][0].get("inputs").unwrap_or(&why["inputs"]);
        Vec::from_iter(
            inputs.as_array().unwrap().iter().map(|input| input["from"][0]["keys"]["id"].as_u64().unwrap()),
        )
    };
    assert_eq!(ids("why by_rows --key 5 --json"), [5, 4, 6, 7]);
    assert_eq!(ids("why by_time --key 2026-01-05 --json"), [5, 3, 4]);
}

const ORDERS: &str = "CREATE VIEW v AS SELECT c.tier, sum(line.price) AS revenue
    FROM orders o JOIN customers c ON c.id = o.customer AND o.total > c.floor, UNNEST(o.lines) AS line
    WHERE o.status IN ('PAID', 'SENT') AND line.price > 0 GROUP BY c.tier HAVING sum(line.price) > 5";

fn orders() -> Project {
    let customers = inserts("customers", json!([{ "id": "ada", "tier": "gold", "floor": 1 }]));
    let order =
        json!([{ "id": "o1", "customer": "ada", "status": "PAID", "total": 2, "lines": [{ "price": 2 }] }]);
    replayed(Project::views(ORDERS), &(customers + &inserts("orders", order)))
}

#[test]
fn an_item_is_told_the_very_condition_that_leaves_it_out() {
    let project = orders();
    for (change, cause) in [
        (json!({ "status": "NEW" }), r#"`status IN ('PAID', 'SENT')` does not hold, since status is "NEW""#),
        (json!({ "status": null }), "since status is missing or NULL"),
        (json!({ "customer": "zed" }), r#"the join finds nothing of `customers` with `id` = "zed""#),
        (json!({ "total": 1 }), "`total > floor` does not hold, since total is 1 and floor is 1"),
        (json!({ "lines": [] }), "`lines` has no elements"),
        (json!({ "lines": [{ "price": 0 }] }), "`line.price > 0` does not hold, since line.price is 0"),
        (json!({ "lines": 7 }), "rejected: UNNEST"),
        (json!({}), "its group does not meet `sum(line.price) > 5`"),
    ] {
        let mut order =
            json!({ "id": "o1", "customer": "ada", "status": "PAID", "total": 2, "lines": [{ "price": 2 }] });
        order.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let told = run(&project, "why v --item", &[&order.to_string()]).exits(0);
        assert_has(&told.stdout, cause);
        assert_has(&told.stdout, "is not in v");
        assert_eq!(
            told.stderr.contains("has not had the item in this form"),
            change != json!({}),
            "{change}"
        );
    }
    assert_has(
        project.ok("why v --key gold").stdout,
        "the group has 1 input, and HAVING leaves it without a row",
    );
}

#[test]
fn a_question_that_cannot_be_answered_says_what_it_lacks() {
    let project = orders();
    for (words, cause) in [
        ("why v", "give a value at least for tier"),
        ("why w --key 1", "those known are: v"),
        (r#"why v --item {"name":1}"#, "the key of `orders` is id"),
        (r#"why v --item {"id":"new","x":1}"#, "say with --table"),
        (r#"why v --item {"id":"o1"} --table lines"#, "is fed by orders, customers"),
        ("why v --item [1]", "an item is a JSON object"),
    ] {
        assert_has(project.run(words).exits(2).stderr, cause);
    }
}

#[test]
fn it_goes_by_the_sql_that_the_store_runs_and_reads_an_item_from_its_table() {
    let (dynamo, thing) = (Dynamo::start(), item(json!({ "id": "a", "kind": "x\u{1b}[2J" })));
    dynamo.create("things", &[("id", "S")]);
    dynamo.put("things", &thing);
    let project = Project::views("CREATE VIEW v AS SELECT count(*) AS n FROM things WHERE kind = 'y'")
        .on(&dynamo, &["things"]);
    let project = replayed(project, &lines(&[record("things", "INSERT", 1, &thing)]));
    project.write("views.sql", "CREATE VIEW v AS SELECT oops");
    assert_has(
        project.ok(r#"why v --item {"id":{"S":"a"}}"#).stdout,
        r#"`kind = 'y'` does not hold, since kind is "x\u001b[2J""#,
    );
}

#[test]
fn of_an_item_that_the_store_lacks_no_more_is_claimed_than_is_known() {
    let sql = "CREATE VIEW sums AS SELECT g, sum(x) AS x FROM t GROUP BY g;
        CREATE VIEW over_sums AS SELECT g FROM sums;
        CREATE VIEW large AS SELECT g FROM t GROUP BY g HAVING count(*) > 5;
        CREATE VIEW best AS SELECT id FROM t ORDER BY x DESC LIMIT 1";
    let project = replayed(Project::views(sql), &inserts("t", json!([{ "id": 1, "g": 1, "x": 3 }])));
    let verdict = |view| {
        project.ok(&format!(r#"why {view} --json --item {{"id":2,"g":2,"x":9}}"#)).json()["is_in_view"]
            .clone()
    };
    assert_eq!(json!(["sums", "over_sums", "large", "best"].map(verdict)), json!([true, null, null, null]));
}

#[test]
fn a_total_that_lacks_rejected_items_says_so() {
    let things = json!([{ "id": 1, "x": 1 }, { "id": 2, "x": "two" }]);
    let project =
        replayed(Project::views("CREATE VIEW v AS SELECT sum(x) AS x FROM t"), &inserts("t", things));
    assert_has(project.ok("why v").stderr, "`v` has rejected 1 input");
}

#[test]
fn it_traces_the_data_that_dev_runs_on_with_no_store() {
    let project = starter();
    let items = std::fs::read_to_string(project.path("items.jsonl")).unwrap();
    let orders = items.lines().filter(|line| {
        line.contains("CUSTOMER#dev") && line.contains("ORDER#") && !line.contains("CANCELLED")
    });
    let why = project.ok("why revenue_by_tier --key bronze --data items.jsonl --json").json();
    assert_eq!([&why["count"], &why["row"]["orders"]], [&json!(orders.count()); 2]);
    assert!(!project.path("rowfold.db").exists());
}

#[test]
fn the_one_match_of_a_subquery_is_found_among_many_rows() {
    let sql = "CREATE VIEW v AS SELECT count(*) AS n FROM a WHERE EXISTS (SELECT 1 FROM b WHERE b.g = a.g AND b.id > a.id)";
    let insert = |table, id: u32| record(table, "INSERT", 1, &item(json!({ "id": id, "g": 1 })));
    let feed = Vec::from_iter((0..=1100).map(|id| insert("b", id)).chain([insert("a", 1099)]));
    let why = replayed(Project::views(sql), &lines(&feed)).ok("why v --json").json();
    assert_eq!(items_behind(&why), [r#"{"id":1099}"#, r#"{"id":1100}"#].map(String::from).into());
}
