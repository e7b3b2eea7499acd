//! The graph of tables and views, with each view's state.

use indexmap::IndexSet;
use serde_json::{Value as Json, json};

use super::site::{Mode, Shown, Site};
use crate::Result;
use crate::history::Status;
use crate::projection::{is_hidden, view_of};
use crate::registry::Catalog;

pub(super) async fn overview(site: &Site, shown: &Shown) -> Result<Json> {
    let Shown { engine, problem, warnings, revision, .. } = shown;
    let (catalog, running) = (engine.registry.catalog().await?, site.running(shown).await?);
    let (mut views, mut tables) = (Vec::new(), IndexSet::new());
    for status in engine.status().await?.into_iter().filter(|status| !status.name.is_empty()) {
        let Status {
            name,
            table,
            state,
            reason,
            backfilled,
            pending,
            lag,
            halted,
            parked,
            rejected,
            late,
            ..
        } = status;
        let (shape, reads) = (running.find(&name).map(|stage| stage.outline.shape()), reads(&catalog, &name));
        let series = engine.registry.definition(&name).await.ok().and_then(|definition| definition.series);
        tables.extend(reads.iter().filter(|(_, kind)| *kind == "table").map(|(name, _)| name.clone()));
        views.push(json!({
            "name": name,
            "kind": if table.is_some() { "view" } else { "fold" },
            "reads": Vec::from_iter(reads.iter().map(|(name, kind)| json!({ "name": name, "kind": kind }))),
            "state": state.to_string(), "reason": reason, "lag_seconds": lag.map(|lag| lag.as_secs()),
            "backfilled": backfilled, "pending": pending,
            "halted": halted, "parked": parked, "rejected": rejected, "late": late,
            "key": shape.as_ref().map(|shape| Vec::from_iter(shape.key.iter().map(|part| &part.name))),
            "partition": shape.as_ref().map(|shape| shape.partition),
            "series": series.map(|series| json!({ "time": series.time, "keys": series.keys })),
            "traceable": shape.is_some(),
        }));
    }
    let is_dev = site.mode == Mode::Dev;
    Ok(json!({
        "mode": site.mode,
        "store": site.store,
        "file": is_dev.then(|| site.views_file.display().to_string()),
        "revision": is_dev.then_some(revision),
        "problem": problem,
        "warnings": warnings,
        "tables": Vec::from_iter(tables.iter().map(|name| json!({ "name": name }))),
        "views": views,
    }))
}

/// The tables and the other views that a view's stages read.
fn reads(catalog: &Catalog, view: &str) -> IndexSet<(String, &'static str)> {
    let mut all = IndexSet::new();
    for (_, stage) in catalog.stages_of(view) {
        all.extend(stage.table.clone().filter(|_| stage.reads.is_empty()).map(|table| (table, "table")));
        all.extend(
            stage.reads.iter().filter(|read| !is_hidden(read)).map(|read| (view_of(read).into(), "view")),
        );
    }
    all
}
