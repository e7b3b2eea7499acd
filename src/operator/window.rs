//! Rolling windows: a row for each item, with aggregates over the span of time before it.
//!
//! Contributions go to a hidden row for their partition, which files them in side state in order of time.
//! The rows that readers see are derived from those. A payload is the item's time, the key of its own row,
//! the values that it carries into that row, and one input for each aggregate.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::aggregate::{AggregateFunction, AggregateState};
use super::contribution::{Contribution, Weight, Weighted};
use super::input_count::InputCount;
use super::interface::{
    Accumulator, Context, Derived, DerivedRows, Operator, Output, Properties, RowState, Select, StoredRow,
    VisibleRow,
};
use super::side_state::{MemberRange, SideKey};
use crate::value::RowKey;
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Number, Result, Text, Value};

/// The one partition of side state, and the attribute that a member keeps its payload in.
const INPUTS: u32 = 0;
const PAYLOAD: &str = "reading";
/// Inputs whose time is NULL sort first, share one window among themselves, and never expire.
const NO_TIME: i64 = i64::MIN;
/// Every store has this limit, so that a trial on one tells the truth about another.
const LARGEST_ROW: usize = 400 * 1024;
const BOOKKEEPING_BYTES: usize = 160;

pub(crate) struct Window {
    pub view: Text,
    pub frames: Vec<Frame>,
    /// How many values an item carries into its row.
    pub carried: usize,
    /// Whether an input that is exactly one width back is left out.
    pub is_half_open: bool,
    /// With fewer inputs in its frame, an aggregate is NULL.
    pub min_inputs: u64,
    pub select: Select,
}

/// An aggregate, and how many microseconds back it looks.
pub(crate) struct Frame {
    pub function: AggregateFunction,
    pub width: i64,
}

/// A payload, decoded.
struct Input {
    time: i64,
    row: RowKey,
    carried: Vec<Value>,
    /// One for each frame.
    values: Vec<Value>,
}

/// What the key of a member starts with. It sorts as the times do.
fn time_key(time: i64) -> Text {
    format!("{:016x}", time.cast_unsigned() ^ (1 << 63)).into()
}

impl Window {
    /// Starts a payload. The caller appends the carried values, and then the inputs of the aggregates.
    pub fn start_payload(partition: &[Value], time: &Value, item_key: &[Value], out: &mut Vec<u8>) {
        let (parts, mut row_key) = ([partition, std::slice::from_ref(time), item_key].concat(), Vec::new());
        Contribution::put_key(&mut row_key, &parts, Some(partition.len()));
        codec::put_value(out, time);
        codec::put_bytes(out, &row_key);
    }

    fn decode(&self, payload: &[u8]) -> Result<Input> {
        let mut reader = Reader(payload);
        let time = reader.value()?.as_number().and_then(Number::to_i64).unwrap_or(NO_TIME);
        let row = Contribution::parse(reader.bytes()?)?.row(&self.view)?;
        let mut read = |count| (0..count).map(|_| reader.value()).collect::<Result<Vec<_>>>();
        Ok(Input { time, row, carried: read(self.carried)?, values: read(self.frames.len())? })
    }

    fn widest(&self) -> i64 {
        self.frames.iter().map(|frame| frame.width).max().unwrap_or(0)
    }

    fn row(&self, input: &Input, results: &[Value]) -> Derived {
        // The row has its own key and its partition's, its view's name, and a little more bookkeeping.
        let bookkeeping = 2 * (input.row.pk.len() + self.view.len()) + input.row.sk.len() + BOOKKEEPING_BYTES;
        let check = |row: Item| {
            row.check_storable()?;
            match row.size() + bookkeeping {
                ..=LARGEST_ROW => Ok(row),
                size => {
                    Err(Error::too_large(format_args!("it would be {size} bytes, and the limit is 400 KB")))
                }
            }
        };
        (self.select)(&input.carried, results).and_then(check).map_or_else(Derived::Failed, Derived::Row)
    }
}

impl Operator for Window {
    fn properties(&self) -> Properties {
        Properties { has_side_state: true, ..Properties::default() }
    }

    fn open<'a>(&'a self, _: &[Value], stored: Option<StoredRow<'_>>) -> Result<Box<dyn Accumulator + 'a>> {
        let count = InputCount::of(stored);
        Ok(Box::new(Partition {
            window: self,
            count,
            changes: BTreeMap::new(),
            changed_times: Vec::new(),
            removed_rows: BTreeMap::new(),
        }))
    }

    /// A row is removed together with its input, since nothing would lead to it afterwards.
    fn visible_row(&self, payload: &[u8], weight: Weight) -> Result<VisibleRow> {
        Ok(match weight {
            Weight::Retract => VisibleRow::Derived(self.decode(payload)?.row),
            Weight::Add => VisibleRow::NoneYet,
        })
    }

    fn derived_rows(&self) -> Option<&dyn DerivedRows> {
        Some(self)
    }
}

/// The hidden row of one partition.
struct Partition<'a> {
    window: &'a Window,
    count: InputCount,
    changes: BTreeMap<SideKey, Option<Item>>,
    changed_times: Vec<i64>,
    /// Each with its time.
    removed_rows: BTreeMap<RowKey, i64>,
}

