//! `forget --item` leaves a deleted item's key and values nowhere in the store, and no repeat brings them back.

use rowfold::{Item, Value};
use serde_json::{Value as Json, json};

use super::setup::made;
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, expiry, item, items, lines, record};

/// Every text of the item starts with this.
const SECRET: &str = "zq9";
const KEY: &str = r#"{"id":"zq9@example.com"}"#;
const VIEWS: &str = "
    CREATE VIEW people AS SELECT * FROM users ORDER BY x;
    CREATE VIEW ever WITH (expired = 'keep') AS SELECT town, count(*) AS n, max(name) AS last FROM users GROUP BY town;
    CREATE VIEW names AS SELECT count(DISTINCT name) AS n, max(id) AS last, quantile_disc(name, 1) AS top FROM users;
    CREATE VIEW friends AS SELECT a.id, b.name FROM users a JOIN users b ON a.friend = b.id;
    CREATE VIEW leaders AS SELECT id, x FROM users ORDER BY x DESC LIMIT 2;
    CREATE VIEW trail AS SELECT id, lag(name) OVER w AS before, max(name) OVER (w ROWS 40 PRECEDING) AS most FROM users WINDOW w AS (ORDER BY x);
    CREATE VIEW tags AS SELECT tag, count(*) AS n FROM users, UNNEST(tags) AS t(tag) GROUP BY tag;
    CREATE VIEW picky AS SELECT sum(odd) AS n FROM users;
    CREATE VIEW picky_pairs AS SELECT sum(a.odd) AS n FROM users a JOIN users b ON a.friend = b.id;";

fn other(number: u64) -> Item {
    item(
        json!({ "id": format!("p{number}"), "name": format!("n{number}"), "town": "a", "x": 2 * number, "tags": ["t"] }),
    )
}

/// It stands in the middle of the windows, expires once, and is then made again and deleted.
fn history() -> Vec<Json> {
    let person = |x: u64| {
        item(json!({
            "id": "zq9@example.com", "name": "zq9 name", "town": "zq9 town", "x": x, "friend": "p1", "tags": ["zq9 tag"], "odd": "zq9 odd",
        }))
    };
    let others = (0..60).map(|number| made(9, record("users", "INSERT", number + 1, &other(number))));
    let own = [
        made(8, record("users", "INSERT", 101, &person(81))),
        made(7, expiry("users", 102, &person(81))),
        made(6, record("users", "INSERT", 103, &person(81))),
        made(5, record("users", "MODIFY", 104, &person(117))),
        made(4, record("users", "REMOVE", 105, &person(117))),
    ];
    others.chain(own).collect()
}

fn table() -> Dynamo {
    let dynamo = Dynamo::start();
    dynamo.create("users", &[("id", "S")]);
    (0..60).for_each(|number| dynamo.put("users", &other(number)));
    dynamo
}

fn has_secret(bytes: &[u8]) -> bool {
    let in_hex = String::from_iter(SECRET.bytes().map(|byte| format!("{byte:02x}")));
    [SECRET, &in_hex].iter().any(|text| {
        bytes
            .windows(text.len() + 1)
            .any(|part| part.starts_with(text.as_bytes()) && b"@ %24".contains(&part[text.len()]))
    })
}

/// The item's removal has not come by the feed when it is forgotten. `traces` gives what in the store has the secret.
async fn forget_in(project: Project, traces: impl AsyncFn(&Project) -> Vec<String>) {
    let history = history();
    let replay = |records: &[Json], flags: &str| {
        project.write("feed", lines(records));
        project.ok(&format!("replay feed {flags}"));
    };
    replay(&history[..60], "");
    replay(&history[60..64], "--batch-size 1");
    assert!(!traces(&project).await.is_empty(), "the search finds nothing");
    let result = project.ok(&format!("forget --item {KEY} --yes --json")).json();
    assert_eq!((&result["known"], &result["expiries"]), (&json!(1), &json!(1)));
    assert_eq!(traces(&project).await, [""; 0]);
    replay(&history[60..], "--batch-size 1");
    assert_eq!(traces(&project).await, [""; 0]);
    assert_eq!(project.rows("ever"), items(json!([{ "town": "a", "n": 60, "last": "n9" }])));
    project.ok("repair");
    project.ok("verify --settle 0");
    assert_eq!(traces(&project).await, [""; 0]);
}

#[tokio::test]
async fn nothing_of_a_forgotten_item_is_left_on_dynamodb() {
    let dynamo = table();
    let has_it = |record: &Item| {
        record.iter().any(|(_, value)| match value {
            Value::Binary(bytes) => has_secret(bytes),
            other => has_secret(other.to_string().as_bytes()),
        })
    };
    let traces = async |_: &Project| {
        let all = ["rows", "rows-state"].into_iter().flat_map(|table| dynamo.scan(table));
        all.filter(has_it).map(|record| record.to_string()).collect()
    };
    forget_in(Project::views(VIEWS).on(&dynamo, &["users"]), traces).await;
}

