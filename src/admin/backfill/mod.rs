//! Fills a projection from what its source already holds, beside the live feed.
//!
//! Items come as **snapshots**, from a scan or an export. Those rank below every change, so the feed always
//! wins. Several machines can each take a **segment**, and whichever ends last clears the health flag.

#[cfg(feature = "cli")]
mod export;
mod options;
mod progress;
mod run;

pub use options::{Backfill, Backfilled};
pub(super) use progress::{done_so_far, progress_partition};
pub(super) use run::Backfiller;
