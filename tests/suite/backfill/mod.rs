//! Adding a projection over data that already exists, and replacing one view by another.

mod exports;
mod flags_that_race;
mod missed_changes;
mod scans;
mod setup;

pub use exports::write_export;
