//! Time and memory of backfill, verify and repair, on a made-up table and a SQLite store.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rowfold::history::{Backfill, Backfilled};
use rowfold::source::{SourceItem, SourceTables};
use rowfold::store::{Page, Segment, SqliteStore, Store};
use rowfold::{App, Engine, Item, Result};

use crate::{peak_mb, setting};

/// Its items are made as they are read, so that it takes no memory.
struct Table {
    count: u64,
    /// Every tenth item's value, which can be changed behind the engine's back.
    tenth: AtomicU64,
}

impl Table {
    fn item(&self, id: u64) -> Item {
        Item::new()
            .with("id", id)
            .with("g", id / 10)
            .with("x", if id.is_multiple_of(10) { self.tenth.load(Relaxed) } else { 1 })
    }
}

#[async_trait::async_trait]
impl SourceTables for Table {
    async fn key_names(&self, _: &str) -> Result<Vec<String>> {
        Ok(vec!["id".into()])
    }

    async fn get(&self, _: &str, keys: &[&Item]) -> Result<Vec<Option<Item>>> {
        Ok(keys.iter().map(|keys| Some(self.item(keys.get("id")?.as_number()?.to_i64()? as u64))).collect())
    }

    async fn scan(
        &self,
        _: &str,
        segment: Segment,
        cursor: Option<&str>,
        limit: usize,
    ) -> Result<Page<SourceItem>> {
        let first = cursor.map_or(segment.index.into(), |next| next.parse().unwrap());
        let mut ids = (first..self.count).step_by(segment.total as usize);
        let items =
            ids.by_ref().take(limit).map(|id| SourceItem::new(self.item(id), &["id"]).unwrap()).collect();
        Ok(Page { items, next: ids.next().map(|id| id.to_string()) })
    }
}

async fn timed<T>(what: &str, work: impl Future<Output = Result<T>>) -> T {
    // Resets the peak.
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let (started, result) = (Instant::now(), work.await.unwrap());
    println!(
        "{what:<32} {:>6.1} s {:>6.0} MB",
        started.elapsed().as_secs_f64(),
        peak_mb(std::process::id()).unwrap()
    );
    result
}

pub async fn run() {
    let (folder, table) = (
        tempfile::tempdir().unwrap(),
        Arc::new(Table { count: setting("RECORDS", 1_000_000) as u64, tenth: 1.into() }),
    );
    let store = Arc::new(SqliteStore::open(folder.path().join("rows.db")).unwrap());
    store.provision().await.unwrap();
    let app = App::new().sql("CREATE VIEW sums AS SELECT g, sum(x) AS x FROM t GROUP BY g").unwrap();
    let engine = Engine::builder(app, store).sources(table.clone()).start().await.unwrap();
    println!("{} items in {} rows", table.count, table.count / 10);
    assert_eq!(timed("backfill", engine.backfill("sums", &Backfill::default())).await, Backfilled::Complete);
    assert!(timed("verify, clean", engine.verify("sums", Duration::ZERO)).await.is_clean());
    table.tenth.store(2, Relaxed);
    assert_eq!(
        timed("verify, every row wrong", engine.verify("sums", Duration::ZERO)).await.drifted,
        table.count / 10
    );
    assert_eq!(timed("repair, every row wrong", engine.repair("sums")).await.drifted, table.count / 10);
}
