//! Aggregates that can take a value back out. Groups and windows use the same ones.
//!
//! An item feeds each aggregate one **input**, which is NULL if it feeds nothing. An aggregate's **state** is
//! what it remembers of its inputs. A group stores that on its row, and a window keeps it in memory.

mod answered;
mod bag;
mod distinct;
mod extreme;
mod fraction;
mod function;
mod state;
mod sum;
mod variance;

pub(super) use extreme::order_of_extreme;
pub(crate) use extreme::{KEPT_BYTES, SHARED_KEPT_BYTES};
pub(crate) use fraction::Fraction;
pub(crate) use function::{Aggregate, AggregateFunction};
pub(super) use state::{AggregateState, Flush};
