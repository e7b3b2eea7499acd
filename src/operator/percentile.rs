//! Exact percentiles of a group, however large it is. A payload has one input for each, all of one value.
//!
//! The group's row is a hidden parent, whose members are the values in order. Its one derived row has the results.
//! For each percentile, the parent's cache has a **pointer**: a key, and how many members there are up to it. Commits
//! keep that count right, so a derivation reads only as far as the percentile has moved.

use std::collections::BTreeMap;

use async_trait::async_trait;

use super::aggregate::Fraction;
use super::cache::Cache;
use super::contribution::{Weight, Weighted};
use super::derived::{AFTER_ALL, Derivation, Derived, DerivedRows, MEMBERS, Source};
use super::input_count::InputCount;
use super::interface::{Accumulator, Context, Operator, Output, Properties, Select};
use super::outdated::Outdated;
use super::row::{RowState, StoredRow};
use super::side_state::SideKey;
use crate::value::codec::{self, Reader};
use crate::value::{RowKey, sortable};
use crate::{Item, Result, Text, Value};

/// The attribute that a member keeps its value in.
const VALUE: &str = "value";
/// The `sk` of the derived row. It also stands for that row's member, since it has none of its own.
const RESULTS: &str = "results";

pub(crate) struct Percentiles {
    pub view: Text,
    pub fractions: Vec<Fraction>,
    pub select: Select,
}

#[derive(Clone)]
struct Pointer {
    key: Text,
    members: u64,
}

/// None unless all of them can be read.
fn read_pointers(cache: &Cache) -> Vec<Pointer> {
    let mut reader = Reader(&cache.body);
    let next =
        || (!reader.is_empty()).then(|| Ok(Pointer { key: reader.str()?.into(), members: reader.count()? }));
    std::iter::from_fn(next).collect::<Result<_>>().unwrap_or_default()
}

fn encode_pointers(pointers: &[Pointer]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for Pointer { key, members } in pointers {
        codec::put_bytes(&mut bytes, key.as_bytes());
        codec::put_count(&mut bytes, *members);
    }
    bytes
}

fn results_of(parent: &RowKey) -> RowKey {
    RowKey { pk: parent.pk.clone(), sk: RESULTS.into() }
}

impl Operator for Percentiles {
    fn properties(&self) -> Properties {
        Properties { has_side_state: true, ..Properties::default() }
    }

    fn open<'a>(&'a self, key: &[Value], stored: Option<StoredRow<'_>>) -> Result<Box<dyn Accumulator + 'a>> {
        let cache = stored.and_then(|row| Cache::read(row.cache)).unwrap_or_default();
        let (key, count, pointers) = (key.into(), InputCount::of(stored), read_pointers(&cache));
        Ok(Box::new(Parent { key, count, cache, pointers, changes: BTreeMap::new() }))
    }

    fn derived_rows(&self) -> Option<&dyn DerivedRows> {
        Some(self)
    }
}

struct Parent {
    key: Vec<Value>,
    count: InputCount,
    cache: Cache,
    pointers: Vec<Pointer>,
    changes: BTreeMap<SideKey, Option<Item>>,
}

impl Accumulator for Parent {
    fn apply(&mut self, Weighted { weight, payload, item_id, .. }: Weighted<'_>) -> Result<bool> {
        self.count.count(weight, || {
            let Value::List(mut input) = Reader(payload).value()? else { return Ok(false) };
            input.truncate(1);
            let value = input.pop().unwrap_or_default();
            let key = sortable(&value)? + &format!("#{item_id:016x}");
            for pointer in self.pointers.iter_mut().filter(|pointer| key <= pointer.key) {
                pointer.members = pointer.members.saturating_add_signed(weight as i64);
            }
            let member = (weight == Weight::Add).then(|| Item::new().with(VALUE, value));
            self.changes.insert(SideKey::Member(MEMBERS, key), member);
            Ok(true)
        })
    }