impl Accumulator for Partition<'_> {
    fn apply(&mut self, Weighted { weight, payload, item_id, .. }: Weighted<'_>) -> Result<bool> {
        self.count.count(weight, || {
            let Input { time, row, .. } = self.window.decode(payload)?;
            let member = SideKey::Member(INPUTS, time_key(time) + &format!("#{item_id:016x}"));
            match weight {
                Weight::Add => {
                    self.changes
                        .insert(member, Some(Item::new().with(PAYLOAD, Value::Binary(payload.into()))));
                    // An edit that leaves the row at its key must not remove it, or readers would see it
                    // flicker.
                    self.removed_rows.remove(&row);
                }
                Weight::Retract => {
                    self.changes.insert(member, None);
                    self.removed_rows.insert(row, time);
                }
            }
            self.changed_times.push(time);
            Ok(true)
        })
    }

    fn finish(self: Box<Self>, _: &Context<'_>) -> Result<Output> {
        let Self { count: InputCount { items, .. }, changes, changed_times, removed_rows, .. } = *self;
        let row = (items > 0).then(|| RowState { columns: Item::new(), items, state: Value::Null });
        let removals = removed_rows.keys().map(|row| (SideKey::DerivedRow(row.clone()), None));
        let side_state = changes.into_iter().chain(removals).collect();
        let removed_rows = removed_rows.into_iter().map(|(row, time)| (time, row)).collect();
        Ok(Output { row, side_state, changed_times, removed_rows })
    }
}

impl DerivedRows for Window {
    fn affected(&self, mut changed_times: Vec<i64>) -> Vec<RangeInclusive<i64>> {
        changed_times.sort_unstable();
        let mut spans = Vec::<RangeInclusive<i64>>::new();
        for time in changed_times {
            let overlapping = spans.pop_if(|last| time <= *last.end());
            spans.push(overlapping.map_or(time, |last| *last.start())..=time.saturating_add(self.widest()));
        }
        spans
    }

    fn inputs(&self, span: &RangeInclusive<i64>) -> MemberRange {
        // A member's key goes on after its time, with a character that sorts before `~`.
        let after = time_key(span.start().saturating_sub(self.widest()));
        MemberRange { partition: INPUTS, after, before: time_key(*span.end()) + "~" }
    }

    fn time_of(&self, member: &str) -> i64 {
        let bits = member.get(..16).and_then(|digits| u64::from_str_radix(digits, 16).ok());
        bits.map_or(NO_TIME, |bits| (bits ^ (1 << 63)).cast_signed())
    }

    fn derive(
        &self,
        members: &[&Item],
        span: &RangeInclusive<i64>,
        horizon: Option<i64>,
    ) -> Result<Vec<(i64, RowKey, Derived)>> {
        let decode =
            |member: &&Item| self.decode(member.get(PAYLOAD).and_then(Value::as_bytes).unwrap_or_default());
        let inputs = members.iter().map(decode).collect::<Result<Vec<_>>>()?;
        let sliders = (0..self.frames.len()).map(|frame| Slider::new(self, frame, &inputs));
        let (mut sliders, mut rows) = (sliders.collect::<Result<Vec<_>>>()?, Vec::new());
        // As in SQL's `RANGE`, inputs with the same time are all in each other's frames.
        for peers in inputs.chunk_by(|a, b| a.time == b.time) {
            let time = peers[0].time;
            let results: Vec<_> = sliders.iter_mut().map(|slider| slider.advance(peers.len())).collect();
            let has_expired = time != NO_TIME && Some(time) < horizon;
            for peer in peers.iter().filter(|_| span.contains(&time)) {
                rows.push((
                    time,
                    peer.row.clone(),
                    if has_expired { Derived::Expired } else { self.row(peer, &results) },
                ));
            }
        }
        Ok(rows)
    }
}

/// One frame, as it moves along a partition's inputs. It holds those in `start..end`.
struct Slider<'a> {
    window: &'a Window,
    frame: usize,
    inputs: &'a [Input],
    start: usize,
    end: usize,
    state: Box<dyn AggregateState>,
}

impl<'a> Slider<'a> {
    fn new(window: &'a Window, frame: usize, inputs: &'a [Input]) -> Result<Self> {
        Ok(Self { window, frame, inputs, start: 0, end: 0, state: window.frames[frame].function.open(None)? })
    }

    fn apply(&mut self, index: usize, weight: Weight) {
        let value = &self.inputs[index].values[self.frame];
        if !value.is_null() {
            self.state.apply(value, index as u64, weight);
        }
    }

    /// Takes in the next inputs, which share a time, lets go of those that are now too old, and gives the
    /// result.
    fn advance(&mut self, peers: usize) -> Value {
        let first_peer = self.end;
        self.end += peers;
        (first_peer..self.end).for_each(|index| self.apply(index, Weight::Add));
        let edge = self.inputs[first_peer].time.saturating_sub(self.window.frames[self.frame].width);
        let oldest = edge.saturating_add(self.window.is_half_open.into());
        while self.start < first_peer && self.inputs[self.start].time < oldest {
            self.apply(self.start, Weight::Retract);
            self.start += 1;
        }
        let has_enough = (self.end - self.start) as u64 >= self.window.min_inputs;
        self.state.result().filter(|_| has_enough).unwrap_or_default()
    }
}
