//! The parent row of one partition, which files contributions as members.

use std::collections::BTreeMap;

use super::checkpoint::Checkpoint;
use super::reach::Reach;
use super::spec::{Layout, Member, PAYLOAD, Window, time_key};
use super::walk::Walk;
use crate::operator::cache::Cache;
use crate::operator::contribution::{Weight, Weighted};
use crate::operator::derived::{Derivation, DerivedRows, MEMBERS, Source};
use crate::operator::input_count::InputCount;
use crate::operator::interface::{Accumulator, Context, Operator, Output, Properties, VisibleRow};
use crate::operator::outdated::Outdated;
use crate::operator::row::{RowState, StoredRow};
use crate::operator::side_state::SideKey;
use crate::value::RowKey;
use crate::{Item, Result, Text, Value};

impl Operator for Window {
    fn properties(&self) -> Properties {
        // Under a cut, a page of a backfill rewrites only the few rows that are kept.
        Properties { has_side_state: true, can_postpone_rows: self.cut.is_none(), ..Properties::default() }
    }

    fn open<'a>(&'a self, _: &[Value], stored: Option<StoredRow<'_>>) -> Result<Box<dyn Accumulator + 'a>> {
        // A new partition has no rows yet, which is what an empty cache says of a cut.
        let cache = stored.map_or(self.cut.map(|_| Cache::default()), |row| Cache::read(row.cache));
        Ok(Box::new(Partition {
            window: self,
            count: InputCount::of(stored),
            cache,
            changes: BTreeMap::new(),
        }))
    }

    /// A view's own row is removed together with its member.
    fn visible_row(&self, payload: &[u8], weight: Weight) -> Result<VisibleRow> {
        Ok(match (self.layout, weight) {
            (Layout::Rolling, Weight::Retract) => {
                VisibleRow::Derived(self.rolling_row_of(&self.member_of(payload, 0)?)?)
            }
            _ => VisibleRow::NoneYet,
        })
    }

    fn derived_rows(&self) -> Option<&dyn DerivedRows> {
        Some(self)
    }
}

impl DerivedRows for Window {
    fn derive<'a>(&'a self, source: Source<'a>, tasks: &[Outdated]) -> Result<Box<dyn Derivation + 'a>> {
        Ok(Box::new(Walk::new(self, source, tasks)))
    }

    fn row_of_input(&self, parent: &RowKey, payload: &[u8], item_id: u64) -> Result<RowKey> {
        self.row_of(&self.member_of(payload, item_id)?, parent)
    }

    fn reaches(&self, time: i64, member: &Text) -> bool {
        let input = time_key(time);
        input <= *member && *member < Reach::behind(self).on_from(&input)
    }

    /// The row's own member, and then the others in its frames, in order.
    fn inputs_of_row(&self, parent: &RowKey, row: &RowKey, all: &[(&[u8], u64)]) -> Result<Vec<usize>> {
        let mut members = Vec::new();
        for (index, (payload, item_id)) in all.iter().enumerate() {
            let member = self.member_of(payload, *item_id)?;
            members.push((self.row_of(&member, parent)? == *row, member.key, index));
        }
        members.sort_by(|(_, a, _), (_, b, _)| a.cmp(b));
        let Some(own) = members.iter().position(|(is_own, ..)| *is_own) else { return Ok(Vec::new()) };
        let keys = Vec::from_iter(members.iter().map(|(_, key, _)| &**key));
        let frames = Vec::from_iter(self.calls.iter().map(|(_, frame)| self.places_in(frame, &keys, own)));
        let others = (0..keys.len()).filter(|at| *at != own && frames.iter().any(|frame| frame.contains(at)));
        Ok([own].into_iter().chain(others).map(|at| members[at].2).collect())
    }
}

struct Partition<'a> {
    window: &'a Window,
    count: InputCount,
    cache: Option<Cache>,
    /// By the members' keys. An edit that keeps its key ends as a put, so that readers see no flicker.
    changes: BTreeMap<Text, Change>,
}

enum Change {
    Put(Vec<u8>),
    Remove(Member),
}

impl Partition<'_> {
    /// A change that the checkpoint has passed spoils it. Such a commit is listed, or its task would have to go on
    /// to the partition's end. For an append that is no way to go, so it is left unlisted, and holds up nobody.
    fn guard_checkpoint(&mut self, commit: Option<u64>) {
        let Some(cache) = self.cache.as_mut().filter(|_| self.window.cut.is_none()) else { return };
        let covered = Checkpoint::read(self.window, &cache.body).map(|checkpoint| checkpoint.covered);
        if covered.is_none_or(|covered| self.changes.keys().next().is_some_and(|first| *first <= covered)) {
            cache.body.clear();
            cache.list(commit);
        }
    }
}

impl Accumulator for Partition<'_> {
    fn apply(&mut self, Weighted { weight, payload, item_id, .. }: Weighted<'_>) -> Result<bool> {
        self.count.count(weight, || {
            let member = self.window.member_of(payload, item_id)?;
            let key = member.key.clone();
            self.changes.insert(
                key,
                if weight == Weight::Add { Change::Put(payload.into()) } else { Change::Remove(member) },
            );
            Ok(true)
        })
    }

    fn finish(mut self: Box<Self>, context: &Context<'_>) -> Result<Output> {
        self.guard_checkpoint(context.commit);
        let Self { window, count: InputCount { items, .. }, cache, changes } = *self;
        let (mut side_state, mut outdated) =
            (Vec::new(), Outdated::around(changes.keys().cloned().collect()));
        for (key, change) in changes {
            let body = match change {
                Change::Put(payload) => Some(Item::new().with(PAYLOAD, Value::Binary(payload))),
                Change::Remove(member) => {
                    outdated.removed_rows.push((key.clone(), window.row_of(&member, context.row)?));
                    None
                }
            };
            side_state.push((SideKey::Member(MEMBERS, key), body));
        }
        // Under a cut most members have no row, so a hidden row is left for the task, which looks first.
        let removed_now = outdated.removed_rows.iter().filter(|_| window.layout == Layout::Rolling);
        side_state.extend(removed_now.map(|(_, row)| (SideKey::DerivedRow(row.clone()), None)));
        let cache = cache.as_ref().map(Cache::encode).unwrap_or_default();
        let row = (items > 0).then(|| RowState { cache, ..RowState::new(Item::new(), items, Value::Null) });
        Ok(Output { row, side_state, outdated })
    }
}
