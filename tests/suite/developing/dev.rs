//! `dev` takes data in any form, runs the views again at each save, and only reads from AWS.

use std::sync::{Arc, Mutex};

use serde_json::{Value as Json, json};

use super::setup::{Served, inserts, starter};
use crate::backfill::write_export;
use crate::support::dynamo::Dynamo;
use crate::support::program::{Project, eventually};
use crate::support::proxy::proxy;
use crate::support::{assert_has, gzip, item, items, typed};

const TOTAL: &str = "CREATE VIEW v WITH (publish = 'sqs:out') AS\nSELECT sum(total) AS total FROM things";

fn things() -> Json {
    json!([{ "id": "a", "total": 1, "body": "{\"eventID\": 1}" }, { "id": "b", "total": 20, "eventID": "x", "Records": [], "dynamodb": "yes" }])
}

/// As an editor does it, so that `dev` never sees half of the file.
fn save(project: &Project, sql: &str) {
    project.write("saved", sql);
    std::fs::rename(project.path("saved"), project.path("views.sql")).unwrap();
}

#[test]
fn every_form_of_the_same_items_gives_the_same_rows() {
    let (project, all) = (Project::views(TOTAL), items(things()));
    let tagged = Vec::from_iter(all.iter().map(typed));
    project.write("feed.jsonl", inserts("things", things()));
    project.write("plain.jsonl", format!("{}\n{}\n", all[0], all[1]));
    project.write("list.json.gz", gzip(format!("{:#}", things()).as_bytes()));
    project.write(
        "scan.json",
        format!("{:#}", json!({ "Items": tagged, "Count": 2, "ScannedCount": 2, "ConsumedCapacity": null })),
    );
    project.write("document.json", json!({ "$metadata": {}, "Items": things() }).to_string());
    project.write("tagged.json", json!(tagged).to_string());
    write_export(&project, &all, json!({}));
    for path in [
        "feed.jsonl",
        "plain.jsonl",
        "list.json.gz",
        "scan.json",
        "document.json",
        "tagged.json",
        "export",
        "export/data",
    ] {
        let mut dev = Served::start(&project, &format!("dev {path} --key things=id"));
        assert_eq!(
            (dev.report()["problem"].clone(), dev.values("v")),
            (json!(null), json!([{ "total": 21 }])),
            "{path}"
        );
    }
    assert!(!project.path("rowfold.db").exists());
}

#[test]
fn a_typo_gets_a_hint_an_error_keeps_the_last_rows_and_a_fix_clears_both() {
    let project = Project::views(&TOTAL.replace("sum(total)", "sum(totl)"));
    project.write("things.json", things().to_string());
    let mut dev = Served::start(&project, "dev things.json --key things=id");
    assert_has(&dev.report()["warnings"][0]["message"], "no item has `totl`; 2 have `total`");

    save(&project, &TOTAL.replace("sum(total)", "summ(total)"));
    let problem = dev.report()["problem"].clone();
    assert_eq!(
        [&problem["line"], &problem["column"], &problem["source"]],
        [&json!(2), &json!(8), &json!("SELECT summ(total) AS total FROM things")]
    );
    assert_eq!(
        (dev.get("overview", &[])["problem"].clone(), dev.values("v")),
        (problem, json!([{ "total": null }]))
    );

    save(&project, TOTAL);
    let report = dev.report();
    assert_eq!(
        [&report["problem"], &report["warnings"], &dev.values("v")],
        [&json!(null), &json!([]), &json!([{ "total": 21 }])]
    );
}

#[test]
fn items_that_cannot_be_told_apart_or_placed_are_named() {
    let project = Project::views(&format!("{TOTAL}; CREATE VIEW w AS SELECT id FROM others"));
    project.write("things.json", "{\"id\": 1, \"n\": 1}\n{\"id\": 1, \"n\": 2}\n");
    project.write("data.json", things().to_string());
    for (words, cause) in [
        ("things.json", "--key things=ATTRIBUTE"),
        ("things.json --key things=id", "things.json: line 2: an earlier item of `things` has the key"),
        ("things.json --key things=pk", "line 1: an item of `things` needs"),
        ("data.json --key things=id", "name the file after one"),
        ("data.json --table thing", "no view reads `thing`"),
    ] {
        assert_has(&Served::start(&project, &format!("dev {words}")).report()["problem"]["message"], cause);
    }
    project.write("number.json", r#"{"id": {"N": "x"}}"#);
    assert_has(project.run("dev number.json").exits(2).stderr, "number");
    project.write("bad.json", "{\"id\": 1}\n{\"id\": }\n");
    assert_has(project.run("dev bad.json").exits(2).stderr, "bad.json: line 2");
}

#[test]
fn a_live_table_is_sampled_and_followed_and_nothing_is_written_or_published() {
    let (dynamo, actions) = (Dynamo::start(), Arc::new(Mutex::new(std::collections::BTreeSet::new())));
    dynamo.create("prod", &[("id", "S")]);
    items(things()).iter().for_each(|thing| dynamo.put("prod", thing));
    let seen = actions.clone();
    let watched = proxy(dynamo.address, move |request| {
        seen.lock().unwrap().insert(request.action.clone());
        request.forward()
    });
    let project = Project::views(TOTAL).on(&dynamo.through(watched), &[]);
    assert_has(
        &Served::start(&project, "dev --source things=prod --sample 1").report()["warnings"],
        "a sample of 1 item of `prod`",
    );

    let mut dev = Served::start(&project, "dev --source things=prod");
    assert_eq!((dev.report()["records"].clone(), dev.values("v")), (json!(2), json!([{ "total": 21 }])));
    dynamo.put("prod", &item(json!({ "id": "c", "total": 300 })));
    dynamo.put("prod", &item(json!({ "id": "b", "total": 40 })));
    dynamo.delete("prod", &item(json!({ "id": "a" })));
    eventually(|| dev.values("v") == json!([{ "total": 340 }]));
    save(&project, &TOTAL.replace("sum(total)", "max(total) + count(*)"));
    dev.report();
    assert_eq!(dev.values("v"), json!([{ "total": 302 }]));
    let reads = ["DescribeStream", "DescribeTable", "GetRecords", "GetShardIterator", "Scan"];
    assert_eq!(Vec::from_iter(actions.lock().unwrap().iter().cloned()), reads);
}

#[test]
fn a_typo_in_the_field_of_a_line_item_gets_a_hint_too() {
    let project = starter();
    let mut dev = Served::start(&project, "dev items.jsonl");
    assert_eq!(dev.report()["warnings"], json!([]));
    save(
        &project,
        &std::fs::read_to_string(project.path("views.sql"))
            .unwrap()
            .replace("sum(line.quantity)", "sum(line.quantty)"),
    );
    let hint = &dev.report()["warnings"][0];
    assert_has(&hint["message"], "no item has `line.quantty`");
    assert_has(&hint["message"], "have `quantity`");
    save(&project, "");
    assert_has(&dev.report()["problem"]["message"], "no CREATE VIEW");
}

#[test]
fn an_item_that_is_not_json_is_told_from_one_that_is_no_object() {
    let project = Project::views(TOTAL);
    for (text, cause) in [("{\"id\": 2, \"total\": NaN}", "not valid JSON"), ("[[2]]", "as a JSON object")] {
        project.write("things.json", format!("{{\"id\": 1}}\n{text}"));
        let message = project.run("dev things.json --key things=id").exits(2).stderr;
        assert_has(&message, "line 2");
        assert_has(message, cause);
    }
}
