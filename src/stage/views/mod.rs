//! The view stage: swaps each item's old contributions for its new ones, in the ledger and the rows together.
//!
//! `plan` asks the ledger what to do with each item, and finds the records that this touches. `draft` makes
//! the writes. `work` is what the driver calls, and rereads items. `refill` reads members for rows that need
//! them. `floor` looks for signs that an entry has been removed. `spread` picks partial rows.

mod draft;
mod floor;
mod plan;
mod refill;
mod spread;
mod state;
mod work;

pub(super) use state::{LeftToDo, ViewStage};
