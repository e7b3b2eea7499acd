//! A view under audit: its source items against their slots, and the slots against the rows.

use super::sheets::{Part, Sheets, bytes, is_set, pack, unpack};
use super::tally::Tallying;
use super::{Reckoning, Records, Subject, refusals};
use crate::engine::batch::Batch;
use crate::engine::io::Cursor;
use crate::engine::notes::Holding;
use crate::engine::router::{ITEM, Table};
use crate::engine::views::annex::{Annex, owner_of};
use crate::engine::views::{Entry, ItemChange, OfferKind, OpenRow, Origin};
use crate::engine::work::Stamp;
use crate::feed::Position;
use crate::projection::{Share, ViewDef};
use crate::source::SourceTables;
use crate::spool::Spool;
use crate::store::{Address, Record, Segment, Space};
use crate::value::{RowKey, stable_hash};
use crate::{Engine, Error, ErrorKind, Item, Result, Text, Value};

const SCAN_SEGMENTS: u32 = 4;

pub(super) struct ViewAudit<'a> {
    engine: &'a Engine,
    sources: &'a dyn SourceTables,
    index: usize,
    view: &'a ViewDef,
    table: &'a Table,
    generation: u64,
    watermarks: Vec<Option<i64>>,
    horizon: Option<i64>,
    /// Whether each row is one item's alone.
    is_per_item: bool,
}

/// The lines about one item: the last round's lead, its ledger entry, and its state in the source.
#[derive(Default)]
struct Lines {
    lead: Option<Item>,
    entry: Option<Item>,
    source: Option<Item>,
}

impl<'a> ViewAudit<'a> {
    pub fn new(engine: &'a Engine, index: usize, generation: u64) -> Result<Self> {
        let (view, table) = (&engine.app.views[index], &engine.router.tables[engine.router.table_of(index)]);
        let is_per_item = view.logic.open(&[], None)?.is_none();
        Ok(Self {
            engine,
            sources: engine.sources()?,
            index,
            view,
            table,
            generation,
            horizon: view.horizon(engine.watermarks()[index]),
            watermarks: engine.watermarks(),
            is_per_item,
        })
    }

    /// The name of an item's entry, and what the item gives to the view.
    fn source_line(&self, keys: &Item, image: Option<&Item>, made: Option<i64>) -> Result<(Text, Item)> {
        let mut change =
            ItemChange::new(0, self.table.entry(keys)?, keys, Origin::Snapshot, Position::Snapshot);
        change.made = made;
        change.offer(&self.engine.app, [self.index as u32], keys, Ok(image));
        change.drop_expired(&self.engine.app, &self.watermarks);
        let mut line = Item::new().with("source", true).with("keys", pack(keys));
        for offer in &change.offers {
            line.insert("share", Value::Binary(change.share(offer).into()));
            match &offer.kind {
                OfferKind::Whole(row) => line.insert("whole", pack(row)),
                OfferKind::Failed(error) => return Err(Error::clone(error).context(&change.entry)),
                OfferKind::Share | OfferKind::Rejected(_) => {}
            }
        }
        Ok((change.entry, line))
    }

    fn entry_line(&self, address: &Address, record: &Record) -> Result<Item> {
        let line = Item::new().with("token", record.token.0);
        let read = Entry::read(address, record).and_then(|entry| {
            let share = entry.slot(self.generation).map_or(&[][..], |slot| slot.share);
            if !share.is_empty() {
                let Share { key, payload } = Share::parse(share)?;
                OpenRow::empty(self.view, &Share::row(key, &self.view.name)?.0)?.add(payload, 0, None)?;
            }
            Ok((entry.keys()?, share, entry.position.at()))
        });
        match read {
            Ok((keys, share, made)) => Ok(line
                .with("made", made)
                .with("keys", pack(&keys))
                .with("share", Value::Binary(share.into()))),
            Err(error) if error.kind() == ErrorKind::Damaged => Ok(line.with("is_damaged", true)),
            Err(error) => Err(error),
        }
    }

    async fn scan(&self, segment: Segment, origins: &Spool) -> Result<()> {
        let mut cursor = Cursor::Start;
        while let Some(at) = cursor.position() {
            let page =
                self.engine.retry(|| self.sources.scan(&self.table.real_name, segment, at, 1000)).await?;
            for found in cursor.advance(page) {
                let (entry, line) = self.source_line(&found.keys, Some(&found.item), None)?;
                // Only its entry knows when its record was made, so such an item is read again beside that.
                origins
                    .push(&entry, &if self.view.uses_record_time { line.with("lead", true) } else { line })?;
            }
        }
        Ok(())
    }

    /// Reads the leads' items from the source, and compares them.
    async fn compare_leads(&self, leads: Vec<(Text, Item, Lines)>, sheets: &Sheets) -> Result<()> {
        let keys: Vec<_> = leads.iter().map(|(_, keys, _)| keys).collect();
        let images = self.engine.retry(|| self.sources.get(&self.table.real_name, &keys)).await?;
        for ((entry, keys, lines), image) in leads.into_iter().zip(images) {
            let made = lines.entry.as_ref().and_then(|entry| entry.get("made")?.as_number()?.to_i64());
            let source = Some(self.source_line(&keys, image.as_ref(), made)?.1);
            self.compare(&entry, Lines { source, ..lines }, sheets)?;
        }
        Ok(())
    }

