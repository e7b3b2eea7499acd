//! A writer that stalls while the watermark passes its item must not leave the expired row behind when it
//! resumes.

use rowfold::store::{Space, Write};
use rowfold::{App, Engine};

use super::setup::{Fixture, ROLLING, writes_rows};
use crate::support::{assert_has, inputs};
use crate::time::setup::{HOURS, apply, puts};

#[tokio::test]
async fn a_stalled_worker_that_rereads_an_item_revives_no_bucket() {
    let (fixture, engine) = Fixture::new(HOURS).await;
    // For a while after a repair, changes are reread from the table.
    assert_eq!(engine.repair("v").await.unwrap().unchecked, 0);
    assert_eq!(engine.rows("v").await.unwrap().len(), 1);

    let older = puts(1, fixture.table.clone());
    let newer = puts(2, fixture.table.clone());
    let stalling = fixture.stalling(fixture.store.clone(), |_| true, newer).await;
    let stalled = fixture.engine_on(stalling).await;
    assert!(!stalled.apply_batch(inputs(&older)).await.is_complete());
    apply(&engine, &older).await;
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn a_stalled_recompute_revives_no_window() {
    let (fixture, engine) = Fixture::new(ROLLING).await;
    let records = puts(1, fixture.table.clone());
    // A recompute writes rows and nothing else.
    let is_recompute = |writes: &[Write]| {
        writes_rows(writes) && writes.iter().all(|write| write.address.space == Space::Rows)
    };
    let stalling = fixture.stalling(fixture.dying_after(2), is_recompute, Vec::new()).await;
    let stalled = fixture.engine_on(stalling).await;
    assert!(!stalled.apply_batch(inputs(&records)).await.is_complete());
    apply(&engine, &records).await;
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn a_redrive_that_stalled_and_died_is_finished_by_the_next() {
    let (fixture, engine) = Fixture::new(HOURS).await;
    fixture.park_the_item(&engine).await;

    let stalling = fixture.stalling(fixture.dying_after(1), writes_rows, Vec::new()).await;
    let stalled = fixture.engine_on(stalling).await;
    assert_has(stalled.redrive(None).await.unwrap_err(), "it died");
    assert_eq!(engine.redrive(None).await.unwrap().remaining, 0);
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn a_stalled_redrive_of_one_view_revives_no_bucket_in_another() {
    let sql = format!("{HOURS} CREATE VIEW total AS SELECT sum(x) AS x FROM t;");
    let (fixture, engine) = Fixture::new(&sql).await;
    fixture.park_the_item(&engine).await;

    // With no source table, a redrive applies the parked record to every view of that table, `v` included.
    let stalling = fixture.stalling(fixture.store.clone(), writes_rows, Vec::new()).await;
    let stalled = Engine::builder(App::new().sql(&sql).unwrap(), stalling).start().await.unwrap();
    assert_eq!(stalled.redrive(Some("total")).await.unwrap().cleared, 1);
    assert_eq!(engine.rows("v").await.unwrap(), []);
}
