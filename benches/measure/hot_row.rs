//! Workers that all feed one row: how much is billed, and whether any of them starves.

use std::time::{Duration, Instant};

use rowfold::store::Store;
use rowfold::{App, Engine};
use serde_json::json;

use crate::slowed;
use crate::support::{inputs, item, items, record};

const BATCH: u64 = 99;
const DELAY: Duration = Duration::from_millis(50);

/// Each worker inserts its share of the items. With `edits`, it then changes each of them, and only that is measured.
struct Case {
    options: &'static str,
    workers: u64,
    edits: bool,
}

pub async fn run() {
    println!(
        "{:>20} {:>8} {:>8} {:>12} {:>19} {:>10} {:>16} {:>16}",
        "options",
        "changes",
        "workers",
        "records/s",
        "write units/record",
        "conflicts",
        "median batch ms",
        "slowest batch ms"
    );
    for edits in [false, true] {
        for options in ["", "WITH (spread = 32)"] {
            for workers in [1, 16] {
                measure(Case { options, workers, edits }).await;
            }
        }
    }
}

async fn measure(Case { options, workers, edits }: Case) {
    let (store, batches) = (slowed(DELAY).store().await, if workers == 1 { 20 } else { 160 });
    let sql = format!("CREATE VIEW total {options} AS SELECT count(*) AS n, sum(x) AS x FROM t");
    let mut engines = Vec::new();
    for _ in 0..workers {
        engines.push(Engine::builder(App::new().sql(&sql).unwrap(), store.clone()).start().await.unwrap());
    }
    let round = async |x: u64| {
        let work = async |(worker, engine): (u64, &Engine)| {
            let mut times = Vec::new();
            for batch in (worker..batches).step_by(workers as usize) {
                let change = |id| record("t", "MODIFY", x << 32 | id, &item(json!({ "id": id, "x": x })));
                let (records, started) =
                    (Vec::from_iter((batch * BATCH..(batch + 1) * BATCH).map(change)), Instant::now());
                let counts = engine.apply_batch(inputs(&records)).await.into_result().unwrap();
                times.push((started.elapsed().as_millis(), counts.conflicts));
            }
            times
        };
        futures_util::future::join_all((0..).zip(&engines).map(work)).await.concat()
    };
    if edits {
        round(1).await;
    }
    let (started, before, records) = (Instant::now(), store.consumed().write, BATCH * batches);
    let mut times = round(2).await;
    let rate = records as f64 / started.elapsed().as_secs_f64();
    assert_eq!(engines[0].rows("total").await.unwrap(), items(json!([{ "n": records, "x": 2 * records }])));
    times.sort_unstable();
    let (units, conflicts) =
        ((store.consumed().write - before) / records as f64, times.iter().map(|(_, lost)| lost).sum::<u64>());
    let (median, slowest, changes) =
        (times[times.len() / 2].0, times[times.len() - 1].0, if edits { "edits" } else { "inserts" });
    println!(
        "{options:>20} {changes:>8} {workers:>8} {rate:>12.0} {units:>19.2} {conflicts:>10} {median:>16} {slowest:>16}"
    );
}
