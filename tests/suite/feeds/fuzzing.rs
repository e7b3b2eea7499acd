//! No feed and no SQL text, however mangled, makes the library panic.

use std::sync::Arc;

use rowfold::store::MemoryStore;
use rowfold::{App, Engine, Input, Item};
use serde_json::json;

use super::setup::{COPY, inserts};
use crate::support::{engine_for, inputs, record};

/// Takes one sample, and splices in pieces of other samples or tokens that tend to break parsers.
fn mangle(random: &mut fastrand::Rng, samples: &[String]) -> String {
    const HURTFUL: [&str; 14] = [
        "\"",
        "\\",
        "[",
        "}",
        "null",
        "1e999999999999",
        "-",
        "\\ud800",
        "é",
        "\n",
        "(",
        "'",
        "99999999999999999999999",
        "\0",
    ];
    let mut text: Vec<char> = samples[random.usize(..samples.len())].chars().collect();
    for _ in 0..random.usize(1..4) {
        let at = random.usize(..=text.len());
        let other = &samples[random.usize(..samples.len())];
        let piece = match random.bool() {
            true => HURTFUL[random.usize(..HURTFUL.len())].to_owned(),
            false => other.chars().skip(random.usize(..other.len())).take(random.usize(..30)).collect(),
        };
        text.splice(at..text.len().min(at + random.usize(..6)), piece.chars());
    }
    text.into_iter().collect()
}

#[tokio::test]
async fn mangled_feeds_and_views_never_panic() {
    let all_types = r#"{"id":{"N":"1"},"n":{"NS":["1.5","2"]},"b":{"B":"AA=="},"m":{"M":{"l":{"L":[{"NULL":true},{"S":"x"}]}}}}"#;
    let change = record("t", "MODIFY", 7, &Item::from_typed_json(all_types).unwrap());
    let feeds = [
        change.to_string(),
        json!({ "Records": inserts() }).to_string(),
        json!({ "payload": json!([change]).to_string() }).to_string(),
    ];
    let views = [
        "CREATE VIEW v WITH (partition = 'k') AS SELECT lpad(m.l[1], 3, 'é') k, round(avg(id / 3) FILTER (WHERE id IN (1)), 2) r FROM t GROUP BY 1",
        "CREATE VIEW w AS SELECT substr(text, -1, 2) || split_part(text, '#', 1) AS a, CAST(id % 2 AS DECIMAL(4, 1)) b FROM t WHERE text LIKE '%_'",
    ]
    .map(String::from);
    let engine = engine_for(&[COPY, &views[0], &views[1]].join(";")).await;
    let mut random = fastrand::Rng::with_seed(1);
    // How much mangled input got past the parsers: failed records of feeds, and applied records of views.
    let mut taken = [0, 0];
    for _ in 0..std::env::var("ROWFOLD_SEEDS").map_or(1500, |seeds| seeds.parse().unwrap()) {
        if let Ok(inputs) = Input::from_json(&mangle(&mut random, &feeds)) {
            taken[0] += engine.apply_batch(inputs).await.counts().failed;
        }
        let Ok(app) = App::new().sql(&mangle(&mut random, &views)) else { continue };
        if let Ok(engine) = Engine::builder(app, Arc::new(MemoryStore::new())).start().await {
            taken[1] += engine.apply_batch(inputs(&inserts())).await.counts().applied;
        }
    }
    assert!(taken.iter().all(|count| *count > 20), "too few samples got past the parsers: {taken:?}");
}
