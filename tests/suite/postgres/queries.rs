//! Rows can be read by SQL and by typed queries. Names and values are always data, never SQL.

use std::sync::Arc;

use rowfold::store::{Nulls, PostgresStore, Query, Store};
use rowfold::{App, BoxError, Engine, Item, Key, Postgres, View, ViewSpec};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::setup::PATIENCE;
use crate::support::cluster::Cluster;
use crate::support::program::Project;
use crate::support::{assert_has, inputs, item, items, lines, record};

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

    let tasks = || Query::new("tasks");
    let of_x = || Query::new("tasks").equals("owner", "x");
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
    tokio::time::timeout(PATIENCE, all_used).await.expect("an index was never used");
}
