//! A view with an order gives its top rows correctly as scores rise, fall and are deleted.

use std::sync::Arc;

use rowfold::store::MemoryStore;
use rowfold::{App, BoxError, Engine, Key, Value, View, ViewSpec};
use serde_json::{Value as Json, json};

use super::setup::{apply, puts, removal};
use crate::support::cluster::Cluster;
use crate::support::dynamo::Dynamo;
use crate::support::lines;
use crate::support::program::Project;

#[test]
fn a_leaderboard_stays_right_when_leaders_fall_on_sqlite_postgres_and_dynamodb() {
    let sql = "CREATE VIEW board AS SELECT who, sum(x) AS score FROM t GROUP BY who ORDER BY score DESC;";
    let dynamo = Dynamo::start();
    let cluster = Cluster::start();
    let projects = [
        Project::views(sql),
        Project::views(sql).on(&dynamo, &[]),
        Project::views(sql).with("ROWFOLD_STORE", &cluster.url()),
    ];
    for project in projects {
        let top = |records: &[Json]| {
            project.write("feed.jsonl", lines(records));
            project.ok("replay feed.jsonl");
            let printed = project.ok("rows board --limit 3 --format jsonl").stdout;
            let who = |line| serde_json::from_str::<Json>(line).unwrap()["who"].as_str().unwrap().to_owned();
            printed.lines().map(who).collect::<String>()
        };
        let scores =
            [("a", 9.0), ("b", 100.0), ("c", -20.0), ("d", 9.5), ("e", -3.0)].into_iter().enumerate();
        let scores = scores.map(|(id, (who, x))| json!({ "id": id, "who": who, "x": x }));
        assert_eq!(top(&puts(1, scores.collect())), "bda");
        assert_eq!(top(&puts(10, json!([{ "id": 1, "who": "b", "x": -4 }]))), "dae");
        assert_eq!(top(&[removal(11, 3)]), "aeb");
    }
}

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct Score {
    team: String,
    who: String,
    x: i64,
}

struct Scores;

impl View for Scores {
    type Item = Score;
    type Contribution = Score;
    type Row = Score;

    fn spec(&self) -> ViewSpec {
        ViewSpec::new("typed", "t").descending("x")
    }

    fn contribute(&self, score: Score) -> Result<Option<(Key, Score)>, BoxError> {
        Ok(Some((Key::new(&*score.who), score)))
    }

    fn add(&self, row: &mut Score, score: &Score) {
        *row = Score { team: score.team.clone(), who: score.who.clone(), x: row.x + score.x };
    }

    fn retract(&self, row: &mut Score, score: &Score) {
        row.x -= score.x;
    }
}

#[tokio::test]
async fn views_written_in_rust_are_ranked_overall_and_within_partitions() {
    let sql = "CREATE VIEW lowest WITH (partition = 'team') AS
               SELECT team, who, max(x) AS x FROM t GROUP BY team, who ORDER BY x DESC";
    let app =
        App::new().view(Scores).sql_over(sql, 1, |score: Score| Ok(Some(Score { x: -score.x, ..score })));
    let engine = Engine::builder(app.unwrap(), Arc::new(MemoryStore::new())).start().await.unwrap();
    let scores =
        [("red", "a", 5), ("red", "b", 30), ("blue", "c", 1), ("red", "d", 7)].into_iter().enumerate();
    let scores = scores.map(|(id, (team, who, x))| json!({ "id": id, "team": team, "who": who, "x": x }));
    apply(&engine, &puts(1, scores.collect())).await;
    let top = async |name, partition: &[Value]| {
        let rows = engine.top(name, partition, 2).await.unwrap();
        rows.iter().filter_map(|row| row.get("who")?.as_str()).collect::<String>()
    };
    assert_eq!([top("typed", &[]).await, top("lowest", &["red".into()]).await], ["bd", "ad"]);
    apply(&engine, &[removal(9, 3)]).await;
    assert_eq!([top("typed", &[]).await, top("lowest", &["red".into()]).await], ["ba", "ab"]);
}
