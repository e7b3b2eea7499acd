//! What a store knows of its projections.
//!
//! - The **catalog** is one small record that lists them. A worker reads it after every batch.
//! - A **generation** numbers one registration of a projection. Ledger slots and rows carry it, so what a
//!   dropped view left behind is never taken for the state of a new one with the same name.
//! - A **health flag** says that a projection's rows cannot be trusted, and why.
//! - A table's **floor** says which of its ledger entries may have been removed.
//!
//! This module reads and writes those. `stage` decides when a projection is added or flagged.

mod access;
mod catalog;
mod clock;
mod flag;
mod floor;
mod hot;
mod positions;
mod role;
mod sql;
mod upstream;

pub(crate) use access::{Declared, Registry, ViewState, other_definition};
pub(crate) use catalog::{Catalog, Definition, Registered};
pub(crate) use clock::StoredClock;
pub use flag::State;
pub(crate) use flag::{Flag, FlagRecord, SeenFlag};
pub(crate) use floor::Floor;
pub(crate) use hot::{HOT_ROW, hot_row_address};
pub(crate) use positions::{FOLD_CURSORS, SCRIPT_CURSORS, ShardPosition, fold_cursor, script_cursor};
pub(crate) use role::Role;
pub(crate) use sql::stored_sql;
