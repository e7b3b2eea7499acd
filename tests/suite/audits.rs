//! Verify, repair and rebuild, on rows that were harmed on purpose.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::{Audit, Cause};
use rowfold::journal::MemoryJournal;
use rowfold::store::{Action, Address, Expect, Record, Space, Store, Write};
use rowfold::{App, Engine, ErrorKind, Event, Item, Key, StreamId, Value};
use serde_json::{Value as Json, json};

use crate::folds::start;
use crate::lambda::{accounts, views};
use crate::support::dynamo::Dynamo;
use crate::support::probe::{Said, Words, said, sentences, talk};
use crate::support::program::Project;
use crate::support::proxy::proxy;
use crate::support::runtime::Function;
use crate::support::{assert_has, balance, deposit, expiry, item, items, record};

const GROUPS: &str = "CREATE VIEW groups AS SELECT g, sum(x) AS x FROM things GROUP BY g;";

fn thing(id: u64, group: &str, x: u64) -> Item {
    item(json!({ "id": id, "g": group, "x": x }))
}

/// Each finding of the one projection, as `key drift cause`.
fn findings(project: &Project, command: &str) -> Vec<String> {
    let report = project.run(&format!("{command} --settle 0 --json")).exits(1).json();
    let line =
        |finding: &Json| ["key", "drift", "cause"].map(|name| finding[name].as_str().unwrap()).join(" ");
    report["findings"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn each_kind_of_harm_on_dynamodb_is_found_named_and_mended() {
    let dynamo = Dynamo::start();
    let project = views(GROUPS, &dynamo);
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
    // The record that was late now comes, and must not count again.
    project.ok("follow --until-idle");
    let sums = json!([{ "g": "a", "x": 1 }, { "g": "b", "x": 2 }, { "g": "c", "x": 30 }, { "g": "d", "x": 4 }, { "g": "e", "x": 5 }]);
    assert_eq!((project.rows("groups"), &project.status("groups")["state"]), (items(sums), &json!("live")));
    project.ok("verify --settle 0");
}

#[test]
fn a_row_that_keeps_changing_is_unchecked() {
    let dynamo = Dynamo::embedded();
    let project = views(GROUPS, &dynamo);
    dynamo.put("things", &thing(1, "calm", 1));
    project.ok("follow --until-idle");
    let (function, direct) =
        (std::sync::Mutex::new((Function::start(&project, "rowfold-views"), 0)), dynamo.clone());
    let address = proxy(dynamo.address, move |request| {
        if request.action == "Scan" && request.body["TableName"] == "rows-state" {
            let (function, count) = &mut *function.lock().unwrap();
            *count += 1;
            direct.put("things", &thing(2, "busy", *count));
            assert!(
                function
                    .failures(&[record("things", "MODIFY", *count, &thing(2, "busy", *count))])
                    .is_empty()
            );
        }
        request.forward()
    });
    let report = project.on(&dynamo.through(address), &["things"]).ok("verify --settle 0 --json").json();
    assert_eq!((&report["drifted"], &report["unchecked_keys"]), (&json!(0), &json!(["groups#busy"])));
}

#[test]
fn totals_kept_past_expiry_survive_verify_and_repair() {
    let dynamo = Dynamo::embedded();
    let project =
        views("CREATE VIEW ever WITH (expired = 'keep') AS SELECT sum(x) AS x FROM things", &dynamo);
    let (gone, stays) = (thing(1, "", 5), thing(2, "", 70));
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

    let kept = dynamo
        .scan("rows-state")
        .into_iter()
        .find(|entry| entry.get("pk").unwrap().as_str().unwrap().starts_with("expired#"));
    dynamo.put("rows-state", &kept.unwrap().with("_rowfold_entry", "?"));
    assert_has(project.run("repair").exits(1).stderr, "nothing was changed");
    assert_eq!(project.rows("ever"), items(json!([{ "x": 75 }])));
}

#[test]
fn events_appended_before_a_crash_show_as_lag_until_they_are_caught_up() {
    let dynamo = Dynamo::embedded();
    let project = accounts(&dynamo);
    dynamo.put("events", &deposit("a", 1, 1));
    project.ok("follow --until-idle");
    dynamo.put("events", &deposit("a", 2, 20));
    assert_eq!(findings(&project, "verify"), ["balance#a different lag"]);
    assert_eq!(
        project.ok("rows balance --stream a --at 2 --json").stdout,
        format!("{}\n", balance("a", 21, 2))
    );
    assert_eq!(project.rows("balance"), [balance("a", 1, 1)], "looking at a version wrote something");
    project.ok("follow --until-idle");
    project.ok("verify --settle 0");
}

#[test]
fn repair_refuses_a_hole_and_a_row_ahead_of_its_journal() {
    let dynamo = Dynamo::embedded();
    let project = accounts(&dynamo);
    ["ahead", "holed", "sound"]
        .iter()
        .for_each(|id| (1..=3).for_each(|version| dynamo.put("events", &deposit(id, version, 1))));
    project.ok("follow --until-idle");
    dynamo.delete("events", &item(json!({ "pk": "account#ahead", "sk": 3 })));
    dynamo.delete("events", &item(json!({ "pk": "account#holed", "sk": 2 })));
    dynamo.put("rows", &item(json!({ "pk": "balance#sound", "sk": "#", "balance": 9 })));
    for command in ["repair", "rebuild balance"] {
        let printed = project.run(command).exits(1).stdout;
        assert_has(&printed, "refused balance#ahead (the checkpoint, 3, is ahead of the journal");
        assert_has(&printed, "refused balance#holed (the journal lacks version 2 of `account#holed`)");
        assert_eq!(project.rows("balance"), ["ahead", "holed", "sound"].map(|id| balance(id, 3, 3)));
    }
}

async fn rebuilt(before: App, after: App, stream: Option<&StreamId>) -> (Engine, Audit) {
    let history = [said("a", 1, "x"), said("a", 2, "y"), said("b", 1, "z"), said("a", 3, "!")];
    let (engine, store, journal) = start(before, &history).await;
    engine.apply_batch(history[..3].to_vec()).await.into_result().unwrap();
    let engine = Engine::builder(after, store).journal(journal).start().await.unwrap();
    let audit = engine.rebuild("words", stream).await.unwrap();
    (engine, audit)
}

#[tokio::test]
async fn a_rebuild_moves_and_removes_rows_but_takes_no_new_event() {
    let moved = Words::<StreamId>(|stream| (stream.id() == "a").then(|| Key::new("moved")));
    let (engine, _) = rebuilt(App::new().fold(Words::BY_STREAM), App::new().fold(moved), None).await;
    assert_eq!(sentences(&engine).await, ["xy"]);
    assert_eq!(engine.apply(said("a", 3, "!")).await.counts().applied, 1);
    assert_eq!(sentences(&engine).await, ["xy!"]);
    assert!(engine.verify("words", Duration::ZERO).await.unwrap().is_clean());
}

#[tokio::test]
async fn a_shared_row_is_refolded_from_all_its_streams() {
    let keyed = |key| App::new().fold(Words::<Event<Said>>(key));
    let (engine, audit) = rebuilt(
        keyed(|event| Some(Key::new(event.stream.id()))),
        keyed(|event| Some(Key::new(event.version))),
        None,
    )
    .await;
    assert_eq!((sentences(&engine).await, audit.drifted), (vec!["xz".into(), "y".into()], 4));
    let (engine, _) =
        rebuilt(keyed(|_| None), keyed(|event| Some(Key::new(event.version))), Some(&talk("b"))).await;
    assert_eq!(sentences(&engine).await, ["xz"]);
    assert_eq!(engine.state_at("words", &talk("a"), 2).await.unwrap(), Some(Item::new().with("text", "y")));
}

#[tokio::test]
async fn shared_rows_are_not_touched_if_any_history_is_lost() {
    let app = || App::new().fold(Words::<Event<Said>>(|_| Some(Key::single())));
    let (engine, store, _) = start(app(), &[]).await;
    engine.apply(said("a", 1, "x")).await.into_result().unwrap();
    let engine = Engine::builder(app(), store.clone())
        .journal(Arc::new(MemoryJournal::default()))
        .start()
        .await
        .unwrap();
    assert!(matches!(
        engine.verify("words", Duration::ZERO).await.unwrap().findings[0].cause,
        Cause::Refused(_)
    ));
    assert_eq!(engine.repair("words").await.unwrap_err().kind(), ErrorKind::Hole);
    assert_eq!(sentences(&engine).await, ["x"]);

    assert_eq!(engine.drop_projection("words").await.unwrap(), 1);
    let entry = Address::new(Space::State, "stream#talk#a", "#");
    assert_eq!(
        store.get(std::slice::from_ref(&entry)).await.unwrap()[0].as_ref().unwrap().meta.get("slots"),
        Some(&Item::new().into())
    );
}

#[test]
fn a_change_that_comes_after_a_repair_does_not_undo_it() {
    let dynamo = Dynamo::embedded();
    let project = views(GROUPS, &dynamo);
    dynamo.put("things", &thing(1, "a", 3));
    project.ok("repair");
    // The record of the last change is lost, and one before it was only late.
    assert!(
        Function::start(&project, "rowfold-views")
            .failures(&[record("things", "INSERT", 1, &thing(1, "a", 2))])
            .is_empty()
    );
    assert_eq!(project.rows("groups"), items(json!([{ "g": "a", "x": 3 }])));
}

#[test]
fn an_entry_replaced_by_hand_is_mended_and_the_wrong_table_is_refused() {
    let dynamo = Dynamo::embedded();
    let project = views(GROUPS, &dynamo);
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

#[tokio::test]
async fn a_rebuild_stops_at_a_damaged_entry_and_at_a_stream_with_no_row() {
    let (engine, store, _) =
        start(App::new().fold(Words::<Event<Said>>(|_| Some(Key::single()))), &[said("a", 1, "x")]).await;
    engine.catch_up(&talk("a")).await.unwrap().into_result().unwrap();
    let damaged = Action::Put(Record { owner: "streams".into(), ..Record::default() }.into());
    let address = Address::new(Space::State, "stream#talk#a", "#");
    let _ = store.commit(&[Write { address, expect: Expect::Anything, action: damaged }]).await.unwrap();
    assert_has(engine.rebuild("words", Some(&talk("b"))).await.unwrap_err(), "run `rowfold repair` first");
    assert_eq!(engine.repair("words").await.unwrap().refused, 0);
    assert_eq!(sentences(&engine).await, ["x"]);
    let (engine, ..) = start(App::new().fold(Words::BY_STREAM), &[]).await;
    assert_has(engine.rebuild("words", Some(&talk("b"))).await.unwrap_err(), "has no row");
}