#[tokio::test]
async fn nothing_of_a_forgotten_item_is_left_in_sqlites_files() {
    let traces = async |project: &Project| {
        let has_it = |name: &&str| has_secret(&std::fs::read(project.path(name)).unwrap_or_default());
        ["rowfold.db", "rowfold.db-wal"].into_iter().filter(has_it).map(String::from).collect()
    };
    forget_in(
        Project::views(VIEWS).on(&table(), &["users"]).with("ROWFOLD_STORE", "sqlite:rowfold.db"),
        traces,
    )
    .await;
}

#[tokio::test]
async fn nothing_of_a_forgotten_item_is_left_on_postgres() {
    let cluster = Cluster::start();
    let traces = async |_: &Project| {
        let query =
            "SELECT concat(pk, ' ', sk, ' ', columns, ' ', encode(meta, 'escape')) FROM rowfold_records";
        let all = cluster
            .client()
            .await
            .query(query, &[])
            .await
            .unwrap()
            .into_iter()
            .map(|row| row.get::<_, String>(0));
        all.filter(|text| has_secret(text.as_bytes())).collect()
    };
    forget_in(Project::views(VIEWS).on(&table(), &["users"]).with("ROWFOLD_STORE", &cluster.url()), traces)
        .await;
}

fn local(views: &str, dynamo: &Dynamo, records: &[Json]) -> Project {
    let project = Project::views(views).on(dynamo, &["users"]).with("ROWFOLD_STORE", "sqlite:rowfold.db");
    project.write("feed", lines(records));
    project.ok("replay feed --no-publish --on-poison park");
    project
}

#[test]
fn forget_refuses_what_it_could_not_do_whole_and_changes_nothing() {
    let copy = "CREATE VIEW copy AS SELECT id FROM users;";
    let project =
        local(&format!("{copy} CREATE VIEW reader AS SELECT id FROM copy"), &table(), &history()[60..61]);
    project.write("fewer.sql", copy);
    for (flags, cause) in [
        (format!(r#"--item {KEY} --item {{"id":"p1"}} --yes"#), r#"`users` still has {"id":"p1"}"#),
        (r#"--item {"name":"x"} --yes"#.into(), "a key of `users` has `id`"),
        ("--item zq9 --yes".into(), "--item"),
        (format!("--item {KEY}"), "Add --yes"),
        (format!("--item {KEY} --table orders --yes"), "no view reads that table"),
        (format!("--item {KEY} --views fewer.sql --yes"), "`reader` would keep the data"),
        (format!("account#1 --item {KEY} --yes"), "cannot be used with"),
    ] {
        assert_has(project.run(&format!("forget {flags}")).exits(2).stderr, cause);
        assert_eq!(project.rows("reader").len(), 1);
    }
}

#[test]
fn forget_names_the_jobs_and_records_that_it_must_not_remove() {
    let mut garbled = history()[60].clone();
    garbled["dynamodb"]["NewImage"]["id"] = json!({ "N": "no number" });
    let dynamo = table();
    let project = Project::views("CREATE VIEW copy WITH (publish = 'sqs:out') AS SELECT id FROM users");
    let project = project.on(&dynamo, &["users"]).with("ROWFOLD_STORE", "sqlite:rowfold.db");
    project.write("feed", lines(&[history()[1].clone(), history()[60].clone(), garbled]));
    project.run("replay feed --no-publish --on-poison park");
    let ran = project.run(&format!("forget --item {KEY} --yes --no-publish")).exits(1);
    assert_eq!(
        (ran.stderr.matches("the job `").count(), ran.stderr.matches("the held record `").count()),
        (2, 1),
        "{}",
        ran.stderr
    );
}

#[test]
fn a_change_that_first_comes_after_the_forget_brings_nothing_back() {
    let project = local("CREATE VIEW copy AS SELECT name FROM users", &table(), &history()[60..61]);
    project.ok(&format!("forget --item {KEY} --yes"));
    project.write("feed", lines(&history()[63..64]));
    project.ok("replay feed");
    assert_eq!(project.rows("copy"), []);
}

#[test]
fn a_forgotten_key_can_be_used_again() {
    let project = local("CREATE VIEW copy AS SELECT x FROM users", &table(), &history()[60..]);
    project.ok(&format!("forget --item {KEY} --yes"));
    let again = made(0, record("users", "INSERT", 200, &item(json!({ "id": "zq9@example.com", "x": 1 }))));
    project.write("feed", lines(&[history()[60].clone(), again, history()[64].clone()]));
    project.ok("replay feed --batch-size 1");
    assert_eq!(project.rows("copy"), items(json!([{ "x": 1 }])));
}
