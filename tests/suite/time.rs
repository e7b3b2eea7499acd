//! Views over time, aggregates that survive deletes, and leaderboards.

use std::sync::Arc;

use rowfold::history::{Fill, HeldState, Stretch};
use rowfold::store::{MemoryStore, Space, Store};
use rowfold::time::{self, Timestamp};
use rowfold::{App, BoxError, Engine, Item, Key, Value, View, ViewSpec};
use serde_json::{Value as Json, json};

use crate::support::dynamo::Dynamo;
use crate::support::program::Project;
use crate::support::{assert_has, engine_for, inputs, item, items, lines, record, shared};

/// Items as they are put, with sequence numbers from `first`.
pub fn puts(first: usize, things: Json) -> Vec<Json> {
    items(things).iter().enumerate().map(|(n, thing)| record("t", "MODIFY", first + n, thing)).collect()
}

pub fn removal(sequence: usize, id: usize) -> Json {
    record("t", "REMOVE", sequence, &item(json!({ "id": id })))
}

pub async fn apply(engine: &Engine, records: &[Json]) {
    engine.apply_batch(inputs(records)).await.into_result().unwrap();
}

fn to_nine_digits(value: Option<f64>) -> Option<String> {
    value.map(|value| format!("{:.8e}", value + 0.0))
}

fn number(row: &Item, column: &str) -> Option<f64> {
    row.get(column).unwrap().as_number().map(rowfold::Number::to_f64)
}

/// The views that answer a case: `v` has its values, and `c` its counts.
fn views_of(case: &Json) -> String {
    let (spec, at) = (&case["spec"], "to_timestamp(at, 'milliseconds')");
    let value = match spec["aggregate"].as_str().unwrap_or("mean") {
        "mean" => "avg(value)".into(),
        "count" => "count(*)".into(),
        other => format!("{other}(value)"),
    };
    let view = |(name, aggregate, least): (&str, &str, i64)| {
        match spec["width"].as_i64() {
        Some(width) => format!(
            "CREATE VIEW {name} WITH (window = 'half-open', min_readings = {least}) AS
             SELECT id, at, {aggregate} OVER (ORDER BY {at} RANGE BETWEEN INTERVAL '{width} milliseconds' PRECEDING AND CURRENT ROW) AS x FROM t;"
        ),
        None => format!(
            "CREATE VIEW {name} AS
             SELECT time_bucket(INTERVAL '{} milliseconds', {at}, TIMESTAMP '{}') AS bucket, {aggregate} AS x FROM t
             WHERE at >= {} AND at < {} GROUP BY bucket;",
            spec["every"],
            Timestamp::from_millisecond(spec["origin"].as_i64().unwrap_or(0)).unwrap(),
            spec["start"].as_i64().unwrap_or(-9999),
            spec["end"].as_i64().unwrap_or(9999),
        ),
    }
    };
    [("v", &*value, spec["minPeriods"].as_i64().unwrap_or(1)), ("c", "count(*)", 1)].map(view).concat()
}

async fn answer(engine: &Engine, name: &str, spec: &Json) -> Vec<(i64, Option<String>)> {
    let moment = |bound: &str| spec[bound].as_i64().map(|at| Timestamp::from_millisecond(at).unwrap());
    let mut stretch = Stretch::default().fill(match spec["fill"].as_str() {
        Some("null") => Fill::Null,
        Some("zero") => Fill::Zero,
        Some("locf") => Fill::Last,
        Some("linear") => Fill::Linear,
        _ => Fill::Omit,
    });
    if let Some((start, end)) = moment("start").zip(moment("end")) {
        stretch = stretch.from(start).to(end);
    }
    let rows =
        if spec["width"].is_null() { engine.series(name, &stretch).await } else { engine.rows(name).await };
    let at = |row: &Item| match row.get("bucket").and_then(Value::as_str) {
        Some(bucket) => time::parse(bucket).unwrap().as_millisecond(),
        None => number(row, "at").unwrap() as i64,
    };
    let mut answer: Vec<_> =
        rows.unwrap().iter().map(|row| (at(row), to_nine_digits(number(row, "x")))).collect();
    answer.sort_by_key(|(at, _)| *at);
    answer
}

