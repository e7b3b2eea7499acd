//! Writers that stall or die while a watermark moves must leave expired state expired.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use rowfold::history::Cause;
use rowfold::store::{Action, Commit, Expect, MemoryStore, Space, Store, Write};
use rowfold::time::Timestamp;
use rowfold::{App, Engine, Error, ErrorKind, OnPoison};
use serde_json::{Value as Json, json};

use crate::support::probe::{Things, probe};
use crate::support::{assert_has, inputs, items};
use crate::time::{HOURS, apply, at_hour, puts, removal};

const ROLLING: &str = "CREATE VIEW v WITH (retention = '5 hours') AS SELECT id, sum(x) OVER (ORDER BY at
                       RANGE BETWEEN INTERVAL '2 hours' PRECEDING AND CURRENT ROW) AS x FROM t;";

/// The watermark that expires what is before 07:00.
fn noon() -> Timestamp {
    "2026-01-01T12:00:00Z".parse().unwrap()
}

fn writes_rows(writes: &[Write]) -> bool {
    writes.iter().any(|write| write.address.space == Space::Rows && !matches!(write.action, Action::Check))
}

/// A view `v`, over a table whose one item will have expired by noon.
struct Scene {
    sql: String,
    table: Json,
    store: Arc<dyn Store>,
}

impl Scene {
    async fn new(sql: &str) -> (Self, Engine) {
        let scene =
            Self { sql: sql.into(), table: json!([at_hour(1, 6, 2)]), store: Arc::new(MemoryStore::new()) };
        let engine = scene.engine_on(scene.store.clone()).await;
        (scene, engine)
    }

    async fn engine_on(&self, store: Arc<dyn Store>) -> Engine {
        let builder = Engine::builder(App::new().sql(&self.sql).unwrap(), store).on_poison(OnPoison::Park);
        builder.sources(Arc::new(Things(items(self.table.clone())))).start().await.unwrap()
    }

    /// The item overflows a sum, and would fit now that its neighbour has gone.
    async fn park_the_item(&self, engine: &Engine) {
        let mut overflowing = puts(1, self.table.clone());
        overflowing[0]["dynamodb"]["NewImage"]["x"]["N"] = "1e60".into();
        for records in [puts(2, json!([at_hour(2, 6, 1)])), overflowing, vec![removal(3, 2)]] {
            apply(engine, &records).await;
        }
        for view in engine.status().await.unwrap() {
            assert_eq!(view.parked, 1);
        }
    }

    /// A store whose first such commit stalls, while another engine takes these records and advances to noon.
    async fn stalling(
        &self,
        store: Arc<dyn Store>,
        at: fn(&[Write]) -> bool,
        records: Vec<Json>,
    ) -> Arc<dyn Store> {
        let meanwhile = Mutex::new(Some((self.engine_on(self.store.clone()).await, records)));
        probe(store, self.store.limits(), move |store, writes| {
            let meanwhile = meanwhile.lock().unwrap().take_if(|_| at(&writes));
            async move {
                if let Some((other, records)) = meanwhile {
                    apply(&other, &records).await;
                    other.advance_watermark("v", noon()).await?;
                }
                store.commit(&writes).await
            }
        })
    }

    /// A store whose writer dies once it has sent this many commits with rows in them.
    fn dying_after(&self, count: usize) -> Arc<dyn Store> {
        let left = Mutex::new(0..count);
        probe(self.store.clone(), self.store.limits(), move |store, writes| {
            let is_dead = writes_rows(&writes) && left.lock().unwrap().next().is_none();
            async move {
                if is_dead {
                    Err(Error::new(ErrorKind::Misuse, "it died"))
                } else {
                    store.commit(&writes).await
                }
            }
        })
    }
}

