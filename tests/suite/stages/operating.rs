//! What an operator does to a view of several stages: reads it by key, watches it, repairs it and drops it.

use rowfold::Item;
use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, item, items, lines, record, typed};

const DETAILS: &str = "CREATE VIEW details WITH (partition = 'tier') AS
    SELECT c.tier, o.id, o.total * c.rate AS due FROM orders o JOIN customers c ON c.id = o.customer;";
const TOTALS: &str = "CREATE VIEW totals AS SELECT tier, sum(due) AS due FROM details GROUP BY tier;";

struct Shop {
    project: Project,
    dynamo: Dynamo,
    sequences: std::ops::RangeFrom<u64>,
}

impl Shop {
    /// One customer with two orders.
    fn start(sql: &str) -> Self {
        let dynamo = Dynamo::start();
        ["orders", "customers"].into_iter().for_each(|table| dynamo.create(table, &[("id", "S")]));
        let project = Project::views(sql).on(&dynamo, &["orders", "customers"]);
        project.ok("init");
        let mut shop = Self { project, dynamo, sequences: 1.. };
        shop.put("orders", json!({ "id": "o1", "customer": "c1", "total": 5 }));
        shop.put("customers", json!({ "id": "c1", "tier": "gold", "rate": 2 }));
        shop.put("orders", json!({ "id": "o2", "customer": "c1", "total": 1 }));
        shop
    }

    /// Changes the table, and writes the record of that into `feed.jsonl`.
    fn change(&mut self, table: &str, image: Json) {
        let image = item(image);
        self.dynamo.put(table, &image);
        self.project
            .write("feed.jsonl", lines(&[record(table, "MODIFY", self.sequences.next().unwrap(), &image)]));
    }

    fn put(&mut self, table: &str, image: Json) {
        self.change(table, image);
        self.project.ok("replay feed.jsonl");
    }

    #[track_caller]
    fn assert_due(&self, due: u64) {
        assert_eq!(self.project.rows("totals"), items(json!([{ "tier": "gold", "due": due }])));
    }

    fn states(&self) -> Json {
        json!(["details", "totals"].map(|view| self.project.status(view)["state"].clone()))
    }
}

fn shop() -> Shop {
    Shop::start(&format!("{DETAILS}{TOTALS}"))
}

#[test]
fn a_joined_row_is_read_by_the_key_that_check_prints() {
    let shop = shop();
    let request = shop.project.ok("check --json").json()["projections"][0]["get_item"].to_string();
    let request = request.replace("<tier>", "gold").replace("<key of o>", "o2").replace("<key of c>", "c1");
    assert_eq!(
        shop.dynamo.call("GetItem", serde_json::from_str(&request).unwrap())["Item"]["due"],
        json!({ "N": "2" })
    );
}

#[test]
fn status_names_every_table_behind_a_view() {
    let listing = shop().project.ok("status").stdout;
    for view in ["details", "totals"] {
        let line = listing.lines().find(|line| line.starts_with(view)).unwrap();
        assert!(line.contains("orders") && line.contains("customers"), "{listing}");
    }
}

#[test]
fn a_rejected_pair_names_both_of_its_items_and_heals_with_either() {
    let mut shop = shop();
    shop.put("orders", json!({ "id": "o2", "customer": "c1", "total": "one" }));
    let [rejected] = &shop.project.parked()[..] else { panic!("{:?}", shop.project.parked()) };
    assert_eq!([&rejected["state"], &rejected["projection"]], ["rejected", "details"]);
    ["o2", "c1"].into_iter().for_each(|id| assert_has(&rejected["key"], id));
    shop.assert_due(10);
    shop.put("orders", json!({ "id": "o2", "customer": "c1", "total": 3 }));
    assert_eq!(shop.project.parked(), [Json::Null; 0]);
    shop.assert_due(16);
}

#[test]
fn a_lost_record_is_found_and_repaired_through_to_the_readers() {
    let mut shop = shop();
    shop.change("customers", json!({ "id": "c1", "tier": "gold", "rate": 3 }));
    assert_has(shop.project.run("verify details --settle 0").exits(1).stdout, "c1");
    shop.project.ok("repair details");
    shop.assert_due(18);
    shop.project.ok("verify --settle 0");
}

