//! Fills projections from what their sources already hold, beside the live feed.
//!
//! Items come as **snapshots**, from a scan or an export. Those rank below every change, so the feed always
//! wins. Several machines can each take a **segment**, and whichever ends last clears the health flags.
//!
//! | Step | Goes through | File |
//! |---|---|---|
//! | Scan | Each table, once for all its stages, or the journal | `scan` |
//! | Reread | Each table's ledger entries, for the changes that a stage has missed | `finish` |
//! | Derive | The items of each derived stage | `finish` |
//! | Rows | The partitions of each window, whose rows the steps above have postponed | `finish` |
//! | Switch | The rows of a replacement, and those that it replaces | `switch` |
//!
//! Each of these saves its place after every page, so a run can be cut off at any moment.

#[cfg(feature = "cli")]
mod export;
mod finish;
mod options;
mod progress;
mod run;
mod scan;
mod stages;
mod steps;
mod switch;

#[cfg(feature = "cli")]
pub(crate) use export::Export;
#[cfg(feature = "lambda")]
pub(crate) use options::Steps;
pub use options::{Backfill, Backfilled};
pub(super) use progress::{done_so_far, progress_partition};
pub(super) use stages::Backfiller;
#[cfg(any(feature = "cli", feature = "lambda"))]
pub(crate) use stages::Unfilled;
