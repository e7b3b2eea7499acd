//! A view under audit: its source items against their slots, and the slots against the rows.

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use super::barrier::Barrier;
use super::damaged_entries::EntryCleaner;
use super::evidence::{Evidence, Input, Locator, Payload, Suspect};
use super::subject::{Expectation, FoundRow, Refused, Subject, refusals};
use super::view_row::{RowCheck, check_readable};
use crate::feed::Position;
use crate::ledger::{Entry, ItemChange, Origin, is_item_entry};
use crate::operator::Contribution;
use crate::records::{Cursor, Records, Stamp, Upstream, budget};
use crate::registry::ViewState;
use crate::spool::{Groups, Packed, Spool};
use crate::stage::{Batch, FailurePolicy, Pipeline, Router, Table, ViewRows};
use crate::store::{Address, Record, Segment, Space};
use crate::value::stable_hash;
use crate::{Error, ErrorKind, Item, Result, Text};

const SCAN_SEGMENTS: u32 = 4;
const REREADS_AT_ONCE: usize = 500;

pub(super) struct ViewAudit<'a> {
    pub router: &'a Router,
    pub records: &'a Records,
    pub upstream: &'a Upstream,
    pub pipeline: Pipeline<'a>,
    pub cleaner: EntryCleaner<'a>,
    pub index: usize,
    pub rows: ViewRows<'a>,
    /// As they were when the audit began.
    pub states: Vec<ViewState>,
}

/// One thing that a round learns of an item.
#[derive(Serialize, Deserialize)]
enum ItemFact {
    Suspect(Suspect),
    Entry(InLedger),
    Source(InSource),
}

#[derive(Default, Serialize, Deserialize)]
struct InLedger {
    token: u64,
    is_damaged: bool,
    keys: Option<Packed>,
    contribution: Vec<u8>,
    /// When its newest change was made.
    made: Option<i64>,
}

#[derive(Serialize, Deserialize)]
struct InSource {
    keys: Packed,
    contribution: Vec<u8>,
    whole_row: Option<Packed>,
}

/// All the facts about one item.
struct KnownItem {
    name: Text,
    suspect: Option<Suspect>,
    entry: InLedger,
    /// `None` if the scan did not find it, or it was not read.
    source: Option<InSource>,
}

impl KnownItem {
    fn read(name: Text, facts: &mut Groups<ItemFact>) -> Result<Self> {
        let mut item = Self { name, suspect: None, entry: InLedger::default(), source: None };
        while let Some(fact) = facts.next_item()? {
            match fact {
                ItemFact::Suspect(suspect) => drop(item.suspect.get_or_insert(suspect)),
                ItemFact::Entry(entry) => item.entry = entry,
                ItemFact::Source(source) => item.source = Some(source),
            }
        }
        Ok(item)
    }

    fn keys_to_reread(&self) -> Option<Item> {
        if let Locator::Item { keys } = &self.suspect.as_ref()?.locator { Some(keys.0.clone()) } else { None }
    }

    fn locator(&self) -> Locator {
        let keys = self.source.as_ref().map(|source| &source.keys).or(self.entry.keys.as_ref());
        keys.map_or(Locator::Unknown, |keys| Locator::Item { keys: keys.clone() })
    }

    /// What its slot should hold.
    fn wanted(&self, was_scanned: bool) -> &[u8] {
        match &self.source {
            Some(source) => &source.contribution,
            None if was_scanned && is_item_entry(&self.name) => &[],
            // It was not read, or it has expired and is gone from its table for good. The ledger is all there
            // is.
            None => &self.entry.contribution,
        }
    }
}