#[tokio::test]
async fn the_shared_window_cases_pass_in_any_order() {
    let Some(path) = shared("windows-cases.json") else { return };
    let file: Json = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(file["cases"].as_array().unwrap().len(), 20);
    for (case, size) in file["cases"].as_array().unwrap().iter().flat_map(|case| [(case, 1), (case, 100)]) {
        let engine = engine_for(&views_of(case)).await;
        let readings = case["input"].as_array().unwrap().iter().enumerate();
        let readings = readings.map(|(id, it)| json!({ "id": id, "at": it["at"], "value": it["value"] }));
        let records = puts(1, readings.collect());
        let mut records = [&records[..], &records].concat();
        fastrand::Rng::with_seed(3).shuffle(&mut records);
        for batch in records.chunks(size) {
            apply(&engine, batch).await;
        }
        for (name, column) in [("v", "value"), ("c", "count")] {
            let pair = |row: &Json| (row["at"].as_i64().unwrap(), to_nine_digits(row[column].as_f64()));
            let expected: Vec<_> = case["expected"].as_array().unwrap().iter().map(pair).collect();
            assert_eq!(answer(&engine, name, &case["spec"]).await, expected, "{}: {column}", case["name"]);
        }
    }
}

#[tokio::test]
async fn a_group_of_many_values_has_small_records_and_its_next_minimum_comes_up() {
    let count = std::env::var("ROWFOLD_VALUES").map_or(5000, |count| count.parse().unwrap());
    let store = Arc::new(MemoryStore::new());
    let sql = "CREATE VIEW v AS SELECT min(x) AS low, max(x) AS high, count(DISTINCT x) AS n FROM t;";
    let engine = Engine::builder(App::new().sql(sql).unwrap(), store.clone()).start().await.unwrap();
    for batch in puts(1, (0..count).map(|id| json!({ "id": id, "x": id })).collect()).chunks(1000) {
        apply(&engine, batch).await;
    }
    for gone in [0..1, 1..700, 700..1400] {
        apply(&engine, &gone.clone().map(|id| removal(count + 1 + id, id)).collect::<Vec<_>>()).await;
        let expected = json!([{ "low": gone.end, "high": count - 1, "n": count - gone.end }]);
        assert_eq!(engine.rows("v").await.unwrap(), items(expected));
    }
    let rows = store.list(Space::Rows, "v", None).await.unwrap().items;
    assert!(rows.len() == 1 && rows[0].1.meta.to_typed_json().len() < 10_000);
}

#[tokio::test]
async fn first_and_last_go_by_the_instant_and_survive_deletes() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT first(x, CAST(at AS TIMESTAMP)) AS a, last(x, CAST(at AS TIMESTAMP)) AS z FROM t;",
    )
    .await;
    let things = json!([
        { "id": 1, "x": "middle", "at": "2026-01-01T10:00:00Z" },
        { "id": 2, "x": "early", "at": "2026-01-01T12:00:00+05:00" },
        { "id": 3, "x": "late", "at": "2026-01-01T08:00:00-05:00" },
    ]);
    apply(&engine, &puts(1, things)).await;
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "a": "early", "z": "late" }])));
    apply(&engine, &[removal(4, 2), removal(5, 3)]).await;
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "a": "middle", "z": "middle" }])));
}

