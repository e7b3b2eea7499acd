//! What folds and views emit, and when they must not.

mod delivery;
mod refolding;
pub mod setup;
mod stuck_jobs;
mod views;
mod withheld;