impl ViewAudit<'_> {
    fn table(&self) -> &Table {
        self.router.table_of(self.index)
    }

    /// The name of an item's entry, and what the item gives to the view.
    fn map_source(&self, keys: &Item, image: Option<&Item>, made: Option<i64>) -> Result<(Text, InSource)> {
        let views = &self.router.app.views;
        let mut change = ItemChange::new(
            self.table().ledger.entry_name(keys)?,
            keys,
            Origin::Snapshot,
            Position::Snapshot,
        );
        change.made = made;
        change.map(views, [self.index as u32], keys, Ok(image));
        change.drop_expired(views, &self.states, false);
        let mapped = &change.contributions[0];
        if let Some(error) = mapped.failure() {
            return Err(error.clone().context(&change.entry));
        }
        let (contribution, whole_row) =
            (change.bytes_of(mapped).into(), mapped.whole_row().cloned().map(Packed));
        Ok((change.entry, InSource { keys: Packed(keys.clone()), contribution, whole_row }))
    }

    fn read_entry(&self, address: &Address, record: &Record) -> Result<InLedger> {
        let read = Entry::read(address, record).and_then(|entry| {
            let contribution = entry.contribution(self.rows.generation);
            check_readable(self.rows.view, contribution)?;
            let (keys, made) = (Some(Packed(entry.keys()?)), entry.position.at());
            Ok(InLedger {
                token: record.token.0,
                is_damaged: false,
                keys,
                contribution: contribution.into(),
                made,
            })
        });
        match read {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                Ok(InLedger { token: record.token.0, is_damaged: true, ..InLedger::default() })
            }
            other => other,
        }
    }

    async fn list_entries(&self, facts: &Spool<ItemFact>) -> Result<()> {
        let mut entries = self.records.list(Space::State, &self.table().ledger.owner);
        while let Some(page) = entries.next_within_budget().await? {
            for (address, record) in page {
                facts.push(&address.pk, &ItemFact::Entry(self.read_entry(&address, &record)?))?;
            }
        }
        Ok(())
    }

    async fn scan(&self, index: u32, facts: &Spool<ItemFact>) -> Result<()> {
        let (segment, mut cursor) = (Segment { index, total: SCAN_SEGMENTS }, Cursor::Start);
        while let Some(page) =
            self.upstream.scan(&self.table().real_name, segment, &mut cursor, budget::page_size()).await?
        {
            for found in page {
                let (name, source) = self.map_source(&found.keys, Some(&found.item), None)?;
                let fact = if self.rows.view.input.uses_record_time {
                    // Only its entry knows when its record was made, so the item is read again beside that.
                    ItemFact::Suspect(Suspect {
                        locator: Locator::Item { keys: source.keys },
                        signature: None,
                    })
                } else {
                    ItemFact::Source(source)
                };
                facts.push(&name, &fact)?;
            }
        }
        Ok(())
    }

    async fn reread_and_compare(&self, items: Vec<(Item, KnownItem)>, evidence: &Evidence) -> Result<()> {
        let keys: Vec<_> = items.iter().map(|(keys, _)| keys).collect();
        budget::wait().await;
        let images = self.upstream.items(&self.table().real_name, &keys).await?;
        for ((keys, mut item), image) in items.into_iter().zip(images) {
            item.source = Some(self.map_source(&keys, image.as_ref(), item.entry.made)?.1);
            self.compare(&item, evidence)?;
        }
        Ok(())
    }

    /// Sets an item beside its entry, and gives their contributions to the rows.
    fn compare(&self, item: &KnownItem, evidence: &Evidence) -> Result<()> {
        let (name, stored, mut wanted) =
            (&item.name, &item.entry.contribution[..], item.wanted(evidence.is_full).to_vec());
        self.rows.view.match_partial_row(&mut wanted, stored);
        let wanted = &wanted[..];
        if !item.entry.is_damaged && !evidence.takes_any(self.rows, [stored, wanted].into_iter()) {
            return Ok(());
        }
        let lags = stored != wanted;
        let signature =
            item.entry.token ^ if lags { stable_hash(&[name.as_bytes(), wanted].concat()) } else { 0 };
        if item.entry.is_damaged && is_item_entry(name) {
            evidence.entry_is_damaged(name, item.locator())?;
        } else if item.entry.is_damaged {
            let message = format_args!(
                "`{name}` is damaged, and its item has expired; delete it to go on without that item"
            );
            evidence.source_is_lost(name, Error::damaged(message));
        } else if lags {
            evidence.source_lags(name, item.locator(), item.entry.token, item.suspect.as_ref())?;
        }

        let view = self.rows.view;
        let add = |bytes: &[u8], in_ledger, in_source: bool| {
            let whole_row =
                item.source.as_ref().filter(|_| in_source).and_then(|source| source.whole_row.clone());
            let payload =
                Payload::Contribution { bytes: bytes.into(), item_id: view.item_id(name), whole_row };
            let owner =
                view.operator.properties().has_one_item_per_row.then(|| (name.clone(), item.locator()));
            let row = self.rows.address(Contribution::parse(bytes)?.row(&view.name)?);
            evidence.add_input(
                &row,
                Input { payload, in_ledger, in_source, signature, owner, ..Input::default() },
            )
        };
        if !stored.is_empty() {
            add(stored, true, !lags)?;
        }
        if !wanted.is_empty() && lags {
            add(wanted, false, true)?;
        }
        Ok(())
    }
}

