//! The fold stage: takes each stream's events in version order, from its checkpoint.
//!
//! An **arrival** is an event that the batch delivered. Events that it skipped are a **gap**, and are read
//! from the journal. A gap that the journal cannot fill is a **hole**, and halts the stream. A **cursor** is
//! one fold's way through one stream.

mod draft;
mod plan;
mod state;
mod stream;
mod work;

pub(super) use state::FoldStage;
pub(super) use stream::Arrival;
pub(crate) use stream::Stream;
