//! The view stage: swaps each item's old contributions for its new ones, in the ledger and the rows together.
//!
//! `plan` asks the ledger what to do with each item, and finds the records that this touches. `draft` makes
//! the writes. `work` is what the driver calls, and rereads items. `refill` reads members for rows that need
//! them.

mod draft;
mod plan;
mod refill;
mod state;
mod work;

pub(super) use state::{LeftToDo, ViewStage};
