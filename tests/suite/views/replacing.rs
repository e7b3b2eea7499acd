//! `CREATE OR REPLACE VIEW` from the command line, on each kind of store.

use serde_json::{Value as Json, json};

use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, item, items, lines, record};

const OLD: &str = "CREATE VIEW totals AS SELECT tier, count(*) AS n FROM orders GROUP BY tier;";
const NEW: &str = "-- Ünïcödé; and a second line.
    CREATE OR REPLACE VIEW totals AS
    SELECT tier, count(*) AS n, sum(total) AS total FROM orders WHERE tier <> 'it''s free' GROUP BY tier;";
const READER: &str = "CREATE VIEW overall AS SELECT sum(n) AS n FROM totals;";

struct Shop {
    project: Project,
    dynamo: Dynamo,
    sequences: std::ops::RangeFrom<u64>,
}

impl Shop {
    /// With no store, it is DynamoDB.
    fn start(sql: &str, store: Option<&str>) -> Self {
        let dynamo = Dynamo::start();
        dynamo.create("orders", &[("id", "S")]);
        let project = Project::views(sql).on(&dynamo, &["orders"]);
        let project = store.into_iter().fold(project, |project, store| project.with("ROWFOLD_STORE", store));
        project.ok("init");
        let mut shop = Self { project, dynamo, sequences: 1.. };
        shop.order("gold", 5.into());
        shop.order("it's free", 0.into());
        shop
    }

    /// Gives what the replay says beside its summary.
    fn order(&mut self, tier: &str, total: Json) -> String {
        let sequence = self.sequences.next().unwrap();
        let order = item(json!({ "id": format!("o{sequence}"), "tier": tier, "total": total }));
        self.dynamo.put("orders", &order);
        self.project.write("feed.jsonl", lines(&[record("orders", "INSERT", sequence, &order)]));
        self.project.ok("replay feed.jsonl").stderr
    }

    #[track_caller]
    fn assert_rows(&self, name: &str, rows: Json) {
        assert_eq!(self.project.rows(name), items(rows));
    }

    /// Runs a backfill that stops just before the switch ends.
    fn cut_off_the_switch(&self) {
        let sqlite = rusqlite::Connection::open(self.project.path("rows.db")).unwrap();
        let trigger = "CREATE TRIGGER cut BEFORE DELETE ON rowfold_state WHEN old.owner = 'fence'";
        sqlite.execute_batch(&format!("{trigger} BEGIN SELECT raise(ABORT, 'cut off'); END")).unwrap();
        assert_has(self.project.run("backfill").stderr, "cut off");
        sqlite.execute_batch("DROP TRIGGER cut").unwrap();
    }

    fn states(&self) -> Json {
        let all = self.project.ok("status --json").json();
        let lines = all["projections"].as_array().unwrap().iter();
        lines.map(|line| (line["name"].as_str().unwrap(), line["state"].clone())).collect()
    }
}

fn replace_on(store: Option<&str>) -> Shop {
    let mut shop = Shop::start(&format!("{OLD}{READER}"), store);
    shop.project.write("views.sql", format!("{NEW}{READER}"));
    assert_has(shop.project.ok("check").stdout, "totals: a view of orders, live, and a backfill replaces it");
    assert_has(shop.order("gold", 7.into()), "`totals` has a new definition");
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 2 }, { "tier": "it's free", "n": 1 }]));
    shop.assert_rows("overall", json!([{ "n": 3 }]));
    let building = json!({ "totals": "live", "totals:next": "incomplete", "overall": "live", "overall:next": "incomplete" });
    assert_eq!(shop.states(), building);
    assert_has(shop.project.run("verify totals").exits(2).stderr, "is being replaced");
    assert_has(shop.project.run("drop overall --yes").exits(2).stderr, "is being replaced");

    assert_has(shop.project.ok("backfill totals").stdout, "`totals` is complete");
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 2, "total": 12 }]));
    shop.order("iron", 1.into());
    shop.assert_rows(
        "totals",
        json!([{ "tier": "gold", "n": 2, "total": 12 }, { "tier": "iron", "n": 1, "total": 1 }]),
    );
    shop.assert_rows("overall", json!([{ "n": 3 }]));
    assert_eq!(shop.states(), json!({ "totals": "live", "overall": "live" }));
    shop.project.ok("verify --settle 0");
    shop
}

