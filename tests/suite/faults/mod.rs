//! Faults at chosen moments. The simulation makes them at random ones.

mod damaged_entries;
mod deleted_rows;
mod dynamodb_errors;
mod failed_commits;
mod half_visible_commits;
mod hot_row;
mod kinesis_ties;
mod setup;
pub mod write_races;
