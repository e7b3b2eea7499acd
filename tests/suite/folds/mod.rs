//! What a fold promises, through the library.

mod definitions;
mod gaps;
mod layouts;
mod outcomes;
mod own_table;
mod reports;
mod row_checkpoints;
mod setup;
mod shared_rows;
mod trial;
mod upcasting;
