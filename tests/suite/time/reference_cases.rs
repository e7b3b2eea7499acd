//! Buckets, filling and rolling windows give another library's answers, however the changes are repeated and
//! shuffled.

use rowfold::history::{Fill, Stretch};
use rowfold::time::{self, Timestamp};
use rowfold::{Engine, Item, Value};
use serde_json::{Value as Json, json};

use super::setup::{apply, puts};
use crate::support::{engine_for, shared};

fn to_nine_digits(value: Option<f64>) -> Option<String> {
    value.map(|value| format!("{:.8e}", value + 0.0))
}

fn number(row: &Item, column: &str) -> Option<f64> {
    row.get(column).unwrap().as_number().map(rowfold::Number::to_f64)
}

/// The views that answer a case: `v` has its values, and `c` its counts.
fn views_of(case: &Json) -> String {
    let spec = &case["spec"];
    let at = "to_timestamp(at, 'milliseconds')";
    let value = match spec["aggregate"].as_str().unwrap_or("mean") {
        "mean" => "avg(value)".into(),
        "count" => "count(*)".into(),
        other => format!("{other}(value)"),
    };
    let view = |(name, aggregate, least): (&str, &str, i64)| {
        if let Some(width) = spec["width"].as_i64() {
            return format!(
                "CREATE VIEW {name} WITH (window = 'half-open', min_readings = {least}) AS
             SELECT id, at, {aggregate} OVER (ORDER BY {at} RANGE BETWEEN INTERVAL '{width} milliseconds' PRECEDING AND CURRENT ROW) AS x FROM t;"
            );
        }
        format!(
            "CREATE VIEW {name} AS
             SELECT time_bucket(INTERVAL '{} milliseconds', {at}, TIMESTAMP '{}') AS bucket, {aggregate} AS x FROM t
             WHERE at >= {} AND at < {} GROUP BY bucket;",
            spec["every"],
            Timestamp::from_millisecond(spec["origin"].as_i64().unwrap_or(0)).unwrap(),
            spec["start"].as_i64().unwrap_or(-9999),
            spec["end"].as_i64().unwrap_or(9999),
        )
    };
    [("v", &*value, spec["minPeriods"].as_i64().unwrap_or(1)), ("c", "count(*)", 1)].map(view).concat()
}

/// The view's rows as a case lists them: a time in milliseconds and a rounded value, in time order.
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
async fn every_reference_case_gives_its_expected_answer_in_any_order() {
    let Some(path) = shared("windows-cases.json") else { return };
    let file: Json = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(file["cases"].as_array().unwrap().len(), 20);
    for (case, size) in file["cases"].as_array().unwrap().iter().flat_map(|case| [(case, 1), (case, 100)]) {
        let engine = engine_for(&views_of(case)).await;
        let points = case["input"].as_array().unwrap().iter().enumerate();
        let points = points.map(|(id, it)| json!({ "id": id, "at": it["at"], "value": it["value"] }));
        let records = puts(1, points.collect());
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