#[test]
fn a_view_and_its_reader_are_replaced_on_dynamodb() {
    replace_on(None);
}

#[test]
fn a_view_and_its_reader_are_replaced_on_sqlite_whose_view_gains_the_column() {
    let shop = replace_on(Some("sqlite:rows.db"));
    let sqlite = rusqlite::Connection::open(shop.project.path("rows.db")).unwrap();
    assert_eq!(sqlite.query_row("SELECT sum(total) FROM totals", [], |row| row.get(0)), Ok(13));
}

#[tokio::test]
async fn a_view_and_its_reader_are_replaced_on_postgres_whose_view_gains_the_column() {
    let cluster = Cluster::start();
    replace_on(Some(&cluster.url()));
    assert_eq!(
        cluster.sql(&format!("SELECT total FROM {}.totals ORDER BY tier", cluster.quoted_schema())).await,
        ["12", "1"]
    );
}

#[test]
fn without_or_replace_a_new_definition_is_refused_and_so_is_an_edited_reader() {
    let shop = Shop::start(&format!("{OLD}{READER}"), Some("sqlite:rows.db"));
    for (sql, name) in [
        (NEW.replace("OR REPLACE", ""), "totals"),
        (format!("{NEW}{}", READER.replace("sum", "max")), "overall"),
    ] {
        shop.project.write("views.sql", sql);
        let refusal = shop.project.run("backfill").exits(2).stderr;
        assert_has(&refusal, &format!("a different definition of `{name}`"));
        assert_has(refusal, "CREATE OR REPLACE VIEW");
        assert_eq!(shop.states(), json!({ "totals": "live", "overall": "live" }));
    }
}

#[test]
fn a_replacement_that_fails_halts_nothing_and_a_rollback_finds_the_old_view_whole() {
    let mut shop = Shop::start(OLD, Some("sqlite:rows.db"));
    shop.project.write(
        "views.sql",
        "CREATE OR REPLACE VIEW totals AS SELECT tier, total AS a, total AS b FROM orders;",
    );
    shop.order("gold", "x".repeat(300_000).into());
    assert_has(shop.project.run("backfill").exits(1).stderr, "the limit is 400 KB");
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 2 }, { "tier": "it's free", "n": 1 }]));

    shop.project.write("views.sql", OLD);
    shop.order("gold", 1.into());
    shop.project.ok("verify --settle 0");
    shop.project.ok("drop totals:next --yes");
    assert_eq!((shop.states(), shop.project.parked()), (json!({ "totals": "live" }), Vec::new()));
    shop.project.ok("verify --settle 0");
    let sqlite = rusqlite::Connection::open(shop.project.path("rows.db")).unwrap();
    assert_eq!(
        sqlite.query_row("SELECT count(*) FROM rowfold_state WHERE pk LIKE '~%'", [], |row| row.get(0)),
        Ok(0)
    );
}