#[test]
fn a_parked_item_is_redriven_through_to_the_readers() {
    let sql = "CREATE VIEW rates AS SELECT lower(tier) AS name, max(rate) AS rate FROM customers GROUP BY tier;
        CREATE VIEW totals AS SELECT r.name AS tier, sum(o.total * r.rate) AS due FROM orders o, rates r GROUP BY 1";
    let mut shop = Shop::start(sql);
    // The row of this group cannot be made, since `lower` takes no number.
    shop.change("customers", json!({ "id": "c2", "tier": 1, "rate": 3 }));
    shop.project.run("replay feed.jsonl --on-poison park");
    assert_eq!(["rates", "totals"].map(|view| shop.project.status(view)["parked"].clone()), [1, 1]);
    shop.assert_due(12);
    shop.change("customers", json!({ "id": "c2", "tier": "gold", "rate": 3 }));
    assert_eq!(shop.project.ok("redrive --json").json(), json!({ "cleared": 1, "remaining": 0 }));
    shop.assert_due(18);
}

#[test]
fn a_redrive_takes_a_rejected_pair_once_its_row_has_room() {
    let sql = "CREATE VIEW v AS SELECT sum(o.total)::DECIMAL(1, 0) AS x FROM orders o JOIN customers c ON c.id = o.customer";
    let mut shop = Shop::start(sql);
    shop.put("orders", json!({ "id": "o3", "customer": "c1", "total": 4 }));
    assert_has(&shop.project.parked()[0]["key"], "o3");
    shop.put("orders", json!({ "id": "o1", "customer": "c1", "total": 2 }));
    shop.project.ok("redrive");
    assert_eq!((shop.project.parked(), shop.project.rows("v")), (vec![], items(json!([{ "x": 7 }]))));
}

#[test]
fn a_wide_item_is_stored_once_however_many_ways_a_join_names_it() {
    let sql = "CREATE VIEW v AS SELECT o.id, length(o.note.text) AS n FROM orders o JOIN customers c
        ON c.id = o.customer AND (o.note IS NOT NULL OR c.rate = 0)";
    let mut shop = Shop::start(sql);
    shop.put("orders", json!({ "id": "o3", "customer": "c1", "note": { "text": "x".repeat(300_000) } }));
    assert_eq!(shop.project.rows("v"), items(json!([{ "id": "o3", "n": 300_000 }])));
}

#[test]
fn a_catalog_that_release_0_1_has_written_still_guards_the_readers() {
    let shop = shop();
    let is_catalog = |record: &Item| record.get("pk").unwrap().as_str() == Some("registry");
    let catalog = shop.dynamo.scan("rows-state").into_iter().find(is_catalog).unwrap();
    // That release writes back only the fields that it knows.
    let text = typed(&catalog).to_string();
    assert_has(&text, "reads");
    let written: Json = serde_json::from_str(&text.replace("reads", "other")).unwrap();
    shop.dynamo.call("PutItem", json!({ "TableName": "rows-state", "Item": written }));

    assert_has(shop.project.run("drop details --yes").exits(2).stderr, "`details` is read by `totals`");
    shop.project.ok("init");
    assert_eq!(shop.states(), json!(["incomplete", "incomplete"]));
}

