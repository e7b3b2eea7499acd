//! What folds and views emit, and when they must not.

mod delivery;
pub mod history;
mod of_events;
mod refolding;
pub mod setup;
mod stuck_jobs;
mod views;
mod withheld;