#[test]
fn each_definition_lists_its_own_rejections_and_the_new_one_keeps_its_own() {
    let sum = |divisor| {
        format!("CREATE OR REPLACE VIEW totals AS SELECT sum(CAST({divisor} AS INT)) AS n FROM orders;")
    };
    let shop = Shop::start(&sum("tier"), Some("sqlite:rows.db"));
    let listed =
        || Vec::from_iter(shop.project.parked().iter().map(|held| json!([held["projection"], held["key"]])));
    assert_eq!(listed().len(), 2);
    shop.project.write("views.sql", sum("CASE WHEN total = 0 THEN tier ELSE '1' END"));
    shop.project.ok("backfill");
    assert_eq!(listed(), [json!(["totals", r#"{"id":"o2"}"#])]);
}

/// Release 0.1 stored no SQL.
#[test]
fn a_view_whose_sql_is_not_stored_stands_still_and_says_so_until_it_is_switched() {
    let mut shop = Shop::start(OLD, Some("sqlite:rows.db"));
    let sqlite = rusqlite::Connection::open(shop.project.path("rows.db")).unwrap();
    assert_eq!(sqlite.execute("DELETE FROM rowfold_state WHERE pk = 'sql'", []), Ok(1));
    shop.project.write("views.sql", NEW);
    assert_has(shop.order("gold", 7.into()), "stand still");
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 1 }, { "tier": "it's free", "n": 1 }]));
    assert_eq!(shop.states()["totals"], "incomplete");
    shop.project.ok("backfill");
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 2, "total": 12 }]));
    assert_eq!(shop.states(), json!({ "totals": "live" }));
}

#[test]
fn a_view_that_keeps_expired_items_is_not_replaced() {
    let keeps = |sql: &str| sql.replace("totals AS", "totals WITH (expired = 'keep') AS");
    let shop = Shop::start(&keeps(OLD), Some("sqlite:rows.db"));
    shop.project.write("views.sql", keeps(NEW));
    assert_has(shop.project.run("backfill").exits(2).stderr, "keeps the totals of expired items");
}

/// The function and `follow` start as the library does.
#[tokio::test]
async fn a_worker_that_is_rolled_back_after_the_switch_starts_and_replaces_the_view_again() {
    let shop = Shop::start(OLD, None);
    shop.project.write("views.sql", NEW);
    shop.project.ok("backfill");
    let builder = rowfold::Engine::builder(rowfold::App::new().sql(OLD).unwrap(), shop.dynamo.store().await);
    builder.bind("orders", "orders").start().await.unwrap();
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 1, "total": 5 }]));
    shop.project.write("views.sql", OLD);
    shop.project.ok("backfill");
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 1 }, { "tier": "it's free", "n": 1 }]));
}

#[tokio::test]
async fn on_postgres_a_view_that_others_depend_on_gains_a_column_and_is_not_switched_if_it_would_lose_one() {
    let cluster = Cluster::start();
    let (shop, schema) = (Shop::start(OLD, Some(&cluster.url())), cluster.quoted_schema());
    cluster.sql(&format!("CREATE VIEW {schema}.report AS SELECT * FROM {schema}.totals")).await;
    shop.project.write("views.sql", NEW.replace("AS n", "AS orders"));
    assert_has(shop.project.run("backfill").exits(2).stderr, "`totals:next` is not switched in");
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 1 }, { "tier": "it's free", "n": 1 }]));
    shop.project.write("views.sql", NEW);
    shop.project.ok("backfill");
    assert_eq!(cluster.sql(&format!("SELECT total FROM {schema}.totals")).await, ["5"]);

    // `n` would now be text.
    let retyped =
        "CREATE OR REPLACE VIEW totals AS SELECT tier, tier AS n, total, id FROM orders WHERE total > 0";
    shop.project.write("views.sql", retyped);
    assert_has(shop.project.ok("backfill").stderr, "keep their types");
    shop.project.ok("init");
    assert_eq!(cluster.sql(&format!("SELECT id FROM {schema}.totals")).await, ["o1"]);
}

