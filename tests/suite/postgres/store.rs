use std::sync::Arc;

use futures_util::future::try_join_all;
use rowfold::journal::{self, Journal, PostgresJournal};
use rowfold::store::{self, Nulls, PostgresStore, Query, Store};
use rowfold::{App, BoxError, Engine, Item, Key, Layout, Postgres, View, ViewSpec};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::runtime::Function;
use crate::support::{assert_has, deposit, inputs, item, items, lines, record};

#[tokio::test]
async fn the_store_and_the_journal_pass_their_suites() {
    let cluster = Cluster::start();
    store::conformance::run(&PostgresStore::new(cluster.postgres())).await;
    journal::conformance::run(&PostgresJournal::new(cluster.postgres(), &App::new()), 1).await;
    cluster.postgres().reset().await.unwrap();
    journal::conformance::run(
        &PostgresJournal::new(cluster.postgres(), &App::new().layout(Layout::default().first_version(0))),
        0,
    )
    .await;
    crate::faults::a_stale_writer_refolds(Arc::new(PostgresStore::new(cluster.postgres()))).await;
}

#[tokio::test]
async fn eight_processes_can_provision_at_once() {
    let cluster = Cluster::start();
    let provision = async |_| {
        let (store, app) = (
            PostgresStore::new(cluster.postgres()),
            App::new().sql("CREATE VIEW v AS SELECT count(*) AS n FROM t")?,
        );
        let journal = PostgresJournal::new(cluster.postgres(), &app);
        tokio::try_join!(store.provision(), journal.provision())?;
        Engine::builder(app, Arc::new(store)).start().await.map(drop)
    };
    try_join_all((0..8).map(provision)).await.unwrap();
    assert_eq!(cluster.sql("SELECT n + 1 FROM v; SELECT count(*) FROM rowfold_eras").await, ["1", "1"]);
}

