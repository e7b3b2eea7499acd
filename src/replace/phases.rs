//! The changes to the catalog that take a replacement from one phase to the next. Each can be repeated.

use super::fence::{Fence, Phase};
use crate::plan::Version;
use crate::projection::{is_hidden, next_of, replaced_by, view_of};
use crate::records::{Pause, Records, Stamp};
use crate::registry::{Catalog, Flag, Registered, Registry};
use crate::store::{Commit, Expect, Write};
use crate::{Error, ErrorKind, Result};

/// Commits a catalog together with the fences. The catalog's condition guards both.
async fn enter(records: &Records, catalog: &Catalog, phase: Option<Phase>) -> Result<bool> {
    let stamp = records.stamp();
    let mut writes = Fence::writes(phase, stamp, records.limits())?;
    writes.push(catalog.write(stamp)?);
    Ok(records.commit(&writes, stamp.token).await? == Commit::Done)
}

/// A view whose rows are mixed must be switched to the end, by this replacement or by one that `takes_over`.
fn drop_replacements(catalog: &mut Catalog, takes_over: impl Fn(&str) -> bool) -> Result<()> {
    if let Some((view, _)) = catalog
        .replacements()
        .find(|(stage, _)| !is_hidden(stage) && catalog.has_mixed_rows(stage) && !takes_over(stage))
    {
        return Err(Error::misuse(format_args!(
            "the rows of `{view}` are partly switched to a new definition; first run `rowfold backfill {view}` with a file that has the view"
        )));
    }
    for (_, entry) in catalog.projections.iter_mut().filter(|(name, _)| replaced_by(name).is_some()) {
        entry.is_dropped = true;
    }
    Ok(())
}

/// Whether the replacement that the catalog lists is this app's, with nothing more.
fn is_own(registry: &Registry, catalog: &Catalog) -> bool {
    let listed = registry.listed(catalog);
    let own = registry
        .app
        .views
        .iter()
        .zip(listed)
        .filter(|(view, listed)| listed.is_some_and(|(name, _)| view.name != name));
    let count = own.count();
    count > 0 && count == catalog.replacements().count()
}

fn has_moved_on() -> Error {
    Error::new(ErrorKind::Contended, "another deployment has changed the store's views meanwhile; try again")
}

/// Lists the app's new stages, in place of any other replacement. Gives the catalog as it then is.
pub(crate) async fn begin(registry: &Registry) -> Result<Catalog> {
    let Registry { app, records, .. } = registry;
    let mut attempts = records.env.attempts("the registry", Pause::Longest);
    loop {
        let mut catalog = registry.catalog().await?;
        let mut new = app.views.iter().zip(registry.listed(&catalog)).filter(|(view, _)| view.is_new());
        let is_in_place = new.all(|(view, listed)| listed.is_some_and(|(name, _)| view.name == name));
        if is_in_place || is_own(registry, &catalog) {
            return Ok(catalog);
        }
        if add_stages(registry, &mut catalog).await? {
            enter(records, &catalog, Some(Phase::Building)).await?;
        }
        attempts.lost_without_first_pause().await?;
    }
}

/// Adds them to this copy of the catalog. Their flags are stored first, so that none is ever listed as complete
/// while it is empty. Gives false if another worker has taken one of the generations.
async fn add_stages(registry: &Registry, catalog: &mut Catalog) -> Result<bool> {
    let Registry { app, records, .. } = registry;
    drop_replacements(catalog, |view| app.views.iter().any(|own| own.name == view && own.is_new()))?;
    for (view, declared) in registry.stages() {
        let Version::New { replaces } = view.version else { continue };
        let (old, stamp) = (catalog.projections.get(&*view.name), records.stamp());
        if old.map_or(0, |old| old.generation) != replaces {
            return Err(has_moved_on());
        }
        let entry = Registered {
            generation: catalog.next_generation(stamp),
            digest: declared.digest.clone(),
            table: Some(view.table.to_string()),
            keeps_expired: view.input.keeps_expired,
            watermark: old.and_then(|old| old.watermark).filter(|_| view.timing.is_some()),
            reads: view.stages_read(),
            shares_extremes: view.unshared_operator.is_some(),
            ..Registered::default()
        };
        let (name, flag) = (next_of(&view.name), first_flag(entry.generation, stamp)?);
        if records.commit(&[declared.definition.write(&name, stamp)?, flag], stamp.token).await?
            != Commit::Done
        {
            return Ok(false);
        }
        catalog.projections.insert(name, entry);
    }
    Ok(true)
}

fn first_flag(generation: u64, stamp: Stamp) -> Result<Write> {
    let flag =
        Flag::Incomplete.raise(generation, "it is a new definition, which has yet to be built", stamp)?;
    Ok(Write { expect: Expect::Absent, ..flag })
}

