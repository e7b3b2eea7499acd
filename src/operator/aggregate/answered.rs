//! Stands in for a minimum or a maximum whose result the opposite one gives. It stores nothing.

use super::state::{AggregateState, Flush};
use crate::operator::contribution::Weight;
use crate::{Result, Value};

pub(super) struct Answered;

impl AggregateState for Answered {
    fn apply(&mut self, _: &Value, _: u64, _: Weight) {}

    fn may_hold(&self, _: &Value, _: u64) -> bool {
        true
    }

    fn flush(&mut self, _: &mut Flush<'_>) -> Result<()> {
        Ok(())
    }

    fn result(&self) -> Option<Value> {
        None
    }
}
