//! What every aggregate can do.

use crate::operator::contribution::Weight;
use crate::operator::side_state::{Members, RefillSource, SideChange, SideKey};
use crate::{Item, Result, Text, Value};

/// What one aggregate remembers of its inputs. No method is called with a NULL input.
pub(in crate::operator) trait AggregateState: Send {
    fn apply(&mut self, input: &Value, item_id: u64, weight: Weight);

    /// False if this input was certainly never added.
    fn may_hold(&self, input: &Value, item_id: u64) -> bool;

    /// Writes the state out, and moves what does not fit on a row into side state.
    fn flush(&mut self, out: &mut Flush<'_>) -> Result<()>;

    /// `None` if it needs a refill first. A state that was read from a row must be flushed before this.
    fn result(&self) -> Option<Value>;

    /// The result of the aggregate that it [answers for](super::Aggregate::answered_by), if there is one.
    fn opposite_result(&self) -> Option<Value> {
        None
    }

    /// See [`Accumulator::refill_sources`](crate::operator::Accumulator::refill_sources).
    fn refill_sources(&self, _partition: u32) -> Vec<RefillSource> {
        Vec::new()
    }

    /// See [`Accumulator::refill`](crate::operator::Accumulator::refill).
    fn refill(&mut self, _descending: bool, _members: Members<'_>) {}

    /// See [`Accumulator::take_all`](crate::operator::Accumulator::take_all).
    fn take_all(&mut self, _members: Vec<(Text, Item)>) -> bool {
        false
    }

    /// See [`Accumulator::make_room`](crate::operator::Accumulator::make_room).
    fn make_room(&mut self, _most: usize) -> usize {
        0
    }
}

/// Where the aggregates of one row write their state.
pub(in crate::operator) struct Flush<'a> {
    /// The partition of side state of the aggregate that is writing.
    pub partition: u32,
    pub counts: &'a dyn Fn(&SideKey) -> u64,
    pub state: Vec<u8>,
    pub side_state: Vec<SideChange>,
}
