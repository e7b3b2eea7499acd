//! What an administrator does to projections that exist. All of it is safe beside live workers.
//!
//! | Module | Does |
//! |---|---|
//! | `audit` | Verify, repair and rebuild |
//! | `backfill` | Fills a projection from what its source already holds |
//! | `held` | Lists, redrives and discards dead letters |
//! | `watermark` | Moves a view's watermark, and removes what has expired |
//! | `forget` | Erases what a stream's events say |
//! | `forget_item` | Erases all that the store has of a deleted item |
//! | `vacuum` | Removes old tombstones, and other state that has outlived its use |
//! | `drop` | Removes a projection |
//! | `retire` | Removes what a replacement has left |
//! | `status` | Says how each projection is doing |
//!
//! Each is a component that is lent the parts it needs. Only `api` knows the engine.

mod api;
mod audit;
mod backfill;
mod drop;
mod forget;
mod forget_item;
mod forget_state;
mod held;
mod listings;
mod refold;
mod retire;
mod status;
mod target;
mod vacuum;
mod watermark;

pub use audit::{Audit, AuditOptions, Cause, Drift, Finding};
#[cfg(feature = "cli")]
pub(crate) use backfill::Export;
pub use backfill::{Backfill, Backfilled};
#[cfg(feature = "lambda")]
pub(crate) use backfill::{Steps, Unfilled};
pub(crate) use forget::out_of_reach;
pub use forget_item::Forgotten;
pub use held::{Held, HeldState, Redriven};
pub use status::Status;
pub use vacuum::{Vacuum, Vacuumed};
