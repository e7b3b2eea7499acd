//! Buckets, filling and rolling windows give the answers of a naive oracle and of another library, however the
//! changes are repeated and shuffled.

use rowfold::history::{Fill, Stretch};
use rowfold::time::{self, Timestamp};
use rowfold::{Engine, Item, Value};
use serde_json::{Value as Json, json};

use super::oracle;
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

fn pairs(rows: &Json, column: &str) -> Vec<(i64, Option<String>)> {
    let pair = |row: &Json| (row["at"].as_i64().unwrap(), to_nine_digits(row[column].as_f64()));
    rows.as_array().unwrap().iter().map(pair).collect()
}

async fn assert_case(case: &Json, batch_size: usize) {
    let engine = engine_for(&views_of(case)).await;
    let points = case["input"].as_array().unwrap().iter().enumerate();
    let points = points.map(|(id, it)| json!({ "id": id, "at": it["at"], "value": it["value"] }));
    let records = puts(1, points.collect());
    let mut records = [&records[..], &records].concat();
    fastrand::Rng::with_seed(3).shuffle(&mut records);
    for batch in records.chunks(batch_size) {
        apply(&engine, batch).await;
    }
    for (name, column) in [("v", "value"), ("c", "count")] {
        assert_eq!(
            answer(&engine, name, &case["spec"]).await,
            pairs(&case["expected"], column),
            "{column}: {case}"
        );
    }
}

#[tokio::test]
async fn seeded_cases_give_the_answers_of_the_oracle() {
    let mut random = fastrand::Rng::with_seed(1);
    for aggregate in ["sum", "mean", "min", "max", "count"] {
        let bucketed = ["omit", "null", "zero", "locf", "linear"].into_iter().flat_map(|fill| {
            [
                json!({ "every": 7, "fill": fill }),
                json!({ "every": 5, "fill": fill, "origin": 2, "start": -33, "end": 41 }),
            ]
        });
        let rolling = [1, 2, 4].map(|least| json!({ "width": 12, "minPeriods": least }));
        for mut spec in bucketed.chain(rolling) {
            spec["aggregate"] = aggregate.into();
            // Times are multiples of 3, so that some are equal and some lie exactly a window's width apart.
            let point = |_| {
                let value = (random.u8(..5) > 0).then(|| random.i32(1..40));
                json!({ "at": 3 * random.i32(-15..15), "value": value })
            };
            let input = Json::from_iter((0..14).map(point));
            let case = json!({ "expected": oracle::answer(&spec, &input), "spec": spec, "input": input });
            assert_case(&case, random.usize(1..30)).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs the public data in ../shared"]
async fn every_reference_case_gives_its_expected_answer_in_any_order() {
    let file: Json = serde_json::from_slice(&std::fs::read(shared("windows-cases.json")).unwrap()).unwrap();
    assert_eq!(file["cases"].as_array().unwrap().len(), 20);
    for case in file["cases"].as_array().unwrap() {
        assert_case(case, 1).await;
        assert_case(case, 100).await;
        let naive = oracle::answer(&case["spec"], &case["input"]);
        for column in ["value", "count"] {
            assert_eq!(
                pairs(&naive, column),
                pairs(&case["expected"], column),
                "the oracle: {}",
                case["name"]
            );
        }
    }
}
