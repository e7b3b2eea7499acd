//! A view whose only item expires at noon, and stores whose writer stalls or dies at a chosen commit.

use std::sync::{Arc, Mutex};

use rowfold::store::{Action, MemoryStore, Space, Store, Write};
use rowfold::time::Timestamp;
use rowfold::{App, Engine, Error, ErrorKind, OnPoison};
use serde_json::{Value as Json, json};

use crate::support::items;
use crate::support::probe::probe;
use crate::support::tables::Things;
use crate::time::setup::{apply, at_hour, puts, removal};

pub const ROLLING: &str = "CREATE VIEW v WITH (retention = '5 hours') AS SELECT id, sum(x) OVER (ORDER BY at
                       RANGE BETWEEN INTERVAL '2 hours' PRECEDING AND CURRENT ROW) AS x FROM t;";

/// With five hours of retention, this watermark expires everything before 07:00.
pub fn noon() -> Timestamp {
    "2026-01-01T12:00:00Z".parse().unwrap()
}

pub fn writes_rows(writes: &[Write]) -> bool {
    writes.iter().any(|write| write.address.space == Space::Rows && !matches!(write.action, Action::Check))
}

/// A view `v`, over a table whose one item will have expired by noon.
pub struct Fixture {
    sql: String,
    pub table: Json,
    pub store: Arc<dyn Store>,
}

impl Fixture {
    pub async fn new(sql: &str) -> (Self, Engine) {
        let fixture =
            Self { sql: sql.into(), table: json!([at_hour(1, 6, 2)]), store: Arc::new(MemoryStore::new()) };
        let engine = fixture.engine_on(fixture.store.clone()).await;
        (fixture, engine)
    }

    pub async fn engine_on(&self, store: Arc<dyn Store>) -> Engine {
        let builder = Engine::builder(App::new().sql(&self.sql).unwrap(), store).on_poison(OnPoison::Park);
        builder.sources(Arc::new(Things(items(self.table.clone())))).start().await.unwrap()
    }

    /// Parks the item in every view by overflowing a sum. Then removes the other item of that sum, so that a
    /// redrive can succeed.
    pub async fn park_the_item(&self, engine: &Engine) {
        let mut overflowing = puts(1, self.table.clone());
        overflowing[0]["dynamodb"]["NewImage"]["x"]["N"] = "1e60".into();
        for records in [puts(2, json!([at_hour(2, 6, 1)])), overflowing, vec![removal(3, 2)]] {
            apply(engine, &records).await;
        }
        for view in engine.status().await.unwrap() {
            assert_eq!(view.parked, 1);
        }
    }

    /// Wraps `store` so that the first commit which matches `at` stalls. Meanwhile another engine applies
    /// `records` and advances the watermark to noon.
    pub async fn stalling(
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

    /// A store that lets `count` commits with row writes through, and fails each later one as if its writer
    /// had died.
    pub fn dying_after(&self, count: usize) -> Arc<dyn Store> {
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
