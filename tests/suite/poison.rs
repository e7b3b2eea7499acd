//! An input that can never be applied halts its shard until it is parked, redriven or discarded, and no other
//! input is lost. This rehearses the runbook in docs/operating/runbooks.md with the built binaries.

use rowfold::{Item, Number};
use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::projects::{init_accounts, init_views};
use crate::support::runtime::{Function, now};
use crate::support::{assert_has, balance, deposit, item, items, lines, record};

/// A hundred deposits of 1 into ten accounts. The 50th, version 5 of account 9, can never be applied.
fn shard(dynamo: &Dynamo) -> Vec<Json> {
    let event = |n: u64| {
        let event = deposit(&(n % 10).to_string(), n / 10 + 1, if n == 49 { json!("one") } else { json!(1) });
        dynamo.put("events", &event);
        let mut record = record("events", "INSERT", n + 1, &event);
        record["dynamodb"]["ApproximateCreationDateTime"] = (now().as_second() - 3600).into();
        record
    };
    (0..100).map(event).collect()
}

/// The rows once the whole shard is delivered, if account 9 has taken `last` of its deposits.
fn balances(last: u64) -> Vec<Item> {
    (0..10)
        .map(|account| if account == 9 { last } else { 10 })
        .enumerate()
        .map(|(account, sum)| balance(&account.to_string(), sum, sum))
        .collect()
}

#[test]
fn a_halted_shard_is_found_parked_fixed_and_redriven() {
    let dynamo = Dynamo::start();
    let project = init_accounts(&dynamo);
    let shard = shard(&dynamo);
    let stuck = Function::start(&project, "accounts").deliver(&shard, 3);
    assert_eq!(stuck.len(), 51);
    let [halted] = &project.parked()[..] else { panic!("{:?}", project.parked()) };
    let facts = ["state", "projection", "key", "version", "sequence"].map(|name| halted[name].clone());
    assert_eq!(json!(facts), json!(["halted", "balance", "account#9", 5, "50"]));
    assert!((22 * 3600..=23 * 3600).contains(&halted["seconds_left"].as_u64().unwrap()), "{halted}");
    assert_has(&halted["error"], "does not fit `Deposited`");
    assert_eq!(project.status("balance")["halted"], 1);

    let project = project.with("ROWFOLD_ON_POISON", "park");
    assert!(Function::start(&project, "accounts").deliver(stuck, 1).is_empty());
    assert_eq!((project.rows("balance"), project.parked().len()), (balances(4), 6));
    assert_has(project.run("verify --settle 0").exits(1).stderr, "6 inputs halted or parked");
    assert_has(project.run("redrive").exits(1).stderr, "account#9 version 5");

    dynamo.put("events", &deposit("9", 5, 1));
    assert_eq!(project.ok("redrive --json").json(), json!({ "cleared": 6, "remaining": 0 }));
    assert_eq!((project.rows("balance"), project.parked()), (balances(10), vec![]));
    project.ok("verify --settle 0");
}

#[test]
fn a_discarded_event_frees_its_shard_and_stays_skipped() {
    let dynamo = Dynamo::start();
    let project = init_accounts(&dynamo);
    let shard = shard(&dynamo);
    let function = Function::start(&project, "accounts");
    let stuck = function.deliver(&shard, 2);
    assert_has(project.run("parked discard account#9").exits(2).stderr, "--yes");
    assert_has(
        project.run("parked discard account#9 --yes --version 6").exits(2).stderr,
        "stands before version 5",
    );
    assert_has(project.run("parked discard account#8 --yes").exits(2).stderr, "nothing with the key");
    project.ok("parked discard account#9 --yes");
    assert!(function.deliver(stuck, 1).is_empty());
    assert_eq!((project.rows("balance"), &project.parked()[0]["state"]), (balances(9), &json!("discarded")));

    // The event stays skipped even after it is corrected, or a refold would change the balance.
    dynamo.put("events", &deposit("9", 5, 1000));
    dynamo.delete("rows", &item(json!({ "pk": "balance#9", "sk": "#" })));
    for command in ["repair", "rebuild balance", "verify --settle 0"] {
        project.ok(command);
        assert_eq!(project.rows("balance"), balances(9), "after {command}");
    }
}

#[test]
fn a_parked_item_of_a_view_is_redriven_from_its_table() {
    let dynamo = Dynamo::start();
    let project = init_views("CREATE VIEW total AS SELECT sum(x) AS x FROM things", &dynamo)
        .with("ROWFOLD_ON_POISON", "park");
    let function = Function::start(&project, "rowfold-views");
    let things = ["1e30", "1e-30", "5"]
        .iter()
        .zip(1..)
        .map(|(x, id)| Item::new().with("id", id).with("x", x.parse::<Number>().unwrap()));
    for (sequence, thing) in (1..).zip(things) {
        dynamo.put("things", &thing);
        assert!(function.failures(&[record("things", "INSERT", sequence, &thing)]).is_empty());
    }
    assert_eq!(
        (&project.parked()[0]["key"], &function.metrics()[1]["Parked"]),
        (&json!(r#"{"id":2}"#), &json!(1))
    );
    project.run("redrive").exits(1);
    dynamo.put("things", &item(json!({ "id": 2, "x": 2 })));
    project.ok("redrive");
    assert_eq!(project.ok("rows total --json").stdout, format!("{{\"x\":1{}7}}\n", "0".repeat(29)));
    assert!(project.parked().is_empty());
}

#[test]
fn with_no_journal_parked_events_are_redriven_from_their_copies() {
    let project = Project::accounts().with("ROWFOLD_ON_POISON", "park");
    let events = [deposit("a", 1, "one"), deposit("a", 2, 20), deposit("a", 3, 300)];
    project.write("feed", events.map(|event| event.to_string()).join("\n"));
    project.ok("replay feed --batch-size 1");
    project.ok("parked discard account#a --yes");
    project.ok("redrive");
    assert_eq!(project.rows("balance"), [balance("a", 320, 2)]);
}

#[test]
fn discarding_an_undecodable_record_leaves_the_view_needing_repair() {
    let project = Project::views("CREATE VIEW total AS SELECT count(*) AS n FROM t");
    let mut records = [1, 2].map(|id| record("t", "INSERT", id, &item(json!({ "id": id }))));
    records[0]["eventName"] = "UPSERT".into();
    project.write("feed", lines(&records));
    project.ok("replay feed --on-poison park");
    project.run("redrive").exits(1);
    project.ok(&format!("parked discard {} --yes", project.parked()[0]["key"].as_str().unwrap()));
    assert_eq!(
        (project.rows("total"), &project.status("total")["state"]),
        (items(json!([{ "n": 1 }])), &json!("needs repair"))
    );
}

#[test]
fn a_parked_copy_outlasts_later_dead_letters_about_the_same_event() {
    let project = Project::accounts().with("ROWFOLD_ON_POISON", "park");
    let replay = |version: u64| {
        project.write("feed", deposit("a", version, version).to_string());
        project.ok("replay feed");
    };
    let set_balance = |balance: &str| {
        let database = rusqlite::Connection::open(project.path("rowfold.db")).unwrap();
        database
            .execute("UPDATE rowfold_rows SET columns = json_set(columns, '$.balance', json(?1))", [balance])
            .unwrap();
    };
    replay(1);
    set_balance("[]");
    [2, 3].into_iter().for_each(replay);
    set_balance("1");
    project.ok("redrive");
    assert_eq!(project.rows("balance"), [balance("a", 6, 3)]);
}
