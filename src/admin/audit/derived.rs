//! A derived stage under audit: the rows that it reads against its entries, and the entries against its rows.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::barrier::Barrier;
use super::evidence::{Evidence, Input, Locator, Payload, Suspect};
use super::subject::{Expectation, FoundRow, Refused, Subject};
use super::view_row::{RowCheck, check_readable};
use crate::commit::{Reach, Refresh};
use crate::ledger::{DerivedId, Entry, entry_address, entry_name};
use crate::operator::Contribution;
use crate::records::{Stamp, budget};
use crate::spool::{Groups, Packed, Spool};
use crate::stage::{DerivedItems, Page, Pipeline, ViewRows};
use crate::store::{Address, Expect, Record, Space, Write};
use crate::value::{codec, stable_hash};
use crate::{ErrorKind, Result, Text};

const SUSPECTS_AT_ONCE: usize = 500;

pub(super) struct DerivedAudit<'a> {
    pub items: DerivedItems<'a>,
    pub pipeline: Pipeline<'a>,
    pub rows: ViewRows<'a>,
}

/// Contributions by their ordinals.
type Slots = BTreeMap<u32, Vec<u8>>;

/// One thing that a round learns of an entry.
#[derive(Serialize, Deserialize)]
enum EntryFact {
    Suspect(Suspect),
    Stored { token: u64, content: Option<(Packed, Slots)> },
    Wanted(Packed, Slots),
}

/// All the facts about one entry.
#[derive(Default)]
struct KnownEntry {
    suspect: Option<Suspect>,
    token: u64,
    is_damaged: bool,
    locator: Locator,
    stored: Slots,
    /// `None` if it was not worked out.
    wanted: Option<Slots>,
}

impl KnownEntry {
    fn read(facts: &mut Groups<EntryFact>) -> Result<Self> {
        let mut entry = Self::default();
        while let Some(fact) = facts.next_item()? {
            match fact {
                EntryFact::Suspect(suspect) => drop(entry.suspect.get_or_insert(suspect)),
                EntryFact::Stored { token, content: None } => (entry.token, entry.is_damaged) = (token, true),
                EntryFact::Stored { token, content: Some((keys, slots)) } => {
                    (entry.token, entry.locator, entry.stored) = (token, Locator::Item { keys }, slots);
                }
                EntryFact::Wanted(keys, slots) => {
                    (entry.locator, entry.wanted) = (Locator::Item { keys }, Some(slots))
                }
            }
        }
        Ok(entry)
    }
}

fn refresh_of(locator: &Locator) -> Option<Refresh> {
    let Locator::Item { keys } = locator else { return None };
    DerivedId::from_keys(&keys.0).map(|(id, page)| Refresh::new(Reach::Written(page), id))
}

impl DerivedAudit<'_> {
    fn owner(&self) -> Text {
        DerivedId::owner(&self.rows.view.name)
    }

    /// `None` if it is damaged.
    fn content(&self, address: &Address, record: &Record) -> Result<Option<(Packed, Slots)>> {
        let read = Entry::read(address, record).and_then(|entry| {
            entry.slots.iter().try_for_each(|slot| check_readable(self.rows.view, slot.contribution))?;
            let slots = entry.slots.iter().filter(|slot| !slot.contribution.is_empty());
            Ok((
                Packed(entry.keys()?),
                slots.map(|slot| (slot.number as u32, slot.contribution.into())).collect(),
            ))
        });
        match read {
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(None),
            other => other.map(Some),
        }
    }

    async fn list_entries(&self, facts: &Spool<EntryFact>) -> Result<()> {
        let owner = self.owner();
        let mut entries = self.items.records.list(Space::State, &owner);
        while let Some(page) = entries.next_within_budget().await? {
            for (address, record) in page
                .iter()
                .filter(|(address, _)| DerivedId::generation_of(address) == Some(self.rows.generation))
            {
                facts.push(
                    &entry_name(address),
                    &EntryFact::Stored { token: record.token.0, content: self.content(address, record)? },
                )?;
            }
        }
        Ok(())
    }

    /// Shows `see` each page that these refreshes reach.
    async fn work_out(
        &self,
        mut refreshes: Vec<Refresh>,
        see: &(dyn Fn(Page) -> Result<()> + Sync),
    ) -> Result<()> {
        while !refreshes.is_empty() {
            budget::wait().await;
            let some = Vec::from_iter(refreshes.drain(..refreshes.len().min(budget::page_size())));
            let (pages, left) = self.items.pages(&some).await?;
            pages.into_iter().try_for_each(see)?;
            refreshes.splice(..0, left.into_iter().flatten());
        }
        Ok(())
    }

    async fn work_out_all(&self, see: &(dyn Fn(Page) -> Result<()> + Sync)) -> Result<()> {
        let mut all = self.items.all_of_the_rows()?;
        while let Some(refreshes) = all.next().await? {
            self.work_out(refreshes, see).await?;
        }
        Ok(())
    }

    /// Sets an entry beside what it should hold, and gives both to the rows.
    fn compare(&self, name: &str, entry: KnownEntry, evidence: &Evidence) -> Result<()> {
        let KnownEntry { suspect, token, is_damaged, locator, stored, wanted } = entry;
        // A full round has worked out every item that the rows make. Any other has only looked at its suspects.
        let mut wanted =
            wanted.unwrap_or_else(|| if evidence.is_full { Slots::new() } else { stored.clone() });
        for (ordinal, bytes) in &mut wanted {
            self.rows.view.match_partial_row(bytes, stored.get(ordinal).map_or(&[], Vec::as_slice));
        }
        if !is_damaged
            && !evidence.takes_any(self.rows, stored.values().chain(wanted.values()).map(Vec::as_slice))
        {
            return Ok(());
        }
        let mut signature = token;
        if is_damaged {
            evidence.entry_is_damaged(name, locator)?;
        } else if stored != wanted {
            let mut bytes = Vec::from(name);
            wanted.values().for_each(|contribution| codec::put_bytes(&mut bytes, contribution));
            signature ^= stable_hash(&bytes);
            evidence.source_lags(name, locator, token, suspect.as_ref())?;
        }
        let view = self.rows.view;
        for ordinal in stored.keys().chain(wanted.keys()).collect::<BTreeSet<_>>() {
            let (stored, wanted) = (stored.get(ordinal), wanted.get(ordinal));
            let sides =
                [(stored, true, stored == wanted), (wanted.filter(|_| stored != wanted), false, true)];
            for (bytes, in_ledger, in_source) in
                sides.into_iter().filter_map(|(bytes, a, b)| Some((bytes?, a, b)))
            {
                let item_id = view.item_id(name).wrapping_add((*ordinal).into());
                let payload = Payload::Contribution { bytes: bytes.clone(), item_id, whole_row: None };
                let row = self.rows.address(Contribution::parse(bytes)?.row(&view.name)?);
                evidence.add_input(
                    &row,
                    Input { payload, in_ledger, in_source, signature, ..Input::default() },
                )?;
            }
        }
        Ok(())
    }

    /// A derived item has no position to lose, so its entry can simply go. The rows are then set by the others.
    async fn remove_damaged(&self, names: Vec<Text>) -> Result<()> {
        let (records, addresses) = (self.items.records, Vec::from_iter(names.into_iter().map(entry_address)));
        let mut removals = Vec::new();
        for (address, entry) in addresses.iter().zip(records.get(&addresses).await?) {
            if let Some(entry) = entry
                && self.content(address, &entry)?.is_none()
            {
                removals.push(Write::delete(address.clone(), Expect::Token(entry.token)));
            }
        }
        if !removals.is_empty() {
            let reason = "a damaged ledger entry was cleared";
            self.pipeline
                .registry
                .raise(self.rows.generation, crate::registry::Flag::NeedsRepair, reason)
                .await?;
            records.commit_each(removals, records.stamp().token).await?;
        }
        Ok(())
    }
}