#[tokio::test]
async fn days_follow_the_clocks_and_a_time_is_never_guessed() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT date_trunc('day', at, 'America/New_York') AS day, count(*) AS n FROM t GROUP BY day;",
    )
    .await;
    // The 8th of March has 23 hours there, and the 1st of November 25.
    let things = json!([
        { "id": 1, "at": "2026-03-09T03:59:59Z" }, { "id": 2, "at": "2026-03-09T04:00:00Z" },
        { "id": 3, "at": "2026-11-01T04:00:00Z" }, { "id": 4, "at": "2026-11-02T04:59:59Z" },
        { "id": 5 }, { "id": 6, "at": 1_700_000_000 }, { "id": 7, "at": "2026-03-09T04:00:00" },
    ]);
    assert_eq!(engine.apply_batch(inputs(&puts(1, things))).await.into_result().unwrap().rejected, 2);
    let mut rows = engine.rows("v").await.unwrap();
    rows.sort_by_key(|row| row.get("day").and_then(Value::as_str).map(String::from));
    let expected = json!([
        { "day": null, "n": 1 }, { "day": "2026-03-08T05:00:00Z", "n": 1 },
        { "day": "2026-03-09T04:00:00Z", "n": 1 }, { "day": "2026-11-01T04:00:00Z", "n": 2 },
    ]);
    assert_eq!(rows, items(expected));
}

#[test]
fn a_leaderboard_stays_right_when_leaders_fall_on_sqlite_postgres_and_dynamodb() {
    let sql = "CREATE VIEW board AS SELECT who, sum(x) AS score FROM t GROUP BY who ORDER BY score DESC;";
    let (dynamo, cluster) = (Dynamo::start(), crate::support::cluster::Cluster::start());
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

pub const HOURS: &str = "CREATE VIEW v WITH (lateness = '1 hour', retention = '5 hours') AS
                     SELECT time_bucket(INTERVAL '1 hour', at) AS hour, sum(x) AS x FROM t GROUP BY hour;";

pub fn at_hour(id: u32, hour: u32, x: u32) -> Json {
    json!({ "id": id, "at": format!("2026-01-01T{hour:02}:10:00Z"), "x": x })
}

#[tokio::test]
async fn late_data_is_applied_and_recorded_and_what_expired_stays_expired() {
    let engine = engine_for(HOURS).await;
    apply(&engine, &puts(1, json!([at_hour(1, 1, 1), at_hour(2, 8, 2)]))).await;
    let [noon, dawn] = ["2026-01-01T12:00:00Z", "2026-01-01T05:00:00Z"].map(|at| time::parse(at).unwrap());
    assert_eq!(engine.advance_watermark("v", noon).await.unwrap(), noon);
    assert_eq!(engine.advance_watermark("v", dawn).await.unwrap(), noon);
    apply(&engine, &puts(3, json!([at_hour(3, 8, 4), at_hour(4, 1, 8), at_hour(5, 12, 16)]))).await;
    apply(&engine, &[removal(6, 1)]).await;

    let expected =
        json!([{ "hour": "2026-01-01T08:00:00Z", "x": 6 }, { "hour": "2026-01-01T12:00:00Z", "x": 16 }]);
    assert_eq!(engine.rows("v").await.unwrap(), items(expected));
    let mut held = Vec::new();
    engine.each_held(|note| held.push(note)).await.unwrap();
    let count = |state| held.iter().filter(|note| note.state == state).count();
    assert_eq!((count(HeldState::Late), count(HeldState::Rejected)), (1, 1), "{held:?}");

    assert_has(App::new().sql(&HOURS.replace("5 hours", "90 minutes")).err().unwrap(), "retention");
}

#[tokio::test]
async fn an_edit_reaches_more_rolling_rows_than_one_commit_holds() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT id, sum(x) OVER (ORDER BY to_timestamp(id, 'seconds')
         RANGE BETWEEN INTERVAL '250 seconds' PRECEDING AND CURRENT ROW) AS x FROM t;",
    )
    .await;
    apply(&engine, &puts(1, (0..300).map(|id| json!({ "id": id, "x": 1 })).collect())).await;
    apply(&engine, &puts(999, json!([{ "id": 0, "x": 1001 }]))).await;
    let mut sums: Vec<_> = engine
        .rows("v")
        .await
        .unwrap()
        .iter()
        .map(|row| [row.get("id").cloned(), row.get("x").cloned()])
        .collect();
    sums.sort_by_key(|[id, _]| id.as_ref().and_then(|id| id.as_number()?.to_i64()));
    let expected =
        (0..300).map(|id| [id, if id <= 250 { id + 1001 } else { 251 }].map(|n| Some(Value::from(n))));
    assert_eq!(sums, expected.collect::<Vec<_>>());
}

