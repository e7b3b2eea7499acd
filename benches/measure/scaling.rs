//! Work that could grow with the square of its input, at one size and at ten times that.

use std::time::Instant;

use serde_json::{Value as Json, json};

use crate::support::program::Project;
use crate::support::{item, lines, record};

const MOST_RATIO: f64 = 13.0;
const RUNS: usize = 5;

/// A project that is ready, and the command to time.
type Case = fn(usize) -> (Project, &'static str);

fn feed(project: &Project, name: &str, kind: &str, things: impl Iterator<Item = Json>) {
    let sequence = if kind == "INSERT" { 1 } else { 2 };
    project
        .write(name, lines(&Vec::from_iter(things.map(|thing| record("t", kind, sequence, &item(thing))))));
}

fn unfilled(query: &str, things: impl Iterator<Item = Json>) -> Project {
    let project = Project::views(&format!("CREATE VIEW v {query}"));
    feed(&project, "feed", "INSERT", things);
    project
}

fn filled(query: &str, things: impl Iterator<Item = Json>) -> Project {
    let project = unfilled(query, things);
    project.ok("replay feed");
    project
}

fn numbered(count: usize) -> impl Iterator<Item = Json> {
    (0..count).map(|id| json!({ "id": id, "x": id }))
}

fn gaps(count: usize) -> Project {
    let query = "AS SELECT time_bucket(INTERVAL '1 second', to_timestamp(2 * id, 'seconds')) AS at, avg(none) AS x FROM t GROUP BY at";
    filled(query, numbered(count / 2))
}

fn wide(count: usize) -> Project {
    let thing = |id: usize| {
        Json::Object(
            (0..count).map(|n| (format!("a{n}"), json!(n))).chain([("id".into(), json!(id))]).collect(),
        )
    };
    unfilled("AS SELECT * FROM t", (0..5).map(thing))
}

const CASES: [(&str, usize, Case); 10] = [
    ("oldest-first deletes under min", 1000, |count| {
        let project = filled("AS SELECT min(x) AS x FROM t", numbered(count + 1));
        feed(&project, "deletes", "REMOVE", numbered(count));
        (project, "replay deletes --batch-size 100000")
    }),
    ("every other item is poison", 1000, |count| {
        let things = (0..count).map(|id| json!({ "id": id, "x": if id % 2 == 0 { 1e100 } else { 1.0 } }));
        (
            unfilled("AS SELECT id, max(x) * max(x) AS x FROM t GROUP BY id", things),
            "replay feed --batch-size 100000 --on-poison park",
        )
    }),
    ("watermark under min", 1000, |count| {
        let query = "WITH (retention = '1 day') AS SELECT date_trunc('hour', to_timestamp(id, 'milliseconds')) AS at, min(x) AS x FROM t GROUP BY at";
        (filled(query, numbered(count)), "watermark v 2000-01-01")
    }),
    ("rows with one huge cell", 1000, |count| {
        let things =
            (0..count).map(|id| json!({ "id": id, "x": "x".repeat(if id == 0 { 30 * count } else { 1 }) }));
        (filled("AS SELECT x, id FROM t", things), "rows v")
    }),
    ("fill last over NULLs", 2000, |count| (gaps(count), "rows v --fill last")),
    ("fill linear over NULLs", 2000, |count| (gaps(count), "rows v --fill linear")),
    ("replay of wide items", 3000, |count| (wide(count), "replay feed")),
    ("rows of wide items", 3000, |count| {
        let project = wide(count);
        project.ok("replay feed");
        (project, "rows v --format csv")
    }),
    ("LIKE with a long pattern", 10_000, |count| {
        let things = (0..20).map(|id| json!({ "id": id, "x": "a".repeat(2 * count), "pattern": format!("%{}b%", "a".repeat(count)) }));
        (unfilled("AS SELECT id FROM t WHERE x LIKE pattern OR x ILIKE pattern", things), "replay feed")
    }),
    ("LIKE with gaps at the end", 10_000, |count| {
        let things = (0..20).map(|id| json!({ "id": id, "x": "a".repeat(2 * count), "pattern": format!("%{}b", "a_".repeat(count / 2)) }));
        (unfilled("AS SELECT id FROM t WHERE x LIKE pattern", things), "replay feed")
    }),
];

/// The quickest of a few runs, each on a new project.
fn seconds(case: Case, count: usize) -> f64 {
    let run = |_| {
        let (project, command) = case(count);
        let started = Instant::now();
        project.ok(command);
        started.elapsed().as_secs_f64()
    };
    (0..RUNS).map(run).fold(f64::MAX, f64::min)
}

pub fn run() {
    let mut worst = 0.0_f64;
    for (name, count, case) in CASES {
        let [small, large] = [count, 10 * count].map(|count| seconds(case, count));
        println!(
            "{name:32}{count:7}: {small:.3} s   ten times that: {large:.3} s   ratio {:.1}",
            large / small
        );
        worst = worst.max(large / small);
    }
    assert!(worst <= MOST_RATIO, "ten times the input took {worst:.1} times as long");
}