    fn compare(&self, name: &Text, Lines { lead, entry, source }: Lines, sheets: &Sheets) -> Result<()> {
        let entry = entry.unwrap_or_default();
        let (token, stored) = (entry.count("token").unwrap_or(0), bytes(&entry, "share"));
        // An expired item is gone from the source for good, and an item that is no lead was not read.
        let is_trusted = source.is_none() && !(sheets.is_full && name.starts_with(ITEM));
        let source = source.unwrap_or_default();
        let wanted = if is_trusted { stored.clone() } else { bytes(&source, "share") };
        let keys: Item =
            source.get("keys").or(entry.get("keys")).map(|keys| ("keys", keys.clone())).into_iter().collect();
        let signature =
            token ^ if stored == wanted { 0 } else { stable_hash(&[name.as_bytes(), &wanted].concat()) };
        if !is_set(&entry, "is_damaged") {
            if stored != wanted {
                sheets.lagging(name, keys.clone(), signature, lead.as_ref())?;
            }
        } else if name.starts_with(ITEM) {
            sheets.damaged(name, keys.clone())?;
        } else {
            let message = format_args!(
                "`{name}` is damaged, and its item has expired; delete it to go on without that item"
            );
            sheets.block(name, Error::damaged(message));
        }
        let owner = self.is_per_item.then(|| (name.clone(), keys));
        let add = |share: &[u8], in_ledger, in_source: bool| {
            let (_, row) = Share::row(Share::parse(share)?.key, &self.view.name)?;
            let (whole, owner) = (unpack(&source, "whole").filter(|_| in_source), owner.clone());
            sheets.add(
                &Address::row(row),
                &Part {
                    in_ledger,
                    in_source,
                    body: share.into(),
                    id: self.view.id_of(name),
                    whole,
                    signature,
                    owner,
                    ..Part::default()
                },
            )
        };
        if !stored.is_empty() {
            add(&stored, true, stored == wanted)?;
        }
        if !wanted.is_empty() && stored != wanted {
            add(&wanted, false, true)?;
        }
        Ok(())
    }
}

impl Subject for ViewAudit<'_> {
    fn annex_owner(&self) -> Option<Text> {
        self.view.has_annex.then(|| owner_of(&self.view.name))
    }

    async fn gather(&self, origins: Spool, sheets: &Sheets) -> Result<()> {
        if self.view.always_has_row {
            sheets.add(&Address::row(RowKey::new(&self.view.name, &[], Some(0))?), &Part::default())?;
        }
        let mut cursor = Cursor::Start;
        while let Some(page) = self.engine.next_of(Space::State, &self.table.ledger, &mut cursor).await? {
            page.iter().try_for_each(|(address, record)| {
                origins.push(&address.pk, &self.entry_line(address, record)?)
            })?;
        }
        if sheets.is_full {
            let scans =
                (0..SCAN_SEGMENTS).map(|index| self.scan(Segment { index, total: SCAN_SEGMENTS }, &origins));
            futures_util::future::try_join_all(scans).await?;
        }
        let (mut groups, mut leads) = (origins.into_groups()?, Vec::new());
        while let Some(name) = groups.next_group()? {
            let mut lines = Lines::default();
            while let Some(line) = groups.next_item()? {
                match (is_set(&line, "lead"), is_set(&line, "source")) {
                    (true, _) => drop(lines.lead.get_or_insert(line)),
                    (_, true) => lines.source = Some(line),
                    _ => lines.entry = Some(line),
                }
            }
            match lines.lead.as_ref().and_then(|lead| unpack(lead, "keys")) {
                Some(keys) => leads.push((name, keys, lines)),
                None => self.compare(&name, lines, sheets)?,
            }
            if leads.len() == 500 {
                self.compare_leads(std::mem::take(&mut leads), sheets).await?;
            }
        }
        self.compare_leads(leads, sheets).await
    }

    fn reckon(
        &self,
        address: &Address,
        row: Option<&Record>,
        annex: Records,
        parts: &mut dyn Iterator<Item = Part>,
        stamp: Stamp,
    ) -> Result<Reckoning> {
        let tallying = Tallying {
            annex: Annex { view: self.view, generation: self.generation, row: address },
            horizon: self.horizon,
            stamp,
        };
        if self.is_per_item {
            tallying.reckon_whole(row, annex, parts)
        } else {
            tallying.reckon(row, annex, parts)
        }
    }

    async fn mend(&self, origins: Vec<(Text, Item)>) -> Result<Vec<(Text, String)>> {
        let is_damaged = |address: &Address, entry: &Record| {
            self.entry_line(address, entry).is_ok_and(|line| is_set(&line, "is_damaged"))
        };
        self.engine.forget_damaged(&origins, Some(self.table), is_damaged).await?;
        let mut batch = Batch::with_holding(Holding::Nothing);
        let origin = Origin::Reread { read_at: None, rewrites: true };
        for keys in origins.iter().filter_map(|(_, lead)| unpack(lead, "keys")) {
            batch.add_item(self.engine.router.item_for(
                self.index,
                &keys,
                origin,
                Position::Snapshot,
                None,
            )?);
        }
        refusals(&self.engine.commit_batch(batch, None).await)
    }
}