#[tokio::test]
async fn a_stalled_worker_that_rereads_an_item_revives_no_bucket() {
    let (scene, engine) = Scene::new(HOURS).await;
    // For a while after a repair, changes are reread from the table.
    assert_eq!(engine.repair("v").await.unwrap().unchecked, 0);
    assert_eq!(engine.rows("v").await.unwrap().len(), 1);

    let (older, newer) = (puts(1, scene.table.clone()), puts(2, scene.table.clone()));
    let stalled = scene.engine_on(scene.stalling(scene.store.clone(), |_| true, newer).await).await;
    assert!(!stalled.apply_batch(inputs(&older)).await.is_complete());
    apply(&engine, &older).await;
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn a_stalled_drain_revives_no_window() {
    let (scene, engine) = Scene::new(ROLLING).await;
    let (records, is_drain) = (puts(1, scene.table.clone()), |writes: &[Write]| {
        matches!(writes[0].action, Action::Check) && writes_rows(writes)
    });
    let stalled = scene.engine_on(scene.stalling(scene.dying_after(2), is_drain, Vec::new()).await).await;
    assert!(!stalled.apply_batch(inputs(&records)).await.is_complete());
    apply(&engine, &records).await;
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn a_redrive_that_stalled_and_died_is_finished_by_the_next() {
    let (scene, engine) = Scene::new(HOURS).await;
    scene.park_the_item(&engine).await;

    let stalled = scene.engine_on(scene.stalling(scene.dying_after(1), writes_rows, Vec::new()).await).await;
    assert_has(stalled.redrive(None).await.unwrap_err(), "it died");
    assert_eq!(engine.redrive(None).await.unwrap().remaining, 0);
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn a_stalled_redrive_of_one_view_revives_no_bucket_in_another() {
    let sql = format!("{HOURS} CREATE VIEW total AS SELECT sum(x) AS x FROM t;");
    let (scene, engine) = Scene::new(&sql).await;
    scene.park_the_item(&engine).await;

    // With no source, a redrive offers the stored record to every view of the table.
    let stalling = scene.stalling(scene.store.clone(), writes_rows, Vec::new()).await;
    let stalled = Engine::builder(App::new().sql(&sql).unwrap(), stalling).start().await.unwrap();
    assert_eq!(stalled.redrive(Some("total")).await.unwrap().cleared, 1);
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn a_repeat_after_a_repair_drains_what_a_half_visible_commit_left() {
    let (mut scene, engine) = Scene::new(ROLLING).await;
    scene.table = json!([at_hour(1, 6, 2), at_hour(2, 7, 1)]);
    assert_eq!(scene.engine_on(scene.store.clone()).await.repair("v").await.unwrap().unchecked, 0);
    scene.table[0] = at_hour(1, 6, 5);

    // A worker dies while only the ledger entry of its commit shows.
    let (change, unseen) = (puts(1, json!([scene.table[0]])), Arc::new(Mutex::new(Vec::new())));
    let rest = unseen.clone();
    let dying = probe(scene.store.clone(), scene.store.limits(), move |store, mut writes| {
        let is_torn = writes_rows(&writes);
        if is_torn {
            *rest.lock().unwrap() = writes.split_off(1);
        }
        async move {
            if is_torn {
                assert_eq!(store.commit(&writes).await?, Commit::Done);
            }
            Err(Error::new(ErrorKind::Misuse, "it died"))
        }
    });
    assert!(!scene.engine_on(dying).await.apply_batch(inputs(&change)).await.is_complete());
    assert!(writes_rows(&unseen.lock().unwrap()));

    // The rest shows once another commit has had to wait for it.
    let waiting = probe(scene.store.clone(), scene.store.limits(), move |store, writes| {
        let rest = std::mem::take(&mut *unseen.lock().unwrap());
        async move {
            if !rest.is_empty() {
                assert_eq!(store.commit(&rest).await?, Commit::Done);
            }
            store.commit(&writes).await
        }
    });
    apply(&scene.engine_on(waiting).await, &change).await;
    assert_eq!(engine.rows("v").await.unwrap(), items(json!([{ "id": 1, "x": 5 }, { "id": 2, "x": 6 }])));
}

#[tokio::test]
async fn a_repeat_does_not_undo_a_repair_whose_bucket_is_expiring() {
    let (scene, engine) = Scene::new(HOURS).await;
    let outdated = puts(1, json!([at_hour(1, 9, 2)]));
    apply(&engine, &outdated).await;
    assert_eq!(engine.repair("v").await.unwrap().unchecked, 0);
    let dying = scene.engine_on(scene.dying_after(0)).await;
    assert_has(dying.advance_watermark("v", noon()).await.unwrap_err(), "it died");

    apply(&engine, &outdated).await;
    engine.advance_watermark("v", noon()).await.unwrap();
    assert_eq!(engine.rows("v").await.unwrap(), []);
}

#[tokio::test]
async fn verify_calls_an_unfinished_expiry_lag_and_repair_finishes_it() {
    for sql in [HOURS, ROLLING] {
        let (scene, engine) = Scene::new(sql).await;
        apply(&engine, &puts(1, scene.table.clone())).await;
        let dying = scene.engine_on(scene.dying_after(0)).await;
        assert_has(dying.advance_watermark("v", noon()).await.unwrap_err(), "it died");

        let findings = engine.verify("v", Duration::ZERO).await.unwrap().findings;
        let causes: Vec<_> = findings.into_iter().map(|finding| finding.cause).collect();
        assert_eq!(causes, [Cause::Lag], "{sql}");
        assert_eq!(engine.repair("v").await.unwrap().unchecked, 0);
        assert_eq!(engine.rows("v").await.unwrap(), []);
        assert!(engine.verify("v", Duration::ZERO).await.unwrap().is_clean());
    }
}

#[tokio::test]
async fn the_last_request_of_a_killed_advance_leaves_nothing_to_drain() {
    let (scene, engine) = Scene::new(ROLLING).await;
    apply(&engine, &puts(1, scene.table.clone())).await;
    let under_way = Arc::new(Mutex::new(Vec::new()));
    let request = under_way.clone();
    let dying = probe(scene.store.clone(), scene.store.limits(), move |store, writes| {
        let is_last = writes.iter().any(|write| write.address.pk.starts_with("dirty#"));
        request.lock().unwrap().clone_from(&writes);
        async move {
            if is_last { Err(Error::new(ErrorKind::Misuse, "it died")) } else { store.commit(&writes).await }
        }
    });
    assert_has(scene.engine_on(dying).await.advance_watermark("v", noon()).await.unwrap_err(), "it died");

    engine.advance_watermark("v", noon()).await.unwrap();
    let request = under_way.lock().unwrap().clone();
    assert_ne!(scene.store.commit(&request).await.unwrap(), Commit::Done);
    assert!(engine.verify("v", Duration::ZERO).await.unwrap().is_clean());
}

#[tokio::test]
async fn a_late_reply_from_the_registry_sets_no_watermark_back() {
    let (Scene { store, .. }, engine) = Scene::new(HOURS).await;
    let (address, earlier) = store.list(Space::State, "registry", None).await.unwrap().items.remove(0);
    engine.advance_watermark("v", noon()).await.unwrap();
    let as_it_was = Write { address, expect: Expect::Anything, action: Action::Put(earlier) };
    assert_eq!(store.commit(&[as_it_was]).await.unwrap(), Commit::Done);
    assert_eq!(engine.watermark("v").await.unwrap(), Some(noon()));
}
