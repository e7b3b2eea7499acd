//! Writers that stall or die while a watermark moves must leave expired state expired.

mod half_visible_commits;
mod interrupted_expiry;
mod setup;
mod stale_registry;
mod stalled_writers;
