//! The write units of the dearer kinds of view, as the emulator counts them.

use std::sync::Arc;
use std::time::Duration;

use rowfold::history::{Backfill, Backfilled};
use rowfold::store::Store;
use rowfold::{App, Engine, Item};

use crate::support::dynamo::Dynamo;
use crate::support::tables::Things;
use crate::support::{inputs, record};
use crate::{setting, slowed};

const ROLLING: &str = "SELECT id, avg(x) OVER (ORDER BY to_timestamp(at, 'seconds') RANGE INTERVAL '1 minute' PRECEDING) AS y FROM t";
const RUNNING_TOTAL: &str = "SELECT id, sum(x) OVER (ORDER BY at) AS y FROM t";
const DELAY: Duration = Duration::from_millis(10);

fn app(query: &str) -> App {
    App::new().sql(&format!("CREATE VIEW v AS {query}")).unwrap()
}

/// One a second.
fn reading(id: u64) -> Item {
    Item::new().with("id", id).with("at", id).with("x", fastrand::Rng::with_seed(id).u32(..1000))
}

/// Each worker takes every nth new reading, as shards do. Gives the write units for each.
async fn feed(query: &str, workers: u64, (batches, batch_size): (u64, u64)) -> f64 {
    let store = slowed(DELAY).store().await;
    let work = async |worker: u64| {
        let engine = Engine::builder(app(query), store.clone()).start().await.unwrap();
        let ids = (worker..batches * batch_size).step_by(workers as usize);
        let records = Vec::from_iter(ids.map(|id| record("t", "INSERT", id, &reading(id))));
        for batch in records.chunks(batch_size as usize) {
            while let Err(error) = engine.apply_batch(inputs(batch)).await.into_result() {
                assert!(error.is_transient(), "{error}");
            }
        }
    };
    futures_util::future::join_all((0..workers).map(work)).await;
    store.consumed().write / (batches * batch_size) as f64
}

/// A Scan gives items in no useful order.
async fn backfill(query: &str, count: u64) -> f64 {
    let mut readings = Vec::from_iter((0..count).map(reading));
    fastrand::Rng::with_seed(1).shuffle(&mut readings);
    let store = Dynamo::embedded().store().await;
    let engine = Engine::builder(app(query), store.clone()).sources(Arc::new(Things(readings)));
    let engine = engine.start().await.unwrap();
    assert_eq!(engine.backfill("v", &Backfill::default()).await.unwrap(), Backfilled::Complete);
    let units = store.consumed().write / count as f64;
    assert!(engine.verify("v", Duration::ZERO).await.unwrap().is_clean());
    units
}

pub async fn run() {
    println!("write units for each item");
    let is_wanted = |part: &str| std::env::args().nth(2).is_none_or(|only| only == part);
    let extremes = "min(x) AS low, max(x) AS high";
    let ends = format!("{extremes}, first(x ORDER BY at) AS open, last(x ORDER BY at) AS close");
    for (name, columns) in [("min and max", extremes), ("with first and last", &ends)] {
        if is_wanted("extremes") {
            println!("{name:<48}{:>6.1}", feed(&format!("SELECT {columns} FROM t"), 1, (3, 1000)).await);
        }
    }
    for (name, query) in [("a rolling window", ROLLING), ("a running total", RUNNING_TOTAL)] {
        for workers in [1, 8].into_iter().filter(|_| is_wanted("workers")) {
            let units = feed(query, workers, (setting("BATCHES", 80) as u64, 100)).await;
            println!("{:<48}{units:>6.1}", format!("{name}, workers: {workers}"));
        }
        for count in [2000, 12_000].into_iter().filter(|_| is_wanted("backfill")) {
            println!("{:<48}{:>6.1}", format!("{name}, backfill of {count}"), backfill(query, count).await);
        }
    }
}
