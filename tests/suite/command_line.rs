//! What users type and read.

use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::program::{Project, Ran};
use crate::support::{assert_has, balance, deposit, item, items, lines, record, typed};

const TOTAL: &str = "CREATE VIEW total AS SELECT count(*) AS n FROM orders;";

#[test]
fn the_example_overwrites_nothing() {
    let project = Project::views(TOTAL);
    assert_has(project.run("init --example").exits(2).stderr, "views.sql exists");
    assert!(!project.path("feed.jsonl").exists());
    project.ok("init --example --views other.sql");
    assert_has(project.ok("init --example --views other.sql").stdout, "replay feed.jsonl --views other.sql");
    assert_eq!(std::fs::read_to_string(project.path("views.sql")).unwrap(), TOTAL);
}

#[test]
fn completions_are_for_the_program_that_prints_them() {
    let project = Project::accounts();
    project.write("script", project.ok("completions bash").stdout);
    let try_out = "source ./script; complete -p accounts-cli; COMP_WORDS=(accounts-cli red); COMP_CWORD=1
                   $(complete -p accounts-cli | grep -o '_accounts[a-z_-]*') accounts-cli red; echo ${COMPREPLY[@]}";
    let ran = std::process::Command::new("bash").args(["-c", try_out]).current_dir(project.path("")).output();
    assert_has(Ran::from(ran.unwrap()).exits(0).stdout, "\nredrive\n");
}

#[test]
fn early_events_wait_on_disk_and_holes_are_reported_at_the_end() {
    let project = Project::accounts();
    let mut events: Vec<_> =
        (1..=40).flat_map(|version| ["a", "b"].map(|id| deposit(id, version, version))).collect();
    events.retain(|event| *event != deposit("b", 11, 11) && *event != deposit("b", 12, 12));
    fastrand::Rng::with_seed(3).shuffle(&mut events);
    // Plain JSON, DynamoDB's JSON and stream records may be mixed.
    let line = |(n, event): (usize, &rowfold::Item)| {
        [event.to_string(), typed(event).to_string(), record("t", "INSERT", n, event).to_string()][n % 3]
            .clone()
    };
    project.write("feed", events.iter().enumerate().map(line).collect::<Vec<_>>().join("\n"));
    let mut command = project.cli("replay - --batch-size 7 --json");
    let ran = Ran::from(command.stdin(std::fs::File::open(project.path("feed")).unwrap()).output().unwrap())
        .exits(1);
    assert_has(&ran.stderr, "versions 11 to 12 of `account#b`");
    assert_eq!((&ran.json()["records"], &ran.json()["applied"]), (&json!(78), &json!(50)));
    assert_eq!(project.rows("balance"), [balance("a", 820, 40), balance("b", 55, 10)]);
}

#[test]
fn records_find_their_table_by_binding_by_flag_or_by_default() {
    let order = |table, id: u32| record(table, "INSERT", id, &item(json!({ "id": id })));
    let (project, mut nameless) = (Project::views(TOTAL), order("", 3));
    nameless["eventSourceARN"].take();
    project.write("feed", lines(&[order("prod-Orders-1A2B", 1), order("others", 2), nameless]));
    let count = |words: &str| {
        project.ok(&format!("replay feed --store memory: --json {words}")).json()["applied"].clone()
    };
    assert_eq!(["", "--source orders=prod-Orders-1A2B", "--table orders"].map(count), [1, 2, 3]);
    assert_has(project.ok("replay feed").stderr, "passed over 1 record of `others`");
    assert_has(project.run("replay feed --table typo").exits(2).stderr, "no view reads `typo`");
    project.write("views.sql", format!("{TOTAL} CREATE VIEW more AS SELECT count(*) FROM others"));
    assert_has(project.run("replay feed").exits(1).stderr, "feed: line 3");
}

#[test]
fn rows_come_in_key_order_in_each_format_and_text_stays_text() {
    let project = Project::views("CREATE VIEW notes AS SELECT id, note FROM t");
    let notes = items(
        json!([{ "id": 10, "note": "=cmd()" }, { "id": -2, "note": "a\u{1b}[2J\nb" }, { "id": 9, "other": 1 }]),
    );
    project
        .write("feed", lines(&notes.iter().map(|note| record("t", "INSERT", 1, note)).collect::<Vec<_>>()));
    assert!(!project.ok("replay feed").stdout.contains('\u{1b}'));
    std::fs::remove_file(project.path("views.sql")).unwrap();
    assert_eq!(
        project.ok("rows notes").stdout,
        "id  note\n--  -------------\n-2  a\\u{1b}[2J\\nb\n 9  null\n10  =cmd()\n"
    );
    assert_eq!(
        project.ok("rows notes --format csv").stdout,
        "id,note\n-2,\"a\u{1b}[2J\nb\"\n9,\n10,'=cmd()\n"
    );
    assert_eq!(
        project.ok("rows notes --json --limit 2").stdout,
        "{\"id\":-2,\"note\":\"a\\u001b[2J\\nb\"}\n{\"id\":9,\"note\":null}\n"
    );
    assert_has(project.run("rows nope").exits(2).stderr, "those known are: notes");
}

#[test]
fn looking_creates_no_store_and_mistakes_exit_2_with_their_cause() {
    let project = Project::views(TOTAL);
    for command in ["parked", "status", "rows total", "redrive", "verify", "drop total --yes"] {
        assert_has(project.run(command).exits(2).stderr, "there is no sqlite:rowfold.db");
    }
    assert_has(project.ok("check").stdout, "does not exist yet");
    project.write("bad.sql", "CREATE VIEW v AS\nSELECT a FROM t JOIN u ON true");
    for (command, cause) in [
        ("init --views bad.sql", "bad.sql: line 2, column 22: JOIN is not supported"),
        ("init --views absent.sql", "absent.sql: cannot read the views file"),
        ("init --store dynamodb://orders", "the store is its own source"),
        ("init --store dynamodb://rows --source orders=rows-state", "the store is its own source"),
        ("init --source orders", "NAME=TABLE"),
        ("init --on-poison skip", "use `halt` or `park`"),
        ("init --store mysql://user:hunter2@host", "expected memory:"),
    ] {
        let stderr = project.run(command).exits(2).stderr;
        assert_has(&stderr, cause);
        assert!(!stderr.contains("hunter2"));
    }
    assert!(!project.path("rowfold.db").exists());
    project.ok("init");
    assert_has(project.ok("parked").stdout, "sqlite:rowfold.db has 0 inputs");
    project.write("views.sql", TOTAL.replace("count(*)", "count(id)"));
    assert_has(project.run("check").exits(2).stderr, "a different definition of `total`");
}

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
    project.write(
        "feed",
        lines(&["02", "01"].map(|day| record(&dynamo.table("shop"), "INSERT", 1, &order(day)))),
    );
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
