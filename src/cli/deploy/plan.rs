//! `deploy --plan`: what a deploy would do.

use super::prepare::Deployment;
use super::problem::Result;
use super::streams::Stream;
use super::template::members;
use crate::app::Target;
use crate::cli::check::{replaces, standing};
use crate::cli::output::{counted, escape};
use crate::cli::price::dollars;
use crate::feed::split_arn;
use crate::mapping::starves_old_views;
use crate::projection::is_hidden;
use crate::store::{READ_UNIT_BYTES, Units};
use crate::{Item, Value};

/// An item's ledger entry is read, and then written in a transaction. Its rows cost more.
const PER_ITEM: Units = Units { read: 1.0, write: 2.0 };

#[derive(Default)]
struct Plan {
    changes: Vec<Item>,
    /// The real names of the tables that a backfill would scan.
    scanned: Vec<String>,
}

impl Plan {
    fn add(&mut self, action: &str, kind: &str, name: &str, note: Option<String>) {
        self.changes.push(
            Item::new().with("action", action).with("kind", kind).with("name", name).with("note", note),
        );
    }

    async fn add_resources(&mut self, deployment: &Deployment) -> Result<()> {
        let Deployment { session, checked, stack, template, streams, previous, .. } = deployment;
        let parameters = deployment.parameters();
        if previous.is_empty() {
            self.add("create", "stack", &stack.name, None);
        } else {
            let differs =
                |name: &&String| template.value(previous, name) != template.value(&parameters, name);
            let changed = parameters
                .keys()
                .filter(differs)
                .map(|name| if name == "CodeKey" { "the SQL or the code" } else { name });
            let mut changed = Vec::from_iter(changed);
            if stack.template().await? != template.with_mappings(streams, &parameters)? {
                changed.push("the template");
            }
            if !changed.is_empty() {
                self.add("update", "stack", &stack.name, Some(changed.join(", ")));
            }
        }
        if !checked.store_exists {
            self.add("create", "store", &session.config.store.to_string(), None);
        }
        let mapped = Vec::from_iter(members(previous, "StreamArns"));
        let was_mapped = |table: &str| mapped.iter().any(|arn| split_arn(arn).0 == Some(table));
        for Stream { table, arn, to_turn_on, .. } in streams {
            if let Some(view_type) = to_turn_on {
                self.add("create", "stream", table, Some(view_type.to_string()));
            }
            if !mapped.contains(&arn.as_str()) {
                self.add(if was_mapped(table) { "replace" } else { "create" }, "mapping", table, None);
            }
        }
        for table in mapped.iter().filter_map(|arn| split_arn(arn).0) {
            if streams.iter().all(|stream| stream.table != table) {
                self.add("remove", "mapping", table, None);
            }
        }
        Ok(())
    }

    async fn add_projections(&mut self, deployment: &Deployment) -> Result<()> {
        let engine = &deployment.checked.engine;
        let (catalog, gaps) = (engine.registry.catalog().await?, deployment.stages_with_a_gap().await?);
        let (unfilled, is_starved) =
            (engine.unfilled().await?, starves_old_views(&deployment.session.config, engine).await?);
        for name in engine.app.names() {
            let ((state, needs_backfill), target) = (standing(engine, name).await?, engine.app.target(name)?);
            let kind = if let Target::View(_) = target { "view" } else { "fold" };
            if state.is_none() {
                self.add("create", kind, name, None);
            } else if replaces(engine, name) {
                let is_run =
                    engine.app.views.iter().any(|view| view.name == name && view.is_old()) && !is_starved;
                let meanwhile = if is_run { "stay up to date" } else { "stand still" };
                self.add(
                    "replace",
                    kind,
                    name,
                    Some(format!("its rows {meanwhile} until the new ones are built")),
                );
            }
            let mut stages = catalog.with_upstream(name).into_iter().flat_map(|view| catalog.stages_of(view));
            // A view that has only lost expiries is incomplete too, but no deploy can accept that loss.
            let is_flagged =
                needs_backfill && (state.is_none() || replaces(engine, name) || unfilled.includes(name));
            if is_flagged || stages.any(|(_, stage)| gaps.contains(&stage.generation)) {
                let mut note = "from this machine, if you agree".to_owned();
                if let Target::View(view) = target {
                    let tables = engine
                        .router
                        .graph
                        .upstream(view)
                        .into_iter()
                        .map(|stage| engine.router.table_of(stage));
                    self.scanned.extend(tables.map(|table| table.real_name.to_string()));
                    if deployment.backfills() {
                        note = "in the function".into();
                    }
                    note.extend(
                        engine.app.views[view]
                            .publish
                            .iter()
                            .map(|to| format!("; every row is published to {to}")),
                    );
                }
                self.add("backfill", kind, name, Some(note));
            }
        }
        for (name, entry) in
            catalog.live().filter(|(name, _)| !is_hidden(name) && engine.app.target(name).is_err())
        {
            let note = format!("this stack will not update its rows; `rowfold drop {name}` removes them");
            self.add("leave", if entry.is_view() { "view" } else { "fold" }, name, Some(note));
        }
        Ok(())
    }
}

pub(super) async fn print(deployment: &Deployment) -> Result<()> {
    let (mut plan, session) = (Plan::default(), &deployment.session);
    plan.add_resources(deployment).await?;
    plan.add_projections(deployment).await?;
    let scanned =
        Vec::from_iter(deployment.streams.iter().filter(|stream| plan.scanned.contains(&stream.table)));
    let items: u64 = scanned.iter().map(|stream| stream.items()).sum();
    let bytes: i64 = scanned.iter().filter_map(|stream| stream.description.table_size_bytes).sum();
    let least = Units {
        read: (bytes as f64 / READ_UNIT_BYTES as f64 + items as f64 * PER_ITEM.read).ceil(),
        write: items as f64 * PER_ITEM.write,
    };
    let (reads, writes, price) = (least.read as u64, least.write as u64, dollars(least));
    if session.options.json {
        let backfill = Item::new().with("items", items).with("read_units", reads).with("write_units", writes);
        let changes = Vec::from_iter(plan.changes.into_iter().map(Value::from));
        let backfill = (!scanned.is_empty()).then_some(backfill);
        session.out.line(
            Item::new()
                .with("stack", &deployment.stack.name)
                .with("changes", changes)
                .with("backfill", backfill),
        );
    } else if plan.changes.is_empty() {
        session.out.line("A deploy would change nothing");
    } else {
        session.out.listing(plan.changes.into_iter());
        if !scanned.is_empty() {
            let tables = Vec::from_iter(scanned.iter().map(|stream| &*stream.table)).join(", ");
            session.out.line(format_args!(
                "\nThe backfill scans {}: about {}, by a count that can be six hours old. It takes at least {} and {}, or \
                 ${price:.2} on demand in US East. The rows add to that, and `rowfold replay` prices them on a sample.",
                escape(&tables),
                counted(items, "item"),
                counted(reads, "read unit"),
                counted(writes, "write unit"),
            ));
        }
    }
    Ok(session.out.finish()?)
}
