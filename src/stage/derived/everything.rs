//! Refreshes that together reach every item of a derived stage. Backfill and audits go through these.

use super::items::DerivedItems;
use super::rows::Sides;
use crate::Result;
use crate::commit::{Reach, Refresh};
use crate::ledger::{DerivedId, Entry};
use crate::records::{Cursor, Listing};
use crate::stage::graph::{Presence, refreshes_for};
use crate::store::Space;

pub(crate) struct Everything<'a> {
    generation: u64,
    /// What to list, from the last to the first: each branch's left rows, or with `None` the stage's entries.
    listings: Vec<(Option<(u32, Sides<'a>)>, Listing<'a>)>,
}

impl<'a> DerivedItems<'a> {
    /// The items that the rows make.
    pub fn all_of_the_rows(self) -> Result<Everything<'a>> {
        let mut listings = Vec::new();
        for branch in (0..self.router.graph.inputs(self.view).len() as u32).rev() {
            let sides = self.sides(&DerivedId { branch, ..DerivedId::default() })?;
            listings
                .push((Some((branch, sides)), self.records.list(sides.left.space(), &sides.left.view.name)));
        }
        Ok(Everything { generation: self.generation(), listings })
    }

    /// Those, and then the items that have entries. `owner` is what those are listed under.
    pub fn everything(self, owner: &'a str) -> Result<Everything<'a>> {
        let mut everything = self.all_of_the_rows()?;
        everything.listings.insert(0, (None, self.records.list(Space::State, owner)));
        Ok(everything)
    }

    /// The items that are rows which exist with no commit to tell of them.
    pub fn of_permanent_rows(self) -> Result<Vec<Refresh>> {
        let mut refreshes = Vec::new();
        for branch in 0..self.router.graph.inputs(self.view).len() as u32 {
            let sides = self.sides(&DerivedId { branch, ..DerivedId::default() })?;
            refreshes.extend(sides.left.permanent_row()?.iter().flat_map(|row| of_row(branch, sides, row)));
        }
        Ok(refreshes)
    }
}

fn of_row(branch: u32, sides: Sides<'_>, row: &crate::store::Address) -> Vec<Refresh> {
    let Some(partition) = sides.left.partition_of(row) else { return Vec::new() };
    let id = DerivedId { branch, partition: partition.into(), left: row.sk.clone(), ..DerivedId::default() };
    refreshes_for(sides.branch, &id, Presence { before: false, after: true }).collect()
}

impl Everything<'_> {
    pub fn cursors(&self) -> Vec<Cursor> {
        self.listings.iter().map(|(_, listing)| listing.cursor.clone()).collect()
    }

    /// Carries on from the [`cursors`](Self::cursors) of an earlier run.
    pub fn resume(&mut self, cursors: &[Cursor]) {
        self.listings
            .iter_mut()
            .zip(cursors)
            .for_each(|((_, listing), cursor)| listing.cursor = cursor.clone());
    }

    /// A page may be empty, and still not be the last.
    pub async fn next(&mut self) -> Result<Option<Vec<Refresh>>> {
        let unfinished = self.listings.iter_mut().rfind(|(_, listing)| !listing.has_ended());
        let Some((of, listing)) = unfinished else { return Ok(None) };
        let page = listing.next().await?.unwrap_or_default();
        Ok(Some(match of {
            Some((branch, sides)) => page.iter().flat_map(|(row, _)| of_row(*branch, *sides, row)).collect(),
            None => {
                let own = page
                    .iter()
                    .filter(|(address, _)| DerivedId::generation_of(address) == Some(self.generation));
                let keys = own
                    .map(|(address, entry)| Entry::read(address, entry)?.keys())
                    .collect::<Result<Vec<_>>>()?;
                keys.iter()
                    .filter_map(DerivedId::from_keys)
                    .map(|(id, page)| Refresh::new(Reach::Written(page), id))
                    .collect()
            }
        }))
    }
}
