//! Workers that all feed one row: how much is billed, and whether any of them starves.

use std::time::{Duration, Instant};

use rowfold::store::Store;
use rowfold::{App, Engine};
use serde_json::json;

use crate::support::dynamo::Dynamo;
use crate::support::proxy::proxy;
use crate::support::{inputs, item, items, record};

const BATCH: u64 = 99;
const BATCHES: u64 = 320;
const DELAY: Duration = Duration::from_millis(10);

pub async fn run() {
    println!(
        "{:>8} {:>9} {:>19} {:>10} {:>16} {:>16}",
        "workers", "seconds", "write units/record", "conflicts", "median batch ms", "slowest batch ms"
    );
    for workers in [1, 16] {
        let dynamo = Dynamo::embedded();
        let slowed = proxy(dynamo.address, |request| {
            std::thread::sleep(DELAY);
            request.forward()
        });
        let (store, started) = (dynamo.through(slowed).store().await, Instant::now());
        let work = async |worker: u64| {
            let app = App::new().sql("CREATE VIEW total AS SELECT count(*) AS n FROM t").unwrap();
            let (engine, mut batches) =
                (Engine::builder(app, store.clone()).start().await.unwrap(), Vec::new());
            for batch in (worker..BATCHES).step_by(workers as usize) {
                let records: Vec<_> = (batch * BATCH..(batch + 1) * BATCH)
                    .map(|id| record("t", "INSERT", id, &item(json!({ "id": id }))))
                    .collect();
                let started = Instant::now();
                let counts = engine.apply_batch(inputs(&records)).await.into_result().unwrap();
                batches.push((started.elapsed().as_millis(), counts.conflicts));
            }
            (engine, batches)
        };
        let (engines, batches): (Vec<_>, Vec<_>) =
            futures_util::future::join_all((0..workers).map(work)).await.into_iter().unzip();
        let (seconds, mut batches) = (started.elapsed().as_secs_f64(), batches.concat());
        assert_eq!(engines[0].rows("total").await.unwrap(), items(json!([{ "n": BATCH * BATCHES }])));
        batches.sort_unstable();
        let (units, conflicts) = (
            store.consumed().write / (BATCH * BATCHES) as f64,
            batches.iter().map(|(_, conflicts)| conflicts).sum::<u64>(),
        );
        let (median, slowest) = (batches[batches.len() / 2].0, batches[batches.len() - 1].0);
        println!("{workers:>8} {seconds:>9.1} {units:>19.2} {conflicts:>10} {median:>16} {slowest:>16}");
    }
}
