//! If a process dies while it advances the watermark, the next advance or a repair finishes the expiry.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::history::Cause;
use rowfold::store::Commit;
use rowfold::{Error, ErrorKind};
use serde_json::json;

use super::setup::{Fixture, ROLLING, noon, writes_rows};
use crate::support::assert_has;
use crate::support::probe::probe;
use crate::time::setup::{HOURS, apply, at_hour, puts};

#[tokio::test]
async fn a_redelivery_does_not_undo_a_repair_whose_bucket_is_expiring() {
    let (fixture, engine) = Fixture::new(HOURS).await;
    let outdated = puts(1, json!([at_hour(1, 9, 2)]));
    apply(&engine, &outdated).await;
    assert_eq!(engine.repair("v").await.unwrap().unchecked, 0);
    let dying = fixture.engine_on(fixture.dying_after(0)).await;
    assert_has(dying.advance_watermark("v", noon()).await.unwrap_err(), "it died");

    apply(&engine, &outdated).await;
    engine.advance_watermark("v", noon()).await.unwrap();
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn verify_reports_an_unfinished_expiry_as_lag_and_repair_finishes_it() {
    for sql in [HOURS, ROLLING] {
        let (fixture, engine) = Fixture::new(sql).await;
        apply(&engine, &puts(1, fixture.table.clone())).await;
        let dying = fixture.engine_on(fixture.dying_after(0)).await;
        assert_has(dying.advance_watermark("v", noon()).await.unwrap_err(), "it died");

        let findings = engine.verify("v", Duration::ZERO).await.unwrap().findings;
        let causes: Vec<_> = findings.into_iter().map(|finding| finding.cause).collect();
        assert_eq!(causes, [Cause::Lag], "{sql}");
        assert_eq!(engine.repair("v").await.unwrap().unchecked, 0);
        assert_eq!(engine.rows("v").await.unwrap(), []);
        assert!(engine.verify("v", Duration::ZERO).await.unwrap().is_clean());
    }
}

/// The killed process's last request may still reach the store. It was planned from what is no longer so.
#[tokio::test]
async fn a_delayed_commit_of_a_killed_advance_is_refused_once_another_has_finished() {
    let (fixture, engine) = Fixture::new(ROLLING).await;
    apply(&engine, &puts(1, fixture.table.clone())).await;
    let under_way = Arc::new(Mutex::new(Vec::new()));
    let request = under_way.clone();
    let dying = probe(fixture.store.clone(), fixture.store.limits(), move |store, writes| {
        let is_last = writes_rows(&writes);
        request.lock().unwrap().clone_from(&writes);
        async move {
            if is_last { Err(Error::new(ErrorKind::Misuse, "it died")) } else { store.commit(&writes).await }
        }
    });
    assert_has(fixture.engine_on(dying).await.advance_watermark("v", noon()).await.unwrap_err(), "it died");

    engine.advance_watermark("v", noon()).await.unwrap();
    let request = under_way.lock().unwrap().clone();
    assert_ne!(fixture.store.commit(&request).await.unwrap(), Commit::Done);
    assert!(engine.verify("v", Duration::ZERO).await.unwrap().is_clean());
}