#[tokio::test]
async fn odd_names_and_a_nul_reach_sql_readers_as_data() {
    let cluster = Cluster::start();
    let sql = r#"CREATE VIEW "odd-one" WITH (queried_by = 'it''s"; --%I') AS SELECT id, x AS "it's""; --%I", length(x) AS size, x > 'a' AS late FROM t"#;
    let project = Project::views(sql).with("ROWFOLD_STORE", &cluster.url());
    project.write(
        "feed",
        lines(&[record("t", "INSERT", 1, &item(json!({ "id": "k\0", "x": "b\0'); DROP TABLE x; --" })))]),
    );
    project.ok("replay feed");
    assert_eq!(
        project.rows("odd-one"),
        items(json!([{ "id": "k\0", "it's\"; --%I": "b\0'); DROP TABLE x; --", "size": 22, "late": true }]))
    );
    assert_eq!(
        cluster.sql(r#"SELECT "it's""; --%I" FROM "odd-one" WHERE size + 1 = 23 AND late"#).await,
        ["b\u{fffd}'); DROP TABLE x; --"]
    );

    project.ok("drop odd-one --yes");
    cluster.sql(r#"CREATE TABLE "odd-one" ()"#).await;
    assert_has(project.run("init").exits(2).stderr, "already has a table or view named `odd-one`");
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Task {
    id: u32,
    due: Option<u32>,
    owner: String,
    tags: Vec<String>,
}

struct Tasks;

impl View for Tasks {
    type Item = Task;
    type Contribution = Task;
    type Row = Task;

    fn spec(&self) -> ViewSpec {
        ViewSpec::new("tasks", "t").queried_by(["due", "owner", "tags"])
    }

    fn contribute(&self, task: Task) -> Result<Option<(Key, Task)>, BoxError> {
        Ok(Some((Key::new(task.id), task)))
    }

    fn add(&self, row: &mut Task, task: &Task) {
        row.clone_from(task);
    }

    fn retract(&self, _: &mut Task, _: &Task) {}
}

#[tokio::test]
async fn typed_queries_use_the_declared_indexes() {
    let cluster = Cluster::start();
    let store =
        PostgresStore::new(Postgres::new(&(cluster.url() + "&options=-c%20enable_seqscan%3Doff")).unwrap());
    store.provision().await.unwrap();
    let engine = Engine::builder(App::new().view(Tasks), Arc::new(store.clone())).start().await.unwrap();
    let few = [
        (1, Some(100), "o'neil", "a"),
        (2, None, "x", "a"),
        (3, Some(9), "x", "b"),
        (4, Some(20), "x", "ab"),
    ];
    let all = few.into_iter().chain((5..600).map(|id| (id, Some(1000 + id), "other", "z")));
    let task = |(id, due, owner, tag): (u32, _, &str, &str)| Task {
        id,
        due,
        owner: owner.into(),
        tags: vec![tag.into()],
    };
    let records: Vec<_> =
        all.map(|fields| record("t", "INSERT", 1, &Item::from_serde(&task(fields)).unwrap())).collect();
    engine.apply_batch(inputs(&records)).await.into_result().unwrap();
    cluster.sql("ANALYZE rowfold_records").await;

    let (tasks, of_x) = (|| Query::new("tasks"), || Query::new("tasks").equals("owner", "x"));
    for (query, expected) in [
        (tasks().equals("owner", "o'neil"), &[1][..]),
        (tasks().equals("owner", "' OR true --"), &[]),
        (tasks().equals("due", None::<u32>), &[2]),
        (tasks().range("due", 9..100), &[3, 4]),
        (tasks().range("due", ..=100).descending("due", Nulls::First), &[1, 4, 3]),
        (tasks().range("owner", ..5), &[]),
        (tasks().contains("tags", "a"), &[1, 2]),
        (of_x().ascending("due", Nulls::First), &[2, 3, 4]),
        (of_x().descending("due", Nulls::Last).limit(2), &[4, 3]),
    ] {
        assert_eq!(
            store.query::<Task>(&query).await.unwrap().iter().map(|task| task.id).collect::<Vec<_>>(),
            expected,
            "{query:?}"
        );
    }
    assert_has(store.query::<Task>(&tasks().equals("id", 1)).await.unwrap_err(), "not queried by `id`");
    assert_eq!(cluster.sql("SELECT sum(due) FROM tasks WHERE tags ? 'a'").await, ["100"]);

    // A connection reports its statistics as it closes.
    drop((engine, store));
    let used = "SELECT count(*) FROM pg_stat_user_indexes WHERE schemaname = current_schema() AND indexrelname ~ '^rowfold_[0-9a-f]{16}_' AND idx_scan > 0";
    let all_used = async {
        while cluster.sql(used).await != ["3"] {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(super::PATIENCE, all_used).await.expect("an index was never used");
}

#[tokio::test]
async fn a_dynamodb_table_keeps_a_view_in_postgres_through_backfill_lambda_and_repair() {
    let (cluster, dynamo) = (Cluster::start(), Dynamo::embedded());
    dynamo.create("things", &[("id", "N")]);
    let thing = |id: u64| item(json!({ "id": id, "odd": id % 2 }));
    (1..=5).for_each(|id| dynamo.put("things", &thing(id)));
    let project = Project::views("CREATE VIEW sums AS SELECT odd, sum(id) AS ids FROM things GROUP BY odd")
        .on(&dynamo, &["things"]);
    let project = project.with("ROWFOLD_STORE", &cluster.url());
    project.ok("backfill sums");
    dynamo.put("things", &thing(6));
    assert!(
        Function::start(&project, "rowfold-views")
            .failures(&[record("things", "INSERT", 1, &thing(6))])
            .is_empty()
    );
    assert_eq!(cluster.sql("SELECT ids FROM sums ORDER BY odd").await, ["12", "9"]);

    cluster.sql(r#"UPDATE rowfold_records SET columns = '{"ids": 0}' WHERE pk = 'sums#$0'; DELETE FROM rowfold_records WHERE pk = 'sums#$1'"#).await;
    assert_eq!(project.run("verify --settle 0 --json").exits(1).json()["drifted"], 2);
    project.ok("repair");
    assert_eq!(cluster.sql("SELECT ids FROM sums ORDER BY odd").await, ["12", "9"]);
}

#[tokio::test]
async fn follow_gives_the_lambdas_rows_in_a_postgres_store_and_in_a_dynamodb_one() {
    let (cluster, dynamo, mut random) = (Cluster::start(), Dynamo::embedded(), fastrand::Rng::with_seed(6));
    let event = |n: u64| {
        let kind = ["Deposited", "Deposited", "Deposited", "Withdrawn", "Withdrawn", "Renamed", "Closed"]
            [random.usize(..7)];
        deposit(&(n % 12).to_string(), n / 12 + 1, random.u64(1..50)).with("type", kind)
    };
    let stored: Vec<_> = (0..240).map(event).collect();
    let lambda = crate::lambda::accounts(&dynamo);
    let shard: Vec<_> =
        (1..).zip(&stored).map(|(sequence, event)| record("events", "INSERT", sequence, event)).collect();
    assert!(Function::start(&lambda, "accounts").deliver(&shard, 1).is_empty());
    let expected = lambda.rows("balance");
    assert!(
        (5..12).contains(&expected.len()) && !lambda.parked().is_empty(),
        "the events should close and overdraw some accounts"
    );

    let journal = PostgresJournal::open(cluster.postgres(), &App::new()).await.unwrap();
    let text = |item: &Item, name| item.get(name).unwrap().as_str().unwrap().to_owned();
    let as_event = |(n, item): (u64, &Item)| {
        rowfold::Event::new(
            text(item, "pk").parse().unwrap(),
            n / 12 + 1,
            text(item, "type"),
            item.get("data").unwrap().clone(),
        )
    };
    journal.append(&(0..).zip(&stored).map(as_event).collect::<Vec<_>>()).await.unwrap();
    for store in [cluster.url(), dynamo.url("other")] {
        let project = Project::accounts()
            .on(&dynamo, &[])
            .with("ROWFOLD_EVENTS", &cluster.url())
            .with("ROWFOLD_STORE", &store);
        assert_eq!(project.ok("follow --until-idle --json").json()["events"], 240);
        assert_eq!(
            (project.rows("balance"), &project.status("balance")["state"]),
            (expected.clone(), &json!("live"))
        );
        assert_eq!(project.ok("rerun balance --from 101 --batch-size 7 --json").json()["events"], 140);
        for command in ["verify --settle 0", "rebuild balance", "drop balance --yes", "backfill balance"] {
            project.ok(command);
        }
        assert_eq!(project.rows("balance"), expected);
    }
}

#[tokio::test]
async fn a_reset_fails_where_row_level_security_hides_rows() {
    let cluster = Cluster::private();
    cluster.sql("CREATE ROLE app LOGIN; GRANT CREATE ON DATABASE postgres TO app").await;
    let postgres = Postgres::new(&cluster.url().replace("test@", "app@")).unwrap();
    PostgresJournal::open(postgres.clone(), &App::new())
        .await
        .unwrap()
        .append(&[crate::support::probe::said("a", 1, "x")])
        .await
        .unwrap();
    cluster.sql("ALTER TABLE rowfold_events ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY").await;
    assert_has(postgres.reset().await.unwrap_err(), "row-level security");
    let counts = "SELECT count(*) FROM rowfold_events; SELECT count(*) FROM rowfold_streams";
    assert_eq!(cluster.sql(counts).await, ["1", "1"]);
    cluster.sql("ALTER TABLE rowfold_events DISABLE ROW LEVEL SECURITY").await;
    postgres.reset().await.unwrap();
    assert_eq!(cluster.sql(counts).await, ["0", "0"]);
}