#[test]
fn a_view_on_a_join_is_keyed_by_the_join_and_names_its_items() {
    let mut shop = Shop::start(&format!(
        "{DETAILS} CREATE VIEW v AS SELECT upper(due) AS due FROM details WHERE due > 5"
    ));
    assert_has(&shop.project.parked()[0]["key"], r#"[\"gold\",\"o1\",\"c1\"]"#);
    shop.project.write("views.sql", format!("{DETAILS} CREATE VIEW w AS SELECT due FROM details"));
    shop.project.ok("backfill w");
    shop.put("orders", json!({ "id": "o#3", "customer": "c1", "total": 4 }));
    let key = json!({ "pk": { "S": "w#gold" }, "sk": { "S": "o%233#c1" } });
    assert_eq!(
        shop.dynamo.call("GetItem", json!({ "TableName": "rows", "Key": key }))["Item"]["due"],
        json!({ "N": "8" })
    );
}

#[test]
fn a_flaw_upstream_shows_downstream_until_a_backfill() {
    let mut shop = shop();
    shop.project.write(
        "views.sql",
        "CREATE VIEW a AS SELECT id FROM orders; CREATE VIEW b AS SELECT id FROM customers",
    );
    shop.put("orders", json!({ "id": "o3", "customer": "c1", "total": 4 }));
    assert_eq!(shop.states(), json!(["incomplete", "incomplete"]));
    assert_has(&shop.project.status("totals")["reason"], "`details`");
    shop.project.write("views.sql", format!("{DETAILS}{TOTALS}"));
    shop.project.ok("backfill details");
    assert_eq!(shop.states(), json!(["live", "live"]));
    shop.assert_due(20);
}

#[test]
fn a_reader_that_a_rollback_lacks_is_incomplete_until_a_backfill() {
    let mut shop = shop();
    shop.project.write("views.sql", DETAILS);
    shop.put("orders", json!({ "id": "o3", "customer": "c1", "total": 4 }));
    assert_eq!(shop.states(), json!(["live", "incomplete"]));
    shop.project.write("views.sql", format!("{DETAILS}{TOTALS}"));
    shop.project.ok("backfill totals");
    assert_eq!(shop.states(), json!(["live", "live"]));
    shop.assert_due(20);
}

#[test]
fn a_view_is_dropped_only_after_its_readers_and_leaves_nothing() {
    let shop = shop();
    shop.project.write(
        "views.sql",
        "CREATE VIEW a AS SELECT id FROM orders; CREATE VIEW b AS SELECT id FROM customers",
    );
    assert_has(shop.project.run("drop details --yes").exits(2).stderr, "`details` is read by `totals`");
    shop.assert_due(12);
    shop.project.ok("drop totals --yes");
    shop.project.ok("drop details --yes");
    assert_eq!(shop.dynamo.scan("rows"), []);
    // As for any view, the catalog remembers it.
    let is_of_no_catalog = |record: &Item| {
        !matches!(record.get("_rowfold_of").unwrap().as_str(), Some("definitions" | "registry"))
    };
    for record in shop.dynamo.scan("rows-state").into_iter().filter(is_of_no_catalog) {
        let text = typed(&record).to_string();
        assert!(!text.contains("gold") && !text.contains("derived") && !text.contains("details/"), "{text}");
    }
}

#[test]
fn a_published_view_on_a_join_emits_each_change_once() {
    let published = TOTALS.replace("totals", "totals WITH (publish = 'sqs:out')");
    let mut shop = Shop::start(&format!("{DETAILS}{published}"));
    shop.put("customers", json!({ "id": "c1", "tier": "gold", "rate": 3 }));
    shop.project.ok("replay feed.jsonl");
    let listed = shop.project.ok("jobs list --json").json();
    let dues = listed["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|job| [&job["data"]["old"]["due"], &job["data"]["new"]["due"]]);
    assert_eq!(json!(Vec::from_iter(dues)), json!([[null, 10], [10, 12], [12, 18]]));
}

#[test]
fn the_event_filter_lets_both_sides_of_a_join_through() {
    let dynamo = Dynamo::start();
    dynamo.create("shop", &[("pk", "S"), ("sk", "S")]);
    let sql = "CREATE VIEW v AS SELECT c.name, o.total FROM shop c JOIN shop o ON o.pk = c.pk
               WHERE c.sk = 'PROFILE' AND starts_with(o.sk, 'ORDER#')";
    let filter = Project::views(sql).on(&dynamo, &["shop"]).ok("check --json").json()["tables"][0]["filter"]
        .to_string();
    ["PROFILE", "ORDER#"].into_iter().for_each(|part| assert_has(&filter, part));
}

#[test]
fn a_name_after_from_stays_a_table_where_release_0_1_took_it_for_one() {
    let sql = "CREATE VIEW things AS SELECT id FROM others; CREATE VIEW v AS SELECT id FROM things";
    let reads = |project: &Project, flags: &str| {
        project.ok(&format!("check --json {flags}")).json()["projections"][1]["table"].clone()
    };
    assert_eq!(reads(&Project::views(sql), ""), "others");
    assert_eq!(reads(&Project::views(sql), "--source things=things"), "things");
    assert_eq!(reads(&Project::views(&sql.replace("others", "things")), ""), "things");

    let fed = Project::views("CREATE VIEW v AS SELECT id FROM things");
    fed.write("feed.jsonl", lines(&[record("things", "INSERT", 1, &item(json!({ "id": 1 })))]));
    fed.ok("replay feed.jsonl");
    fed.write("views.sql", sql);
    assert_eq!(reads(&fed, ""), "things");
    assert_has(
        fed.run("replay feed.jsonl --store sqlite:fresh.db").exits(1).stderr,
        "pass --source things=things",
    );
}
