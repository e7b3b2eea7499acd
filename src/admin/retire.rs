//! Sweeps away what a replacement leaves: the shadows, and the state of whichever definition has lost.
//!
//! The catalog lists that as dropped, under the replacement's names. Every step can be repeated.

use std::collections::BTreeSet;

use super::drop::{Dropper, Stages, without_views};
use super::listings::{self, Listings};
use crate::Result;
use crate::dead_letter::{DeadLetter, DeadLetters};
use crate::ledger::{DerivedId, ItemLedger, is_item_entry};
use crate::projection::{next_of, replaced_by, view_of};
use crate::records::{budget, format};
use crate::registry::{Catalog, Flag};
use crate::replace::Intent;
use crate::stage::{SideState, discard_dead_work};
use crate::store::{Address, Expect, Record, Space, Write};

const LATE_COMMIT: &str = "a commit of a worker that had stalled landed only after the view was replaced";

fn unswept(catalog: &Catalog) -> Stages {
    let dropped = catalog.projections.iter().filter(|(_, entry)| entry.is_dropped && !entry.is_swept);
    dropped
        .filter(|(name, _)| replaced_by(name).is_some())
        .map(|(name, entry)| (name.clone(), entry.clone()))
        .collect()
}

impl Dropper<'_> {
    /// Whether [`retire`](Self::retire) has anything to do.
    #[cfg(any(feature = "lambda", feature = "cli"))]
    pub async fn has_leftovers(self, catalog: &Catalog) -> Result<bool> {
        Ok(!unswept(catalog).is_empty() || !self.late_intents(catalog).await?.is_empty())
    }

    /// Those of replacements that are over.
    async fn late_intents(self, catalog: &Catalog) -> Result<Vec<Intent>> {
        if catalog.projections.keys().all(|name| replaced_by(name).is_none()) {
            return Ok(Vec::new());
        }
        let mut intents = Intent::list(self.records).await?;
        // An intent may be of a replacement that began after the catalog was read.
        let now = if intents.is_empty() { catalog } else { &self.registry.catalog().await? };
        intents.retain(|intent| {
            now.replacements().all(|(_, entry)| !intent.generations.contains(&entry.generation))
        });
        Ok(intents)
    }

    pub async fn retire(self) -> Result<()> {
        let catalog = self.registry.catalog().await?;
        for intent in self.late_intents(&catalog).await? {
            let now = self.registry.catalog().await?;
            for (_, entry) in
                Vec::from_iter(now.live().filter(|(_, entry)| intent.generations.contains(&entry.generation)))
            {
                self.registry.raise(entry.generation, Flag::NeedsRepair, LATE_COMMIT).await?;
            }
            self.records.commit_each(vec![intent.removal()], self.records.stamp().token).await?;
        }
        let stages = unswept(&catalog);
        if stages.is_empty() {
            return Ok(());
        }
        let is_live = |generation: &u64| catalog.live().any(|(_, entry)| entry.generation == *generation);
        let lost =
            Vec::from_iter(stages.iter().map(|(_, stage)| stage.generation).filter(|own| !is_live(own)));
        self.settle_letters(&catalog, &stages).await?;
        discard_dead_work(self.records).await?;

        let mut listings =
            Listings::resumed(self.records, &format!("{lost:?}"), listings_of_state(&stages)?).await?;
        while let Some((owner, page)) = listings.next().await? {
            self.sweep_page(&owner, page, |address, record, stamp| {
                let unchanged = Expect::Token(record.token);
                if is_item_entry(&address.pk) {
                    let rest =
                        without_views(|generation| catalog.is_dead(generation), address, record, stamp)?;
                    return Some(Write::put(address.clone(), unchanged, rest));
                }
                is_left_over(address, record, &catalog).then(|| Write::delete(address.clone(), unchanged))
            })
            .await?;
            listings.save().await?;
            budget::wait().await;
        }
        for generation in &lost {
            self.remove_bookkeeping(*generation).await?;
        }
        self.list_as_swept(&stages).await?;
        if catalog.replacements().next().is_some() {
            return listings.remove().await;
        }
        self.empty_partition(listings::PARTITION.into()).await
    }

    /// The dead letters of a replacement that has been switched in become its view's. Any other's go.
    async fn settle_letters(self, catalog: &Catalog, stages: &Stages) -> Result<()> {
        let was_switched = |view: &str| {
            let next = stages.iter().find(|(name, _)| *name == next_of(view));
            next.zip(catalog.find_live(view))
                .is_some_and(|((_, lost), live)| live.generation >= lost.generation)
        };
        // Release 0.1 did not say which generation a letter is of.
        let is_dead = |letter: &DeadLetter| match letter.generation {
            Some(generation) => catalog.is_dead(generation),
            None => was_switched(view_of(&letter.projection)),
        };
        DeadLetters(self.records).remove_all(is_dead).await?;
        let is_in_place = |letter: &DeadLetter| letter.generation.is_some_and(|own| catalog.is_in_place(own));
        DeadLetters(self.records)
            .move_all(|letter| replaced_by(&letter.projection).filter(|_| is_in_place(letter)))
            .await
    }
}

fn listings_of_state(stages: &Stages) -> Result<Vec<(Space, crate::Text)>> {
    let mut owners = BTreeSet::new();
    for (name, stage) in stages {
        let name = replaced_by(name).unwrap_or_default();
        owners.extend([SideState::owner(&name), DerivedId::owner(&name), name.into()]);
        owners.extend(stage.table.as_deref().map(ItemLedger::of).transpose()?.map(|ledger| ledger.owner));
    }
    Ok(owners.into_iter().map(|owner| (Space::State, owner)).collect())
}

/// A hidden stage's rows in place are not: the switch has seen to those.
fn is_left_over(address: &Address, record: &Record, catalog: &Catalog) -> bool {
    let of_side_state =
        format::generation_of(record).filter(|_| address.is_shadow() || SideState::holds(address));
    let Some(generation) = DerivedId::generation_of(address).or(of_side_state) else { return false };
    catalog.is_dead(generation) || (address.is_shadow() && catalog.is_in_place(generation))
}
