//! Decides which of an app's views replace the store's, and adds the store's definitions to the app.

use indexmap::IndexSet;

use crate::plan::{Version, ViewDef};
use crate::projection::{next_of, view_of};
use crate::records::Records;
use crate::registry::{Catalog, Role, stored_sql};
use crate::{App, Error, Result, Text};

/// `is_table` says which names after `FROM` are tables'.
pub(crate) async fn add_versions(
    app: &mut App,
    (records, catalog): (&Records, &Catalog),
    role: Role,
    is_table: &(dyn Fn(&str) -> bool + Sync),
) -> Result<()> {
    let replaced = replaced_views(app, catalog, role)?;
    for stage in app.views.iter_mut().filter(|stage| replaced.contains(view_of(&stage.name))) {
        let replaces = catalog.projections.get(&*stage.name).map_or(0, |entry| entry.generation);
        stage.version = Version::New { replaces };
    }
    for name in &replaced {
        let source = app.views.iter().find(|view| view.name == name).and_then(|view| view.sql.clone());
        let Some((entry, source)) = catalog.find_live(name).zip(source) else { continue };
        let sql = stored_sql(records, &entry.digest).await?;
        let stages = sql.and_then(|sql| (source.recompile)(&sql, is_table).ok());
        match stages.and_then(|stages| old_stages(name, stages, catalog)) {
            Some(mut stages) => {
                stages.retain(|old| !app.views.iter().any(|has| has.name == old.name && !has.is_new()));
                app.views.extend(stages);
            }
            None => tracing::warn!(
                view = &**name,
                "the store has no SQL for this view's old definition, so its rows stand still until the new one is switched in"
            ),
        }
    }
    Ok(())
}

/// A view that differs from the store's and may not replace it is left out, and the registry refuses it.
fn replaced_views(app: &App, catalog: &Catalog, role: Role) -> Result<IndexSet<Text>> {
    let mut replaced = IndexSet::new();
    for view in app.visible_views() {
        let (Some(source), name, digest) = (&view.sql, &view.name, view.digest()) else { continue };
        let mut stages = app.views.iter().filter(|stage| view_of(&stage.name) == name);
        let follows = stages.any(|stage| stage.views_read().any(|read| replaced.contains(read)));
        let is_replaced = match catalog.find_live(name) {
            None => follows || catalog.is_switching(name),
            Some(entry) if entry.digest == digest => follows,
            Some(entry) => {
                // This is the replacement under way, or else the definition that was last replaced. A deployment
                // that is rolled back to that must not halt.
                let other = catalog.projections.get(&next_of(name)).filter(|other| other.digest == digest);
                let is_known = other.is_some_and(|other| !other.is_dropped || role == Role::Worker);
                let is_unedited = follows && entry.statement == source.statement().digest;
                entry.is_view() && (source.statement().replaces || is_unedited || is_known)
            }
        };
        if is_replaced && catalog.find_live(name).is_some_and(|entry| entry.keeps_expired) {
            return Err(Error::misuse(format_args!(
                "`{name}` keeps the totals of expired items, which a replacement could not rebuild; add the new view under a new name"
            )));
        }
        replaced.extend(is_replaced.then(|| name.clone()));
    }
    Ok(replaced)
}

/// Those of these stages that a view needs, if each is just what the store has.
fn old_stages(name: &Text, mut stages: Vec<ViewDef>, catalog: &Catalog) -> Option<Vec<ViewDef>> {
    let (mut needed, mut old) = (IndexSet::from([name.to_string()]), Vec::new());
    while let Some(mut stage) = stages.pop() {
        if needed.contains(&*stage.name) {
            let entry = catalog.find_live(&stage.name).filter(|entry| entry.digest == stage.digest())?;
            needed.extend(stage.stages_read());
            (stage.version, stage.findings) = (Version::Old { generation: entry.generation }, Vec::new());
            old.insert(0, stage);
        }
    }
    (old.len() == needed.len()).then_some(old)
}
