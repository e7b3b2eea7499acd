//! Where an item goes, stage by stage, or what stops it.
//!
//! The item is worked out as it is given. What it is joined to, and the groups that it falls in, are read
//! from the store.

use indexmap::IndexMap;

use super::running::{Running, RunningStage};
use super::subject::Subject;
use crate::ledger::{DerivedId, Entry, ItemLedger, entry_address};
use crate::operator::Mapped;
use crate::plan::{Clock, DerivedItem, Lookup, Outline, Pairing, Way};
use crate::registry::StoredClock;
use crate::stage::NO_JOIN_KEY;
use crate::store::{Range, Space};
use crate::value::codec::Reader;
use crate::value::{Map, RowKey, decode_parts};
use crate::{Item, Result, Text, Value};

/// How many rows of one stage are followed. A customer may be joined to a million orders.
const MOST_FOLLOWED: usize = 50;
const GIVES_NOTHING: &str =
    "it was deleted or rejected, or fails a condition; give the whole item to see which";

pub(crate) struct Fate {
    pub steps: Vec<Step>,
    /// Whether the ledger has the item with the very contributions that it is worked out to have.
    pub is_stored: bool,
    /// Whether all of its way could be followed. For an item that the store lacks, a group's totals and a rank are not known.
    pub is_certain: bool,
    /// Whether it reaches more rows than were followed.
    pub is_cut_short: bool,
}

#[derive(PartialEq)]
pub(crate) enum Step {
    /// `row` is as the store has it, if it does.
    Gives {
        stage: Text,
        key: Vec<Value>,
        gives: Item,
        row: Option<Item>,
    },
    LeftOut {
        stage: Text,
        reason: String,
    },
    Rejected {
        stage: Text,
        reason: String,
    },
}

struct Tracer<'a> {
    running: &'a Running,
    view: &'a str,
    /// The rows that the item has reached, by stage.
    reached: Map<Text, IndexMap<RowKey, Item>>,
    fate: Fate,
}

type Row<'a> = (&'a RowKey, &'a Item);

/// A row of the left side, and the one that it is joined to.
struct Pair {
    left: (RowKey, Item),
    right: Option<Item>,
    /// Empty unless the two together are the item.
    right_sk: Text,
}

pub(crate) async fn why_item(running: &Running, name: &str, item: &Subject) -> Result<Fate> {
    let fate = Fate { steps: Vec::new(), is_stored: true, is_certain: true, is_cut_short: false };
    let mut tracer = Tracer { running, view: name, reached: Map::default(), fate };
    for stage in running.feeding(name)? {
        if !stage.def().is_derived() && stage.def().table == item.table {
            tracer.take_item(stage, item).await?;
        }
        for (branch, way) in (0..).zip(stage.outline.ways()) {
            for pair in tracer.pairs(stage, way).await? {
                tracer.take_pair(stage, (branch, way), pair).await?;
            }
        }
    }
    // With only its key, nothing is known of why the stages for other kinds of item have left it out.
    if tracer.fate.steps.iter().any(|step| matches!(step, Step::Gives { .. })) {
        tracer
            .fate
            .steps
            .retain(|step| !matches!(step, Step::LeftOut { reason, .. } if reason == GIVES_NOTHING));
    }
    Ok(tracer.fate)
}

