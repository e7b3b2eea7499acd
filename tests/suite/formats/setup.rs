//! Finds the stores that releases wrote, and loads them into a back end.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rowfold::journal::PostgresJournal;
use rowfold::store::PostgresStore;
use rowfold::{App, Item, Postgres};

use super::story::Story;
use crate::support::cluster::Cluster;

pub const TABLES: [&str; 3] = ["rows", "rows-state", "events"];

/// The path of this file in the folder of each release, oldest first. Release 0.1 had no stages.
pub fn released(name: &str) -> Vec<PathBuf> {
    let releases = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stores").read_dir().unwrap();
    let mut paths = Vec::from_iter(releases.map(|release| release.unwrap().path()));
    paths.sort();
    assert!(paths[0].ends_with("0.1"));
    let paths =
        Vec::from_iter(paths.iter().skip(name.starts_with("stages").into()).map(|path| path.join(name)));
    assert!(!paths.is_empty());
    paths
}

/// Each line is a table's name and an item.
pub fn items_in(dump: &[u8]) -> impl Iterator<Item = (&str, Item)> {
    let lines = str::from_utf8(dump).unwrap().lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(table, item)| (table, Item::from_typed_json(item).unwrap()))
}

pub fn on_postgres(cluster: &Cluster) -> (Story, PostgresJournal) {
    let postgres = Postgres::new(cluster.base_url()).unwrap();
    let journal = PostgresJournal::new(postgres.clone(), &App::new());
    (Story::new(Arc::new(PostgresStore::new(postgres)), Arc::new(journal.clone())), journal)
}

pub async fn restore(dump: &[u8]) -> Cluster {
    let cluster = Cluster::private();
    // Lines that start with a backslash are for psql.
    let statements: Vec<_> =
        str::from_utf8(dump).unwrap().lines().filter(|line| !line.starts_with('\\')).collect();
    cluster.sql(&statements.join("\n")).await;
    cluster
}
