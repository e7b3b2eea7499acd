//! Decides which of an app's views replace the store's, and adds the store's definitions to the app.

use indexmap::IndexSet;

use crate::plan::{IsTable, Version, ViewDef};
use crate::projection::{next_of, view_of};
use crate::records::Records;
use crate::registry::{Catalog, Role, other_definition, stored_sql};
use crate::{App, Error, Result, Text};

/// `is_table` says which names after `FROM` are tables', and `bindings` gives their real names.
pub(crate) async fn add_versions(
    app: &mut App,
    (records, catalog): (&Records, &Catalog),
    role: Role,
    (is_table, bindings): (IsTable<'_>, &[(Text, Text)]),
) -> Result<()> {
    // The app may come from another engine.
    app.views.retain(|stage| !stage.is_old());
    app.views.iter_mut().for_each(|stage| stage.version = Version::Only);
    let real_name = |table: &Text| {
        bindings.iter().find(|(name, _)| name == table).map_or(table, |(_, real)| real).clone()
    };
    let replaced = replaced_views(app, catalog, role)?;
    for stage in app.views.iter_mut().filter(|stage| replaced.contains(view_of(&stage.name))) {
        let replaces = catalog.projections.get(&*stage.name).map_or(0, |entry| entry.generation);
        stage.version = Version::New { replaces };
    }
    for name in &replaced {
        let source = app.views.iter().find(|view| view.name == name).and_then(|view| view.sql.as_ref());
        let Some((entry, source)) = catalog.find_live(name).zip(source) else { continue };
        let sql = stored_sql(records, name, &entry.digest).await?;
        let stages = sql.and_then(|sql| (source.recompile)(&sql, is_table).ok());
        // A record goes to the views of one name for its table.
        let is_renamed = |old: &ViewDef| {
            app.views
                .iter()
                .any(|own| own.table != old.table && real_name(&own.table) == real_name(&old.table))
        };
        match stages
            .and_then(|stages| old_stages(name, stages, catalog))
            .filter(|old| !old.iter().any(is_renamed))
        {
            Some(mut stages) => {
                stages.retain(|old| !app.views.iter().any(|has| has.name == old.name && !has.is_new()));
                app.views.extend(stages);
            }
            None => tracing::warn!(
                view = &**name,
                "the store has no SQL that can run this view's old definition, so its rows stand still until the new one is switched in"
            ),
        }
    }
    Ok(())
}

/// Refuses a view that differs from the store's and may not replace it.
fn replaced_views(app: &App, catalog: &Catalog, role: Role) -> Result<IndexSet<Text>> {
    let mut replaced = IndexSet::new();
    for view in app.visible_views() {
        let (Some(source), name, digest) = (&view.sql, &view.name, view.digest()) else { continue };
        let mut stages = app.views.iter().filter(|stage| view_of(&stage.name) == name);
        let follows = stages.any(|stage| stage.views_read().any(|read| replaced.contains(read)));
        let is_mixed = catalog.has_mixed_rows(name);
        let is_replaced = match catalog.projections.get(&**name).filter(|entry| !entry.is_dropped || is_mixed)
        {
            None => follows || catalog.has_only_replacement(name),
            Some(entry) if entry.digest == digest => follows || is_mixed,
            Some(entry) => {
                // This is the replacement under way, or else the definition that was last replaced. A deployment
                // that is rolled back to that must not halt.
                let other = catalog.projections.get(&next_of(name)).filter(|other| other.digest == digest);
                let is_known = other.is_some_and(|other| !other.is_dropped || role == Role::Worker);
                let is_unedited = follows && entry.statement == source.statement().digest;
                if !(entry.is_view() && (source.statement().replaces || is_unedited || is_known)) {
                    return Err(other_definition(name));
                }
                true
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