#[test]
fn a_chart_draws_a_filled_range() {
    let project = Project::views(HOURS);
    project
        .write("feed.jsonl", lines(&puts(1, json!([at_hour(1, 1, 2), at_hour(2, 3, 4), at_hour(3, 9, 9)]))));
    project.ok("replay feed.jsonl");
    let chart =
        project.ok("rows v --chart --fill linear --from 2026-01-01T01:00:00Z --to 2026-01-01T04:00:00Z");
    let bar = |(hour, x): (u32, usize)| format!("2026-01-01T0{hour}:00:00Z  {x}  {}\n", "█".repeat(x * 12));
    assert_eq!(chart.stdout, format!("x\n{}", [(1, 2), (2, 3), (3, 4)].map(bar).concat()));
}

#[test]
fn backfill_verify_and_repair_leave_expired_state_expired() {
    let rolling = "CREATE VIEW r WITH (retention = '5 hours') AS SELECT id, sum(x) OVER (ORDER BY at
                   RANGE BETWEEN INTERVAL '2 hours' PRECEDING AND CURRENT ROW) AS x FROM t;";
    let dynamo = Dynamo::start();
    dynamo.create("temps", &[("id", "N")]);
    [at_hour(1, 1, 1), at_hour(2, 6, 2), at_hour(3, 8, 4)]
        .into_iter()
        .for_each(|it| dynamo.put("temps", &item(it)));
    let project =
        Project::views(&[HOURS, rolling].concat().replace("FROM t", "FROM temps")).on(&dynamo, &["temps"]);
    project.ok("init");
    for (name, left) in [("v", 4), ("r", 6)] {
        project.ok(&format!("backfill {name}"));
        assert_eq!(project.rows(name).len(), 3);
        project.ok(&format!("watermark {name} 2026-01-01T12:30:00Z"));
        for command in ["verify", "repair", "backfill", "verify"] {
            project.ok(&format!("{command} {name}"));
            assert_eq!(
                project.rows(name).iter().map(|row| row.get("x")).collect::<Vec<_>>(),
                [Some(&Value::from(left))],
                "{command} {name}"
            );
        }
    }
}

#[tokio::test]
async fn a_tie_never_shows_a_value_that_has_left_the_window() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT id, min_by(x, 1) OVER (ORDER BY to_timestamp(id, 'seconds')
         RANGE BETWEEN INTERVAL '1 second' PRECEDING AND CURRENT ROW) AS x FROM t;",
    )
    .await;
    apply(&engine, &puts(1, (0..3).map(|id| json!({ "id": id, "x": [id] })).collect())).await;
    assert_eq!(engine.rows("v").await.unwrap()[2], item(json!({ "id": 2, "x": [1] })));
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
async fn rust_code_is_ranked_overall_and_within_partitions() {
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

#[tokio::test]
async fn an_edit_moves_an_item_to_the_bucket_of_its_new_record() {
    let engine = engine_for(
        "CREATE VIEW v AS SELECT date_trunc('day', record_time()) AS day, count(*) AS n FROM t GROUP BY day",
    )
    .await;
    for (sequence, seconds, day) in [(1, 1_700_000_000, "2023-11-14"), (2, 1_700_100_000, "2023-11-16")] {
        let mut records = puts(sequence, json!([{ "id": 1 }]));
        records[0]["dynamodb"]["ApproximateCreationDateTime"] = seconds.into();
        apply(&engine, &records).await;
        assert_eq!(
            engine.rows("v").await.unwrap(),
            items(json!([{ "day": format!("{day}T00:00:00Z"), "n": 1 }]))
        );
    }
}
