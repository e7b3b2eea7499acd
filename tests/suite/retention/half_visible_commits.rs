//! A redelivered change recomputes its windows, even if the commit of its first delivery is only partly
//! visible.

use std::sync::{Arc, Mutex};

use rowfold::store::Commit;
use rowfold::{Error, ErrorKind};
use serde_json::json;

use super::setup::{Fixture, ROLLING, writes_rows};
use crate::support::probe::probe;
use crate::support::{inputs, items};
use crate::time::setup::{apply, at_hour, puts};

#[tokio::test]
async fn a_redelivery_after_a_repair_recomputes_the_windows_of_a_half_visible_commit() {
    let (mut fixture, engine) = Fixture::new(ROLLING).await;
    fixture.table = json!([at_hour(1, 6, 2), at_hour(2, 7, 1)]);
    assert_eq!(fixture.engine_on(fixture.store.clone()).await.repair("v").await.unwrap().unchecked, 0);
    fixture.table[0] = at_hour(1, 6, 5);

    // A worker dies while only the ledger entry of its commit is visible.
    let change = puts(1, json!([fixture.table[0]]));
    let unseen = Arc::new(Mutex::new(Vec::new()));
    let rest = unseen.clone();
    let dying = probe(fixture.store.clone(), fixture.store.limits(), move |store, mut writes| {
        let is_torn = writes_rows(&writes);
        if is_torn {
            *rest.lock().unwrap() =
                writes.extract_if(.., |write| !write.address.pk.starts_with("item#")).collect();
        }
        async move {
            if !is_torn {
                return store.commit(&writes).await;
            }
            assert_eq!(store.commit(&writes).await?, Commit::Done);
            Err(Error::new(ErrorKind::Misuse, "it died"))
        }
    });
    assert!(!fixture.engine_on(dying).await.apply_batch(inputs(&change)).await.is_complete());
    assert!(writes_rows(&unseen.lock().unwrap()));

    // The rest becomes visible at the next commit, which a real store would make wait for the transaction.
    let waiting = probe(fixture.store.clone(), fixture.store.limits(), move |store, writes| {
        let rest = std::mem::take(&mut *unseen.lock().unwrap());
        async move {
            if !rest.is_empty() {
                assert_eq!(store.commit(&rest).await?, Commit::Done);
            }
            store.commit(&writes).await
        }
    });
    apply(&fixture.engine_on(waiting).await, &change).await;
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "id": 1, "x": 5 }, { "id": 2, "x": 6 }])));
}
