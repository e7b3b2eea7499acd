//! Looking after rows that exist: reading, backfill, verify, repair, rebuild, redrive, vacuum, forget and drop.
//!
//! These are methods of [`Engine`](crate::Engine), and all are safe beside live workers. This module holds
//! their options and results.

pub use crate::admin::{
    Audit, AuditOptions, Backfill, Backfilled, Cause, Drift, Finding, Forgotten, Held, HeldState, Redriven,
    Status, Vacuum, Vacuumed,
};
pub use crate::read::{Fill, Stretch};
pub use crate::registry::State;
