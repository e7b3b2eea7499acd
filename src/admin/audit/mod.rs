//! Verify, repair and rebuild: one comparison of source, ledger and rows, with three uses.
//!
//! - A **source** is an item or a stream. An **input** is what one of them gives to a row: a contribution, or
//!   an event.
//! - A row is **damaged** if it is not what the ledger makes it, and **lags** if the ledger is behind the
//!   source.
//! - Nothing holds still while it is read, so an audit goes in **rounds**. Each lists the rows, then the
//!   ledger, then the sources, and sorts that **evidence** by row.
//! - A row that does not add up is only a **suspect**. Verify believes it once two rounds see the very same
//!   thing. Repair **stamps** it, which only renews its token, and overwrites it in the next round if it
//!   still has that token.
//! - A row that workers keep writing never stands still. It gets last rounds in which it is **held**: stamped, with a
//!   field that has workers wait. Those compare it with the ledger alone, which then falls behind the source.
//! - A view of several stages is audited stage by stage. The source of a derived one is the rows that it reads.
//! - A commit lands write by write. So a round acts on a row only after a **barrier**, which waits for the
//!   commits that were under way.

mod auditor;
mod barrier;
mod case;
mod damaged_entries;
mod derived;
mod evidence;
mod finding;
mod folds;
mod options;
mod round;
mod stamps;
mod subject;
mod view_row;
mod views;

pub(super) use auditor::Auditor;
pub use finding::{Audit, Cause, Drift, Finding};
pub use options::AuditOptions;
pub(super) use subject::Mode;
