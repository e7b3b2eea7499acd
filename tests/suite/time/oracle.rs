//! Works out buckets, fills and half-open rolling windows from all the points at once, with none of the engine's code.

use serde_json::{Value as Json, json};

/// A time in milliseconds, and a value that may be NULL.
type Point = (i64, Option<f64>);

/// The rows that `spec` asks of `input`, in time order. Each has `at`, `value` and `count`.
pub fn answer(spec: &Json, input: &Json) -> Json {
    let point = |point: &Json| (point["at"].as_i64().unwrap(), point["value"].as_f64());
    let mut points = Vec::from_iter(input.as_array().unwrap().iter().map(point));
    points.sort_by_key(|(at, _)| *at);
    match spec["width"].as_i64() {
        Some(width) => rolling(spec, &points, width),
        None => bucketed(spec, &points),
    }
}

/// The aggregate and the count of the points from `from` up to, but not at, `to`.
fn summary(spec: &Json, points: &[Point], from: i64, to: i64) -> (Option<f64>, usize) {
    let within = points.iter().filter(|(at, _)| (from..to).contains(at));
    let (count, values) = (within.clone().count(), within.filter_map(|(_, value)| *value));
    let sum = values.clone().reduce(|a, b| a + b);
    let value = match spec["aggregate"].as_str().unwrap_or("mean") {
        "count" => Some(count as f64),
        "sum" => sum,
        "mean" => sum.map(|sum| sum / values.count() as f64),
        "min" => values.reduce(f64::min),
        "max" => values.reduce(f64::max),
        other => panic!("no aggregate: {other}"),
    };
    (value, count)
}

fn rolling(spec: &Json, points: &[Point], width: i64) -> Json {
    let least = spec["minPeriods"].as_u64().unwrap_or(1) as usize;
    Json::from_iter(points.iter().map(|(at, _)| {
        let (value, count) = summary(spec, points, at - width + 1, at + 1);
        json!({ "at": at, "value": value.filter(|_| count >= least), "count": count })
    }))
}

fn bucketed(spec: &Json, points: &[Point]) -> Json {
    let (every, origin) = (spec["every"].as_i64().unwrap(), spec["origin"].as_i64().unwrap_or(0));
    let start = spec["start"].as_i64().unwrap_or_else(|| points[0].0);
    let end = spec["end"].as_i64().unwrap_or_else(|| points[points.len() - 1].0 + 1);
    let starts = (start - (start - origin).rem_euclid(every)..end).step_by(every as usize);
    let buckets =
        Vec::from_iter(starts.map(|at| (at, summary(spec, points, at.max(start), (at + every).min(end)))));
    let known = Vec::from_iter(buckets.iter().filter_map(|(at, (value, _))| Some((*at, (*value)?))));
    let fill = spec["fill"].as_str().unwrap_or("omit");
    let shown = buckets.iter().filter(|(_, (_, count))| *count > 0 || fill != "omit");
    Json::from_iter(shown.map(|&(at, (value, count))| {
        let before = known.iter().rfind(|(other, _)| *other < at);
        let after = known.iter().find(|(other, _)| *other > at);
        let value = match fill {
            _ if count > 0 || spec["aggregate"] == "count" => value,
            "zero" => Some(0.0),
            "locf" => before.map(|(_, value)| *value),
            "linear" => before
                .zip(after)
                .map(|((t0, v0), (t1, v1))| v0 + (v1 - v0) * (at - t0) as f64 / (t1 - t0) as f64),
            _ => None,
        };
        json!({ "at": at, "value": value, "count": count })
    }))
}
