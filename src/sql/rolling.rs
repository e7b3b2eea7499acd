//! Rolling windows: a row for each item, with aggregates over the stretch of time before it.
//!
//! An item's share is a *reading*. It goes to the head of its partition, a row with no columns, which
//! keeps its readings in order of time in its annex. The rows are worked out from those afterwards.

use std::collections::{BTreeMap, VecDeque};

use super::aggregate::{Aggregate, Kind, Sum, order_of};
use super::expr::{Expr, Refusal, Scope};
use super::view::Query;
use crate::projection::{Closed, READINGS, Rolling, Share, Spot, Tally, time_key};
use crate::value::RowKey;
use crate::value::codec::{self, Reader};
use crate::{Error, Item, Result, Text, Value};

pub(super) struct Window {
    pub view: Text,
    /// In microseconds.
    pub time: Expr,
    pub aggregates: Vec<Aggregate>,
    /// The parts of the columns that come from the item alone. Columns refer to them as a group's keys.
    pub carried: Vec<Expr>,
    /// Whether a reading exactly one width back is left out.
    pub is_half_open: bool,
    /// With fewer readings in its window, an aggregate is NULL.
    pub min_readings: u64,
}

struct Reading {
    time: i64,
    row: RowKey,
    carried: Vec<Value>,
    inputs: Vec<Value>,
}

impl Window {
    /// Appends an item's reading. `key` is that of its partition, and `own_key` the item's.
    pub fn put_reading(
        &self,
        key: &[Value],
        own_key: Vec<Value>,
        scope: Scope<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Refusal> {
        let time =
            self.time.eval(scope).map_err(|reason| format!("the window's time: {reason}"))?.into_owned();
        let mut row_key = Vec::new();
        Share::put_key(&mut row_key, &[key, std::slice::from_ref(&time), &own_key].concat(), Some(key.len()));
        codec::put_value(out, &time);
        codec::put_bytes(out, &row_key);
        for part in &self.carried {
            let value = part.eval(scope)?;
            value.check_storable(1).map_err(|error| error.to_string())?;
            codec::put_value(out, &value);
        }
        self.aggregates.iter().try_for_each(|aggregate| aggregate.put_input(scope, out))
    }

    fn read(&self, bytes: &[u8]) -> Result<Reading> {
        let mut reader = Reader(bytes);
        // Readings with no time are each other's peers, and nobody else's.
        let time = reader.value()?.as_number().and_then(crate::Number::to_i64).unwrap_or(i64::MIN);
        let (_, row) = Share::row(Share::parse(reader.bytes()?)?.key, &self.view)?;
        let mut values = |count| (0..count).map(|_| reader.value()).collect::<Result<Vec<_>>>();
        Ok(Reading {
            time,
            row,
            carried: values(self.carried.len())?,
            inputs: values(self.aggregates.len())?,
        })
    }
}

/// A partition's head, open for readings to be added and retracted.
pub(super) struct Head<'a> {
    pub query: &'a Query,
    pub window: &'a Window,
    pub changes: BTreeMap<Spot, Option<Item>>,
    pub dirty: Vec<i64>,
}

impl Head<'_> {
    fn note(&mut self, payload: &[u8], id: u64, is_added: bool) -> Result<()> {
        let bytes = self.query.untimed(payload)?;
        let Reading { time, row, .. } = self.window.read(bytes)?;
        let (reading, row) =
            (Spot::Member(READINGS, time_key(time) + &format!("#{id:016x}")), Spot::Row(row.pk, row.sk));
        self.changes
            .insert(reading, is_added.then(|| Item::new().with("reading", Value::Binary(bytes.into()))));
        // A row that stays at its key keeps its old values until it gets the new, and never flickers.
        drop(if is_added { self.changes.remove(&row) } else { self.changes.insert(row, None) });
        self.dirty.push(time);
        Ok(())
    }
}