    fn finish(self: Box<Self>, context: &Context<'_>) -> Result<Output> {
        let Self { key, count: InputCount { items, .. }, mut cache, pointers, changes } = *self;
        cache.body = encode_pointers(&pointers);
        cache.list(context.commit);
        let row = RowState { cache: cache.encode(), ..RowState::new(Item::new(), items, Value::List(key)) };
        let removed_rows = Vec::from_iter((items == 0).then(|| (RESULTS.into(), results_of(context.row))));
        Ok(Output {
            row: (items > 0).then_some(row),
            side_state: changes.into_iter().collect(),
            outdated: Outdated { removed_rows, ..Outdated::default() },
        })
    }
}

impl DerivedRows for Percentiles {
    fn row_of_input(&self, parent: &RowKey, _: &[u8], _: u64) -> Result<RowKey> {
        Ok(results_of(parent))
    }

    fn derive<'a>(&'a self, source: Source<'a>, tasks: &[Outdated]) -> Result<Box<dyn Derivation + 'a>> {
        let mut cache = Cache::read(source.parent.cache).unwrap_or_default();
        if tasks.iter().any(|task| cache.may_have_missed(task)) {
            cache.body.clear();
        }
        Ok(Box::new(Search { percentiles: self, source, cache: cache.without(tasks), is_done: false }))
    }
}

struct Search<'a> {
    percentiles: &'a Percentiles,
    source: Source<'a>,
    cache: Cache,
    is_done: bool,
}

impl Search<'_> {
    /// The pointer with this many members up to it. `None` if the members do not bear the counts out, as while a
    /// commit is landing.
    async fn moved(&self, from: &Pointer, members: u64) -> Result<Option<Pointer>> {
        let reader = self.source.members;
        let key = match members.checked_sub(from.members) {
            _ if members == 0 => Some(Text::default()),
            Some(further) => reader.nth_key(&from.key, false, further).await?,
            // With this added, the read starts at the pointer's own member.
            None => reader.nth_key(&(from.key.clone() + "!"), true, from.members - members + 1).await?,
        };
        Ok(key.map(|key| Pointer { key, members }))
    }

    async fn values_after(&self, pointer: &Pointer, count: usize) -> Result<Vec<Value>> {
        let (mut key, mut values) = (pointer.key.clone(), Vec::new());
        while values.len() < count
            && let page = self.source.members.page(&key, false, count - values.len()).await?
            && let Some((last, _)) = page.last()
        {
            key = last.clone();
            values.extend(page.into_iter().filter_map(|(_, mut member)| member.remove(VALUE)));
        }
        Ok(values)
    }
}

#[async_trait]
impl Derivation for Search<'_> {
    async fn next(&mut self) -> Result<Option<(Text, RowKey, Derived)>> {
        if std::mem::replace(&mut self.is_done, true) {
            return Ok(None);
        }
        let (Percentiles { view, fractions, select }, parent) = (self.percentiles, self.source.parent);
        let ends =
            [("", 0), (AFTER_ALL, parent.items)].map(|(key, members)| Pointer { key: key.into(), members });
        let (known, mut pointers, mut results) = (read_pointers(&self.cache), Vec::new(), Vec::new());
        for fraction in fractions {
            let ranks = fraction.ranks(parent.items);
            let all = known.iter().chain(&pointers).chain(&ends);
            let nearest = all.min_by_key(|pointer| pointer.members.abs_diff(ranks.start)).unwrap_or(&ends[0]);
            let mut values = Vec::new();
            if let Some(pointer) = self.moved(nearest, ranks.start).await? {
                values = self.values_after(&pointer, ranks.count()).await?;
                pointers.push(pointer);
            }
            results.push(fraction.of(parent.items, &values));
        }
        if self.cache.may_remember() {
            self.cache.body = encode_pointers(&pointers);
        }
        let key = if let Value::List(parts) = parent.state { &parts[..] } else { &[] };
        let row = results_of(self.source.key);
        Ok(Some((RESULTS.into(), row.clone(), Derived::checked(select(key, &results), &row, view))))
    }

    /// There is only one commit.
    fn cache(&self, _: bool) -> Vec<u8> {
        self.cache.encode()
    }
}
