//! The source items behind a row, and what each gives.
//!
//! The ledger leads from an item to its rows, and nothing leads back. So this lists the entries of each stage
//! that has a part in the row, once, from the view's own stage back to the tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::running::{Running, RunningStage};
use crate::ledger::{DerivedId, Entry, ItemLedger, entry_name};
use crate::plan::Pairing;
use crate::stage::{NO_JOIN_KEY, SideState};
use crate::store::{Range, Record, Space};
use crate::value::{Map, RowKey};
use crate::{Item, Result, Text};

/// How many inputs are shown of a row of an earlier stage.
const MOST_NESTED: usize = 20;
/// Rows that share what is behind them would otherwise repeat it, more with each stage.
const MOST_NESTED_IN_ALL: usize = 20_000;

/// A row of a stage, and what it is made of.
pub(crate) struct Behind {
    pub stage: Text,
    /// `None` if there is no row, as when `HAVING` hides it.
    pub row: Option<Item>,
    /// How many inputs it has. Not all may be listed.
    pub count: u64,
    pub inputs: Vec<Input>,
}

pub(crate) struct Input {
    /// A value for each aggregate, or else the row's columns.
    pub gives: Item,
    /// Several, if it comes of a join.
    pub from: Vec<Source>,
}

pub(crate) enum Source {
    /// `values` are those that a hidden stage keeps of the item.
    Item {
        table: Text,
        keys: Item,
        values: Item,
    },
    Row(Behind),
}

/// A stage's name, and the key of one of its rows.
type RowId = (Text, RowKey);

/// One contribution, as the ledger has it.
struct Given {
    payload: Vec<u8>,
    item_id: u64,
    keys: Item,
}

#[derive(Default)]
struct Traced {
    columns: Option<Item>,
    count: u64,
    /// Each with the rows of earlier stages that it comes from.
    inputs: Vec<(Item, Item, Vec<RowId>)>,
}

/// Lists at most `limit` inputs of the row itself.
pub(crate) async fn why_row(running: &Running, name: &str, key: RowKey, limit: usize) -> Result<Behind> {
    let root = (Text::from(name), key);
    let mut rows = BTreeMap::from([(root.clone(), Traced::default())]);
    for stage in running.feeding(name)?.into_iter().rev() {
        let own = &stage.def().name;
        let wanted =
            Vec::from_iter(rows.keys().filter(|(stage, _)| stage == own).map(|(_, key)| key.clone()));
        let most = if own == name { limit } else { MOST_NESTED };
        for (key, traced) in trace_stage(running, stage, wanted, most).await? {
            for earlier in traced.inputs.iter().flat_map(|(.., earlier)| earlier) {
                rows.entry(earlier.clone()).or_default();
            }
            rows.insert((own.clone(), key), traced);
        }
    }
    Tree { running, rows: &rows, room: MOST_NESTED_IN_ALL }.behind(&root, true)
}

async fn trace_stage(
    running: &Running,
    stage: &RunningStage,
    wanted: Vec<RowKey>,
    most: usize,
) -> Result<Vec<(RowKey, Traced)>> {
    let derived_rows = stage.def().operator.derived_rows();
    let records = running
        .records
        .get(&Vec::from_iter(wanted.iter().map(|key| stage.rows().address(key.clone()))))
        .await?;
    // The contributions behind a window's row go to its partition's hidden row.
    let target = |(key, record): (&RowKey, &Option<Arc<Record>>)| {
        let parent = derived_rows.and(record.as_deref()).and_then(SideState::parent_of);
        parent.map_or(key.clone(), |parent| parent.row_key())
    };
    let targets = Vec::from_iter(wanted.iter().zip(&records).map(target));
    let given =
        contributions(running, stage, &targets, if derived_rows.is_some() { usize::MAX } else { most })
            .await?;
    let mut all = Vec::new();
    for ((key, record), target) in wanted.into_iter().zip(records).zip(&targets) {
        let (count, given) = &given[target];
        let (mut given, mut count) = (Vec::from_iter(given.values()), *count);
        if let Some(derived_rows) = derived_rows {
            let members = Vec::from_iter(given.iter().map(|one| (&one.payload[..], one.item_id)));
            given =
                derived_rows.inputs_of_row(target, &key, &members)?.into_iter().map(|at| given[at]).collect();
            count = given.len() as u64;
        }
        let mut inputs = Vec::new();
        for Given { payload, keys, .. } in given.into_iter().take(most) {
            inputs.push((
                stage.outline.gives(payload)?,
                keys.clone(),
                earlier_rows(running, stage, keys).await?,
            ));
        }
        let columns =
            stage.rows().own(record.as_deref()).map(|record| &record.columns).filter(|row| !row.is_empty());
        all.push((key, Traced { columns: columns.map(|row| stage.outline.shown(row)), count, inputs }));
    }
    Ok(all)
}

