//! What a fold promises, through the library.

mod definitions;
mod gaps;
mod layouts;
mod outcomes;
mod row_checkpoints;
mod setup;
mod shared_rows;
mod trial;
mod upcasting;
