//! Commits the difference between what a derived stage's entries hold and what they should.

use std::mem::take;
use std::sync::Arc;

use super::items::{DerivedItems, Page, Vetoes};
use crate::commit::{Committer, Lineage, PendingRecord, Progress, ReadSet, Refresh};
use crate::feed::Position;
use crate::ledger::{Entry, ItemChange, Origin, entry_address};
use crate::outbox::Outbox;
use crate::plan::{Given, ViewDef};
use crate::records::Upstream;
use crate::registry::{Flag, Registry};
use crate::stage::views::ViewStage;
use crate::store::{Address, Record};
use crate::{Error, ErrorKind, Result, Text};

#[derive(Clone, Copy)]
pub(in crate::stage) struct Refresher<'a> {
    pub items: DerivedItems<'a>,
    pub upstream: &'a Upstream,
    pub registry: &'a Registry,
    pub committer: &'a Committer,
    pub outbox: &'a Outbox,
    /// The batches that wait for its commits.
    pub batches: &'a [u64],
}

/// What refreshes have come to.
#[derive(Default)]
pub(in crate::stage) struct Refreshed {
    /// The pending records of their commits.
    pub records: Vec<PendingRecord>,
    /// The first few rejections: the stage, the source items, and the reason.
    pub rejected: Vec<(u32, String, String)>,
    pub rejections: u64,
    pub conflicts: u64,
}

const MOST_REJECTIONS_TOLD: usize = 100;

impl Refresher<'_> {
    /// One pass over some refreshes. Gives what is left of each.
    ///
    /// The inputs behind them are committed already, so none can be halted or parked. A contribution that its
    /// row cannot take is rejected instead, and what cannot even be taken back flags the stage.
    pub async fn pass(self, refreshes: &[Refresh], result: &mut Refreshed) -> Result<Vec<Option<Refresh>>> {
        let mut vetoes = Vetoes::default();
        loop {
            let ((pages, left), before) = (self.items.pages_with(refreshes, &vetoes).await?, vetoes.len());
            let mut hopeless = None;
            for (slot, error) in self.commit(pages, result).await? {
                if !error.is_poison() {
                    return Err(error);
                }
                if error.kind() == ErrorKind::Damaged || vetoes.insert(slot, error.to_string()).is_some() {
                    hopeless = Some(error);
                }
            }
            if let Some(error) = hopeless {
                let reason = format!("a change to the rows that it reads cannot be applied: {error}");
                self.registry.raise(self.items.generation(), Flag::NeedsRepair, &reason).await?;
            }
            if vetoes.len() == before {
                return Ok(left);
            }
        }
    }

    /// Gives the slots that could not be set, each by its entry and its ordinal.
    async fn commit(self, pages: Vec<Page>, result: &mut Refreshed) -> Result<Vec<((Text, u32), Error)>> {
        let DerivedItems { router, records, states, view } = self.items;
        let addresses: Vec<_> = pages.iter().map(|page| entry_address(page.entry.clone())).collect();
        let entries = records.get(&addresses).await?;
        let mut stage = ViewStage::new(router, records, self.upstream, self.registry, self.committer, states);
        stage.lineage = Lineage { batches: self.batches.into(), is_first: false };
        let (mut reads, mut progress) = (ReadSet::default(), Progress::default());
        for ((page, address), entry) in pages.into_iter().zip(&addresses).zip(entries) {
            let name = page.entry.clone();
            match difference((view as u32, &router.app.views[view]), page, address, entry.as_ref()) {
                Ok(Some(change)) => stage.add_derived(change, entry, &mut reads),
                Ok(None) => {}
                Err(error) => stage.derived.failed.push(((name, 0), error)),
            }
        }
        let driven = self.committer.drive(&mut stage, &mut reads, &mut progress, self.outbox).await;
        result.records.extend(take(&mut stage.left.records).into_values().flatten());
        result.rejections += stage.derived.rejected.len() as u64;
        result.rejected.extend(
            take(&mut stage.derived.rejected).into_iter().take(MOST_REJECTIONS_TOLD - result.rejected.len()),
        );
        result.conflicts += progress.report.counts.conflicts;
        driven.map(|()| take(&mut stage.derived.failed))
    }
}

/// The slots of a page that are not as they should be. `None` if there are none.
fn difference(
    (view, def): (u32, &ViewDef),
    Page { entry: name, id, number, mut given }: Page,
    address: &Address,
    stored: Option<&Arc<Record>>,
) -> Result<Option<ItemChange>> {
    let entry = stored.map_or(Ok(Entry::default()), |stored| Entry::read(address, stored))?;
    let unwanted =
        entry.slots.iter().filter(|slot| given.iter().all(|given| u64::from(given.ordinal) != slot.number));
    let unwanted: Vec<_> = unwanted
        .map(|slot| Given { ordinal: slot.number as u32, bytes: Vec::new(), rejection: None })
        .collect();
    given.retain_mut(|given| {
        def.match_partial_row(&mut given.bytes, entry.contribution(given.ordinal.into()));
        entry.slot(given.ordinal.into()).is_none_or(|slot| {
            slot.contribution != given.bytes || slot.is_rejected != given.rejection.is_some()
        })
    });
    if given.is_empty() && unwanted.is_empty() {
        return Ok(None);
    }
    let mut change = ItemChange::new(name, &id.to_keys(number), Origin::Derived, Position::Snapshot);
    unwanted.into_iter().chain(given).for_each(|given| change.give(view, given));
    Ok(Some(change))
}