impl Subject for ViewAudit<'_> {
    fn rows_hold_checkpoints(&self) -> bool {
        false
    }

    async fn gather(&self, suspects: Spool<Suspect>, evidence: &Evidence) -> Result<()> {
        let facts = suspects.map(ItemFact::Suspect)?;
        evidence.list_rows(self.records, self.rows).await?;
        self.list_entries(&facts).await?;
        if evidence.is_full {
            try_join_all((0..SCAN_SEGMENTS).map(|index| self.scan(index, &facts))).await?;
        }
        let (mut facts, mut to_reread) = (facts.into_groups()?, Vec::new());
        while let Some(name) = facts.next_group()? {
            let item = KnownItem::read(name, &mut facts)?;
            match item.keys_to_reread() {
                Some(keys) => to_reread.push((keys, item)),
                None => self.compare(&item, evidence)?,
            }
            if to_reread.len() == REREADS_AT_ONCE.min(budget::page_size()) {
                self.reread_and_compare(std::mem::take(&mut to_reread), evidence).await?;
            }
        }
        self.reread_and_compare(to_reread, evidence).await
    }

    async fn wait_for_commits(&self) -> Result<()> {
        let (table, barrier, mut cursor) = (self.table(), Barrier::default(), Cursor::Start);
        while let Some(page) =
            self.upstream.scan(&table.real_name, Segment::WHOLE, &mut cursor, budget::page_size()).await?
        {
            page.iter().try_for_each(|found| barrier.add(&table.ledger.entry_name(&found.keys)?))?;
        }
        barrier.wait(self.records, &table.ledger.owner).await
    }

    fn expect(
        &self,
        found: &FoundRow,
        inputs: &mut dyn Iterator<Item = Input>,
        stamp: Stamp,
    ) -> Result<Expectation> {
        let horizon = self.rows.view.horizon(self.states[self.index].watermark);
        RowCheck { rows: self.rows, found, horizon, stamp }.expect(inputs)
    }

    async fn repair_sources(&self, sources: Vec<(Text, Locator)>) -> Result<Vec<Refused>> {
        let is_damaged = |address: &Address, entry: &Record| {
            self.read_entry(address, entry).is_ok_and(|entry| entry.is_damaged)
        };
        self.cleaner.clear(&sources, Some(self.table()), is_damaged).await?;
        let mut batch = Batch::default().with_policy(FailurePolicy::ReportOnly);
        for (_, locator) in sources {
            if let Locator::Item { keys } = locator {
                batch.add_item(self.router.item_for(
                    self.index,
                    &keys.0,
                    Origin::REPAIR,
                    Position::Snapshot,
                    None,
                )?);
            }
        }
        refusals(&self.pipeline.apply(batch, None).await)
    }
}