impl Subject for DerivedAudit<'_> {
    fn rows_hold_checkpoints(&self) -> bool {
        false
    }

    async fn gather(&self, suspects: Spool<Suspect>, evidence: &Evidence) -> Result<()> {
        let facts = Spool::default();
        evidence.list_rows(self.items.records, self.rows).await?;
        self.list_entries(&facts).await?;
        let see = |Page { entry, id, number, given }: Page| {
            let slots = given
                .into_iter()
                .filter(|given| !given.bytes.is_empty())
                .map(|given| (given.ordinal, given.bytes));
            facts.push(&entry, &EntryFact::Wanted(Packed(id.to_keys(number)), slots.collect()))
        };
        if evidence.is_full {
            self.work_out_all(&see).await?;
        }
        let mut suspects = suspects.into_groups()?;
        while let some = suspects.firsts(SUSPECTS_AT_ONCE)?
            && !some.is_empty()
        {
            self.work_out(
                Vec::from_iter(some.iter().filter_map(|(_, suspect)| refresh_of(&suspect.locator))),
                &see,
            )
            .await?;
            some.into_iter()
                .try_for_each(|(name, suspect)| facts.push(&name, &EntryFact::Suspect(suspect)))?;
        }
        let mut facts = facts.into_groups()?;
        while let Some(name) = facts.next_group()? {
            self.compare(&name, KnownEntry::read(&mut facts)?, evidence)?;
        }
        Ok(())
    }

    async fn wait_for_commits(&self) -> Result<()> {
        let (barrier, records) = (Barrier::default(), self.items.records);
        self.work_out_all(&|page| barrier.add(&page.entry)).await?;
        // A commit may be writing an entry that is not listed yet, and that the rows no longer call for.
        for record in crate::commit::PendingRecord::list(records).await? {
            for Refresh { reach, id, .. } in record.refreshes.get(&self.rows.generation).into_iter().flatten()
            {
                if let Reach::Written(page) = reach {
                    barrier.add(&id.entry_name(self.rows.generation, *page))?;
                }
            }
        }
        barrier.wait(records, &self.owner()).await
    }

    fn expect(
        &self,
        found: &FoundRow,
        inputs: &mut dyn Iterator<Item = Input>,
        stamp: Stamp,
    ) -> Result<Expectation> {
        RowCheck { rows: self.rows, found, horizon: None, stamp }.expect(inputs)
    }

    async fn repair_sources(&self, sources: Vec<(Text, Locator)>) -> Result<Vec<Refused>> {
        let refreshes = sources.iter().filter_map(|(_, locator)| refresh_of(locator)).collect();
        self.remove_damaged(sources.into_iter().map(|(name, _)| name).collect()).await?;
        self.pipeline.pending_work().refresh(self.items.view, refreshes).await.map(|()| Vec::new())
    }
}
