//! The last step of a backfill that builds a replacement: its rows take the places of the old ones.

use indexmap::IndexSet;

use super::options::Backfilled;
use super::run::Run;
use super::stages::Backfiller;
use crate::admin::held::{Held, HeldInputs, HeldState};
use crate::admin::listings::Listings;
use crate::projection::{is_hidden, next_of, replaced_by, view_of};
use crate::records::budget;
use crate::registry::{Catalog, Flag};
use crate::replace::{self, Fence, FencedStore, Intent};
use crate::stage::SideState;
use crate::store::{Address, Space};
use crate::{Error, Result, Text};

impl Run<'_> {
    /// Gives `Overtaken`, and changes nothing, unless every stage of the replacement is complete.
    pub async fn switch(&self, store: &FencedStore) -> Result<Backfilled> {
        let (registry, records) = (self.parts.registry, &self.parts.registry.records);
        let catalog = registry.catalog().await?;
        let states = registry.adopt(&catalog);
        let new = Vec::from_iter((0..states.len()).filter(|stage| states[*stage].is_shadow));
        let has_begun = Fence::settled(records).await?.is_some_and(|fence| fence.is_switching());
        if !has_begun && !self.are_sound(&new).await? {
            return Ok(Backfilled::Overtaken);
        }
        let generations = Vec::from_iter(new.iter().map(|stage| states[*stage].generation));
        if !new.is_empty()
            && let Some(fence) = replace::start_switch(registry, &generations).await?
        {
            self.copy_rows(store, &catalog, (&generations, fence)).await?;
            replace::finish(registry, fence).await?;
        }

        let states = registry.adopt(&registry.catalog().await?);
        let stages = self.parts.router.app.views.iter().zip(states).enumerate();
        for (index, (view, state)) in Vec::from_iter(stages.filter(|(_, (view, _))| view.is_new())) {
            if !state.is_registered() || state.is_shadow {
                let name = view_of(&view.name);
                return Err(Error::misuse(format_args!(
                    "the replacement of `{name}` has been dropped, or another has taken its place; start this deployment again"
                )));
            }
            self.parts.pipeline.registrar().expose_again(&view.name).await?;
            Box::pin(self.parts.watermarks.expire(index, state.generation)).await?;
        }
        Ok(Backfilled::Complete)
    }

    async fn are_sound(&self, new: &[usize]) -> Result<bool> {
        let (registry, router, states) =
            (self.parts.registry, self.parts.router, self.parts.registry.views());
        for stage in IndexSet::<_>::from_iter(new.iter().flat_map(|stage| router.graph.upstream(*stage))) {
            let flags =
                registry.flags(states[stage].generation, &[Flag::Incomplete, Flag::NeedsRepair]).await?;
            if let Some(damage) = flags[1].raised().filter(|_| states[stage].is_shadow) {
                let next = next_of(view_of(&router.app.views[stage].name));
                return Err(Error::misuse(format_args!(
                    "`{next}` is not switched in, because {}. Run `rowfold drop {next}`, and build it again",
                    damage.reason
                )));
            }
            if flags[0].raised().is_some() {
                return Ok(false);
            }
        }
        self.refuse_what_would_be_worse(new).await.map(|()| true)
    }

    /// The old definition serves, so nothing is lost by waiting until these are mended.
    async fn refuse_what_would_be_worse(&self, new: &[usize]) -> Result<()> {
        let Backfiller { router, records, registry, .. } = self.parts;
        let mut parked = None;
        let note = |held: Held| {
            let of_new =
                held.projection.filter(|name| held.state == HeldState::Parked && replaced_by(name).is_some());
            parked = parked.take().or(of_new);
        };
        HeldInputs { records, registry }.each(note).await?;
        if let Some(next) = parked {
            return Err(Error::misuse(format_args!(
                "`{next}` is not switched in while it has parked input. `rowfold parked` names that; mend it, and run `rowfold redrive`"
            )));
        }
        let is_new = |name: &str| new.iter().any(|stage| router.app.views[*stage].name == name);
        for exposure in
            Vec::from_iter(router.app.exposures().into_iter().filter(|exposure| is_new(&exposure.name)))
        {
            let shown = records.env.retry(|| records.store.can_expose(&exposure)).await;
            shown.map_err(|error| {
                error.context(format_args!("`{}` is not switched in", next_of(&exposure.name)))
            })?;
        }
        Ok(())
    }

    /// Goes through the shadows and the old rows. What is written meanwhile is mirrored by its writer.
    async fn copy_rows(
        &self,
        store: &FencedStore,
        catalog: &Catalog,
        (generations, fence): (&[u64], Fence),
    ) -> Result<()> {
        let records = &self.parts.registry.records;
        let mut listings =
            Listings::resumed(records, &fence.token.0.to_string(), listings_of_rows(catalog)).await?;
        while let Some((_, page)) = listings.next().await? {
            let rows = page.iter().map(|(address, _)| address).filter(|address| store.is_replaced(address));
            let rows = Vec::from_iter(IndexSet::<_>::from_iter(rows.map(Address::in_place)));
            for chunk in rows.chunks(budget::page_size()) {
                store.copy(chunk, generations, fence).await?;
                budget::wait().await;
            }
            listings.save().await?;
        }
        for intent in Intent::list(records)
            .await?
            .into_iter()
            .filter(|intent| intent.generations.iter().any(|own| generations.contains(own)))
        {
            store.copy(&intent.rows, generations, fence).await?;
            records.commit_each(vec![intent.removal()], records.stamp().token).await?;
        }
        Ok(())
    }
}

/// Where the rows of both definitions are listed. Hidden rows and their shadows share a listing.
fn listings_of_rows(catalog: &Catalog) -> Vec<(Space, Text)> {
    let old = catalog.projections.keys().filter(|stage| catalog.is_being_replaced(stage));
    let stages = std::collections::BTreeSet::from_iter(
        catalog.replacements().map(|(stage, _)| stage).chain(old.cloned()),
    );
    let of_stage = |stage: String| match is_hidden(&stage) {
        true => vec![(Space::State, stage.into())],
        false => {
            let owners = [stage.as_str().into(), SideState::owner(&stage)];
            owners
                .into_iter()
                .flat_map(|owner| [(Space::State, owner.clone()), (Space::Rows, owner)])
                .collect()
        }
    };
    stages.into_iter().flat_map(of_stage).collect()
}
