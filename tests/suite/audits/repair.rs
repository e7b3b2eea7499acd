//! Repair restores every damaged row and ledger entry, and changes that arrive afterwards neither undo it nor
//! count twice.

use rowfold::Value;
use serde_json::json;

use super::setup::{GROUPS, findings, thing};
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::projects::init_views;
use crate::support::runtime::Function;
use crate::support::{assert_has, expiry, item, items, record};

#[test]
fn each_kind_of_damage_on_dynamodb_is_found_named_and_repaired() {
    let dynamo = Dynamo::start();
    let project = init_views(GROUPS, &dynamo);
    (1..).zip(["a", "b", "c", "d", "e"]).for_each(|(id, group)| dynamo.put("things", &thing(id, group, id)));
    project.ok("follow --until-idle");
    assert_eq!(project.ok("verify --settle 0").stdout, "groups: 5 rows, clean\n");

    dynamo.put("rows", &dynamo.get("rows", "groups#a").unwrap().with("x", 99));
    dynamo.delete("rows", &item(json!({ "pk": "groups#b", "sk": "#" })));
    dynamo.put("rows", &item(json!({ "pk": "groups#stray", "sk": "#", "x": 1 })));
    dynamo.put("things", &thing(3, "c", 30));
    dynamo.put(
        "rows-state",
        &dynamo.get("rows-state", "item#things#$4").unwrap().with("_rowfold_entry", Value::Binary(vec![7])),
    );
    let before = [dynamo.scan("rows"), dynamo.scan("rows-state")];
    let expected = [
        "groups#a different damage",
        "groups#b missing damage",
        "groups#c different lag",
        "groups#d bookkeeping damage",
        "groups#stray extra damage",
        "item#things#$4 bookkeeping damage",
    ];
    assert_eq!([findings(&project, "verify"), findings(&project, "repair --dry-run")], [expected, expected]);
    assert_has(
        project.run("verify --settle 0").stdout,
        "    expected {\"g\":\"a\",\"x\":1}\n    actual   {\"g\":\"a\",\"x\":99}",
    );
    assert_eq!([dynamo.scan("rows"), dynamo.scan("rows-state")], before, "verify wrote something");

    project.ok("repair");
    // The change that repair read from the table now arrives by the stream, and must not count again.
    project.ok("follow --until-idle");
    let sums = json!([{ "g": "a", "x": 1 }, { "g": "b", "x": 2 }, { "g": "c", "x": 30 }, { "g": "d", "x": 4 }, { "g": "e", "x": 5 }]);
    assert_eq!((project.rows("groups"), &project.status("groups")["state"]), (items(sums), &json!("live")));
    project.ok("verify --settle 0");
}

#[test]
fn totals_kept_past_expiry_survive_verify_and_repair() {
    let dynamo = Dynamo::start();
    let project =
        init_views("CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM things", &dynamo);
    let gone = thing(1, "", 5);
    let stays = thing(2, "", 70);
    dynamo.put("things", &stays);
    let records = [
        record("things", "INSERT", 1, &gone),
        record("things", "INSERT", 2, &stays),
        expiry("things", 3, &gone),
    ];
    assert!(Function::start(&project, "rowfold-views").failures(&records).is_empty());
    project.ok("verify --settle 0");
    dynamo.delete("rows", &item(json!({ "pk": "ever", "sk": "#" })));
    project.ok("repair");
    project.ok("backfill ever");
    assert_eq!(project.rows("ever"), items(json!([{ "x": 75 }])));

    // The table no longer has the expired item, so repair cannot replace a damaged record of it.
    let kept = dynamo
        .scan("rows-state")
        .into_iter()
        .find(|entry| entry.get("pk").unwrap().as_str().unwrap().starts_with("expired#"));
    dynamo.put("rows-state", &kept.unwrap().with("_rowfold_entry", "?"));
    assert_has(project.run("repair").exits(1).stderr, "nothing was changed");
    assert_eq!(project.rows("ever"), items(json!([{ "x": 75 }])));
}

#[test]
fn an_older_change_that_arrives_after_a_repair_does_not_undo_it() {
    let dynamo = Dynamo::start();
    let project = init_views(GROUPS, &dynamo);
    dynamo.put("things", &thing(1, "a", 3));
    project.ok("repair");
    // The record that set `x` to 3 is lost. The one before it was only delayed, and arrives now.
    let delayed = record("things", "INSERT", 1, &thing(1, "a", 2));
    assert!(Function::start(&project, "rowfold-views").failures(&[delayed]).is_empty());
    assert_eq!(project.rows("groups"), items(json!([{ "g": "a", "x": 3 }])));
}

#[test]
fn an_entry_replaced_by_hand_is_repaired_and_the_wrong_source_table_is_refused() {
    let dynamo = Dynamo::start();
    let project = init_views(GROUPS, &dynamo);
    (1..=2).for_each(|id| dynamo.put("things", &thing(id, "a", id)));
    project.ok("follow --until-idle");
    dynamo.put("rows-state", &item(json!({ "pk": "item#things#$2", "sk": "#" })));
    project.ok("repair");
    dynamo.create("others", &[("id", "N")]);
    for command in ["repair", "verify", "backfill groups"] {
        assert_has(
            project.run(&format!("{command} --source things=others")).exits(2).stderr,
            "is fed by the table `things`",
        );
    }
    assert_eq!(project.rows("groups"), items(json!([{ "g": "a", "x": 3 }])));
}

#[test]
fn every_table_that_lacks_its_real_name_is_named_at_once() {
    let dynamo = Dynamo::start();
    let project =
        Project::views("CREATE VIEW v AS SELECT a.id FROM a JOIN b ON a.id = b.id").on(&dynamo, &[]);
    for table in ["real-a", "real-b"] {
        dynamo.create(table, &[("id", "N")]);
        dynamo.put(table, &item(json!({ "id": 1 })));
    }
    let options = "--source a=real-a --source b=real-b";
    project.ok(&format!("follow --until-idle {options}"));
    assert_has(project.run("verify").exits(2).stderr, &format!("add {options}"));
}