/// For each of these rows: how many contributions it has, and the first of them by their items' keys.
async fn contributions(
    running: &Running,
    stage: &RunningStage,
    rows: &[RowKey],
    most: usize,
) -> Result<Map<RowKey, (u64, BTreeMap<(Text, u64), Given>)>> {
    let (def, mut found) =
        (stage.def(), Map::from_iter(rows.iter().map(|row| (row.clone(), (0, BTreeMap::new())))));
    let owner =
        if def.is_derived() { DerivedId::owner(&def.name) } else { ItemLedger::of(&def.table)?.owner };
    let mut listing = running.records.list(Space::State, &owner);
    while !rows.is_empty()
        && let Some(page) = listing.next().await?
    {
        for (address, record) in page {
            if def.is_derived() && DerivedId::generation_of(&address) != Some(stage.entry.generation) {
                continue;
            }
            let entry = Entry::read(&address, &record)?;
            let slots =
                entry.slots.iter().filter(|slot| def.is_derived() || slot.number == stage.entry.generation);
            for slot in slots.filter(|slot| !slot.contribution.is_empty()) {
                let contribution = def.parse(slot.contribution)?;
                let Some((count, first)) = found.get_mut(&contribution.row(&def.name)?) else { continue };
                let (keys, ordinal) = (entry.keys()?, if def.is_derived() { slot.number } else { 0 });
                let item_id = def.item_id(&entry_name(&address)).wrapping_add(ordinal);
                let order = keys
                    .sorted()
                    .into_iter()
                    .map(|(_, value)| crate::value::sortable(value).unwrap_or_default() + " ");
                let order = order.collect::<Text>() + &address.pk;
                *count += 1;
                first.insert((order, ordinal), Given { payload: contribution.payload.into(), item_id, keys });
                if first.len() > most {
                    first.pop_last();
                }
            }
        }
    }
    Ok(found)
}

/// The rows that an item of a derived stage comes from. None for a table's item.
async fn earlier_rows(running: &Running, stage: &RunningStage, keys: &Item) -> Result<Vec<RowId>> {
    let id = DerivedId::from_keys(keys).map(|(id, _)| id);
    let Some((branch, id)) = id.and_then(|id| Some((stage.def().branches.get(id.branch as usize)?, id)))
    else {
        return Ok(Vec::new());
    };
    let row = |stage: &Text, sk: &Text| {
        (stage.clone(), RowKey { pk: stage.clone() + &id.partition, sk: sk.clone() })
    };
    let mut rows = vec![row(branch.left(), &id.left)];
    let Some(lookup) = branch.lookup() else { return Ok(rows) };
    if !id.right.is_empty() {
        rows.push(row(&lookup.right, &id.right));
    } else if matches!(lookup.pairing, Pairing::AnyMatch | Pairing::SingleMatch)
        && id.partition != NO_JOIN_KEY
    {
        // The entry does not say which row a subquery has matched, so that is looked for again.
        let left = running.record(running.stage(branch.left())?, &rows[0].1).await?.unwrap_or_default();
        let partition = Range::new(Space::of_stage(&lookup.right), lookup.right.clone() + &id.partition);
        let mut pages = running.records.range(partition);
        let is_a_match = |right: &Record| {
            !right.columns.is_empty() && lookup.matches(&left.columns, &right.columns) == Ok(true)
        };
        while let Some(page) = pages.next().await? {
            if let Some((at, _)) = page.iter().find(|(_, right)| is_a_match(right)) {
                rows.push(row(&lookup.right, &at.sk));
                break;
            }
        }
    }
    Ok(rows)
}

struct Tree<'a> {
    running: &'a Running,
    rows: &'a BTreeMap<RowId, Traced>,
    room: usize,
}

impl Tree<'_> {
    fn behind(&mut self, id: &RowId, is_root: bool) -> Result<Behind> {
        let (def, Traced { columns, count, inputs }) = (self.running.stage(&id.0)?.def(), &self.rows[id]);
        let shown = if is_root { inputs.len() } else { inputs.len().min(self.room.max(1)) };
        self.room = self.room.saturating_sub(shown);
        let mut behind =
            Behind { stage: id.0.clone(), row: columns.clone(), count: *count, inputs: Vec::new() };
        for (gives, keys, earlier) in &inputs[..shown] {
            let item = Source::Item { table: def.table.clone(), keys: keys.clone(), values: Item::new() };
            let mut from = Vec::from_iter((!def.is_derived()).then_some(item));
            for row in earlier {
                from.extend(self.sources(row)?);
            }
            // The ledger has only a digest of a row that is one item's alone.
            let is_whole = def.operator.properties().has_one_item_per_row;
            let gives = if is_whole { columns.clone().unwrap_or_default() } else { gives.clone() };
            behind.inputs.push(Input { gives, from });
        }
        Ok(behind)
    }

    /// A hidden row that only passes its input on is left out, since its author never wrote it.
    fn sources(&mut self, id: &RowId) -> Result<Vec<Source>> {
        let (stage, mut behind) = (self.running.stage(&id.0)?, self.behind(id, false)?);
        let passes_on =
            stage.def().is_hidden() && stage.outline.has_a_row_for_each_item() && behind.count == 1;
        let Some(Input { gives, mut from }) = behind.inputs.pop_if(|_| passes_on) else {
            return Ok(vec![Source::Row(behind)]);
        };
        if let (false, [Source::Item { values, .. }]) = (stage.def().is_derived(), &mut from[..]) {
            *values = gives;
        }
        Ok(from)
    }
}