impl Tracer<'_> {
    fn note(&mut self, step: Step) {
        if !self.fate.steps.contains(&step) {
            self.fate.steps.push(step);
        }
    }

    fn leave_out(&mut self, stage: &RunningStage, reason: Option<String>) {
        let reason = reason.unwrap_or_else(|| "it makes no row".into());
        self.note(Step::LeftOut { stage: stage.def().name.clone(), reason });
    }

    async fn take_item(&mut self, stage: &RunningStage, Subject { keys, item, .. }: &Subject) -> Result<()> {
        let (def, mut bytes) = (stage.def(), Vec::new());
        let name = ItemLedger::of(&def.table)?.entry_name(keys)?;
        let address = entry_address(name.clone());
        let record = self.running.records.get_one(&address).await?;
        let entry = record.as_deref().map(|record| Entry::read(&address, record)).transpose()?;
        let stored = entry.as_ref().map(|entry| entry.contribution(stage.entry.generation));
        let Some(item) = item else { return self.take_entry(stage, stored, def.item_id(&name)).await };
        let made = entry.as_ref().and_then(|entry| entry.position.at());
        let mapped = def.map(keys, item, made, &mut bytes)?;
        if matches!(mapped, Mapped::Nothing | Mapped::Rejected(_)) {
            bytes.clear();
        }
        def.match_partial_row(&mut bytes, stored.unwrap_or_default());
        // The function's event filter keeps most items that no view takes from ever getting an entry.
        self.fate.is_stored &= stored.unwrap_or_default() == bytes;
        match mapped {
            Mapped::Nothing => self.leave_out(stage, stage.outline.ways()[0].why_not_item(keys, item)),
            Mapped::Rejected(reason) => self.note(Step::Rejected { stage: def.name.clone(), reason }),
            Mapped::Contribution => self.arrive(stage, &bytes, def.item_id(&name), None).await?,
            Mapped::WholeRow(row) => self.arrive(stage, &bytes, def.item_id(&name), Some(row)).await?,
        }
        Ok(())
    }

    /// For an item of which only the key is at hand. The ledger knows what it gives, but not why.
    async fn take_entry(
        &mut self,
        stage: &RunningStage,
        contribution: Option<&[u8]>,
        item_id: u64,
    ) -> Result<()> {
        let reason = match contribution {
            None => "the store has had no item with this key; give the whole item to see what it would do",
            Some([]) => GIVES_NOTHING,
            Some(bytes) => return self.arrive(stage, bytes, item_id, None).await,
        };
        self.leave_out(stage, Some(reason.into()));
        Ok(())
    }

    /// Follows a contribution to its row.
    async fn arrive(
        &mut self,
        stage: &RunningStage,
        bytes: &[u8],
        item_id: u64,
        whole: Option<Item>,
    ) -> Result<()> {
        let (def, outline) = (stage.def(), &stage.outline);
        let contribution = def.parse(bytes)?;
        let mut key = contribution.row(&def.name)?;
        if let Some(derived_rows) = def.operator.derived_rows() {
            key = derived_rows.row_of_input(&key, contribution.payload, item_id)?;
        }
        if self.reached.entry(def.name.clone()).or_default().len() >= MOST_FOLLOWED {
            self.fate.is_cut_short = true;
            return Ok(());
        }
        let stored = self.running.record(stage, &key).await?.map(|record| record.columns.clone());
        let stored = stored.filter(|row| !row.is_empty());
        let whole = match whole {
            None if def.operator.properties().has_one_item_per_row => stored.clone(),
            None if outline.has_a_row_for_each_item() => Some(Reader(contribution.payload).item()?),
            whole => whole,
        };
        self.fate.steps.push(Step::Gives {
            stage: def.name.clone(),
            key: decode_parts(&key.pk, &key.sk),
            gives: whole
                .as_ref()
                .map_or_else(|| outline.gives(contribution.payload), |row| Ok(outline.shown(row)))?,
            row: stored.as_ref().map(|row| outline.shown(row)),
        });
        if whole.is_none() && !self.fate.is_stored {
            self.fate.is_certain &= def.name == self.view && outline.why_no_row().is_none();
            return Ok(());
        }
        match whole.or(stored) {
            Some(row) => drop(self.reached.entry(def.name.clone()).or_default().insert(key, row)),
            None => self.leave_out(stage, outline.why_no_row()),
        }
        Ok(())
    }

    /// The items that the rows reached so far make in one way of a derived stage.
    async fn pairs(&mut self, stage: &RunningStage, way: Way<'_>) -> Result<Vec<Pair>> {
        let reached =
            |side: Option<&Outline>| side.and_then(|side| self.reached.get(&side.stage.name)).cloned();
        let (lefts, rights) = (reached(way.left).unwrap_or_default(), reached(way.right).unwrap_or_default());
        let lookup = way.branch.and_then(|branch| branch.lookup());
        let Some((lookup, (left_side, right_side))) = lookup.zip(way.left.zip(way.right)) else {
            let clock = self.clock(stage, way).await?;
            let alone = |left| Pair { left, right: clock.clone(), right_sk: Text::default() };
            return Ok(lefts.into_iter().map(alone).collect());
        };
        let mut pairs = Vec::new();
        for left in &lefts {
            let others = self.partners(left.0, left_side, right_side).await?;
            let candidates = Vec::from_iter(others.iter().map(|(key, row)| (left, (key, row))));
            let found = self.matching(stage, (way, lookup), &candidates, (left.0, right_side));
            let is_alone = found.is_empty() && lookup.pairing.has_single_rows();
            pairs.extend(found.into_iter().filter(|_| lookup.pairing != Pairing::Alone));
            let left = (left.0.clone(), left.1.clone());
            pairs.extend(is_alone.then(|| Pair { left, right: None, right_sk: Text::default() }));
        }
        for right in rights.iter().filter(|_| lookup.pairing != Pairing::Alone) {
            let mut others = self.partners(right.0, right_side, left_side).await?;
            others.retain(|(key, _)| !lefts.contains_key(key));
            let candidates = Vec::from_iter(others.iter().map(|(key, row)| ((key, row), right)));
            pairs.extend(self.matching(stage, (way, lookup), &candidates, (right.0, left_side)));
        }
        Ok(pairs)
    }

    async fn clock(&self, stage: &RunningStage, way: Way<'_>) -> Result<Option<Item>> {
        if way.branch.and_then(|branch| branch.clock()).is_none() {
            return Ok(None);
        }
        let stored = self.running.records.get_one(&StoredClock::address(stage.entry.generation)).await?;
        Ok(Some(Clock::row(StoredClock::read(stage.entry.generation, stored.as_deref())?)))
    }

    /// The first rows of a join's other side that have the same key as this row.
    async fn partners(
        &mut self,
        row: &RowKey,
        own: &Outline,
        other: &Outline,
    ) -> Result<Vec<(RowKey, Item)>> {
        let partition = &row.pk[own.stage.name.len()..];
        if partition == NO_JOIN_KEY {
            return Ok(Vec::new());
        }
        let range = Range::new(Space::of_stage(&other.stage.name), other.stage.name.clone() + partition);
        let mut pages = self.running.records.range(range);
        let page = pages.next().await?.unwrap_or_default();
        self.fate.is_cut_short |= !page.is_empty() && pages.next().await?.is_some();
        let rows = page.into_iter().filter(|(_, record)| !record.columns.is_empty());
        Ok(rows.map(|(address, record)| (address.row_key(), record.columns.clone())).collect())
    }

    /// The candidates that are pairs. If none is, a step says why.
    fn matching(
        &mut self,
        stage: &RunningStage,
        (way, lookup): (Way<'_>, &Lookup),
        candidates: &[(Row<'_>, Row<'_>)],
        (own, other): (&RowKey, &Outline),
    ) -> Vec<Pair> {
        let matched =
            candidates.iter().filter(|((_, left), (_, right))| lookup.matches(left, right) == Ok(true));
        let mut pairs = Vec::from_iter(matched.map(|(left, right)| Pair {
            left: (left.0.clone(), left.1.clone()),
            right: Some(right.1.clone()),
            right_sk: if lookup.pairing.has_pairs() { right.0.sk.clone() } else { Text::default() },
        }));
        // A subquery makes one item of a left row, however many rows it matches.
        pairs.dedup_by(|a, b| !lookup.pairing.has_pairs() && a.left.0 == b.left.0);
        let is_kept_alone =
            lookup.pairing.has_single_rows() && way.right.is_some_and(|right| std::ptr::eq(right, other));
        if pairs.is_empty() && !is_kept_alone {
            let unmet = candidates.first().and_then(|((_, row), (_, right))| {
                way.why_no_pair(DerivedItem { keys: &Item::new(), row, right: Some(right) })
            });
            self.leave_out(stage, Some(unmet.unwrap_or_else(|| other.why_no_partner(own))));
        }
        pairs
    }

    async fn take_pair(
        &mut self,
        stage: &RunningStage,
        (number, way): (u32, Way<'_>),
        pair: Pair,
    ) -> Result<()> {
        let (Pair { left: (key, row), right, right_sk }, def) = (pair, stage.def());
        let Some(branch) = way.branch else { return Ok(()) };
        let partition = key.pk[branch.left().len()..].into();
        let id = DerivedId { branch: number, partition, left: key.sk.clone(), right: right_sk };
        let keys = Item::new().with("pk", key.pk).with("sk", key.sk);
        let item = DerivedItem { keys: &keys, row: &row, right: right.as_ref() };
        let all = branch.map(item, &|_| None);
        if all.is_empty() {
            self.leave_out(stage, way.why_not_derived(item));
        }
        for mut given in all {
            let entry = id.entry_name(stage.entry.generation, DerivedId::page_of(given.ordinal));
            let item_id = def.item_id(&entry).wrapping_add(given.ordinal.into());
            if def.spread.is_some()
                && let address = entry_address(entry)
                && let Some(record) = self.running.records.get_one(&address).await?
            {
                def.match_partial_row(
                    &mut given.bytes,
                    Entry::read(&address, &record)?.contribution(given.ordinal.into()),
                );
            }
            match given.rejection {
                Some(rejection) => {
                    self.note(Step::Rejected { stage: def.name.clone(), reason: rejection.reason })
                }
                None => self.arrive(stage, &given.bytes, item_id, None).await?,
            }
        }
        Ok(())
    }
}