/// Stops the old definitions, and has every write to a shadow mirrored. `built` are the generations that were
/// found complete. Gives the fence of the switch, or `None` if there is nothing left to switch.
pub(crate) async fn start_switch(registry: &Registry, built: &[u64]) -> Result<Option<Fence>> {
    let records = &registry.records;
    let mut attempts = records.env.attempts("the registry", Pause::Longest);
    loop {
        let (mut catalog, fence) = (registry.catalog().await?, Fence::settled(records).await?);
        let is_built = catalog.replacements().all(|(_, entry)| built.contains(&entry.generation));
        match fence {
            None => return Ok(None),
            _ if !is_built || !is_own(registry, &catalog) => return Err(has_moved_on()),
            Some(fence) if fence.is_switching() => return Ok(Some(fence)),
            Some(_) => {}
        }
        let replaced = Vec::from_iter(catalog.replacements().map(|(stage, _)| stage));
        for (_, old) in
            catalog.projections.iter_mut().filter(|(name, _)| replaced.contains(&view_of(name).into()))
        {
            old.is_dropped = true;
        }
        enter(records, &catalog, Some(Phase::Switching)).await?;
        attempts.lost_without_first_pause().await?;
    }
}

/// Lists the new stages under their own names. The old ones take the names that those had, until they are swept.
pub(crate) async fn finish(registry: &Registry, switch: Fence) -> Result<()> {
    let records = &registry.records;
    let mut attempts = records.env.attempts("the registry", Pause::Longest);
    loop {
        let mut catalog = registry.catalog().await?;
        if Fence::settled(records).await? != Some(switch) {
            return Ok(());
        }
        if !is_own(registry, &catalog) {
            return Err(has_moved_on());
        }
        for (view, declared) in registry.stages() {
            if view.is_new() {
                let stamp = records.stamp();
                let writes =
                    [declared.definition.write(&view.name, stamp)?, switch.check(0, records.limits())];
                while records.commit(&writes, stamp.token).await? != Commit::Done {
                    if Fence::settled(records).await? != Some(switch) {
                        return Ok(());
                    }
                    attempts.lost().await?;
                }
            }
        }
        for reader in lacked_readers(&catalog) {
            registry.raise(reader, Flag::Incomplete, "a view that it reads has been replaced").await?;
        }
        swap_names(&mut catalog, |stage| {
            registry.app.own_stages().any(|own| own.name == stage && own.timing.is_some())
        });
        if enter(records, &catalog, None).await? {
            return Ok(());
        }
        attempts.lost().await?;
    }
}

/// The generations of the stages that read a replaced view, and that the app which replaced it did not have.
fn lacked_readers(catalog: &Catalog) -> Vec<u64> {
    let others = catalog.live().filter(|(name, _)| replaced_by(name).is_none());
    let readers =
        others.filter(|(_, entry)| entry.reads.iter().any(|read| catalog.has_only_replacement(read)));
    readers.map(|(_, entry)| entry.generation).collect()
}

/// No name leaves the catalog, or a deployment that has it would take the store for emptied.
fn swap_names(catalog: &mut Catalog, has_timing: impl Fn(&str) -> bool) {
    // A deployment with only the old definition may have moved its watermark meanwhile.
    let with_watermark = |(stage, entry): (String, &Registered)| {
        let watermark =
            catalog.projections.get(&stage).and_then(|old| old.watermark).filter(|_| has_timing(&stage));
        (stage, Registered { watermark: watermark.max(entry.watermark), ..entry.clone() })
    };
    let new = Vec::from_iter(catalog.replacements().map(with_watermark));
    let dropped = |entry: &Registered| Registered { is_dropped: true, is_swept: false, ..entry.clone() };
    let is_replaced = |name: &str| new.iter().any(|(stage, _)| stage == view_of(name));
    let old = catalog.projections.iter().filter(|(name, _)| is_replaced(name));
    let old = Vec::from_iter(old.map(|(name, entry)| (next_of(name), dropped(entry))));
    // A new stage with no old one of its name has shadows to sweep too.
    catalog.projections.extend(new.iter().map(|(stage, entry)| (next_of(stage), dropped(entry))));
    catalog.projections.extend(old.into_iter().chain(new));
}

/// Gives up the replacement that is being built.
pub(crate) async fn abandon(registry: &Registry) -> Result<()> {
    let records = &registry.records;
    let mut attempts = records.env.attempts("the registry", Pause::Longest);
    loop {
        let mut catalog = registry.catalog().await?;
        if catalog.replacements().next().is_none() {
            return Ok(());
        }
        drop_replacements(&mut catalog, |_| false)?;
        enter(records, &catalog, None).await?;
        attempts.lost_without_first_pause().await?;
    }
}