#[test]
fn a_switch_that_was_cut_off_can_be_finished_or_turned_back_but_not_given_up() {
    let other = |verb, column| format!("{verb} VIEW other AS SELECT count(*) AS {column} FROM orders;");
    let shop = Shop::start(&format!("{OLD}{}", other("CREATE", "n")), Some("sqlite:rows.db"));
    shop.project.write("views.sql", NEW);
    shop.cut_off_the_switch();
    assert_eq!(shop.states()["totals"], "incomplete");
    shop.assert_rows("totals", json!([{ "n": 1, "tier": "gold", "total": 5 }]));

    shop.project.write("views.sql", other("CREATE OR REPLACE", "m"));
    assert_has(shop.project.run("backfill").exits(2).stderr, "`totals` are partly switched");
    shop.project.write("views.sql", OLD.replace("AS n", "AS third"));
    assert_has(shop.project.run("backfill").exits(2).stderr, "a different definition");
    shop.project.write("views.sql", OLD);
    shop.project.ok("init");
    assert_has(shop.project.run("drop totals:next --yes").exits(2).stderr, "partly switched");
    shop.project.ok("backfill");
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 1 }, { "tier": "it's free", "n": 1 }]));
    shop.project.ok("verify --settle 0");
}

#[test]
fn a_bucketed_view_can_be_read_as_a_series_during_the_switch_and_keeps_its_watermark() {
    let daily = |sum| {
        format!(
            "CREATE OR REPLACE VIEW daily WITH (lateness = '1 day') AS
            SELECT date_trunc('day', to_timestamp(total, 'seconds')) AS day, {sum} AS n FROM orders GROUP BY 1;"
        )
    };
    let shop = Shop::start(&daily("count(*)"), Some("sqlite:rows.db"));
    shop.project.write("old.sql", daily("count(*)"));
    shop.project.write("views.sql", daily("sum(total)"));
    shop.project.ok("init");
    shop.project.ok("watermark daily 2001-01-01 --views old.sql");
    shop.cut_off_the_switch();
    assert_eq!(shop.project.ok("rows daily --fill zero --format jsonl").json()["n"], 5);
    shop.project.ok("backfill");
    assert_has(shop.project.ok("watermark daily").stdout, "2001-01-01");
}

#[test]
fn parked_input_holds_up_the_switch_and_goes_with_the_definition_that_parked_it() {
    let mut shop = Shop::start(OLD, Some("sqlite:rows.db"));
    shop.order("gold", "x".repeat(300_000).into());
    shop.project
        .write("views.sql", "CREATE OR REPLACE VIEW totals AS SELECT total AS a, total AS b FROM orders;");
    assert_has(shop.project.run("backfill --on-poison park").exits(2).stderr, "while it has parked input");
    assert_eq!(shop.project.parked().len(), 1);
    shop.project.write("views.sql", "CREATE OR REPLACE VIEW totals AS SELECT count(*) AS n FROM orders;");
    shop.project.ok("backfill --on-poison park");
    assert_eq!(
        (shop.project.rows("totals"), shop.project.parked()),
        (items(json!([{ "n": 3 }])), Vec::new())
    );
}

#[test]
fn a_view_goes_on_from_its_own_sql_though_another_has_the_same_query() {
    let twin = OLD.replace("totals", "twin");
    let mut shop = Shop::start(&format!("{OLD}{twin}"), Some("sqlite:rows.db"));
    shop.project.write("views.sql", format!("{NEW}{twin}"));
    shop.order("gold", 7.into());
    assert_eq!(shop.project.rows("totals"), shop.project.rows("twin"));
    assert_has(shop.project.ok("verify --settle 0").stderr, "`totals` is being replaced, and is left out");
}

#[test]
fn verify_does_not_succeed_when_every_view_is_being_replaced() {
    let mut shop = Shop::start(OLD, Some("sqlite:rows.db"));
    shop.project.write("views.sql", NEW);
    shop.order("gold", 7.into());
    assert_has(shop.project.run("verify --settle 0").exits(2).stderr, "`totals` is being replaced");
}

#[test]
fn a_replacement_may_call_its_table_by_another_name() {
    let shop = Shop::start(OLD, Some("sqlite:rows.db"));
    shop.project.write("views.sql", NEW.replace("orders", "sales"));
    let bindings = ["orders", "sales"].map(|name| format!("--source {name}=orders"));
    shop.project.ok(&format!("backfill {}", bindings.join(" ")));
    shop.assert_rows("totals", json!([{ "tier": "gold", "n": 1, "total": 5 }]));
}
