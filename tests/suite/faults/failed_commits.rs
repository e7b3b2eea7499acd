//! A change that needs several commits counts exactly once, whichever of them fails or loses its reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rowfold::store::{Limits, MemoryStore};
use rowfold::{App, Error, ErrorKind};
use serde_json::json;

use super::setup::{inserts, start_parking};
use crate::support::probe::probe;
use crate::support::{inputs, items};

#[tokio::test(start_paused = true)]
async fn a_record_that_feeds_eight_rows_counts_once_whichever_commit_fails() {
    let sql: String =
        (0..8).map(|n| format!("CREATE VIEW v{n} AS SELECT count(*) AS n, sum(x) AS x FROM t;")).collect();
    let records = inserts(0..3);
    // Eight rows do not fit one commit, so a record can fail when only some of its rows are written.
    let mut limits = Limits::DYNAMODB;
    limits.commit_writes = 3;
    let mut failures = 0;
    for (nth, is_committed) in (0..30).flat_map(|nth| [(nth, false), (nth, true)]) {
        let store = Arc::new(MemoryStore::new());
        let reliable =
            probe(store.clone(), limits, |store, writes| async move { store.commit(&writes).await });
        let sound = start_parking(App::new().sql(&sql).unwrap(), reliable).await;
        // Every commit from the nth on gets no reply. The nth itself is still written if `is_committed`.
        let commits = AtomicUsize::new(0);
        let unreliable = probe(store, limits, move |store, writes| {
            let count = commits.fetch_add(1, SeqCst);
            async move {
                let reply = if count < nth || (count == nth && is_committed) {
                    Some(store.commit(&writes).await?)
                } else {
                    None
                };
                reply.filter(|_| count < nth).ok_or_else(|| Error::new(ErrorKind::Unavailable, "no reply"))
            }
        });
        let failing = start_parking(App::new().sql(&sql).unwrap(), unreliable).await;
        let report = failing.apply_batch(inputs(&records)).await;
        failures += usize::from(!report.is_complete());
        for batch in records.chunks(2) {
            sound.apply_batch(inputs(batch)).await.into_result().unwrap();
        }
        for n in 0..8 {
            assert_eq!(
                sound.rows(&format!("v{n}")).await.unwrap(),
                items(json!([{ "n": 3, "x": 3 }])),
                "commit {nth}"
            );
        }
    }
    assert!((16..60).contains(&failures), "the {failures} failures should cover every commit, and then some");
}
