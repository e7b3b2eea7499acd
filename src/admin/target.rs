//! Finds the projection that an administrator has named, and makes sure that the store means the same one.

use std::collections::BTreeSet;

use crate::app::Target;
use crate::projection::view_of;
use crate::registry::Registry;
use crate::stage::{Router, Table};
use crate::{Error, Result};

/// Also gives its generation. That is `None` only for a fold that has run in Lambda and nowhere else.
pub(super) async fn resolve(
    router: &Router,
    registry: &Registry,
    name: &str,
) -> Result<(Target, Option<u64>)> {
    let (target, catalog) = (router.app.target(name)?, registry.catalog().await?);
    registry.check_definitions(&catalog)?;
    let states = registry.adopt(&catalog);
    let generation = match target {
        Target::Fold(_) => catalog.find_live(name).map(|entry| entry.generation),
        Target::View(view) => {
            Some(states[view]).filter(|state| state.is_registered()).map(|state| state.generation)
        }
    };
    if let Target::View(view) = target {
        if generation.is_none() {
            let name = view_of(name);
            return Err(Error::misuse(format_args!(
                "the store has no view `{name}`; `rowfold init` adds it"
            )));
        }
        // Repaired or filled from another table, the view would be made wrong.
        let misbound = |view: usize| {
            let Table { name: table, real_name, .. } = router.table_of(view);
            let fed_by = catalog.real_names.get(&**table)?;
            (real_name != fed_by && !router.app.views[view].is_derived())
                .then_some((table, real_name, fed_by))
        };
        if let Some((_, real_name, fed_by)) = misbound(view) {
            let name = view_of(name);
            let all = (0..router.app.views.len()).filter_map(misbound);
            let options =
                BTreeSet::from_iter(all.map(|(table, _, fed_by)| format!("--source {table}={fed_by}")));
            let cure = format!("add {}", Vec::from_iter(options).join(" "));
            return Err(Error::misuse(format_args!(
                "`{name}` is fed by the table `{fed_by}`, not `{real_name}`; {cure}"
            )));
        }
    }
    Ok((target, generation))
}