impl Tally for Head<'_> {
    fn add(&mut self, payload: &[u8], id: u64) -> Result<()> {
        self.note(payload, id, true)
    }

    fn retract(&mut self, payload: &[u8], id: u64) -> Result<bool> {
        self.note(payload, id, false).map(|()| true)
    }

    fn close(self: Box<Self>, _: &dyn Fn(&Spot) -> u64) -> Result<Closed> {
        Ok(Closed { annex: self.changes.into_iter().collect(), dirty: self.dirty, ..Closed::default() })
    }
}

/// One aggregate's window, as it moves along the readings.
#[derive(Default)]
struct Slider<'a> {
    /// The first reading that is still in it.
    start: usize,
    sum: Sum,
    /// Values of one key need not be equal, and leave in the order in which they came.
    ordered: BTreeMap<Text, VecDeque<&'a Value>>,
}

impl<'a> Slider<'a> {
    fn key(input: &Value) -> Option<(Text, &Value)> {
        order_of(input).or_else(|| input.as_str().map(|key| (key.into(), input)))
    }

    fn enter(&mut self, input: &'a Value) {
        self.sum.add(input);
        Self::key(input)
            .into_iter()
            .for_each(|(key, value)| self.ordered.entry(key).or_default().push_back(value));
    }

    fn leave(&mut self, input: &Value) {
        self.sum.retract(input);
        if let Some((key, _)) = Self::key(input)
            && let Some(mut values) = self.ordered.remove(&key).filter(|values| values.len() > 1)
        {
            values.pop_front();
            self.ordered.insert(key, values);
        }
    }

    fn result(&self, aggregate: &Aggregate) -> Value {
        match aggregate.kind {
            Kind::Distinct => (self.ordered.len() as u64).into(),
            Kind::Min => self.ordered.values().next().and_then(VecDeque::front).copied().cloned().into(),
            Kind::Max => self.ordered.values().next_back().and_then(VecDeque::back).copied().cloned().into(),
            _ => aggregate.result(&self.sum),
        }
    }
}

impl Rolling for Query {
    fn reach(&self) -> i64 {
        self.aggregates().iter().filter_map(|aggregate| aggregate.width).max().unwrap_or(0)
    }

    fn row_of(&self, payload: &[u8]) -> Result<Option<RowKey>> {
        self.window().map(|window| Ok(window.read(self.untimed(payload)?)?.row)).transpose()
    }

    fn rows(
        &self,
        readings: &[&Item],
        is_wanted: &dyn Fn(i64) -> bool,
    ) -> Result<Vec<(RowKey, Result<Item>)>> {
        let Some(window) = self.window() else { return Ok(Vec::new()) };
        let read =
            |stored: &&Item| window.read(stored.get("reading").and_then(Value::as_bytes).unwrap_or_default());
        let readings = readings.iter().map(read).collect::<Result<Vec<_>>>()?;
        let (mut sliders, mut end, mut rows) =
            (window.aggregates.iter().map(|_| Slider::default()).collect::<Vec<_>>(), 0, Vec::new());
        // Tied times share one answer.
        for peers in readings.chunk_by(|a, b| a.time == b.time) {
            let (now, first_peer, mut results) = (peers[0].time, end, Vec::new());
            end += peers.len();
            for (index, (slider, aggregate)) in sliders.iter_mut().zip(&window.aggregates).enumerate() {
                peers.iter().for_each(|peer| slider.enter(&peer.inputs[index]));
                let oldest = now
                    .saturating_sub(aggregate.width.unwrap_or(0))
                    .saturating_add(window.is_half_open.into());
                while slider.start < first_peer && readings[slider.start].time < oldest {
                    slider.leave(&readings[slider.start].inputs[index]);
                    slider.start += 1;
                }
                results.push(if (end - slider.start) as u64 >= window.min_readings {
                    slider.result(aggregate)
                } else {
                    Value::Null
                });
            }
            for peer in peers.iter().filter(|_| is_wanted(now)) {
                let mut row = Item::new();
                let made = self
                    .project(Scope::Group { keys: &peer.carried, aggregates: &results }, &mut row)
                    .map_err(Error::poison);
                rows.push((peer.row.clone(), made.and_then(|()| row.check_storable()).map(|()| row)));
            }
        }
        Ok(rows)
    }
}
