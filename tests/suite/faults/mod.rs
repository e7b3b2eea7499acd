//! Faults at chosen moments. The simulation makes them at random ones.

mod capacity;
mod damaged_entries;
mod deleted_rows;
mod dynamodb_errors;
mod failed_commits;
mod half_visible_commits;
mod hot_row;
mod item_by_item;
mod kinesis_ties;
mod large_items;
mod late_writes;
mod setup;
mod throttling;
pub mod write_races;
