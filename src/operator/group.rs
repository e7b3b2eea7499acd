//! A row for each key of a `GROUP BY`. A payload is one input for each aggregate, in order.

use smallvec::SmallVec;

use super::aggregate::{Aggregate, AggregateState, Flush};
use super::contribution::{Weight, Weighted};
use super::input_count::InputCount;
use super::interface::{Accumulator, Context, Operator, Output, Properties, Select};
use super::row::{RowState, StoredRow};
use super::side_state::{Members, RefillSource, SideKey};
use crate::value::codec::Reader;
use crate::{Error, Item, Result, Text, Value};

pub(crate) struct Group {
    /// Each one's place in this list numbers its partition of side state.
    pub aggregates: Vec<Aggregate>,
    /// Gives no columns for a group that `HAVING` hides. Such a group keeps its state.
    pub select: Select,
    /// The key of the group that keeps its row when it has no items.
    pub permanent: Option<Vec<Value>>,
}

impl Operator for Group {
    fn properties(&self) -> Properties {
        Properties {
            has_side_state: self.aggregates.iter().any(|aggregate| aggregate.function.has_side_state()),
            ..Properties::default()
        }
    }

    fn open<'a>(&'a self, key: &[Value], stored: Option<StoredRow<'_>>) -> Result<Box<dyn Accumulator + 'a>> {
        let state = stored.filter(|row| row.items > 0).map(|row| row.state.as_bytes().unwrap_or_default());
        let mut reader = state.map(Reader);
        let states = self.aggregates.iter().map(|aggregate| aggregate.open(reader.as_mut()));
        let states = states.collect::<Result<_>>()?;
        Ok(Box::new(GroupRow { group: self, key: key.to_vec(), count: InputCount::of(stored), states }))
    }

    fn counters(&self, payload: &[u8]) -> Result<Vec<SideKey>> {
        let (mut inputs, mut counters) = (Reader(payload), Vec::new());
        for (partition, aggregate) in (0..).zip(&self.aggregates) {
            let key = aggregate.function.counter(inputs.value()?);
            counters.extend(key.map(|key| SideKey::Counter(partition, key)));
        }
        Ok(counters)
    }
}

struct GroupRow<'a> {
    group: &'a Group,
    key: Vec<Value>,
    count: InputCount,
    states: Vec<Box<dyn AggregateState>>,
}

/// Changes every aggregate or none, so that a retraction which one of them cannot make leaves the row whole.
fn apply_to_all(states: &mut [Box<dyn AggregateState>], contribution: Weighted<'_>) -> Result<bool> {
    let Weighted { weight, payload, item_id, .. } = contribution;
    let (mut reader, mut inputs) = (Reader(payload), SmallVec::<[Value; 6]>::new());
    for state in &*states {
        let input = reader.value()?;
        if weight == Weight::Retract && !input.is_null() && !state.may_hold(&input, item_id) {
            return Ok(false);
        }
        inputs.push(input);
    }
    for (state, input) in states.iter_mut().zip(&inputs).filter(|(_, input)| !input.is_null()) {
        state.apply(input, item_id, weight);
    }
    Ok(true)
}

impl Accumulator for GroupRow<'_> {
    fn apply(&mut self, contribution: Weighted<'_>) -> Result<bool> {
        self.count.count(contribution.weight, || apply_to_all(&mut self.states, contribution))
    }

    fn refill_sources(&self) -> Vec<RefillSource> {
        (0..).zip(&self.states).flat_map(|(partition, state)| state.refill_sources(partition)).collect()
    }

    fn refill(&mut self, source: RefillSource, members: Members<'_>) {
        if let Some(state) = self.states.get_mut(source.partition as usize) {
            state.refill(source.descending, members);
        }
    }

    fn take_all(&mut self, partition: u32, members: Vec<(Text, Item)>) -> bool {
        self.states.get_mut(partition as usize).is_some_and(|state| state.take_all(members))
    }

    fn make_room(&mut self, most: usize) -> usize {
        self.states.iter_mut().fold(0, |moved, state| moved + state.make_room(most - moved))
    }

    fn finish(mut self: Box<Self>, context: &Context<'_>) -> Result<Output> {
        let stays = self.count.items > 0 || self.group.permanent.as_ref() == Some(&self.key);
        if !stays && !self.group.properties().has_side_state {
            return Ok(Output::default());
        }
        let mut flush =
            Flush { partition: 0, counts: context.counts, state: Vec::new(), side_state: Vec::new() };
        for (state, aggregate) in self.states.iter_mut().zip(&self.group.aggregates) {
            state.flush(&mut flush).map_err(|error| error.context(&aggregate.label))?;
            flush.partition += 1;
        }
        let mut output = Output { side_state: flush.side_state, ..Output::default() };
        if stays {
            let result = |(index, aggregate): (usize, &Aggregate)| match aggregate.answered_by {
                Some(opposite) => self.states[opposite].opposite_result(),
                None => self.states[index].result(),
            };
            let results: Option<Vec<_>> = self.group.aggregates.iter().enumerate().map(result).collect();
            let results =
                results.ok_or_else(|| Error::damaged("the row lacks the values that it should keep"))?;
            let columns = (self.group.select)(&self.key, &results)?;
            columns.check_storable()?;
            output.row = Some(RowState::new(columns, self.count.items, Value::Binary(flush.state)));
        }
        Ok(output)
    }
}
