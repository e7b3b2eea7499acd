//! Views over time, aggregates that survive deletes, and leaderboards.

mod buckets;
mod comparisons;
mod extremes;
mod leaderboards;
mod oracle;
mod reference_cases;
mod rolling_windows;
pub mod setup;
mod watermarks;
