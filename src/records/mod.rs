//! The one way to a store, a journal or a source table: retries, paging, limits and compare-and-swap.
//!
//! - A **record** is what a store keeps at an address: a row, or a piece of bookkeeping.
//! - Each write gives its record a fresh random **token**, and is conditioned on the token that was read. So
//!   of two writers that read the same record, one loses the race, and must read it again.
//! - A **stamp** is the token and the time that all the writes of one commit share.
//! - A commit's writes may **land** one by one. Seeing one says nothing of the others, until the commit has
//!   **ended**. Only its own reply, or [`Records::get_committed`] of those very records, shows that.

mod access;
mod attempts;
pub(crate) mod budget;
mod dated;
mod environment;
pub(crate) mod format;
pub(crate) mod key_pace;
mod limits;
mod pace;
mod paging;
mod reading;
mod retry;
mod upstream;

pub(crate) use access::{LONGEST_COMMIT, Listed, Records};
pub(crate) use attempts::Pause;
pub(crate) use environment::{Clock, Effort, Environment, Stamp};
pub(crate) use limits::check_limits;
pub(crate) use pace::SMALL_COMMIT;
pub(crate) use paging::{Cursor, Listing};
pub(crate) use retry::{time_left, until, with_reserve};
pub(crate) use upstream::{JOURNAL_PAGE, Upstream};
